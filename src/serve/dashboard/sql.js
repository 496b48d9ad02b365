// Pieces of SQL. Whatever comes from the URL or from an event enters a query through `literal`.

/** @typedef {{resource_type: string | null, resource_id: string | null, destination_id: string | null}} Resource */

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

/** @param {Resource | Record<string, any>} resource */
export const isResource = ({ resource_type, resource_id, destination_id }) =>
  all(is("resource_type", resource_type), is("resource_id", resource_id), is("destination_id", destination_id));

/**
 * @param {string} term
 * @param {string} columns
 */
export const mentions = (term, columns) => `mentions(${literal(term)}, ${columns})`;
