// What is broken now, and how runs have gone.

import { now, query } from "../api.js";
import { bars, stepFor, stepOf, steps, timeLabel } from "../charts.js";
import { errorTable, healthTable } from "../columns.js";
import { block, el, empty, heading, ifAny, loading, panel, tiles } from "../dom.js";
import { DAY, count } from "../format.js";
import { choices, isChosen, isChosenError, isChosenIncident, isChosenRun } from "../narrowing.js";
import { href } from "../place.js";
import { inRange, range, rangePicker } from "../range.js";
import { reader } from "../session.js";
import { all } from "../sql.js";
import { table } from "../table.js";
import { incidentTable } from "./incident.js";

const COLOURS = { completed: "good", failed: "bad", cancelled: "idle" };
const MOST_BARS = 92;
const PULL = "To fetch the history of Airflow, Dagster, Prefect, dbt Cloud or Fivetran, run this on the server's store:";

/**
 * Runs by outcome.
 * @param {string} start SQL for the time that each is counted at.
 */
const outcomesBy = (start) =>
  query(`SELECT ${start} AS start, status, count(*) AS runs, count(succeeded) AS rated, sum(succeeded) AS succeeded,
    sum(CAST(row_count AS DECIMAL(38, 0))) AS written FROM audit_logs.outcomes WHERE ${all(inRange("ended_at"), isChosenRun())} GROUP BY 1, 2`);

/** Counting by day is the quickest, and also tells when all time began. */
async function outcomes() {
  const { since, until } = range();
  const first = since ?? Math.min(...(await outcomesBy("run_date")).map((row) => Date.parse(row.start)));
  const last = until === null ? now() : until - 1;
  const step = stepFor(Math.max(last - first, 0), MOST_BARS);
  return { first, last, step, rows: await outcomesBy(step < DAY ? stepOf("ended_at", step) : "run_date") };
}

async function figures() {
  const [[{ troubled, known }], { rows }] = await Promise.all([
    query(`SELECT count(*) FILTER (WHERE health IN ('paused', 'failing', 'stuck', 'blocked', 'stale')) AS troubled, count(*) AS known
      FROM audit_logs.resource_health WHERE ${isChosen()}`),
    outcomes(),
  ]);
  const sum = (/** @type {string} */ field) => rows.reduce((total, row) => total + BigInt(row[field] ?? 0), 0n);
  // Rounded down, so that one failure never reads as 100%.
  const rate = sum("rated") > 0 && `${(Number((1000n * sum("succeeded")) / sum("rated")) / 10).toFixed(1)}%`;
  return tiles([
    { label: "Need attention now", value: `${count(troubled)} of ${count(known)}`, state: troubled > 0 && "failing" },
    { label: "Runs", value: count(sum("runs")) },
    { label: "Success rate", value: rate },
    { label: "Rows moved", value: count(sum("written")) },
  ]);
}

async function overTime() {
  const { first, last, step, rows } = await outcomes();
  if (rows.length === 0) return empty("No run ended in this time range.");
  const runs = new Map();
  for (const { start, status, runs: more } of rows) {
    const key = `${steps(Date.parse(start), Date.parse(start), step)[0]} ${status}`;
    runs.set(key, (runs.get(key) ?? 0) + Number(more));
  }
  // A sender's clock can be ahead of the reader's.
  const times = rows.map((row) => Date.parse(row.start));
  const starts = steps(first, Math.max(last, ...times), step);
  const series = Object.entries(COLOURS).map(([label, colour]) => ({ label, colour, data: starts.map((at) => runs.get(`${at} ${label}`) ?? 0) }));
  return bars("Runs by outcome over time", starts.map((at) => timeLabel(at, step)), series, count);
}

/** Nothing, once there is a run. */
async function firstSteps() {
  if ((await choices()).hasResources || (await query("SELECT 1 FROM audit_logs.runs LIMIT 1")).length > 0) return null;
  const token = reader().name === null ? "" : ' -H "Authorization: Bearer $TOKEN"';
  const step = (/** @type {string} */ text, /** @type {string} */ command) => [el("p", {}, text), block(command)];
  // Only the store's own people can pull into it.
  const pull = reader().destinations === null ? step(PULL, "runlog pull airflow https://airflow.example.com --since 90d") : [];
  const advice = el("div", { class: "first-steps" },
    ...pull,
    ...step("To record a job, end it with this:", `curl -X POST${token} ${new URL("v1/ping/job/hello", location.href)}`),
    el("p", {}, "Events that are not runs are in the ", el("a", { href: href("log") }, "log"), "."),
  );
  return panel("No runs yet", advice);
}

export const overview = () => [
  heading("Overview", null, rangePicker()),
  ifAny(firstSteps),
  table({
    ...incidentTable(() => all("resolved_at IS NULL", isChosenIncident())),
    name: "incidents",
    title: "Open incidents",
    size: 5,
    none: () => "No incident is open.",
  }),
  el("div", { class: "of-runs" }, loading(figures)),
  el("div", { class: "of-runs" }, panel("Runs by outcome", loading(overTime))),
  el("div", { class: "of-runs" }, table({
    ...healthTable(() => `SELECT * FROM audit_logs.resources WHERE health <> 'ignored' AND ${isChosen()}`),
    name: "resources",
    title: "Resources",
    size: 15,
    none: () => "None is watched.",
  })),
  table({
    ...errorTable(() => all(inRange("occurred_at"), isChosenError())),
    name: "errors",
    title: "Latest errors",
    none: () => "No errors in this time range.",
  }),
];
