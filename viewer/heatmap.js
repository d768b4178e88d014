// One plane of a tensor, or the same plane of several side by side.
/** @import {Parameters, Slice, Value} from "viewer/types.js" */
import { ask, isFile } from "viewer/api.js";
import { cellCanvas } from "viewer/cells.js";
import { drawMarks, HAS_INF, HAS_NAN, legend, markColours, ramp } from "viewer/colour.js";
import { chartWidth, controls, h } from "viewer/dom.js";
import { exact, shape } from "viewer/format.js";
import { change } from "viewer/route.js";

/** @param {Value} value */
const marksOf = (value) => typeof value === "number" ? 0 : value === "nan" ? HAS_NAN : HAS_INF;

/** @param {Value[]} values */
const peakOf = (values) =>
  values.filter((x) => typeof x === "number").reduce((peak, x) => Math.max(peak, Math.abs(x)), 0);

/** @param {Parameters} address @param {Record<string, string>} state @param {string[]} titles One for each plane. */
export async function heatMaps(address, { axes, at, window }, titles) {
  /** @type {Slice} */
  const slice = await ask("slice", { ...address, axes, at, window });
  // A reference and its candidate share a scale. Their residual has its own.
  const shared = peakOf(slice.planes.slice(0, 2).flat());
  const maps = slice.planes.map((values, i) =>
    heatMap(slice, values, titles[i], i < 2 ? shared : peakOf(values))
  );
  return h("div", {}, !isFile && sliceControls(slice), h("div", { class: "across" }, ...maps));
}

/** @param {Slice} slice @param {number} factor @param {number[]} centre */
function zoom(
  { begin, end, at, axes, shape },
  factor,
  centre = [0, 1].map((i) => (begin[i] + end[i]) / 2),
) {
  const window = [0, 1].flatMap((i) => {
    const extent = shape[axes[i]] ?? 1;
    const length = Math.min(Math.max(Math.round((end[i] - begin[i]) / factor), 8), extent);
    const first = Math.min(Math.max(Math.round(centre[i] - length / 2), 0), extent - length);
    return [first, first + length];
  });
  change({ window: window.join(), at: at.join() });
}

/** @param {Slice} slice */
function sliceControls(slice) {
  const { shape: extents, axes, at, begin, end } = slice;
  /** @param {string} label @param {number} side */
  function axisChoice(label, side) {
    const options = extents.map((extent, axis) =>
      h("option", { value: axis, selected: axis === axes[side] }, `axis ${axis} (${extent})`)
    );
    const onchange = () => {
      const axis = Number(select.value);
      const other = axis === axes[1 - side] ? axes[side] : axes[1 - side];
      change({ axes: (side === 0 ? [axis, other] : [other, axis]).join(), window: null });
    };
    const select = h("select", { id: `axis-${side}`, onchange }, ...options);
    return axes[0] >= 0 && h("label", {}, label, select);
  }
  const indices = extents.map((extent, axis) => {
    const onchange = () => change({ at: at.with(axis, Number(input.value)).join() });
    const input = h("input", {
      id: `at-${axis}`,
      type: "number",
      min: 0,
      max: extent - 1,
      value: at[axis],
      onchange,
    });
    return extent > 1 && !axes.includes(axis) && h("label", {}, `Axis ${axis} at`, input);
  });
  const isWhole = [0, 1].every((i) => end[i] - begin[i] === (extents[axes[i]] ?? 1));
  return controls(
    axisChoice("Rows", 0),
    axisChoice("Columns", 1),
    ...indices,
    h("button", { id: "zoom-in", onclick: () => zoom(slice, 2) }, "Zoom in"),
    h(
      "button",
      { id: "zoom-out", disabled: isWhole, onclick: () => zoom(slice, 1 / 4) },
      "Zoom out",
    ),
  );
}

/** @param {Slice} slice @param {Value[]} values @param {string} title @param {number} peak */
function heatMap(slice, values, title, peak) {
  const { begin, end, block, axes, at } = slice;
  const [rows, columns] = [0, 1].map((i) => Math.ceil((end[i] - begin[i]) / block[i]));
  const width = Math.min(chartWidth(slice.planes.length), columns * 48);
  const height = Math.min(Math.max(rows * width / columns, rows * 4, 24), rows * 48, 420);
  /** @param {number} row @param {number} column */
  const cornerOf = (row, column) => [begin[0] + row * block[0], begin[1] + column * block[1]];
  /** @param {number[]} firsts @param {number[]} lengths */
  const indexOf = (firsts, lengths) => {
    const parts = at.map((fixed, axis) => {
      const i = axes.indexOf(axis);
      return i < 0
        ? fixed
        : lengths[i] === 1
        ? firsts[i]
        : `${firsts[i]}:${Math.min(firsts[i] + lengths[i], end[i])}`;
    });
    return `[${parts.join(", ")}]`;
  };
  const isPooled = block[0] * block[1] > 1;
  const canvas = cellCanvas({
    id: `heat-${title.toLowerCase()}`,
    label: title,
    rows,
    columns,
    area: [0, 0, width, Math.round(height)],
    hint: isPooled
      ? `A cell is the largest of ${shape(block)}.${isFile ? "" : " Click to zoom."}`
      : "Point at a cell for its exact value.",
    draw(pen, boxOf) {
      const [colourOf, colours] = [ramp("signed"), markColours()];
      values.forEach((value, i) => {
        const cell = boxOf(Math.floor(i / columns), i % columns);
        if (typeof value !== "number") return drawMarks(pen, colours, marksOf(value), cell);
        // By the square root, so that a few outliers leave the rest visible.
        pen.fillStyle = colourOf(
          0.5 + Math.sign(value) * Math.sqrt(Math.abs(value) / (peak || 1)) / 2,
        );
        pen.fillRect(...cell);
      });
    },
    describe: (row, column) =>
      `${indexOf(cornerOf(row, column), block)} ${isPooled ? "holds" : "="} ${
        exact(values[row * columns + column])
      }`,
    choose: (row, column) =>
      isFile || zoom(slice, 4, cornerOf(row, column).map((first, i) => first + block[i] / 2)),
  });
  const marks = values.map(marksOf).reduce((/** @type {number} */ all, mark) => all | mark, 0);
  const caption = h(
    "figcaption",
    {},
    title,
    h("span", { class: "readout" }, indexOf(begin, [0, 1].map((i) => end[i] - begin[i]))),
  );
  return h("figure", {}, caption, legend("signed", -peak, peak, marks), canvas);
}
