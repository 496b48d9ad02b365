//! Whether a resource is in trouble, since when and why. No I/O.

use std::collections::BTreeMap;

use runlog_core::cause;
use runlog_core::event::Severity;
use runlog_core::secret::without_passwords;
use runlog_core::text::digest;
use runlog_core::time::{DAY, Timestamp};

use crate::alert::{self, Alert};
use crate::declared::Declarations;
use crate::facts::key::ResourceKey;
use crate::facts::notice::NoticeKind;
use crate::health::incident::TroubleKind;
use crate::health::latest_notices::PausedBy;
use crate::health::relations;
use crate::health::summary::{SortedSummaries, Summary};
use crate::model::outcome::Setback;

/// A backfill leaves no state behind that a later run could mend, so its failure is trouble for this long.
pub(crate) const BACKFILL_TROUBLE: std::time::Duration = DAY;

#[derive(Debug, Clone)]
pub(crate) struct Trouble<'a> {
    pub kind: TroubleKind,
    pub severity: Severity,
    pub began: Timestamp,
    /// Other trouble that began at or after this time may follow from it.
    pub explains_from: Timestamp,
    /// The time of the last event that shows the trouble.
    pub latest: Timestamp,
    pub cause: String,
    /// The resource whose error `cause` is, if that is another.
    pub cause_from: Option<&'a ResourceKey>,
    /// Equal for causes that differ only in details such as numbers and ids.
    pub signature: String,
    /// Whether other resources with the same signature are likely to have the same cause.
    pub(crate) has_groupable_cause: bool,
    pub failures: usize,
    /// The run that last failed or was blocked.
    pub setback: Option<Setback>,
    /// The resource whose trouble is known to be the cause, whatever lineage says.
    pub due_to: Option<&'a ResourceKey>,
    /// Trouble that someone has paused explains other trouble, but neither opens an incident nor keeps one open.
    pub is_paused: bool,
    /// Whether the tool itself has been asked, so that the trouble still holds, however old its last event is.
    pub is_pulled: bool,
}

pub(crate) type Troubles<'a> = BTreeMap<&'a ResourceKey, Trouble<'a>>;

/// The trouble of every resource that has any. Retired resources are left out. So are alert rules, sinks, pulls, and
/// jobs that have never run, once they are removed from the settings.
pub(crate) fn all<'a>(
    summaries: &'a SortedSummaries,
    alerts: &[Alert],
    declarations: &Declarations,
    now: Timestamp,
) -> Troubles<'a> {
    let mut troubles = Troubles::new();
    for (key, summary) in summaries {
        let (Some(kind), Some(id), false) = (&key.kind, &key.id, summary.is_retired()) else { continue };
        let declared = || key.resource().map(|resource| declarations.of(&resource)).unwrap_or_default();
        let rule = || alert::of(key, alerts);
        let is_our_own = || rule().is_some() || declarations.has_part(kind, id);
        let trouble = failing(id, summary)
            .or_else(|| disabled(summary))
            .or_else(|| stuck(summary))
            .or_else(|| broken(key, summary).filter(|_| is_our_own()))
            .or_else(|| firing(rule()?, summary))
            .or_else(|| late(summary).filter(|_| summary.last_run_at().is_some() || declared().ready_by.is_some()))
            .or_else(|| blocked(summary))
            .or_else(|| stale(summary).filter(|_| summary.last_run_at().is_some() || declared().due.is_some()))
            .or_else(|| summary.anomaly().map(|odd| new_warning(TroubleKind::Anomaly, odd.at, &odd.value)))
            .or_else(|| failed_backfill(id, summary).filter(|trouble| now < trouble.latest + BACKFILL_TROUBLE));
        if let Some(trouble) = trouble {
            let is_paused = relations::is_paused_by_hand(key, summary, summaries);
            troubles.insert(key, Trouble { is_paused, is_pulled: summary.links.pulled_by.is_some(), ..trouble });
        }
    }
    add_awaited(&mut troubles, summaries);

    troubles
}

/// What a late resource waits on is late too, until it succeeds.
fn add_awaited<'a>(troubles: &mut Troubles<'a>, summaries: &'a SortedSummaries) {
    let late: Vec<&ResourceKey> =
        troubles.iter().filter(|(_, it)| it.kind == TroubleKind::Late).map(|(key, _)| *key).collect();
    for key in late {
        let Some(missed) = summaries[key].late().map(|late| &late.value) else { continue };
        let awaited = missed.waits_on.as_ref().and_then(|it| summaries.get_key_value(&key.neighbour(&it.kind, &it.id)));
        let Some((awaited, summary)) =
            awaited.filter(|(_, it)| it.last_well_at() < Some(missed.deadline) && !it.is_retired())
        else {
            continue;
        };
        let own = troubles.get_mut(key).expect("it was listed above");
        let state = if summary.is_running() { "is still running" } else { "has not run" };
        let cause =
            format!("{state}, so {} {}", key.resource().map(|it| it.to_string()).unwrap_or_default(), own.cause);
        let trouble = Trouble { cause, is_paused: own.is_paused || summary.is_paused_by_hand(), ..own.clone() };
        own.due_to = Some(awaited);
        troubles.entry(awaited).or_insert(trouble);
    }
}

