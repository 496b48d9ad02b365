// Pausing, resuming, muting and retiring a resource.

/** @import {Row} from "./api.js" */
import { get, now, query, send } from "./api.js";
import { el, failure, redraw } from "./dom.js";
import { resourceValues } from "./links.js";
import { queryString } from "./place.js";
import { reader } from "./session.js";
import { isResource } from "./sql.js";

/** By a reader's clock that is behind, a mute of a moment ago lies ahead. */
const CLOCK_SKEW = 5 * 60_000;
const MUTES = { "1h": "1 hour", "8h": "8 hours", "1d": "1 day", "7d": "7 days" };

/**
 * Its row of `resource_health`, and what is expected of it. Either may be missing.
 * @param {Row} resource
 */
export async function stateNow(resource) {
  const isNamed = resource.resource_type !== null && resource.resource_id !== null;
  const isVisible = reader().destinations?.includes(resource.destination_id) ?? true;
  const [[health], outlook] = await Promise.all([
    query(`SELECT *, error_cause(last_error) AS cause FROM audit_logs.resource_health WHERE ${isResource(resource)}`),
    isNamed && isVisible ? get(`v1/resource?${queryString(resourceValues(resource))}`) : null,
  ]);
  return { health, outlook };
}

/**
 * Production, which is null, and the environments that have health. The others have only runs.
 * @returns {Promise<(string | null)[]>}
 */
export async function watchedEnvironments() {
  const rows = await query("SELECT DISTINCT environment FROM audit_logs.resource_health WHERE environment IS NOT NULL ORDER BY 1");
  return [null, ...rows.map((row) => row.environment)];
}

/** @param {Row | undefined} health */
export const isMuted = (health) => Date.parse(health?.muted_from) <= now() + CLOCK_SKEW && Date.parse(health?.muted_until) > now();

/**
 * Nothing, unless the token may append.
 * @param {Row} resource
 */
export async function controls(resource) {
  if (!reader().may_append) return null;
  const { health, outlook } = await stateNow(resource);
  if (!health || !outlook) return null;
  const problem = el("div");
  let isSending = false;

  /** @param {{action: string, for?: string}} order */
  async function act(order) {
    if (isSending) return;
    isSending = true;
    problem.replaceChildren();
    problem.setAttribute("aria-busy", "true");
    try {
      const body = JSON.stringify({ ...order, resource: resourceValues(resource) });
      // With a signal of its own, leaving the page does not stop it.
      await send("v1/control", { body, headers: { "Content-Type": "application/json" }, signal: new AbortController().signal });
      redraw();
    } catch (error) {
      problem.replaceChildren(failure(error));
    }
    problem.removeAttribute("aria-busy");
    isSending = false;
  }

  const button = (/** @type {string} */ id, /** @type {string} */ text, /** @type {() => void} */ click) => el("button", { id, click }, text);
  const length = el("select", { id: "mute-for", "aria-label": "Mute for" }, ...Object.entries(MUTES).map(([value, text]) => el("option", { value }, text)));
  const question = `Retire ${health.resource_name}? It gets no signals until it runs again.`;
  const mayPause = outlook.can_pause && !outlook.paused_by_hand;
  return el("div", { class: "filters" },
    health.paused && button("pause", "Resume", () => act({ action: "resume" })),
    mayPause && button(health.paused ? "hold" : "pause", health.paused ? "Keep paused" : "Pause", () => act({ action: "pause" })),
    isMuted(health)
      ? button("mute", "Unmute", () => act({ action: "mute", for: "0s" }))
      : el("span", { class: "joined" }, button("mute", "Mute", () => act({ action: "mute", for: length.value })), length),
    health.health !== "retired" && button("retire", "Retire", () => confirm(question) && act({ action: "retire" })),
    problem,
  );
}
