//! Query results as bytes.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::ipc::writer::StreamWriter;
use arrow::json::writer::{LineDelimited, WriterBuilder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use runlog_core::error::{Error, Result};
use runlog_core::text::printable;
use unicode_width::UnicodeWidthStr;

use crate::portable::Portable;

/// The number of leading rows that decide the widths of a table's columns.
const MEASURED_ROWS: usize = 1000;
const AS_TEXT: FormatOptions<'static> = FormatOptions::new().with_timestamp_tz_format(Some("%Y-%m-%dT%H:%M:%S%.fZ"));

/// A format for results. Times are RFC 3339 in UTC, and JSON columns are text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum Format {
    /// Aligned columns, for people.
    Table,
    /// With a header. NULL is an empty field.
    Csv,
    /// CSV in which text that a spreadsheet would run as a formula starts with an apostrophe.
    SpreadsheetCsv,
    /// One array of objects.
    Json,
    /// One object on each line, NULLs included.
    JsonLines,
    /// A Parquet file.
    Parquet,
    /// An Arrow IPC stream.
    Arrow,
    /// A JSON array on each line: first of the columns' names and types, and then of each row's values as text or null.
    /// It keeps columns of one name apart, and numbers exact.
    TextRows,
}

pub struct Encoder {
    portable: Portable,
    schema: SchemaRef,
    state: FormatState,
}

enum FormatState {
    Table { pending_rows: Vec<Vec<String>>, widths: Option<Vec<usize>> },
    Csv { header: bool, for_spreadsheet: bool },
    Json { rows: usize },
    JsonLines,
    TextRows { header: Vec<u8> },
    Parquet(Box<ArrowWriter<Vec<u8>>>),
    Arrow(Box<StreamWriter<Vec<u8>>>),
}

impl Encoder {
    pub fn new(format: Format, schema: &Schema) -> Result<Self> {
        let portable = match format {
            Format::Parquet | Format::Arrow => Portable::new(schema),
            _ => Portable::keeping_views(schema),
        };
        let schema = portable.schema();
        let state = match format {
            Format::Table => FormatState::Table { pending_rows: Vec::new(), widths: None },
            Format::Csv | Format::SpreadsheetCsv => {
                FormatState::Csv { header: true, for_spreadsheet: format == Format::SpreadsheetCsv }
            }
            Format::Json => FormatState::Json { rows: 0 },
            Format::JsonLines => FormatState::JsonLines,
            Format::TextRows => FormatState::TextRows { header: names_and_types(&schema) },
            Format::Parquet => {
                let properties = WriterProperties::builder()
                    .set_compression(Compression::ZSTD(Default::default()))
                    .set_max_row_group_row_count(Some(131_072));
                FormatState::Parquet(Box::new(
                    ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties.build())).map_err(unwritable)?,
                ))
            }
            Format::Arrow => {
                FormatState::Arrow(Box::new(StreamWriter::try_new(Vec::new(), &schema).map_err(unwritable)?))
            }
        };
        Ok(Self { portable, schema, state })
    }

    /// Encodes a batch, and returns the bytes that are ready to be sent.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        self.try_push(self.portable.convert(batch)?).map_err(unwritable)
    }

    fn try_push(&mut self, batch: RecordBatch) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
        Ok(match &mut self.state {
            FormatState::Table { pending_rows, widths } => {
                let formatters = formatters(&batch)?;
                for row in 0..batch.num_rows() {
                    let cells =
                        formatters.iter().map(|column| Ok(printable(&column.value(row).try_to_string()?).into_owned()));
                    pending_rows.push(cells.collect::<Result<_, arrow::error::ArrowError>>()?);
                }
                if widths.is_some() || pending_rows.len() >= MEASURED_ROWS {
                    table(&self.schema, pending_rows, widths)
                } else {
                    Vec::new()
                }
            }
            FormatState::Csv { header, for_spreadsheet } => csv(&batch, std::mem::take(header), *for_spreadsheet)?,
            FormatState::JsonLines => json_lines(&batch)?,
            FormatState::TextRows { header } => text_rows(&batch, std::mem::take(header))?,
            FormatState::Json { rows } => {
                let mut out = Vec::new();
                for line in json_lines(&batch)?.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
                    out.extend_from_slice(if *rows == 0 { b"[\n" } else { b",\n" });
                    out.extend_from_slice(line);
                    *rows += 1;
                }
                out
            }
            FormatState::Parquet(writer) => {
                writer.write(&batch)?;
                std::mem::take(writer.inner_mut())
            }
            FormatState::Arrow(writer) => {
                writer.write(&batch)?;
                std::mem::take(writer.get_mut())
            }
        })
    }

    pub(crate) fn finish(self) -> Result<Vec<u8>> {
        match self.state {
            FormatState::Table { mut pending_rows, mut widths } => {
                Ok(table(&self.schema, &mut pending_rows, &mut widths))
            }
            FormatState::Csv { header, for_spreadsheet } => {
                csv(&RecordBatch::new_empty(self.schema), header, for_spreadsheet).map_err(unwritable)
            }
            FormatState::Json { rows } => Ok(if rows == 0 { "[]\n" } else { "\n]\n" }.into()),
            FormatState::JsonLines => Ok(Vec::new()),
            FormatState::TextRows { header } => Ok(header),
            FormatState::Parquet(writer) => writer.into_inner().map_err(unwritable),
            FormatState::Arrow(writer) => writer.into_inner().map_err(unwritable),
        }
    }
}

