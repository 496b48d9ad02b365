// One run and its timeline.

import { is, literal, query } from "./api.js";
import { badge, count, duration, el, empty, loading, panel, tiles, time } from "./dom.js";
import { eventList } from "./events.js";
import { ofResource, parameter, resourceLink } from "./place.js";

const MOST_EVENTS = 1000;

export function run() {
  const id = parameter("run");
  const [from, to] = ["from", "to"].map((name) => literal(parameter(name) ?? "1970-01-01"));
  const ofRun = (/** @type {string} */ moment) => `${ofResource()} AND ${is("run_id", id)}${id ? "" : ` AND ${moment} BETWEEN ${from} AND ${to}`}`;
  const title = el("h1", {}, `Run ${id ?? ""}`);

  async function summary() {
    const [row] = await query(`SELECT * FROM audit_logs.runs WHERE ${ofRun("coalesce(started_at, ended_at)")} ORDER BY started_at`);
    if (!row) return empty("This run has neither a start nor an outcome.");
    title.append(badge(row.status ?? (row.ended_at ? "deferred" : "running")) || "");
    const figures = tiles([
      { label: "Resource", value: resourceLink(row) },
      { label: "Started", value: time(row.started_at) },
      { label: "Duration", value: duration(row.duration_ms) },
      { label: "Rows", value: count(row.row_count) },
    ]);
    return el("div", {}, figures, row.error_message && el("section", { class: "panel" }, el("h2", {}, "Error"), el("pre", { class: "error" }, row.error_message)));
  }

  async function timeline() {
    const events = await query(`SELECT * FROM audit_logs.observability_events WHERE ${ofRun("occurred_at")} ORDER BY occurred_at LIMIT ${MOST_EVENTS}`);
    return eventList(events, (event) => `+${duration(Date.parse(event.occurred_at) - Date.parse(events[0].occurred_at))}`);
  }

  return [title, loading(summary), panel("Timeline", timeline)];
}
