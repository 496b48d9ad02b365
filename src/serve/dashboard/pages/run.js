// One run: its error, its parent, attempts and children on a time axis, and its events.

/** @import {Row} from "../api.js" */
/** @import {Column} from "../table.js" */
import { now, query } from "../api.js";
import { REACH, RESOURCE, RUN, RUN_FIELDS, eventTable, placeOf, stateOf, statesOf } from "../columns.js";
import { el, explained, heading, loading, note, panel, svg, tiles } from "../dom.js";
import { count, duration, time } from "../format.js";
import { resourceLink, toolLink } from "../links.js";
import { namedResource, parameter } from "../place.js";
import { all, any, instant, is, isResource, isResourceInAnyEnvironment, literal, mayBeIn } from "../sql.js";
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

/**
 * @param {string} column
 * @param {string} first
 * @param {string} last
 */
const near = (column, first, last) => `${column} BETWEEN ${instant(Date.parse(first) - REACH)} AND ${instant(Date.parse(last) + REACH)}`;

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

/**
 * The condition for its attempts: the runs of its resource under its parent, or without one, those that retry each other.
 * @param {Row} run
 * @param {string} isNear
 */
async function attempts(run, isNear) {
  const isOwn = all(isResource(run), is("parent_run_id", run.parent_run_id));
  if (run.parent_run_id !== null) return isOwn;
  const [{ first, last }] = await query(`WITH marked AS (
      SELECT first_event_at, CASE WHEN attempt > 1 OR lag(retried) OVER (ORDER BY first_event_at) THEN 0 ELSE 1 END AS is_first
      FROM audit_logs.runs WHERE ${all(isOwn, isNear)})
    SELECT max(first_event_at) FILTER (WHERE first_event_at <= ${literal(run.first_event_at)}) AS first,
           min(first_event_at) FILTER (WHERE first_event_at > ${literal(run.first_event_at)}) AS last FROM marked WHERE is_first = 1`);
  return all(isOwn, first && `first_event_at >= ${literal(first)}`, last && `first_event_at < ${literal(last)}`);
}

/** @type {Column} */
const AXIS = {
  title: "Time",
  kind: "wide",
  head: (row) => el("div", { class: "axis" }, time(row.axis_start), el("span", {}, `+${duration(Date.parse(row.axis_end) - Date.parse(row.axis_start))}`)),
  show(row) {
    const [start, end, from, to] = [row.axis_start, row.axis_end, row.bar_start, row.bar_end].map(Date.parse);
    const percent = (/** @type {number} */ length) => (99 * length) / (end - start || 1);
    const bar = svg("rect", { x: `${percent(from - start)}%`, width: `${percent(to - from) + 1}%`, height: 14, rx: 3 });
    return svg("svg", { class: "span", "data-state": stateOf(row), role: "img", "aria-label": `From +${duration(from - start)} to +${duration(to - start)}` }, bar);
  },
};

/**
 * The environments that have a run with this id.
 * @param {string | null} id
 * @param {string} isAround
 */
async function environmentsWith(id, isAround) {
  if (id === null) return [];
  const rows = await query(`SELECT DISTINCT environment FROM audit_logs.runs WHERE ${all(isAround, is("run_id", id))} ORDER BY 1`);
  return rows.map((row) => row.environment);
}

/**
 * Nothing, if it stands alone.
 * @param {Row} run
 */
async function family(run) {
  const isNear = near("first_event_at", run.first_event_at, run.last_event_at);
  const isAround = all(isNear, is("destination_id", run.destination_id));
  const [ofParent, ofId] = await Promise.all([run.parent_run_id, run.run_id].map((id) => environmentsWith(id, isAround)));
  // A run can hold runs of another environment, but one in their own with the same id comes first.
  const isParent = run.parent_run_id !== null && all(is("run_id", run.parent_run_id), ofParent.includes(run.environment) && is("environment", run.environment));
  const hasOwnParent = any(...ofId.filter((name) => name !== run.environment).map((name) => is("environment", name)));
  const isChild = run.run_id !== null && all(is("parent_run_id", run.run_id), `(${hasOwnParent}) IS NOT TRUE`);
  const isItself = all(isResource(run), is("run_id", run.run_id), `first_event_at = ${literal(run.first_event_at)}`);
  const isAttempt = await attempts(run, isNear);
  const relatives = `SELECT *, CASE WHEN ${isAttempt} THEN 2 WHEN ${isParent || "false"} THEN 1 ELSE 3 END AS generation, ${isItself} AS is_itself,
      coalesce(started_at, first_event_at) AS bar_start,
      coalesce(ended_at, CASE WHEN closes_at IS NULL THEN greatest(last_seen_at, ${instant(now())}) ELSE last_seen_at END) AS bar_end
    FROM audit_logs.runs WHERE ${all(isAround, any(isParent, isChild, isAttempt))}`;
  const [{ total }] = await query(`SELECT count(*) AS total FROM (${relatives})`);
  if (total < 2) return null;
  const relation = (/** @type {Row} */ row) => {
    const name = ["Parent", `Attempt ${row.attempt}`, "Child"][row.generation - 1];
    if (row.is_itself) return el("strong", {}, row.attempt > 1 || row.retried ? `${name}, this run` : "This run");
    // Such as another shard of a mapped task.
    return row.generation === 2 && row.attempt === run.attempt ? "Sibling" : name;
  };
  const [status, id, , length] = RUN;
  return table({
    name: "family",
    title: "Parent, attempts and children",
    rows: () => `SELECT *, min(bar_start) OVER () AS axis_start, max(bar_end) OVER () AS axis_end FROM (${relatives})`,
    fields: `${RUN_FIELDS}, generation, attempt, is_itself, bar_start, bar_end, axis_start, axis_end`,
    order: "generation, bar_start",
    columns: [{ title: "Relation", sort: "generation", show: relation }, status, RESOURCE, id, length, AXIS],
    none: () => "None.",
  });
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
  const part = (/** @type {(run: Row | undefined) => Node | Promise<Node | null> | undefined} */ draw) => loading(() => found.then(draw, () => null));
  const timeline = (/** @type {Row | undefined} */ row) =>
    table({ ...eventTable(() => events(row)), order: "occurred_at", name: "timeline", title: "Timeline", none: () => "No events." });
  return [loading(() => found.then(summary)), part((row) => row && family(row)), part(timeline)];
}
