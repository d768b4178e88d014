// Axes, and a line chart over steps.
/** @import {Curve} from "viewer/types.js" */
import { HAS_INF, HAS_NAN } from "viewer/colour.js";
import { h, note, svg } from "viewer/dom.js";
import { number } from "viewer/format.js";

/** @typedef {{at: (value: number) => number, ticks: number[]}} Scale */

/** @param {number} low @param {number} high @param {number} from @param {number} to @returns {Scale} */
export function linearScale(low, high, from, to, leastGap = 0) {
  if (low === high) [low, high] = [low - (Math.abs(low) || 1), high + (Math.abs(high) || 1)];
  const rough = Math.max((high - low) / Math.max(Math.abs(to - from) / 80, 4), leastGap);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * ([1, 2, 5].find((step) => step * power >= rough) ?? 10);
  const first = Math.ceil(low / gap);
  const ticks = Array.from(
    { length: Math.floor(high / gap) - first + 1 },
    (_, i) => (first + i) * gap,
  );
  return { at: (value) => from + (value - low) / (high - low) * (to - from), ticks };
}

/** @param {number} low @param {number} high @param {number} from @param {number} to @returns {Scale} */
export function logScale(low, high, from, to) {
  const first = Math.floor(Math.log10(low));
  const { at, ticks } = linearScale(
    first,
    Math.max(Math.ceil(Math.log10(high)), first + 1),
    from,
    to,
    1,
  );
  return {
    at: (value) => at(Math.log10(Math.max(value, 10 ** first))),
    ticks: ticks.map((tick) => 10 ** tick),
  };
}

export const MARGIN = { left: 56, right: 16, top: 20, bottom: 26 };

/**
 * @param {{label: string, width: number, height: number, x: Scale, y: ?Scale}} frame
 * @param {import("viewer/dom.js").Child[]} content
 */
export function axes({ label, width, height, x, y }, ...content) {
  const levels = (y?.ticks ?? []).flatMap((tick) => {
    const at = y?.at(tick) ?? 0;
    return [
      svg("line", { class: "rule", x1: MARGIN.left, x2: width - MARGIN.right, y1: at, y2: at }),
      svg("text", { x: MARGIN.left - 8, y: at + 4, "text-anchor": "end" }, number(tick, 4)),
    ];
  });
  const floor = height - MARGIN.bottom;
  const base = svg("line", {
    class: "axis",
    x1: MARGIN.left,
    x2: width - MARGIN.right,
    y1: floor,
    y2: floor,
  });
  const labels = x.ticks.map((tick) =>
    svg("text", { x: x.at(tick), y: height - 8, "text-anchor": "middle" }, number(tick, 6))
  );
  return svg(
    "svg",
    { class: "plot", role: "img", "aria-label": label, width, height },
    ...levels,
    base,
    ...labels,
    ...content,
  );
}

/** A band where a point stands for several values. @param {string} title @param {Curve} curve @param {number} width */
export function curvePlot(title, { steps, lows, highs, marks }, width, height = 220) {
  const caption = h("figcaption", {}, title);
  if (steps.length === 0) return h("figure", {}, caption, note("The source has no such tensor."));
  const values = [...lows, ...highs].filter((value) => value !== null);
  const [low, high] = values.length > 0 ? [Math.min(...values), Math.max(...values)] : [0, 1];
  const lowestPositive = Math.min(...values.filter((value) => value > 0));
  const floor = height - MARGIN.bottom;
  const y = low >= 0 && high > 50 * lowestPositive
    ? logScale(lowestPositive, high, floor, MARGIN.top)
    : linearScale(low - (high - low) / 20, high + (high - low) / 20, floor, MARGIN.top);
  const x = linearScale(
    steps[0],
    steps[steps.length - 1],
    MARGIN.left + 8,
    width - MARGIN.right - 8,
    1,
  );

  /** @param {(?number)[]} side */
  const pointsOf = (side) =>
    side.flatMap((value, i) => value === null ? [] : [[x.at(steps[i]), y.at(value)]]);
  const [upper, lower] = [pointsOf(highs), pointsOf(lows)];
  const dots = upper.length <= 40
    ? upper.map(([cx, cy]) => svg("circle", { class: "dot", cx, cy, r: 2.5 }))
    : [];
  const firstBad = marks.findIndex((mark) => mark & (HAS_NAN | HAS_INF));
  const half = Math.min((width - MARGIN.left) / steps.length / 2, 8) + 0.5;
  const stripes = steps.flatMap((step, i) =>
    marks[i] & (HAS_NAN | HAS_INF)
      ? `M${x.at(step) - half},${MARGIN.top}h${2 * half}V${floor}h${-2 * half}z`
      : []
  );
  const chart = axes(
    { label: title, width, height, x, y },
    svg("path", { class: "spoilt", d: stripes.join("") }),
    firstBad >= 0 &&
      flag(
        x.at(steps[firstBad]),
        width,
        `${marks[firstBad] & HAS_NAN ? "NaN" : "Inf"} from step ${steps[firstBad]}`,
      ),
    svg("polygon", { class: "band", points: [...upper, ...lower.reverse()].join(" ") }),
    svg("polyline", { class: "curve", points: upper.join(" ") }),
    ...dots,
  );
  const readout = h("span", { class: "readout" });
  chart.addEventListener("mousemove", ({ offsetX }) => {
    const distances = steps.map((step) => Math.abs(x.at(step) - offsetX));
    const i = distances.indexOf(Math.min(...distances));
    const from = lows[i] === highs[i] ? "" : `${number(lows[i], 4)} to `;
    readout.textContent = `step ${steps[i]}: ${from}${number(highs[i], 4)}`;
  });
  caption.append(readout);
  return h("figure", {}, caption, chart);
}

/** Words above a chart, on whichever side of `x` has room. @param {number} x @param {number} width @param {string} text */
export function flag(x, width, text, style = "flag") {
  return svg("text", {
    class: style,
    x,
    y: MARGIN.top - 7,
    "text-anchor": x > width * 0.7 ? "end" : "start",
  }, text);
}
