/** @import {Check, Fault, Hit, Hop, Trend, Verdict, View} from "viewer/types.js" */
import { ask, isFile } from "viewer/api.js";
import { facts, h, list, section, svg, table } from "viewer/dom.js";
import { count, counted, exact, line, number, ranges } from "viewer/format.js";
import { linearScale } from "viewer/plot.js";
import { href, tensorHref } from "viewer/route.js";

const HOPS_SHOWN = 4;

/** @type {View} */
export async function verdictView(state, overview) {
  /** @type {[?Verdict, ?Check]} */
  const [verdict, check] = await Promise.all([ask("verdict"), ask("check")]);
  const faults = verdict?.faults ?? [];
  const fault = faults[Number(state.fault ?? 0)] ?? faults[0];
  // The faults already speak of a run's NaN and Inf.
  const hits = [...verdict?.hits ?? [], ...check?.hits ?? []]
    .filter((hit) => hit.severity !== "info" && !(verdict && ["nan", "inf"].includes(hit.rule)));
  const links = faults.map((other, i) =>
    h(
      "li",
      {},
      h(
        "a",
        { href: href("verdict", { fault: i }), "aria-current": other === fault && "true" },
        other.summary,
      ),
    )
  );
  return [
    ...fault ? faultParts(fault, overview.kind === "trace") : [outcome(verdict, check)],
    ...faults.length > 1 ? [section(counted(faults.length, "fault"), h("ol", {}, ...links))] : [],
    ...hits.length > 0 ? [section("Rules that were hit", hitTable(hits))] : [],
    ...list(
      "Died",
      verdict?.died.map(({ rank, pid, step }) =>
        `${rank === null ? `process ${pid}` : `rank ${rank}`}${
          step === null ? "" : `, at step ${step}`
        }`
      ) ?? [],
    ),
    ...list("Harmless", verdict?.harmless.map(({ summary }) => summary) ?? []),
    ...list("Not observed", [
      ...verdict?.unobserved.map(({ what }) => what) ?? check?.unobserved ?? [],
      ...verdict?.ops_dropped
        ? [
          `${count(verdict.ops_dropped)} of the ${
            count(verdict.ops)
          } ops were checked, and have since been dropped`,
        ]
        : [],
      ...check?.skipped.map(({ name, reason }) => `${name}: ${reason}`) ?? [],
    ]),
  ];
}

/** @param {"bad" | "good" | "unsure"} mood @param {string} label @param {string} text */
export function banner(mood, label, text) {
  return h("div", { class: `banner ${mood}` }, h("p", {}, label), h("h1", {}, text));
}

/** @param {?Verdict} verdict @param {?Check} check */
function outcome(verdict, check) {
  if (!verdict && !check) return banner("unsure", "Reading", "The tensors are being checked");
  const seen = verdict ? counted(verdict.ops, "op") : counted(check?.tensors ?? 0, "tensor");
  const statuses = [verdict?.status, check?.status];
  if (statuses.includes(1)) {
    const hit = verdict?.hits[0] ?? check?.hits[0];
    const what = { nan: "NaN", inf: "Inf" }[hit?.rule ?? ""] ?? hit?.rule;
    return banner("bad", `Among ${seen}`, `${what} in ${hit?.tensor}`);
  }
  if (statuses.includes(2)) {
    return banner("unsure", "Incomplete", `Too little was seen to say, in ${seen}`);
  }
  const isPartial = (verdict ?? check)?.unobserved.length;
  const found = verdict ? "No NaN or Inf did harm in" : "No rule found an error in";
  const what = isPartial || check?.skipped.length ? `the ${seen} that could be read` : seen;
  const text = `${found} ${what}`;
  if (verdict?.state === "died") return banner("unsure", "The run died", text);
  if (verdict?.state === "running") return banner("unsure", "Still running", text);
  if (isPartial) return banner("unsure", "Partly checked", text);
  return banner(
    "good",
    verdict ? "Checked for NaN and Inf" : "Checked by the built-in rules",
    text,
  );
}

/** @param {Fault} fault @param {boolean} hasOps */
function faultParts(fault, hasOps) {
  const details = facts([
    ["Cause", fault.cause],
    ["Mask", fault.mask && `written by ${fault.mask.op} at ${line(fault.mask)}`],
    ["Try", fault.remedy],
    ["Inside", line(fault.inner)],
    [
      "Ranks",
      fault.ranks.length > 0 &&
      `born on ${ranges(fault.ranks)}${
        fault.spread.length > 0 ? `, and spread to ${ranges(fault.spread)}` : ""
      }`,
    ],
    ["Seen", fault.times > 1 && counted(fault.times, "time")],
  ]);
  return [
    banner("bad", "Fault", fault.summary),
    h("div", { class: "halves" }, details, sourceBlock(fault)),
    section("From birth to harm", pathGraph(fault, hasOps)),
    ...fault.run_up.length > 0
      ? [section("What had been growing", runUpTable(fault.run_up, fault.rank))]
      : [],
  ];
}

