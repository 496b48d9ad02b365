//! A JSON value that the scanner has checked, and a writer of JSON objects.

use std::borrow::Cow;

use super::scan::{Scanner, Syntax, escape, next_special};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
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

#[derive(Debug, Clone, Copy)]
pub(crate) struct Value<'a> {
    raw: &'a str,
    kind: Kind,
    /// A string with escapes, or a container with white space: it cannot be copied as it stands.
    irregular: bool,
}

impl<'a> Value<'a> {
    #[inline(always)]
    pub(super) fn new(raw: &'a str, kind: Kind, irregular: bool) -> Self {
        Self { raw, kind, irregular }
    }

    /// Reads text that holds one value and nothing else.
    pub(crate) fn parse(text: &'a str) -> Result<Self, Syntax> {
        let mut scanner = Scanner::new(text);
        let value = scanner.value()?;
        scanner.end().map(|()| value)
    }

    pub(crate) fn kind(self) -> Kind {
        self.kind
    }

    pub(super) fn is_irregular(self) -> bool {
        self.irregular
    }

    /// The JSON as it was written.
    pub(crate) fn raw(self) -> &'a str {
        self.raw
    }

    /// `None` for JSON's null.
    #[inline(always)]
    pub(crate) fn non_null(self) -> Option<Self> {
        (self.kind != Kind::Null).then_some(self)
    }

    /// A string's content; for anything else, its JSON.
    #[inline(always)]
    pub(crate) fn text(self) -> Cow<'a, str> {
        if self.kind != Kind::String {
            return self.json();
        }
        let content = &self.raw[1..self.raw.len() - 1];
        if self.irregular { Cow::Owned(unescape(content)) } else { Cow::Borrowed(content) }
    }

    /// A string's content, if it has no escapes.
    #[inline(always)]
    pub(crate) fn plain_text(self) -> Option<&'a str> {
        (self.kind == Kind::String && !self.irregular).then(|| &self.raw[1..self.raw.len() - 1])
    }

    /// Whether this string's content is `text`.
    #[inline(always)]
    pub(crate) fn is_text(self, text: &str) -> bool {
        if self.irregular {
            self.text() == text
        } else {
            self.raw.len() == text.len() + 2 && self.raw.as_bytes()[1..].starts_with(text.as_bytes())
        }
    }

    /// The JSON without white space between its tokens. The tokens are untouched.
    #[inline(always)]
    pub(crate) fn json(self) -> Cow<'a, str> {
        if self.irregular && self.kind != Kind::String {
            Cow::Owned(compact(self.raw))
        } else {
            Cow::Borrowed(self.raw)
        }
    }

    /// An object's members; none for anything else.
    pub(crate) fn members(self) -> Vec<(Cow<'a, str>, Value<'a>)> {
        self.pairs().into_iter().map(|(key, value)| (key.text(), value)).collect()
    }

    /// Like [`Self::members`], with each key as it was written.
    pub(crate) fn pairs(self) -> Vec<(Value<'a>, Value<'a>)> {
        let mut pairs = Vec::new();
        let _not_an_object = Scanner::new(self.raw).object(|key, value| pairs.push((key, value)));
        pairs
    }

    /// An array's items; none for anything else.
    pub(crate) fn items(self) -> Vec<Value<'a>> {
        let mut items = Vec::new();
        let _not_an_array = Scanner::new(self.raw).array(|item| items.push(item));
        items
    }

    /// An object's last member of this name, unless it is null.
    pub(crate) fn get(self, name: &str) -> Option<Value<'a>> {
        let mut found = None;
        let _not_an_object = Scanner::new(self.raw).object(|key, value| {
            if key.is_text(name) {
                found = Some(value);
            }
        });
        found?.non_null()
    }

    /// Follows a chain of member names.
    pub(crate) fn at(self, path: &[&str]) -> Option<Value<'a>> {
        path.iter().try_fold(self, |value, name| value.get(name))
    }

    /// A number that is whole and fits 64 bits, however it is written: `12`, `12.0` or `1.2e1`.
    #[inline]
    pub(crate) fn whole_number(self) -> Option<i64> {
        if self.kind != Kind::Number {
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
pub(crate) fn quote(text: &str) -> String {
    serde_json::to_string(text).expect("every string has a JSON form")
}

/// Writes a JSON object from members that are JSON already.
#[derive(Debug, Default)]
pub(crate) struct Object(String);

impl Object {
    pub(crate) fn push(&mut self, key: &str, json: &str) {
        self.0.reserve(if self.0.is_empty() { 256 } else { 0 }.max(key.len() + json.len() + 5));
        self.0.push(if self.0.is_empty() { '{' } else { ',' });
        if next_special(key.as_bytes(), 0) == key.len() {
            self.0.extend(["\"", key, "\""]);
        } else {
            self.0.push_str(&quote(key));
        }
        self.0.extend([":", json]);
    }

    pub(crate) fn push_text(&mut self, key: &str, text: &str) {
        self.push(key, &quote(text));
    }

    /// The object, or `None` if it has no members.
    #[inline(always)]
    pub(crate) fn finish<'a>(self) -> Option<Cow<'a, str>> {
        (!self.0.is_empty()).then(|| Cow::Owned(self.0 + "}"))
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
    fn compacting_keeps_strings_and_digits() {
        let value = Value::parse("{ \"a b\" : [ 1.10 ,\n \"\\\" \\\\\" ] }").unwrap();
        assert_eq!(value.json(), r#"{"a b":[1.10,"\" \\"]}"#);
    }
}
