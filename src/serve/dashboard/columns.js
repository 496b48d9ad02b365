// Columns and tables that several pages show.

/** @import {Row} from "./api.js" */
/** @import {Column, Table} from "./table.js" */
import { badge, details, el, folded } from "./dom.js";
import { DAY, ago, count, duration, phrases, time } from "./format.js";
import { eventLink, incidentLink, resourceLink, runLink } from "./links.js";
import { choiceFilter, textFilter } from "./table.js";
import { all, any, hasWord, is, mentions, wordsOf } from "./sql.js";

export const EVENT_RESOURCE_FIELDS = "destination_id, resource_type, resource_id, resource_name";
export const RESOURCE_FIELDS = `${EVENT_RESOURCE_FIELDS}, environment`;
export const RUN_FIELDS = `${RESOURCE_FIELDS}, run_id, first_event_at, started_at, ended_at, status, retried, blocked, skipped, backfill, closes_at, duration_ms`;
/** Events or runs that are further apart than this do not belong together. */
export const REACH = 7 * DAY;
const EVENT_FIELDS = `occurred_at, event_type, ${EVENT_RESOURCE_FIELDS}, run_id, event_id, severity, title, state, incident_id`;
const EVENT_TEXTS = `event_type, source_event, ${EVENT_RESOURCE_FIELDS}, run_id, event_id, author, error_message, message, metrics, attributes, extra`;
/** What a table of resources shows of each, beside its name. */
export const HEALTH_FIELDS = "health, failure_streak, last_error, last_success_at, incident_id";
const WORST_FIRST = ["failing", "stuck", "paused", "blocked", "stale", "warning", "running", "healthy", "retired"];
/** Sorts by health. */
const RANK = `array_position(['${WORST_FIRST.join("', '")}'], health) AS rank`;
const HEALTH_FILTER = choiceFilter("health", "Health", WORST_FIRST);

/** @type {Column} */
export const RESOURCE = {
  title: "Resource",
  sort: "resource_name",
  kind: "name",
  show: (row) => row.resource_id && el("div", {}, resourceLink(row), el("small", { class: "clamped" }, placeOf(row))),
};

/** @type {Column} */
const HEALTH = { title: "Health", sort: "rank", show: (row) => badge(row.health ?? "no runs") };

/** @type {Column} */
export const WHEN = { title: "When", sort: "occurred_at", show: (event) => eventLink(event, time(event.occurred_at)) };

/** @type {Column[]} */
export const RUN = [
  { title: "Status", sort: "status", show: (run) => el("div", { class: "badges" }, ...statesOf(run).map(badge)) },
  { title: "Run", sort: "run_id", kind: "name", show: (run) => runLink(run) },
  { title: "Began", sort: "first_event_at", show: (run) => time(run.first_event_at) },
  { title: "Duration", sort: "duration_ms", kind: "number", show: (run) => duration(run.duration_ms) },
];

/**
 * What follows a resource's type or name, such as ` in acme (eu)`.
 * @param {Row} row
 */
export function whereabouts({ destination_id, environment }) {
  return `${destination_id === null ? "" : ` in ${destination_id}`}${environment ? ` (${environment})` : ""}`;
}

/** @param {Row} row */
export const placeOf = (row) => (whereabouts(row) ? `${row.resource_type ?? "?"}${whereabouts(row)}` : row.resource_type);

/** @param {Row} run */
export function stateOf(run) {
  if (run.retried) return "retried";
  if (run.blocked) return "blocked";
  if (run.skipped) return "skipped";
  if (run.ended_at) return run.status ?? "deferred";
  return run.closes_at ? "unfinished" : "running";
}

/**
 * A backfill has an outcome too.
 * @param {Row} run
 * @returns {string[]}
 */
export const statesOf = (run) => (run.backfill ? [stateOf(run), "backfill"] : [stateOf(run)]);

/** @param {Row} row Of `resource_health`, with the `cause` of its last error. */
function trouble(row) {
  if (row.failure_streak > 0 && row.health !== "retired") {
    const streak = row.failure_streak > 1 && el("small", {}, `${count(row.failure_streak)} failures in a row`);
    return el("div", {}, folded(row.last_error, row.cause) || "Failed, with no message", streak);
  }
  /** @type {Record<string, string>} */
  const words = {
    failing: "Its runs keep being cancelled",
    stuck: "A run has gone on far too long",
    blocked: "Not run, because something before it failed",
    stale: "A run is overdue, or a deadline was missed",
    warning: "Its last run warned or was unusual, or a test of it did not pass",
  };
  return words[row.health];
}

/** @param {Row} row */
export const toIncident = (row) => row.incident_id && el("small", {}, incidentLink(row, "See the incident"));

/**
 * Resources and their health, the worst first.
 * @param {() => string} rows A query with the columns of `resources`.
 * @returns {Omit<Table, "name" | "title" | "none">}
 */
