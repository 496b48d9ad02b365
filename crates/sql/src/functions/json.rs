//! JSON extraction under each warehouse's name for it. All give NULL on text that is not JSON, and take the last of
//! two equal keys.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, ListBuilder, StringViewBuilder};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, exec_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use runlog_core::json::path::{self, Finder, Step};
use runlog_core::json::{JsonKind, Value};

/// How the arguments after the first locate a value in the JSON.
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
    /// A string's content, and NULL for anything else.
    String,
    /// `Integer`, `Float` and `Boolean` also parse a string's content.
    Integer,
    Float,
    Boolean,
    /// Whether there is a value, even null.
    Exists,
    /// The length of an array or an object.
    Length,
    /// A list of an object's keys, or of an array's items as JSON.
    Keys,
    Items,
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
        ("json_extract", Address::Path, Output::JsonOrNull),
        ("json_query", Address::Path, Output::JsonOrNull),
        ("json_extract_scalar", Address::Path, Output::Scalar),
        ("json_value", Address::Path, Output::Scalar),
        ("parse_json", Address::Keys, Output::Json),
        ("try_parse_json", Address::Keys, Output::Json),
        ("json_get_json", Address::Arrow, Output::Json),
        ("json_as_text", Address::Arrow, Output::Text),
        ("json_get_str", Address::Arrow, Output::String),
        ("json_get_int", Address::Arrow, Output::Integer),
        ("json_get_float", Address::Arrow, Output::Float),
        ("json_get_bool", Address::Arrow, Output::Boolean),
        ("json_contains", Address::Arrow, Output::Exists),
        ("json_length", Address::Arrow, Output::Length),
        ("json_len", Address::Arrow, Output::Length),
        ("json_object_keys", Address::Arrow, Output::Keys),
        ("json_keys", Address::Arrow, Output::Keys),
        ("json_get_array", Address::Arrow, Output::Items),
    ];
    let signature = || Signature::user_defined(Volatility::Immutable);
    functions
        .into_iter()
        .map(move |(name, address, output)| Extract { name, address, output, signature: signature() }.into())
}

/// The JSON and the key, if the expression gives one member of an object as text.
pub(crate) fn member_as_text(expr: &Expr) -> Option<(&Expr, String)> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let function = call.func.inner().downcast_ref::<Extract>()?;
    let [json, Expr::Literal(address, _)] = &call.args[..] else { return None };
    match (function.output, &function.steps([Ok(address.clone())].into_iter()).ok()??[..]) {
        (Output::Text | Output::Scalar, [Step::Key(key) | Step::Either(key)]) => Some((json, key.clone())),
        _ => None,
    }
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
}

impl Output {
    fn array(self, found: &[Option<Value<'_>>]) -> ArrayRef {
        let values = found.iter().copied();
        let length = |value: Value<'_>| match value.kind() {
            JsonKind::Array => Some(value.items().len() as i64),
            kind => (kind == JsonKind::Object).then(|| value.members().len() as i64),
        };
        let integer = |value: Value<'_>| value.whole_number().or_else(|| value.text().parse().ok());
        match self {
            Self::Integer => Arc::new(Int64Array::from_iter(values.map(|value| integer(value?)))),
            Self::Length => Arc::new(Int64Array::from_iter(values.map(|value| length(value?)))),
            Self::Float => Arc::new(Float64Array::from_iter(values.map(|value| value?.text().parse::<f64>().ok()))),
            Self::Boolean => Arc::new(BooleanArray::from_iter(values.map(|value| value?.text().parse::<bool>().ok()))),
            Self::Exists => Arc::new(BooleanArray::from_iter(values.map(|value| Some(value.is_some())))),
            Self::Keys | Self::Items => {
                let mut lists = ListBuilder::new(StringViewBuilder::new());
                lists.extend(values.map(|value| Some(self.list(value?)?.into_iter().map(Some))));
                Arc::new(lists.finish())
            }
            Self::Json | Self::JsonOrNull | Self::Text | Self::Scalar | Self::String => {
                let mut texts = StringViewBuilder::with_capacity(found.len());
                values.for_each(|value| texts.append_option(value.and_then(|value| self.text(value))));
                Arc::new(texts.finish())
            }
        }
    }

    fn list(self, value: Value<'_>) -> Option<Vec<Cow<'_, str>>> {
        match (self, value.kind()) {
            (Self::Keys, JsonKind::Object) => Some(value.members().into_iter().map(|(key, _)| key).collect()),
            (Self::Items, JsonKind::Array) => Some(value.items().into_iter().map(|item| item.raw().into()).collect()),
            _ => None,
        }
    }

    #[inline]
    fn text(self, value: Value<'_>) -> Option<Cow<'_, str>> {
        match (self, value.kind()) {
            (Self::Json, _) => Some(value.raw().into()),
            (Self::Text | Self::Scalar | Self::String, JsonKind::String) => Some(value.text()),
            (_, JsonKind::Null) | (Self::Scalar, JsonKind::Object | JsonKind::Array) | (Self::String, _) => None,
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
        Ok(match self.output {
            Output::Integer | Output::Length => DataType::Int64,
            Output::Float => DataType::Float64,
            Output::Boolean | Output::Exists => DataType::Boolean,
            Output::Keys | Output::Items => DataType::new_list(DataType::Utf8View, true),
            Output::Json | Output::JsonOrNull | Output::Text | Output::Scalar | Output::String => DataType::Utf8View,
        })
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
        let mut finder = if is_constant { steps_at(0)?.map(Finder::new) } else { None };
        let mut found = Vec::with_capacity(json.len());
        for (row, text) in json.as_string_view().iter().enumerate() {
            found.push(match (text, &mut finder) {
                (None, _) => None,
                (Some(text), Some(finder)) => finder.find(text),
                (Some(text), None) => steps_at(row)?.and_then(|steps| path::find(text, &steps)),
            });
        }
        Ok(ColumnarValue::Array(self.output.array(&found)))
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
        Ok(ColumnarValue::Array(Arc::new(found.collect::<BooleanArray>())))
    };
    datafusion::logical_expr::create_udf(
        "lists_resource",
        vec![DataType::Utf8View; 3],
        DataType::Boolean,
        Volatility::Immutable,
        Arc::new(lists),
    )
}
