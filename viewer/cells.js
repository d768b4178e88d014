// A canvas of cells that the pointer or the arrow keys move over.
import { h } from "viewer/dom.js";

/** @typedef {[x: number, y: number, width: number, height: number]} Box */

/**
 * @typedef {object} Cells
 * @property {string} id
 * @property {string} label
 * @property {number} rows
 * @property {number} columns
 * @property {Box} area Where the cells lie. What is above and to the left of it is for labels.
 * @property {(pen: CanvasRenderingContext2D, boxOf: (row: number, column: number) => Box) => void} draw
 * @property {(row: number, column: number) => string} describe
 * @property {(row: number, column: number) => void} choose
 * @property {string} hint
 */

/** @param {Cells} cells */
export function cellCanvas({ id, label, rows, columns, area, draw, describe, choose, hint }) {
  const [left, top, width, height] = area;
  /** @type {(row: number, column: number) => Box} */
  const boxOf = (row, column) => {
    const [x, right] = [column, column + 1].map((i) => left + Math.round(i * width / columns));
    const [y, bottom] = [row, row + 1].map((i) => top + Math.round(i * height / rows));
    return [x, y, right - x, bottom - y];
  };
  const readout = h("p", { class: "readout", "aria-live": "polite" }, hint);
  const cursor = h("div", { class: "cursor", hidden: true });
  let [row, column] = [0, 0];

  /** @param {number} newRow @param {number} newColumn */
  function moveTo(newRow, newColumn) {
    row = Math.min(Math.max(Math.floor(newRow), 0), rows - 1);
    column = Math.min(Math.max(Math.floor(newColumn), 0), columns - 1);
    const [x, y, across, down] = boxOf(row, column).map((pixels) => `${pixels}px`);
    Object.assign(cursor.style, { left: x, top: y, width: across, height: down });
    cursor.hidden = false;
    readout.textContent = describe(row, column);
  }

  /** @param {MouseEvent} event */
  const onmousemove = (event) =>
    moveTo((event.offsetY - top) * rows / height, (event.offsetX - left) * columns / width);

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const by = event.shiftKey ? 10 : 1;
    const move = {
      ArrowUp: [-by, 0],
      ArrowDown: [by, 0],
      ArrowLeft: [0, -by],
      ArrowRight: [0, by],
    }[event.key];
    if (event.key === "Enter") choose(row, column);
    if (move === undefined) return;
    event.preventDefault();
    moveTo(row + move[0], column + move[1]);
  }

  const canvas = h("canvas", {
    id,
    tabindex: 0,
    role: "application",
    "aria-label": `${label}. Arrow keys move, and Enter opens.`,
    width: Math.round((left + width) * devicePixelRatio),
    height: Math.round((top + height) * devicePixelRatio),
    onmousemove,
    onkeydown,
    onclick: (event) => {
      onmousemove(event);
      choose(row, column);
    },
    onmouseleave: () => cursor.hidden = true,
  });
  canvas.style.width = `${left + width}px`;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  draw(pen, boxOf);
  return h("div", {}, h("div", { class: "cells" }, canvas, cursor), readout);
}
