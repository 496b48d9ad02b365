// What a resource depends on and what waits on it, as a graph coloured by health. Dagre lays it out.

/** @import {Row} from "./api.js" */
import { query } from "./api.js";
import { HEALTH_FIELDS, RESOURCE_FIELDS, healthTable } from "./columns.js";
import { el, note, panel, svg } from "./dom.js";
import { count } from "./format.js";
import { resourceValues } from "./links.js";
import { href } from "./place.js";
import { all, any, is, isInPlaceOf, isResource } from "./sql.js";
import { table } from "./table.js";

/** @typedef {{from: string, to: string}} Edge */
/** @typedef {{key: string, distance: number, from: Step | null}} Step */

const MOST_NODES = 40;
const NODE = { width: 184, height: 46 };
const PADDING = 10;
const NAME_FONT = "600 13px";
const ruler = /** @type {CanvasRenderingContext2D} */ (el("canvas").getContext("2d"));

/** @param {Row} resource */
const keyOf = (resource) => JSON.stringify([resource.resource_type, resource.resource_id]);

/**
 * All that can be reached from `starts` in one direction, nearest first, each with the way there.
 * @param {string[]} starts
 * @param {Edge[]} edges
 */
function reach(starts, edges) {
  /** @type {Map<string, string[]>} */
  const next = new Map();
  for (const { from, to } of edges) {
    if (!next.has(from)) next.set(from, []);
    next.get(from)?.push(to);
  }
  /** @type {Map<string, Step>} */
  const found = new Map(starts.map((key) => [key, { key, distance: 0, from: null }]));
  // A Map's iterator also visits what is added on the way.
  for (const [key, step] of found) {
    for (const other of next.get(key) ?? []) if (!found.has(other)) found.set(other, { key: other, distance: step.distance + 1, from: step });
  }
  return [...found.values()];
}

/**
 * As many as can be shown: the most wanted first, each with what leads to it, and then the nearest.
 * @param {Step[]} reached
 * @param {(key: string) => number} rank The lower, the more wanted.
 */
function pick(reached, rank) {
  /** @type {Set<string>} */
  const picked = new Set();
  for (const last of reached.toSorted((a, b) => rank(a.key) - rank(b.key) || a.distance - b.distance)) {
    const way = [];
    for (let step = /** @type {Step | null} */ (last); step && !picked.has(step.key) && way.length <= MOST_NODES; step = step.from) way.push(step.key);
    if (picked.size + way.length <= MOST_NODES) for (const key of way) picked.add(key);
  }
  return picked;
}

/**
 * As much as fits in a node: a long name's two ends, or else its part from `from`.
 * @param {string} name
 * @param {string} font As the style sheet has it.
 */
function shortened(name, font, from = 0) {
  ruler.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  const fits = (/** @type {string} */ text) => ruler.measureText(text).width <= NODE.width - 2 * PADDING;
  if (fits(name)) return name;
  const letters = [...name];
  const middle = (/** @type {number} */ length) => `…${letters.slice(from, from + length).join("")}${from + length < letters.length ? "…" : ""}`;
  const ends = (/** @type {number} */ last) => `${letters.slice(0, 7).join("")}…${letters.slice(-last).join("")}`;
  const [cut, longest] = from > 0 ? [middle, letters.length - from] : [ends, letters.length - 8];
  let length = 1;
  while (length < longest && fits(cut(length + 1))) length += 1;
  return cut(length);
}

/**
 * A label for each name. Of those whose ends are the same, it is the part where they differ.
 * @param {string[]} names
 */
function labels(names) {
  const usual = names.map((name) => shortened(name, NAME_FONT));
  return names.map((name, at) => {
    const alike = names.filter((other, its) => other !== name && usual[its] === usual[at]).map((other) => [...other]);
    const shared = Math.max(0, ...alike.map((other) => [...name].findIndex((letter, position) => letter !== other[position])));
    return alike.length === 0 ? usual[at] : shortened(name, NAME_FONT, Math.max(shared - 6, 1));
  });
}

/** @param {Row} resource */
const nameOf = (resource) => resource.resource_name ?? resource.resource_id;

/** @param {{x: number, y: number, resource: Row, text: string, isCentre: boolean}} node */
function box({ x, y, resource, text, isCentre }) {
  const [name, health] = [nameOf(resource), resource.health ?? "no runs"];
  const attributes = {
    href: href("resource", resourceValues(resource)),
    "data-state": health,
    "aria-current": isCentre && "true",
    transform: `translate(${x - NODE.width / 2} ${y - NODE.height / 2})`,
  };
  return svg("a", attributes,
    svg("title", {}, `${resource.resource_type}/${name}, ${health}`),
    svg("rect", { ...NODE, rx: 8 }),
    svg("text", { x: PADDING, y: 19 }, text),
    svg("text", { x: PADDING, y: 36, class: "state" }, shortened(`${health} · ${resource.resource_type}`, "12px")),
  );
}

/**
 * @param {Map<string, Row>} nodes
 * @param {Edge[]} edges
 * @param {string} centre
 */
