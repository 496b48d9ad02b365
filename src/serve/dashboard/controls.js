// Acting on a resource or an incident: pausing, resuming, muting, retiring and taking it.

/** @import {Row} from "./api.js" */
/** @import {Child} from "./dom.js" */
import { get, now, query, send } from "./api.js";
import { el, failure, redraw } from "./dom.js";
import { resourceValues } from "./links.js";
import { queryString } from "./place.js";
import { reader } from "./session.js";
import { isResource } from "./sql.js";

/** @typedef {(order: {action: string, for?: string, note?: string}, button: HTMLElement) => Promise<void>} Act */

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

/** @param {Row | undefined} row Of `resource_health` or `incidents`. */
export const isMuted = (row) => Date.parse(row?.muted_from) <= now() + CLOCK_SKEW && Date.parse(row?.muted_until) > now();

/**
 * Buttons that take one order between drawings, and show that it is under way.
 * @param {Record<string, string | null | undefined>} subject As `/v1/control` names it.
 * @param {(act: Act) => Child[]} buttons
 */
function orders(subject, buttons) {
  const problem = el("div");

  /** @param {HTMLElement | null} pressed */
  function showWorking(pressed) {
    for (const button of group.querySelectorAll("button")) {
      button.ariaDisabled = pressed && "true";
      button.ariaBusy = button === pressed ? "true" : null;
    }
  }

  /** @type {Act} */
  async function act(order, button) {
    showWorking(button);
    problem.replaceChildren();
    try {
      const body = JSON.stringify({ ...order, resource: subject });
      // With a signal of its own, leaving the page does not stop it.
      await send("v1/control", { body, headers: { "Content-Type": "application/json" }, signal: new AbortController().signal });
      for (const field of group.querySelectorAll("input")) field.value = "";
      redraw();
    } catch (error) {
      problem.replaceChildren(failure(error));
      showWorking(null);
    }
  }

  const group = el("div", { class: "filters" }, ...buttons(act), problem);
  return group;
}

/**
 * @param {string} id
 * @param {string} text
 * @param {(button: HTMLElement) => unknown} press
 */
function button(id, text, press) {
  const made = el("button", { id, click: () => made.ariaDisabled || press(made) }, text);
  return made;
}

/**
 * It has one width either way, so that no other button moves under the pointer.
 * @param {Row} row
 * @param {Act} act
 */
function muteButton(row, act) {
  const length = el("select", { id: "mute-for", "aria-label": "Mute for" }, ...Object.entries(MUTES).map(([value, text]) => el("option", { value }, text)));
  if (isMuted(row)) return el("span", { class: "mute" }, button("mute", "Unmute", (it) => act({ action: "mute", for: "0s" }, it)));
  return el("span", { class: "mute joined" }, button("mute", "Mute", (it) => act({ action: "mute", for: length.value }, it)), length);
}

/**
 * Nothing, unless the token may append.
 * @param {Row} resource
 */
export async function resourceControls(resource) {
  if (!reader().may_append) return null;
  const { health, outlook } = await stateNow(resource);
  if (!health || !outlook) return null;
  const pause = `Pause ${health.resource_name}? It will not run until someone resumes it.`;
  const retire = `Retire ${health.resource_name}? It gets no signals until it runs again.`;
  const mayPause = outlook.can_pause && !outlook.paused_by_hand && health.health !== "retired";
  return orders(resourceValues(resource), (act) => [
    health.paused && button("pause", "Resume", (it) => act({ action: "resume" }, it)),
    mayPause && button(health.paused ? "hold" : "pause", health.paused ? "Keep paused" : "Pause", (it) => confirm(pause) && act({ action: "pause" }, it)),
    muteButton(health, act),
    health.health !== "retired" && button("retire", "Retire", (it) => confirm(retire) && act({ action: "retire" }, it)),
  ]);
}

/**
 * Nothing, unless it is open and the token may append.
 * @param {Row} incident
 */
export function incidentControls(incident) {
  if (!reader().may_append || incident.resolved_at) return null;
  return orders({ type: "incident", id: incident.incident_id, destination: incident.destination_id }, (act) => {
    const note = el("input", { id: "note", maxlength: 1000, placeholder: "A note for the others", "aria-label": "Note" });
    const take = button("ack", "Acknowledge", (it) => act({ action: "ack", note: note.value }, it));
    take.classList.add("primary");
    return [el("form", { class: "filters take", submit: (/** @type {Event} */ event) => event.preventDefault() }, note, take), muteButton(incident, act)];
  });
}
