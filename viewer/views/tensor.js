/** @import {Detail, Reference, View} from "viewer/types.js" */
import { ask } from "viewer/api.js";
import { h, note, orReason, section, table } from "viewer/dom.js";
import { count, line, number, shape } from "viewer/format.js";
import { heatMaps } from "viewer/heatmap.js";
import { magnitudePlot } from "viewer/histogram.js";
import { href, tensorHref } from "viewer/route.js";

/** @type {View} */
export async function tensorView(state, overview) {
  /** @type {Detail} */
  const tensor = await ask("tensor", {
    name: state.name,
    rank: state.rank,
    step: state.step,
    index: state.index,
  });
  const address = { name: tensor.name, rank: tensor.rank, index: tensor.index };
  const [histogram, values] = tensor.has_values
    ? await Promise.all([
      ask("histogram", address).catch(() => null),
      orReason(heatMaps(address, state, ["Values"])),
    ])
    : [null, note("Only a summary was kept. Record with --level values to see the elements.")];
  const about = [
    tensor.dtype,
    shape(tensor.shape),
    tensor.role,
    tensor.op,
    tensor.step !== null && `step ${tensor.step}`,
    tensor.rank !== null && `rank ${tensor.rank}`,
    line(tensor),
  ];
  const curve = overview.has_steps &&
    h("a", { href: href("curves", { name: tensor.name }) }, "over the steps");
  const neighbours = tensor.inputs.length + tensor.consumers.length > 0;
  return [
    h("h1", { class: "name" }, tensor.name),
    note(about.filter(Boolean).join(" · "), curve && " · ", curve),
    tiles(tensor),
    ...neighbours
      ? [
        h(
          "div",
          { class: "halves" },
          links("Inputs", tensor.inputs),
          links("Consumers", tensor.consumers),
        ),
      ]
      : [],
    ...tensor.abs_max && tensor.abs_mean
      ? [section("Magnitudes", magnitudePlot(tensor, histogram))]
      : [],
    section("Elements", values),
  ];
}

/** @param {Detail} tensor */
function tiles(tensor) {
  /** @param {string} title @param {string} text @param {boolean} isBad */
  const tile = (title, text, isBad = false) =>
    h("div", { class: isBad && "bad" }, h("small", {}, title), h("b", {}, text));
  const counts = Object.entries({ nan: "NaN", pos_inf: "+Inf", neg_inf: "-Inf" })
    .map(([key, title]) => tile(title, count(tensor[key]), tensor.bad && tensor[key] > 0));
  const statistics = ["min", "max", "mean", "std"].map((key) => tile(key, number(tensor[key], 5)));
  return h(
    "div",
    { class: "tiles" },
    tile("elements", count(tensor.count)),
    ...counts,
    tile("zero", count(tensor.zero)),
    ...statistics,
  );
}

/** @param {string} title @param {Reference[]} tensors */
function links(title, tensors) {
  const rows = table(tensors, [
    [
      "Name",
      (tensor) => h("a", { href: tensorHref({ ...tensor, step: null }) }, tensor.name),
      "name",
    ],
    ["Shape", (tensor) => shape(tensor.shape)],
    [
      "Largest",
      ({ bad, abs_max }) =>
        bad ? h("span", { class: "badge error" }, "NaN or Inf") : number(abs_max),
      "number",
    ],
  ]);
  return section(title, tensors.length > 0 ? rows : note("None is in the source."));
}
