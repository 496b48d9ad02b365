//! One input record, and the conversions that every source shares.

use std::borrow::Cow;

use super::text::{MAX_RECORD, too_large};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::json::{JsonKind, Object, Scanner, SyntaxError, Tree, Value};
use crate::text::excerpt;
use crate::time::{self, BadTime, DateOrder, Timestamp};

/// The fields of a JSON object, a row or a typed event, in order.
#[derive(Debug, Clone, Default)]
pub struct Record<'a> {
    pub fields: Vec<(Cow<'a, str>, Value<'a>)>,
    is_too_deep: bool,
}

impl<'a> Record<'a> {
    /// Replaces the fields with those of the scanner's next object.
    #[inline]
    pub(crate) fn read(&mut self, scanner: &mut Scanner<'a>) -> Result<()> {
        self.fields.clear();
        if scanner.peek() != Some(b'{') {
            return Err(Error::input("expected a JSON object"));
        }
        scanner.object(|key, value| self.fields.push((key.text(), value))).map_err(|syntax| match syntax {
            SyntaxError::CutOff | SyntaxError::TooDeep => Error::input(syntax.to_string()),
            _ => Error::input(format!("{syntax} at byte {}", scanner.offset() + 1)),
        })
    }

    /// Adds a field from its JSON. One that is nested too deeply is added as text, and refused by
    /// [`Self::check_limits`].
    pub(super) fn push_json(&mut self, key: &'a str, json: &'a str) {
        let member = Scanner::new(json).member_value();
        self.is_too_deep |= member.is_err();
        self.fields.push((key.into(), member.unwrap_or(Value::string(json))));
    }

    pub(super) fn clear(&mut self) {
        self.fields.clear();
        self.is_too_deep = false;
    }

    /// Checks a row or a typed event against the limits for JSON, which is the form in which it leaves the store.
    pub(super) fn check_limits(&self) -> Result<()> {
        // JSON escaping turns one byte into at most six.
        let size: usize = self.fields.iter().map(|(key, value)| key.len() + value.raw().len() + 1).sum();
        if size > MAX_RECORD || (6 * size > MAX_RECORD && self.to_json().len() > MAX_RECORD) {
            return Err(too_large());
        }
        if self.is_too_deep { Err(Error::input(SyntaxError::TooDeep.to_string())) } else { Ok(()) }
    }

    pub(super) fn to_json(&self) -> String {
        let mut object = Object::default();
        for (key, value) in &self.fields {
            object.push(key, &value.json());
        }
        object.finish().map_or_else(|| "{}".to_owned(), Cow::into_owned)
    }

    /// The record as a tree whose top level has the fields, in order.
    pub(super) fn tree(&self) -> Tree<'_> {
        Tree::new(self.fields.iter().map(|(key, value)| (&**key, *value)))
    }

    pub(crate) fn of_keys(names: &'a [String]) -> Self {
        let value = Value::parse("true").expect("true is JSON");
        Self { fields: names.iter().map(|name| (name.into(), value)).collect(), is_too_deep: false }
    }

    #[inline]
    pub(crate) fn has(&self, name: &str) -> bool {
        self.fields.iter().any(|(key, _)| same_key(key, name))
    }

    /// A field's value, unless it is null.
    #[inline]
    pub(crate) fn get(&self, name: &str) -> Option<Value<'a>> {
        self.fields[self.position(name)?].1.non_null()
    }

    /// A key that is spelled exactly wins over one that differs in case.
    #[inline]
    pub(super) fn position(&self, name: &str) -> Option<usize> {
        let exact = self.fields.iter().position(|(key, _)| key == name);
        exact.or_else(|| self.fields.iter().position(|(key, _)| same_key(key, name)))
    }

    /// Adds each of `fields` that the record lacks.
    pub(super) fn complete(&mut self, fields: &'a [(String, String)]) {
        for (key, value) in fields {
            if !self.has(key) {
                self.fields.push((key.into(), Value::string(value)));
            }
        }
    }

    pub(crate) fn keys(&self) -> String {
        let keys: Vec<String> = self.fields.iter().take(20).map(|(key, _)| excerpt(key)).collect();
        if keys.is_empty() { "none".to_owned() } else { keys.join(", ") }
    }
}

