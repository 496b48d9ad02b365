// The list of incidents, and one incident: where it stands, its cause, all that it affects, and its timeline.

/** @import {Row} from "../api.js" */
/** @import {Table} from "../table.js" */
import { now, query } from "../api.js";
import { REACH, RESOURCE, RESOURCE_FIELDS, eventTable, healthTable, placeOf } from "../columns.js";
import { incidentControls, isMuted } from "../controls.js";
import { badge, banner, block, el, explained, heading, ifAny, loading, note, panel, tiles } from "../dom.js";
import { ago, count, duration, indented, time } from "../format.js";
import { lineage } from "../lineage.js";
import { incidentLink, resourceLink, runLink, toolLink } from "../links.js";
import { isChosenIncident } from "../narrowing.js";
import { parameter } from "../place.js";
import { range, rangePicker } from "../range.js";
import { all, any, instant, is, isInPlaceOf, isResource, literal, mayBeIn } from "../sql.js";
import { isIncident, standing, titleOf } from "../standing.js";
import { choiceFilter, table, textFilter } from "../table.js";

const STATE = "CASE WHEN resolved_at IS NULL THEN 'open' WHEN merged_into IS NULL THEN 'resolved' ELSE 'merged' END AS state";
export const INCIDENT_TEXTS = `incident_id, ${RESOURCE_FIELDS}, trouble, severity, cause, owners, team, affected_teams, acknowledged_by`;
/** @type {Record<string, string>} */
const ENDINGS = { pause: "by a pause", resume: "by a resume", retire: "by retirement", reassessment: "by a change of rules or settings" };

/** @param {Row} incident */
const stateOf = (incident) => (incident.state === "open" ? incident.severity : incident.state);

/** @param {Row} incident */
const handling = (incident) => [
  incident.acknowledged_by && el("small", { class: "clamped taker" }, `taken by ${incident.acknowledged_by}`),
  (incident.muted || isMuted(incident)) && el("small", {}, "muted"),
];

/**
 * The open ones first, and of those the critical and the newest.
 * @param {() => string} condition
 * @returns {Omit<Table, "name" | "title" | "none">}
 */
export const incidentTable = (condition) => ({
  rows: () => `SELECT *, ${STATE}, CASE WHEN resolved_at IS NOT NULL THEN 3 WHEN severity = 'critical' THEN 1 ELSE 2 END AS rank,
      DATEDIFF(millisecond, opened_at, coalesce(resolved_at, ${instant(now())}::timestamptz)) AS lasted
    FROM audit_logs.incidents WHERE ${condition()}`,
  fields: `incident_id, ${RESOURCE_FIELDS}, rank, state, severity, trouble, opened_at, resolved_at, lasted, cause, affected,
    unrecovered, root_in_trouble, acknowledged_by, muted, muted_from, muted_until`,
  order: "rank, opened_at DESC",
  columns: [
    { title: "State", sort: "rank", show: (row) => el("div", {}, badge(stateOf(row)), ...(row.resolved_at ? [] : handling(row))) },
    {
      title: "Incident",
      sort: "resource_name",
      kind: "name",
      show: (row) => el("div", {}, incidentLink(row, titleOf(row)), el("small", { class: "clamped" }, placeOf(row))),
    },
    { title: "Began", sort: "opened_at", show: (row) => (row.resolved_at ? time(row.opened_at) : ago(row.opened_at)) },
    { title: "Lasted", sort: "lasted", kind: "number", show: (row) => duration(Math.max(row.lasted, 0)) },
    { title: "Also affects", sort: "affected", kind: "number", show: (row) => count(row.affected) },
    { title: "Cause", kind: "wide", show: (row) => row.cause },
  ],
});

function wasOpenInRange() {
  const { since, until } = range();
  return all(since !== null && `resolved_at IS NULL OR resolved_at >= ${instant(since)}`, until !== null && `opened_at < ${instant(until)}`);
}

export const incidents = () => [
  heading("Incidents", null, rangePicker()),
  table({
    ...incidentTable(() => all(wasOpenInRange(), isChosenIncident())),
    name: "",
    title: "Incidents",
    filters: [choiceFilter("state", "State", ["open", "resolved", "merged"]), textFilter(`${INCIDENT_TEXTS}, state`)],
    none: () => "No incident was open in this time range.",
  }),
];

const isNamed = () => isIncident({ incident_id: parameter("id"), destination_id: parameter("destination") });
const members = () => `SELECT * FROM audit_logs.incident_resources WHERE ${isNamed()}`;

/**
 * Runs under one parent are one outcome, dated by the last to end. So the failure itself can be earlier than the incident.
 * @param {string} column
 * @param {Row} incident
 */
async function during(column, incident) {
  const { opened_at, resolved_at, updated_at } = incident;
  const [{ first }] = await query(`WITH before AS (SELECT * FROM audit_logs.runs
      WHERE ${isResource(incident)} AND ended_at BETWEEN ${instant(Date.parse(opened_at) - REACH)} AND ${literal(opened_at)})
    SELECT min(ended_at) AS first FROM before
    WHERE status = 'failed' AND parent_run_id IN (SELECT parent_run_id FROM before WHERE ended_at = ${literal(opened_at)})`);
  const hasNotEnded = resolved_at && any(`${column} <= ${literal(resolved_at)}`, `${column} <= ${literal(updated_at)}`);
  return all(`${column} >= ${literal(first ?? opened_at)}`, hasNotEnded);
}

