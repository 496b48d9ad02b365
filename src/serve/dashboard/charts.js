// Charts, drawn by Chart.js in the page's colours.

import { el } from "./dom.js";
import { DAY, HOUR, MINUTE } from "./format.js";
import { instant } from "./sql.js";

/** @typedef {{x: number, y: number | null}} Point */
/** @typedef {(value: number) => string} Format */

const STEPS = [MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY, 28 * DAY, 91 * DAY, 364 * DAY];
/** Steps are counted from here, so that weeks start on Monday. */
const MONDAY = 4 * DAY;

/** @type {any} */
const { Chart } = /** @type {any} */ (globalThis);

export function dropDetachedCharts() {
  for (const chart of Object.values(Chart.instances)) if (!chart.canvas.isConnected) chart.destroy();
}

/**
 * The shortest round length of which `most` cover the span.
 * @param {number} span
 * @param {number} most
 */
export const stepFor = (span, most) => STEPS.find((step) => span / step <= most) ?? Math.ceil(span / most / DAY) * DAY;

/**
 * The start of each step that the span touches.
 * @param {number} first
 * @param {number} last
 * @param {number} step
 */
export function steps(first, last, step) {
  const starts = [];
  for (let start = Math.floor((first - MONDAY) / step) * step + MONDAY; start <= last; start += step) starts.push(start);
  return starts;
}

/**
 * SQL for the start of the step that a time is in.
 * @param {string} column
 * @param {number} step
 */
export const stepOf = (column, step) => `date_bin(INTERVAL '${step / 1000}' SECOND, ${column}, TIMESTAMPTZ ${instant(MONDAY)})`;

/**
 * @param {number} at
 * @param {number} step
 */
export const timeLabel = (at, step) => new Date(at).toISOString().slice(0, step < DAY ? 16 : 10).replace("T", " ");

/** @param {string} name */
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** @param {any[]} datasets Each names its `colour`. */
function paint(datasets) {
  for (const dataset of datasets) dataset.backgroundColor = dataset.borderColor = colour(dataset.colour);
}

/** For a change between light and dark. */
export function recolourCharts() {
  for (const chart of Object.values(Chart.instances)) {
    paint(chart.data.datasets);
    chart.update();
  }
}

/**
 * @param {string} description For those who cannot see it.
 * @param {Format} format
 * @param {{type: string, data: any, x: any, y?: any, mode: string, title?: (points: any[]) => string}} particulars
 */
function chart(description, format, { type, data, x, y, mode, title }) {
  const ticks = { color: () => colour("muted") };
  const isNamed = (/** @type {string} */ label) => label !== "";
  const label = (/** @type {any} */ point) => `${point.dataset.label}: ${point.raw?.text ?? format(point.parsed.y)}`;
  const options = {
    animation: false,
    maintainAspectRatio: false,
    interaction: { mode, axis: "x", intersect: false },
    scales: {
      x: { ...x, grid: { display: false }, ticks: { ...ticks, maxRotation: 0, autoSkipPadding: 28, ...x.ticks } },
      y: { ...y, beginAtZero: true, border: { display: false }, grid: { color: () => colour("line") }, ticks: { ...ticks, precision: 0, maxTicksLimit: 5, callback: format } },
    },
    plugins: {
      legend: {
        display: data.datasets.length > 1,
        align: "end",
        labels: { ...ticks, boxWidth: 10, boxHeight: 10, filter: (/** @type {any} */ item) => isNamed(item.text) },
      },
      tooltip: { filter: (/** @type {any} */ point) => isNamed(point.dataset.label) && point.parsed.y !== null, callbacks: { label, title } },
    },
  };
  const canvas = el("canvas", { role: "img", "aria-label": description });
  const box = el("div", { class: "chart" }, canvas);
  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  paint(data.datasets);
  new Chart(canvas, { type, data, options });
  return box;
}

/**
 * Stacked bars. A null is a gap.
 * @param {string} description
 * @param {string[]} labels
 * @param {{label: string, data: (number | null)[], colour: string}[]} series
 * @param {Format} format
 */
export function bars(description, labels, series, format) {
  const datasets = series.map((one) => ({ ...one, maxBarThickness: 56, borderRadius: 2 }));
  return chart(description, format, { type: "bar", data: { labels, datasets }, x: { stacked: true }, y: { stacked: true }, mode: "index" });
}

/**
 * A line over time, on the band of what is usual, with marks.
 * @param {string} label
 * @param {{points: Point[], usual: {x: number, low: number, high: number}[], marks: Point[]}} series In order of time.
 * @param {Format} format
 */
export function trend(label, { points, usual, marks }, format) {
  const band = { colour: "band", borderWidth: 0, pointRadius: 0, pointHoverRadius: 0 };
  const highs = usual.map(({ x, low, high }) => ({ x, y: high, text: `${format(low)} to ${format(high)}` }));
  const datasets = [
    { label: "Anomaly", data: marks, colour: "bad", showLine: false, pointStyle: "triangle", pointRadius: 7, pointHoverRadius: 8, clip: false },
    { label, data: points, colour: "accent", borderWidth: 1.75, pointRadius: points.length > 60 ? 0 : 2 },
    { label: "Usual", data: highs, ...band, fill: "+1" },
    { label: "", data: usual.map(({ x, low }) => ({ x, y: low })), ...band },
  ];
  const times = [...points, ...marks].map((point) => point.x);
  const [min, max] = [times.reduce((a, b) => Math.min(a, b)) - MINUTE, times.reduce((a, b) => Math.max(a, b)) + MINUTE];
  const step = stepFor(max - min, 12);
  const afterBuildTicks = (/** @type {any} */ axis) => {
    axis.ticks = steps(min, max, step).filter((value) => value >= min).map((value) => ({ value }));
  };
  return chart(`${label} of completed runs over time`, format, {
    type: "line",
    data: { datasets: datasets.filter((dataset) => dataset.data.length > 0) },
    x: { type: "linear", min, max, afterBuildTicks, ticks: { callback: (/** @type {number} */ at) => timeLabel(at, step) } },
    mode: "nearest",
    title: ([point]) => (point ? timeLabel(point.parsed.x, MINUTE) : ""),
  });
}
