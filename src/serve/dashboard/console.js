// A SQL editor, with the schema beside it.

/** @import {Row} from "./dom.js" */
import { query, send } from "./api.js";
import { count, el, loading, table } from "./dom.js";
import { here, parameter } from "./place.js";

const MOST_ROWS = 1000;
const EXAMPLE = "SELECT resource_name, health, failure_streak, last_error\nFROM audit_logs.resource_health\nORDER BY failure_streak DESC";

/** @param {string} sql */
async function results(sql) {
  const started = performance.now();
  const rows = await query(sql, MOST_ROWS + 1);
  const show = (/** @type {any} */ value) => (value === null ? el("span", { class: "muted" }, "NULL") : typeof value === "object" ? JSON.stringify(value) : String(value));
  const columns = Object.entries(rows[0] ?? {}).map(([title, first]) => ({
    title,
    show: (/** @type {Row} */ row) => show(row[title]),
    kind: typeof first === "number" ? /** @type {const} */ ("number") : undefined,
  }));
  const size = rows.length > MOST_ROWS ? `The first ${count(MOST_ROWS)} rows; the CSV has them all` : `${count(rows.length)} ${rows.length === 1 ? "row" : "rows"}`;
  const heading = el("h2", {}, `${size} · ${Math.round(performance.now() - started)} ms`);
  return el("section", { class: "panel" }, heading, table(columns, rows.slice(0, MOST_ROWS), "The query returned no rows."));
}

/** @param {string} sql */
async function download(sql) {
  // The byte-order mark tells Excel that the file is UTF-8.
  const file = new Blob(["\uFEFF", await (await send(sql, "text/csv")).blob()], { type: "text/csv" });
  const address = URL.createObjectURL(file);
  el("a", { href: address, download: "runlog.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
  return null;
}

/** @param {HTMLTextAreaElement} editor */
async function schema(editor) {
  const columns = await query(`SELECT table_schema || '.' || table_name AS name, column_name, data_type FROM information_schema.columns
    ORDER BY table_schema, table_name, ordinal_position`);
  const insert = (/** @type {string} */ text) => () => (editor.setRangeText(text, editor.selectionStart, editor.selectionEnd, "end"), editor.focus());
  const kind = (/** @type {string} */ type) => type.replace(/^Utf8.*/, "text").replace(/\(.*|\d+$/, "").toLowerCase();
  const entry = (/** @type {string} */ text, /** @type {string} */ note) => el("li", {}, el("button", { click: insert(text) }, text), el("span", { class: "muted" }, note));
  const tables = [...new Set(columns.map((column) => column.name))].map((name) => {
    const own = columns.filter((column) => column.name === name).map((column) => entry(column.column_name, kind(column.data_type)));
    return el("details", {}, el("summary", {}, name), el("ul", {}, ...own));
  });
  return el("div", {}, ...tables);
}

export function sqlConsole() {
  const [output, downloading] = [el("div"), el("div")];
  const execute = (/** @type {Event} */ event) => {
    event.preventDefault();
    history.replaceState(null, "", here({ q: editor.value }));
    output.replaceChildren(loading(() => results(editor.value)));
  };
  const keydown = (/** @type {KeyboardEvent} */ event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && execute(event);
  const editor = el("textarea", { id: "sql", "aria-label": "SQL", spellcheck: "false", rows: 8, keydown }, parameter("q") ?? EXAMPLE);
  if (parameter("q")) output.append(loading(() => results(editor.value)));
  const buttons = el("div", { class: "filters" },
    el("button", { class: "primary" }, "Run"),
    el("button", { type: "button", click: () => downloading.replaceChildren(loading(() => download(editor.value))) }, "Download CSV"),
    el("span", { class: "muted minor" }, "Ctrl+Enter runs"),
  );
  return [
    el("h1", {}, "SQL"),
    el("div", { class: "console" },
      el("div", {}, el("form", { submit: execute }, editor, buttons), downloading, output),
      el("aside", { class: "panel schema" }, el("h2", {}, "Schema"), loading(() => schema(editor))),
    ),
  ];
}
