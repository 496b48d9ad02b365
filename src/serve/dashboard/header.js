// The bar above every page: where to go, the search box, and who is signed in.

import { el, redraw } from "./dom.js";
import { href, pageName, parameter } from "./place.js";
import { reader, signOut } from "./session.js";

const LISTED = { "": "Overview", incidents: "Incidents", review: "Review", log: "Log", audit: "Audit", usage: "Usage", sql: "SQL", state: "State" };

export const brand = () => el("a", { class: "brand", href: href("") }, el("img", { src: "static/icon.svg", alt: "" }), "runlog");

function searchBox() {
  const field = el("input", {
    id: "search",
    type: "search",
    value: pageName() === "search" && parameter("q"),
    placeholder: "Search (press /)",
    "aria-label": "Search for a table, resource, incident, run id or error",
    "aria-keyshortcuts": "/ Control+K",
  });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const address = href("search", { range: null, since: null, until: null, q: field.value.trim() });
    if (location.hash === address) redraw();
    else location.hash = address;
  };
  return el("form", { role: "search", submit }, field);
}

export function headerParts() {
  const link = (/** @type {string[]} */ [name, title]) => el("a", { href: href(name), "aria-current": name === pageName() && "page" }, title);
  const { name, destinations } = reader();
  const who = el("span", { class: "reader", title: destinations ? `${name}: sees ${destinations.join(", ")}` : name }, name);
  return [
    brand(),
    el("nav", { "aria-label": "Pages" }, ...Object.entries(LISTED).map(link)),
    searchBox(),
    el("div", { class: "account" }, el("span", { class: "muted" }, "Times in UTC"), name && who, name && el("button", { click: signOut }, "Sign out")),
  ];
}

/** @param {KeyboardEvent} event */
export function searchShortcut(event) {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  const isWanted = event.ctrlKey || event.metaKey ? event.key === "k" : event.key === "/" && !isTyping;
  const field = document.getElementById("search");
  if (isWanted && field instanceof HTMLInputElement) {
    event.preventDefault();
    field.focus();
    field.select();
  }
}
