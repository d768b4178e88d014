// Layers or ranks against steps, coloured by magnitude.
/** @import {Grid, GridRow, Parameters} from "viewer/types.js" */
import { ask, isFile } from "viewer/api.js";
import { cellCanvas } from "viewer/cells.js";
import { drawMarks, HAS_INF, HAS_NAN, legend, markColours, ramp, themed } from "viewer/colour.js";
import { chartWidth, field, h, note, rankChoice } from "viewer/dom.js";
import { number, shortened } from "viewer/format.js";
import { href } from "viewer/route.js";

const FONT = "12px ui-monospace, SFMono-Regular, Menlo, Consolas, monospace";
const CHARACTER_WIDTH = 7.3;
const LONGEST_LABEL = 56;
const TOP = 22;

/** The controls that all charts over steps share. @param {Record<string, string>} state @param {number[]} ranks */
export function windowControls(state, ranks) {
  if (isFile) return [];
  const small = { size: 7, inputmode: "numeric" };
  return [
    rankChoice(ranks, state.rank),
    field("From step", "from", state.from, small),
    field("to", "to", state.to, small),
  ];
}

/** @param {Record<string, string>} state @returns {Parameters} */
export function windowOf({ rank, from, to }) {
  return { rank, from, to };
}

/** @param {string} kind @param {string} statistic What a cell shows. @param {Record<string, string>} state */
export async function grid(kind, statistic, state) {
  /** @type {Grid} */
  const data = await ask("grid", { kind, ...windowOf(state) });
  const { rows, firsts, lasts, low, high } = data;
  if (rows.length === 0) return note("The source has none of these.");
  /** @param {GridRow} row */
  const labelOf = (row) =>
    `${kind === "ranks" ? "rank " : ""}${row.label}${row.others ? ` and ${row.others} more` : ""}`;
  /** @param {number} column */
  const stepsOf = (column) =>
    firsts[column] === lasts[column] ? `${firsts[column]}` : `${firsts[column]}-${lasts[column]}`;
  const left = Math.ceil(
    Math.min(Math.max(...rows.map((row) => labelOf(row).length), 4), LONGEST_LABEL) *
      CHARACTER_WIDTH,
  ) + 12;
  const width = Math.min(chartWidth() - left, firsts.length * 96);
  const rowHeight = rows.length <= 16 ? 26 : 16;

  const canvas = cellCanvas({
    id: `grid-${kind}`,
    label: `${statistic} by layer and step`,
    rows: rows.length,
    columns: firsts.length,
    area: [left, TOP, width, rows.length * rowHeight],
    hint: "Point at a cell for its value, and click for its tensors.",
    draw: (pen, boxOf) => drawGrid(pen, boxOf, data, rows.map(labelOf)),
    describe(row, column) {
      const marks = rows[row].marks[column];
      const bad = marks & HAS_NAN ? ", with NaN" : marks & HAS_INF ? ", with Inf" : "";
      const step = firsts[column] >= 0 ? `, step ${stepsOf(column)}` : "";
      return `${labelOf(rows[row])}${step}: ${statistic} ${
        number(rows[row].peaks[column], 4)
      }${bad}`;
    },
    choose(row, column) {
      const { label } = rows[row];
      const role =
        { backward: "gradient", gradients: "gradient", weights: "weight", updates: "weight" }[kind];
      const which = kind === "ranks"
        ? { rank: label }
        : { [isFile ? "search" : "layer"]: label, rank: state.rank, role };
      location.hash = href("tensors", {
        ...which,
        step: firsts[column] >= 0 ? stepsOf(column) : null,
      });
    },
  });
  const marks = rows.flatMap((row) => row.marks).reduce((all, mark) => all | mark);
  return h("figure", {}, legend("magnitude", low, high, marks), canvas);
}

/**
 * @param {CanvasRenderingContext2D} pen @param {(row: number, column: number) => import("viewer/cells.js").Box} boxOf
 * @param {Grid} data @param {string[]} labels
 */
function drawGrid(pen, boxOf, { rows, firsts, low, high }, labels) {
  const [colourOf, colours, ink] = [ramp("magnitude"), markColours(), themed("muted")];
  const [left, , cellWidth] = boxOf(0, 0);
  Object.assign(pen, { font: FONT, textBaseline: "middle" });
  rows.forEach(({ peaks, marks }, row) => {
    peaks.forEach((peak, column) => {
      if (peak === null) return;
      const [x, y, width, height] = boxOf(row, column);
      /** @type {import("viewer/cells.js").Box} */
      const cell = [x, y, width - (cellWidth > 12 ? 1 : 0), height - 1];
      const share = Math.log(peak / low) / Math.log(high / low);
      pen.fillStyle = colourOf(share);
      pen.fillRect(...cell);
      if (cellWidth >= 64 && !(marks[column] & (HAS_NAN | HAS_INF))) {
        Object.assign(pen, { fillStyle: share > 0.55 ? "#111" : "#fff", textAlign: "center" });
        pen.fillText(number(peak) + (marks[column] ? " •" : ""), x + width / 2, y + height / 2);
      } else if (marks[column]) drawMarks(pen, colours, marks[column], cell);
    });
    const [, y, , height] = boxOf(row, 0);
    Object.assign(pen, { fillStyle: ink, textAlign: "right" });
    pen.fillText(shortened(labels[row], LONGEST_LABEL), left - 10, y + height / 2);
  });
  if (firsts[0] < 0) return;
  pen.fillText("step", left - 10, TOP / 2);
  pen.textAlign = "center";
  const room = (`${firsts.at(-1)}`.length + 4) * CHARACTER_WIDTH;
  const every = Math.ceil(room / cellWidth);
  for (let column = every >> 1; column < firsts.length - (every >> 1); column += every) {
    pen.fillText(`${firsts[column]}`, boxOf(0, column)[0] + cellWidth / 2, TOP / 2);
  }
}
