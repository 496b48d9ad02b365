//! What a start, a heartbeat or an outcome reports about its run, beyond the event's columns.

use std::borrow::Cow;

use runlog_core::json::{Scanner, Value};

use super::fact::Fact;

#[derive(Debug, Default)]
pub(crate) struct Details<'a> {
    pub attempt: Option<i64>,
    /// If the event is a failure, whether the scheduler will try again.
    pub will_retry: bool,
    /// If the event is a cancellation, whether an upstream failure caused it.
    pub blocked: bool,
    /// Whether the event ends the run without giving a status. If the run reported an error earlier, it has failed.
    pub is_bare_end: bool,
    /// If the event is a success, whether a failure that the run has already reported takes precedence.
    pub keeps_failure: bool,
    pub parent_run_id: Option<Cow<'a, str>>,
    pub url: Option<Cow<'a, str>>,
    pub owner: Option<Cow<'a, str>>,
}

impl<'a> Details<'a> {
    /// Adds the attributes that any job may send. `read_other` is given each of the remaining keys and its value.
    pub(crate) fn with_attributes(
        mut self,
        fact: &Fact<'a>,
        mut read_other: impl FnMut(&mut Self, &str, Value<'a>),
    ) -> Self {
        let Some(attributes) = fact.attributes else { return self };
        // Attributes that are not a JSON object are ignored.
        let _ = Scanner::new(attributes).object(|key, value| match &*key.text() {
            "attempt" => self.attempt = attempt(value),
            "will_retry" => self.will_retry = is_true(value),
            "blocked" => self.blocked = is_true(value),
            "parent_run_id" => self.parent_run_id = text(value),
            "url" => self.url = text(value),
            "owner" => self.owner = text(value),
            other => read_other(&mut self, other, value),
        });
        self
    }
}

/// The value as text. `None` for null and for blank text.
pub(crate) fn text(value: Value<'_>) -> Option<Cow<'_, str>> {
    Some(value.non_null()?.text()).filter(|text| !text.trim().is_empty())
}

/// The value as a whole number. It may be a string, since CSV has no types.
pub(crate) fn count(value: Value<'_>) -> Option<i64> {
    value.whole_number().or_else(|| value.text().trim().parse().ok())
}

/// The value as an attempt number. Attempts are numbered from 1.
pub(crate) fn attempt(value: Value<'_>) -> Option<i64> {
    count(value).filter(|attempt| *attempt > 0)
}

fn is_true(value: Value<'_>) -> bool {
    value.text().trim().eq_ignore_ascii_case("true")
}
