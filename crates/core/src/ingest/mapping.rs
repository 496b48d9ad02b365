//! `--map`: turns a record of any shape into one of ours.

use std::borrow::Cow;

use super::numbers::{self, DecimalMark};
use super::record::{Record, same_key};
use crate::error::{Error, Result};
use crate::event::schema::{COUNT_COLUMNS, TEXT_COLUMNS};
use crate::json::{JsonKind, Object, Value, quote};

/// Where one column's value comes from, parsed from text:
///
/// | Text | Meaning |
/// |---|---|
/// | `occurred_at=info.ts` | A dotted path into the record. A number picks from an array. |
/// | `metrics.rows=count` | One key of `metrics` or `attributes`. |
/// | `resource_type='job'` | A constant, in single or double quotes. |
/// | `status=` | Nothing: the record's own `status` is kept in `extra`. |
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[warn(missing_docs)]
pub struct Mapping {
    column: String,
    key: Option<String>,
    origin: Origin,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Path(String),
    Constant(String),
    Nothing,
}

impl std::str::FromStr for Mapping {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (target, origin) =
            text.split_once('=').ok_or_else(|| Error::input(format!("{text:?} is not COLUMN=PATH")))?;
        let (target, origin) = (target.trim(), origin.trim());
        let (column, key) =
            target.split_once('.').map_or((target, None), |(column, key)| (column, Some(key.to_owned())));
        let column = column.to_ascii_lowercase();
        let (column, key) = match COUNT_COLUMNS.iter().find(|(name, _)| *name == column && key.is_none()) {
            Some((_, metric)) => ("metrics".to_owned(), Some((*metric).to_owned())),
            None => (column, key),
        };
        let known = match key {
            Some(_) => matches!(&*column, "metrics" | "attributes"),
            None => column == "occurred_at" || (column != "extra" && TEXT_COLUMNS.contains(&&*column)),
        };
        if !known {
            let columns = TEXT_COLUMNS[..TEXT_COLUMNS.len() - 1].join(", ");
            return Err(Error::input(format!("{target:?} cannot be mapped"))
                .with_hint(format!("use occurred_at, {columns}, metrics.KEY or attributes.KEY")));
        }
        let quoted =
            ['\'', '"'].into_iter().find_map(|quote_mark| origin.strip_prefix(quote_mark)?.strip_suffix(quote_mark));
        let origin = match quoted {
            Some(constant) => Origin::Constant(constant.to_owned()),
            None if origin.is_empty() => Origin::Nothing,
            None => Origin::Path(origin.to_owned()),
        };
        Ok(Self { column, key, origin })
    }
}

/// Writes the mapping in the syntax that it is parsed from, in a canonical spelling.
impl std::fmt::Display for Mapping {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.column)?;
        if let Some(key) = &self.key {
            write!(f, ".{key}")?;
        }
        match &self.origin {
            Origin::Path(path) => write!(f, "={path}"),
            Origin::Constant(constant) => write!(f, "='{constant}'"),
            Origin::Nothing => f.write_str("="),
        }
    }
}

#[warn(missing_docs)]
impl Mapping {
    pub(super) fn starts_in(&self, record: &Record<'_>) -> bool {
        matches!(&self.origin, Origin::Path(path) if record.has(path) || path.split_once('.').is_some_and(|(first, _)| record.has(first)))
    }

    fn path(&self) -> Option<&str> {
        if let Origin::Path(path) = &self.origin { Some(path) } else { None }
    }

    fn json<'a>(&self, record: &Record<'a>) -> Option<Cow<'a, str>> {
        let path = match &self.origin {
            Origin::Path(path) => path,
            Origin::Constant(constant) => return Some(quote(constant).into()),
            Origin::Nothing => return None,
        };
        let step = |value: Value<'a>, name: &str| match value.kind() {
            JsonKind::Array => value.items().get(name.parse::<usize>().ok()?)?.non_null(),
            _ => value.get(name),
        };
        // A CSV header may itself have dots in it.
        if let Some(value) = record.get(path) {
            return Some(value.json());
        }
        let mut names = path.split('.');
        let first = record.get(names.next()?)?;
        // A cell may hold JSON as text.
        if first.kind() == JsonKind::String {
            let text = first.text();
            let inner = names.try_fold(Value::parse(&text).ok()?, |value, name| value.get(name))?;
            return Some(inner.json().into_owned().into());
        }
        names.try_fold(first, step).map(Value::json)
    }
}

/// Every CSV cell is text, and a metric is meant as a number.
fn as_metric<'a>(key: &str, cell: &str, json: &'a str, mark: DecimalMark) -> Result<Cow<'a, str>> {
    let count = match (COUNT_COLUMNS.iter().position(|(_, metric)| *metric == key), Value::parse(json)) {
        (Some(position), Ok(value)) => numbers::of_cell(position, cell, value, mark)?,
        _ => None,
    };
    let unquoted = json.trim_matches('"');
    if Value::parse(unquoted).is_ok_and(|value| value.kind() == JsonKind::Number) {
        return Ok(unquoted.trim().into());
    }
    Ok(count.map_or(json.into(), |count| count.to_string().into()))
}

/// The record in our own shape. Sets `matched[i]` if `mappings[i]` found a value.
pub(super) fn apply(
    mappings: &[Mapping],
    record: &Record<'_>,
    mark: DecimalMark,
    matched: &mut [bool],
) -> Result<String> {
    let (mut shaped, mut extra) = (Object::default(), Object::default());
    let mut keyed = [("metrics", Object::default()), ("attributes", Object::default())];
    for (mapping, matched) in mappings.iter().zip(matched) {
        let json = mapping.json(record);
        *matched |= json.is_some() || mapping.origin == Origin::Nothing;
        let Some(json) = json else {
            if let (Origin::Path(path), "occurred_at" | "event_type") = (&mapping.origin, &*mapping.column) {
                return Err(Error::input(format!(
                    "{} is missing: the record has no {path}, only {}",
                    mapping.column,
                    record.keys()
                ))
                .with_hint(format!(
                    "a constant needs quotes that reach runlog: --map \"{}='{path}'\"",
                    mapping.column
                )));
            }
            continue;
        };
        match (&mapping.key, keyed.iter_mut().find(|(column, _)| *column == mapping.column)) {
            (Some(key), Some(("metrics", metrics))) => {
                metrics.push(key, &as_metric(key, mapping.path().unwrap_or(key), &json, mark)?);
            }
            (Some(key), Some((_, attributes))) => attributes.push(key, &json),
            _ => shaped.push(&mapping.column, &json),
        }
    }
    for (column, object) in keyed {
        if let Some(json) = object.finish() {
            shaped.push(column, &json);
        }
    }
    let taken: Vec<usize> = mappings.iter().filter_map(|mapping| record.position(mapping.path()?)).collect();
    for (position, (key, value)) in record.fields.iter().enumerate() {
        if taken.contains(&position) {
            continue;
        }
        let displaced = same_key(key, "extra") || mappings.iter().any(|mapping| same_key(key, &mapping.column));
        let object = if displaced { &mut extra } else { &mut shaped };
        object.push(key, &value.json());
    }
    if let Some(json) = extra.finish() {
        shaped.push("extra", &json);
    }
    Ok(shaped.finish().map_or_else(|| "{}".to_owned(), Cow::into_owned))
}