/** @param {Row} incident */
function summary(incident) {
  const { opened_at, resolved_at } = incident;
  const lasted = duration((resolved_at ? Date.parse(resolved_at) : now()) - Date.parse(opened_at));
  const owners = incident.owners && `Owners: ${incident.owners}`;
  return tiles([
    { label: "Root", value: resourceLink(incident), detail: placeOf(incident) },
    { label: "Began", value: ago(opened_at), detail: time(opened_at) },
    resolved_at
      ? { label: "Lasted", value: lasted, detail: el("span", {}, `Resolved ${ENDINGS[incident.closed_by] ?? ""} `, time(resolved_at)) }
      : { label: "Open for", value: lasted },
    incident.team
      ? { label: "To be mended by", value: incident.team, detail: [incident.affected_teams && `It affects ${incident.affected_teams}.`, owners].filter(Boolean).join(" ") }
      : { label: "Owners", value: incident.owners },
  ]);
}

/** @param {Row} incident */
async function cause(incident) {
  const isBackfill = incident.trouble === "failing a backfill";
  const hasFailed = all("status = 'failed'", isBackfill ? "backfill" : "NOT backfill");
  const [run] = await query(`SELECT *, error_cause(error_message) AS cause FROM (SELECT * FROM audit_logs.runs
    WHERE ${all(isResource(incident), await during("ended_at", incident), hasFailed)} ORDER BY ended_at DESC LIMIT 1)`);
  const isFromRun = (isBackfill || incident.trouble === "failing") && run?.error_message;
  const tool = toolLink(run?.url ?? incident.url);
  return [
    // Where the root's own error says nothing, the incident's cause is that of the run around it.
    isFromRun ? explained(run.error_message, incident.cause ?? run.cause) : explained(incident.cause ?? "No cause was recorded.", null),
    incident.rule_rows && el("div", { class: "error" }, block(indented(incident.rule_rows))),
    (run || tool) && el("div", { class: "actions" }, run && runLink(run, "Its latest failed run"), tool),
  ];
}

/** @param {Row} incident */
function affected(incident) {
  const spec = healthTable(() => `SELECT ${RESOURCE_FIELDS.replace(/\w+/g, "member.$&")}, is_root, health, failure_streak, last_error, last_success_at,
      nullif(state.incident_id, member.incident_id) AS incident_id
    FROM (${members()}) AS member LEFT JOIN (SELECT * FROM audit_logs.resources WHERE ${isInPlaceOf(incident)}) AS state
    ON state.resource_type = member.resource_type AND state.resource_id = member.resource_id WHERE NOT is_root`);
  return table({ ...spec, name: "affected", title: "Also affected, and their health now", none: () => "Nothing else." });
}

/**
 * What went wrong, what people did, and the first and last of each stretch of successes.
 * @param {Row} incident
 */
function timeline(incident) {
  const isOwn = is("incident_id", incident.incident_id);
  const matters = any(
    "severity <> 'info' OR status IS NOT NULL OR author <> ''",
    "event_type IN ('sync.recovered', 'alert.resolved', 'run.volume_normal', 'run.duration_normal')",
  );
  async function condition() {
    const [isThen, isThere] = [await during("occurred_at", incident), is("destination_id", incident.destination_id)];
    const isMember = `resource_type || '/' || resource_id IN (SELECT resource_type || '/' || resource_id FROM (${members()})
      UNION ALL SELECT ${literal(`incident/${incident.incident_id}`)})`;
    return all(isThen, isThere, `CASE WHEN incident_id IS NULL THEN ${all(matters, mayBeIn(incident.environment))} ELSE ${isOwn} END`, isMember);
  }
  const spec = eventTable(condition, RESOURCE);
  const rows = async () => `SELECT * FROM (
      SELECT *, lead(status) OVER outcomes AS after, lag(status) OVER outcomes AS before FROM (${await spec.rows()})
      WINDOW outcomes AS (PARTITION BY resource_type, resource_id, status IS NULL ORDER BY occurred_at))
    WHERE (status = 'completed' AND before = 'completed' AND after = 'completed' AND severity = 'info') IS NOT TRUE`;
  return table({ ...spec, rows, order: "occurred_at", size: 25, name: "timeline", title: "Timeline", none: () => "No events." });
}

export function incident() {
  const found = query(`SELECT *, ${STATE} FROM audit_logs.incidents WHERE ${isNamed()}`);
  async function top() {
    const [row] = await found;
    if (!row) return [heading("No such incident"), note("No incident has this id in this destination, or your token cannot see it.")];
    const whole = row.merged_into && incidentLink({ ...row, incident_id: row.merged_into }, "the incident that explains it");
    return [
      heading(titleOf(row), stateOf(row)),
      whole && banner("This was merged into", whole),
      summary(row),
      panel("Where it stands", loading(() => standing(row)), incidentControls(row)),
    ];
  }
  // `top` reports a failure to find it.
  const part = (/** @type {(row: Row) => Node | Promise<Node | null>} */ draw) =>
    ifAny(() => found.then(([row]) => row && draw(row), () => null));
  const graph = async (/** @type {Row} */ row) => lineage(row, await query(`${members()} AND (in_trouble OR ${row.resolved_at !== null})`));
  return [loading(top), part((row) => panel("Cause", loading(() => cause(row)))), part(affected), part(graph), part(timeline)];
}
