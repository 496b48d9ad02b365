// The dashboard's only way to the server: SQL, with the same token and scope as any other client.

/** @import {Row} from "./dom.js" */

const TOKEN = "runlog.token";
let requests = new AbortController();

/** Stops the queries of the page that is being left. */
export function abandonQueries() {
  requests.abort();
  requests = new AbortController();
}

export const isSignedIn = () => sessionStorage.getItem(TOKEN) !== null;

/** @param {string | null} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN);
  else sessionStorage.setItem(TOKEN, token);
}

/**
 * @param {string} sql
 * @param {string} [accept]
 */
export async function send(sql, accept = "application/x-ndjson") {
  const headers = { Accept: accept, Authorization: `Bearer ${sessionStorage.getItem(TOKEN) ?? ""}` };
  const response = await fetch("v1/sql?spreadsheet=true", { method: "POST", body: sql, headers, signal: requests.signal });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("runlog:unauthorized"));
  const { error, hint } = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  throw new Error(hint ? `${error} (${hint})` : error);
}

/**
 * Reads at most `most` rows. A whole number too large for JavaScript stays exact, as text.
 * @param {string} sql
 * @returns {Promise<Row[]>}
 */
export async function query(sql, most = Infinity) {
  const exact = (/** @type {string} */ _, /** @type {any} */ value, /** @type {any} */ context = {}) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && /^-?\d+$/.test(context.source ?? "") ? context.source : value;
  const reader = (await send(sql)).body?.pipeThrough(new TextDecoderStream()).getReader();
  const rows = [];
  for (let pending = ""; reader; ) {
    const { value, done } = await reader.read();
    if (done) break;
    const lines = (pending + value).split("\n");
    pending = lines.pop() ?? "";
    for (const line of lines.slice(0, most - rows.length)) rows.push(JSON.parse(line, exact));
    if (rows.length >= most) await reader.cancel();
  }
  return rows;
}

/** @param {string} text */
export const literal = (text) => `'${text.replaceAll("'", "''")}'`;

/**
 * A column that has this value, or is NULL if there is none.
 * @param {string} column
 * @param {string | null} value
 */
export const is = (column, value) => (value === null ? `${column} IS NULL` : `${column} = ${literal(value)}`);
