// One resource: how it is, what it depends on, its runs and its log.

/** @import {Row} from "../api.js" */
import { now, query } from "../api.js";
import { RUN, RUN_FIELDS, eventTable, whereabouts } from "../columns.js";
import { isMuted, resourceControls, stateNow } from "../controls.js";
import { banner, el, explained, folded, heading, ifAny, loading, panel, tiles } from "../dom.js";
import { ago, count, duration, listed, time } from "../format.js";
import { lineage } from "../lineage.js";
import { incidentLink, runLink, tableLink } from "../links.js";
import { choices } from "../narrowing.js";
import { hereFromTheTop, namedResource, parameter } from "../place.js";
import { inRange, openOn, rangePicker } from "../range.js";
import { all, any, is, isResource, isResourceInAnyEnvironment, literal } from "../sql.js";
import { titleOf } from "../standing.js";
import { choiceFilter, table, textFilter } from "../table.js";
import { trends } from "../trends.js";
import { incidentTable } from "./incident.js";

const MOST_TABLES = 5;

/**
 * @param {Row} health
 * @param {Row | null} outlook
 */
function schedule(health, outlook) {
  if (outlook?.schedule) return `${outlook.schedule} (${outlook.time_zone})`;
  if (outlook?.every) return `Every ${outlook.every}`;
  if (outlook?.never_due) return "It is never due";
  return health.next_expected_at ? "Estimated from its runs" : "No schedule is known";
}

/**
 * @param {Row} health
 * @param {Row | null} outlook
 */
function nextRun(health, outlook) {
  const late = now() - Date.parse(health.next_expected_at);
  const detail = el("span", {}, health.next_expected_at && el("div", {}, time(health.next_expected_at)), schedule(health, outlook));
  if (late > 0 && !health.running && !health.paused) return { label: "Overdue by", value: duration(late), state: health.stale && "stale", detail };
  return { label: "Next run expected", value: health.next_expected_at && (late > 0 ? "now" : ago(health.next_expected_at)), detail };
}

/** @param {Row | null} outlook */
export const deadline = (outlook) => ({
  label: "Next deadline",
  value: outlook?.next_deadline && ago(outlook.next_deadline),
  detail: outlook?.ready_by ? el("span", {}, el("div", {}, time(outlook.next_deadline)), `${outlook.ready_by} (${outlook.time_zone})`) : "None is set",
});

/**
 * @param {Row} health
 * @param {Row | null} outlook
 */
function figures(health, outlook) {
  const streak = health.failure_streak > 1 && `${count(health.failure_streak)} failures in a row`;
  return tiles([
    { label: "Last outcome", value: health.last_status, state: health.last_status, detail: streak || time(health.last_outcome_at) },
    { label: "Last success", value: ago(health.last_success_at), detail: time(health.last_success_at) },
    nextRun(health, outlook),
    ...(outlook?.ready_by ? [deadline(outlook)] : []),
    { label: "Owner", value: health.owner, detail: health.team !== health.owner && health.team && `Team: ${health.team}` },
  ]);
}

/** @param {Row} health */
async function lastError(health) {
  const [run] = await query(`SELECT * FROM audit_logs.runs WHERE ${all(isResource(health), "status = 'failed' AND NOT backfill")}
    AND ended_at <= ${literal(health.last_outcome_at)} ORDER BY ended_at DESC LIMIT 1`);
  const when = run && el("div", { class: "filters" }, time(run.ended_at), runLink(run, "Open that run"));
  return panel("Last error", explained(health.last_error, health.cause), when);
}

/** @param {Row} resource */
const isInIncident = (resource) =>
  all(is("destination_id", resource.destination_id), `incident_id IN (SELECT incident_id FROM audit_logs.incident_resources WHERE ${isResource(resource)})`);

/** @param {Row} resource */
const incidentsOf = (resource) => query(`SELECT * FROM audit_logs.incidents WHERE ${isInIncident(resource)} ORDER BY resolved_at IS NOT NULL, opened_at LIMIT 10`);

