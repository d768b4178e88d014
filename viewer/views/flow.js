/** @import {View} from "viewer/types.js" */
import { controls, note, section } from "viewer/dom.js";
import { grid, windowControls } from "viewer/grid.js";

/** @type {View} */
export async function flowView(state, overview) {
  const [norms, updates] = await Promise.all([
    grid("gradients", "norm", state),
    grid("updates", "update ratio", state),
  ]);
  return [
    section("Gradient norm by layer", controls(...windowControls(state, overview.ranks)), norms),
    section(
      "Update ratio by layer",
      note("The mean change of a step, over the mean weight."),
      updates,
    ),
  ];
}
