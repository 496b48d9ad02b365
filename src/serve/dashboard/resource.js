// One resource: its runs and trends, and its log.

/** @import {Column} from "./dom.js" */
import { is, literal, query } from "./api.js";
import { chart } from "./charts.js";
import { ago, badge, count, duration, el, empty, loading, panel, table, tiles, time } from "./dom.js";
import { eventList } from "./events.js";
import { here, inRange, ofResource, parameter, runLink } from "./place.js";

const MOST_RUNS = 300;
const MOST_EVENTS = 200;

function runsTab() {
  const started = "coalesce(started_at, ended_at, last_seen_at)";
  const runs = query(`SELECT *, ${started} AS at FROM audit_logs.runs WHERE ${ofResource()} AND ${inRange(started)} ORDER BY at DESC LIMIT ${MOST_RUNS}`);
  const trend = (/** @type {string} */ label, /** @type {string} */ column, /** @type {(value: number) => string} */ format) =>
    panel(label, async () => {
      const rows = (await runs).filter((run) => run[column] != null).reverse();
      const labels = rows.map((run) => run.at.slice(5, 16).replace("T", " "));
      return rows.length ? chart("line", `${label} of each run`, labels, [{ label, colour: "accent", data: rows.map((run) => Number(run[column])) }], format) : empty("No run reported this.");
    });
  /** @type {Column[]} */
  const columns = [
    { title: "Status", show: (run) => badge(run.status ?? (run.ended_at ? "deferred" : "running")) },
    { title: "Run", show: (run) => runLink(run) },
    { title: "Started", show: (run) => time(run.started_at), kind: "minor" },
    { title: "Duration", show: (run) => duration(run.duration_ms), kind: "number" },
    { title: "Rows", show: (run) => count(run.row_count), kind: "number" },
    { title: "Error", show: (run) => run.error_message, kind: "wide" },
  ];
  return [
    el("div", { class: "pair" }, trend("Duration", "duration_ms", duration), trend("Rows", "row_count", count)),
    panel(`Run history (the latest ${MOST_RUNS} at most)`, async () => table(columns, await runs, "No runs in this time range.")),
  ];
}

function logTab() {
  const [severity, text, author] = ["severity", "text", "author"].map(parameter);
  const listed = `source = 'bobsled' AND lists_resource(extra, ${literal(parameter("type") ?? "")}, ${literal(parameter("id") ?? "")})`;
  const conditions = [
    `((${ofResource()}) OR (${listed} AND ${is("destination_id", parameter("destination"))}))`,
    inRange("occurred_at"),
    severity && (severity === "warning" ? "severity <> 'info'" : is("severity", severity)),
    author && `contains(lower(author), lower(${literal(author)}))`,
    text && `contains(lower(concat_ws(chr(10), event_type, source_event, run_id, error_message, message, metrics, attributes)), lower(${literal(text)}))`,
  ];
  const levels = [["", "Any severity"], ["warning", "Warning or worse"], ["critical", "Critical"]];
  const apply = (/** @type {Event} */ event) => {
    event.preventDefault();
    location.hash = here(Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value) || null])));
  };
  const form = el("form", { class: "filters", submit: apply },
    el("select", { id: "severity", name: "severity", "aria-label": "Severity", change: apply }, ...levels.map(([value, label]) => el("option", { value, selected: value === severity }, label))),
    el("input", { id: "text", name: "text", type: "search", value: text, placeholder: "Search text", "aria-label": "Search text" }),
    el("input", { id: "author", name: "author", type: "search", value: author, placeholder: "Author", "aria-label": "Author" }),
    el("button", { id: "filter" }, "Filter"),
  );
  const sql = `SELECT * FROM audit_logs.observability_events WHERE ${conditions.filter(Boolean).join(" AND ")} ORDER BY occurred_at DESC LIMIT ${MOST_EVENTS}`;
  return [form, panel(`Log (the latest ${MOST_EVENTS} at most)`, async () => eventList(await query(sql)))];
}

export function resource() {
  const title = el("h1", {}, parameter("id"));
  const isLog = parameter("tab") === "log";
  async function summary() {
    const [row] = await query(`SELECT * FROM audit_logs.resource_health WHERE ${ofResource()}`);
    if (!row) return null;
    title.replaceChildren(row.resource_name || row.resource_id, badge(row.health) || "");
    return tiles([
      { label: "Last outcome", value: row.last_status, state: row.last_status },
      { label: "Last run", value: ago(row.last_run_at) },
      { label: "Last success", value: ago(row.last_success_at) },
      { label: "Failures in a row", value: count(row.failure_streak), state: row.failure_streak > 0 && "failing" },
    ]);
  }
  return [
    title,
    el("p", { class: "muted" }, `${parameter("type")}/${parameter("id")}`, parameter("destination") && ` in ${parameter("destination")}`),
    loading(summary),
    el("nav", { class: "tabs", "aria-label": "Resource" },
      el("a", { id: "runs-tab", href: here({ tab: null }), "aria-current": !isLog && "page" }, "Runs"),
      el("a", { id: "log-tab", href: here({ tab: "log" }), "aria-current": isLog && "page" }, "Log"),
    ),
    ...(isLog ? logTab() : runsTab()),
  ];
}
