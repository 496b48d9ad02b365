// The frame round every page, and the router.

import { abandonQueries, isSignedIn, setToken } from "./api.js";
import { audit } from "./audit.js";
import { clearCharts } from "./charts.js";
import { sqlConsole } from "./console.js";
import { el, empty } from "./dom.js";
import { overview } from "./overview.js";
import { RANGES, here, href, pageName, rangeName } from "./place.js";
import { resource } from "./resource.js";
import { run } from "./run.js";
import { usage } from "./usage.js";

/** @type {Map<string, {title: string, draw: () => Node[], listed?: boolean, ranged?: boolean}>} */
const PAGES = new Map([
  ["", { title: "Overview", draw: overview, listed: true, ranged: true }],
  ["audit", { title: "Audit", draw: audit, listed: true, ranged: true }],
  ["usage", { title: "Usage", draw: usage, listed: true }],
  ["sql", { title: "SQL", draw: sqlConsole, listed: true }],
  ["resource", { title: "Resource", draw: resource, ranged: true }],
  ["run", { title: "Run", draw: run }],
]);
const REFRESH_MILLISECONDS = 60_000;
const [header] = document.getElementsByTagName("header");
const [main] = document.getElementsByTagName("main");
let shown = pageName();

function rangePicker() {
  const options = Object.entries(RANGES).map(([value, { label }]) => el("option", { value, selected: value === rangeName() }, label));
  const picker = el("select", { id: "range", "aria-label": "Time range", change: () => (location.hash = here({ range: picker.value })) }, ...options);
  return picker;
}

/** @param {string | null} token */
function signIn(token) {
  setToken(token);
  draw();
}

function draw() {
  abandonQueries();
  clearCharts();
  const [page, focused] = [PAGES.get(pageName()), document.activeElement?.id];
  const links = [...PAGES].filter(([, { listed }]) => listed);
  header.replaceChildren(
    el("a", { class: "brand", href: href("") }, el("img", { src: "static/icon.svg", alt: "" }), "runlog"),
    el("nav", {}, ...links.map(([name, { title }]) => el("a", { href: href(name), "aria-current": name === pageName() && "page" }, title))),
    el("div", { class: "controls" }, el("span", { class: "muted minor" }, "Times in UTC"), page?.ranged && rangePicker(), isSignedIn() && el("button", { click: () => signIn(null) }, "Sign out")),
  );
  document.title = `${page?.title ?? "Not found"} · runlog`;
  main.replaceChildren(...(page?.draw() ?? [empty("There is no such page.")]));
  if (shown !== pageName()) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  } else if (focused) {
    document.getElementById(focused)?.focus();
  }
  shown = pageName();
}

function askForToken() {
  abandonQueries();
  const field = el("input", { type: "password", id: "token", required: true, autocomplete: "current-password" });
  const submit = (/** @type {Event} */ event) => (event.preventDefault(), signIn(field.value.trim()));
  const refused = isSignedIn() && el("p", { class: "failure", role: "alert" }, "That token was not accepted.");
  main.replaceChildren(el("form", { class: "panel sign-in", submit }, el("h1", {}, "Sign in"), refused, el("label", { for: "token" }, "Token"), field, el("button", { class: "primary" }, "Sign in")));
  field.focus();
}

addEventListener("hashchange", draw);
addEventListener("runlog:unauthorized", askForToken);
// The overview keeps itself current, unless someone is working in it.
setInterval(() => pageName() === "" && !document.hidden && scrollY === 0 && !main.querySelector(":focus") && draw(), REFRESH_MILLISECONDS);
draw();
