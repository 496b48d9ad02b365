// What the search box finds: tables, resources, incidents, runs and errors.

import { EVENT_RESOURCE_FIELDS, RESOURCE, RUN, RUN_FIELDS, errorTable, healthTable, whereabouts } from "../columns.js";
import { el, heading, note } from "../dom.js";
import { tableLink } from "../links.js";
import { isChosen, isChosenError, isChosenEvent, isChosenIncident, isChosenRun, isInEnvironment, isNarrowed } from "../narrowing.js";
import { href, parameter } from "../place.js";
import { inRange, rangePicker } from "../range.js";
import { all, hasWord, literal, mentions, wordsOf } from "../sql.js";
import { table } from "../table.js";
import { INCIDENT_TEXTS, incidentTable } from "./incident.js";

const TYPE_AND_ID = "concat(resource_type, '/', resource_id)";

/** A table's name is stored without its quotes. */
const unquoted = (/** @type {string} */ name) => name.replace(/["`[\]]/g, "") || name;

/**
 * Sorts what has exactly this name before what only holds it.
 * @param {string} term
 * @param {string} names
 */
const closeness = (term, names) => `CASE WHEN lower(${literal(term)}) IN (${names.split(" | ").map((name) => `lower(${name})`)}) THEN 0 ELSE 1 END AS closeness`;

/**
 * Of every team, since those who read a table are seldom those who write it.
 * @param {string} term
 */
const tables = (term) =>
  table({
    name: "tables",
    title: "Tables",
    rows: () => `SELECT DISTINCT dataset, destination_id, environment, ${closeness(unquoted(term), "dataset | split_part(dataset, '.', -1)")}
      FROM audit_logs.datasets WHERE ${all(mentions(unquoted(term), "dataset, destination_id"), isInEnvironment())}`,
    fields: "closeness, dataset, destination_id, environment",
    order: "closeness, dataset",
    size: 5,
    columns: [{ title: "Table", sort: "dataset", kind: "wide", show: (row) => el("div", {}, tableLink(row), el("small", {}, whereabouts(row))) }],
    none: () => "No table that anything is known to write has such a name.",
  });

/** @param {string} term */
function resources(term) {
  const spec = healthTable(() => `SELECT *, ${closeness(term, `resource_name | resource_id | ${TYPE_AND_ID}`)} FROM audit_logs.resources
    WHERE ${all(mentions(term, `${TYPE_AND_ID}, resource_name, destination_id, environment, owner, team`), isChosen())}`);
  return table({
    ...spec,
    name: "resources",
    title: "Resources",
    fields: `closeness, ${spec.fields}`,
    order: `closeness, ${spec.order}`,
    filters: undefined,
    size: 10,
    none: () => "No resource that has runs or lineage has such a name or owner.",
  });
}

/** @param {string} term */
const incidents = (term) =>
  table({
    ...incidentTable(() => all(mentions(term, INCIDENT_TEXTS), isChosenIncident())),
    name: "incidents",
    title: "Incidents",
    size: 5,
    none: () => "No incident has such an id, root or cause.",
  });

/** @param {string} term */
function runs(term) {
  const [status, ...rest] = RUN;
  return table({
    name: "runs",
    title: "Runs",
    rows: () => `SELECT * FROM audit_logs.runs WHERE ${all(inRange("last_seen_at"), mentions(term, "run_id"), isChosenRun())}`,
    fields: RUN_FIELDS,
    order: "first_event_at DESC",
    size: 10,
    isUncounted: true,
    columns: [status, RESOURCE, ...rest],
    none: () => "No run in this time range has such an id.",
  });
}

/** @param {string} term */
const errors = (term) =>
  table({
    ...errorTable(() => all(inRange("occurred_at"), mentions(term, "error_message"), isChosenError())),
    name: "errors",
    title: "Errors",
    none: () => "No error in this time range has this text.",
  });

/** @param {string} term */
function withoutRuns(term) {
  // The text index can look for each side of a slash, and not for TYPE/ID.
  const parts = wordsOf(term).flatMap((word) => word.split("/")).filter(Boolean);
  const mayMatch = all(...parts.map((part) => hasWord(part, "resource_type, resource_id, resource_name, destination_id")));
  const isOfInterest = () => all("resource_id IS NOT NULL AND resource_type IS DISTINCT FROM 'incident'", inRange("occurred_at"), mayMatch, isChosenEvent());
  return table({
    name: "others",
    title: "Resources without runs",
    rows: () => `SELECT * FROM (
        SELECT destination_id, resource_type, resource_id, max(coalesce(resource_name, resource_id)) AS resource_name
        FROM audit_logs.placed_events WHERE ${isOfInterest()} GROUP BY 1, 2, 3) AS seen
      LEFT ANTI JOIN audit_logs.resources AS known ON known.resource_id = seen.resource_id
        AND (known.resource_type IS NOT DISTINCT FROM seen.resource_type) AND (seen.destination_id IS NOT DISTINCT FROM known.destination_id)
      WHERE ${mentions(term, `${TYPE_AND_ID}, resource_name, destination_id`)}`,
    fields: EVENT_RESOURCE_FIELDS,
    order: "resource_name",
    size: 10,
    columns: [RESOURCE],
    none: () => "None with such a name has an event in this time range.",
  });
}

export function search() {
  const term = parameter("q")?.trim();
  if (!term) return [heading("Search"), note("Type a table, a resource, the id of an incident or a run, or some words of an error in the box above.")];
  return [
    heading(`Search for ${term}`, null, rangePicker()),
    el("div", {}, isNarrowed() && note("The choice of team and environment may hide some matches.")),
    ...[tables, resources, incidents, runs, errors, withoutRuns].map((part) => el("div", { class: "found" }, part(term))),
    note(el("a", { href: href("log", { text: term, range: parameter("range") ?? "all" }) }, "Look for it in the whole text of every event")),
  ];
}
