// What a resource depends on and what waits on it, as a graph coloured by health. Dagre lays it out.

/** @import {Row} from "./api.js" */
import { query } from "./api.js";
import { RESOURCE_FIELDS, healthTable } from "./columns.js";
import { el, note, panel, svg } from "./dom.js";
import { count } from "./format.js";
import { resourceValues } from "./links.js";
import { href } from "./place.js";
import { all, any, is, isInPlaceOf, isResource } from "./sql.js";
import { table } from "./table.js";

/** @typedef {{from: string, to: string}} Edge */

const MOST_NODES = 40;
const NODE = { width: 184, height: 46 };
const PADDING = 10;
const ruler = /** @type {CanvasRenderingContext2D} */ (el("canvas").getContext("2d"));

/** @param {Row} resource */
const keyOf = (resource) => JSON.stringify([resource.resource_type, resource.resource_id]);

/**
 * All that can be reached from `start` in one direction, with how many edges away each is.
 * @param {string} start
 * @param {Edge[]} edges
 */
function distances(start, edges) {
  /** @type {Map<string, string[]>} */
  const next = new Map();
  for (const { from, to } of edges) {
    if (!next.has(from)) next.set(from, []);
    next.get(from)?.push(to);
  }
  const found = new Map([[start, 0]]);
  // A Map's iterator also visits what is added on the way.
  for (const [node, distance] of found) {
    for (const other of next.get(node) ?? []) if (!found.has(other)) found.set(other, distance + 1);
  }
  return found;
}

/**
 * As much as fits in a node. The ends of a long name tell it from its neighbours better than its middle.
 * @param {string} name
 * @param {string} font As the style sheet has it.
 */
function shortened(name, font) {
  ruler.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  const fits = (/** @type {string} */ text) => ruler.measureText(text).width <= NODE.width - 2 * PADDING;
  if (fits(name)) return name;
  const letters = [...name];
  const ends = (/** @type {number} */ last) => `${letters.slice(0, 7).join("")}…${letters.slice(-last).join("")}`;
  let last = 1;
  while (last + 8 < letters.length && fits(ends(last + 1))) last += 1;
  return ends(last);
}

/** @param {{x: number, y: number, resource: Row, isCentre: boolean}} node */
function box({ x, y, resource, isCentre }) {
  const [name, health] = [resource.resource_name ?? resource.resource_id, resource.health ?? "no runs"];
  const attributes = {
    href: href("resource", resourceValues(resource)),
    "data-state": health,
    "aria-current": isCentre && "true",
    transform: `translate(${x - NODE.width / 2} ${y - NODE.height / 2})`,
  };
  return svg("a", attributes,
    svg("title", {}, `${resource.resource_type}/${name}, ${health}`),
    svg("rect", { ...NODE, rx: 8 }),
    svg("text", { x: PADDING, y: 19 }, shortened(name, "600 13px")),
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
  for (const [key, resource] of nodes) layout.setNode(key, { ...NODE, resource, isCentre: key === centre });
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
      coalesce(resource_name, edge.resource_id) AS resource_name, health, failure_streak, last_error, last_success_at
    FROM (${side("downstream", "upstream")} UNION ${side("upstream", "downstream")}) AS edge
    LEFT JOIN (SELECT * FROM audit_logs.resource_health WHERE ${isInPlaceOf(resource)}) AS state
    ON state.resource_type = edge.resource_type AND state.resource_id = edge.resource_id`);
  const columns = [{ title: "Side", sort: "side", show: (/** @type {Row} */ row) => row.side }, ...spec.columns];
  return table({ ...spec, fields: `side, ${spec.fields}`, columns, name: "neighbours", title: "Direct neighbours", size: 10, none: () => "None." });
}

/**
 * Nothing, if it has no lineage.
 * @param {Row} resource
 */
export async function lineage(resource) {
  const { destination_id, environment } = resource;
  const rows = await query(`SELECT DISTINCT upstream_type, upstream_id, downstream_type, downstream_id
    FROM audit_logs.lineage WHERE ${isInPlaceOf(resource)} ORDER BY 1, 2, 3, 4`);
  const edges = rows.map((row) => ({
    from: JSON.stringify([row.upstream_type, row.upstream_id]),
    to: JSON.stringify([row.downstream_type, row.downstream_id]),
  }));
  const centre = keyOf(resource);
  const reached = [...distances(centre, edges.map(({ from, to }) => ({ from: to, to: from }))), ...distances(centre, edges)];
  if (reached.every(([key]) => key === centre)) return null;
  // Of those equally near, the ones in trouble must not be the ones left out.
  const troubled = reached.length <= MOST_NODES ? [] : await query(`SELECT resource_type, resource_id FROM audit_logs.resource_health
    WHERE ${isInPlaceOf(resource)} AND health NOT IN ('healthy', 'running', 'retired')`);
  const keys = new Set(troubled.map(keyOf));
  reached.sort(([a, toA], [b, toB]) => toA - toB || Number(keys.has(b)) - Number(keys.has(a)));
  const nearestFirst = [...new Set(reached.map(([key]) => key))];

  /** @type {Map<string, Row>} */
  const nodes = new Map();
  for (const key of nearestFirst.slice(0, MOST_NODES)) {
    const [resource_type, resource_id] = JSON.parse(key);
    nodes.set(key, { resource_type, resource_id, destination_id, environment });
  }
  const known = await query(`SELECT ${RESOURCE_FIELDS}, health FROM audit_logs.resource_health WHERE ${any(...[...nodes.values()].map(isResource))}`);
  for (const row of known) nodes.set(keyOf(row), row);
  const isCut = nearestFirst.length > MOST_NODES;
  const cut = isCut && note(`The nearest ${MOST_NODES} of ${count(nearestFirst.length)}. Open one to see past it.`);
  return el("div", {}, panel("Lineage", graph(nodes, edges, centre), cut), isCut && neighbours(resource));
}