fn failing(id: &str, summary: &Summary) -> Option<Trouble<'static>> {
    let (failures, cancellations) = (summary.streak(), summary.cancellation_streak());
    let (times, trouble) = match (&failures[..], cancellations) {
        ([], []) => return None,
        ([], [began, ..]) => {
            let cause = format!("was cancelled {} times since its last success", cancellations.len());
            (cancellations, new_warning(TroubleKind::Failing, *began, &cause))
        }
        ([began, ..], _) => {
            (&failures[..], of_failure(TroubleKind::Failing, *began, summary.last_failure(), id, summary))
        }
    };
    Some(Trouble { severity: Severity::Critical, latest: *times.last()?, failures: times.len(), ..trouble })
}

fn failed_backfill(id: &str, summary: &Summary) -> Option<Trouble<'static>> {
    let failure = summary.last_failed_backfill()?;
    let trouble = of_failure(TroubleKind::Backfill, failure.at, Some(&failure.value), id, summary);
    Some(Trouble { signature: format!("backfill {}", trouble.signature), ..trouble })
}

fn of_failure(
    kind: TroubleKind,
    at: Timestamp,
    run: Option<&Setback>,
    id: &str,
    summary: &Summary,
) -> Trouble<'static> {
    let line = run.and_then(|run| line_of(run.error.as_deref()?));
    let trouble = new_warning(kind, at, line.as_deref().unwrap_or("failed, and gave no reason"));
    Trouble {
        signature: cause::signature(&trouble.cause, &[id, summary.name().unwrap_or(id)]),
        has_groupable_cause: line.as_deref().is_some_and(cause::gives_a_reason),
        setback: run.cloned(),
        ..trouble
    }
}

/// The line of an error to show as its cause. Passwords are masked before a long line is truncated, because a sink
/// could not recognise one in a truncated URL.
fn line_of(error: &str) -> Option<String> {
    let line = cause::line_of(error)?;
    if line.ends_with('…') { cause::line_of(&without_passwords(error)) } else { Some(line) }
}

/// A job that its own tool has switched off is not due, so nothing else would show that it has stopped.
fn disabled(summary: &Summary) -> Option<Trouble<'static>> {
    let at = summary.last(NoticeKind::AutoPaused).filter(|_| summary.auto_paused_by() == Some(PausedBy::OtherTool))?;
    let trouble = new_warning(TroubleKind::Failing, at, "was switched off by the tool that runs it");
    Some(Trouble { severity: Severity::Critical, ..trouble }).filter(|_| summary.last_success_at() < Some(at))
}

fn stuck(summary: &Summary) -> Option<Trouble<'static>> {
    let stuck = summary.stuck()?;
    let trouble = new_warning(TroubleKind::Stuck, stuck.at, stuck.value.message.as_deref().unwrap_or("has not ended"));
    Some(Trouble { severity: Severity::Critical, explains_from: stuck.value.started_at, ..trouble })
}

/// The signature is the part's own, so two sinks that fail alike are two incidents. Neither is told of its own.
fn broken(key: &ResourceKey, summary: &Summary) -> Option<Trouble<'static>> {
    let broken = summary.broken()?;
    let cause = if broken.value.is_empty() { "cannot be run" } else { &broken.value };
    let (signature, trouble) =
        (digest([&*key.resource()?.to_string()]), new_warning(TroubleKind::Failing, broken.at, cause));
    Some(Trouble { severity: Severity::Critical, signature, has_groupable_cause: true, ..trouble })
}

fn firing(rule: &Alert, summary: &Summary) -> Option<Trouble<'static>> {
    let firing = summary.latest.firing.as_ref().filter(|_| summary.is_firing())?;
    let trouble =
        new_warning(TroubleKind::Firing, firing.at, firing.value.message.as_deref().unwrap_or("returns rows"));
    Some(Trouble { severity: rule.severity.unwrap_or(Severity::Warning), ..trouble })
}

fn late(summary: &Summary) -> Option<Trouble<'static>> {
    let missed = &summary.late()?.value;
    let trouble = new_warning(TroubleKind::Late, missed.deadline, missed.message.as_deref().unwrap_or("was not ready"));
    Some(Trouble { severity: Severity::Critical, ..trouble })
}

fn blocked(summary: &Summary) -> Option<Trouble<'static>> {
    let blocked = summary.blocked()?;
    let trouble = new_warning(TroubleKind::Blocked, blocked.at, "was not run, because something before it failed");
    Some(Trouble { has_groupable_cause: true, setback: Some(blocked.value), ..trouble })
}

fn stale(summary: &Summary) -> Option<Trouble<'static>> {
    let stale = summary.stale()?;
    let cause = stale.value.message.as_deref().unwrap_or("has not run");
    // Runs that go missing at the same time probably share a scheduler that has stopped.
    let trouble = new_warning(TroubleKind::Stale, stale.value.due_at.unwrap_or(stale.at), cause);
    Some(Trouble { latest: stale.at, has_groupable_cause: true, ..trouble })
}

fn new_warning(kind: TroubleKind, at: Timestamp, cause: &str) -> Trouble<'static> {
    Trouble {
        kind,
        severity: Severity::Warning,
        began: at,
        explains_from: at,
        latest: at,
        cause: cause.to_owned(),
        cause_from: None,
        signature: kind.in_words().to_owned(),
        has_groupable_cause: false,
        failures: 0,
        setback: None,
        due_to: None,
        is_paused: false,
        is_pulled: false,
    }
}
