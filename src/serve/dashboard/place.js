// Where the reader is. The page, its subject, the time range, the team and every table's state live in the URL.

/** @typedef {Record<string, string | null | undefined>} Values */

/** A change to one of these leads to another thing. Any other changes the view of the same one. */
const SUBJECT = ["type", "id", "destination", "environment", "run", "began", "at", "from", "event", "event_id", "q", "name"];
/** These stay in the address from page to page. */
const KEPT = ["range", "since", "until", "team", "env"];

export const pageName = () => location.hash.slice(2).split("?")[0];
const parameters = () => new URLSearchParams(location.hash.replace(/^[^?]*/, ""));

/** @param {string} name */
export const parameter = (name) => parameters().get(name);

export const subject = () => JSON.stringify([pageName(), ...SUBJECT.map(parameter)]);

/** The resource that the URL names. */
export const namedResource = () => ({
  resource_type: parameter("type"),
  resource_id: parameter("id"),
  destination_id: parameter("destination"),
  environment: parameter("environment"),
});

/** @param {Values} values Those without a value are left out. */
export const queryString = (values) =>
  String(new URLSearchParams(/** @type {string[][]} */ (Object.entries(values).filter(([, value]) => value != null))));

/**
 * The address of a page, keeping the time range, the team and the environment.
 * @param {string} page
 * @param {Values} values
 */
export function href(page, values = {}) {
  const given = queryString({ ...Object.fromEntries(KEPT.map((name) => [name, parameter(name)])), ...values });
  return given ? `#/${page}?${given}` : `#/${page}`;
}

/**
 * The address of this page with some values changed.
 * @param {Values} changes
 */
export const here = (changes) => href(pageName(), { ...Object.fromEntries(parameters()), ...changes });

/**
 * The same, for a change that gives every table other rows.
 * @param {Values} changes
 */
export function hereFromTheTop(changes) {
  const pages = [...parameters().keys()].filter((name) => /(^|\.)page$/.test(name));
  return here({ ...Object.fromEntries(pages.map((name) => [name, null])), ...changes });
}
