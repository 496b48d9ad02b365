// Numbers, times and JSON, as people read them.

import { el } from "./dom.js";

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const RELATIVE = new Intl.RelativeTimeFormat("en", { numeric: "always", style: "short" });

/** @param {number | bigint | null} number */
export const count = (number) => (number == null ? "" : WHOLE.format(number));

/**
 * @param {number} number
 * @param {string} one
 */
export const counted = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

/** @param {number | bigint | null} length In milliseconds. */
export function duration(length) {
  if (length == null) return "";
  const milliseconds = Number(length);
  const seconds = Math.round(milliseconds / 1000);
  if (milliseconds > 0 && milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  if (seconds < 60) return `${seconds} s`;
  const and = (/** @type {number} */ rest, /** @type {string} */ unit) => (rest >= 1 ? ` ${Math.floor(rest)} ${unit}` : "");
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min${and(seconds % 60, "s")}`;
  if (seconds < 2 * 86_400) return `${Math.floor(seconds / 3600)} h${and((seconds % 3600) / 60, "min")}`;
  return `${count(Math.floor(seconds / 86_400))} d${and((seconds % 86_400) / 3600, "h")}`;
}

/** @param {string} instant */
const stamp = (instant) => instant.slice(0, 19).replace("T", " ");

/** @param {string | null} instant */
export const time = (instant) => instant && el("time", { datetime: instant, title: instant }, stamp(instant));

/** @param {string | null} instant It may be in the future. */
export function ago(instant) {
  if (!instant) return "never";
  const minutes = Math.round((Date.parse(instant) - Date.now()) / MINUTE);
  let text = RELATIVE.format(minutes, "minute");
  if (Math.abs(minutes) >= 90) text = RELATIVE.format(Math.round(minutes / 60), "hour");
  if (Math.abs(minutes) >= 2880) text = RELATIVE.format(Math.round(minutes / 1440), "day");
  return el("time", { datetime: instant, title: instant }, minutes === 0 ? "just now" : text);
}

/**
 * Such as "a, b and 3 more".
 * @param {(Node | string)[]} first
 * @param {number} total
 */
export function listed(first, total = first.length) {
  const parts = total > first.length ? [...first, `${count(total - first.length)} more`] : first;
  return parts.flatMap((part, at) => (at === 0 ? [part] : [at === parts.length - 1 ? " and " : ", ", part]));
}

const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|\{\}|\[\]|[{}[\],:]|[^\s"{}[\],:]+/g;

/**
 * Indents JSON by its tokens. Parsing it would round large numbers.
 * @param {string} json
 */
export function indented(json) {
  let [text, depth] = ["", 0];
  const line = () => `\n${"  ".repeat(depth)}`;
  for (const [token] of json.matchAll(JSON_TOKEN)) {
    if (token === "{" || token === "[") {
      depth += 1;
      text += token + line();
    } else if (token === "}" || token === "]") {
      depth -= 1;
      text += line() + token;
    } else if (token === ",") {
      text += `,${line()}`;
    } else {
      text += token === ":" ? ": " : token;
    }
  }
  return text;
}

/**
 * JSON as phrases such as `properties.columnName: email`.
 * @param {string | null} json
 * @param {string[]} shown Keys to leave out.
 */
export function phrases(json, shown = []) {
  if (json === null) return [];
  /** @type {(path: string, value: any) => string[]} */
  const flat = (path, value) => {
    if (shown.includes(path)) return [];
    // An edit that clears a value leaves one of these.
    if (value === null || (typeof value === "object" && Object.keys(value).length === 0)) return path ? [`${path}: ${JSON.stringify(value)}`] : [];
    if (typeof value !== "object") return [path ? `${path}: ${value}` : value];
    if (Array.isArray(value) && value.length > 0 && value.every((item) => typeof item === "string")) return flat(path, value.join(", "));
    return Object.entries(value).flatMap(([key, inner]) => flat(path ? `${path}.${key}` : key, inner));
  };
  // Numbers and flags become text first, so that none is rounded.
  return flat("", JSON.parse(json.replace(JSON_TOKEN, (token) => (/^[-\dtf]/.test(token) ? `"${token}"` : token))));
}
