//! Keeps secrets out of what a job logs.

use std::borrow::Cow;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::secret;
use crate::task::lock;

/// Reading the environment takes several times as long as recording a line.
const REREAD_AFTER: Duration = Duration::from_millis(100);
/// Of one metric or attribute, or of a log record's extra fields.
const MOST_JSON_BYTES: usize = 256 << 10;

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

    /// Masks the strings and keys of JSON. What is too large or too deep to be kept becomes a string that says so.
    pub(super) fn apply_to_json<'a>(&self, json: &'a str) -> Cow<'a, str> {
        let Some(value) = (json.len() <= MOST_JSON_BYTES).then(|| serde_json::from_str::<Value>(json).ok()).flatten()
        else {
            return format!("\"<{} bytes of JSON, too large or too deep to keep>\"", json.len()).into();
        };
        let masked = self.within(&value);
        // Writing it again could change a long number's digits.
        if masked == value { json.into() } else { masked.to_string().into() }
    }

    fn within(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.apply(text).into(),
            Value::Array(items) => items.iter().map(|item| self.within(item)).collect(),
            Value::Object(members) => {
                members.iter().map(|(key, member)| (self.apply(key), self.within(member))).collect()
            }
            other => other.clone(),
        }
    }
}
