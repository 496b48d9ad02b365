// One table: whether it is fresh and right. The verdict is that of `runlog check`.

/** @import {Row} from "../api.js" */
import { get, query } from "../api.js";
import { RESOURCE, healthTable, toIncident, whereabouts } from "../columns.js";
import { stateNow } from "../controls.js";
import { badge, block, el, folded, heading, ifAny, loading, note, tiles } from "../dom.js";
import { ago, count, counted, listed, time } from "../format.js";
import { lineage } from "../lineage.js";
import { resourceLink } from "../links.js";
import { PRODUCTION, chosenEnvironment } from "../narrowing.js";
import { href, parameter, queryString } from "../place.js";
import { reader } from "../session.js";
import { KEY, all, is, literal } from "../sql.js";
import { listing, table } from "../table.js";
import { deadline } from "./resource.js";

const MOST_BUILDERS = 3;

function named() {
  const environment = parameter("environment") ?? chosenEnvironment();
  return { name: parameter("name") ?? "", destination: parameter("destination"), environment: environment === PRODUCTION ? null : environment };
}

/** As with `runlog check`, no destination means every one. */
const isInPlace = () => all(is("environment", named().environment), named().destination !== null && is("destination_id", named().destination));

/** @param {string[]} resources Each as TYPE/ID. */
const isAmong = (resources, kind = "resource_type", id = "resource_id") => `concat(${kind}, '/', ${id}) IN (${resources.map(literal)})`;

/** @param {string[]} builders */
const testsOf = (builders) => `SELECT * FROM audit_logs.resources WHERE ${isInPlace()} AND health IS DISTINCT FROM 'retired' AND ${KEY} IN (
  SELECT concat(destination_id, '/', downstream_type, '/', downstream_id) FROM audit_logs.lineage
  WHERE ${all("is_test", isInPlace(), isAmong(builders, "upstream_type", "upstream_id"))})`;

/** @param {string[]} resources */
const rowsOf = (resources) => query(`SELECT * FROM audit_logs.resources WHERE ${all(isInPlace(), isAmong(resources))} ORDER BY last_success_at DESC NULLS LAST`);

/** @param {Row} checked */
async function figures(checked) {
  const [builders, [tests]] = await Promise.all([
    rowsOf(checked.resources),
    query(`SELECT count(*) AS known, count(*) FILTER (WHERE health IN ('healthy', 'running') AND last_success_at IS NOT NULL) AS passed,
      count(*) FILTER (WHERE health = 'failing') AS failed FROM (${testsOf(checked.resources)})`),
  ]);
  const [latest] = builders;
  const outlooks = await Promise.all(builders.slice(0, MOST_BUILDERS).map(async (builder) => (await stateNow(builder)).outlook));
  const isSource = checked.resources.every((/** @type {string} */ name) => name.startsWith("source/"));
  const when = el("span", {}, time(latest?.last_success_at), latest?.health === "warning" && ", with a warning");
  const rest = tests.known - tests.passed - tests.failed;
  return tiles([
    { label: isSource ? "Last checked for freshness" : "Last built", value: ago(latest?.last_success_at), state: latest?.health === "warning" && "warning", detail: when },
    {
      label: "Tests",
      value: tests.known > 0 && `${count(tests.passed)} of ${count(tests.known)} pass`,
      state: tests.failed > 0 && "failing",
      detail: tests.known === 0 ? "None is known" : rest > 0 && `${count(rest)} warned or did not run`,
    },
    deadline(outlooks.find((outlook) => outlook?.ready_by) ?? null),
    {
      label: isSource ? "Declared as" : "Built by",
      value: builders.length === 0 ? checked.resources.join(", ") : el("span", { class: "names" }, ...listed(builders.slice(0, MOST_BUILDERS).map(resourceLink), builders.length)),
      detail: latest?.owner && `Owner: ${latest.owner}`,
    },
  ]);
}

/** @param {Row} checked */
async function problems(checked) {
  const known = await rowsOf(checked.problems.slice(0, 1000).map((/** @type {Row} */ problem) => problem.resource));
  const rows = checked.problems.map((/** @type {Row} */ problem) => {
    const [, resource_type, resource_id] = /^(.*?)\/(.*)$/s.exec(problem.resource) ?? [];
    const isIt = (/** @type {Row} */ row) => row.resource_type === resource_type && row.resource_id === resource_id && row.destination_id === problem.destination;
    return { resource_type, resource_id, destination_id: problem.destination, environment: named().environment, ...known.find(isIt), ...problem };
  });
  /** @type {import("../table.js").Column[]} */
  const columns = [
    { title: "State", show: (row) => badge(row.state) },
    { ...RESOURCE, sort: undefined },
    { title: "Since", show: (row) => time(row.since) },
    { title: "Why", kind: "wide", show: (row) => el("div", {}, folded(row.reason), toIncident(row)) },
  ];
  return listing({ name: "problems", title: "Trouble in it, its tests and all upstream", columns, size: 10 }, rows);
}

/** The same question, for a shell. */
function command() {
  const word = (/** @type {string} */ text) => (/^[\w./:][\w./:-]*$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
  const { name, ...options } = named();
  const flags = Object.entries(options).flatMap(([flag, value]) => (value === null ? [] : `--${flag}=${word(value)}`));
  return ["runlog check", ...flags, name.startsWith("-") && "--", word(name)].filter(Boolean).join(" ");
}

async function whole() {
  const { name, destination, environment } = named();
  const elsewhere = (/** @type {string} */ text, /** @type {Record<string, string>} */ place) =>
    el("a", { href: href("table", { ...named(), ...place }) }, text);
  const own = reader().destinations ?? [];
  if (destination === null && own.length > 1) {
    return [heading(name), note("Choose its destination: ", ...listed(own.map((one) => elsewhere(one, { destination: one }))), ".")];
  }
  const isVisible = destination === null || (reader().destinations?.includes(destination) ?? true);
  const checked = isVisible && (await get(`v1/check?${queryString(named())}`));
  if (!checked) return [heading("No such table"), note("Nothing is known to write it. ", el("a", { href: href("search", { q: name }) }, "Search for the name"), ".")];
  if (environment !== null && !(await rowsOf(checked.resources)).some((builder) => builder.health)) {
    return [heading(name), note(`It has not been built in ${environment}. `, elsewhere("See it in production", { environment: PRODUCTION }), ".")];
  }
  const verdict = checked.ok ? "Nothing is failing or late in it, its tests or anything upstream." : `Do not rely on it. It has ${counted(checked.problems.length, "problem")}.`;
  return [
    heading(name, checked.ok ? "well" : "in doubt"),
    el("p", { class: "subtitle" }, destination !== null || environment !== null ? `Table${whereabouts({ destination_id: destination, environment })}. ` : "", verdict),
    loading(() => figures(checked)),
    !checked.ok && loading(() => problems(checked)),
    table({ ...healthTable(() => testsOf(checked.resources)), filters: undefined, name: "tests", title: "Its tests", size: 10, none: () => "None is known." }),
    ifAny(async () => (await rowsOf(checked.resources)).slice(0, 1).map((builder) => ifAny(() => lineage(builder)))),
    el("div", { class: "command" }, el("p", { class: "muted" }, "A job can ask the same before it reads the table:"), block(command())),
  ];
}

export const tablePage = () => [loading(whole)];
