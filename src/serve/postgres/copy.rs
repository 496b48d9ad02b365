//! The formats of `COPY ... TO STDOUT`.

use bytes::{BufMut, BytesMut};
use datafusion::sql::sqlparser::ast::{CopyLegacyCsvOption, CopyLegacyOption, CopyOption, Ident};
use runlog_core::error::Result;

use super::refusal::unsupported;

/// The signature, no flags and no extension.
const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub(super) enum CopyFormat {
    Binary,
    Lines(Lines),
}

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub(super) struct Lines {
    has_header: bool,
    delimiter: u8,
    null: String,
    /// `None` for the text format, which escapes with backslashes.
    csv: Option<Quoting>,
}

#[derive(Debug, Clone, Copy, serde::Serialize, serde::Deserialize)]
struct Quoting {
    quote: u8,
    escape: u8,
}

impl CopyFormat {
    pub(super) fn of(mut options: Vec<CopyOption>, legacy: Vec<CopyLegacyOption>) -> Result<Self> {
        for option in legacy {
            options.extend(modern(option)?);
        }
        let byte = |character: char| {
            character.is_ascii().then_some(character as u8).ok_or_else(|| unsupported("a separator beyond ASCII"))
        };
        let (mut format, mut has_header) = ("text".to_owned(), false);
        let (mut delimiter, mut null, mut quote, mut escape) = (None, None, b'"', None);
        for option in options {
            match option {
                CopyOption::Format(name) => format = name.value.to_lowercase(),
                CopyOption::Header(wanted) => has_header = wanted,
                CopyOption::Delimiter(character) => delimiter = Some(byte(character)?),
                CopyOption::Null(text) => null = Some(text),
                CopyOption::Quote(character) => quote = byte(character)?,
                CopyOption::Escape(character) => escape = Some(byte(character)?),
                CopyOption::Encoding(name) if name.replace('-', "").eq_ignore_ascii_case("utf8") => {}
                other => return Err(unsupported(format_args!("COPY's option {other}"))),
            }
        }
        let (usual_delimiter, usual_null, csv) = match format.as_str() {
            "binary" => return Ok(Self::Binary),
            "text" => (b'\t', "\\N", None),
            "csv" => (b',', "", Some(Quoting { quote, escape: escape.unwrap_or(quote) })),
            other => return Err(unsupported(format_args!("COPY's format {other}"))),
        };
        let (delimiter, null) = (delimiter.unwrap_or(usual_delimiter), null.unwrap_or(usual_null.to_owned()));
        Ok(Self::Lines(Lines { has_header, delimiter, null, csv }))
    }

    pub(super) fn is_binary(&self) -> bool {
        matches!(self, Self::Binary)
    }

    /// What comes before the first row.
    pub(super) fn write_start<'a>(&self, names: impl ExactSizeIterator<Item = &'a str>, out: &mut BytesMut) {
        match self {
            Self::Binary => out.put(BINARY_HEADER),
            Self::Lines(lines) if lines.has_header => lines.write(names.map(|name| Some(name.as_bytes())), out),
            Self::Lines(_) => {}
        }
    }

    /// `cells` is the body of a row's message: each value after its length.
    pub(super) fn write_row(&self, count: usize, mut cells: &[u8], out: &mut BytesMut) {
        let Self::Lines(lines) = self else {
            out.put_i16(count as i16);
            return out.put(cells);
        };
        let values = (0..count).map(|_| {
            let length = usize::try_from(bytes::Buf::get_i32(&mut cells)).ok()?;
            cells.split_off(..length)
        });
        lines.write(values, out);
    }

    pub(super) fn write_end(&self, out: &mut BytesMut) {
        if self.is_binary() {
            out.put_i16(-1);
        }
    }
}

fn modern(option: CopyLegacyOption) -> Result<Vec<CopyOption>> {
    let of_csv = |option| match option {
        CopyLegacyCsvOption::Header => Ok(CopyOption::Header(true)),
        CopyLegacyCsvOption::Quote(character) => Ok(CopyOption::Quote(character)),
        CopyLegacyCsvOption::Escape(character) => Ok(CopyOption::Escape(character)),
        other => Err(unsupported(format_args!("COPY's option {other}"))),
    };
    Ok(vec![match option {
        CopyLegacyOption::Csv(more) => {
            return more.into_iter().map(of_csv).chain([Ok(CopyOption::Format(Ident::new("csv")))]).collect();
        }
        CopyLegacyOption::Binary => CopyOption::Format(Ident::new("binary")),
        CopyLegacyOption::Header => CopyOption::Header(true),
        CopyLegacyOption::Delimiter(character) => CopyOption::Delimiter(character),
        CopyLegacyOption::Null(text) => CopyOption::Null(text),
        other => return Err(unsupported(format_args!("COPY's option {other}"))),
    }])
}

impl Lines {
    fn write<'a>(&self, values: impl ExactSizeIterator<Item = Option<&'a [u8]>>, out: &mut BytesMut) {
        let is_alone = values.len() == 1;
        for (position, value) in values.enumerate() {
            if position > 0 {
                out.put_u8(self.delimiter);
            }
            match (value, self.csv) {
                (None, _) => out.put(self.null.as_bytes()),
                (Some(value), None) => self.write_escaped(value, out),
                (Some(value), Some(Quoting { quote, escape })) => {
                    // Bare, it would be read as NULL, or as the end of the data.
                    let is_mistakable = value == self.null.as_bytes() || (is_alone && value == b"\\.");
                    if is_mistakable || value.iter().any(|byte| [self.delimiter, quote, b'\n', b'\r'].contains(byte)) {
                        out.put_u8(quote);
                        for byte in value {
                            out.extend([quote, escape].contains(byte).then_some(escape).into_iter().chain([*byte]));
                        }
                        out.put_u8(quote);
                    } else {
                        out.put(value);
                    }
                }
            }
        }
        out.put_u8(b'\n');
    }

    fn write_escaped(&self, value: &[u8], out: &mut BytesMut) {
        for &byte in value {
            match byte {
                8..=13 => out.put(&[b'\\', b"btnvfr"[usize::from(byte - 8)]][..]),
                _ if byte == b'\\' || byte == self.delimiter => out.put(&[b'\\', byte][..]),
                _ => out.put_u8(byte),
            }
        }
    }
}
