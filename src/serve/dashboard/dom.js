// Building blocks. Text is only ever set as text, so nothing in an event can become markup.

/** @typedef {Node | string | null | undefined | false} Child */

/** Longer text, or any with a line break, is folded. */
const SHORT_TEXT = 140;
/** A terminal's codes for colours and the like. */
// eslint-disable-next-line no-control-regex
const TERMINAL_CODE = /\x1b\[[0-9;?]*[A-Za-z]/g;
/** @type {Set<Promise<void>>} */
const unsettled = new Set();

/**
 * @template {Element} Made
 * @param {Made} element
 * @param {Record<string, any>} attributes A function is an event listener.
 * @param {Child[]} children
 */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  const shown = children.filter((child) => child != null && child !== false);
  element.append(...shown.map((child) => (typeof child === "string" ? child.replace(TERMINAL_CODE, "") : child)));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, any>} attributes
 * @param {...Child} children
 */
export const el = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

/**
 * @param {string} tag
 * @param {Record<string, any>} attributes
 * @param {...Child} children
 */
export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {...Child} children */
export const empty = (...children) => el("div", { class: "empty" }, ...children);

/** @param {...Child} children */
export const note = (...children) => el("p", { class: "note" }, ...children);

/** @param {string | null} state A health, status or severity. */
export const badge = (state) => (state ? el("span", { class: "badge", "data-state": state }, state) : null);

/** @param {...Child} children */
export const banner = (...children) => el("div", { class: "banner" }, ...children);

/**
 * A choice that the address holds.
 * @param {Record<string, any>} attributes
 * @param {string[][]} options Values and their labels.
 * @param {string} chosen
 * @param {(value: string, event: Event) => unknown} choose
 */
export function picker(attributes, options, chosen, choose) {
  const change = (/** @type {Event} */ event) => choose(select.value, event);
  const offered = options.map(([value, label]) => el("option", { value, selected: value === chosen }, label));
  const select = el("select", { ...attributes, "data-chosen": chosen, change }, ...offered);
  return select;
}

/** Draws the page again from fresh answers, keeping the reader's place. */
export const redraw = () => dispatchEvent(new Event("runlog:redraw"));

/**
 * @param {unknown} error
 * @param {() => void} [retry]
 */
export function failure(error, retry) {
  const message = el("p", {}, error instanceof Error ? error.message : String(error));
  return el("div", { class: "failure", role: "alert" }, message, retry && el("button", { type: "button", click: retry }, "Try again"));
}

/**
 * Shows a placeholder, then the content, or what went wrong.
 * @param {() => Promise<Child | Child[]>} load
 * @param {Child} placeholder
 */
export function loading(load, placeholder = el("p", { class: "empty loading" }, "Loading…")) {
  const box = el("div", { "aria-busy": "true" }, placeholder);
  async function fill() {
    const content = await load().catch((error) => failure(error, redraw));
    box.replaceChildren();
    filled(box, {}, [content].flat()).removeAttribute("aria-busy");
  }
  const filling = fill().finally(() => unsettled.delete(filling));
  unsettled.add(filling);
  return box;
}

/**
 * For a part that is often not there, and so has no placeholder.
 * @param {() => Promise<Child | Child[]>} load
 */
export const ifAny = (load) => loading(load, null);

/** Waits until nothing is loading. */
export async function settled() {
  while (unsettled.size > 0) await Promise.all(unsettled);
}

/**
 * @param {string} title
 * @param {Child} content
 * @param {Child} [tools] Stands beside the title.
 */
export const panel = (title, content, tools) =>
  el("section", { class: "panel", "aria-label": title }, el("div", { class: "bar" }, el("h2", {}, title), tools), content);

/**
 * @param {string} title The browser's tab shows it too.
 * @param {string | string[] | null} [state]
 * @param {Child} [tools]
 */
export const heading = (title, state = null, tools) =>
  el("div", { class: "heading" }, el("h1", {}, el("span", { title }, title), ...[state].flat().map(badge)), tools);

/** @param {{label: string, value: Child, detail?: Child, state?: string | false}[]} figures */
export function tiles(figures) {
  const tile = (/** @type {typeof figures[0]} */ { label, value, detail, state }) =>
    el("div", { "data-state": state }, el("dt", {}, label), el("dd", {}, value || "–"), detail && el("dd", { class: "detail" }, detail));
  return el("dl", { class: "tiles" }, ...figures.map(tile));
}

/** @param {string} text */
export const block = (text) => el("pre", { class: "scroll", tabindex: 0 }, text);

/**
 * Text in a table. If it is long, it opens from a summary.
 * @param {string | null} text
 * @param {string | null} [summary]
 */
export function folded(text, summary) {
  if (!text || (text.length <= SHORT_TEXT && !text.includes("\n"))) return text;
  return el("details", {}, el("summary", {}, el("span", { class: "clamped" }, summary ?? text)), block(text));
}

/**
 * Phrases in a table: on one line if they are short, and otherwise opening to a line each.
 * @param {(string | null)[]} parts
 */
export function details(parts) {
  const said = parts.filter(Boolean);
  const line = said.join(" · ");
  return folded(line) === line ? line : folded(said.join("\n"), line);
}

/**
 * An error in full, under the line that says why.
 * @param {string} text
 * @param {string | null} cause
 */
export const explained = (text, cause) =>
  el("div", { class: "error" }, el("p", { class: "cause" }, cause ?? text), cause !== null && cause !== text.trim() && block(text));
