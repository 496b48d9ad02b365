//! Any file as a table, for a query to join. Parquet keeps its types. A column of CSV or JSON gets the narrowest type
//! that holds all its values, unless its name says that it holds ids.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    ArrayBuilder, ArrayRef, LargeStringArray, LargeStringBuilder, RecordBatch, TimestampMicrosecondArray,
};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use itertools::Itertools;

use super::container::{Container, Content};
use super::numbers::{DecimalMark, plain_number};
use super::reader::{decimal_mark, visit_records};
use super::record::Record;
use crate::error::{Error, ErrorKind, Result};
use crate::json::{JsonKind, Value};
use crate::text::excerpt;
use crate::time::{self, Day};

const MAX_DIGITS: u8 = 38;
/// What a cell costs in memory beside its text.
const CELL_BYTES: usize = 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum CellType {
    Flag,
    Integer,
    /// With the most digits that a value has before the point, and after it.
    Decimal(usize, usize),
    Float,
    Date,
    Time,
    Text,
}

impl CellType {
    fn of_number(number: &str) -> Self {
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        match () {
            () if number.parse::<i64>().is_ok() => Self::Integer,
            () if number.contains(['e', 'E']) => Self::Float,
            () => Self::Decimal(whole.len(), fraction.len()),
        }
    }

    fn of_text(text: &str) -> Self {
        match text.get(..10).and_then(Day::parse) {
            Some(_) if text.len() == 10 => Self::Date,
            Some(_) if time::parse(text, None).is_ok() => Self::Time,
            _ => Self::Text,
        }
    }

    /// The narrowest type that holds both.
    fn with(self, other: Self) -> Self {
        use CellType::*;
        match (self, other) {
            _ if self == other => self,
            (Decimal(a, b), Decimal(c, d)) => Decimal(a.max(c), b.max(d)),
            (Integer, Decimal(whole, places)) | (Decimal(whole, places), Integer) => Decimal(whole.max(19), places),
            (Float, Integer | Decimal(..)) | (Integer | Decimal(..), Float) => Float,
            (Date, Time) | (Time, Date) => Time,
            _ => Text,
        }
    }
}

/// The number in a cell of CSV, as JSON would write it. Ids such as `007` and `10.100.200.250` are not numbers, and nor
/// is one whose separator could mean two things.
fn number_in(cell: &str, mark: DecimalMark) -> Option<String> {
    let digits = cell.strip_prefix('-').unwrap_or(cell);
    // Programs write an exponent with its sign or after a point. `12e45` is a hash.
    if cell.contains(['e', 'E']) && !digits.contains(['.', '+', '-']) {
        return None;
    }
    if !digits.contains(',') {
        Value::parse(cell).ok().filter(|value| value.kind() == JsonKind::Number)?;
    } else if matches!(digits.as_bytes(), [b'0', b'0'..=b'9', ..] | [b',', ..] | [.., b',']) {
        return None;
    }
    let number = plain_number("", cell, mark).ok()??;
    (mark == DecimalMark::Unknown || number == cell.replace(',', "")).then_some(number)
}

/// Such a column is text, as the store's ids are. Compared with a number, the id `007` would equal 7.
fn holds_ids(name: &str) -> bool {
    name.ends_with("Id") || name.rsplit(['_', ' ', '-', '.']).next().is_some_and(|word| word.eq_ignore_ascii_case("id"))
}

#[derive(Default)]
struct Column {
    name: String,
    cells: LargeStringBuilder,
    /// `None` until it has a value.
    kind: Option<CellType>,
}

struct Columns {
    columns: Vec<Column>,
    positions: HashMap<String, usize>,
    rows: usize,
    text_bytes: usize,
    /// `None` for JSON, whose values say themselves whether they are numbers.
    csv_mark: Option<DecimalMark>,
}

impl Columns {
    fn named(&mut self, name: &str) -> &mut Column {
        if !self.positions.contains_key(name) {
            self.positions.insert(name.to_owned(), self.columns.len());
            self.columns.push(Column { name: name.to_owned(), ..Column::default() });
        }
        &mut self.columns[self.positions[name]]
    }

