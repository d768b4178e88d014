/** @import {Reference, Verdict, View} from "viewer/types.js" */
import { ask } from "viewer/api.js";
import { controls, h, section, table } from "viewer/dom.js";
import { count } from "viewer/format.js";
import { grid, windowControls } from "viewer/grid.js";
import { href, tensorHref } from "viewer/route.js";

/** @typedef {{rank: number, rows: number, last_step: number, first_bad: ?Reference}} Rank */

/** @type {View} */
export async function ranksView(state) {
  /** @type {[Rank[], ?Verdict, Node]} */
  const [ranks, verdict, map] = await Promise.all([
    ask("ranks"),
    ask("verdict"),
    grid("ranks", "abs_max", state),
  ]);
  const births = new Set(verdict?.faults.flatMap((fault) => fault.ranks));
  const spread = new Set(verdict?.faults.flatMap((fault) => fault.spread));
  const dead = new Set(verdict?.died.map(({ rank }) => rank));
  /** @param {Rank} entry */
  const fate = ({ rank }) =>
    [
      births.has(rank) ? "a fault was born here" : spread.has(rank) && "a fault spread here",
      dead.has(rank) && "died",
    ].filter(Boolean).join(", ") || "no fault seen";
  const rows = table(
    ranks.toSorted((a, b) => Number(births.has(b.rank)) - Number(births.has(a.rank))),
    [
      ["Rank", ({ rank }) => h("a", { href: href("tensors", { rank }) }, `rank ${rank}`)],
      ["State", fate],
      [
        "First NaN or Inf",
        ({ first_bad }) => first_bad && h("a", { href: tensorHref(first_bad) }, first_bad.name),
        "name",
      ],
      ["At step", ({ first_bad }) => count(first_bad?.step), "number"],
      ["Last step", ({ last_step }) => count(last_step), "number"],
      ["Tensors", ({ rows }) => count(rows), "number"],
    ],
    ({ rank }) => births.has(rank) && "bad",
  );
  return [
    section("Largest magnitude by rank", controls(...windowControls(state, [])), map),
    section("Ranks", rows),
  ];
}
