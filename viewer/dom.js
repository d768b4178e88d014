// Elements are built from nodes and never from markup, so that names and source text stay text.
import { count, counted } from "viewer/format.js";
import { change, changed } from "viewer/route.js";

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes */

/** @template {Element} T @param {T} element @param {Attributes} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== false && value !== null && value !== undefined) {
      element.setAttribute(name, value === true ? "" : `${value}`);
    }
  }
  element.append(...children.flatMap((child) => child || []));
  return element;
}

/** @template {keyof HTMLElementTagNameMap} K @param {K} tag @param {Attributes} attributes @param {Child[]} children */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} title @param {Child[]} children */
export function section(title, ...children) {
  return h("section", {}, h("h2", {}, title), ...children);
}

/** @param {Child[]} children */
export function note(...children) {
  return h("p", { class: "note" }, ...children);
}

/** Nothing if there is no line. @param {string} title @param {string[]} lines */
export function list(title, lines) {
  const items = lines.map((line) => h("li", {}, line));
  return lines.length > 0 ? [section(title, h("ul", { class: "plain" }, ...items))] : [];
}

/** @param {[string, Child][]} entries Those with no value are left out. */
export function facts(entries) {
  const given = entries.filter(([, value]) => value);
  return h("dl", {}, ...given.flatMap(([term, value]) => [h("dt", {}, term), h("dd", {}, value)]));
}

/**
 * @template T
 * @param {T[]} rows
 * @param {[title: string, cell: (row: T) => Child, style?: string][]} columns
 * @param {(row: T) => string | false} styleOf
 */
export function table(rows, columns, styleOf = () => false) {
  const header = columns.map(([title, , style]) => h("th", { class: style, scope: "col" }, title));
  /** @param {T} row */
  const cells = (row) => columns.map(([, cell, style]) => h("td", { class: style }, cell(row)));
  const body = rows.map((row) => h("tr", { class: styleOf(row) }, ...cells(row)));
  const whole = h("table", {}, h("thead", {}, h("tr", {}, ...header)), h("tbody", {}, ...body));
  return h("div", { class: "scroll" }, whole);
}

export const PAGE = 100;

/** @param {number} offset @param {number} total @param {string} noun */
export function pager(offset, total, noun) {
  const last = Math.min(offset + PAGE, total);
  return h(
    "p",
    { class: "pager" },
    total > PAGE
      ? `${count(offset + 1)} to ${count(last)} of ${count(total)}`
      : counted(total, noun),
    offset > 0 &&
      h("a", { id: "previous", href: changed({ offset: Math.max(offset - PAGE, 0) }) }, "Previous"),
    last < total && h("a", { id: "next", href: changed({ offset: last }) }, "Next"),
  );
}

/** @param {Child[]} children */
export function controls(...children) {
  return h("div", { class: "controls" }, ...children);
}

/**
 * A list that sets one key of the address.
 * @param {string} label @param {string} key @param {string | undefined} chosen
 * @param {[value: string, text: string][]} options
 */
export function choice(label, key, chosen, options) {
  const items = options.map(([value, text]) =>
    h("option", { value, selected: value === chosen }, text)
  );
  const onchange = () => change({ [key]: select.value, offset: null });
  const select = h("select", { id: key, onchange }, ...items);
  return h("label", {}, label, select);
}

/**
 * The same for text, which is taken at Enter.
 * @param {string} label @param {string} key @param {string | undefined} value @param {Attributes} attributes
 */
export function field(label, key, value, attributes = {}) {
  const onchange = () => change({ [key]: input.value, offset: null });
  const input = h("input", { id: key, value, spellcheck: "false", onchange, ...attributes });
  return h("label", {}, label, input);
}

/** @param {number[]} ranks @param {string | undefined} chosen */
export function rankChoice(ranks, chosen) {
  /** @type {[string, string][]} */
  const options = ranks.map((rank) => [`${rank}`, `${rank}`]);
  return ranks.length > 1 && choice("Rank", "rank", chosen, [["", "all"], ...options]);
}

/** A part that cannot be shown says why, and leaves the rest of the view standing. @param {Promise<Node>} part */
export function orReason(part) {
  return part.catch((error) => note(error.message));
}

/** The room that a chart has, if `across` of them stand side by side. */
export function chartWidth(across = 1) {
  const page = Math.min(document.documentElement.clientWidth, 1280) - 48;
  const each = (page - 24 * (across - 1)) / across;
  return Math.floor(each >= 300 ? each : page);
}