/** @param {Row} resource */
async function summary(resource) {
  const [{ health, outlook }, { environments }, incidents, tables] = await Promise.all([
    stateNow(resource),
    choices(),
    incidentsOf(resource),
    query(`SELECT *, count(*) OVER () AS total FROM audit_logs.datasets WHERE ${isResource(resource)} ORDER BY dataset LIMIT ${MOST_TABLES}`),
  ]);
  const pause = outlook?.paused_by_hand ? "Paused by hand, until it is resumed." : "Paused automatically. One run an hour is let through as a trial.";
  const { resource_type, resource_id, environment } = resource;
  const unknown = outlook ? "No run of it has been recorded." : "No run of such a resource is known. Check its type, id, destination and environment.";
  const unwatched = `Nothing in ${environment} is watched. Any runs there are recorded, but have no health and open no incidents.`;
  const writes = tables.length > 0 ? [". Its tables: ", ...listed(tables.map(tableLink), tables[0].total)] : [];
  return [
    heading(health?.resource_name ?? resource_id ?? "Resource", health?.health, await resourceControls(resource)),
    el("p", { class: "subtitle" }, `${resource_type ?? "?"}/${resource_id ?? "?"}`, whereabouts(resource), ...writes),
    !health && banner(environment === null || environments.includes(environment) ? unknown : unwatched),
    ...incidents.filter((row) => !row.resolved_at).map((row) => banner("In an open incident:", incidentLink(row, titleOf(row)))),
    health?.paused && banner(pause),
    isMuted(health) && banner("Muted until", time(health.muted_until)),
    health && figures(health, outlook),
    health?.failure_streak > 0 && health.last_error && loading(() => lastError(health)),
  ];
}

/**
 * Nothing, if it was in none.
 * @param {Row} resource
 */
async function incidents(resource) {
  if ((await incidentsOf(resource)).length === 0) return null;
  return table({ ...incidentTable(() => isInIncident(resource)), name: "incidents", title: "Its incidents", size: 5, none: () => "None." });
}

/** @param {Row} resource */
function runs(resource) {
  // As on the Overview, a run is in the range if it ended there.
  const isInRange = () => any(inRange("ended_at"), all("ended_at IS NULL", inRange("last_seen_at")));
  return table({
    name: "runs",
    title: "Runs",
    rows: () => `SELECT * FROM audit_logs.runs WHERE ${all(isResource(resource), isInRange())}`,
    fields: `${RUN_FIELDS}, row_count, error_message`,
    computed: "error_cause(error_message) AS cause",
    order: "first_event_at DESC",
    filters: [choiceFilter("status", "Status", ["completed", "failed", "cancelled"]), textFilter("run_id, status, error_message")],
    columns: [
      ...RUN,
      { title: "Rows", sort: "row_count", kind: "number", show: (run) => count(run.row_count) },
      { title: "Error", kind: "wide", show: (run) => folded(run.error_message, run.cause) },
    ],
    none: () => "No runs in this time range.",
  });
}

/** @param {Row} resource */
function log(resource) {
  const names = [resource.resource_type, resource.resource_id].map((name) => literal(name ?? ""));
  const isListed = all("source = 'bobsled'", `lists_resource(extra, ${names})`, is("destination_id", resource.destination_id));
  const condition = () => all(any(isResourceInAnyEnvironment(resource), isListed), inRange("occurred_at"));
  return table({ ...eventTable(condition), name: "", title: "Log", none: () => "No events in this time range." });
}

export function resource() {
  const named = namedResource();
  const isLog = parameter("tab") === "log";
  const tabs = el("nav", { "aria-label": "Resource" },
    el("a", { id: "runs-tab", href: hereFromTheTop({ tab: null }), "aria-current": !isLog && "page" }, "Runs"),
    el("a", { id: "log-tab", href: hereFromTheTop({ tab: "log" }), "aria-current": isLog && "page" }, "Events"),
  );
  async function history() {
    // The summary reports a failure to find it.
    openOn((await stateNow(named).catch(() => null))?.health?.last_run_at);
    return [el("div", { class: "tabs" }, tabs, rangePicker()), ...(isLog ? [log(named)] : [trends(named), runs(named)])];
  }
  return [loading(() => summary(named)), ifAny(() => lineage(named)), loading(history), ifAny(() => incidents(named))];
}
