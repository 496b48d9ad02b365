// Where the reader is. The page, time range and filters all live in the URL, so any view can be shared.

/** @import {Row} from "./dom.js" */
import { is } from "./api.js";
import { el } from "./dom.js";

/** @type {Record<string, {label: string, hours: number}>} */
export const RANGES = {
  "24h": { label: "Last 24 hours", hours: 24 },
  "7d": { label: "Last 7 days", hours: 168 },
  "30d": { label: "Last 30 days", hours: 720 },
  "90d": { label: "Last 90 days", hours: 2160 },
  "1y": { label: "Last year", hours: 8760 },
};

export const pageName = () => location.hash.slice(2).split("?")[0];
const parameters = () => new URLSearchParams(location.hash.split("?")[1]);

/** @param {string} name */
export const parameter = (name) => parameters().get(name);

export function rangeName() {
  const name = parameter("range") ?? "";
  return Object.hasOwn(RANGES, name) ? name : "7d";
}

/** @param {string} column */
export const inRange = (column) => `${column} >= now() - INTERVAL '${RANGES[rangeName()].hours}' HOUR`;

/**
 * The address of a page, keeping the time range.
 * @param {string} page
 * @param {Record<string, string | null>} values
 */
export function href(page, values = {}) {
  const given = Object.entries({ range: parameter("range"), ...values }).filter(([, value]) => value != null);
  return `#/${page}${given.length ? "?" : ""}${new URLSearchParams(/** @type {string[][]} */ (given))}`;
}

/**
 * The address of this page with some values changed.
 * @param {Record<string, string | null>} changes
 */
export const here = (changes) => href(pageName(), { ...Object.fromEntries(parameters()), ...changes });

/** @param {Row} row */
const resourceOf = (row) => ({ type: row.resource_type, id: row.resource_id, destination: row.destination_id });

/** The condition for the resource that the URL names. */
export const ofResource = () =>
  [is("resource_type", parameter("type")), is("resource_id", parameter("id")), is("destination_id", parameter("destination"))].join(" AND ");

/** @param {Row} row */
export const resourceLink = (row) => row.resource_id && el("a", { href: href("resource", resourceOf(row)) }, row.resource_name || row.resource_id);

/**
 * A run without an id is found by its times.
 * @param {Row} run
 * @param {string} [text]
 */
export function runLink(run, text) {
  const times = { from: run.started_at ?? run.ended_at, to: run.ended_at ?? run.last_seen_at };
  const address = href("run", { ...resourceOf(run), ...(run.run_id ? { run: run.run_id } : times) });
  return el("a", { href: address }, text ?? run.run_id ?? "(no id)");
}
