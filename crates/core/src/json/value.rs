//! A JSON value that the scanner has checked, and a writer of JSON objects.

use std::borrow::Cow;

use super::syntax::{escape, next_special};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JsonKind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

impl JsonKind {
    /// The kind of a valid value.
    #[inline(always)]
    pub(super) fn of(raw: &str) -> Self {
        match raw.as_bytes().first() {
            Some(b'n') => Self::Null,
            Some(b't' | b'f') => Self::Bool,
            Some(b'"') => Self::String,
            Some(b'[') => Self::Array,
            Some(b'{') => Self::Object,
            _ => Self::Number,
        }
    }
}

/// How a value's text differs from what it stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum TextForm {
    /// JSON that can be copied as it stands.
    Plain,
    /// A string with escapes, or a container with white space.
    Irregular,
    /// A string's content, without quotes or escapes. It did not come from JSON.
    Unquoted,
}

#[derive(Debug, Clone, Copy)]
pub struct Value<'a> {
    raw: &'a str,
    kind: JsonKind,
    form: TextForm,
}

impl<'a> Value<'a> {
    #[inline(always)]
    pub(super) fn new(raw: &'a str, kind: JsonKind, irregular: bool) -> Self {
        Self { raw, kind, form: if irregular { TextForm::Irregular } else { TextForm::Plain } }
    }

    /// The string with this content, for text that comes from a typed event or an Arrow column.
    #[inline(always)]
    pub(crate) fn string(content: &'a str) -> Self {
        Self { raw: content, kind: JsonKind::String, form: TextForm::Unquoted }
    }

    pub fn kind(self) -> JsonKind {
        self.kind
    }

    pub(super) fn is_irregular(self) -> bool {
        self.form == TextForm::Irregular
    }

    /// The JSON as it was written. For a [`Value::string`], which has none, it is the content.
    pub fn raw(self) -> &'a str {
        self.raw
    }

    /// `None` for JSON's null.
    #[inline(always)]
    pub fn non_null(self) -> Option<Self> {
        (self.kind != JsonKind::Null).then_some(self)
    }

    /// A string's content; for anything else, its JSON.
    #[inline(always)]
    pub fn text(self) -> Cow<'a, str> {
        if self.kind != JsonKind::String {
            return self.json();
        }
        match self.form {
            TextForm::Plain => Cow::Borrowed(&self.raw[1..self.raw.len() - 1]),
            TextForm::Irregular => Cow::Owned(unescape(&self.raw[1..self.raw.len() - 1])),
            TextForm::Unquoted => Cow::Borrowed(self.raw),
        }
    }

    /// Whether this string's content is `text`.
    #[inline(always)]
    pub fn is_text(self, text: &str) -> bool {
        if self.form == TextForm::Plain {
            self.raw.len() == text.len() + 2 && self.raw.as_bytes()[1..].starts_with(text.as_bytes())
        } else {
            self.text() == text
        }
    }

    /// The JSON without white space between its tokens. The tokens are untouched.
    #[inline(always)]
    pub fn json(self) -> Cow<'a, str> {
        match self.form {
            TextForm::Irregular if self.kind != JsonKind::String => Cow::Owned(compact(self.raw)),
            TextForm::Unquoted => Cow::Owned(quote(self.raw)),
            _ => Cow::Borrowed(self.raw),
        }
    }

    /// A number that is whole and fits 64 bits, however it is written: `12`, `12.0` or `1.2e1`.
    #[inline]
    pub fn whole_number(self) -> Option<i64> {
        if self.kind != JsonKind::Number {
            return None;
        }
        self.raw.parse().ok().or_else(|| whole_decimal(self.raw))
    }
}

/// Works on the digits, because a float would round 9007199254740993.0.
#[cold]
fn whole_decimal(number: &str) -> Option<i64> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let significant = digits.trim_end_matches('0');
    if matches!(significant, "" | "-") {
        return Some(0);
    }
    let zeros = i64::from(exponent.parse::<i32>().ok()?) + (digits.len() - significant.len()) as i64;
    let scale = 10i64.checked_pow(u32::try_from(zeros - fraction.len() as i64).ok()?)?;
    significant.parse::<i64>().ok()?.checked_mul(scale)
}

fn unescape(mut content: &str) -> String {
    let mut text = String::with_capacity(content.len());
    loop {
        let (plain, rest) = content.split_at(next_special(content.as_bytes(), 0));
        text.push_str(plain);
        let Ok((character, length)) = escape(rest.as_bytes()) else { return text };
        text.push(character);
        content = &rest[length..];
    }
}

fn compact(json: &str) -> String {
    let bytes = json.as_bytes();
    let mut out = String::with_capacity(json.len());
    let (mut kept, mut at) = (0, 0);
    while let Some(&byte) = bytes.get(at) {
        if byte == b'"' {
            at = next_special(bytes, at + 1);
            while bytes[at] == b'\\' {
                at = next_special(bytes, at + 2);
            }
        } else if byte <= b' ' {
            out.push_str(&json[kept..at]);
            kept = at + 1;
        }
        at += 1;
    }
    out + &json[kept..]
}

/// Text as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::to_string(text).expect("every string has a JSON form")
}

/// Writes a JSON object from members that are JSON already.
#[derive(Debug, Default, Clone)]
pub struct Object {
    json: String,
}

impl Object {
    pub(crate) fn bytes(&self) -> usize {
        self.json.len()
    }

    pub fn push(&mut self, key: &str, json: &str) {
        let needed = key.len() + json.len() + 5;
        self.json.reserve(if self.json.is_empty() { needed.max(256) } else { needed });
        self.json.push(if self.json.is_empty() { '{' } else { ',' });
        if next_special(key.as_bytes(), 0) == key.len() {
            self.json.extend(["\"", key, "\""]);
        } else {
            self.json.push_str(&quote(key));
        }
        self.json.extend([":", json]);
    }

    /// Adds another object's members, as they were written.
    pub(crate) fn push_all(&mut self, members: &[(Cow<'_, str>, Value<'_>)]) {
        for (key, value) in members {
            self.push(key, value.raw());
        }
    }

    pub fn push_text(&mut self, key: &str, text: &str) {
        self.push(key, &quote(text));
    }

    /// The object, or `None` if it has no members.
    #[inline(always)]
    pub fn finish<'a>(self) -> Option<Cow<'a, str>> {
        (!self.json.is_empty()).then(|| Cow::Owned(self.json + "}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_are_exact_and_fractions_are_not_rounded() {
        for (text, expected) in [
            ("12", Some(12)),
            ("-12.000", Some(-12)),
            ("1.2e1", Some(12)),
            ("1200e-2", Some(12)),
            ("-0.0", Some(0)),
            ("9007199254740993.0", Some(9_007_199_254_740_993)),
            ("1.9", None),
            ("1e19", None),
            ("1e99999999999", None),
            ("\"12\"", None),
        ] {
            assert_eq!(Value::parse(text).unwrap().whole_number(), expected, "{text}");
        }
    }

    #[test]
    fn a_string_that_looks_like_json_stays_a_string() {
        let value = Value::string(r#"{"a":[1]}"#);
        assert!(value.members().is_empty() && Value::string("[1]").items().is_empty());
        assert_eq!((value.text(), value.json()), (r#"{"a":[1]}"#.into(), r#""{\"a\":[1]}""#.into()));
    }

    #[test]
    fn compacting_keeps_strings_and_digits() {
        let value = Value::parse("{ \"a b\" : [ 1.10 ,\n \"\\\" \\\\\" ] }").unwrap();
        assert_eq!(value.json(), r#"{"a b":[1.10,"\" \\"]}"#);
    }
}