/// Presents a typed event as a record, so that the same rules apply to it as to JSON.
pub(super) fn with_event<T>(event: &Event, visit: impl FnOnce(&Record<'_>) -> T) -> T {
    let (time, payloads) = (event.time_text(), event.payloads());
    let mut record = Record::default();
    record.fields.push(("occurred_at".into(), Value::string(&time)));
    record.fields.extend(event.texts().map(|(name, text)| (name.into(), Value::string(text))));
    for (name, json) in &payloads {
        record.push_json(name, json);
    }
    visit(&record)
}

/// Keys match in any letter case, with spaces round them, and with a space for an underscore.
#[inline]
pub(crate) fn same_key(key: &str, name: &str) -> bool {
    let fold = |byte: u8| if byte == b' ' { b'_' } else { byte.to_ascii_lowercase() };
    // Most keys are ruled out here, without being read.
    if key.len() < name.len() {
        return false;
    }
    let key = key.trim_ascii();
    key.len() == name.len() && (key == name || key.bytes().zip(name.bytes()).all(|(a, b)| fold(a) == fold(b)))
}

/// Whether the cell is NULL as Snowflake, PostgreSQL, MySQL and Hive write it in text exports.
pub fn is_null_marker(cell: &[u8]) -> bool {
    cell == br"\N" || cell == br"\\N"
}

/// Declares the fields that a source takes from a record. `bind` fills them, refuses one given
/// twice, and gathers all the others in `rest`. A null is the same as an absent field.
macro_rules! fields {
    (struct $name:ident { $($field:ident = $key:literal),* $(,)? }) => {
        #[derive(Default)]
        struct $name<'a> {
            $($field: Option<$crate::json::Value<'a>>,)*
            rest: $crate::json::Object,
        }

        impl<'a> $name<'a> {
            #[inline]
            fn bind(record: &$crate::ingest::record::Record<'a>) -> $crate::error::Result<Self> {
                let mut bound = Self::default();
                for (key, value) in &record.fields {
                    let slot = match &**key {
                        $($key => &mut bound.$field,)*
                        $(other if $crate::ingest::same_key(other, $key) => &mut bound.$field,)*
                        other => {
                            bound.rest.push(other, &value.json());
                            continue;
                        }
                    };
                    if slot.replace(*value).is_some() {
                        return Err($crate::error::Error::input(format!("the key {:?} appears twice", key.trim())));
                    }
                }
                $(bound.$field = bound.$field.and_then($crate::json::Value::non_null);)*
                Ok(bound)
            }
        }
    };
}
pub(super) use fields;

/// The value as text. A number keeps its digits.
#[inline(always)]
pub(super) fn text(value: Option<Value<'_>>) -> Option<Cow<'_, str>> {
    value.map(Value::text)
}

/// The value as text, unless that is blank.
#[inline(always)]
pub(super) fn filled(value: Option<Value<'_>>) -> Option<Cow<'_, str>> {
    let text = value?.text();
    if text.bytes().all(|byte| byte.is_ascii_whitespace()) { None } else { Some(text) }
}

/// A required name, such as the event's type.
#[inline(always)]
pub(super) fn name<'a>(key: &str, value: Option<Value<'a>>) -> Result<Cow<'a, str>> {
    if value.is_some_and(|value| matches!(value.kind(), JsonKind::Object | JsonKind::Array)) {
        return Err(Error::input(format!("{key} must be text")));
    }
    trimmed(value).ok_or_else(|| Error::input(format!("{key} is missing")))
}

/// Like [`filled`], without the spaces round it. For words that we interpret.
#[inline(always)]
pub(super) fn trimmed(value: Option<Value<'_>>) -> Option<Cow<'_, str>> {
    without_spaces(value?.text())
}

/// Trims the text. `None` if nothing is left.
#[inline(always)]
pub(super) fn without_spaces(text: Cow<'_, str>) -> Option<Cow<'_, str>> {
    // A fast path: nearly all text needs no trimming, and this runs for five fields of every event.
    if *text.as_bytes().first()? > b' ' && *text.as_bytes().last()? > b' ' {
        return Some(text);
    }
    trimmed_copy(&text).map(Cow::Owned)
}

#[cold]
fn trimmed_copy(text: &str) -> Option<String> {
    Some(text.trim_ascii().to_owned()).filter(|text| !text.is_empty())
}

/// The value for a JSON column. A string that holds JSON gives that JSON, as exports have it.
#[inline(always)]
pub(super) fn json(value: Option<Value<'_>>) -> Option<Cow<'_, str>> {
    let value = value?;
    if value.kind() == JsonKind::String { json_in_string(value) } else { Some(value.json()) }
}

/// Like [`json`], for a row exported from a store: JSON in a string keeps even its spacing.
pub(super) fn stored_json(value: Option<Value<'_>>) -> Option<Cow<'_, str>> {
    let is_json = |text: &Cow<'_, str>| Value::parse(text).is_ok_and(|inner| inner.kind() != JsonKind::Null);
    text(value.filter(|value| value.kind() == JsonKind::String)).filter(is_json).or_else(|| json(value))
}

fn json_in_string(string: Value<'_>) -> Option<Cow<'_, str>> {
    fn within<'a>(content: &'a str, string: Value<'a>) -> Option<Cow<'a, str>> {
        Value::parse(content).map_or_else(|_| Some(string.json()), |inner| inner.non_null().map(Value::json))
    }
    match filled(Some(string))? {
        Cow::Borrowed(content) => within(content, string),
        Cow::Owned(content) => within(&content, string).map(|json| json.into_owned().into()),
    }
}

/// A required time.
#[inline(always)]
pub fn time(key: &str, value: Option<Value<'_>>, order: Option<DateOrder>) -> Result<Timestamp> {
    let text = filled(value).ok_or_else(|| Error::input(format!("{key} is missing")))?;
    time::parse(&text, order).map_err(|cause| {
        let error = Error::input(format!("{key} {} {cause}", excerpt(&text)));
        let is_readable = |order| time::parse(&text, Some(order)).is_ok();
        if order.is_none()
            && (is_readable(DateOrder::Dmy) || is_readable(DateOrder::Mdy))
            && cause != BadTime::OutOfRange
        {
            return error.with_hint("pass --date-order dmy or --date-order mdy");
        }
        error
    })
}

/// A `metrics` object with the `duration_ms` from `start` to `end`, if both are given and in order.
pub(super) fn duration_between<'a>(start: Option<Value<'_>>, end: Option<Value<'_>>) -> Option<Cow<'a, str>> {
    let (start, end) = (time::parse(&start?.text(), None).ok()?, time::parse(&end?.text(), None).ok()?);
    (start <= end).then(|| format!("{{\"duration_ms\":{}}}", end.since(start).as_millis()).into())
}
