//! Keeps a job's secrets out of its events, before they reach even the spool.

use std::borrow::Cow;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use runlog_core::event::{ENVIRONMENT, Event, PARENT_RUN_ID, PERIOD_START};
use runlog_core::json::{map_strings, quote};
use runlog_core::secret::{self, MASK};
use runlog_core::task::lock;

use super::context::{AIRFLOW, is_airflow_task, period_start};

/// Reading the environment takes several times as long as recording a line of a log.
const REREAD_AFTER: Duration = Duration::from_millis(100);

/// Masks the passwords of URLs, and the values of the environment variables that are named like secrets.
pub(crate) struct Masks {
    is_on: bool,
    /// Secrets that are not in the environment.
    given: Vec<String>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    secrets: Vec<String>,
    read_at: Option<Instant>,
}

impl Masks {
    pub(crate) fn new(is_on: bool, given: Vec<String>) -> Self {
        Self { is_on, given, known: Mutex::default() }
    }

    /// Reloads the secrets. Call this only on the job's own threads: another thread could read the environment while
    /// the job changes it.
    pub(crate) fn read_environment(&self) {
        let secrets = [secret::among(std::env::vars_os()), self.given.clone()].concat();
        *lock(&self.known) = Known { secrets, read_at: Some(Instant::now()) };
    }

    /// Like [`Self::read_environment`], unless that has just been done.
    pub(crate) fn keep_up_with_environment(&self) {
        let read_at = lock(&self.known).read_at;
        if read_at.is_none_or(|read_at| read_at.elapsed() > REREAD_AFTER) {
            self.read_environment();
        }
    }

    pub(crate) fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.is_on { secret::masked(text, &lock(&self.known).secrets) } else { text.into() }
    }

    /// Masks the secrets in `json`, which must be valid JSON.
    pub(crate) fn json<'a>(&self, json: &'a str) -> Cow<'a, str> {
        // A secret of digits alone is read as a number. One that is only part of a number is a coincidence.
        let is_secret = json.starts_with(|c: char| c.is_ascii_digit()) && self.text(json) == MASK;
        if is_secret { quote(MASK).into() } else { map_strings(json, |text| self.text(text)) }
    }

    pub(super) fn event(&self, event: Event) -> Event {
        event.map(
            |text| self.text(text),
            |key, json| match key {
                PARENT_RUN_ID => None,
                AIRFLOW if is_airflow_task(json) => None,
                PERIOD_START if period_start(json.trim_matches('"')).is_ok() => None,
                ENVIRONMENT if json.starts_with('"') => Some(self.names(json)),
                "reads" | "writes" => Some(self.names(json)),
                _ => Some(self.json(json)),
            },
        )
    }

    /// Masks the names of datasets or of an environment. A secret that is a plain word, such as `postgres`, is left,
    /// since masking it would name something else.
    fn names<'a>(&self, json: &'a str) -> Cow<'a, str> {
        let mut secrets = lock(&self.known).secrets.clone();
        secrets.retain(|secret| !secret.bytes().all(|byte| byte.is_ascii_lowercase()));
        if self.is_on { map_strings(json, |name| secret::masked(name, &secrets)) } else { json.into() }
    }
}
