// Building blocks. Text is only ever set as text, so nothing in an event can become markup.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, any>} Row */
/** @typedef {{title: string, show: (row: Row) => Child, kind?: "number" | "wide" | "minor"}} Column */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, any>} attributes A function is an event listener.
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.filter((child) => child != null && child !== false));
  return element;
}

/** @param {string} text */
export const empty = (text) => el("p", { class: "empty" }, text);

/** @param {string | null} state A health, status or severity. */
export const badge = (state) => (state ? el("span", { class: "badge", "data-state": state }, state) : null);

/**
 * Shows a placeholder, then the content, or what went wrong.
 * @param {() => Promise<Child>} load
 */
export function loading(load) {
  const box = el("div", { "aria-live": "polite" });
  async function fill() {
    box.setAttribute("aria-busy", "true");
    box.replaceChildren(el("p", { class: "empty loading" }, "Loading…"));
    try {
      box.replaceChildren((await load()) || "");
    } catch (error) {
      const message = error instanceof Error ? error.message : String(error);
      const retry = el("button", { click: () => location.reload() }, "Try again");
      box.replaceChildren(el("div", { class: "failure", role: "alert" }, el("p", {}, message), retry));
    }
    box.removeAttribute("aria-busy");
  }
  fill();
  return box;
}

/**
 * @param {string} title
 * @param {() => Promise<Child>} load
 */
export const panel = (title, load) => el("section", { class: "panel" }, el("h2", {}, title), loading(load));

/**
 * @param {Column[]} columns
 * @param {Row[]} rows
 * @param {string} whenEmpty
 */
export function table(columns, rows, whenEmpty) {
  if (rows.length === 0) return empty(whenEmpty);
  const head = el("tr", {}, ...columns.map(({ title, kind }) => el("th", { scope: "col", class: kind }, title)));
  const body = rows.map((row) => el("tr", {}, ...columns.map(({ show, kind }) => el("td", { class: kind }, show(row)))));
  return el("div", { class: "scroll", tabindex: 0 }, el("table", {}, el("thead", {}, head), el("tbody", {}, ...body)));
}

/** @param {{label: string, value: Child, state?: string | false}[]} figures */
export function tiles(figures) {
  const tile = (/** @type {typeof figures[0]} */ { label, value, state }) =>
    el("div", { "data-state": state }, el("dt", {}, label), el("dd", {}, value || "–"));
  return el("dl", { class: "tiles" }, ...figures.map(tile));
}

/** @param {number | string | null} number */
export const count = (number) => (number == null ? "" : (typeof number === "string" ? BigInt(number) : number).toLocaleString("en"));

/** @param {number | null} milliseconds */
export function duration(milliseconds) {
  if (milliseconds == null) return "";
  const seconds = Math.round(milliseconds / 1000);
    if (milliseconds > 0 && milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor((seconds % 3600) / 60)} min`;
}

/** @param {string | null} instant */
export const time = (instant) => instant && el("time", { datetime: instant, title: instant }, instant.slice(0, 19).replace("T", " "));

/** @param {string | null} instant */
export function ago(instant) {
  if (!instant) return "never";
  const minutes = Math.round((Date.parse(instant) - Date.now()) / 60000);
  const words = new Intl.RelativeTimeFormat("en", { numeric: "always", style: "short" });
  let text = words.format(minutes, "minute");
  if (Math.abs(minutes) >= 90) text = words.format(Math.round(minutes / 60), "hour");
  if (Math.abs(minutes) >= 2880) text = words.format(Math.round(minutes / 1440), "day");
  return el("time", { datetime: instant, title: instant }, minutes === 0 ? "just now" : text);
}
