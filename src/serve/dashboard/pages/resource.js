// One resource: how it is, what it depends on, its runs and its log.

/** @import {Row} from "../api.js" */
import { query } from "../api.js";
import { RUN, RUN_FIELDS, eventTable, whereabouts } from "../columns.js";
import { controls, isMuted, stateNow, watchedEnvironments } from "../controls.js";
import { el, explained, folded, heading, loading, panel, tiles } from "../dom.js";
import { ago, count, time } from "../format.js";
import { lineage } from "../lineage.js";
import { incidentLink } from "../links.js";
import { hereFromTheTop, namedResource, parameter } from "../place.js";
import { inRange, rangePicker } from "../range.js";
import { all, any, is, isResource, isResourceInAnyEnvironment, literal } from "../sql.js";
import { choiceFilter, table, textFilter } from "../table.js";
import { trends } from "../trends.js";
import { titleOf } from "./incident.js";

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
function figures(health, outlook) {
  const streak = health.failure_streak > 1 && `${count(health.failure_streak)} failures in a row`;
  return tiles([
    { label: "Last outcome", value: health.last_status, state: health.last_status, detail: streak || time(health.last_outcome_at) },
    { label: "Last success", value: ago(health.last_success_at), detail: time(health.last_success_at) },
    { label: "Next run expected", value: health.next_expected_at && ago(health.next_expected_at), detail: schedule(health, outlook) },
    ...(outlook?.ready_by ? [{ label: "Ready by", value: outlook.ready_by, detail: outlook.time_zone }] : []),
    { label: "Owner", value: health.owner && el("span", { class: "clamped" }, health.owner) },
  ]);
}

/** @param {Row} resource */
async function summary(resource) {
  const [{ health, outlook }, watched, open] = await Promise.all([
    stateNow(resource),
    watchedEnvironments(),
    query(`SELECT * FROM audit_logs.incidents WHERE ${is("destination_id", resource.destination_id)} AND resolved_at IS NULL
      AND incident_id IN (SELECT incident_id FROM audit_logs.incident_resources WHERE ${isResource(resource)}) ORDER BY opened_at`),
  ]);
  const banner = (/** @type {import("../dom.js").Child[]} */ ...said) => el("div", { class: "banner" }, ...said);
  const pause = outlook?.paused_by_hand ? "Paused by hand, until it is resumed." : "Paused automatically. One run an hour is let through as a trial.";
  const { resource_type, resource_id, environment } = resource;
  const unknown = outlook ? "No run of it has been recorded." : "No run of such a resource is known. Check its type, id, destination and environment.";
  const unwatched = `Nothing in ${environment} is watched. Any runs there are recorded, but have no health and open no incidents.`;
  return [
    heading(health?.resource_name ?? resource_id ?? "Resource", health?.health, await controls(resource)),
    el("p", { class: "subtitle" }, `${resource_type ?? "?"}/${resource_id ?? "?"}`, whereabouts(resource)),
    !health && banner(watched.includes(environment) ? unknown : unwatched),
    ...open.map((incident) => banner("In an open incident:", incidentLink(incident, titleOf(incident)))),
    health?.paused && banner(pause),
    isMuted(health) && banner("Muted until", time(health.muted_until)),
    health && figures(health, outlook),
    health?.failure_streak > 0 && health.last_error && panel("Last error", explained(health.last_error, health.cause)),
  ];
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
    filters: [choiceFilter("status", "Status", ["completed", "failed", "cancelled"]), textFilter("run_id, error_message")],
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
  return [
    loading(() => summary(named)),
    loading(() => lineage(named)),
    el("div", { class: "tabs" }, tabs, rangePicker()),
    ...(isLog ? [log(named)] : [trends(named), runs(named)]),
  ];
}
