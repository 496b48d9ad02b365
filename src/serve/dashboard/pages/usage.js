// Monthly active rows and their cost.

/** @import {Row} from "../api.js" */
/** @import {Column} from "../table.js" */
import { now, query } from "../api.js";
import { bars } from "../charts.js";
import { el, empty, heading, ifAny, loading, note, panel, picker, tiles } from "../dom.js";
import { count } from "../format.js";
import { isChosenByName, isNarrowed } from "../narrowing.js";
import { hereFromTheTop, parameter } from "../place.js";
import { literal } from "../sql.js";
import { table, textFilter } from "../table.js";

const NONE = "No usage has been recorded or imported.";
const NAMES = { destination_id: "Destination", connector_name: "Connector", schema_name: "Schema", table_name: "Table" };
const SUMS = "sum(paid) AS paid, sum(free) AS free, sum(cents) AS cents, sum(unpriced) AS unpriced";

/** @param {number} amount */
const money = (amount) => amount.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });

/** @param {Row} row */
function cost({ cents, unpriced }) {
  if (cents === null) return unpriced === null ? "none" : "unknown";
  return unpriced > 0 ? `${money(Number(cents) / 100)} + unknown` : money(Number(cents) / 100);
}

const months = () =>
  query(`SELECT measured_month, sum(paid_mar) AS paid, sum(free_mar) AS free, CAST(sum(cost) AS DOUBLE) AS cost FROM (
      SELECT measured_month, paid_mar, free_mar, cost FROM audit_logs.cost_by_table WHERE ${isChosenByName("connector_name")}
      UNION ALL SELECT measured_month, NULL AS paid_mar, NULL AS free_mar, NULL AS cost FROM audit_logs.model_runs_monthly
      WHERE ${isChosenByName("job_id")})
    WHERE measured_month IS NOT NULL GROUP BY 1 ORDER BY 1`);

/** The latest that has begun, unless one is chosen. A record may be dated in the future. */
async function month() {
  /** @type {string[]} */
  const names = (await months()).map((row) => row.measured_month);
  return parameter("month") ?? names.findLast((name) => name <= new Date(now()).toISOString().slice(0, 7)) ?? names[0] ?? "";
}

const shares = async () => `SELECT destination_id, schema_name, table_name, paid_mar AS paid, free_mar AS free,
    CASE WHEN paid_mar IS NULL THEN '(cost with no paid rows)' ELSE connector_name END AS connector_name,
    CAST(cost * 100 AS BIGINT) AS cents, CASE WHEN cost IS NULL THEN 1 ELSE 0 END AS unpriced
  FROM audit_logs.cost_by_table WHERE measured_month = ${literal(await month())} AND ${isChosenByName("connector_name")}`;

/**
 * @param {string} title
 * @param {string} field
 * @returns {Column}
 */
const named = (title, field) => ({ title, sort: field, kind: "name", show: (row) => row[field] });

/**
 * @param {string} title
 * @param {string} field
 * @param {(row: Row) => string} show
 * @returns {Column}
 */
const summed = (title, field, show = (row) => count(row[field])) => ({ title, sort: field, kind: "number", show, total: show });

/**
 * @param {string} name
 * @param {string} title
 * @param {number} depth How many of the names tell its rows apart.
 */
function breakdown(name, title, depth) {
  const keys = Object.entries(NAMES).slice(0, depth);
  const names = keys.map(([field]) => field).join(", ");
  return table({
    name,
    title,
    rows: async () => `SELECT ${names}, ${SUMS} FROM (${await shares()}) GROUP BY ${names}`,
    fields: `${names}, paid, free, cents, unpriced`,
    totals: SUMS,
    order: "paid DESC",
    filters: [textFilter(names)],
    columns: [...keys.map(([field, label]) => named(label, field)), summed("Paid MAR", "paid"), summed("Free MAR", "free"), summed("Cost", "cents", cost)],
    none: () => "No active rows or cost in this month.",
  });
}

/** Shown only to those who have imported any. */
async function modelRuns() {
  const rows = `SELECT destination_id, job_id, coalesce(job_name, job_id) AS job, paid_model_runs AS paid, free_model_runs AS free
    FROM audit_logs.model_runs_monthly WHERE measured_month = ${literal(await month())} AND ${isChosenByName("job_id")}`;
  if ((await query(`${rows} LIMIT 1`)).length === 0) return null;
  return table({
    name: "models",
    title: "Model runs",
    rows: () => rows,
    fields: "destination_id, job, job_id, paid, free",
    totals: "sum(paid) AS paid, sum(free) AS free",
    order: "paid DESC",
    filters: [textFilter("destination_id, job")],
    columns: [named("Destination", "destination_id"), named("Transformation", "job"), summed("Paid", "paid"), summed("Free", "free")],
    none: () => "None in this month.",
  });
}

async function monthPicker() {
  const [rows, chosen] = await Promise.all([months(), month()]);
  const names = [...new Set([...rows.map((row) => row.measured_month), chosen])].sort().reverse();
  const change = (/** @type {string} */ name) => (location.hash = hereFromTheTop({ month: name }));
  const offered = picker({ id: "month" }, names.map((name) => [name, name]), chosen, change);
  return chosen !== "" && el("div", { class: "filters" }, el("label", { for: "month" }, "Month"), offered);
}

async function figures() {
  const [total] = await query(`SELECT ${SUMS} FROM (${await shares()})`);
  return tiles([
    { label: "Paid MAR", value: count(total.paid) },
    { label: "Free MAR", value: count(total.free) },
    { label: "Cost", value: cost(total) },
  ]);
}

/**
 * @param {string} title
 * @param {{label: string, colour: string, field: string}[]} series
 * @param {(value: number) => string} format
 */
function byMonth(title, series, format) {
  async function chart() {
    const rows = await months();
    const data = series.map((one) => ({ ...one, data: rows.map((row) => (row[one.field] === null ? null : Number(row[one.field]))) }));
    const isKnown = (/** @type {Row} */ row) => series.some(({ field }) => row[field] !== null);
    if (!rows.some(isKnown)) return empty(rows.length > 0 ? "Unknown in every month." : NONE);
    return bars(title, rows.map((row) => (isKnown(row) ? row.measured_month : `${row.measured_month} (unknown)`)), data, format);
  }
  return panel(title, loading(chart));
}

export const usage = () => [
  heading("Usage", null, loading(monthPicker)),
  el("div", {}, isNarrowed() && note("Only the connectors that are resources of this choice, by id or by name.")),
  loading(figures),
  el("div", { class: "pair" },
    byMonth("Monthly active rows", [{ label: "Paid", colour: "accent", field: "paid" }, { label: "Free", colour: "idle", field: "free" }], count),
    byMonth("Cost by month", [{ label: "Cost", colour: "accent", field: "cost" }], money),
  ),
  breakdown("connectors", "By connector, with cost shared by paid rows", 2),
  breakdown("tables", "By table", 4),
  ifAny(modelRuns),
];
