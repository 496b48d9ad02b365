// A list of events, each of which opens to show its payload.

/** @import {Row} from "./dom.js" */
import { badge, el, empty, time } from "./dom.js";
import { runLink } from "./place.js";

/**
 * Indents JSON by its tokens. Parsing it would round large numbers.
 * @param {string} json
 */
function indented(json) {
  let depth = 0;
  const line = () => `\n${"  ".repeat(depth)}`;
  return json.replace(/"(?:[^"\\]|\\.)*"|\{\}|\[\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return (depth++, token + line());
    if (token === "}" || token === "]") return (depth--, line() + token);
    return { ",": `,${line()}`, ":": ": " }[token] ?? token.trim();
  });
}

/** @param {Row} event */
function payload(event) {
  const shown = Object.entries(event).filter(([column, value]) => value != null && column !== "event_date");
  const show = (/** @type {string} */ column, /** @type {any} */ value) => {
    if (["metrics", "attributes", "extra"].includes(column)) return el("pre", {}, indented(value));
    return column === "run_id" ? runLink(event) : String(value);
  };
  return el("dl", { class: "payload" }, ...shown.flatMap(([column, value]) => [el("dt", {}, column), el("dd", {}, show(column, value))]));
}

/**
 * @param {Row[]} events
 * @param {(event: Row) => Node | string} [when]
 */
export function eventList(events, when = (event) => time(event.occurred_at) || "") {
  if (events.length === 0) return empty("No events match.");
  const item = (/** @type {Row} */ event) => {
    const said = el("span", { class: "said" }, event.error_message ?? event.message ?? event.metrics ?? event.attributes);
    const summary = el("summary", {}, el("span", { class: "when" }, when(event)), badge(event.severity), el("strong", {}, event.event_type), said);
    const details = el("details", { toggle: () => details.children.length === 1 && details.append(payload(event)) }, summary);
    return el("li", {}, details);
  };
  return el("ol", { class: "events" }, ...events.map(item));
}
