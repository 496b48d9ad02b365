//! What a report says of its figures. No I/O.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use bytesize::ByteSize;
use chrono::Days;
use indicatif::HumanCount;
use itertools::Itertools;
use runlog_core::secret::without_passwords;
use runlog_core::text::{counted, printable, shortened};
use runlog_core::time::Timestamp;
use runlog_runs::{ResourceKey, Teams, Zone};

use super::figures::{Figures, Flaky, Growth, IncidentFigures, Outcomes, Subject};
use super::section::{Chart, Content, Row, Section};

const MAX_ROWS: usize = 20;
const MAX_BARS: u64 = 16;
const NO_TEAM: &str = "no team";
const NOTHING: &str = "–";

pub(super) struct Writer<'a> {
    pub teams: &'a Teams,
    /// If it is empty, the report is of everyone.
    pub wanted: &'a [String],
    pub zone: Zone,
    pub period: Range<Timestamp>,
}

/// The figures of one team, or of all.
#[derive(Default)]
struct Totals {
    incidents: u64,
    open: u64,
    to_take: Vec<Duration>,
    to_recover: Vec<Duration>,
    runs: u64,
    failed: u64,
}

impl Totals {
    fn add_incident(&mut self, incident: &IncidentFigures) {
        self.incidents += 1;
        self.open += u64::from(incident.resolved_at.is_none());
        self.to_take.extend(incident.acknowledged_at.map(|at| at.since(incident.opened_at)));
        let recovered_at = incident.resolved_at.filter(|_| incident.ends_in_recovery);
        self.to_recover.extend(recovered_at.map(|at| at.since(incident.opened_at)));
    }

    fn add_outcomes(&mut self, outcomes: &Outcomes) {
        (self.runs, self.failed) = (self.runs + outcomes.runs, self.failed + outcomes.failed);
    }

    fn in_words(&self) -> String {
        let mut text = match (self.incidents, self.open) {
            (0, _) => "No incidents.".to_owned(),
            (count, 0) => format!("{}, all over.", counted(count, "incident")),
            (count, open) => format!("{}, {} still open.", counted(count, "incident"), HumanCount(open)),
        };
        if let Some(time) = median(&self.to_take) {
            text += &format!(" {} taken, after a median of {time}.", HumanCount(self.to_take.len() as u64));
        }
        if let Some(time) = median(&self.to_recover) {
            text += &format!(" Recovery took a median of {time}.");
        }
        format!("{text} {} of {} failed.", HumanCount(self.failed), counted(self.runs, "run"))
    }
}

