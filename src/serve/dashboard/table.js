// The one table. The server sorts, filters and pages it, and the URL holds its state.

/** @import {Row} from "./api.js" */
/** @import {Child} from "./dom.js" */
import { query } from "./api.js";
import { el, empty, loading, panel, picker } from "./dom.js";
import { count } from "./format.js";
import { here, parameter } from "./place.js";
import { all, mentions } from "./sql.js";

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Child} show
 * @property {string} [sort] The field that it sorts by.
 * @property {"number" | "name" | "wide"} [kind]
 * @property {(totals: Row) => Child} [total]
 * @property {(first: Row) => Child} [head] Stands in place of the title.
 *
 * @typedef {object} Filter
 * @property {string} name
 * @property {string} label
 * @property {string[][]} [options] Values and their labels. Without them it is typed.
 * @property {(value: string) => string} condition
 *
 * @typedef {object} Table
 * @property {string} name Comes before its parameters in the URL. One table of a page may have an empty one.
 * @property {string} title
 * @property {() => string | Promise<string>} rows A query for all of them.
 * @property {string} fields Those of its columns that are read, with commas between.
 * @property {string} order Fields too, each of which may have DESC after it.
 * @property {Column[]} columns
 * @property {() => Child | Child[]} none Shown when it has no rows.
 * @property {Filter[]} [filters]
 * @property {string} [computed] Expressions worked out for the shown rows only.
 * @property {string} [totals] Aggregates over all the rows that pass the filters.
 * @property {number} [size] Of a page.
 * @property {boolean} [isUncounted] For "the latest" of rows that only a scan of all history could count.
 *
 * @typedef {Pick<Table, "name" | "title" | "columns" | "size"> & Partial<Pick<Table, "order" | "fields">>} Layout
 */

/** The server holds every row up to the page asked for. Past this many, sort the other way to see the end. */
const MOST_SKIPPED = 100_000;
/** @type {string | undefined} The title of the table whose page the reader has just turned. */
let turned;

/**
 * @param {string} columns
 * @returns {Filter}
 */
export const textFilter = (columns) => ({ name: "text", label: "Filter", condition: (text) => mentions(text, columns) });

/**
 * @param {string} field
 * @param {string} label Also stands for no choice.
 * @param {string[]} values
 * @returns {Filter}
 */
export const choiceFilter = (field, label, values) => ({
  name: field,
  label,
  options: [["", `Any ${label.toLowerCase()}`], ...values.map((value) => [value, value])],
  condition: (value) => `${field} = '${value}'`,
});

/**
 * @param {Layout} spec
 * @param {string} name
 */
const key = (spec, name) => (spec.name ? `${spec.name}.${name}` : name);

/**
 * A choice that the filter does not offer is none, so a condition can trust it.
 * @param {Table} spec
 * @param {Filter} filter
 */
function chosen(spec, filter) {
  const value = parameter(key(spec, filter.name))?.trim() ?? "";
  return !filter.options || filter.options.some(([offered]) => offered === value) ? value : "";
}

/**
 * The fields to sort by. All of them take part, so that rows that tie keep their places from page to page.
 * @param {Layout} spec
 */
function sorting(spec) {
  const terms = new Map();
  const [, minus, field] = /^(-?)(.*)$/s.exec(parameter(key(spec, "sort")) ?? "") ?? [];
  if (spec.columns.some((column) => column.sort === field)) terms.set(field, minus ? "DESC" : "ASC");
  for (const term of `${spec.order},${spec.fields}`.split(",")) {
    const [name, direction = "ASC"] = term.trim().split(" ");
    if (!terms.has(name)) terms.set(name, direction);
  }
  return [...terms].map(([field, direction]) => ({ field, direction }));
}

/** @param {Table} spec */
function filterForm(spec) {
  const apply = (/** @type {Event} */ event) => {
    event.preventDefault();
    const values = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim() || null]));
    location.hash = here({ ...values, [key(spec, "page")]: null });
  };
  const field = (/** @type {Filter} */ filter) => {
    const [name, value] = [key(spec, filter.name), chosen(spec, filter)];
    const common = { id: name, name, "aria-label": `${filter.label}: ${spec.title}` };
    if (!filter.options) return el("input", { ...common, type: "search", value, placeholder: filter.label, search: apply });
    return picker(common, filter.options, value, (_, event) => apply(event));
  };
  // Without a button, Enter does not submit a form that has two fields.
  const form = el("form", { class: "filters", submit: apply }, ...(spec.filters ?? []).map(field), el("button", { hidden: true }, "Filter"));
  return form;
}

/**
 * @param {Layout} spec
 * @param {Column} column
 * @param {Row} first
 */
function columnHead(spec, { title, sort, kind, head }, first) {
  if (!sort) return el("th", { scope: "col", class: kind }, head?.(first) ?? title);
  const [{ field, direction }] = sorting(spec);
  const isAscending = field === sort ? direction === "ASC" : null;
  const descendsNext = isAscending ?? kind === "number";
  const address = here({ [key(spec, "sort")]: descendsNext ? `-${sort}` : sort, [key(spec, "page")]: null });
  const state = isAscending === null ? null : isAscending ? "ascending" : "descending";
  return el("th", { scope: "col", class: kind, "aria-sort": state }, el("a", { id: key(spec, `sort.${sort}`), href: address }, title));
}

