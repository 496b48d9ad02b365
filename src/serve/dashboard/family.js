// What a run ran inside, its other attempts, and what ran inside it, on one time axis.

/** @import {Row} from "./api.js" */
/** @import {Column} from "./table.js" */
import { now, query } from "./api.js";
import { REACH, RESOURCE, RUN, RUN_FIELDS, stateOf } from "./columns.js";
import { el, note, svg } from "./dom.js";
import { count, duration, time } from "./format.js";
import { all, instant, is, isResource, literal } from "./sql.js";
import { listing } from "./table.js";

const MOST_GENERATIONS = 8;
const MOST_RUNS = 2000;

/**
 * @param {string} column
 * @param {string} first
 * @param {string} last
 */
export const near = (column, first, last) => `${column} BETWEEN ${instant(Date.parse(first) - REACH)} AND ${instant(Date.parse(last) + REACH)}`;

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

/** @param {Row} run */
const identity = (run) => JSON.stringify([run.resource_type, run.resource_id, run.environment, run.run_id, run.first_event_at]);

/**
 * @param {string} condition
 * @returns {Promise<Row[]>}
 */
const runsWhere = (condition) =>
  query(`SELECT ${RUN_FIELDS}, parent_run_id, attempt, source, last_seen_at FROM audit_logs.runs WHERE ${condition}
    ORDER BY coalesce(started_at, first_event_at), run_id LIMIT ${MOST_RUNS + 1}`);

/**
 * Of the runs that have the id of a run's parent, those that hold it. One in its own environment comes first.
 * @param {Row} run
 * @param {Row[]} withThatId
 */
function parentsAmong(run, withThatId) {
  const own = withThatId.filter((other) => other.environment === run.environment);
  return own.length > 0 ? own : withThatId;
}

/**
 * The outermost first.
 * @param {Row} run
 * @param {string} isAround
 */
async function ancestors(run, isAround) {
  const [found, seen] = [/** @type {Row[]} */ ([]), new Set([run.run_id])];
  for (let inner = run; inner?.parent_run_id && !seen.has(inner.parent_run_id) && seen.size <= MOST_GENERATIONS; ) {
    seen.add(inner.parent_run_id);
    const parents = parentsAmong(inner, await runsWhere(all(isAround, is("run_id", inner.parent_run_id))));
    inner = parents.findLast((parent) => Date.parse(parent.first_event_at) <= Date.parse(inner.first_event_at)) ?? parents[0];
    if (inner) found.unshift(inner);
  }
  return found;
}

/**
 * The children of the run and of each run inside it, by their parents' identities.
 * @param {Row} run
 * @param {string} isAround
 */
async function descendants(run, isAround) {
  /** @type {Map<string, Row[]>} */
  const children = new Map([[identity(run), []]]);
  let [generation, depth] = [[run], 0];
  while (depth++ < MOST_GENERATIONS && children.size <= MOST_RUNS) {
    const ids = [...new Set(generation.flatMap((parent) => parent.run_id ?? []))].map(literal);
    if (ids.length === 0) break;
    generation = (await runsWhere(all(isAround, `parent_run_id IN (${ids})`))).filter((child) => !children.has(identity(child)));
    const holders = generation.length > 0 ? await runsWhere(all(isAround, `run_id IN (${[...new Set(generation.map((child) => literal(child.parent_run_id)))]})`)) : [];
    generation = generation.filter((child) => {
      const parents = parentsAmong(child, holders.filter((holder) => holder.run_id === child.parent_run_id));
      const siblings = parents.map((parent) => children.get(identity(parent))).find(Boolean);
      return siblings?.push(child) && children.set(identity(child), []);
    });
  }
  return children;
}

/** @param {Row[]} rows */
function axis(rows) {
  const from = (/** @type {Row} */ run) => Date.parse(run.started_at ?? run.first_event_at);
  const to = (/** @type {Row} */ run) => Math.max(Date.parse(run.ended_at ?? run.last_seen_at), run.ended_at || run.closes_at ? -Infinity : now());
  const [start, end] = [Math.min(...rows.map(from)), Math.max(...rows.map(to))];
  const percent = (/** @type {number} */ length) => (99 * length) / (end - start || 1);
  return /** @type {Column} */ ({
    title: "Time",
    kind: "wide",
    head: () => el("div", { class: "axis" }, time(new Date(start).toISOString()), el("span", {}, `+${duration(end - start)}`)),
    show(run) {
      const bar = svg("rect", { x: `${percent(from(run) - start)}%`, width: `${Math.max(percent(to(run) - from(run)), 0) + 1}%`, height: 14, rx: 3 });
      const label = `From +${duration(from(run) - start)} to +${duration(to(run) - start)}`;
      return svg("svg", { class: "span", "data-state": stateOf(run), role: "img", "aria-label": label }, bar);
    },
  });
}

/**
 * Nothing, if it stands alone.
 * @param {Row} run
 */
export async function family(run) {
  const isNear = near("first_event_at", run.first_event_at, run.last_event_at);
  const isAround = all(isNear, is("destination_id", run.destination_id));
  const [outer, tries, children] = await Promise.all([
    ancestors(run, isAround),
    attempts(run, isNear).then((isAttempt) => runsWhere(all(isAround, isAttempt))),
    descendants(run, isAround),
  ]);
  /** @type {(parent: Row, depth: number) => Row[]} */
  const inside = (parent, depth) =>
    (children.get(identity(parent)) ?? []).flatMap((child) => [{ ...child, depth, relation: parent === run ? "Inside it" : "Further in" }, ...inside(child, depth + 1)]);
  const rows = [
    ...outer.map((parent, depth) => ({ ...parent, depth, relation: depth === outer.length - 1 ? "Around it" : "Further out" })),
    ...tries.flatMap((one) => {
      const [depth, attempt] = [outer.length, `Attempt ${one.attempt}`];
      // A sibling is, for example, another shard of a mapped task.
      if (identity(one) !== identity(run)) return [{ ...one, depth, relation: one.attempt === run.attempt ? "Sibling" : attempt }];
      return [{ ...one, depth, relation: el("strong", {}, one.attempt > 1 || one.retried ? `${attempt}, this run` : "This run") }, ...inside(run, depth + 1)];
    }),
  ];
  if (rows.length < 2) return null;
  const [status, id, , length] = RUN.map((column) => ({ ...column, sort: undefined }));
  /** @type {Column[]} */
  const columns = [
    { title: "Relation", show: (row) => el("div", { class: "nested", "data-depth": Math.min(row.depth, 5) }, row.relation, el("small", {}, row.source)) },
    status,
    { ...RESOURCE, sort: undefined },
    id,
    length,
    axis(rows),
  ];
  const below = (children.size > MOST_RUNS || tries.length > MOST_RUNS) && note(`Only about ${count(MOST_RUNS)} are shown. Open one to see what ran inside that.`);
  return listing({ name: "family", title: "Runs around it and inside it", columns }, rows, { below });
}