impl Writer<'_> {
    pub(super) fn write(&self, figures: &Figures, places: &[String]) -> Content {
        let incidents = figures.incidents.iter().filter(|it| self.is_wanted(&self.teams_of_incident(it))).collect_vec();
        let outcomes = figures.outcomes.iter().filter(|it| self.is_wanted(&self.teams_of(&it.owner))).collect_vec();
        let mut totals = Totals::default();
        incidents.iter().for_each(|incident| totals.add_incident(incident));
        outcomes.iter().for_each(|outcomes| totals.add_outcomes(outcomes));

        let mut summary = totals.in_words();
        let others = figures.incidents.iter().filter(|it| self.is_reached_by(it)).count() - incidents.len();
        if others > 0 {
            summary += &format!(" Also affected by {} of other teams.", counted(others as u64, "incident"));
        }

        let whose = self.wanted.iter().chain(places).join(", ");
        let whose =
            if whose.is_empty() { "Pipelines".to_owned() } else { format!("Pipelines of {}", cell(&whose, 100)) };
        let [since, until] = [self.period.start, self.period.end].map(|time| self.zone.spell(time));
        Content {
            title: format!("{whose}, {since} to {until}"),
            summary,
            charts: vec![
                self.chart("Incidents begun", incidents.iter().map(|it| (it.opened_at, 1))),
                self.chart("Failed runs", outcomes.iter().map(|it| (it.ended_at.max(self.period.start), it.failed))),
            ],
            sections: vec![
                self.by_team(&incidents, &outcomes),
                self.what_broke(&figures.incidents),
                self.flaky(&figures.flaky),
                self.grown("Slower", "The median time of a success, against the period before.", &figures.slower),
                self.grown(
                    "Dearer",
                    "Cost and bytes billed against the period before, and paid rows against the same days of the month before.",
                    &figures.dearer,
                ),
            ],
        }
    }

    fn teams_of<'a>(&'a self, owners: &'a Option<String>) -> Vec<&'a str> {
        or_no_team(self.teams.or_owner(owners.as_deref().unwrap_or_default()))
    }

    /// An incident from before its team was in the settings goes by its owners.
    fn teams_of_incident<'a>(&'a self, incident: &'a IncidentFigures) -> Vec<&'a str> {
        let recorded = incident.team.as_ref().map(|names| names.split(", ").collect());
        or_no_team(
            recorded.unwrap_or_else(|| self.teams.of_first_owner(incident.owners.as_deref().unwrap_or_default())),
        )
    }

    fn is_wanted(&self, teams: &[&str]) -> bool {
        self.wanted.is_empty() || self.wanted.iter().any(|name| teams.contains(&name.as_str()))
    }

    /// Whether the incident is a wanted team's to mend, or affects one.
    fn is_reached_by(&self, incident: &IncidentFigures) -> bool {
        let affected = Vec::from_iter(incident.affected_teams.iter().flat_map(|names| names.split(", ")));
        self.is_wanted(&self.teams_of_incident(incident)) || self.is_wanted(&affected)
    }

    fn chart(&self, what: &str, values: impl Iterator<Item = (Timestamp, u64)>) -> Chart {
        let first = self.zone.date(self.period.start);
        let day_of = |time| (self.zone.date(time) - first).num_days().max(0) as u64;
        let days = day_of(self.period.end - Duration::from_micros(1)) + 1;
        let step = days.div_ceil(MAX_BARS);
        let label = |bar| (first + Days::new(bar * step)).format("%-d %b").to_string();
        let mut bars = (0..days.div_ceil(step)).map(|bar| (label(bar), 0)).collect_vec();
        for (time, value) in values.filter(|(time, _)| self.period.contains(time)) {
            bars[(day_of(time) / step) as usize].1 += value;
        }
        Chart {
            title: if step == 1 { format!("{what} each day") } else { format!("{what} in each {step} days") },
            bars,
        }
    }

    fn by_team(&self, incidents: &[&IncidentFigures], outcomes: &[&Outcomes]) -> Section {
        let mut teams: BTreeMap<&str, Totals> = BTreeMap::new();
        for incident in incidents {
            for team in self.teams_of_incident(incident) {
                teams.entry(team).or_default().add_incident(incident);
            }
        }
        for outcomes in outcomes {
            for team in self.teams_of(&outcomes.owner) {
                teams.entry(team).or_default().add_outcomes(outcomes);
            }
        }
        let teams = teams.into_iter().filter(|(name, _)| self.is_wanted(&[name]));
        let rows =
            teams.sorted_by_key(|(_, totals)| Reverse((totals.incidents, totals.failed))).map(|(name, totals)| {
                let counts =
                    [totals.incidents, totals.open, totals.to_take.len() as u64].map(|it| HumanCount(it).to_string());
                let times =
                    [&totals.to_take, &totals.to_recover].map(|times| median(times).unwrap_or(NOTHING.to_owned()));
                let runs = format!("{} of {}", HumanCount(totals.failed), HumanCount(totals.runs));
                Row {
                    cells: [&[cell(name, 60)][..], &counts, &times, &[runs]].concat(),
                    detail: None,
                    incident: None,
                    size: totals.incidents as f64,
                    sentence: format!("{}: {}", cell(name, 60), totals.in_words()),
                }
            });
        let columns = &["Team", "Incidents", "Open", "Taken", "To take", "To recover", "Failed runs"];
        section("By team", "Times are medians, from when the trouble began.", columns, rows)
    }

    fn what_broke(&self, incidents: &[IncidentFigures]) -> Section {
        let lasted =
            |incident: &IncidentFigures| incident.resolved_at.unwrap_or(self.period.end).since(incident.opened_at);
        let shown = incidents.iter().filter(|it| self.is_reached_by(it));
        let rows = shown.sorted_by_key(|it| Reverse((it.resolved_at.is_none(), lasted(it)))).map(|incident| {
            let (name, team) = (name(&incident.root), cell(&self.teams_of_incident(incident).join(", "), 60));
            let taken = incident.acknowledged_at.map(|at| rounded(at.since(incident.opened_at)));
            let ended = match (incident.resolved_at, incident.ends_in_recovery) {
                (None, _) => format!("open for {}", rounded(lasted(incident))),
                (Some(_), true) => format!("recovered in {}", rounded(lasted(incident))),
                (Some(_), false) => format!("closed after {}", rounded(lasted(incident))),
            };
            let cause =
                cell(&incident.cause.iter().fold(incident.trouble.clone(), |it, cause| format!("{it}: {cause}")), 160);
            Row {
                sentence: format!("{name} ({team}), {ended}; {cause}"),
                cells: vec![
                    name,
                    team,
                    self.zone.spell(incident.opened_at),
                    taken.unwrap_or(NOTHING.to_owned()),
                    ended,
                ],
                detail: Some(cause),
                incident: Some((incident.incident_id.clone(), incident.root.destination_id.clone())),
                size: lasted(incident).as_secs_f64(),
            }
        });
        let columns = &["Root", "Team", "Began", "Taken in", "Outcome"];
        section("What broke", "The open incidents first, and then the longest.", columns, rows)
    }

    /// The resource's name and its teams, if it belongs in the report.
    fn heading(&self, subject: &Subject) -> Option<(String, String)> {
        let teams = self.teams_of(&subject.owner);
        self.is_wanted(&teams).then(|| (name(subject), cell(&teams.join(", "), 60)))
    }

    fn flaky(&self, flaky: &[Flaky]) -> Section {
        let rows = flaky.iter().filter_map(|Flaky { subject, runs, failed, recoveries }| {
            let ((name, team), failed) =
                (self.heading(subject)?, format!("{} of {}", HumanCount(*failed), HumanCount(*runs)));
            let sentence =
                format!("{name} ({team}) recovered {} times; {failed} tries failed", HumanCount(*recoveries));
            let cells = vec![name, team, HumanCount(*recoveries).to_string(), failed];
            Some(Row { cells, detail: None, incident: None, size: *recoveries as f64, sentence })
        });
        let columns = &["Resource", "Team", "Recoveries", "Failed tries"];
        section("Flaky", "What failed and then succeeded more than once, retries included.", columns, rows)
    }

    fn grown(&self, title: &'static str, note: &'static str, grown: &[Growth]) -> Section {
        let rows = grown.iter().filter_map(|Growth { subject, measure, was, became }| {
            let (name, team) = self.heading(subject)?;
            let [before, now] = [*was, *became].map(|amount| match measure.as_str() {
                "seconds" => rounded(Duration::try_from_secs_f64(amount).unwrap_or_default()),
                "cost" => format!("cost {amount:.2}"),
                "bytes billed" => format!("{} billed", ByteSize(amount as u64)),
                other => format!("{} {other}", HumanCount(amount as u64)),
            });
            let times = became / was.max(0.001);
            let sentence = format!("{name} ({team}), from {before} to {now}");
            Some(Row {
                cells: vec![name, team, before, now, format!("×{times:.1}")],
                detail: None,
                incident: None,
                size: times,
                sentence,
            })
        });
        section(title, note, &["Resource", "Team", "Before", "Now", "Change"], rows)
    }
}

