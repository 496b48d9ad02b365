//! Whether a resource is in trouble, since when and why. No I/O.

use std::collections::BTreeMap;

use runlog_core::cause;
use runlog_core::event::Severity;
use runlog_core::secret::without_passwords;
use runlog_core::time::Timestamp;

use crate::alert::{ALERT, Alert};
use crate::declared::Declarations;
use crate::facts::key::ResourceKey;
use crate::facts::notice::NoticeKind;
use crate::health::incident::TroubleKind;
use crate::health::summary::Summary;

#[derive(Debug, Clone)]
pub(crate) struct Trouble {
    pub kind: TroubleKind,
    pub severity: Severity,
    pub began: Timestamp,
    /// The time of the last event that shows the trouble.
    pub latest: Timestamp,
    pub cause: String,
    /// Equal for causes that differ only in details such as numbers and ids.
    pub signature: String,
    /// Whether other resources with the same signature are likely to have the same cause.
    pub(crate) has_groupable_cause: bool,
    pub failures: usize,
}

pub(super) type Troubles<'a> = BTreeMap<&'a ResourceKey, Trouble>;

/// The trouble of every resource that has any. Resources that are retired or paused by hand are left out. So are alert
/// rules, and jobs that have never run, once they are removed from the settings.
pub(crate) fn all<'a>(
    summaries: &'a BTreeMap<ResourceKey, Summary>,
    alerts: &[Alert],
    declarations: &Declarations,
) -> Troubles<'a> {
    let mut troubles = Troubles::new();
    for (key, summary) in summaries {
        let (Some(kind), Some(id)) = (&key.kind, &key.id) else { continue };
        if summary.is_retired() || summary.is_paused_by_hand() {
            continue;
        }
        let is_undeclared = || key.resource().is_some_and(|resource| declarations.of(&resource).due.is_none());
        if summary.is_stale() && summary.last_run_at().is_none() && is_undeclared() {
            continue;
        }
        let rule = || alerts.iter().find(|alert| kind == ALERT && key.destination.is_none() && alert.name == *id);
        let trouble = failing(id, summary)
            .or_else(|| stuck(summary))
            .or_else(|| firing(rule()?, summary))
            .or_else(|| blocked_stale_or_anomalous(summary));
        troubles.extend(trouble.map(|trouble| (key, trouble)));
    }
    troubles
}

fn failing(id: &str, summary: &Summary) -> Option<Trouble> {
    let streak = summary.streak();
    let (began, latest) = (*streak.first()?, *streak.last()?);
    let line = summary.last_error().and_then(line_of);
    let mut trouble = new_warning(TroubleKind::Failing, began, line.as_deref().unwrap_or("failed, and gave no reason"));
    trouble.signature = cause::signature(&trouble.cause, &[id, summary.name().unwrap_or(id)]);
    Some(Trouble {
        severity: Severity::Critical,
        latest,
        has_groupable_cause: line.as_deref().is_some_and(cause::gives_a_reason),
        failures: streak.len(),
        ..trouble
    })
}

/// The line of an error to show as its cause. Passwords are masked before a long line is truncated, because a sink
/// could not recognise one in a truncated URL.
fn line_of(error: &str) -> Option<String> {
    let line = cause::line_of(error)?;
    if line.ends_with('…') { cause::line_of(&without_passwords(error)) } else { Some(line) }
}

fn stuck(summary: &Summary) -> Option<Trouble> {
    let stuck = summary.stuck()?;
    let trouble = new_warning(TroubleKind::Stuck, stuck.at, stuck.value.message.as_deref().unwrap_or("has not ended"));
    Some(Trouble { severity: Severity::Critical, ..trouble })
}

fn firing(rule: &Alert, summary: &Summary) -> Option<Trouble> {
    let firing = summary.latest.firing.as_ref().filter(|_| summary.is_firing())?;
    let trouble =
        new_warning(TroubleKind::Firing, firing.at, firing.value.message.as_deref().unwrap_or("returns rows"));
    Some(Trouble { severity: rule.severity.unwrap_or(Severity::Warning), ..trouble })
}

fn blocked_stale_or_anomalous(summary: &Summary) -> Option<Trouble> {
    if let Some(at) = summary.blocked_at() {
        let trouble = new_warning(TroubleKind::Blocked, at, "was not run, because something before it failed");
        return Some(Trouble { has_groupable_cause: true, ..trouble });
    }
    let is_stale = summary.is_stale() && summary.last(NoticeKind::Stale) > summary.last(NoticeKind::Resumed);
    if let Some(stale) = summary.latest.stale.as_ref().filter(|_| is_stale) {
        let cause = stale.value.message.as_deref().unwrap_or("has not run");
        // Runs that go missing at the same time probably share a scheduler that has stopped.
        return Some(Trouble {
            latest: stale.at,
            has_groupable_cause: true,
            ..new_warning(TroubleKind::Stale, stale.value.due_at.unwrap_or(stale.at), cause)
        });
    }
    summary.anomaly().map(|odd| new_warning(TroubleKind::Anomaly, odd.at, &odd.value))
}

fn new_warning(kind: TroubleKind, at: Timestamp, cause: &str) -> Trouble {
    Trouble {
        kind,
        severity: Severity::Warning,
        began: at,
        latest: at,
        cause: cause.to_owned(),
        signature: kind.in_words().to_owned(),
        has_groupable_cause: false,
        failures: 0,
    }
}
