// This module draws charts as SVG. Positions are percentages, so a chart fits any width without being drawn again.

import { h, svg } from "./dom.js";
import { count } from "./format.js";

/** @typedef {{name: string, tone: string, points: [number, number][], dots?: boolean}} Series */

/**
 * Formats a share from 0 to 1 as a percentage for an SVG attribute.
 * @param {number} share
 */
const at = (share) => `${(100 * share).toFixed(2)}%`;

/**
 * Returns evenly spaced round numbers for an axis. The first is at or below low, and the last is at or above high.
 * @param {number} low
 * @param {number} high
 */
function ticks(low, high) {
  const rough = (high - low || Math.abs(high) || 1) / 5;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * ([1, 2, 5].find((m) => m * unit >= rough) ?? 10);
  const first = Math.floor(low / step);
  const length = Math.max(Math.ceil(high / step) - first, 1) + 1;
  return Array.from({ length }, (_, i) => Number(((first + i) * step).toPrecision(12)));
}

/**
 * Returns an axis that spans the values, and a function y that gives a value's distance from the top, from 0 to 1.
 * @param {number[]} values
 * @param {(value: number) => string} format
 */
function verticalAxis(values, format) {
  const marks = ticks(Math.min(...values), Math.max(...values));
  const y = (/** @type {number} */ value) => 1 - (value - marks[0]) / (marks[marks.length - 1] - marks[0]);
  // A label has room for about seven characters.
  const short = (/** @type {number} */ m) => (format(m).length > 7 ? m.toExponential().replace("+", "") : format(m));
  const lines = marks.map((m) => [
    svg("line", { x2: "100%", y1: at(y(m)), y2: at(y(m)) }),
    svg("text", { x: -8, y: at(y(m)), dy: 4, "text-anchor": "end" }, short(m)),
  ]);
  return { y, axis: svg("g", {}, lines) };
}

/**
 * Returns a label for the horizontal axis, at a position from 0 to 1.
 * @param {number} x
 * @param {string} text
 */
const label = (x, text) =>
  svg("text", { x: at(x), y: "100%", dy: 18, "text-anchor": x > 0.98 ? "end" : "middle" }, text);

/** @param {[string, string][]} entries each a color's CSS class and what the color means */
export const legend = (entries) =>
  h(
    "div",
    "legend",
    entries.map(([tone, text]) => h("span", "", h("i", tone), text)),
  );

/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {number} rounds the job's number of rounds, which is the end of the horizontal axis
 * @property {Series[]} series
 * @property {(y: number) => string} format
 * @property {number} [floor] a value that the vertical axis must reach
 * @property {[number, number][]} rewinds each the round from which the job was rewound, and the round it went back to
 */

/**
 * Draws curves over a job's rounds, and shades the rounds that were rewound.
 * @param {Chart} chart
 */
export function curves({ title, rounds, series, format, floor, rewinds }) {
  const shown = series.filter((s) => s.points.length > 0);
  const values = shown.flatMap((s) => s.points.map((p) => p[1]));
  const { y, axis } = verticalAxis(floor === undefined ? values : [floor, ...values], format);
  const lines = shown.map((s) =>
    svg("polyline", {
      class: s.tone,
      points: s.points.map((p) => `${(p[0] / rounds).toFixed(5)},${y(p[1]).toFixed(4)}`).join(" "),
    }),
  );
  const dots = shown.flatMap((s) =>
    (s.dots && s.points.length < 40 ? s.points : s.points.slice(-1)).map((p) =>
      svg("circle", { class: s.tone, cx: at(p[0] / rounds), cy: at(y(p[1])), r: 2.5 }),
    ),
  );
  const undone = rewinds.map(([from, to]) => [
    svg("rect", { class: "undone", x: at(to / rounds), width: at(Math.max(from - to, 0) / rounds), height: "100%" }),
    svg("line", { class: "mark", x1: at(from / rounds), x2: at(from / rounds), y2: "100%" }),
  ]);
  // Each of these invisible strips has a tooltip with the latest values in its rounds.
  const bands = Array.from({ length: 50 }, (_, i) => {
    const readings = shown.flatMap((s) =>
      s.points
        .filter((p) => Math.ceil((50 * p[0]) / rounds) === i + 1)
        .slice(-1)
        .map((p) => `${s.name}: ${format(p[1])} after round ${count(p[0])}`),
    );
    return (
      readings.length > 0 &&
      svg("rect", { class: "band", x: at(i / 50), width: "2%", height: "100%" }, svg("title", {}, readings.join("\n")))
    );
  });
  const marks = ticks(0, rounds).filter((m) => m <= rounds && Number.isInteger(m));
  const latest = shown.map((s) => `${s.name} ${format(s.points[s.points.length - 1][1])}`).join(", ");
  return [
    svg(
      "svg",
      { class: "chart", role: "img", "aria-label": `${title} by round. Latest: ${latest}` },
      axis,
      svg(
        "g",
        {},
        marks.map((m) => label(m / rounds, m >= 10000 ? `${m / 1000}k` : count(m))),
      ),
      svg("g", {}, undone),
      svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, lines),
      svg("g", {}, dots),
      svg("g", {}, bands),
    ),
    legend([
      ...shown.map((s) => /** @type {[string, string]} */ ([s.tone, s.name])),
      .../** @type {[string, string][]} */ (rewinds.length > 0 ? [["convicted", "Rewound, and done again"]] : []),
    ]),
  ];
}

/**
 * Draws a bar chart of daily values. The last bar, and every seventh bar before it, is labelled with its name.
 * @param {string} title
 * @param {{name: string, value: number, text: string}[]} list
 */
export function bars(title, list) {
  const { y, axis } = verticalAxis([0, ...list.map((b) => b.value)], (v) =>
    v > 0 && v < 0.001 ? v.toExponential() : String(v),
  );
  const width = 1 / list.length;
  return svg(
    "svg",
    { class: "chart first", role: "img", "aria-label": title },
    axis,
    list.map((b, i) => [
      svg(
        "rect",
        {
          class: "bar",
          x: at((i + 0.15) * width),
          width: at(0.7 * width),
          y: at(y(b.value)),
          height: at(1 - y(b.value)),
          rx: 2,
        },
        svg("title", {}, `${b.name}: ${b.text}`),
      ),
      (list.length - 1 - i) % 7 === 0 && label((i + 0.5) * width, b.name),
    ]),
  );
}
