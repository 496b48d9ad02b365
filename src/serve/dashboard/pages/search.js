// What the search box finds: resources, runs and errors.

import { RESOURCE, RESOURCE_FIELDS, RUN, RUN_FIELDS, errorTable, healthTable } from "../columns.js";
import { el, heading, note } from "../dom.js";
import { href, parameter } from "../place.js";
import { inRange, rangePicker } from "../range.js";
import { all, mentions } from "../sql.js";
import { table } from "../table.js";

/** With those that only lineage knows, such as dbt's sources. */
const RESOURCES = `SELECT ${RESOURCE_FIELDS}, owner, health, failure_streak, last_error, last_success_at FROM audit_logs.resource_health
  UNION ALL
  SELECT *, resource_id AS resource_name, NULL AS owner, NULL AS health, NULL AS failure_streak, NULL AS last_error, NULL AS last_success_at FROM (
    (SELECT destination_id, upstream_type AS resource_type, upstream_id AS resource_id FROM audit_logs.lineage
     UNION SELECT destination_id, downstream_type, downstream_id FROM audit_logs.lineage)
    EXCEPT SELECT destination_id, resource_type, resource_id FROM audit_logs.resource_health)`;

export function search() {
  const term = parameter("q")?.trim();
  if (!term) return [heading("Search"), note("Type a resource, a run id or some words of an error in the box above.")];
  const isResource = mentions(term, "resource_type || '/' || resource_id, resource_name, destination_id, owner");
  const [status, ...rest] = RUN;
  return [
    heading(`Search for ${term}`, null, rangePicker()),
    table({
      ...healthTable(() => `SELECT * FROM (${RESOURCES}) WHERE ${isResource}`),
      name: "resources",
      title: "Resources",
      filters: undefined,
      size: 10,
      none: () => "No resource has such a name or owner.",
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
    note(el("a", { href: href("log", { text: term, range: parameter("range") ?? "all" }) }, "Look for it in the whole text of every event")),
  ];
}
