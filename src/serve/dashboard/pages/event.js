// Every event, and one event in full.

/** @import {Row} from "../api.js" */
import { RESOURCE, eventTable } from "../columns.js";
import { badge, block, el, heading } from "../dom.js";
import { indented } from "../format.js";
import { incidentLink, resourceLink, runLink } from "../links.js";
import { isChosenEvent } from "../narrowing.js";
import { namedResource, parameter } from "../place.js";
import { inRange, rangePicker } from "../range.js";
import { all, is, isResourceInAnyEnvironment } from "../sql.js";
import { table } from "../table.js";

const JSON_COLUMNS = ["metrics", "attributes", "extra"];
const COLUMNS = `occurred_at, event_type, severity, status, resource_type, resource_id, resource_name, destination_id, run_id, error_message,
  message, author, triggered_by, metrics, attributes, extra, source, source_event, event_id, ingested_at, incident_id`;

export const log = () => [
  heading("Log", null, rangePicker()),
  table({
    ...eventTable(() => all(inRange("occurred_at"), isChosenEvent()), RESOURCE),
    name: "",
    title: "Events",
    none: () => "No events in this time range.",
  }),
];

/** @param {Row} event */
function payload(event) {
  const show = (/** @type {string} */ column, /** @type {string} */ value) => {
    if (JSON_COLUMNS.includes(column)) return block(indented(value));
    if (column === "error_message" || column === "message") return block(value);
    if (column === "severity" || column === "status") return badge(value);
    if (column === "resource_id") return resourceLink({ ...event, resource_name: null });
    if (column === "incident_id") return incidentLink(event, value);
    return column === "run_id" ? runLink(event) : value;
  };
  const filled = Object.entries(event).filter(([column, value]) => value !== null && column !== "environment");
  return el("dl", { class: "payload" }, ...filled.flatMap(([column, value]) => [el("dt", {}, column), el("dd", {}, show(column, value))]));
}

/** Events that have no id, and share their instant, type and resource, share a page too. */
export function event() {
  const id = parameter("event_id");
  const isNamed = all(is("occurred_at", parameter("at")), is("event_type", parameter("event")), isResourceInAnyEnvironment(namedResource()), id && is("event_id", id));
  return [
    heading(parameter("event") ?? "Event"),
    table({
      name: "",
      title: "In full",
      rows: () => `SELECT * FROM audit_logs.event_log WHERE ${isNamed}`,
      fields: COLUMNS,
      computed: "environment_of(attributes) AS environment",
      order: "ingested_at",
      size: 10,
      columns: [{ title: "Columns", kind: "wide", show: payload }],
      none: () => "There is no such event. It may have expired or been erased, or your token cannot see it.",
    }),
  ];
}
