// The review of a time range: what `runlog report` says of it.

/** @import {Row} from "../api.js" */
/** @import {Column} from "../table.js" */
import { get, now, query } from "../api.js";
import { bars } from "../charts.js";
import { el, empty, heading, loading, note, panel } from "../dom.js";
import { DAY, count } from "../format.js";
import { incidentLink } from "../links.js";
import { chosenEnvironment, chosenTeam } from "../narrowing.js";
import { queryString } from "../place.js";
import { range, rangePicker } from "../range.js";
import { storable } from "../sql.js";
import { listing } from "../table.js";

/** The start of the first day on which a run ended. It needs no run to be read. */
const firstDay = async () => Date.parse((await query("SELECT min(run_date) AS first FROM audit_logs.runs"))[0].first);

/** @param {Row} row */
function subject({ cells: [name], detail, incident }) {
  const named = incident ? incidentLink({ incident_id: incident[0], destination_id: incident[1] }, name) : name;
  return el("div", {}, named, detail && el("small", {}, detail));
}

/**
 * @param {Row} section
 * @param {number} position
 */
function sectionOf({ title, note: what, columns: titles, rows, more }, position) {
  /** @type {Column[]} */
  const columns = titles.map((/** @type {string} */ name, /** @type {number} */ at) =>
    at === 0 ? { title: name, kind: "wide", show: subject } : { title: name, show: (/** @type {Row} */ row) => row.cells[at] });
  return listing({ name: `section${position}`, title, columns }, rows, { tools: note(what), below: more > 0 && note(`And ${count(more)} more.`) });
}

/** @param {{title: string, bars: [string, number][]}} chart */
function chartOf({ title, bars: all }) {
  const series = [{ label: title, colour: "bad", data: all.map(([, value]) => value) }];
  return panel(title, all.some(([, value]) => value > 0) ? bars(title, all.map(([label]) => label), series, count) : empty("None."));
}

async function content() {
  const until = range().until ?? now();
  const since = range().since ?? Math.min((await firstDay()) || Infinity, until - DAY);
  if (since >= until) return empty("This time range has yet to begin.");
  const asked = { since: storable(since), until: storable(until), team: chosenTeam(), environment: chosenEnvironment() };
  const report = await get(`v1/report?${queryString(asked)}`);
  if (!report) return empty("Nothing has been recorded yet.");
  return [
    el("p", { class: "subtitle" }, report.title),
    el("p", { class: "lead" }, report.summary),
    el("div", { class: "pair" }, ...report.charts.map(chartOf)),
    ...report.sections.map(sectionOf),
  ];
}

export const review = () => [heading("Review", null, rangePicker()), loading(content)];
