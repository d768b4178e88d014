// Asks the server, or in a self-contained file, looks among the answers that it holds.
/** @import {Detail, Page, Parameters} from "viewer/types.js" */

/** @type {?{topic: string, parameters: Parameters, answer: any}[]} */
const embedded = JSON.parse(document.getElementById("answers")?.textContent ?? "null");

export const isFile = embedded !== null;
export const hasValues = embedded?.some(({ topic }) => topic === "slice") ?? true;

/** Sorted, and without the empty ones. @param {Parameters} parameters */
export function encode(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  return new URLSearchParams(given.sort().map(([key, value]) => [key, `${value}`])).toString();
}

/** @param {string} topic */
export function embeddedQuestions(topic) {
  return (embedded ?? []).filter((entry) => entry.topic === topic).map((entry) => entry.parameters);
}

/** @param {string} topic @param {Parameters} parameters @returns {Promise<any>} */
export async function ask(topic, parameters = {}) {
  if (isFile) return lookUp(topic, parameters);
  const token = new URLSearchParams(location.search).get("token");
  const answer = await (await fetch(`api/${topic}?${encode({ ...parameters, token })}`)).json();
  if (typeof answer?.error === "string") throw new Error(answer.error);
  return answer;
}

/** @param {string} topic @param {Parameters} parameters @returns {any} */
function lookUp(topic, parameters) {
  if (topic === "rows") return filterExcerpt(parameters);
  const answer = topic === "tensor"
    ? excerpt().find((row) => matches(row, parameters, ["name", "rank", "step", "index"]))
    : embedded?.find((x) => x.topic === topic && encode(x.parameters) === encode(parameters))
      ?.answer;
  if (answer !== undefined) return answer;
  throw new Error("This file does not hold that. Run tensorblame view on the source to see it.");
}

/** @returns {Detail[]} */
function excerpt() {
  return lookUp("excerpt", {});
}

/** @param {Detail} row @param {Parameters} wanted @param {string[]} keys */
function matches(row, wanted, keys) {
  return keys.every((key) => (wanted[key] ?? "") === "" || `${row[key]}` === `${wanted[key]}`);
}

/** @param {Parameters} filters @returns {Page} */
function filterExcerpt(filters) {
  const words = `${filters.search ?? ""}`.toLowerCase().split(" ");
  const rows = excerpt().filter((row) => {
    const text = `${row.name} ${row.op} ${row.file}:${row.line}`.toLowerCase();
    return matches(row, filters, ["rank", "step", "role"]) && (!filters.bad || row.bad) &&
      words.every((word) => text.includes(word));
  });
  if (filters.sort) rows.sort((a, b) => (b.abs_max ?? 0) - (a.abs_max ?? 0));
  const offset = Number(filters.offset ?? 0);
  return { total: rows.length, rows: rows.slice(offset, offset + 100) };
}
