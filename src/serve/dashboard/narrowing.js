// The one choice of team and environment, and the conditions by which it narrows each kind of row.

import { query } from "./api.js";
import { el, picker } from "./dom.js";
import { hereFromTheTop, parameter } from "./place.js";
import { KEY, MAY_NAME_NO_ENVIRONMENT, all, any, is, literal } from "./sql.js";

export const PRODUCTION = "production";

export const chosenTeam = () => parameter("team") || null;
export const chosenEnvironment = () => parameter("env") || null;
export const isNarrowed = () => chosenTeam() !== null || chosenEnvironment() !== null;

/** As the tables spell it. */
const environmentName = () => (chosenEnvironment() === PRODUCTION ? null : chosenEnvironment());
export const isInEnvironment = (column = "environment") => chosenEnvironment() !== null && is(column, environmentName());

/** For rows that have `team` and `environment`, as those of `resources` do. */
export function isChosen() {
  const team = chosenTeam();
  return all(isInEnvironment(), team !== null && `array_has(string_to_array(team, ', '), ${literal(team)})`);
}

const ofChosen = (/** @type {string} */ column) => `(SELECT ${column} FROM audit_logs.resource_health WHERE ${isChosen()})`;
const keyIn = (/** @type {string} */ environment) => `concat(${KEY}, '/', ${environment})`;

/**
 * What has events: the chosen resources, their incidents, and the rules, sinks and pulls at the root of those.
 * @param {string} column
 */
function ofSubjects(column) {
  const incidents = `FROM audit_logs.incidents WHERE ${isChosenIncident()}`;
  return `(SELECT ${column} FROM (SELECT * FROM ${ofChosen("destination_id, environment, resource_type, resource_id")}
    UNION ALL SELECT destination_id, environment, 'incident' AS resource_type, incident_id AS resource_id ${incidents}
    UNION ALL SELECT destination_id, environment, resource_type, resource_id ${incidents} AND resource_type IN ('alert', 'sink', 'pull')))`;
}

/** For runs, and other rows that have a resource and its environment. */
export const isChosenRun = () => all(isInEnvironment(), chosenTeam() !== null && `${keyIn("environment")} IN ${ofChosen(keyIn("environment"))}`);

/**
 * For events. One that leaves out its environment counts for each that has its resource.
 * @param {string} attributes Their column.
 * @param {string} mayLeaveItOut
 */
export function isChosenEvent(attributes = "attributes", mayLeaveItOut = MAY_NAME_NO_ENVIRONMENT) {
  const [named, hasTeam] = [`environment_of(${attributes})`, chosenTeam() !== null];
  if (!hasTeam && environmentName() === null) return all(isInEnvironment(named));
  const isThere = isInEnvironment(named) || `${keyIn(named)} IN ${ofSubjects(keyIn("environment"))}`;
  return all(`${KEY} IN ${ofSubjects(KEY)}`, any(all(is(named, null), mayLeaveItOut), isThere));
}

/** For `errors`. */
export const isChosenError = () => isChosenEvent("details");

/** For `user_actions` and `schema_changes`, which hold no starts or outcomes. */
export const isChosenEntry = () => isChosenEvent("details", "true");

/** An incident is a team's if it is the team's to mend, or affects it. */
export function isChosenIncident() {
  const team = chosenTeam();
  return all(isInEnvironment(), team !== null && `incident_id IN (SELECT incident_id FROM audit_logs.incident_teams WHERE ${is("team", team)})`);
}

/**
 * For usage, which names a resource by its id or its name.
 * @param {string} column
 */
export function isChosenByName(column) {
  const key = (/** @type {string} */ name) => `concat(destination_id, '/', ${name})`;
  const isNamed = (/** @type {string} */ name) => `${key(column)} IN ${ofChosen(key(name))}`;
  return chosenTeam() === null && environmentName() === null ? "true" : `(${isNamed("resource_id")} OR ${isNamed("resource_name")})`;
}

/** The teams and the environments that have resources or incidents. */
export async function choices() {
  const [rows, ofIncidents] = await Promise.all([
    query("SELECT DISTINCT team, environment FROM audit_logs.resource_health"),
    query("SELECT DISTINCT team FROM audit_logs.incident_teams"),
  ]);
  const sorted = (/** @type {string[]} */ names) => [...new Set(names)].sort();
  return {
    hasResources: rows.length > 0,
    teams: sorted([...rows, ...ofIncidents].flatMap((row) => row.team?.split(", ") ?? [])),
    environments: sorted(rows.flatMap((row) => row.environment ?? [])),
  };
}

/** Nothing, if there is nothing to choose between. */
export async function narrowingPickers() {
  const { teams, environments } = await choices();
  /** @type {(name: string, label: string, names: string[]) => HTMLElement | false} */
  const choice = (name, label, names) => {
    const chosen = parameter(name) ?? "";
    const offered = [...new Set([...names, chosen])].filter(Boolean);
    const change = (/** @type {string} */ value) => (location.hash = hereFromTheTop({ [name]: value || null }));
    const options = [["", `All ${label.toLowerCase()}s`], ...offered.map((one) => [one, one])];
    return offered.length > 0 && picker({ id: name, "aria-label": label }, options, chosen, change);
  };
  const pickers = [choice("team", "Team", teams), choice("env", "Environment", environments.length > 0 ? [PRODUCTION, ...environments] : [])];
  return pickers.some(Boolean) && el("div", { class: "filters narrowing" }, ...pickers);
}
