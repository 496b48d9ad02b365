// A SQL editor, with the schema beside it.

/** @import {Field} from "../api.js" */
import { query, resultLines, send, textRows, withinDrawing } from "../api.js";
import { el, empty, failure, folded, heading, loading, note, panel } from "../dom.js";
import { count, counted } from "../format.js";
import { here, parameter } from "../place.js";
import { draft, keepDraft } from "../session.js";

const MOST_ROWS = 1000;
const EXAMPLE = "SELECT resource_name, health, failure_streak, last_error\nFROM audit_logs.resource_health\nORDER BY failure_streak DESC";

/**
 * Columns are read by position, since a join can give two of one name.
 * @param {string} sql
 * @param {AbortSignal} signal
 */
async function results(sql, signal) {
  const started = performance.now();
  const { fields, rows } = await textRows(sql, MOST_ROWS + 1, signal);
  const kinds = fields.map(({ type }) => /^(U?Int\d|Float|Decimal)/.test(type) && "number");
  const value = (/** @type {string | null} */ text) => {
    if (text === null) return el("i", { class: "muted" }, "NULL");
    return text.length > 400 ? folded(text) : new Text(text);
  };
  const line = (/** @type {(string | null)[]} */ row) => el("tr", {}, ...row.map((text, at) => el("td", { class: kinds[at] }, value(text))));
  const head = el("tr", {}, ...fields.map(({ name }, at) => el("th", { scope: "col", class: kinds[at] }, name)));
  const grid = el("table", {}, el("thead", {}, head), el("tbody", {}, ...rows.slice(0, MOST_ROWS).map(line)));
  const size = rows.length > MOST_ROWS ? `The first ${count(MOST_ROWS)} rows; download the CSV for the rest` : counted(rows.length, "row");
  const body = rows.length > 0 ? el("div", { class: "scroll results", tabindex: 0 }, grid) : empty("The query returned no rows.");
  return panel(`${size} · ${count(performance.now() - started)} ms`, body);
}

/**
 * @param {string} sql
 * @param {AbortSignal} signal
 */
async function download(sql, signal) {
  const response = await send("v1/sql?spreadsheet=true", { body: sql, headers: { Accept: "text/csv" }, signal });
  const whole = await response.blob().catch(async () => {
    // CSV has no way to say why it broke off, so the query is asked again in a form that has.
    for (const lines = resultLines(sql, signal); !(await lines.next()).done; );
    throw new Error("The download broke off, so nothing was saved.");
  });
  // The byte-order mark tells Excel that the file is UTF-8.
  const address = URL.createObjectURL(new Blob(["\uFEFF", whole], { type: "text/csv" }));
  el("a", { href: address, download: "runlog.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
  return null;
}

/** @param {(name: string, isColumn: boolean) => void} insert */
async function schema(insert) {
  const columns = await query(`SELECT table_schema || '.' || table_name AS name, column_name, data_type FROM information_schema.columns
    ORDER BY table_schema, table_name, ordinal_position`);
  const kind = (/** @type {string} */ type) => type.replace(/^Utf8.*/, "text").replace(/\d*(\(.*)?$/, "").toLowerCase();
  const entry = (/** @type {Field} */ { name, type }) =>
    el("li", {}, el("button", { click: () => insert(name, true) }, name), el("span", { class: "muted" }, kind(type)));
  return [...new Set(columns.map((column) => column.name))].map((name) => {
    const own = columns.filter((column) => column.name === name).map((column) => entry({ name: column.column_name, type: column.data_type }));
    const whole = el("li", {}, el("button", { click: () => insert(name, false) }, "Insert the table's name"));
    return el("details", {}, el("summary", {}, name), el("ul", {}, whole, ...own));
  });
}

/** Unrun text comes back, unless the URL leads to another query. */
function firstText() {
  const [asked, typed] = [parameter("q"), draft()];
  return typed && (asked === null || asked === typed.over) ? typed.text : (asked ?? EXAMPLE);
}

export function sqlConsole() {
  const [output, downloading] = [el("div", { "aria-live": "polite" }), el("div")];
  const remember = () => keepDraft({ text: editor.value, over: parameter("q") });
  let running = new AbortController();

  /**
   * One at a time. The server stops a query whose client has left.
   * @param {HTMLElement} place
   * @param {(signal: AbortSignal) => Promise<Node | null>} work
   * @param {() => void} retry
   */
  function start(place, work, retry) {
    running.abort();
    const own = (running = new AbortController());
    cancel.disabled = false;
    const finished = work(withinDrawing(own.signal))
      .catch((error) => (own.signal.aborted ? note("Cancelled.") : failure(error, retry)))
      .finally(() => running === own && (cancel.disabled = true));
    place.replaceChildren(loading(() => finished));
  }

  function execute() {
    history.replaceState(history.state, "", here({ q: editor.value }));
    remember();
    start(output, (signal) => results(editor.value, signal), execute);
  }

  const save = () => start(downloading, (signal) => download(editor.value, signal), save);
  const keydown = (/** @type {KeyboardEvent} */ event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && execute();
  const editor = el("textarea", { id: "sql", "aria-label": "SQL", spellcheck: "false", rows: 8, keydown, input: remember }, firstText());
  const cancel = el("button", { disabled: true, click: () => (running.abort(), editor.focus()) }, "Cancel");
  /** @type {string | null} What was before the caret once a column had been inserted. */
  let afterColumn = null;
  const insert = (/** @type {string} */ name, /** @type {boolean} */ isColumn) => {
    const [before, after] = [editor.value.slice(0, editor.selectionStart), editor.value.slice(editor.selectionEnd)];
    const lead = isColumn && before === afterColumn ? ", " : /[\w")]$/.test(before) ? " " : "";
    afterColumn = isColumn ? before + lead + name : null;
    editor.setRangeText(lead + name, editor.selectionStart, editor.selectionEnd, "end");
    if (/^\w/.test(after)) editor.setRangeText(" ", editor.selectionStart, editor.selectionEnd, "start");
    editor.focus();
    remember();
  };
  const asked = parameter("q");
  // An edit that was not run comes back by itself, and must not stand above the old query's result.
  if (asked && asked === editor.value) start(output, (signal) => results(asked, signal), execute);

  const buttons = el("div", { class: "filters" },
    el("button", { class: "primary", click: execute }, "Run"),
    cancel,
    el("button", { click: save }, "Download CSV"),
    el("span", { class: "muted" }, "Ctrl+Enter runs"),
  );
  const tables = panel("Schema", el("div", { class: "schema" }, loading(() => schema(insert))));
  return [heading("SQL"), el("div", { class: "console" }, el("div", {}, editor, buttons, downloading, output), tables)];
}
