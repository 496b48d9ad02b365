//! A validating JSON scanner. It accepts exactly RFC 8259, less unpaired surrogates and deep nesting.

use std::borrow::Cow;

use super::syntax::{MAX_DEPTH, SyntaxError, escape, next_special};
use super::value::{JsonKind, Value};

pub struct Scanner<'a> {
    text: &'a str,
    at: usize,
    /// Whether white space has been skipped since this flag was last cleared.
    spaced: bool,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0, spaced: false }
    }

    /// Where the string whose content starts at `at` has its closing quote, and whether it holds an escape.
    #[inline(always)]
    pub(super) fn string_content(text: &'a str, at: usize) -> Option<(usize, bool)> {
        let mut scanner = Self { text, at, spaced: false };
        scanner.rest_of_string().ok().map(|escaped| (scanner.at - 1, escaped))
    }

    /// The end of the value that starts exactly at `at`, and whether it is irregular: a string with escapes, or a
    /// container with white space.
    #[inline(always)]
    pub(super) fn value_at(text: &'a str, at: usize, depth: usize) -> Option<(usize, bool)> {
        let mut scanner = Self { text, at, spaced: false };
        match *text.as_bytes().get(at)? {
            b'"' | b'{' | b'[' => {
                let value = Self { text, at, spaced: false }.value_within(depth).ok()?;
                Some((at + value.raw().len(), value.is_irregular()))
            }
            first => scanner.scalar(first).ok().map(|_| (scanner.at, false)),
        }
    }

    /// The number of bytes read. After an error, this is the error's position.
    pub fn offset(&self) -> usize {
        self.at
    }

    /// What has been read from `start` on.
    pub(super) fn since(&self, start: usize) -> &'a str {
        &self.text[start..self.at]
    }

    /// The next byte that is not white space.
    #[inline(always)]
    pub(crate) fn peek(&mut self) -> Option<u8> {
        loop {
            let byte = *self.text.as_bytes().get(self.at)?;
            if byte > b' ' || !matches!(byte, b' ' | b'\t' | b'\r' | b'\n') {
                return Some(byte);
            }
            self.at += 1;
            self.spaced = true;
        }
    }

    /// Fails unless only white space is left.
    pub(crate) fn end(&mut self) -> Result<(), SyntaxError> {
        self.peek().map_or(Ok(()), |_| Err(SyntaxError::Unexpected))
    }

    /// Reads one value of any kind.
    pub fn value(&mut self) -> Result<Value<'a>, SyntaxError> {
        self.value_within(0)
    }

    /// Like [`Self::value`], for a value that will become a member of a record and so is one level deeper.
    pub(crate) fn member_value(&mut self) -> Result<Value<'a>, SyntaxError> {
        self.value_within(1)
    }

    /// Reads an object, handing over each key and value.
    #[inline(always)]
    pub fn object(&mut self, mut member: impl FnMut(Value<'a>, Value<'a>)) -> Result<(), SyntaxError> {
        self.sequence(b'{', b'}', |scanner| {
            let key = scanner.key()?;
            member(key, scanner.value_within(1)?);
            Ok(())
        })
    }

    /// Reads an array, handing over each item.
    pub fn array(&mut self, mut item: impl FnMut(Value<'a>)) -> Result<(), SyntaxError> {
        self.sequence(b'[', b']', |scanner| scanner.value_within(1).map(&mut item))
    }

    #[inline(always)]
    pub(super) fn sequence(
        &mut self,
        open: u8,
        close: u8,
        mut element: impl FnMut(&mut Self) -> Result<(), SyntaxError>,
    ) -> Result<(), SyntaxError> {
        self.expect(open)?;
        if self.peek() != Some(close) {
            loop {
                element(self)?;
                if self.peek() != Some(b',') {
                    break;
                }
                self.at += 1;
            }
        }
        self.expect(close)
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Result<(), SyntaxError> {
        if self.peek() != Some(byte) {
            return Err(self.unexpected());
        }
        self.at += 1;
        Ok(())
    }

    #[cold]
    fn unexpected(&self) -> SyntaxError {
        if self.at < self.text.len() { SyntaxError::Unexpected } else { SyntaxError::CutOff }
    }

    #[inline(always)]
    pub(super) fn key(&mut self) -> Result<Value<'a>, SyntaxError> {
        self.expect(b'"')?;
        let start = self.at - 1;
        let escaped = self.rest_of_string()?;
        let key = Value::new(&self.text[start..self.at], JsonKind::String, escaped);
        self.expect(b':')?;
        Ok(key)
    }

    #[inline(always)]
    fn value_within(&mut self, depth: usize) -> Result<Value<'a>, SyntaxError> {
        let first = self.peek().ok_or(SyntaxError::CutOff)?;
        let start = self.at;
        let (kind, irregular) = match first {
            b'"' => {
                self.at += 1;
                (JsonKind::String, self.rest_of_string()?)
            }
            b'{' | b'[' => {
                self.spaced = false;
                self.skip_container(first, depth + 1)?;
                (if first == b'{' { JsonKind::Object } else { JsonKind::Array }, self.spaced)
            }
            _ => (self.scalar(first)?, false),
        };
        Ok(Value::new(&self.text[start..self.at], kind, irregular))
    }

    fn skip_container(&mut self, open: u8, depth: usize) -> Result<(), SyntaxError> {
        if depth > MAX_DEPTH {
            return Err(SyntaxError::TooDeep);
        }
        let is_object = open == b'{';
        self.sequence(open, if is_object { b'}' } else { b']' }, |scanner| {
            if is_object {
                scanner.expect(b'"')?;
                scanner.rest_of_string()?;
                scanner.expect(b':')?;
            }
            match scanner.peek().ok_or(SyntaxError::CutOff)? {
                b'"' => {
                    scanner.at += 1;
                    scanner.rest_of_string().map(drop)
                }
                first @ (b'{' | b'[') => scanner.skip_container(first, depth + 1),
                first => scanner.scalar(first).map(drop),
            }
        })
    }

    #[inline(always)]
    fn scalar(&mut self, first: u8) -> Result<JsonKind, SyntaxError> {
        match first {
            b'n' => self.word("null").map(|()| JsonKind::Null),
            b't' => self.word("true").map(|()| JsonKind::Bool),
            b'f' => self.word("false").map(|()| JsonKind::Bool),
            _ => self.number().map(|()| JsonKind::Number),
        }
    }

    #[inline(always)]
    fn word(&mut self, word: &str) -> Result<(), SyntaxError> {
        let rest = &self.text.as_bytes()[self.at..];
        if rest.starts_with(word.as_bytes()) {
            self.at += word.len();
            return Ok(());
        }
        Err(if word.as_bytes().starts_with(rest) { SyntaxError::CutOff } else { SyntaxError::Unexpected })
    }

    #[inline(always)]
    fn number(&mut self) -> Result<(), SyntaxError> {
        self.take(b'-');
        if !self.take(b'0') {
            self.digits()?;
        }
        if self.take(b'.') {
            self.digits()?;
        }
        if self.take(b'e') || self.take(b'E') {
            if !self.take(b'+') {
                self.take(b'-');
            }
            self.digits()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn take(&mut self, byte: u8) -> bool {
        let found = self.text.as_bytes().get(self.at) == Some(&byte);
        if found {
            self.at += 1;
        }
        found
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<(), SyntaxError> {
        let count = self.text.as_bytes()[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(self.unexpected()) } else { Ok(()) }
    }

    /// Moves past the closing quote, and says whether the string holds an escape.
    #[inline(always)]
    fn rest_of_string(&mut self) -> Result<bool, SyntaxError> {
        let bytes = self.text.as_bytes();
        let mut escaped = false;
        loop {
            self.at = next_special(bytes, self.at);
            match bytes.get(self.at) {
                Some(b'"') => {
                    self.at += 1;
                    return Ok(escaped);
                }
                Some(b'\\') => {
                    let (_, length) = escape(&bytes[self.at..])?;
                    self.at += length;
                    escaped = true;
                }
                Some(_) => return Err(SyntaxError::BadString),
                None => return Err(SyntaxError::CutOff),
            }
        }
    }
}

/// The methods of `Value` that need the scanner.
impl<'a> Value<'a> {
    /// Reads text that holds one value and nothing else.
    pub fn parse(text: &'a str) -> Result<Self, SyntaxError> {
        let mut scanner = Scanner::new(text);
        let value = scanner.value()?;
        scanner.end().map(|()| value)
    }

    /// Visits an object's keys and values. Anything else has none.
    #[inline]
    pub(crate) fn for_each_member(self, visit: impl FnMut(Value<'a>, Value<'a>)) {
        if self.kind() == JsonKind::Object {
            // A value has been scanned once already, so this cannot fail.
            let _ = Scanner::new(self.raw()).object(visit);
        }
    }

    /// An object's members; none for anything else.
    pub fn members(self) -> Vec<(Cow<'a, str>, Value<'a>)> {
        let mut members = Vec::new();
        self.for_each_member(|key, value| members.push((key.text(), value)));
        members
    }

    /// An array's items; none for anything else.
    pub fn items(self) -> Vec<Value<'a>> {
        let mut items = Vec::new();
        if self.kind() == JsonKind::Array {
            let _ = Scanner::new(self.raw()).array(|item| items.push(item));
        }
        items
    }

    /// An object's last member of this name, unless it is null.
    pub fn get(self, name: &str) -> Option<Value<'a>> {
        let mut found = None;
        self.for_each_member(|key, value| {
            if key.is_text(name) {
                found = Some(value);
            }
        });
        found?.non_null()
    }

    /// Follows a chain of member names.
    pub fn at(self, path: &[&str]) -> Option<Value<'a>> {
        path.iter().try_fold(self, |value, name| value.get(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nesting_is_accepted_up_to_the_limit() {
        let nested = |depth: usize| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(Value::parse(&nested(MAX_DEPTH)).is_ok());
        assert_eq!(Value::parse(&nested(MAX_DEPTH + 1)).unwrap_err(), SyntaxError::TooDeep);
    }
}
