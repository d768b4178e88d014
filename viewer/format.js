/** @import {Line, Value} from "viewer/types.js" */

/** @type {Record<string, string>} */
const NOT_FINITE = { nan: "NaN", inf: "+Inf", "-inf": "-Inf", "nan or inf": "NaN or Inf" };

/** All its digits. @param {Value | string} value */
export function exact(value) {
  return NOT_FINITE[value] ?? `${value}`;
}

/** @param {Value | null | undefined} value */
export function number(value, digits = 3) {
  if (typeof value !== "number") return value ? exact(value) : "–";
  const size = Math.abs(value);
  if (size === 0 || (size >= 1e-3 && size < 1e5)) {
    return `${size >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits))}`;
  }
  return value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
}

/** @param {number | null | undefined} value */
export function count(value) {
  return value?.toLocaleString("en-US") ?? "–";
}

/** @param {number} value @param {string} noun */
export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {?number[]} extents */
export function shape(extents) {
  return extents === null ? "–" : extents.join(" × ") || "scalar";
}

/** "train.py:12". @param {?Line} place */
export function line(place) {
  return place?.file ? `${place.file.split("/").pop()}:${place.line}` : "";
}

/** Cut in the middle, since names differ at their ends. @param {string} text @param {number} most */
export function shortened(text, most) {
  const head = Math.floor(most / 2);
  return text.length <= most ? text : `${text.slice(0, head)}…${text.slice(head + 1 - most)}`;
}

/** "0–3, 7". @param {number[]} sorted */
export function ranges(sorted) {
  const starts = sorted.filter((value, i) => sorted[i - 1] !== value - 1);
  const ends = sorted.filter((value, i) => sorted[i + 1] !== value + 1);
  return starts.map((start, i) => start === ends[i] ? `${start}` : `${start}–${ends[i]}`).join(
    ", ",
  );
}
