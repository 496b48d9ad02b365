// Whether runlog itself works: its monitor, sinks, rules and pulls.

/** @import {Row} from "../api.js" */
/** @import {Column} from "../table.js" */
import { get } from "../api.js";
import { badge, el, folded, heading, loading, note, tiles } from "../dom.js";
import { ago, listed, time } from "../format.js";
import { href, pageName } from "../place.js";
import { reader } from "../session.js";
import { listing } from "../table.js";

const MOST_NAMED = 3;
/** @type {Record<string, string>} */
const KINDS = { sink: "sink", alert: "rule", pull: "pull", pass: "server's pass" };

/** @returns {Promise<{warning: string | null, last_pass: string | null, parts: Row[]}>} */
const ownState = () => get("v1/monitor");

/** @param {string} text */
const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

/** Nothing, if all works. */
export async function stateBanner() {
  const { warning, parts } = await ownState();
  const failing = parts.filter((part) => part.error !== null).map((part) => `the ${KINDS[part.type]} ${part.name}`);
  const broken = failing.length > 0 && `${listed(failing.slice(0, MOST_NAMED), failing.length).join("")} ${failing.length > 1 ? "are" : "is"} failing`;
  const said = [warning, broken].flatMap((text) => (text ? sentence(text) : [])).join(" ");
  const details = pageName() !== "state" && el("a", { href: href("state") }, "See runlog's own state");
  return said !== "" && el("div", { class: "banner own-state", role: "status" }, said, details);
}

async function content() {
  const { warning, last_pass, parts } = await ownState();
  /** @type {Column[]} */
  const columns = [
    { title: "State", show: (part) => badge(part.error === null ? "not failing" : "failing") },
    { title: "Name", kind: "name", show: (part) => el("div", {}, part.name, el("small", {}, KINDS[part.type])) },
    { title: "Failed at", show: (part) => time(part.failed_at) },
    { title: "Error", kind: "wide", show: (part) => folded(part.error) },
  ];
  const failingFirst = parts.toSorted((a, b) => Number(a.error === null) - Number(b.error === null));
  return [
    tiles([{ label: "The monitor last ran", value: ago(last_pass), detail: time(last_pass), state: warning !== null && "failing" }]),
    reader().destinations === null
      ? listing({ name: "", title: "Sinks, rules, pulls and passes", columns }, failingFirst, { none: "The settings have none, and this server's timers are off." })
      : note("Only an admin sees the sinks, rules and pulls, which are the whole account's."),
  ];
}

export const state = () => [heading("runlog's own state"), loading(content)];
