//! Attributes that an event gets unless it has its own.

use std::borrow::Cow;

use crate::json::{JsonKind, Object, Value};

/// Adds each of `defaults` that the JSON lacks, or has as null. Attributes that are not an object move under `value`.
pub fn with_defaults<'a>(attributes: Option<Cow<'a, str>>, defaults: &[(&str, &str)]) -> Option<Cow<'a, str>> {
    let mut members = match attributes.as_deref().map(Value::parse) {
        Some(Ok(own)) if own.kind() == JsonKind::Object => own.members(),
        Some(Ok(own)) => vec![("value".into(), own)],
        Some(Err(_)) => return attributes,
        None => Vec::new(),
    };
    members.retain(|(key, value)| value.kind() != JsonKind::Null || defaults.iter().all(|(name, _)| name != key));
    let lacking: Vec<_> = defaults.iter().filter(|(name, _)| members.iter().all(|(key, _)| key != name)).collect();
    if lacking.is_empty() {
        return attributes;
    }
    let mut completed = Object::default();
    completed.push_all(&members);
    for (key, text) in lacking {
        completed.push_text(key, text);
    }
    completed.finish()
}