function graph(nodes, edges, centre) {
  const { dagre } = /** @type {any} */ (globalThis);
  const layout = new dagre.graphlib.Graph().setGraph({ rankdir: "LR", nodesep: 12, ranksep: 44, marginx: 16, marginy: 16 });
  const texts = labels([...nodes.values()].map(nameOf));
  [...nodes].forEach(([key, resource], at) => layout.setNode(key, { ...NODE, resource, text: texts[at], isCentre: key === centre }));
  for (const { from, to } of edges) if (nodes.has(from) && nodes.has(to)) layout.setEdge(from, to, {});
  dagre.layout(layout);

  const line = (/** @type {any} */ edge) => {
    const points = layout.edge(edge).points.map((/** @type {any} */ { x, y }) => `${x},${y}`);
    return svg("polyline", { points: points.join(" "), "marker-end": "url(#arrow)" });
  };
  const arrow = svg("marker", { id: "arrow", markerWidth: 7, markerHeight: 7, refX: 6, refY: 3, orient: "auto" }, svg("path", { d: "M0 0L6 3L0 6z" }));
  const { width, height } = layout.graph();
  const boxes = layout.nodes().map((/** @type {string} */ key) => layout.node(key)).sort((/** @type {any} */ a, /** @type {any} */ b) => a.x - b.x || a.y - b.y);
  const drawing = svg("svg", { width, height, role: "group", "aria-label": "From upstream to downstream" }, arrow, ...layout.edges().map(line), ...boxes.map(box));
  const frame = el("div", { id: "lineage", class: "scroll graph", tabindex: 0 }, drawing);
  // It can be scrolled to the resource only once it is on the page.
  const shown = new ResizeObserver(() => {
    if (frame.clientWidth === 0) return;
    shown.disconnect();
    const { x, y } = layout.node(centre);
    if (frame.scrollLeft + frame.scrollTop === 0) frame.scrollTo(x - frame.clientWidth / 2, y - frame.clientHeight / 2);
  });
  shown.observe(frame);
  return frame;
}

/** @param {Row} resource */
function neighbours(resource) {
  const { resource_type, resource_id } = resource;
  const side = (/** @type {string} */ near, /** @type {string} */ far) =>
    `SELECT '${far}' AS side, destination_id, environment, ${far}_type AS resource_type, ${far}_id AS resource_id FROM audit_logs.lineage
     WHERE ${all(is(`${near}_type`, resource_type), is(`${near}_id`, resource_id), isInPlaceOf(resource))}`;
  const spec = healthTable(() => `SELECT side, edge.destination_id, edge.environment, edge.resource_type, edge.resource_id,
      coalesce(resource_name, edge.resource_id) AS resource_name, ${HEALTH_FIELDS}
    FROM (${side("downstream", "upstream")} UNION ${side("upstream", "downstream")}) AS edge
    LEFT JOIN (SELECT * FROM audit_logs.resources WHERE ${isInPlaceOf(resource)}) AS state
    ON state.resource_type = edge.resource_type AND state.resource_id = edge.resource_id`);
  const columns = [{ title: "Side", sort: "side", show: (/** @type {Row} */ row) => row.side }, ...spec.columns];
  return table({ ...spec, fields: `side, ${spec.fields}`, columns, name: "neighbours", title: "Direct neighbours", size: 10, none: () => "None." });
}

/**
 * Nothing, if it has no lineage.
 * @param {Row} resource
 * @param {Row[]} affected These are shown before any others.
 */
export async function lineage(resource, affected = []) {
  const { destination_id, environment } = resource;
  const rows = await query(`SELECT DISTINCT upstream_type, upstream_id, downstream_type, downstream_id, is_test
    FROM audit_logs.lineage WHERE ${isInPlaceOf(resource)} ORDER BY 1, 2, 3, 4`);
  const edges = rows.map((row) => ({
    from: JSON.stringify([row.upstream_type, row.upstream_id]),
    to: JSON.stringify([row.downstream_type, row.downstream_id]),
    isTest: row.is_test,
  }));
  const centre = keyOf(resource);
  // What waits on a table also waits on its test.
  const tested = edges.filter(({ to, isTest }) => isTest && to === centre).map(({ from }) => from);
  const reached = [...reach([centre], edges.map(({ from, to }) => ({ from: to, to: from }))), ...reach([centre, ...tested], edges)];
  const total = new Set(reached.map(({ key }) => key)).size;
  if (total === 1) return null;
  const troubled = total <= MOST_NODES ? [] : await query(`SELECT resource_type, resource_id FROM audit_logs.resource_health
    WHERE ${isInPlaceOf(resource)} AND health NOT IN ('healthy', 'running', 'retired')`);
  const wanted = [[centre, ...tested], affected.map(keyOf), troubled.map(keyOf)].map((keys) => new Set(keys));
  const rank = (/** @type {string} */ key) => wanted.findIndex((keys) => keys.has(key)) + 1 || wanted.length + 1;

  /** @type {Map<string, Row>} */
  const nodes = new Map();
  for (const key of pick(reached, rank)) {
    const [resource_type, resource_id] = JSON.parse(key);
    nodes.set(key, { resource_type, resource_id, destination_id, environment });
  }
  const known = await query(`SELECT ${RESOURCE_FIELDS}, health FROM audit_logs.resource_health WHERE ${any(...[...nodes.values()].map(isResource))}`);
  for (const row of known) nodes.set(keyOf(row), row);
  const isCut = total > nodes.size;
  const cut = isCut && note(`${nodes.size} of ${count(total)}: those in trouble, and then the nearest. Open one to see past it.`);
  return el("div", {}, panel("Lineage", graph(nodes, edges, centre), cut), isCut && neighbours(resource));
}
