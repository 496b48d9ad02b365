// The one choice of team and environment, and the conditions by which it narrows each kind of row.

import { query } from "./api.js";
import { el, picker } from "./dom.js";
import { hereFromTheTop, parameter } from "./place.js";
import { all, is, literal, mayBeIn } from "./sql.js";

const PRODUCTION = "production";
const KEY = "concat(destination_id, '/', resource_type, '/', resource_id)";

export const chosenTeam = () => parameter("team") || null;
export const chosenEnvironment = () => parameter("env") || null;
export const isNarrowed = () => chosenTeam() !== null || chosenEnvironment() !== null;

/** As the tables spell it. */
const environmentName = () => (chosenEnvironment() === PRODUCTION ? null : chosenEnvironment());
const isInEnvironment = (column = "environment") => chosenEnvironment() !== null && is(column, environmentName());

/** For rows that have `team` and `environment`, as those of `resources` do. */
export function isChosen() {
  const team = chosenTeam();
  return all(isInEnvironment(), team !== null && `array_has(string_to_array(team, ', '), ${literal(team)})`);
}

/** @param {string} column */
const ofChosen = (column) => `(SELECT ${column} FROM audit_logs.resource_health WHERE ${isChosen()})`;
const isOfChosen = () => `${KEY} IN ${ofChosen(KEY)}`;

/** For runs, and other rows that have a resource and its environment. */
export const isChosenRun = () => all(isInEnvironment(), chosenTeam() !== null && isOfChosen());

/** For events. Not every one outside production names its environment. */
export function isChosenEvent() {
  const isOutsideProduction = environmentName() !== null;
  return all(chosenEnvironment() !== null && mayBeIn(environmentName()), (chosenTeam() !== null || isOutsideProduction) && isOfChosen());
}

/** For the views of events that have their attributes as `details`. */
export function isChosenEntry() {
  const named = "environment_of(details)";
  const mayBeThere = chosenEnvironment() !== null && `${named} IS NULL OR ${isInEnvironment(named)}`;
  return all(mayBeThere, (chosenTeam() !== null || environmentName() !== null) && isOfChosen());
}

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

/** The teams and the environments that have resources. */
export async function choices() {
  const rows = await query("SELECT DISTINCT team, environment FROM audit_logs.resource_health");
  const sorted = (/** @type {string[]} */ names) => [...new Set(names)].sort();
  return {
    hasResources: rows.length > 0,
    teams: sorted(rows.flatMap((row) => row.team?.split(", ") ?? [])),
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