/**
 * @param {Layout} spec
 * @param {Row[]} rows
 * @param {Row | undefined} totals
 */
function grid(spec, rows, totals) {
  const cell = (/** @type {Column} */ { title, kind }, /** @type {Child} */ content) => {
    // A cell has no greatest width, but what is in it can.
    const isBare = kind === "name" && content && typeof content === "string";
    return el("td", { class: kind, "data-label": title }, isBare ? el("span", { class: "clamped", title: content }, content) : content);
  };
  const line = (/** @type {Row} */ row) => el("tr", {}, ...spec.columns.map((column) => cell(column, column.show(row))));
  const head = el("thead", {}, el("tr", {}, ...spec.columns.map((column) => columnHead(spec, column, rows[0]))));
  const sums = totals && spec.columns.slice(1).map((column) => cell(column, column.total?.(totals)));
  const foot = sums && el("tfoot", {}, el("tr", {}, el("th", { scope: "row" }, "Total"), ...sums));
  const whole = el("table", { class: "cards" }, head, el("tbody", {}, ...rows.map(line)), foot);
  return el("div", { id: key(spec, "rows"), class: "scroll", tabindex: 0 }, whole);
}

/**
 * @param {Layout} spec
 * @param {{page: number, size: number, total: number, isExact?: boolean}} position An inexact total is the rows known of.
 */
function pager(spec, { page, size, total, isExact = true }) {
  const last = Math.max(Math.ceil(total / size), 1);
  const click = () => (turned = spec.title);
  // A link that leads nowhere stays in place, so that the focus does.
  const link = (/** @type {string} */ text, /** @type {number} */ to) => {
    const target = to === page ? { role: "link", tabindex: -1, "aria-disabled": "true" } : { href: here({ [key(spec, "page")]: String(to) }), click };
    return el("a", { id: key(spec, text), ...target }, text);
  };
  const shown = page > last ? "None" : `${count((page - 1) * size + 1)}–${count(Math.min(page * size, total))}`;
  return el("nav", { class: "pager", "aria-label": `Pages: ${spec.title}` },
    el("span", {}, isExact ? `${shown} of ${count(total)}` : `${shown}, and there are more`),
    link("First", 1),
    link("Previous", Math.min(Math.max(page - 1, 1), last)),
    link("Next", Math.max(Math.min(page + 1, last), page)),
    isExact && total <= MOST_SKIPPED && link("Last", last),
  );
}

/** Brings the top of the table whose page was turned into view, once that page is drawn. */
export function showTurnedPage() {
  const section = [...document.querySelectorAll("section")].find((one) => one.ariaLabel === turned);
  if (section && section.getBoundingClientRect().top < 0) section.scrollIntoView();
  turned = undefined;
}

/** @param {Layout} spec */
const pageOf = (spec) => Number(/^[1-9]\d{0,8}$/.exec(parameter(key(spec, "page")) ?? "") ?? 1);

/** @param {Table} spec */
async function content(spec) {
  const { size = 25, filters = [] } = spec;
  const page = pageOf(spec);
  const conditions = filters.filter((filter) => chosen(spec, filter)).map((filter) => filter.condition(chosen(spec, filter)));
  const order = sorting(spec).map(({ field, direction }) => `${field} ${direction} NULLS LAST`).join(", ");
  const source = `FROM (${await spec.rows()}) WHERE ${all(...conditions)}`;
  // One row more tells whether there is another page.
  const paged = `SELECT ${spec.fields} ${source} ORDER BY ${order} LIMIT ${size + 1} OFFSET ${(page - 1) * size}`;
  const [rows, [totals]] = await Promise.all([
    query(spec.computed ? `SELECT *, ${spec.computed} FROM (${paged}) ORDER BY ${order}` : paged),
    spec.totals ? query(`SELECT ${spec.totals} ${source}`) : [],
  ]);
  if (rows.length === 0 && page === 1) return conditions.length > 0 ? empty("Nothing matches the filter.") : empty(...[spec.none()].flat());
  async function pages() {
    const hasMore = rows.length > size;
    if (rows.length > 0 && (spec.isUncounted || !hasMore)) return pager(spec, { page, size, total: (page - 1) * size + rows.length, isExact: !hasMore });
    return pager(spec, { page, size, total: (await query(`SELECT count(*) AS total ${source}`))[0].total });
  }
  return [
    rows.length > 0 ? grid(spec, rows.slice(0, size), totals) : empty("This page is past the end."),
    (rows.length > size || page > 1) && loading(pages),
  ];
}

/** @param {Table} spec */
export const table = (spec) => panel(spec.title, loading(() => content(spec)), spec.filters && filterForm(spec));

/**
 * A table of rows that are at hand, and in order.
 * @param {Layout} spec
 * @param {Row[]} rows
 * @param {{none?: string, tools?: Child, below?: Child}} parts
 */
export function listing(spec, rows, { none = "None.", tools, below } = {}) {
  const [page, size] = [pageOf(spec), spec.size ?? 25];
  const shown = rows.slice((page - 1) * size, page * size);
  const body = shown.length > 0 ? grid(spec, shown, undefined) : empty(rows.length > 0 ? "This page is past the end." : none);
  return panel(spec.title, el("div", {}, body, rows.length > size && pager(spec, { page, size, total: rows.length }), below), tools);
}
