//! Keeps secrets out of what a job logs.

use std::borrow::Cow;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::secret;
use crate::task::lock;

/// Reading the environment takes several times as long as recording a line.
const REREAD_AFTER: Duration = Duration::from_millis(100);

/// Use it only on the job's own threads. Another could read the environment while the job changes it.
pub(super) struct Masks {
    given: Vec<String>,
    known: Mutex<Option<Known>>,
}

struct Known {
    secrets: Vec<String>,
    read_at: Instant,
}

impl Masks {
    pub(super) fn new(given: Vec<String>) -> Self {
        Self { given, known: Mutex::default() }
    }

    /// The next use reads the environment again.
    pub(super) fn forget(&self) {
        *lock(&self.known) = None;
    }

    pub(super) fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut known = lock(&self.known);
        known.take_if(|known| known.read_at.elapsed() > REREAD_AFTER);
        let Known { secrets, .. } = known.get_or_insert_with(|| Known {
            secrets: [secret::among(std::env::vars_os()), self.given.clone()].concat(),
            read_at: Instant::now(),
        });
        if text.contains("://") || secrets.iter().any(|secret| text.contains(secret)) {
            secret::masked(text, secrets.clone()).into()
        } else {
            text.into()
        }
    }

    pub(super) fn apply_within(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.apply(text).into_owned(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.apply_within(item)),
            Value::Object(members) => members.values_mut().for_each(|member| self.apply_within(member)),
            _ => {}
        }
    }
}
