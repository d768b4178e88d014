/** @import {View} from "viewer/types.js" */
import { choice, controls, field, h, PAGE, pager, section, table } from "viewer/dom.js";
import { number } from "viewer/format.js";
import { href } from "viewer/route.js";
import { theDiff } from "viewer/views/diff.js";

/** @type {View} */
export async function pairsView({ search = "", status, offset: given }) {
  const offset = Number(given ?? 0);
  const pairs = (await theDiff()).pairs.map((pair, position) => ({ ...pair, position })).filter((
    pair,
  ) =>
    (!status || pair.status === status) &&
    `${pair.reference.name} ${pair.candidate.name}`.toLowerCase().includes(search.toLowerCase())
  );
  const filters = controls(
    field("Search", "search", search, { type: "search", size: 22 }),
    choice("Status", "status", status, [["", "any"], ["diverged", "diverged"], ["noise", "noise"], [
      "identical",
      "identical",
    ]]),
  );
  const rows = table(pairs.slice(offset, offset + PAGE), [
    [
      "Candidate",
      (pair) => h("a", { href: href("diff", { pair: pair.position }) }, pair.candidate.name),
      "name",
    ],
    ["Reference", (pair) => pair.reference.name, "name"],
    [
      "Status",
      (pair) => h("span", { class: pair.status === "diverged" && "badge error" }, pair.status),
    ],
    ["Error", (pair) => number(pair.rel_error), "number"],
    ["Own", (pair) => number(pair.own_error), "number"],
    ["Allowed", (pair) => number(pair.limit), "number"],
    ["Explanation", (pair) => pair.explanation, "wraps"],
  ], (pair) => pair.status === "diverged" && "bad");
  return [section("Pairs", filters, pager(offset, pairs.length, "pair"), rows)];
}
