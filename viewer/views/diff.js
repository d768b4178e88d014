/** @import {Diff, Doubt, Pair, Side, Value, View} from "viewer/types.js" */
import { ask } from "viewer/api.js";
import { chartWidth, facts, h, list, orReason, section, svg } from "viewer/dom.js";
import { counted, line, number } from "viewer/format.js";
import { heatMaps } from "viewer/heatmap.js";
import { axes, flag, linearScale, logScale, MARGIN } from "viewer/plot.js";
import { href } from "viewer/route.js";
import { banner } from "viewer/views/verdict.js";

/** @type {Promise<Diff> | undefined} */
let loaded;

/** It never changes, and may be large. @returns {Promise<Diff>} */
export function theDiff() {
  return loaded ??= ask("diff");
}

/** @param {Side} side */
function describe(side) {
  const where = line(side);
  return `${side.name ?? "none"}${side.op ? ` (${side.op})` : ""}${
    side.dtype ? `, ${side.dtype}` : ""
  }${where && `, at ${where}`}`;
}

/** @type {View} */
export async function diffView(state, overview) {
  const diff = await theDiff();
  const position = state.pair !== undefined ? Number(state.pair) : diff.first ? null : 0;
  const pair = position === null ? diff.first : diff.pairs[position];
  const unchecked = diff.unpaired.filter(({ covered }) => !covered);
  return [
    headline(diff),
    ...diff.doubts.map(doubtPart),
    ...diff.pairs.length > 1
      ? [section("Error against depth", errorPlot(diff.pairs, overview.first, position))]
      : [],
    ...pair ? [await pairPart(diff, pair, position, state)] : [],
    ...list("Notes", diff.notes),
    ...list("Not observed", diff.unobserved),
    ...list(
      `${counted(unchecked.length, "tensor")} with no partner`,
      unchecked.slice(0, 20).map((side) => `${side.name}, in the ${side.side}`),
    ),
  ];
}

/** @param {Diff} diff */
function headline({ verdict, first, pairs, doubts, reach }) {
  if (verdict === "inconclusive") return banner("unsure", "Inconclusive", doubts[0].reason);
  const all = `All ${counted(pairs.length, "pair")}`;
  const far = reach
    ? `, as far as ${reach.last.name}, which covers ${reach.checked} of the reference's ${
      counted(reach.total, "tensor")
    }`
    : "";
  if (verdict === "identical") {
    return banner("good", "Identical", `${all} hold the same values${far}`);
  }
  if (verdict === "noise") return banner("good", "Noise", `${all} differ only by rounding${far}`);
  if (!first) return banner("bad", "Diverged", "A tensor is missing");
  return banner(
    "bad",
    "Diverged",
    `First wrong at ${first.candidate.name}${first.explanation ? `: ${first.explanation}` : ""}`,
  );
}

/** The first doubt's reason is the headline. @param {Doubt} doubt @param {number} position */
function doubtPart({ reason, remedy, at }, position) {
  return facts([["Also", position > 0 && reason], ["Candidate", at && describe(at)], [
    "Try",
    remedy,
  ]]);
}

/** @param {Diff} diff @param {Pair} pair @param {?number} position @param {Record<string, string>} state */
async function pairPart(diff, pair, position, state) {
  const limit = pair.limit === null ? "" : `, where rounding allows ${number(pair.limit)}`;
  const details = facts([
    ["Reference", describe(pair.reference)],
    ["Candidate", describe(pair.candidate)],
    ["Or in", position === null && diff.span.map((side) => side.name).join(", ")],
    [
      "Error",
      pair.rel_error !== null &&
      `${number(pair.rel_error)} in all, and ${number(pair.own_error)} of its own${limit}`,
    ],
    [
      "Verdict",
      `${pair.status}, judged by ${pair.judged_by}${
        pair.explanation ? `: ${pair.explanation}` : ""
      }`,
    ],
  ]);
  const maps = await orReason(
    heatMaps({ pair: position }, state, ["Reference", "Candidate", "Residual"]),
  );
  return section(
    position === null ? "The first divergence" : `Pair ${position + 1} of ${diff.pairs.length}`,
    details,
    maps,
  );
}

/** @param {Pair[]} pairs @param {?number} first @param {?number} chosen */
function errorPlot(pairs, first, chosen) {
  const errors = pairs.flatMap((pair) => [pair.rel_error, pair.own_error, pair.limit]).filter((x) =>
    typeof x === "number"
  ).filter((x) => x > 0);
  const high = errors.reduce((a, b) => Math.max(a, b), 1e-6);
  const low = Math.max(errors.reduce((a, b) => Math.min(a, b), high / 100), high / 1e10);
  const [width, height] = [chartWidth(), 250];
  const floor = height - MARGIN.bottom;
  const x = linearScale(0.5, pairs.length + 0.5, MARGIN.left, width - MARGIN.right, 1);
  const y = logScale(low, high, floor, MARGIN.top);
  /** An infinite error lies at the top. @param {?Value} error */
  const level = (error) => typeof error === "string" ? MARGIN.top : y.at(error ?? 0);

  const band = pairs.map((pair, i) => `V${level(pair.limit)}H${x.at(i + 1.5)}`).join("");
  const total = pairs.map((pair, i) => [x.at(i + 1), level(pair.rel_error)]).join(" ");
  const points = pairs.map((pair, i) => {
    const [cx, cy] = [x.at(i + 1), level(pair.own_error ?? pair.rel_error)];
    const mark = pair.status === "diverged"
      ? svg("path", { class: "wrong", d: `M${cx},${cy - 6}l6,6l-6,6l-6,-6z` })
      : svg("circle", { class: "dot", cx, cy, r: pairs.length > 300 ? 2 : 3.5 });
    return svg(
      "a",
      { href: href("diff", { pair: i }), tabindex: -1 },
      svg("title", {}, `${pair.candidate.name}: ${number(pair.own_error ?? pair.rel_error)}`),
      mark,
    );
  });
  /** @param {?number} i @param {string} style */
  const upright = (i, style) =>
    i !== null &&
    svg("line", { class: style, x1: x.at(i + 1), x2: x.at(i + 1), y1: MARGIN.top - 4, y2: floor });
  const chart = axes(
    { label: "Relative error of each pair, in the candidate's order", width, height, x, y },
    svg("path", { class: "band", d: `M${x.at(0.5)},${floor}${band}V${floor}z` }),
    svg("polyline", { class: "inherited", points: total }),
    upright(chosen, "limit"),
    upright(first, "first"),
    first !== null && flag(x.at(first + 1), width, "first divergence"),
    ...points,
  );
  /** @param {string} style @param {string} text */
  const key = (style, text) => h("span", {}, h("i", { class: `swatch ${style}` }), text);
  const keys = [
    key("own", "an op's own error"),
    key("wrong", "beyond rounding"),
    key("noise", "what rounding allows"),
    key("all", "with what it inherits"),
  ];
  return h("figure", {}, h("div", { class: "legend" }, ...keys), chart);
}
