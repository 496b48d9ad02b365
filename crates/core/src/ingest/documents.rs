//! Finds the records in JSON that is not one to a line: printed objects, and arrays of any size.
//! It only matches brackets; the scanner checks each record afterwards.

use std::ops::Range;

/// A record's place in the buffer.
pub(crate) struct Found {
    pub line: u64,
    pub range: Range<usize>,
}

/// The scanner's position between records.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
enum Place {
    #[default]
    Outside,
    ArrayStart,
    AfterItem,
    AfterComma,
}

#[derive(Debug, Default)]
pub(crate) struct Documents {
    at: usize,
    newlines: u64,
    place: Place,
    /// The start and line of the record being read.
    record: Option<(usize, u64)>,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Documents {
    /// The line of the record being read, or else the current one.
    pub(crate) fn line(&self) -> u64 {
        self.record.map_or(self.newlines + 1, |(_, line)| line)
    }

    /// The next whole record, or `None` when the buffer needs more bytes.
    pub(crate) fn next(&mut self, bytes: &[u8]) -> Result<Option<Found>, &'static str> {
        while let Some(&byte) = bytes.get(self.at) {
            self.at += 1;
            if self.in_string {
                if byte == b'\n' {
                    return Err("not valid JSON: a string is not closed on its line");
                }
                self.in_string = self.escaped || byte != b'"';
                self.escaped = !self.escaped && byte == b'\\';
                continue;
            }
            self.newlines += u64::from(byte == b'\n');
            let Some((start, line)) = self.record else {
                self.between_records(byte)?;
                continue;
            };
            match byte {
                b'"' => self.in_string = true,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
            if self.depth == 0 {
                self.record = None;
                return Ok(Some(Found { line, range: start..self.at }));
            }
        }
        Ok(None)
    }

    fn between_records(&mut self, byte: u8) -> Result<(), &'static str> {
        use Place::*;
        self.place = match (self.place, byte) {
            (place, b' ' | b'\t' | b'\r' | b'\n') => place,
            (Outside, b'[') => ArrayStart,
            (AfterItem, b',') => AfterComma,
            (ArrayStart | AfterItem, b']') => Outside,
            (place @ (Outside | ArrayStart | AfterComma), b'{') => {
                (self.record, self.depth) = (Some((self.at - 1, self.newlines + 1)), 1);
                if place == Outside { Outside } else { AfterItem }
            }
            (AfterItem, _) => return Err("not valid JSON: expected a comma or the end of the array"),
            (AfterComma, b']') => return Err("not valid JSON: a comma comes before the end of the array"),
            (_, b'[') => return Err("expected a JSON object, and found arrays nested in arrays"),
            _ => return Err("expected a JSON object"),
        };
        Ok(())
    }

    /// Returns the number of bytes that the caller must drop from the front of the buffer.
    pub(crate) fn release(&mut self) -> usize {
        let done = self.record.as_mut().map_or(self.at, |(start, _)| std::mem::take(start));
        self.at -= done;
        done
    }

    /// Checks that the input may end here.
    pub(crate) fn finish(&self) -> Result<(), &'static str> {
        if self.record.is_none() && self.place == Place::Outside { Ok(()) } else { Err("the JSON is cut off") }
    }
}
