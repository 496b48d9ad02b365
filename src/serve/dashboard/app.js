// The router: draws the page that the URL names, and keeps it current.

import { Refusal, abandonRequests, forgetAnswers } from "./api.js";
import { dropDetachedCharts, recolourCharts } from "./charts.js";
import { el, failure, heading, ifAny, redraw, settled } from "./dom.js";
import { MINUTE } from "./format.js";
import { brand, headerParts, searchShortcut } from "./header.js";
import { narrowingPickers } from "./narrowing.js";
import { audit } from "./pages/audit.js";
import { sqlConsole } from "./pages/console.js";
import { event, log } from "./pages/event.js";
import { incident, incidents } from "./pages/incident.js";
import { overview } from "./pages/overview.js";
import { resource } from "./pages/resource.js";
import { review } from "./pages/review.js";
import { run } from "./pages/run.js";
import { search } from "./pages/search.js";
import { state, stateBanner } from "./pages/state.js";
import { tablePage } from "./pages/table.js";
import { usage } from "./pages/usage.js";
import { pageName, subject } from "./place.js";
import { forgetReader, identify, reader, signInForm } from "./session.js";
import { swap } from "./swap.js";
import { showTurnedPage } from "./table.js";

/** @type {Map<string, () => Node[]>} */
const PAGES = new Map(
  Object.entries({ "": overview, incidents, incident, review, resource, table: tablePage, run, log, event, search, audit, usage, sql: sqlConsole, state }),
);
/** Their queries are the reader's own, and may read all of history. */
const NEVER_REFRESHED = ["sql", "search"];
/** They show no resources, so no team or environment can narrow them. */
const NEVER_NARROWED = ["sql", "state"];
/** After this long without an answer the reader is told, and after the second the page is asked for again. */
const [SLOW, HUNG] = [15_000, 2 * MINUTE];
const [header] = document.getElementsByTagName("header");
const [main] = document.getElementsByTagName("main");
const outOfDate = /** @type {HTMLElement} */ (document.getElementById("out-of-date"));

/** Counts drawings, so that one that has been overtaken can tell. */
let drawings = 0;
let drawingSince = 0;
/** @type {{subject: string, hash: string} | null} */
let shown = null;

const drawPage = () => [
  ifAny(stateBanner),
  ifAny(async () => !NEVER_NARROWED.includes(pageName()) && narrowingPickers()),
  ...(PAGES.get(pageName())?.() ?? [heading("There is no such page")]),
];

function nameTab() {
  document.title = `${main.querySelector("h1 span")?.textContent ?? "Loading"} · runlog`;
}

/** @param {string} refusal */
function askForToken(refusal) {
  drawings += 1;
  main.removeAttribute("aria-busy");
  if (main.querySelector(".sign-in:not([aria-busy])")) return;
  shown = null;
  abandonRequests();
  forgetReader();
  const form = signInForm(refusal, () => {
    form.setAttribute("aria-busy", "true");
    draw();
  });
  header.replaceChildren(brand());
  main.replaceChildren(form);
  nameTab();
  form.querySelector("input")?.focus();
}

/** @param {unknown} error */
function showFailure(error) {
  shown = null;
  main.replaceChildren(heading("This page cannot be shown"), failure(error, redraw));
  main.removeAttribute("aria-busy");
  main.classList.remove("waiting");
}

function noteScroll() {
  if (shown && scrollY > 0) sessionStorage.setItem(`runlog.scroll ${shown.hash}`, String(scrollY));
  else if (shown) sessionStorage.removeItem(`runlog.scroll ${shown.hash}`);
}

/**
 * Another page is shown at once, and fills in.
 * @param {() => boolean} isCurrent
 * @param {number} scroll Where the reader was, if they are coming back.
 */
async function showAnother(isCurrent, scroll) {
  header.replaceChildren(...headerParts());
  main.replaceChildren(...drawPage());
  if (shown) main.focus({ preventScroll: true });
  shown = { subject: subject(), hash: location.hash };
  scrollTo(0, 0);
  nameTab();
  await settled();
  if (isCurrent()) outOfDate.textContent = "";
  if (isCurrent() && scroll > 0 && scrollY === 0) scrollTo(0, scroll);
}

/**
 * The same page is drawn out of sight, and replaces the old drawing only when it is whole.
 * @param {() => boolean} isCurrent
 * @param {boolean} isUnasked
 */
async function showAgain(isCurrent, isUnasked) {
  const next = el("div", {}, ...drawPage());
  await settled();
  if (!isCurrent()) return;
  const failed = next.querySelector(".failure p");
  if (failed && isUnasked && !main.querySelector(".failure")) {
    outOfDate.textContent = `This page could not be refreshed, and may be out of date. ${failed.textContent}`;
    return;
  }
  outOfDate.textContent = "";
  shown = { subject: subject(), hash: location.hash };
  swap(header, headerParts());
  swap(main, [...next.childNodes]);
  showTurnedPage();
}

async function draw({ isFresh = false, isUnasked = false } = {}) {
  const drawing = ++drawings;
  const isCurrent = () => drawing === drawings;
  abandonRequests();
  noteScroll();
  main.setAttribute("aria-busy", "true");
  drawingSince = Date.now();
  setTimeout(() => {
    if (isCurrent() && main.hasAttribute("aria-busy")) outOfDate.textContent = "The server is slow to answer, so this page may be out of date.";
  }, SLOW);
  try {
    await identify();
  } catch (error) {
    if (!isCurrent()) return;
    if (error instanceof Refusal && error.status === 403) askForToken("That token may not read.");
    else showFailure(error);
    return;
  }
  // Back must not lead one reader to what another was looking at.
  const { name } = reader();
  if (history.state && history.state.name !== name) history.replaceState(null, "", "#/");
  const scroll = history.state ? Number(sessionStorage.getItem(`runlog.scroll ${location.hash}`)) : 0;
  history.replaceState({ name }, "");

  const isSame = shown?.subject === subject();
  if (isFresh || !isSame) forgetAnswers();
  if (!isSame) outOfDate.textContent = "";
  main.classList.toggle("waiting", isSame && !isUnasked);
  await (isSame ? showAgain(isCurrent, isUnasked) : showAnother(isCurrent, scroll));
  if (!isCurrent()) return;
  main.removeAttribute("aria-busy");
  main.classList.remove("waiting");
  dropDetachedCharts();
  nameTab();
}

/** It waits while text is selected, which a new drawing would lose. */
function refresh() {
  const isIdle = shown && (!main.hasAttribute("aria-busy") || Date.now() - drawingSince >= HUNG) && getSelection()?.isCollapsed;
  if (isIdle && !document.hidden && !NEVER_REFRESHED.includes(pageName())) draw({ isFresh: true, isUnasked: true });
}

history.scrollRestoration = "manual";
addEventListener("hashchange", () => draw());
addEventListener("pagehide", noteScroll);
addEventListener("keydown", searchShortcut);
addEventListener("runlog:redraw", () => draw({ isFresh: true }));
addEventListener("runlog:unauthorized", () => askForToken("That token was not accepted."));
document.addEventListener("visibilitychange", refresh);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", recolourCharts);
setInterval(refresh, MINUTE);
draw();
