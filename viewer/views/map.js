/** @import {View} from "viewer/types.js" */
import { choice, controls, section } from "viewer/dom.js";
import { grid, windowControls } from "viewer/grid.js";

/** @type {View} */
export async function mapView(state, overview) {
  const kind = state.kind ?? (overview.has_activations ? "activations" : "weights");
  const kinds = choice("Show", "kind", kind, [["activations", "outputs of modules"], [
    "ops",
    "every forward op",
  ], [
    "backward",
    "gradients in backward",
  ], ["weights", "weights"]]);
  const tools = controls(kinds, ...overview.has_steps ? windowControls(state, overview.ranks) : []);
  return [section("Largest magnitude by layer", tools, await grid(kind, "abs_max", state))];
}
