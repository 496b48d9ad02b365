//! `format`, `quote_ident` and `quote_literal`. Those of `datafusion-pg-functions` take only constants.

use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::ScalarUDF;

use super::function::{each, function};
use super::text::Texts;
use super::zone::TimeZone;
use crate::error::SqlError;

/// `quote_ident` or `quote_literal`.
pub(super) fn quote(name: &'static str) -> ScalarUDF {
    let quoted = if name == "quote_ident" { identifier } else { literal };
    function(
        name,
        |types| (types.len() == 1).then_some(DataType::Utf8View),
        move |arguments| {
            let texts = Texts::new(&arguments[0], TimeZone::UTC)?;
            each::<_, StringViewArray>(arguments[0].len(), |row| Ok(texts.get(row)?.as_deref().map(quoted)))
        },
    )
}

/// Each argument is used once at most, so the result cannot be much longer than they are.
pub(super) fn format() -> ScalarUDF {
    function(
        "format",
        |types| types.first().is_some_and(DataType::is_string).then_some(DataType::Utf8View),
        |arguments: &[ArrayRef]| {
            let columns = arguments.iter().map(|array| Texts::new(array, TimeZone::UTC)).collect::<Result<Vec<_>>>()?;
            each::<_, StringViewArray>(arguments[0].len(), |row| {
                let values = columns[1..].iter().map(|column| column.get(row)).collect::<Result<Vec<_>>>()?;
                Ok(columns[0].get(row)?.map(|pattern| formatted(&pattern, values)).transpose()?)
            })
        },
    )
}

fn formatted(pattern: &str, values: Vec<Option<String>>) -> Result<String, SqlError> {
    let (mut out, mut characters, mut values) = (String::new(), pattern.chars(), values.into_iter());
    let mut next = || values.next().ok_or_else(|| SqlError::query("format has too few arguments").with_state("22023"));
    while let Some(character) = characters.next() {
        match (character, if character == '%' { characters.next() } else { None }) {
            ('%', Some('s')) => out.extend(next()?),
            ('%', Some('L')) => out.push_str(&next()?.map_or("NULL".to_owned(), |text| literal(&text))),
            ('%', Some('I')) => {
                let name = next()?.ok_or_else(|| SqlError::query("NULL is not a name").with_state("22004"))?;
                out.push_str(&identifier(&name));
            }
            ('%', Some('%')) => out.push('%'),
            ('%', _) => return Err(SqlError::query("format takes only %s, %I, %L and %%").with_state("0A000")),
            _ => out.push(character),
        }
    }
    Ok(out)
}

fn literal(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

fn identifier(name: &str) -> String {
    const RESERVED: [&str; 12] =
        ["all", "column", "default", "end", "from", "group", "limit", "order", "select", "table", "user", "where"];
    let is_plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit() || character == '_';
    if name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(is_plain)
        && !RESERVED.contains(&name)
    {
        return name.to_owned();
    }
    format!("\"{}\"", name.replace('"', "\"\""))
}
