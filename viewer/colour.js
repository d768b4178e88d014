// Magnitude runs from blue to yellow and sign from blue to orange, which every common kind of colour
// blindness tells apart. A bad value is told by a shape as well as by its colour.
import { h } from "viewer/dom.js";
import { number } from "viewer/format.js";

export const HAS_NAN = 1, HAS_INF = 2, HAS_MASK = 4;

/** A colour of the current theme. @param {string} name */
export function themed(name) {
  return getComputedStyle(document.querySelector("main") ?? document.body).getPropertyValue(
    `--${name}`,
  );
}

/** A function from 0..1 to the colours between the theme's stops. @param {"magnitude" | "signed"} name */
export function ramp(name) {
  const stops = themed(name).split(",").map((stop) => stop.trim().slice(1).match(/../g) ?? [])
    .map((channels) => channels.map((hex) => parseInt(hex, 16)));
  /** @param {number} share */
  return (share) => {
    const at = Math.min(Math.max(share, 0), 0.9999) * (stops.length - 1);
    const [from, to] = [stops[Math.floor(at)], stops[Math.floor(at) + 1]];
    return `rgb(${from.map((channel, i) => Math.round(channel + (to[i] - channel) * (at % 1)))})`;
  };
}

/** @typedef {{nan: string, inf: string}} MarkColours */

/** @returns {MarkColours} */
export function markColours() {
  return { nan: themed("nan"), inf: themed("inf") };
}

/**
 * A cross for NaN, a triangle for Inf, and a dot for a mask.
 * @param {CanvasRenderingContext2D} pen @param {MarkColours} colours @param {number} marks
 * @param {[x: number, y: number, width: number, height: number]} cell
 */
export function drawMarks(pen, colours, marks, cell) {
  const [x, y] = [cell[0] + cell[2] / 2, cell[1] + cell[3] / 2].map(Math.floor);
  const reach = Math.max(Math.floor(Math.min(cell[2] + 1, cell[3], 16) / 4), 0.75);
  if (marks & (HAS_NAN | HAS_INF)) {
    pen.fillStyle = marks & HAS_NAN ? colours.nan : colours.inf;
    pen.fillRect(...cell);
  }
  pen.fillStyle = pen.strokeStyle = "#fff";
  pen.lineWidth = Math.min(1.5, reach / 2);
  pen.beginPath();
  if (marks & HAS_NAN) {
    for (const side of [-reach, reach]) {
      pen.moveTo(x - reach, y - side);
      pen.lineTo(x + reach, y + side);
    }
    pen.stroke();
  } else if (marks & HAS_INF) {
    pen.moveTo(x - reach, y + reach);
    pen.lineTo(x, y - reach);
    pen.lineTo(x + reach, y + reach);
    pen.fill();
  } else {
    pen.arc(x, y, reach / 2.5, 0, 2 * Math.PI);
    pen.fill();
  }
}

/** @param {"magnitude" | "signed"} name @param {number} low @param {number} high @param {number} marks Those that appear. */
export function legend(name, low, high, marks) {
  /** @param {number} mark @param {string} style @param {string} glyph @param {string} text */
  const key = (mark, style, glyph, text) =>
    (marks & mark) !== 0 && h("span", {}, h("i", { class: `key ${style}` }, glyph), text);
  return h(
    "div",
    { class: "legend" },
    h("span", {}, number(low), h("i", { class: `ramp ${name}` }), number(high)),
    key(HAS_NAN, "nan", "×", "NaN"),
    key(HAS_INF, "inf", "▲", "Inf"),
    key(HAS_MASK, "mask", "•", "-Inf of a mask"),
  );
}
