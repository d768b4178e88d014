// The frame of the page: its tabs, its theme, and drawing the view that the address names.
/** @import {Overview, View} from "viewer/types.js" */
import { ask, hasValues, isFile } from "viewer/api.js";
import { h, note } from "viewer/dom.js";
import { counted } from "viewer/format.js";
import { current, href } from "viewer/route.js";
import { curvesView } from "viewer/views/curves.js";
import { diffView } from "viewer/views/diff.js";
import { flowView } from "viewer/views/flow.js";
import { mapView } from "viewer/views/map.js";
import { pairsView } from "viewer/views/pairs.js";
import { ranksView } from "viewer/views/ranks.js";
import { tensorView } from "viewer/views/tensor.js";
import { tensorsView } from "viewer/views/tensors.js";
import { verdictView } from "viewer/views/verdict.js";

/** @type {{name: string, title?: string, view: View, fits: (overview: Overview) => boolean}[]} */
const VIEWS = [
  { name: "verdict", title: "Verdict", view: verdictView, fits: ({ kind }) => kind !== "diff" },
  { name: "map", title: "Map", view: mapView, fits: ({ kind }) => kind !== "diff" },
  { name: "curves", title: "Curves", view: curvesView, fits: ({ has_steps }) => has_steps },
  { name: "flow", title: "Gradient flow", view: flowView, fits: ({ has_flow }) => has_flow },
  { name: "ranks", title: "Ranks", view: ranksView, fits: ({ ranks }) => ranks?.length > 1 },
  { name: "tensors", title: "Tensors", view: tensorsView, fits: ({ kind }) => kind !== "diff" },
  { name: "tensor", view: tensorView, fits: ({ kind }) => kind !== "diff" },
  { name: "diff", title: "Diff", view: diffView, fits: ({ kind }) => kind === "diff" },
  { name: "pairs", title: "Pairs", view: pairsView, fits: ({ kind }) => kind === "diff" },
];

const [header, main, footer] = ["header", "main", "footer"].map((
  tag,
) => /** @type {HTMLElement} */ (document.querySelector(tag)));
const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
/** @type {Overview} */
let overview = await ask("overview");
let drawings = 0;
let drawnView = "";

/** @param {string} active */
function drawHeader(active) {
  const tabs = VIEWS.filter(({ title, fits }) => title && fits(overview)).map(({ name, title }) =>
    h(
      "a",
      { id: `tab-${name}`, href: href(name), "aria-current": name === active && "page" },
      title,
    )
  );
  const status = overview.reading
    ? `reading, ${counted(overview.rows, "tensor")} so far`
    : overview.running && "● recording";
  const other = root.dataset.theme === "dark" ? "light" : "dark";
  header.replaceChildren(
    h("b", {}, "tensorblame"),
    h("nav", { "aria-label": "Views" }, ...tabs),
    h("span", { class: "status", role: "status" }, status),
    h("span", { class: "name title" }, overview.title),
    h(
      "button",
      { id: "theme", onclick: () => setTheme(other) },
      other === "dark" ? "Dark" : "Light",
    ),
  );
}

async function draw() {
  const drawing = ++drawings;
  const { view: asked, state } = current();
  const fitting = VIEWS.filter(({ fits }) => fits(overview));
  const { name, view } = fitting.find((entry) => entry.name === asked) ?? fitting[0];
  main.ariaBusy = "true";
  const parts = await view(state, overview).catch((
    error,
  ) => [h("pre", { class: "error", role: "alert" }, error.message)]);
  if (drawing !== drawings) return;
  const focused = document.activeElement?.id;
  drawHeader(name === "tensor" ? "tensors" : name);
  main.replaceChildren(
    ...overview.failure ? [h("pre", { class: "error" }, overview.failure)] : [],
    ...parts,
  );
  const place = `${name} ${state.index}`;
  if (place !== drawnView) scrollTo(0, 0);
  drawnView = place;
  const target = (focused && document.getElementById(focused)) || main;
  target.focus({ preventScroll: true });
  if (target instanceof HTMLInputElement && target.selectionStart !== null) {
    target.selectionStart = target.value.length;
  }
  main.ariaBusy = "false";
}

/** @param {string} theme */
function setTheme(theme) {
  root.dataset.theme = theme;
  return draw();
}

/** Follows a source that is still being read or recorded, except while the user types. */
async function follow() {
  let drawn = JSON.stringify(overview);
  while (overview.reading || overview.running || drawn !== JSON.stringify(overview)) {
    await new Promise((resolve) => setTimeout(resolve, overview.reading ? 250 : 1000));
    overview = await ask("overview");
    if (drawn === JSON.stringify(overview) || document.activeElement?.matches("input, select")) {
      continue;
    }
    drawn = JSON.stringify(overview);
    await draw();
  }
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  if (
    event.ctrlKey || event.metaKey || event.altKey ||
    document.activeElement?.matches("input, select")
  ) return;
  if (event.key === "/" && document.getElementById("search")) {
    event.preventDefault();
    document.getElementById("search")?.focus();
  }
  if (/^[1-9]$/.test(event.key)) header.querySelectorAll("a")[Number(event.key) - 1]?.click();
}

document.title = `${overview.title} · tensorblame`;
footer.append(note("Keys: 1 to 6 switch views, / searches, and the arrows and Enter work a map."));
if (isFile) {
  footer.append(note(
    "This file embeds names, file paths, source lines, statistics, and the operands that a verdict quotes. ",
    hasValues ? "It also holds some tensor values." : "It holds no tensor values.",
  ));
}
let width = innerWidth;
addEventListener("resize", () => width !== innerWidth && (width = innerWidth) && draw());
addEventListener("hashchange", draw);
addEventListener("keydown", onKey);
prefersDark.addEventListener("change", ({ matches }) => setTheme(matches ? "dark" : "light"));
await setTheme(prefersDark.matches ? "dark" : "light");
if (!isFile) {
  follow().catch(() => header.querySelector(".status")?.replaceChildren("the server has stopped"));
}
