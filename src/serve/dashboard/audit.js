// Who did what, and how schemas changed.

/** @import {Column} from "./dom.js" */
import { query } from "./api.js";
import { el, panel, table, time } from "./dom.js";
import { inRange, resourceLink } from "./place.js";

const MOST_ROWS = 200;

/**
 * @param {string} title
 * @param {string} view
 * @param {Column[]} columns
 */
function latest(title, view, columns) {
  const sql = `SELECT * FROM audit_logs.${view} WHERE ${inRange("occurred_at")} ORDER BY occurred_at DESC LIMIT ${MOST_ROWS}`;
  /** @type {Column[]} */
  const all = [
    { title: "When", show: (row) => time(row.occurred_at) },
    ...columns,
    { title: "Resource", show: resourceLink },
    { title: "Details", show: (row) => row.details && el("code", {}, row.details), kind: "wide" },
  ];
  return panel(`${title} (the latest ${MOST_ROWS} at most)`, async () => table(all, await query(sql), "None in this time range."));
}

export const audit = () => [
  el("h1", {}, "Audit"),
  latest("User actions", "user_actions", [
    { title: "Who", show: (row) => row.author },
    { title: "Action", show: (row) => row.source_event ?? row.action },
  ]),
  latest("Schema changes", "schema_changes", [
    { title: "Change", show: (row) => row.change },
    { title: "Table", show: (row) => [row.schema_name, row.table_name].filter(Boolean).join(".") },
  ]),
];