/** @param {Fault} fault */
function sourceBlock(fault) {
  const { first_line, lines } = fault.context;
  const shown = lines.length > 0 ? lines : fault.source ? [fault.source] : [];
  const indent = Math.min(...shown.map((text) => text.search(/\S/)).filter((at) => at >= 0));
  const rows = shown.map((text, i) => {
    const at = (first_line ?? fault.line ?? 0) + i;
    return h(at === fault.line ? "mark" : "span", {}, h("i", {}, `${at}`), text.slice(indent));
  });
  const where = [
    line(fault) || fault.name,
    fault.function && `in ${fault.function}`,
    fault.module && `(module ${fault.module})`,
  ];
  const caption = h("figcaption", { title: fault.file }, where.filter(Boolean).join(" "));
  return where.some(Boolean) &&
    h("figure", { class: "source" }, caption, h("pre", { tabindex: 0 }, ...rows));
}

/**
 * The first ops, and any later one where the value changes its kind or its rank.
 * @param {Fault} fault @param {boolean} hasOps
 */
function pathGraph({ path, reached }, hasOps) {
  /** @type {import("viewer/dom.js").Child[]} */
  const nodes = [];
  let skipped = 0;
  const gap = () => skipped > 0 && h("li", { class: "gap" }, `${count(skipped)} more`);
  for (const [i, hop] of path.entries()) {
    skipped += hop.omitted_before;
    const before = path[i - 1];
    const isNews = hop.value !== before?.value || hop.rank !== before.rank;
    const isSameNode = hop.phase === "backward" && hop.op === before?.op &&
      hop.line === before.line;
    if (isNews || (nodes.length < HOPS_SHOWN && !isSameNode)) {
      nodes.push(...skipped > 0 ? [gap()] : [], hopNode(hop, i === 0, hasOps));
      skipped = 0;
    } else if (!isSameNode || nodes.length >= HOPS_SHOWN) ++skipped;
  }
  const harm = h(
    "li",
    { class: "harm" },
    h("div", {}, h("small", {}, "harm"), h("b", {}, reached.summary), h("span", {}, line(reached))),
  );
  return h("ol", { class: "path" }, ...nodes, gap(), harm);
}

/** @param {Hop} hop @param {boolean} isBirth @param {boolean} hasOps */
function hopNode(hop, isBirth, hasOps) {
  const size = hop.shape.reduce((product, extent) => product * extent, 1);
  const target = hasOps
    ? tensorHref({ name: null, rank: hop.rank, index: hop.op_index })
    : href("tensors", { search: hop.name ?? hop.op, bad: 1 });
  const link = h(
    "a",
    { href: target },
    h(
      "small",
      {},
      [isBirth ? "birth" : hop.phase, hop.rank !== null && `rank ${hop.rank}`].filter(Boolean).join(
        " · ",
      ),
    ),
    h(
      "b",
      {},
      (hop.kernel.startsWith("c10d::") ? hop.kernel : hop.op).replace(/^(aten|c10d)::/, ""),
    ),
    h("span", {}, hop.bad > 0 && `${exact(hop.value)} in ${count(hop.bad)} of ${count(size)}`),
    h("span", {}, line(hop.inner ?? hop) || hop.name),
  );
  return h("li", { class: isBirth && "birth" }, link);
}

/** @param {Trend[]} trends @param {?number} rank */
function runUpTable(trends, rank) {
  /** @param {Trend} trend */
  function sparkline({ steps, abs_max }) {
    const logs = abs_max.map(Math.log);
    const x = linearScale(steps[0], steps[steps.length - 1], 2, 158);
    const y = linearScale(Math.min(...logs), Math.max(...logs), 20, 2);
    const points = steps.map((step, i) => [x.at(step), y.at(logs[i])]).join(" ");
    return svg(
      "svg",
      { class: "plot", width: 160, height: 22, "aria-hidden": "true" },
      svg("polyline", { class: "curve", points }),
    );
  }
  return table(trends, [
    [
      "Tensor",
      ({ name }) => h("a", { href: href("curves", { name, rank: isFile ? null : rank }) }, name),
      "name",
    ],
    ["Since step", ({ since }) => count(since), "number"],
    ["From", ({ abs_max }) => number(abs_max[0]), "number"],
    ["To", ({ abs_max }) => number(abs_max.at(-1)), "number"],
    ["Largest magnitude", sparkline],
  ]);
}

/** @param {Hit[]} hits */
function hitTable(hits) {
  /** @param {Hit} hit */
  const found = ({ actual, message }) =>
    [
      ...Object.entries(actual).map(([name, value]) =>
        `${name} ${Number.isSafeInteger(value) ? count(Number(value)) : number(value, 4)}`
      ),
      message ?? [],
    ]
      .flat().join(", ");
  /** @param {Hit} hit */
  const link = ({ tensor, rank, step }) =>
    tensor && h("a", { href: tensorHref({ name: tensor, rank, step, index: null }) }, tensor);
  /** @param {Hit} hit */
  const when = ({ step, rank }) =>
    [step !== null && `step ${step}`, rank !== null && `rank ${rank}`].filter(Boolean).join(", ");
  return table(hits, [
    ["Severity", ({ severity }) => h("span", { class: `badge ${severity}` }, severity)],
    ["Rule", ({ rule }) => rule],
    ["Tensor", link, "name"],
    [hits.some(when) ? "First at" : "", when],
    ["Found", found, "wraps"],
  ]);
}
