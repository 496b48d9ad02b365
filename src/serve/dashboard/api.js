// The dashboard's only way to the server, with the same token and scope as any other client.

/** @typedef {Record<string, any>} Row */
/** @typedef {{name: string, type: string}} Field */

const TOKEN = "runlog.token";
let requests = new AbortController();
/** @type {Map<string, Promise<any>>} */
const asked = new Map();
/** @type {Map<string, any>} */
const answered = new Map();
let answeredAt = Date.now();

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Stops the requests of the drawing that is being replaced. */
export function abandonRequests() {
  requests.abort();
  requests = new AbortController();
  asked.clear();
}

/** Answers are kept until this is called, so that turning one table's page asks for nothing else. */
export function forgetAnswers() {
  answered.clear();
  answeredAt = Date.now();
}

/** It stands still while answers are kept, so that the same view makes the same queries. */
export const now = () => answeredAt;

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** @param {string} token */
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

/**
 * @param {string} path
 * @param {{body?: string, headers?: Record<string, string>, signal?: AbortSignal}} options A body makes it a POST.
 */
export async function send(path, { body, headers = {}, signal = requests.signal } = {}) {
  const token = sessionStorage.getItem(TOKEN);
  // A header holds bytes, and fetch throws on a character that is not one.
  if (token !== null) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
  const response = await fetch(path, { method: body === undefined ? "GET" : "POST", body, headers, signal }).catch((error) => {
    throw signal.aborted ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("runlog:unauthorized"));
  const { error, hint } = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  throw new Refusal(response.status, hint ? `${error} (${hint})` : error);
}

/**
 * A signal that ends with the drawing, or sooner with this one.
 * @param {AbortSignal} signal
 */
export const withinDrawing = (signal) => AbortSignal.any([signal, requests.signal]);

/**
 * The lines of a result as they come: its columns, and then its rows. It throws if the query fails on the way.
 * @param {string} sql
 * @param {AbortSignal} [signal]
 */
export async function* resultLines(sql, signal) {
  const response = await send("v1/sql", { body: sql, headers: { Accept: "application/vnd.runlog.rows" }, signal });
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let pending = "", part = await reader.read(); !part.done; part = await reader.read()) {
      const lines = (pending + part.value).split("\n");
      pending = lines.pop() ?? "";
      const failure = lines.find((line) => line.startsWith("{"));
      if (failure) throw new Error(JSON.parse(failure).error);
      yield lines;
    }
  } finally {
    await reader.cancel().catch(() => null);
  }
}

/**
 * The columns, and the first `most` rows with each value as the server spells it.
 * @param {string} sql
 * @param {AbortSignal} [signal]
 * @returns {Promise<{fields: Field[], rows: (string | null)[][]}>}
 */
export async function textRows(sql, most = Infinity, signal) {
  const lines = [];
  for await (const some of resultLines(sql, signal)) {
    for (const line of some) lines.push(line);
    if (lines.length > most) break;
  }
  const [fields, ...rows] = lines.slice(0, most + 1).filter(Boolean).map((line) => JSON.parse(line));
  return { fields, rows };
}

/**
 * @param {string | null} text
 * @param {string} type Arrow's name for it.
 */
function typed(text, type) {
  if (text === null) return null;
  if (type === "Boolean") return text === "true";
  if (type.startsWith("Float")) return Number(text);
  if (/^U?Int\d/.test(type)) return Number.isSafeInteger(Number(text)) ? Number(text) : BigInt(text);
  return text;
}

/**
 * @template T
 * @param {string} question
 * @param {() => Promise<T>} ask
 * @returns {Promise<T>}
 */
async function once(question, ask) {
  if (answered.has(question)) return answered.get(question);
  const { signal } = requests;
  if (!asked.has(question)) asked.set(question, ask());
  const answer = await asked.get(question);
  signal.throwIfAborted();
  answered.set(question, answer);
  return answer;
}

/**
 * Every row, by its columns' names. Callers share the rows, and must not change them.
 * @param {string} sql
 * @returns {Promise<Row[]>}
 */
export function query(sql) {
  return once(sql, async () => {
    const { fields, rows } = await textRows(sql);
    return rows.map((row) => Object.fromEntries(fields.map(({ name, type }, at) => [name, typed(row[at], type)])));
  });
}

/**
 * @param {string} path
 * @returns {Promise<any>} Its JSON, or null if there is no such thing.
 */
export function get(path) {
  return once(path, async () => {
    try {
      return await (await send(path)).json();
    } catch (error) {
      if (error instanceof Refusal && error.status === 404) return null;
      throw error;
    }
  });
}
