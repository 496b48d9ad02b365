// Where an incident stands, in plain words.

/** @import {Row} from "./api.js" */
/** @import {Child} from "./dom.js" */
import { get, now, query } from "./api.js";
import { isMuted, stateNow } from "./controls.js";
import { el } from "./dom.js";
import { ago, counted, listed, time } from "./format.js";
import { resourceLink } from "./links.js";
import { queryString } from "./place.js";
import { reader } from "./session.js";
import { all, is, literal } from "./sql.js";

const MOST_NAMED = 5;

/** @param {Row} incident */
export const isIncident = ({ incident_id, destination_id }) => all(is("incident_id", incident_id), is("destination_id", destination_id));

/** @param {Row} incident */
export function titleOf({ resource_name: name, trouble, resolved_at, root_in_trouble, unrecovered }) {
  if (resolved_at) return `${name} was ${trouble}`;
  if (root_in_trouble) return `${name} is ${trouble}`;
  return unrecovered > 0 ? `${name} has recovered, but ${counted(unrecovered, "other has", "others have")} not` : `${name} has recovered, for now`;
}

/** @param {Row} incident */
async function taken(incident) {
  const { acknowledged_by, acknowledged_at, resolved_at } = incident;
  if (!acknowledged_at) return [resolved_at ? "Nobody took it." : "Nobody has taken it yet."];
  const [last] = await query(`SELECT occurred_at, author, message FROM audit_logs.event_log
    WHERE ${all(isIncident(incident), "event_type = 'incident.acknowledged'", `occurred_at >= ${literal(acknowledged_at)}`)} ORDER BY occurred_at DESC LIMIT 1`);
  const when = last?.occurred_at ?? acknowledged_at;
  const released = !acknowledged_by && !resolved_at && " It has come back or changed hands since, so nobody has it now.";
  return [el("strong", {}, acknowledged_by ?? last?.author ?? "Someone"), " took it ", ago(when), ".", last?.message && el("q", {}, last.message), released];
}

/**
 * @param {Row} incident
 * @param {boolean} isInTrouble
 */
async function members(incident, isInTrouble) {
  const rows = await query(`SELECT * FROM (SELECT *, count(*) OVER (PARTITION BY in_trouble) AS total,
      row_number() OVER (PARTITION BY in_trouble ORDER BY is_root DESC, resource_name, resource_type, resource_id) AS place
    FROM audit_logs.incident_resources WHERE ${isIncident(incident)}) WHERE place <= ${MOST_NAMED} ORDER BY place`);
  const wanted = rows.filter((row) => row.in_trouble === isInTrouble);
  return listed(wanted.map(resourceLink), wanted[0]?.total);
}

/** @param {Row} incident */
async function left(incident) {
  if (incident.quiet_since) {
    return ["Nothing since ", time(incident.quiet_since), ". It has come back before, so it stays open until it has been well for a while."];
  }
  const names = await members(incident, true);
  return names.length > 0 ? names : ["Nothing."];
}

/** @param {Row} incident */
async function recovered(incident) {
  const names = await members(incident, false);
  return names.length > 0 ? names : ["Nothing yet."];
}

/** @param {Row} incident */
async function told(incident) {
  /** @type {{sink: string, told: boolean, teams: string[]}[]} */
  const sinks = await get(`v1/told?${queryString({ incident: incident.incident_id })}`);
  const named = sinks.filter((one) => one.told).map(({ sink, teams }) => (teams.length > 0 ? `${teams.join(", ")} on ${sink}` : sink));
  if (named.length > 0) return [...listed(named), "."];
  if (incident.historical) return ["Nobody. It was long past when runlog first saw it."];
  const isAdmin = reader().destinations === null;
  if (isAdmin && sinks.length === 0) return ["Nobody. No sink of incidents is set up."];
  if (!incident.announced_at) return [incident.muted ? "Nobody, since it is muted." : "Nobody. It came back soon after it ended, and is told again only if it lasts."];
  // A sink keeps no record of an incident that is over, and a tenant cannot see the account's sinks.
  const known = isAdmin && !incident.resolved_at ? ", but no sink has had it yet." : ".";
  return ["It was announced at ", time(incident.announced_at), known];
}

/** @param {Row} incident */
async function muted(incident) {
  const until = (/** @type {Row} */ row) => ["Until ", time(row.muted_until), " (", ago(row.muted_until), ")"];
  if (isMuted(incident)) return [...until(incident), ". A team that it reaches later is still told."];
  const { health } = await stateNow(incident);
  if (isMuted(health)) return [...until(health), ", for as long as only ", resourceLink(incident), " is at fault. That is muted, and not the incident."];
  if (Date.parse(incident.muted_from) > now()) return ["Not yet. A mute is planned from ", time(incident.muted_from), " to ", time(incident.muted_until), "."];
  return ["No."];
}

/** @param {Row} incident */
export async function standing(incident) {
  const open = { Taken: taken, "Still in trouble": left, Recovered: recovered, Told: told, Muted: muted };
  /** @type {[string, (incident: Row) => Promise<Child[]>][]} */
  const parts = Object.entries(incident.resolved_at ? { Taken: taken, Told: told } : open);
  const lines = await Promise.all(parts.map(async ([label, say]) => [el("dt", {}, label), el("dd", {}, ...(await say(incident)))]));
  return el("dl", { class: "standing" }, ...lines.flat());
}