    fn type_of(&self, kind: JsonKind, text: &str) -> CellType {
        match (kind, self.csv_mark) {
            (JsonKind::Bool, _) => CellType::Flag,
            (JsonKind::Number, _) => CellType::of_number(text),
            (_, Some(_)) if ["true", "false"].iter().any(|it| it.eq_ignore_ascii_case(text.trim())) => CellType::Flag,
            (_, Some(mark)) if let Some(number) = number_in(text.trim(), mark) => CellType::of_number(&number),
            _ => CellType::of_text(text),
        }
    }

    fn add(&mut self, record: &Record<'_>) -> Result<()> {
        for (name, value) in &record.fields {
            let (row, text) = (self.rows, value.text());
            let kind = value.non_null().map(|value| self.type_of(value.kind(), &text));
            self.text_bytes += text.len();
            let column = self.named(name);
            let Some(kind) = kind else { continue };
            if column.cells.len() > row {
                return Err(Error::input(format!("two columns are named {}", excerpt(name))));
            }
            column.cells.append_nulls(row - column.cells.len());
            column.cells.append_value(&text);
            column.kind = Some(column.kind.map_or(kind, |known| known.with(kind)));
        }
        self.rows += 1;
        Ok(())
    }

    fn finish(self) -> Result<RecordBatch> {
        if self.columns.is_empty() {
            return Err(Error::input("it has no columns"));
        }
        let mut arrays = Vec::new();
        for Column { name, mut cells, kind } in self.columns {
            cells.append_nulls(self.rows - cells.len());
            let kind = kind.filter(|_| !holds_ids(&name)).unwrap_or(CellType::Text);
            arrays.push((name, converted(&cells.finish(), kind, self.csv_mark)?, true));
        }
        Ok(RecordBatch::try_from_iter_with_nullable(arrays)?)
    }
}

fn converted(cells: &LargeStringArray, kind: CellType, csv_mark: Option<DecimalMark>) -> Result<ArrayRef> {
    let as_number = |to: DataType| {
        let plain = |cell: &str| csv_mark.map_or(Some(cell.to_owned()), |mark| number_in(cell.trim(), mark));
        cast(&cells.iter().map(|cell| plain(cell?)).collect::<LargeStringArray>(), &to)
    };
    Ok(match kind {
        CellType::Flag => cast(cells, &DataType::Boolean)?,
        CellType::Integer => as_number(DataType::Int64)?,
        CellType::Decimal(whole, places) if whole + places <= MAX_DIGITS.into() => {
            as_number(DataType::Decimal128((whole + places) as u8, places as i8))?
        }
        CellType::Decimal(_, 1..) | CellType::Float => as_number(DataType::Float64)?,
        CellType::Date => cast(cells, &DataType::Date32)?,
        CellType::Time => {
            let times = cells.iter().map(|cell| Some(time::parse(cell?, None).ok()?.micros()));
            Arc::new(times.collect::<TimestampMicrosecondArray>().with_timezone("UTC"))
        }
        CellType::Decimal(..) | CellType::Text => Arc::new(cells.clone()),
    })
}

/// Reads a file into at least one batch. It is refused once it takes more than `max_bytes`.
pub(crate) fn read_table(name: &str, content: Content, max_bytes: usize) -> Result<Vec<RecordBatch>> {
    let require_room = |bytes: usize| {
        if bytes <= max_bytes {
            return Ok(());
        }
        let message = format!("the table takes more than {} of memory", bytesize::ByteSize(max_bytes as u64));
        Err(Error::new(ErrorKind::TooLarge, message).with_hint("give fewer rows or columns, or raise query.memory"))
    };
    let mut container = Container::open(content, &|_| true).map_err(|error| error.at(name))?;
    if let Some(batches) = container.batches() {
        let mut bytes = 0;
        let counted = |batch: Result<RecordBatch>| {
            bytes += batch.as_ref().map_or(0, RecordBatch::get_array_memory_size);
            require_room(bytes).and(batch).map_err(|error| error.at(name))
        };
        return batches.map(counted).collect();
    }
    let csv_mark = container.csv_header().map(|_| decimal_mark(&container));
    let mut columns = Columns { columns: Vec::new(), positions: HashMap::new(), rows: 0, text_bytes: 0, csv_mark };
    let header = container.csv_header().unwrap_or_default();
    let named = header.iter().filter(|name| !name.is_empty()).collect_vec();
    if let Some(repeated) = named.iter().duplicates().next() {
        return Err(Error::input(format!("{name}: two columns are named {}", excerpt(repeated))));
    }
    // A spreadsheet pads a title with empty cells. pandas leaves only its index without a name.
    let may_be_title = header.len() > 1 && header[1..].iter().all(String::is_empty);
    for name in named {
        columns.named(name);
    }
    visit_records(name, container, |record, _| {
        columns.add(record)?;
        if may_be_title && columns.columns.len() > 1 {
            return Err(
                Error::input("line 1 does not name these columns").with_hint("remove the rows above the header")
            );
        }
        require_room(columns.text_bytes + CELL_BYTES * columns.rows * columns.columns.len())
    })?;
    Ok(vec![columns.finish().map_err(|error| error.at(name))?])
}

