// Pieces of SQL. Whatever comes from the URL or from an event enters a query through `literal`.

/** @import {Row} from "./api.js" */

/** @param {string} text */
export const literal = (text) => `'${text.replaceAll("'", "''")}'`;

/** No event is outside these years. */
const [FIRST, LAST] = [Date.UTC(1900, 0), Date.UTC(2262, 0)];
const MOST_WORDS = 12;
/** Names a resource, whatever its environment. */
export const KEY = "concat(destination_id, '/', resource_type, '/', resource_id)";

/** @param {number} milliseconds */
export const storable = (milliseconds) => new Date(Math.min(Math.max(milliseconds, FIRST), LAST)).toISOString();

/** @param {number} milliseconds */
export const instant = (milliseconds) => literal(storable(milliseconds));

/**
 * A column that has this value, or is NULL if there is none.
 * @param {string} column
 * @param {string | null} value
 */
export const is = (column, value) => (value === null ? `${column} IS NULL` : `${column} = ${literal(value)}`);

/** @param {(string | false | null | undefined)[]} conditions Those that are not text are left out. */
export const all = (...conditions) => conditions.filter(Boolean).map((condition) => `(${condition})`).join(" AND ") || "true";

/** @param {(string | false | null | undefined)[]} conditions */
export const any = (...conditions) => conditions.filter(Boolean).map((condition) => `(${condition})`).join(" OR ") || "false";

/** @param {Row} resource */
export const isResourceInAnyEnvironment = ({ resource_type, resource_id, destination_id }) =>
  all(is("resource_type", resource_type), is("resource_id", resource_id), is("destination_id", destination_id));

/** @param {Row} resource */
export const isResource = (resource) => all(isResourceInAnyEnvironment(resource), is("environment", resource.environment));

/**
 * The rows that share this one's destination and environment.
 * @param {Row} row
 */
export const isInPlaceOf = ({ destination_id, environment }) => all(is("destination_id", destination_id), is("environment", environment));

/** A start or an outcome that names none is production's, unless dbt's target or schema says otherwise. */
export const MAY_NAME_NO_ENVIRONMENT = "source = 'dbt' OR (status IS NULL AND event_type <> 'run.started')";

/**
 * The events that are not known to be of another environment.
 * @param {string | null} environment
 */
export function mayBeIn(environment) {
  const named = "environment_of(attributes)";
  return any(is(named, environment), environment !== null && all(is(named, null), MAY_NAME_NO_ENVIRONMENT));
}

/**
 * The words of a search, or its phrases in quotes. What a page adds to the stored text, as in
 * `job in acme (eu)` or `properties.table: a, b`, is left out, so that anything on the screen can be typed.
 * @param {string} typed
 */
export function wordsOf(typed) {
  const bare = (/** @type {string} */ word) => (word.endsWith(":") ? word.slice(0, -1).split(".") : word.replace(/^[(·]|[),]$/g, ""));
  const found = [...typed.matchAll(/"([^"]+)"(?!\S)|\S+/g)].flatMap(([word, phrase]) => phrase ?? bare(word));
  const words = found.filter((word) => !["", "in", "by"].includes(word));
  return words.length > 0 ? words.slice(0, MOST_WORDS) : [typed];
}

/**
 * @param {string} word
 * @param {string} columns
 */
export const hasWord = (word, columns) => `mentions(${literal(word)}, ${columns})`;

/**
 * Each word is in one of the columns.
 * @param {string} typed
 * @param {string} columns
 */
export const mentions = (typed, columns) => all(...wordsOf(typed).map((word) => hasWord(word, columns)));
