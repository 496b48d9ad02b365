// Pieces of SQL. Whatever comes from the URL or from an event enters a query through `literal`.

/** @import {Row} from "./api.js" */

/** @param {string} text */
export const literal = (text) => `'${text.replaceAll("'", "''")}'`;

/** @param {number} milliseconds */
export const instant = (milliseconds) => literal(new Date(milliseconds).toISOString());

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

/**
 * The environment that an event names, spelled as the other tables have it. Not every event outside production names one.
 * @param {string} attributes The column that holds its attributes.
 */
export const environmentIn = (attributes) =>
  `nullif(nullif(nullif(lower(trim(${attributes} ->> 'environment')), ''), 'prod'), 'production')`;

/**
 * The events that are not known to be of another environment.
 * @param {string | null} environment
 */
export function mayBeIn(environment) {
  const named = environmentIn("attributes");
  // A start or an outcome that names none is production's, unless dbt's target or schema says otherwise.
  const mayLeaveItOut = "source = 'dbt' OR (status IS NULL AND event_type <> 'run.started')";
  return any(is(named, environment), environment !== null && all(is(named, null), mayLeaveItOut));
}

/**
 * @param {string} term
 * @param {string} columns
 */
export const mentions = (term, columns) => `mentions(${literal(term)}, ${columns})`;
