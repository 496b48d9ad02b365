// What the search box finds: resources, runs and errors.

import { EVENT_RESOURCE_FIELDS, RESOURCE, RESOURCE_FIELDS, RUN, RUN_FIELDS, errorTable, healthTable } from "../columns.js";
import { el, heading, note } from "../dom.js";
import { href, parameter } from "../place.js";
import { inRange, rangePicker } from "../range.js";
import { all, mentions } from "../sql.js";
import { table } from "../table.js";

const KEY = "destination_id, environment, resource_type, resource_id";
/** With those that only lineage knows, such as dbt's sources, and those in ignored environments, which have only runs. */
const RESOURCES = `SELECT ${RESOURCE_FIELDS}, owner, health, failure_streak, last_error, last_success_at FROM audit_logs.resource_health
  UNION ALL
  SELECT destination_id, resource_type, resource_id, resource_id AS resource_name, environment,
    NULL AS owner, NULL AS health, NULL AS failure_streak, NULL AS last_error, NULL AS last_success_at FROM (
    (SELECT destination_id, environment, upstream_type AS resource_type, upstream_id AS resource_id FROM audit_logs.lineage
     UNION SELECT destination_id, environment, downstream_type, downstream_id FROM audit_logs.lineage)
    EXCEPT SELECT ${KEY} FROM audit_logs.resource_health)
  UNION ALL
  SELECT destination_id, resource_type, resource_id, max(resource_name) AS resource_name, environment,
    NULL AS owner, 'ignored' AS health, NULL AS failure_streak, NULL AS last_error,
    max(ended_at) FILTER (WHERE status = 'completed') AS last_success_at
  FROM audit_logs.runs WHERE environment IS NOT NULL
    AND environment NOT IN (SELECT environment FROM audit_logs.resource_health WHERE environment IS NOT NULL) GROUP BY ${KEY}`;

export function search() {
  const term = parameter("q")?.trim();
  if (!term) return [heading("Search"), note("Type a resource, a run id or some words of an error in the box above.")];
  const isResource = mentions(term, "concat(resource_type, '/', resource_id), resource_name, destination_id, owner");
  const [status, ...rest] = RUN;
  // The text index can look for this, and not for TYPE/ID.
  const longestPart = term.split("/").reduce((one, other) => (other.length > one.length ? other : one));
  const mayMatch = longestPart ? mentions(longestPart, "resource_type, resource_id, resource_name, destination_id") : "true";
  const withoutRuns = () => `SELECT * FROM (SELECT * FROM (
        SELECT destination_id, resource_type, resource_id, max(coalesce(resource_name, resource_id)) AS resource_name, '' AS owner
        FROM audit_logs.placed_events WHERE ${all("resource_id IS NOT NULL", inRange("occurred_at"), mayMatch)} GROUP BY 1, 2, 3)
      WHERE ${isResource}) AS seen
    LEFT ANTI JOIN (${RESOURCES}) AS known ON known.resource_id = seen.resource_id AND (known.resource_type IS NOT DISTINCT FROM seen.resource_type)
      AND (seen.destination_id IS NOT DISTINCT FROM known.destination_id)`;
  return [
    heading(`Search for ${term}`, null, rangePicker()),
    table({
      ...healthTable(() => `SELECT * FROM (${RESOURCES}) WHERE ${isResource}`),
      name: "resources",
      title: "Resources",
      filters: undefined,
      size: 10,
      none: () => "No resource that has runs or lineage has such a name or owner.",
    }),
    table({
      name: "runs",
      title: "Runs",
      rows: () => `SELECT * FROM audit_logs.runs WHERE ${all(inRange("last_seen_at"), mentions(term, "run_id"))}`,
      fields: RUN_FIELDS,
      order: "first_event_at DESC",
      size: 10,
      columns: [status, RESOURCE, ...rest],
      none: () => "No run in this time range has such an id.",
    }),
    table({
      ...errorTable(() => all(inRange("occurred_at"), mentions(term, "error_message"))),
      name: "errors",
      title: "Errors",
      none: () => "No error in this time range has this text.",
    }),
    table({
      name: "others",
      title: "Resources without runs",
      rows: withoutRuns,
      fields: EVENT_RESOURCE_FIELDS,
      order: "resource_name",
      size: 10,
      columns: [RESOURCE],
      none: () => "None with such a name has an event in this time range.",
    }),
    note(el("a", { href: href("log", { text: term, range: parameter("range") ?? "all" }) }, "Look for it in the whole text of every event")),
  ];
}
