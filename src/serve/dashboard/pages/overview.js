// What is broken now, and how runs have gone.

import { get, now, query } from "../api.js";
import { bars, stepFor, stepOf, steps, timeLabel } from "../charts.js";
import { errorTable, healthTable } from "../columns.js";
import { watchedEnvironments } from "../controls.js";
import { block, el, empty, heading, loading, panel, tiles } from "../dom.js";
import { count } from "../format.js";
import { href } from "../place.js";
import { inRange, range, rangePicker } from "../range.js";
import { reader } from "../session.js";
import { all, any, is } from "../sql.js";
import { table } from "../table.js";
import { incidentTable } from "./incident.js";

const COLOURS = { completed: "good", failed: "bad", cancelled: "idle" };
const MOST_BARS = 92;

/** Runs by outcome, in each step of the range. */
async function outcomes() {
  const isWatched = any(...(await watchedEnvironments()).map((name) => is("environment", name)));
  const ended = `FROM audit_logs.runs WHERE ${all("status IS NOT NULL AND NOT retried AND NOT skipped", isWatched, inRange("ended_at"))}`;
  const { since, until } = range();
  const first = since ?? Date.parse((await query(`SELECT min(ended_at) AS first ${ended}`))[0].first);
  const last = until === null ? now() : until - 1;
  const step = stepFor(last - first || 0, MOST_BARS);
  const rows = await query(`SELECT ${stepOf("ended_at", step)} AS start, status,
    count(*) AS runs, sum(CAST(row_count AS DECIMAL(38, 0))) AS written ${ended} GROUP BY 1, 2`);
  return { first, last, step, rows };
}

async function figures() {
  const [[{ troubled, known }], { rows }] = await Promise.all([
    query(`SELECT count(*) FILTER (WHERE health IN ('paused', 'failing', 'stuck', 'blocked', 'stale')) AS troubled, count(*) AS known
      FROM audit_logs.resource_health`),
    outcomes(),
  ]);
  const runs = (/** @type {string} */ status) => rows.reduce((sum, row) => sum + (row.status === status ? row.runs : 0), 0);
  const [completed, failed, cancelled] = Object.keys(COLOURS).map(runs);
  // Rounded down, so that one failure never reads as 100%.
  const rate = Math.floor((1000 * completed) / (completed + failed)) / 10;
  return tiles([
    { label: "Need attention now", value: `${count(troubled)} of ${count(known)}`, state: troubled > 0 && "failing" },
    { label: "Runs", value: count(completed + failed + cancelled) },
    { label: "Success rate", value: completed + failed > 0 && `${rate.toFixed(1)}%` },
    { label: "Rows moved", value: count(rows.reduce((sum, row) => sum + BigInt(row.written ?? 0), 0n)) },
  ]);
}

async function overTime() {
  const { first, last, step, rows } = await outcomes();
  if (rows.length === 0) return empty("No run ended in this time range.");
  const runs = new Map(rows.map((row) => [`${Date.parse(row.start)} ${row.status}`, row.runs]));
  // A sender's clock can be ahead of the reader's.
  const starts = steps(first, Math.max(last, ...rows.map((row) => Date.parse(row.start))), step);
  const series = Object.entries(COLOURS).map(([label, colour]) => ({ label, colour, data: starts.map((at) => runs.get(`${at} ${label}`) ?? 0) }));
  return bars("Runs by outcome over time", starts.map((at) => timeLabel(at, step)), series, count);
}

function firstSteps() {
  const token = reader().name === null ? "" : ' -H "Authorization: Bearer $TOKEN"';
  return [
    el("p", {}, "No runs yet. This records one here. Events that are not runs are in the ", el("a", { href: href("log") }, "log"), "."),
    block(`curl -X POST${token} ${new URL("v1/ping/job/hello", location.href)}`),
  ];
}

async function monitorWarning() {
  const { warning } = await get("v1/monitor");
  return warning && el("div", { class: "banner", role: "status" }, `${warning[0].toUpperCase()}${warning.slice(1)}.`);
}

export const overview = () => [
  heading("Overview", null, rangePicker()),
  loading(monitorWarning),
  table({ ...incidentTable(() => "resolved_at IS NULL"), name: "incidents", title: "Open incidents", size: 5, none: () => "No incident is open." }),
  loading(figures),
  panel("Runs by outcome", loading(overTime)),
  table({ ...healthTable(() => "SELECT * FROM audit_logs.resource_health"), name: "resources", title: "Resources", size: 15, none: firstSteps }),
  table({ ...errorTable(() => inRange("occurred_at")), name: "errors", title: "Latest errors", none: () => "No errors in this time range." }),
];
