// Links to the things that a row names.

/** @import {Row} from "./api.js" */
/** @import {Child} from "./dom.js" */
import { el } from "./dom.js";
import { href } from "./place.js";

/** @param {Row} row */
export const resourceValues = (row) => ({ type: row.resource_type, id: row.resource_id, destination: row.destination_id, environment: row.environment });

/** @param {Row} row */
export function resourceLink(row) {
  const name = row.resource_name || row.resource_id;
  if (row.resource_type === "incident") return incidentLink({ ...row, incident_id: row.resource_id }, name);
  return row.resource_id && el("a", { class: "clamped", href: href("resource", resourceValues(row)), title: name }, name);
}

/**
 * An id can return as another run, and some runs have none, so the link holds a time too.
 * @param {Row} row A run, or one of its events.
 * @param {string} [text]
 */
export function runLink(row, text = row.run_id ?? "(no id)") {
  const time = row.first_event_at ? { began: row.first_event_at } : { at: row.occurred_at };
  return el("a", { class: "clamped", href: href("run", { ...resourceValues(row), run: row.run_id, ...time }), title: row.run_id }, text);
}

/**
 * @param {Row} event
 * @param {Child} text
 */
export function eventLink(event, text) {
  const values = { at: event.occurred_at, event: event.event_type, ...resourceValues(event), event_id: event.event_id };
  return el("a", { href: href("event", values) }, text);
}

/**
 * @param {Row} row
 * @param {string} text
 */
export const incidentLink = (row, text) =>
  el("a", { class: "clamped", href: href("incident", { id: row.incident_id, destination: row.destination_id }), title: text }, text);

/** @param {Row} row Of `datasets`. */
export const tableLink = (row) =>
  el("a", { class: "clamped", href: href("table", { name: row.dataset, destination: row.destination_id, environment: row.environment }) }, row.dataset);

/**
 * A run's page in its own tool. An event chose the address, so only the web's schemes make a link.
 * @param {string | null} address
 */
export function toolLink(address) {
  const url = address !== null && URL.canParse(address) ? new URL(address) : null;
  if (!url || !["http:", "https:"].includes(url.protocol)) return null;
  return el("a", { class: "button", href: url.href, target: "_blank", rel: "noopener noreferrer" }, `Open in ${url.host}`);
}
