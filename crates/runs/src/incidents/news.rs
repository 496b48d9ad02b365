//! Whether people should be told of an open incident, or told again. No I/O.

use runlog_core::cause;
use runlog_core::event::Severity;
use runlog_core::time::{DAY, Timestamp};

use super::grouping::{FLAP_WINDOW, IncidentGroup, key_of};
use super::situation::Situation;
use super::trouble::Trouble;
use crate::health::incident::{Incident, IncidentMember, News, RULES, TroubleKind};
use crate::health::relations::MAX_NESTING;
use crate::signals::pass_time::apart;

/// After this many failures in a row, a flapping incident is announced as a lasting one.
const FAILURES_THAT_END_FLAPPING: usize = 3;

/// A job whose error differs every time is told of only this many, until its next reminder.
const MAX_ERRORS_ANNOUNCED: usize = 4;
const TIMES_WORSE: u64 = 10;

impl Situation<'_> {
    /// Sets whether and why the incident is announced now, and records what people then know. Returns the news, also if
    /// a mute holds it back.
    pub(super) fn announce(&self, group: &IncidentGroup<'_>, incident: &mut Incident) -> Option<News> {
        // What new rules make of an incident that people know of is no news.
        let is_reassessed = group.stored().is_some_and(|it| it.rules < RULES) && incident.announced_at.is_some();
        if is_reassessed {
            incident.reminds_from = Some(self.time.date().to_datetime());
            incident.announced_size = incident.resources.len();
            incident.announced_owners.clone_from(&incident.owners);
        }
        let has_new_cause = !is_reassessed && self.has_new_cause(group);
        let has_moved_inwards =
            !has_new_cause && group.stored().is_some_and(|it| key_of(it.root(), &group.root) != group.root);
        if is_reassessed || has_moved_inwards {
            self.note_error(group, incident);
        }

        let news = match () {
            () if self.has_new_pause(group, incident) => Some(News::Paused),
            () if has_new_cause => Some(News::NewCause),
            () if is_reassessed => None,
            () => self.news(group, incident),
        };
        incident.news = news.filter(|_| !incident.muted && !incident.historical);
        incident.announce = incident.news.is_some();
        if incident.announce {
            self.note_announcement(group, incident);
        }
        news
    }

    pub(super) fn has_new_pause(&self, group: &IncidentGroup<'_>, incident: &Incident) -> bool {
        let is_newly_paused = |member: &IncidentMember| {
            member.in_trouble && !member.paused && self.is_paused_by_setting(&key_of(member, &group.root))
        };
        incident.resources.iter().any(is_newly_paused)
    }

    /// Whether the incident has another root, unless that is only the same trouble seen from further inside.
    fn has_new_cause(&self, group: &IncidentGroup<'_>) -> bool {
        let Some(old_root) = group.stored().map(|before| key_of(before.root(), &group.root)) else { return false };
        let inwards = std::iter::successors(Some(&old_root), |key| self.troubles.get(key)?.due_to);
        let gives_a_reason = |key| self.troubles.get(key).is_some_and(|trouble| trouble.has_groupable_cause);
        let is_inside = inwards.take(MAX_NESTING).any(|key| *key == group.root);
        !is_inside || (gives_a_reason(&group.root) && !gives_a_reason(&old_root))
    }

    fn news(&self, group: &IncidentGroup<'_>, incident: &Incident) -> Option<News> {
        let troubles = || group.members.iter().map(|key| &self.troubles[key]);
        let has_grown = incident.resources.len() > incident.announced_size;
        let (Some(before), Some(announced_at)) = (group.stored(), incident.announced_at.map(Timestamp::from)) else {
            let has_lasted = |it: &Trouble<'_>| {
                apart(self.time.now, it.began) >= FLAP_WINDOW || it.failures >= FAILURES_THAT_END_FLAPPING
            };
            return (!incident.flapping || has_grown || troubles().any(has_lasted)).then_some(News::Opened);
        };
        let (errors, root) = (&incident.announced_errors, self.root_failure(group));
        let has_new_error =
            root.is_some_and(|it| errors.len() < MAX_ERRORS_ANNOUNCED && !errors.contains(&it.signature));
        let rows = root.and_then(|root| cause::count_of_rows(&root.cause));
        let is_worse = rows.zip(incident.announced_rows).is_some_and(|(now, then)| now / TIMES_WORSE >= then.max(1));
        // Whoever mended the root has not taken what is left of other teams'.
        let is_left_to_others = !incident.root().in_trouble && before.teams.iter().any(|it| it.due && !it.responsible);
        let is_unheeded = (incident.acknowledged_by.is_none() || is_left_to_others)
            && troubles().any(|it| it.severity == Severity::Critical);
        let found = [
            (News::Critical, incident.severity > before.severity),
            (News::NewRows, troubles().any(|it| it.kind == TroubleKind::Firing && it.latest > announced_at)),
            (News::NewError, has_new_error),
            (News::Worse, is_worse),
            (News::Reminder, is_unheeded && self.is_reminder_due(group, incident)),
            // A long-running incident must not hide new failures.
            (News::Spread, has_grown && apart(self.time.now, announced_at) >= DAY),
            // An owner who would have heard of their own trouble must not miss it for being in a group.
            (News::NewOwner, incident.owners.iter().any(|owner| !incident.announced_owners.contains(owner))),
        ];
        found.into_iter().find(|(_, holds)| *holds).map(|(news, _)| news)
    }

    fn is_reminder_due(&self, group: &IncidentGroup<'_>, incident: &Incident) -> bool {
        let every = group.root.resource().map(|root| self.declarations.of(&root).remind_every).unwrap_or_default();
        !every.is_zero() && incident.reminds_from.is_some_and(|from| Timestamp::from(from) + every <= self.time.date())
    }

    /// The root's trouble, if it is a failure that says why.
    fn root_failure(&self, group: &IncidentGroup<'_>) -> Option<&Trouble<'_>> {
        self.troubles.get(&group.root).filter(|it| it.kind == TroubleKind::Failing && it.has_groupable_cause)
    }

    fn note_error(&self, group: &IncidentGroup<'_>, incident: &mut Incident) {
        let Some(root) = self.root_failure(group) else { return };
        let errors = &mut incident.announced_errors;
        if errors.len() < MAX_ERRORS_ANNOUNCED && !errors.contains(&root.signature) {
            errors.push(root.signature.clone());
        }
        incident.announced_rows = cause::count_of_rows(&root.cause);
    }

    fn note_announcement(&self, group: &IncidentGroup<'_>, incident: &mut Incident) {
        // A rule's event may be dated later than this pass, and must not look new to the next.
        let troubles = group.members.iter().map(|key| &self.troubles[key]);
        let firings = troubles.filter(|trouble| trouble.kind == TroubleKind::Firing);
        let announced_at = firings.map(|firing| firing.latest).fold(self.time.date(), Timestamp::max).to_datetime();
        (incident.announced_at, incident.announced_size) = (Some(announced_at), incident.resources.len());
        incident.announced_owners.clone_from(&incident.owners);
        for member in &mut incident.resources {
            member.paused = member.in_trouble && self.is_paused_by_setting(&key_of(member, &group.root));
        }
        // The root's team does not hear of a new owner.
        if incident.news == Some(News::NewOwner) {
            return;
        }
        if matches!(incident.news, Some(News::Opened | News::NewCause | News::Reminder)) {
            incident.announced_errors.clear();
        }
        incident.reminds_from = Some(announced_at);
        self.note_error(group, incident);
    }
}
