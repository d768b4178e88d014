/** @import {Page, Row, View} from "viewer/types.js" */
import { ask, isFile } from "viewer/api.js";
import { choice, controls, field, h, note, pager, rankChoice, section, table } from "viewer/dom.js";
import { count, counted, line, number, shape } from "viewer/format.js";
import { change, tensorHref } from "viewer/route.js";

/** @type {View} */
export async function tensorsView(state, overview) {
  const { search, step, role, bad, sort, rank, layer, rule } = state;
  const filters = controls(
    field("Search", "search", search, {
      type: "search",
      placeholder: "name, op or line",
      size: 22,
    }),
    overview.has_steps &&
      field("Steps", "step", step, { placeholder: isFile ? "3" : "0,5-8", size: 7 }),
    rankChoice(overview.ranks, rank),
    choice("Role", "role", role, [["", "any"], ["activation", "activation"], ["weight", "weight"], [
      "gradient",
      "gradient",
    ], ["statistic", "statistic"]]),
    choice("Holding", "bad", bad, [["", "anything"], ["1", "NaN or Inf"]]),
    choice("Order", "sort", sort, [["", "as recorded"], ["abs_max", "largest first"]]),
    layer &&
      h("button", {
        onclick: () => change({ layer: null, offset: null }),
        title: "Show all layers",
      }, `${layer} ×`),
  );
  const ruleBox = controls(
    field("Or try a rule", "rule", rule, {
      placeholder: "*.grad if abs_max > 100",
      size: 60,
      class: "name",
    }),
  );
  const results = h("div", { id: "results" });
  try {
    await (rule && !isFile ? showRule(results, rule) : showPage(results, state));
  } catch (error) {
    results.replaceChildren(
      h("pre", { class: "error", role: "alert" }, /** @type {Error} */ (error).message),
    );
  }
  const limits = isFile &&
    note(
      `This file holds some of the ${
        counted(overview.rows, "tensor")
      }: those around the fault, and the latest. Rules need tensorblame view.`,
    );
  return [section("Tensors", filters, limits || ruleBox, results)];
}

/** @param {HTMLElement} results @param {Record<string, string>} state */
async function showPage(results, state) {
  /** @type {Page} */
  const { total, rows } = await ask("rows", state);
  results.replaceChildren(pager(Number(state.offset ?? 0), total, "tensor"), rowTable(rows));
}

/** The server checks a little more at each question. @param {HTMLElement} results @param {string} rule */
async function showRule(results, rule) {
  /** @type {Page & {checked: number, unchecked: ?string, done: boolean}} */
  const { total, rows, checked, unchecked, done } = await ask("rule", { rule });
  const words = checked === 0 && done && !unchecked
    ? "The rule names no tensor."
    : `${counted(total, "hit")} in ${counted(checked, "tensor")}${done ? "" : " so far"}${
      total > rows.length ? `; these are the first ${rows.length}` : ""
    }.`;
  results.replaceChildren(
    h("p", { class: "pager" }, words, unchecked && ` Some could not be checked: ${unchecked}.`),
    rowTable(rows),
  );
  if (!done) setTimeout(() => results.isConnected && showRule(results, rule), 50);
}

/** @param {Row[]} rows */
function rowTable(rows) {
  /** @type {[title: string, key: string, cell: (row: Row) => Node | string, style?: string][]} */
  const columns = [
    [
      "Name",
      "name",
      (row) => h("a", { href: tensorHref({ ...row, step: null }) }, row.name),
      "name",
    ],
    ["Rank", "rank", (row) => count(row.rank), "number"],
    ["Step", "step", (row) => count(row.step), "number"],
    ["Type", "dtype", (row) => row.dtype ?? "–"],
    ["Shape", "shape", (row) => shape(row.shape)],
    [
      "NaN, Inf",
      "non_finite",
      (row) =>
        row.non_finite ? h("span", { class: row.bad && "badge error" }, count(row.non_finite)) : "",
      "number",
    ],
    ["Min", "min", (row) => number(row.min), "number"],
    ["Max", "max", (row) => number(row.max), "number"],
    ["Mean", "mean", (row) => number(row.mean), "number"],
    ["Std", "std", (row) => number(row.std), "number"],
    ["Line", "file", (row) => line(row), "name"],
  ];
  const used = columns.filter(([, key]) => rows.some((row) => row[key] !== null));
  return table(
    rows,
    used.map(([title, , cell, style]) => [title, cell, style]),
    (row) => row.bad && "bad",
  );
}
