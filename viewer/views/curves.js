/** @import {View} from "viewer/types.js" */
import { ask, embeddedQuestions, isFile } from "viewer/api.js";
import { chartWidth, choice, controls, field, h, orReason, section } from "viewer/dom.js";
import { windowControls, windowOf } from "viewer/grid.js";
import { curvePlot } from "viewer/plot.js";

const STATISTICS = [
  "abs_max",
  "abs_mean",
  "norm",
  "mean",
  "std",
  "min",
  "max",
  "zero",
  "non_finite",
];

/** @type {View} */
export async function curvesView(state, overview) {
  /** @param {string} title @param {string} name @param {string} stat @param {number} across */
  const plot = async (title, name, stat, across) =>
    curvePlot(title, await ask("curve", { name, stat, ...windowOf(state) }), chartWidth(across));
  /** @type {string[]} */
  const names = isFile
    ? [
      ...new Set(
        embeddedQuestions("curve").flatMap(({ name, stat }) => stat === "abs_max" ? `${name}` : []),
      ),
    ]
    : await ask("names");
  const [name, stat] = [state.name ?? names[0], state.stat ?? "abs_max"];
  const [loss, norm, chosen] = await Promise.all([
    plot("Loss, as given to backward", "loss", "mean", 2),
    plot("Gradient norm, as given to the optimizer", "", "", 2),
    orReason(plot(`${stat} of ${name}`, name, stat, 1)),
  ]);
  const tools = isFile
    ? controls(choice("Tensor", "name", name, names.map((text) => [text, text])))
    : controls(
      field("Tensor", "name", name, { list: "names", size: 44 }),
      h("datalist", { id: "names" }, ...names.map((value) => h("option", { value }))),
      choice("Statistic", "stat", stat, STATISTICS.map((text) => [text, text])),
    );
  return [
    section(
      "Training",
      controls(...windowControls(state, overview.ranks)),
      h("div", { class: "across" }, loss, norm),
    ),
    section("Any tensor", tools, chosen),
  ];
}
