// A small line chart over training steps.

import { h } from "./dom.js";
import { count, mean } from "./parts.js";

const [WIDTH, HEIGHT] = [320, 150];
const [LEFT, RIGHT, TOP, BOTTOM] = [44, 310, 20, 130];
const SMOOTHED_FROM = 20; // points

/**
 * `lines` are {name, points}, and a point is [step, value]. With `share`, values show in percent.
 * `hrefAt(step)` says where a click leads.
 */
export function chart({ title, lines, share = false, hrefAt }) {
  const points = lines.flatMap((line) => line.points);
  const steps = [...new Set(points.map(([step]) => step))].sort((a, b) => a - b);
  const values = points.map(([, value]) => value);
  const ticks = roundTicks(Math.min(0, ...values), Math.max(0, ...values));
  const x = scale(steps[0], steps.at(-1), LEFT, RIGHT);
  const y = scale(ticks[0], ticks.at(-1), BOTTOM, TOP);
  const format = (value) => (share ? `${short(100 * value)}%` : short(value));

  const gridLine = (tick) => [
    h("line.grid", { x1: LEFT, x2: RIGHT, y1: y(tick), y2: y(tick) }),
    h("text", { x: LEFT - 6, y: y(tick) + 4, "text-anchor": "end" }, format(tick)),
  ];
  const stepLabel = (step, anchor) =>
    h("text", { x: x(step), y: HEIGHT - 4, "text-anchor": anchor }, `step ${count(step)}`);
  const polyline = (classes, drawn) =>
    h("polyline", { class: classes, points: drawn.map(([s, v]) => `${x(s)},${y(v)}`).join(" ") });
  const curve = ({ points: drawn }, index) =>
    h(
      "g",
      { class: `colour-${index % 5}` },
      drawn.length >= SMOOTHED_FROM
        ? [polyline("raw", drawn), polyline("", smoothed(drawn))]
        : [polyline("", drawn), drawn.map(([s, v]) => h("circle", { cx: x(s), cy: y(v), r: 3 }))],
    );
  const readOut = (step, index) => {
    const from = index ? (x(steps[index - 1]) + x(step)) / 2 : LEFT - 6;
    const to = index + 1 < steps.length ? (x(step) + x(steps[index + 1])) / 2 : WIDTH;
    const here = points.filter(([at]) => at === step).map(([, value]) => format(value));
    return h(
      "g.read-out",
      { "data-href": hrefAt?.(step) },
      h("rect", { x: from, width: to - from, y: 0, height: HEIGHT }),
      h("line", { x1: x(step), x2: x(step), y1: TOP, y2: BOTTOM }),
      h("text", { x: LEFT, y: 11 }, `step ${count(step)}: ${here.join(", ")}`),
    );
  };
  const span = ({ name, points: all }) =>
    `${name} goes from ${format(all[0][1])} to ${format(all.at(-1)[1])}`;
  const key = ({ name }, index) => h("span.key", { class: `colour-${index % 5}` }, name);
  return h(
    "figure",
    h("figcaption", h("b", title), lines.length > 1 && lines.map(key)),
    h(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": lines.map(span).join("; ") },
      ticks.map(gridLine),
      steps.length > 1
        ? [stepLabel(steps[0], "start"), stepLabel(steps.at(-1), "end")]
        : stepLabel(steps[0], "middle"),
      lines.map(curve),
      steps.map(readOut),
    ),
  );
}

/** Maps a range of values to one of pixels. A range without width maps to the middle. */
function scale(low, high, from, to) {
  return (value) => from + (to - from) * (high > low ? (value - low) / (high - low) : 0.5);
}

/** A few round values that cover the range. */
function roundTicks(low, high) {
  if (low === high) return [0, 1];
  const rough = (high - low) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const size = power * [1, 2, 5, 10].find((factor) => factor * power >= 0.999 * rough);
  const [first, last] = [Math.floor(low / size), Math.ceil(high / size - 1e-9)];
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * size);
}

/** Each point as the mean of the tenth of the curve around it. */
function smoothed(points) {
  const reach = Math.round(points.length / 20);
  const around = (index) => points.slice(Math.max(0, index - reach), index + reach + 1);
  return points.map(([step], index) => [step, mean(around(index).map(([, value]) => value))]);
}

function short(value) {
  if (value && Math.abs(value) < 0.001) return Number(value.toPrecision(2)).toExponential();
  return value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });
}
