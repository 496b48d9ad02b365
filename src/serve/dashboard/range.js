// The one time range: a length up to now, or from and to.

import { now } from "./api.js";
import { el, picker } from "./dom.js";
import { DAY } from "./format.js";
import { hereFromTheTop, pageName, parameter, subject } from "./place.js";
import { all, instant, storable } from "./sql.js";

/** @type {Map<string, {label: string, days?: number}>} */
const RANGES = new Map([
  ["24h", { label: "Last 24 hours", days: 1 }],
  ["7d", { label: "Last 7 days", days: 7 }],
  ["30d", { label: "Last 30 days", days: 30 }],
  ["90d", { label: "Last 90 days", days: 90 }],
  ["1y", { label: "Last year", days: 365 }],
  ["all", { label: "All time" }],
  ["custom", { label: "From and to…" }],
]);
/** What is looked for, or rare, is not hidden for being old. */
const OF_ALL_TIME = ["search", "incidents"];
/** @type {string | null} */
let longQuiet = null;

/**
 * A page whose subject has done nothing in the usual range opens on all time.
 * @param {string | null | undefined} lastActive
 */
export function openOn(lastActive) {
  longQuiet = lastActive && Date.parse(lastActive) < now() - 7 * DAY ? subject() : null;
}

function rangeName() {
  if (parameter("since") || parameter("until")) return "custom";
  const name = parameter("range") ?? "";
  if (RANGES.has(name)) return name;
  return OF_ALL_TIME.includes(pageName()) || longQuiet === subject() ? "all" : "7d";
}

/** @param {number} milliseconds */
const toMinute = (milliseconds) => new Date(milliseconds).toISOString().slice(0, 16);

/**
 * NaN if it is no time. A date alone is its midnight.
 * @param {string} name
 */
function bound(name) {
  const text = parameter(name);
  if (!text) return null;
  const [, date, clock = "T00:00"] = /^(\d{4}-\d\d-\d\d)(T\d\d:\d\d(?::\d\d)?)?Z?$/.exec(text) ?? [];
  const milliseconds = Date.parse(`${date}${clock}Z`);
  // Browsers read 30 February as a day in March.
  return Number.isFinite(milliseconds) && toMinute(milliseconds).startsWith(date) ? milliseconds : NaN;
}

/** The range in milliseconds, without its end. Null is no bound. It throws if the URL's range is none. */
export function range() {
  const days = RANGES.get(rangeName())?.days;
  if (days) return { since: now() - days * DAY, until: null };
  const [since, until] = [bound("since"), bound("until")];
  if (Number.isNaN(since) || Number.isNaN(until)) throw new Error("The time range needs times such as 2026-03-01T06:00, in UTC.");
  if (since !== null && until !== null && since >= until) throw new Error("The time range must end after it begins.");
  const within = (/** @type {number | null} */ at) => (at === null ? null : Date.parse(storable(at)));
  return { since: within(since), until: within(until) };
}

/** @param {string} column */
export function inRange(column) {
  const { since, until } = range();
  return all(since !== null && `${column} >= ${instant(since)}`, until !== null && `${column} < ${instant(until)}`);
}

function bounds() {
  const field = (/** @type {string} */ id) => {
    const value = bound(id);
    return el("input", { id, type: "datetime-local", max: "9999-12-31T23:59", value: value !== null && !Number.isNaN(value) && toMinute(value) });
  };
  const [since, until] = [field("since"), field("until")];
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    location.hash = hereFromTheTop({ range: "custom", since: since.value || null, until: until.value || null });
  };
  const apply = el("button", { id: "apply-range" }, "Apply");
  return el("form", { class: "filters", submit }, el("label", {}, "From", since), el("label", {}, "To", until), apply);
}

export function rangePicker() {
  const shown = rangeName();
  const change = (/** @type {string} */ name) => {
    const since = name === "custom" ? toMinute(now() - (RANGES.get(shown)?.days ?? 7) * DAY) : null;
    location.hash = hereFromTheTop({ range: name, since, until: null });
  };
  const options = [...RANGES].map(([value, { label }]) => [value, label]);
  return el("div", { class: "filters" }, picker({ id: "range", "aria-label": "Time range" }, options, shown, change), shown === "custom" && bounds());
}