fn unwritable(cause: impl std::fmt::Display) -> Error {
    Error::query(format!("the result cannot be written in this format: {cause}"))
}

fn formatters(batch: &RecordBatch) -> Result<Vec<ArrayFormatter<'_>>, arrow::error::ArrowError> {
    batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &AS_TEXT)).collect()
}

fn names_and_types(schema: &Schema) -> Vec<u8> {
    let column = |field: &Arc<Field>| serde_json::json!({"name": field.name(), "type": field.data_type().to_string()});
    format!("{}\n", serde_json::Value::from_iter(schema.fields().iter().map(column))).into()
}

fn text_rows(batch: &RecordBatch, mut out: Vec<u8>) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    // Only a NULL within a list or a struct is written as `NULL`.
    let (options, mut columns) = (AS_TEXT.with_null("NULL"), Vec::new());
    for column in batch.columns() {
        columns.push((ArrayFormatter::try_new(column, &options)?, column.logical_nulls()));
    }
    for row in 0..batch.num_rows() {
        let mut cells = Vec::new();
        for (formatter, nulls) in &columns {
            let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            cells.push(if is_null { None } else { Some(formatter.value(row).try_to_string()?) });
        }
        serde_json::to_writer(&mut out, &cells)?;
        out.push(b'\n');
    }
    Ok(out)
}

fn json_lines(batch: &RecordBatch) -> Result<Vec<u8>, arrow::error::ArrowError> {
    let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
    writer.write(batch)?;
    Ok(writer.into_inner())
}

fn csv(batch: &RecordBatch, header: bool, for_spreadsheet: bool) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    // A spreadsheet may split cells at a semicolon too. The writer quotes any cell that holds its comment mark.
    let mut writer = csv::WriterBuilder::new().comment(for_spreadsheet.then_some(b';')).from_writer(Vec::new());
    let mut write = |cell: &str, is_number: bool, is_last: bool| {
        let is_formula = for_spreadsheet
            && !is_number
            && cell.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n']);
        writer.write_field(if is_formula { Cow::Owned(format!("'{cell}")) } else { Cow::Borrowed(cell) }.as_bytes())?;
        if is_last { writer.write_record(None::<&[u8]>) } else { Ok(()) }
    };
    let schema = batch.schema();
    let is_last = |index: usize| index + 1 == schema.fields().len();
    if header {
        for (index, field) in schema.fields().iter().enumerate() {
            write(field.name(), false, is_last(index))?;
        }
    }
    let (formatters, mut cell) = (formatters(batch)?, String::new());
    for row in 0..batch.num_rows() {
        for (index, (column, field)) in formatters.iter().zip(schema.fields()).enumerate() {
            cell.clear();
            column.value(row).write(&mut cell)?;
            write(&cell, field.data_type().is_numeric(), is_last(index))?;
        }
    }
    Ok(writer.into_inner()?)
}

/// Prints the pending rows, under a header if they are the first.
fn table(schema: &Schema, pending_rows: &mut Vec<Vec<String>>, widths: &mut Option<Vec<usize>>) -> Vec<u8> {
    let line = |cells: &[String], widths: &[usize]| {
        let cells = cells.iter().zip(widths).zip(schema.fields()).map(|((cell, width), field)| {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            if field.data_type().is_numeric() { padding + cell } else { format!("{cell}{padding}") }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    let mut out = String::new();
    let widths = widths.get_or_insert_with(|| {
        let names: Vec<String> = schema.fields().iter().map(|field| printable(field.name()).into_owned()).collect();
        let widest = |column: usize| {
            pending_rows.iter().chain([&names]).map(|row| row[column].width()).max().unwrap_or(0).min(120)
        };
        let widths: Vec<usize> = (0..names.len()).map(widest).collect();
        out =
            line(&names, &widths) + &line(&widths.iter().map(|width| "-".repeat(*width)).collect::<Vec<_>>(), &widths);
        widths
    });
    out.extend(pending_rows.drain(..).map(|row| line(&row, widths)));
    out.into()
}
