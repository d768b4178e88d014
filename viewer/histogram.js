// A tensor's magnitudes, against what its type can hold.
/** @import {Detail, Histogram} from "viewer/types.js" */
import { chartWidth, h, svg } from "viewer/dom.js";
import { count, number } from "viewer/format.js";
import { axes, logScale, MARGIN } from "viewer/plot.js";

/** Without a histogram it draws the range that the summary gives. @param {Detail} tensor @param {?Histogram} histogram */
export function magnitudePlot(tensor, histogram) {
  const bins = histogram?.bins ?? [];
  const smallest = bins.length > 0 ? 2 ** bins[0].exponent : tensor.abs_min || tensor.abs_mean;
  const largest = tensor.abs_max ?? 0;
  // A limit that is far from the data would squeeze it into a sliver.
  const limits = tensor.limits.flatMap(({ dtype, tiny, normal, max }) => [
    { value: tiny, text: `${dtype} underflows` },
    { value: normal, text: `${dtype} subnormal` },
    { value: max, text: `${dtype} overflows` },
  ]).filter(({ value }) => value > smallest / 1e14 && value < largest * 1e14);
  const ends = [
    smallest,
    Math.min(2 * largest, Number.MAX_VALUE / 10),
    ...limits.map(({ value }) => value),
  ];
  const [width, height] = [chartWidth(), histogram ? 200 : 110];
  const x = logScale(
    Math.max(Math.min(...ends), 1e-300),
    Math.max(...ends),
    MARGIN.left,
    width - MARGIN.right,
  );
  const floor = height - MARGIN.bottom;

  const walls = limits.flatMap(({ value, text }, i) => {
    const [at, isRight] = [x.at(value), x.at(value) > width * 0.8];
    const place = {
      x: at + (isRight ? -5 : 5),
      y: i % 3 === 1 ? 28 : 12,
      "text-anchor": isRight ? "end" : "start",
    };
    return [
      svg("line", { class: "limit", x1: at, x2: at, y1: 2, y2: floor }),
      svg("text", place, text),
    ];
  });
  const tallest = Math.max(...bins.map((bin) => bin.positive + bin.negative), 1);
  const bars = bins.map(({ exponent, positive, negative }) => {
    const [from, to] = [2 ** exponent, 2 ** (exponent + 1)];
    const tall = Math.max((positive + negative) / tallest * (floor - 36), 2);
    const title = svg(
      "title",
      {},
      `${number(from)} to ${number(to)}: ${count(positive)} positive, ${count(negative)} negative`,
    );
    return svg("rect", {
      class: "bar",
      x: x.at(from),
      y: floor - tall,
      width: Math.max(Math.min(x.at(to), width) - x.at(from) - 1, 1),
      height: tall,
    }, title);
  });
  const range = [
    svg("rect", {
      class: "band",
      x: x.at(smallest),
      y: floor - 34,
      width: Math.max(x.at(largest) - x.at(smallest), 2),
      height: 20,
      rx: 4,
    }),
    svg("circle", { class: "dot", cx: x.at(tensor.abs_mean), cy: floor - 24, r: 4 }),
  ];
  const sampled = histogram && histogram.counted < tensor.count
    ? `, in a sample of ${count(histogram.counted)}`
    : "";
  const caption = histogram
    ? `Elements by power of two${sampled}`
    : `From the ${
      tensor.abs_min ? "smallest" : "mean"
    } magnitude to the largest, with a dot at the mean`;
  const [own] = tensor.limits;
  const chart = axes(
    { label: caption, width, height, x, y: null },
    ...walls,
    ...(histogram ? bars : range),
  );
  return h(
    "figure",
    {},
    h(
      "p",
      { class: "note" },
      caption,
      own && `. ${own.dtype} holds ${number(own.tiny)} to ${number(own.max)}.`,
    ),
    chart,
  );
}
