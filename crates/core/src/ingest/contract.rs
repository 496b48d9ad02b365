//! What the settings require of an event type.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::error::{Error, Result};
use crate::event::Row;
use crate::event::schema::TEXT_COLUMNS;
use crate::json::{JsonKind, Value};

/// What events of one type must hold.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Contract {
    /// Columns, and keys such as `metrics.rows`, that must have a value.
    pub required: Vec<String>,
    /// The type that each key of `metrics` must have, if it is there.
    pub metrics: BTreeMap<String, ValueType>,
    /// The type that each key of `attributes` must have, if it is there.
    pub attributes: BTreeMap<String, ValueType>,
}

/// The type of a JSON value.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum ValueType {
    /// A whole number that fits 64 bits.
    Integer,
    /// Any number.
    Number,
    /// Text.
    String,
    /// True or false.
    Boolean,
    /// An object.
    Object,
    /// An array.
    Array,
}

#[warn(missing_docs)]
impl ValueType {
    fn admits(self, value: Value<'_>) -> bool {
        match self {
            Self::Integer => value.whole_number().is_some(),
            Self::Number => value.kind() == JsonKind::Number,
            Self::String => value.kind() == JsonKind::String,
            Self::Boolean => value.kind() == JsonKind::Bool,
            Self::Object => value.kind() == JsonKind::Object,
            Self::Array => value.kind() == JsonKind::Array,
        }
    }
}

/// A field's column, and its key within that if it is JSON.
fn locate(field: &str) -> Option<(usize, Option<&str>)> {
    let (column, key) = field.split_once('.').map_or((field, None), |(column, key)| (column, Some(key)));
    let index = TEXT_COLUMNS.iter().position(|name| *name == column)?;
    (key.is_none() || matches!(column, "metrics" | "attributes" | "extra")).then_some((index, key))
}

fn member<'a>(json: Option<&'a str>, key: &str) -> Option<Value<'a>> {
    let object = Value::parse(json?).ok()?;
    object.get(key).or_else(|| object.at(&key.split('.').collect::<Vec<_>>()))
}

#[warn(missing_docs)]
impl Contract {
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), String> {
        let unknown = self.required.iter().find(|field| *field != "occurred_at" && locate(field).is_none());
        unknown.map_or(Ok(()), |field| Err(format!("{field:?} is not a text column, metrics.KEY or attributes.KEY")))
    }

    pub(super) fn enforce(&self, row: &Row<'_>) -> Result<()> {
        let breach = |cause: String| Err(Error::input(format!("the contract for {} {cause}", row.event_type)));
        let texts = row.texts();
        for field in &self.required {
            let present = locate(field).is_none_or(|(column, key)| match key {
                Some(key) => member(texts[column], key).is_some(),
                None => texts[column].is_some_and(|text| !text.is_empty()),
            });
            if !present {
                return breach(format!("requires {field}"));
            }
        }
        for (column, json, types) in
            [("metrics", &row.metrics, &self.metrics), ("attributes", &row.attributes, &self.attributes)]
        {
            for (key, expected) in types {
                if member(json.as_deref(), key).is_some_and(|value| !expected.admits(value)) {
                    return breach(format!(
                        "wants {column}.{key} to be of type {}",
                        format!("{expected:?}").to_lowercase()
                    ));
                }
            }
        }
        Ok(())
    }
}
