// One run: its error, the runs around it and inside it, and its events.

/** @import {Row} from "../api.js" */
import { query } from "../api.js";
import { eventTable, placeOf, statesOf } from "../columns.js";
import { el, explained, heading, ifAny, loading, note, panel, tiles } from "../dom.js";
import { family, near } from "../family.js";
import { count, duration, time } from "../format.js";
import { resourceLink, toolLink } from "../links.js";
import { namedResource, parameter } from "../place.js";
import { all, any, is, isResourceInAnyEnvironment, literal, mayBeIn } from "../sql.js";
import { table } from "../table.js";

/** The run's id and resource. An OpenLineage job can change its name on the way. */
function hasNamedId() {
  const [resource, id] = [namedResource(), parameter("run")];
  const isRenamed = id !== null && all("source = 'openlineage'", is("destination_id", resource.destination_id));
  return all(is("run_id", id), any(isResourceInAnyEnvironment(resource), isRenamed));
}

/** With no time in the URL, it is the latest of that id. An event may not name its run's environment, so the URL's is only preferred. */
async function namedRun() {
  const [began, at] = [parameter("began"), parameter("at") ?? parameter("from")];
  const isThen = all(
    began && `first_event_at = ${literal(began)}`,
    at && `first_event_at <= ${literal(at)} AND last_event_at >= ${literal(at)}`,
  );
  const [run] = await query(`SELECT *, error_cause(error_message) AS cause
    FROM (SELECT * FROM audit_logs.runs WHERE ${all(hasNamedId(), isThen)}
      ORDER BY CASE WHEN ${is("environment", parameter("environment"))} THEN 0 ELSE 1 END, first_event_at DESC LIMIT 1)`);
  return /** @type {Row | undefined} */ (run);
}

/** @param {Row | undefined} run */
function summary(run) {
  const title = parameter("run") === null ? `A run of ${run?.resource_name ?? parameter("id")}` : `Run ${parameter("run")}`;
  if (!run) return [heading(title), note("No start, heartbeat or outcome of such a run is known.")];
  const attempt = run.attempt > 1 && `Attempt ${run.attempt}`;
  const rejected = run.rejected_rows > 0 && `${count(run.rejected_rows)} rejected`;
  return [
    heading(title, statesOf(run), toolLink(run.url)),
    tiles([
      { label: "Resource", value: resourceLink(run), detail: placeOf(run) },
      { label: run.started_at ? "Started" : "First seen", value: time(run.started_at ?? run.first_event_at), detail: attempt },
      { label: "Duration", value: duration(run.duration_ms), detail: run.ended_at && el("span", {}, "Ended ", time(run.ended_at)) },
      ...(run.period_start ? [{ label: "For the period from", value: time(run.period_start) }] : []),
      { label: "Rows", value: count(run.row_count), detail: rejected },
    ]),
    run.error_message && panel("Error", explained(run.error_message, run.cause)),
  ];
}

/** @param {Row | undefined} run */
function events(run) {
  const [at, hasId] = [parameter("at"), hasNamedId()];
  if (!run) return all(hasId, parameter("run") === null && "false", at && near("occurred_at", at, at));
  const [first, last] = [literal(run.first_event_at), literal(run.last_event_at)];
  // Without ids, a retry can start at the instant that a failure ends. That outcome and that start are the neighbours'.
  const isOfNeighbour = any(`occurred_at = ${first} AND status IS NOT NULL`, `occurred_at = ${last} AND event_type = 'run.started'`);
  return all(hasId, mayBeIn(run.environment), `occurred_at BETWEEN ${first} AND ${last}`, run.run_id === null && first !== last && `NOT (${isOfNeighbour})`);
}

export function run() {
  const found = namedRun();
  // The summary reports a failure to find it.
  const part = (/** @type {(run: Row | undefined) => Node | Promise<Node | null> | undefined} */ draw) => ifAny(() => found.then(draw, () => null));
  const timeline = (/** @type {Row | undefined} */ row) =>
    table({ ...eventTable(() => events(row)), order: "occurred_at", name: "timeline", title: "Timeline", none: () => "No events." });
  return [loading(() => found.then(summary)), part((row) => row && family(row)), part(timeline)];
}
