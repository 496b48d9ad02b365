// Who did what, and how schemas changed.

/** @import {Column} from "../table.js" */
import { EVENT_RESOURCE_FIELDS, RESOURCE, WHEN, isOfIncident } from "../columns.js";
import { details, heading } from "../dom.js";
import { phrases } from "../format.js";
import { isChosenEntry } from "../narrowing.js";
import { inRange, rangePicker } from "../range.js";
import { all } from "../sql.js";
import { table, textFilter } from "../table.js";

/** @type {Column} */
const WHO = { title: "Who", sort: "author", kind: "name", show: (row) => row.author };

const isShown = () => all(inRange("occurred_at"), isChosenEntry());

const actions = () =>
  table({
    name: "actions",
    title: "User actions",
    rows: () => `SELECT *, action AS event_type, coalesce(source_event, title) AS named FROM audit_logs.user_actions WHERE ${isShown()}`,
    fields: `occurred_at, event_type, ${EVENT_RESOURCE_FIELDS}, author, named, message, details`,
    computed: "environment_of(details) AS environment",
    order: "occurred_at DESC",
    filters: [textFilter(`author, title, source_event, ${EVENT_RESOURCE_FIELDS}, message, details`)],
    columns: [
      WHEN,
      WHO,
      { title: "Action", sort: "named", kind: "name", show: (row) => row.named },
      RESOURCE,
      { title: "Details", kind: "wide", show: (row) => details([row.message, ...(isOfIncident(row) ? [] : phrases(row.details))]) },
    ],
    none: () => "None in this time range.",
  });

const schemaChanges = () =>
  table({
    name: "changes",
    title: "Schema changes",
    rows: () => `SELECT *, change AS event_type, concat_ws('.', schema_name, table_name) AS changed
      FROM audit_logs.schema_changes WHERE ${isShown()}`,
    fields: `occurred_at, event_type, ${EVENT_RESOURCE_FIELDS}, author, changed, change_type, details`,
    computed: "environment_of(details) AS environment",
    order: "occurred_at DESC",
    filters: [textFilter(`author, change, changed, ${EVENT_RESOURCE_FIELDS}, details`)],
    columns: [
      WHEN,
      WHO,
      { title: "Change", sort: "event_type", kind: "name", show: (row) => row.event_type },
      { title: "Table", sort: "changed", kind: "name", show: (row) => row.changed },
      RESOURCE,
      { title: "Details", kind: "wide", show: (row) => details([row.change_type, ...phrases(row.details, ["schema", "table", "type"])]) },
    ],
    none: () => "None in this time range.",
  });

export const audit = () => [heading("Audit", null, rangePicker()), actions(), schemaChanges()];