export const healthTable = (rows) => ({
  rows: () => `SELECT *, ${RANK} FROM (${rows()})`,
  fields: `rank, ${RESOURCE_FIELDS}, ${HEALTH_FIELDS}`,
  computed: "error_cause(last_error) AS cause",
  order: "rank, failure_streak DESC, resource_name",
  filters: [HEALTH_FILTER, textFilter(`${RESOURCE_FIELDS}, health, last_error`)],
  columns: [
    HEALTH,
    RESOURCE,
    { title: "Last success", sort: "last_success_at", show: (row) => ago(row.last_success_at) },
    { title: "Why", kind: "wide", show: (row) => (row.incident_id ? el("div", {}, trouble(row), toIncident(row)) : trouble(row)) },
  ],
});

/**
 * Failures and critical events, the latest first.
 * @param {() => string} condition
 * @returns {Omit<Table, "name" | "title" | "none">}
 */
export const errorTable = (condition) => ({
  rows: () => `SELECT * FROM audit_logs.errors WHERE ${condition()}`,
  fields: `occurred_at, event_type, ${EVENT_RESOURCE_FIELDS}, run_id, error_message, details`,
  computed: "error_cause(error_message) AS cause, environment_of(details) AS environment",
  order: "occurred_at DESC",
  size: 10,
  isUncounted: true,
  columns: [
    WHEN,
    RESOURCE,
    { title: "Run", kind: "name", show: (row) => row.run_id && runLink(row) },
    { title: "Error", kind: "wide", show: (row) => folded(row.error_message, row.cause) || row.event_type },
  ],
});

/**
 * Its attributes are the monitor's own state, which only the event's page shows.
 * @param {Row} event
 */
export const isOfIncident = (event) => event.event_type.startsWith("incident.");

/**
 * Without the keys that OpenLineage puts in every facet.
 * @param {Row} event
 */
const payloadOf = (event) => !isOfIncident(event) && details([...phrases(event.metrics), ...phrases(event.attributes ?? event.extra)].filter((phrase) => !/\._(producer|schemaURL): /.test(phrase)));

/**
 * What an update of an incident changed and its cause then, or else all that the event says in words, or else its payload.
 * @param {Row} event
 */
function textOf(event) {
  if (event.changes) return el("div", {}, event.changes, el("div", { class: "muted" }, folded(event.message, event.cause)));
  const hasBoth = event.error_message && event.message && !event.error_message.includes(event.message);
  const said = folded(event.error_message ?? event.message, event.cause);
  return hasBoth ? el("div", {}, said, el("div", { class: "muted" }, folded(event.message))) : said || payloadOf(event);
}

/**
 * The text index knows only what is stored, so the one title that is not is asked for only when it could match.
 * @param {string} typed
 */
function isInEvent(typed) {
  const mayBeUnmute = (/** @type {string} */ word) => /unm/i.test(word) && hasWord(word, "title");
  return all(...wordsOf(typed).map((word) => any(hasWord(word, EVENT_TEXTS), mayBeUnmute(word))));
}

/**
 * Events, the latest first.
 * @param {() => string | Promise<string>} condition
 * @param {Column[]} more Columns to show before the event's type.
 * @returns {Omit<Table, "name" | "title" | "none">}
 */
export const eventTable = (condition, ...more) => ({
  rows: async () => `SELECT * FROM audit_logs.event_log WHERE ${await condition()}`,
  fields: `${EVENT_FIELDS}, author, error_message, message, metrics, attributes, extra`,
  computed: `error_cause(coalesce(error_message, message)) AS cause, environment_of(attributes) AS environment,
    CASE WHEN event_type = 'incident.updated' THEN attributes ->> 'changes' END AS changes`,
  order: "occurred_at DESC",
  size: 50,
  filters: [
    {
      name: "severity",
      label: "Severity",
      options: [["", "Any severity"], ["warning", "Warning or worse"], ["critical", "Critical"]],
      condition: (least) => (least === "warning" ? "state IN ('warning', 'critical')" : is("state", least)),
    },
    { name: "text", label: "Filter", condition: isInEvent },
    { name: "author", label: "Author", condition: (author) => mentions(author, "author") },
  ],
  columns: [
    WHEN,
    { title: "Severity", show: (event) => badge(event.state) },
    ...more,
    {
      title: "Event",
      sort: "event_type",
      kind: "name",
      show: (event) => el("div", {},
        event.incident_id ? incidentLink(event, event.title) : event.title,
        !more.includes(RESOURCE) && event.environment && el("small", { class: "clamped" }, `in ${event.environment}`),
        event.author && el("small", { class: "clamped" }, `by ${event.author}`),
      ),
    },
    { title: "Text", kind: "wide", show: textOf },
  ],
});
