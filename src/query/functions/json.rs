//! JSON extraction under each warehouse's name for it. All give NULL on text that is not JSON.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewBuilder};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, exec_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

use crate::json::path::{self, Finder, Repeats, Step};
use crate::json::{Kind, Value};

/// How the arguments after the first name a place.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Address {
    /// Keys as text and positions as numbers; or, as MySQL and DuckDB allow, one `$.` path.
    Arrow,
    /// Keys as text, where a number in text also picks from an array.
    Keys,
    /// A `$` path.
    Path,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Output {
    /// The JSON, with null as `null`.
    Json,
    /// The JSON, with null as NULL.
    JsonOrNull,
    /// A string's content, and the JSON of anything else.
    Text,
    /// Like `Text`, but NULL for an object or an array.
    Scalar,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Extract {
    name: &'static str,
    address: Address,
    output: Output,
    signature: Signature,
}

pub(super) fn functions() -> impl Iterator<Item = ScalarUDF> {
    let functions = [
        ("json_arrow", Address::Arrow, Output::Json),
        ("json_arrow_text", Address::Arrow, Output::Text),
        ("json_extract_path", Address::Keys, Output::Json),
        ("json_extract_path_text", Address::Keys, Output::Text),
        ("json_path_text", Address::Keys, Output::Text),
        ("parse_jsonb", Address::Keys, Output::Json),
        ("json_extract", Address::Path, Output::JsonOrNull),
        ("json_query", Address::Path, Output::JsonOrNull),
        ("json_extract_scalar", Address::Path, Output::Scalar),
        ("json_value", Address::Path, Output::Scalar),
        ("parse_json", Address::Keys, Output::Json),
        ("try_parse_json", Address::Keys, Output::Json),
    ];
    let signature = || Signature::user_defined(Volatility::Immutable);
    functions
        .into_iter()
        .map(move |(name, address, output)| Extract { name, address, output, signature: signature() }.into())
}

impl Extract {
    /// `None` if a part of the address is NULL.
    fn steps(&self, parts: impl Iterator<Item = Result<ScalarValue>>) -> Result<Option<Vec<Step>>> {
        let mut steps = Vec::new();
        for part in parts {
            match (part?, self.address) {
                (part, _) if part.is_null() => return Ok(None),
                // Redshift's last argument asks for NULL on bad JSON, which is what we give.
                (ScalarValue::Boolean(_), _) => {}
                (ScalarValue::Int64(Some(index)), _) => steps.push(Step::Index(index)),
                (part, address) => {
                    let text = part.try_as_str().flatten().unwrap_or_default();
                    let is_path = address == Address::Path
                        || (address == Address::Arrow
                            && (text == "$" || text.starts_with("$.") || text.starts_with("$[")));
                    match address {
                        _ if is_path => steps.extend(
                            path::parse(text)
                                .ok_or_else(|| exec_datafusion_err!("{text:?} is not a JSON path such as $.a.b[0]"))?,
                        ),
                        Address::Keys => steps.push(Step::Either(text.to_owned())),
                        _ => steps.push(Step::Key(text.to_owned())),
                    }
                }
            }
        }
        Ok(Some(steps))
    }

    #[inline]
    fn output<'a>(&self, value: Value<'a>) -> Option<Cow<'a, str>> {
        match (self.output, value.kind()) {
            (Output::Json, _) => Some(value.raw().into()),
            (_, Kind::Null) | (Output::Scalar, Kind::Object | Kind::Array) => None,
            (Output::Text | Output::Scalar, Kind::String) => Some(value.text()),
            _ => Some(value.raw().into()),
        }
    }
}

impl ScalarUDFImpl for Extract {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let most = if self.name.contains("parse_json") {
            1
        } else if self.address == Address::Path {
            2
        } else {
            usize::MAX
        };
        let coerce = |(position, data_type): (usize, &DataType)| match data_type {
            _ if position >= most => plan_err!("{} takes at most {most} arguments", self.name),
            DataType::Dictionary(..) | DataType::Null | DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => {
                Ok(DataType::Utf8View)
            }
            _ if position > 0 && self.address != Address::Path && data_type.is_integer() => Ok(DataType::Int64),
            DataType::Boolean if position > 1 && self.address == Address::Keys => Ok(DataType::Boolean),
            _ => plan_err!("{} takes JSON text, then keys or a path; it was given {data_type}", self.name),
        };
        types.iter().enumerate().map(coerce).collect()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8View)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let Some((json, address)) = call.args.split_first() else {
            return plan_err!("{} needs an argument", self.name);
        };
        let json = cast(&json.to_array(call.number_rows)?, &DataType::Utf8View)?;
        let steps_at = |row: usize| {
            self.steps(address.iter().map(|part| match part {
                ColumnarValue::Scalar(value) => Ok(value.clone()),
                ColumnarValue::Array(array) => ScalarValue::try_from_array(array, row),
            }))
        };
        let is_constant = address.iter().all(|part| matches!(part, ColumnarValue::Scalar(_)));
        // BigQuery takes the first of two equal keys, and PostgreSQL the last.
        let repeats = if self.address == Address::Path { Repeats::First } else { Repeats::Last };
        let mut finder = if is_constant { steps_at(0)?.map(|steps| Finder::new(steps, repeats)) } else { None };
        let mut values = StringViewBuilder::with_capacity(json.len());
        for (row, text) in json.as_string_view().iter().enumerate() {
            let found = match (text, &mut finder) {
                (None, _) => None,
                (Some(text), Some(finder)) => finder.find(text),
                (Some(text), None) => steps_at(row)?.and_then(|steps| path::find(text, &steps, repeats)),
            };
            values.append_option(found.and_then(|value| self.output(value)));
        }
        Ok(ColumnarValue::Array(Arc::new(values.finish()) as ArrayRef))
    }
}

/// `lists_resource(extra, type, id)`: whether `extra.resource` has that entry. A NULL type matches any.
pub(super) fn lists_resource() -> ScalarUDF {
    let lists = |arguments: &[ColumnarValue]| {
        let columns = ColumnarValue::values_to_arrays(arguments)?;
        let [extra, kind, id] = [0, 1, 2].map(|index| columns[index].as_string_view());
        let found = extra.iter().zip(kind.iter().zip(id)).map(|(extra, (kind, id))| {
            let resources = Value::parse(extra?).ok()?.get("resource")?.text();
            let is = |resource: &Value<'_>, key, wanted: Option<&str>| {
                wanted.is_none_or(|wanted| resource.get(key).is_some_and(|value| value.text() == wanted))
            };
            Some(
                Value::parse(&resources)
                    .ok()?
                    .items()
                    .iter()
                    .any(|resource| is(resource, "id", id) && is(resource, "type", kind)),
            )
        });
        Ok(ColumnarValue::Array(Arc::new(found.collect::<arrow::array::BooleanArray>())))
    };
    datafusion::logical_expr::create_udf(
        "lists_resource",
        vec![DataType::Utf8View; 3],
        DataType::Boolean,
        Volatility::Immutable,
        Arc::new(lists),
    )
}
