// A resource's rows and durations against their usual range, with anomalies marked.

/** @import {Row} from "./api.js" */
import { query } from "./api.js";
import { stepFor, stepOf, steps, trend } from "./charts.js";
import { stateNow } from "./controls.js";
import { el, empty, loading, note, panel } from "./dom.js";
import { HOUR, count, counted, duration } from "./format.js";
import { eventLink } from "./links.js";
import { inRange, range } from "./range.js";
import { all, any, hasWord, is, isResource, isResourceInAnyEnvironment } from "./sql.js";

const MOST_POINTS = 1000;
const WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
/** `scale` turns the monitor's unit into the column's. */
const MEASURES = [
  { title: "Rows", column: "row_count", usual: "usual_rows", signal: "run.volume_anomaly", ending: "run.volume_normal", scale: 1, format: count },
  { title: "Duration", column: "duration_ms", usual: "usual_seconds", signal: "run.duration_anomaly", ending: "run.duration_normal", scale: 1000, format: duration },
];

/**
 * Its completed runs in the range, or if they are many, their means in each `step`. Backfills and skips say nothing of what is usual.
 * @param {Row} resource
 */
async function samples(resource) {
  const completed = `FROM audit_logs.runs WHERE ${all(isResource(resource), "status = 'completed' AND NOT backfill AND NOT skipped", inRange("ended_at"))}`;
  const runs = await query(`SELECT ended_at AS at, coalesce(started_at, ended_at) AS began, row_count, duration_ms, max(ended_at) OVER () AS last
    ${completed} ORDER BY ended_at LIMIT ${MOST_POINTS + 1}`);
  if (runs.length <= MOST_POINTS) return { rows: runs, step: 0 };
  const step = stepFor(Date.parse(runs[0].last) - Date.parse(runs[0].at), MOST_POINTS);
  const rows = await query(`SELECT ${stepOf("ended_at", step)} AS at,
    avg(row_count) AS row_count, avg(duration_ms) AS duration_ms ${completed} GROUP BY 1 ORDER BY 1`);
  return { rows, step };
}

/**
 * Gives the usual range at each point. What is usual now says nothing of runs from before it was learned.
 * @param {Row[]} rows
 * @param {number} step
 * @param {Row | null} outlook
 * @param {typeof MEASURES[0]} measure
 */
function band(rows, step, outlook, { usual, scale }) {
  if (!outlook?.[usual]) return [];
  const clock = new Intl.DateTimeFormat("en", { timeZone: outlook.time_zone, weekday: "short", hour: "numeric", hourCycle: "h23" });
  const rangeAt = (/** @type {number} */ at) => {
    const { weekday, hour } = Object.fromEntries(clock.formatToParts(at).map(({ type, value }) => [type, value]));
    return outlook[usual][24 * WEEKDAYS.indexOf(weekday) + Number(hour)];
  };
  return rows.flatMap((row) => {
    const x = Date.parse(row.at);
    if (x < Date.parse(outlook.usual_since)) return [];
    const ranges = (step ? steps(x, x + step - 1, HOUR) : [Date.parse(row.began)]).map(rangeAt).filter(Boolean);
    const mean = (/** @type {number} */ end) => (scale * ranges.reduce((sum, range) => sum + range[end], 0)) / ranges.length;
    return ranges.length > 0 ? [{ x, low: Math.max(mean(0), 0), high: mean(1) }] : [];
  });
}

/**
 * Each anomaly, from its first run until the one that was usual again, or the next anomaly.
 * @param {Row[]} signals In order of time.
 * @param {typeof MEASURES[0]} measure
 */
function spells(signals, { signal, ending }) {
  const own = signals.filter(({ event_type }) => event_type === signal || event_type === ending);
  const timed = own.map((event, at) => ({ event, from: Date.parse(event.occurred_at), to: own[at + 1] ? Date.parse(own[at + 1].occurred_at) : Infinity }));
  return timed.filter(({ event }) => event.event_type === signal);
}

/**
 * @param {Row} resource
 * @param {typeof MEASURES[0]} measure
 */
async function chartOf(resource, measure) {
  // An anomaly may have begun long before the range. The text index finds these few among all events.
  const isSignal = any(...MEASURES.flatMap(({ signal, ending }) => [signal, ending]).map((type) => hasWord(type, "event_type")));
  const isOwn = all(isResourceInAnyEnvironment(resource), is("environment_of(attributes)", resource.environment));
  const [{ rows, step }, { outlook }, signals] = await Promise.all([
    samples(resource),
    stateNow(resource),
    query(`SELECT occurred_at, event_type, event_id, destination_id, resource_type, resource_id, message, metrics ->> 'measured' AS measured
      FROM audit_logs.placed_events WHERE ${all(isOwn, isSignal)} ORDER BY occurred_at`),
  ]);
  const reported = rows.filter((row) => row[measure.column] !== null);
  if (reported.length === 0) return empty("No completed run in this time range reported this.");
  const points = reported.map((row) => ({ x: Date.parse(row.at), y: Number(row[measure.column]) }));
  const anomalies = spells(signals, measure).filter(({ from, to }) => to > (range().since ?? -Infinity) && from < (range().until ?? Infinity));
  const firsts = anomalies.filter(({ from }) => from >= (range().since ?? -Infinity));
  const isUnusual = (/** @type {{x: number}} */ { x }) => anomalies.some(({ from, to }) => from < x && x < to);
  const marks = [...firsts.map(({ from, event }) => ({ x: from, y: Number(event.measured) * measure.scale })), ...points.filter(isUnusual)];
  const latest = anomalies.at(-1)?.event;
  return [
    trend(measure.title, { points, marks, usual: band(reported, step, outlook, measure) }, measure.format),
    step > 0 && note(`Each point is the mean of the runs in ${duration(step)}.`),
    latest && note(`${counted(anomalies.length, "anomaly", "anomalies")}. The latest `, eventLink(latest, latest.message ?? "is here")),
  ];
}

/** @param {Row} resource */
export const trends = (resource) =>
  el("div", { class: "pair" }, ...MEASURES.map((measure) => panel(measure.title, loading(() => chartOf(resource, measure)))));
