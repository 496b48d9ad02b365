// What is broken now, and how runs have gone.

import { get, now, query } from "../api.js";
import { bars, stepFor, stepOf, steps, timeLabel } from "../charts.js";
import { errorTable, healthTable } from "../columns.js";
import { block, el, empty, heading, loading, panel, tiles } from "../dom.js";
import { count } from "../format.js";
import { href } from "../place.js";
import { inRange, range, rangePicker } from "../range.js";
import { reader } from "../session.js";
import { table } from "../table.js";
import { incidentTable } from "./incident.js";

const COLOURS = { completed: "good", failed: "bad", cancelled: "idle" };
const MOST_BARS = 92;

/** Runs by outcome, in each step of the range. */
async function outcomes() {
  const ended = `FROM audit_logs.outcomes WHERE ${inRange("ended_at")}`;
  const { since, until } = range();
  const first = since ?? Date.parse((await query(`SELECT min(ended_at) AS first ${ended}`))[0].first);
  const last = until === null ? now() : until - 1;
  const step = stepFor(last - first || 0, MOST_BARS);
  const rows = await query(`SELECT ${stepOf("ended_at", step)} AS start, status,
    count(*) AS runs, count(succeeded) AS rated, sum(succeeded) AS succeeded, sum(CAST(row_count AS DECIMAL(38, 0))) AS written ${ended} GROUP BY 1, 2`);
  return { first, last, step, rows };
}

async function figures() {
  const [[{ troubled, known }], { rows }] = await Promise.all([
    query(`SELECT count(*) FILTER (WHERE health IN ('paused', 'failing', 'stuck', 'blocked', 'stale')) AS troubled, count(*) AS known
      FROM audit_logs.resource_health`),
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
