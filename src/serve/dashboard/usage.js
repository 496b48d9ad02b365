// Monthly active rows and their cost.

/** @import {Column} from "./dom.js" */
import { literal, query } from "./api.js";
import { chart } from "./charts.js";
import { count, el, empty, loading, panel, table } from "./dom.js";
import { here, parameter } from "./place.js";

/** @param {number | null} amount */
const money = (amount) => amount?.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 }) ?? "";

/** @type {Column[]} */
const FIGURES = [
  { title: "Paid MAR", show: (row) => count(row.paid), kind: "number" },
  { title: "Free MAR", show: (row) => count(row.free), kind: "number" },
  { title: "Cost", show: (row) => money(row.cost), kind: "number" },
];

/** The cost table's name, whose schema is a setting. */
async function costTable() {
  const [{ table_schema: schema }] = await query("SELECT table_schema FROM information_schema.tables WHERE table_name = 'usage_cost'");
  return `"${schema}".usage_cost`;
}

export function usage() {
  const costs = costTable();
  const months = costs.then((name) => query(`SELECT measured_month, sum(paid) AS paid, sum(free) AS free, sum(cost) AS cost FROM (
      SELECT measured_month, paid_mar AS paid, free_mar AS free, 0.0 AS cost FROM audit_logs.usage_monthly
      UNION ALL SELECT measured_month, 0 AS paid, 0 AS free, 0.0 AS cost FROM audit_logs.model_runs_monthly
      UNION ALL SELECT measured_month, 0 AS paid, 0 AS free, CAST(amount AS DOUBLE) AS cost FROM ${name}) GROUP BY 1 ORDER BY 1`));
  const month = months.then((rows) => parameter("month") ?? rows.at(-1)?.measured_month ?? "");
  const none = "No usage yet. Add some with `runlog usage record` or `runlog import incremental_mar`.";

  async function picker() {
    const [rows, chosen] = await Promise.all([months, month]);
    const options = rows.map(({ measured_month: name }) => el("option", { selected: name === chosen }, name));
    const select = el("select", { id: "month", change: () => (location.hash = here({ month: select.value })) }, ...options);
    return rows.length > 0 && el("label", { class: "filters" }, "Month", select);
  }

  /** A destination's cost is shared among its tables by their paid rows. */
  const breakdown = (/** @type {string} */ title, /** @type {Record<string, string>} */ keys) =>
    panel(title, async () => {
      const rows = await query(`SELECT ${Object.values(keys)}, sum(paid_mar) AS paid, sum(free_mar) AS free, sum(share) AS cost FROM (
        SELECT used.*, CAST(amount AS DOUBLE) * paid_mar / nullif(sum(paid_mar) OVER (PARTITION BY used.destination_id), 0) AS share
        FROM audit_logs.usage_monthly AS used
        LEFT JOIN ${await costs} AS billed ON billed.destination_id = used.destination_id AND billed.measured_month = used.measured_month
        WHERE used.measured_month = ${literal(await month)}) GROUP BY ${Object.values(keys)} ORDER BY paid DESC LIMIT 200`);
      const names = Object.entries(keys).map(([name, column]) => ({ title: name, show: (/** @type {any} */ row) => row[column] }));
      return table([...names, ...FIGURES], rows, "No active rows in this month.");
    });

  /** Shown only to those who have imported any. */
  async function modelRuns() {
    const rows = await query(`SELECT destination_id, coalesce(job_name, job_id) AS job, paid_model_runs AS paid, free_model_runs AS free
      FROM audit_logs.model_runs_monthly WHERE measured_month = ${literal(await month)} ORDER BY paid DESC LIMIT 200`);
    /** @type {Column[]} */
    const columns = [
      { title: "Destination", show: (row) => row.destination_id },
      { title: "Transformation", show: (row) => row.job },
      { title: "Paid", show: (row) => count(row.paid), kind: "number" },
      { title: "Free", show: (row) => count(row.free), kind: "number" },
    ];
    return rows.length > 0 && panel("Model runs", async () => table(columns, rows, ""));
  }

  const byMonth = (/** @type {string} */ title, /** @type {string[][]} */ series, /** @type {(value: number) => string} */ format) =>
    panel(title, async () => {
      const rows = await months;
      const data = series.map(([label, colour, column]) => ({ label, colour, data: rows.map((row) => row[column]) }));
      return rows.length ? chart("bar", title, rows.map((row) => row.measured_month), data, format) : empty(none);
    });

  return [
    el("h1", {}, "Usage"),
    el("div", { class: "pair" },
      byMonth("Monthly active rows", [["Paid", "accent", "paid"], ["Free", "idle", "free"]], count),
      byMonth("Cost", [["Cost", "accent", "cost"]], money),
    ),
    loading(picker),
    breakdown("By connector (cost shared by paid rows)", { Destination: "destination_id", Connector: "connector_name" }),
    breakdown("By table", { Connector: "connector_name", Schema: "schema_name", Table: "table_name" }),
    loading(modelRuns),
  ];
}