#[cfg(test)]
mod tests {
    use arrow::util::display::array_value_to_string;

    use super::*;

    /// The type and the values of the first column.
    fn first_column(text: &'static str) -> String {
        let batches = read_table("t", Content::Bytes(Box::new(text.as_bytes())), 1 << 20).unwrap();
        let column = batches[0].column(0);
        let values = (0..column.len()).map(|row| array_value_to_string(column, row).unwrap()).join("|");
        format!("{} {values}", column.data_type())
    }

    #[test]
    fn a_column_gets_the_narrowest_type_that_loses_nothing() {
        for (text, expected) in [
            ("a,b\n1,x\n,y\n-20,z", "Int64 1||-20"),
            ("a\n7\n007", "LargeUtf8 7|007"),
            ("a\n10.100.200.250", "LargeUtf8 10.100.200.250"),
            ("a\n0.1\n12.25", "Decimal128(4, 2) 0.10|12.25"),
            ("a,b\n\"1,234.5\",x", "Decimal128(5, 1) 1234.5"),
            ("a,b\n\"1,2\",x", "LargeUtf8 1,2"),
            ("a;b\n1.234,5;x\n0,25;y", "Decimal128(6, 2) 1234.50|0.25"),
            ("a;b\n1,234;x", "LargeUtf8 1,234"),
            ("a\n12345678901234567890123", "Decimal128(23, 0) 12345678901234567890123"),
            ("a\n1e+3\n2", "Float64 1000.0|2.0"),
            ("a\n12e45678\n2", "LargeUtf8 12e45678|2"),
            ("Job ID\n1.10\n7", "LargeUtf8 1.10|7"),
            ("paid\n7", "Int64 7"),
            ("a\nTRUE\nfalse", "Boolean true|false"),
            ("a\n2026-03-01", "Date32 2026-03-01"),
            (
                "a\n2026-03-01\n2026-03-01 09:00+09:00",
                "Timestamp(µs, \"UTC\") 2026-03-01T00:00:00Z|2026-03-01T00:00:00Z",
            ),
            ("a,b\n", "LargeUtf8 "),
            ("{\"a\": \"1\"}\n{\"b\": 2}", "LargeUtf8 1|"),
            ("[{\"a\": {\"k\": 1}}, {\"a\": 2}]", "LargeUtf8 {\"k\":1}|2"),
        ] {
            assert_eq!(first_column(text), expected, "{text}");
        }
    }

    #[test]
    fn what_is_no_table_is_refused_with_its_cause() {
        for (text, limit, cause) in [
            ("a,a\n1,2", 99, "two columns are named"),
            ("Owners,,\nid,team,tier\n1,a,b", 99, "does not name these columns"),
            ("a,b\n1", 99, "t:2: the row has 1 fields"),
            ("sep=;\na;b\n1;2", 99, "does not name these columns"),
            ("", 99, "no columns"),
            ("a\n1\n2", 30, "takes more than"),
        ] {
            let error = read_table("t", Content::Bytes(Box::new(text.as_bytes())), limit).unwrap_err();
            assert!(error.message().contains(cause), "{error}");
        }
    }
}