fn or_no_team(teams: Vec<&str>) -> Vec<&str> {
    if teams.is_empty() { vec![NO_TEAM] } else { teams }
}

fn section(
    title: &'static str,
    note: &'static str,
    columns: &'static [&'static str],
    mut rows: impl Iterator<Item = Row>,
) -> Section {
    let shown = rows.by_ref().take(MAX_ROWS).collect();
    Section { title, note, columns, rows: shown, more: rows.count() }
}

/// Users' text as one short line, with no password and no control character.
fn cell(text: &str, characters: usize) -> String {
    printable(&shortened(&without_passwords(text), characters)).into_owned()
}

fn name(Subject { name, destination_id, environment, .. }: &Subject) -> String {
    let place =
        ResourceKey { destination: destination_id.clone(), environment: environment.clone(), ..ResourceKey::default() };
    cell(&format!("{name}{}", place.whereabouts()), 80)
}

/// To its two largest units, such as "3h 5m".
fn rounded(time: Duration) -> String {
    let (seconds, two) = (time.as_secs(), |large: u64, large_unit, small: u64, small_unit| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit} {small}{small_unit}"),
    });
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => two(seconds / 60, "m", seconds % 60, "s"),
        3600..86_400 => two(seconds / 3600, "h", seconds / 60 % 60, "m"),
        _ => two(seconds / 86_400, "d", seconds / 3600 % 24, "h"),
    }
}

fn median(times: &[Duration]) -> Option<String> {
    let times = times.iter().sorted().collect_vec();
    let upper = **times.get(times.len() / 2)?;
    Some(rounded((*times[(times.len() - 1) / 2] + upper) / 2))
}
