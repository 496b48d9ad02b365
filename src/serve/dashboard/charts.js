// Charts, drawn by Chart.js in the page's colours.

import { el } from "./dom.js";

/** @typedef {{label: string, data: any[], colour: string}} Series */

/** @type {any} */
const { Chart } = /** @type {any} */ (globalThis);
/** @type {any[]} */
const drawn = [];

export const clearCharts = () => drawn.splice(0).forEach((chart) => chart.destroy());

/** @param {string} name */
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/**
 * @param {"bar" | "line"} type Bars are stacked.
 * @param {string} description For those who cannot see it.
 * @param {string[]} labels
 * @param {Series[]} series
 * @param {(value: number) => string} format
 */
export function chart(type, description, labels, series, format) {
  const canvas = el("canvas", { role: "img", "aria-label": description });
  const stacked = type === "bar";
  const shape = stacked ? { maxBarThickness: 56, borderRadius: 2 } : { borderWidth: 1.75, pointRadius: labels.length > 60 ? 0 : 2, spanGaps: true };
  const datasets = series.map((one) => ({ ...one, ...shape, backgroundColor: colour(one.colour), borderColor: colour(one.colour) }));
  const ticks = { color: colour("muted") };
  const options = {
    animation: false,
    maintainAspectRatio: false,
    interaction: { mode: "index", intersect: false },
    scales: {
      x: { stacked, grid: { display: false }, ticks: { ...ticks, maxRotation: 0, autoSkipPadding: 28 } },
      y: { stacked, beginAtZero: true, border: { display: false }, grid: { color: colour("line") }, ticks: { ...ticks, precision: 0, maxTicksLimit: 5, callback: format } },
    },
    plugins: {
      legend: { display: series.length > 1, align: "end", labels: { ...ticks, boxWidth: 10, boxHeight: 10 } },
      tooltip: { callbacks: { label: (/** @type {any} */ point) => `${point.dataset.label}: ${format(point.parsed.y)}` } },
    },
  };
  const box = el("div", { class: "chart" }, canvas);
  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  drawn.push(new Chart(canvas, { type, data: { labels, datasets }, options }));
  return box;
}
