// What is broken now, and how runs have gone.

/** @import {Column, Row} from "./dom.js" */
import { query } from "./api.js";
import { chart } from "./charts.js";
import { ago, badge, count, el, empty, loading, panel, table, tiles, time } from "./dom.js";
import { RANGES, inRange, rangeName, resourceLink, runLink } from "./place.js";

const TROUBLE = ["paused", "failing", "blocked", "stale"];
const OUTCOMES = { completed: "good", failed: "bad", cancelled: "idle" };

/** @type {Column[]} */
const RESOURCE = [
  { title: "Health", show: (row) => badge(row.health) },
  { title: "Resource", show: resourceLink },
  { title: "Destination", show: (row) => row.destination_id, kind: "minor" },
  { title: "Last success", show: (row) => ago(row.last_success_at), kind: "minor" },
];

/** @param {Row} row */
function trouble(row) {
  if (row.failure_streak > 0) return `${row.failure_streak > 1 ? `${row.failure_streak} failures in a row: ` : ""}${row.last_error ?? "failed"}`;
  if (row.health === "blocked") return "Not run, because something before it failed";
  return row.paused ? "Paused by hand" : "No run for longer than its interval";
}

/**
 * Every bucket of the range, so that quiet ones show as gaps.
 * @param {number} hours
 */
function buckets(hours) {
  const size = hours * 3_600_000;
  const [first, last] = [Date.now() - RANGES[rangeName()].hours * 3_600_000, Date.now()].map((at) => Math.floor(at / size));
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * size);
}

export function overview() {
  const hours = { "24h": 1, "7d": 6, "1y": 168 }[rangeName()] ?? 24;
  const health = query(`SELECT * FROM audit_logs.resource_health
    ORDER BY array_position(['paused', 'failing', 'blocked', 'stale', 'warning', 'running', 'healthy', 'retired'], health), failure_streak DESC, resource_id`);
  const outcomes = query(`SELECT date_bin(INTERVAL '${hours}' HOUR, ended_at) AS bucket, status, count(*) AS runs, sum(row_count) AS written
    FROM audit_logs.runs WHERE status IS NOT NULL AND NOT retried AND ${inRange("ended_at")} GROUP BY 1, 2`);

  async function figures() {
    const [resources, rows] = await Promise.all([health, outcomes]);
    const total = (/** @type {string} */ column, status = "") => rows.reduce((sum, row) => sum + (!status || row.status === status ? Number(row[column]) : 0), 0);
    const [broken, judged] = [resources.filter((row) => TROUBLE.includes(row.health)).length, total("runs", "completed") + total("runs", "failed")];
    return tiles([
      { label: "Need attention", value: `${count(broken)} of ${count(resources.length)}`, state: broken > 0 && "failing" },
      { label: "Runs", value: count(total("runs")) },
      { label: "Success rate", value: judged > 0 && `${(Math.floor((1000 * total("runs", "completed")) / judged) / 10).toFixed(1)}%` },
      { label: "Rows moved", value: count(total("written")) },
    ]);
  }

  async function overTime() {
    const rows = await outcomes;
    if (rows.length === 0) return empty("No run ended in this time range.");
    const starts = buckets(hours);
    const runs = new Map(rows.map((row) => [`${Date.parse(row.bucket)} ${row.status}`, row.runs]));
    const labels = starts.map((start) => new Date(start).toISOString().slice(5, hours < 24 ? 16 : 10).replace("T", " "));
    const series = Object.entries(OUTCOMES).map(([label, colour]) => ({ label, colour, data: starts.map((start) => runs.get(`${start} ${label}`) ?? 0) }));
    return chart("bar", "Runs by outcome over time", labels, series, count);
  }

  async function failures() {
    const rows = await query(`SELECT * FROM audit_logs.runs WHERE status = 'failed' AND NOT retried AND ${inRange("ended_at")} ORDER BY ended_at DESC LIMIT 10`);
    /** @type {Column[]} */
    const columns = [
      { title: "Ended", show: (row) => time(row.ended_at), kind: "minor" },
      { title: "Resource", show: resourceLink },
      { title: "Error", show: (row) => runLink(row, row.error_message ?? "(no message)"), kind: "wide" },
    ];
    return table(columns, rows, "No run failed in this time range.");
  }

  const none = "No runs yet. Record one with `runlog run`, or load sample history with `runlog demo`.";
  return [
    el("h1", {}, "Overview"),
    loading(figures),
    panel("Broken now", async () => {
      const all = await health;
      const broken = all.filter((row) => TROUBLE.includes(row.health));
      return table([...RESOURCE, { title: "Why", show: trouble, kind: "wide" }], broken, all.length ? "Nothing is failing, stalled or paused." : none);
    }),
    panel("Runs by outcome", overTime),
    panel("Latest failed runs", failures),
    panel("All resources", async () =>
      table([...RESOURCE, { title: "Type", show: (row) => row.resource_type, kind: "minor" }, { title: "Last run", show: (row) => ago(row.last_run_at) }], await health, none),
    ),
  ];
}
