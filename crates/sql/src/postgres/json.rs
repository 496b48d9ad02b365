//! PostgreSQL's functions that look at JSON or make it. Those that take a part of it are in `functions/json`.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int32Array, ListBuilder, StringViewArray, StringViewBuilder,
};
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::ScalarUDF;
use runlog_core::json::{JsonKind, Value, quote};
use runlog_core::text::excerpt;

use super::arithmetic::without_exponent;
use super::function::{each, function, is_instant, strictly, texts};
use super::text::Texts;
use super::times::zones;
use super::zone::TimeZone;
use crate::error::SqlError;

pub(super) fn functions() -> Vec<ScalarUDF> {
    let type_name = |value: Value<'_>| format!("{:?}", value.kind()).to_lowercase().replace("bool", "boolean");
    let has_key = |value: Value<'_>, key: &str| match value.kind() {
        JsonKind::Object => member(value, key).is_some(),
        JsonKind::Array => value.items().iter().any(|item| item.kind() == JsonKind::String && item.is_text(key)),
        kind => kind == JsonKind::String && value.is_text(key),
    };
    vec![
        of_one::<_, StringViewArray>("json_typeof", DataType::Utf8View, move |value| Ok(type_name(value))),
        of_one::<_, Int32Array>("json_array_length", DataType::Int32, |value| Ok(items(value)?.len() as i32)),
        test("json_has_key", move |value, key| Some(has_key(value, key))),
        holds(),
        list("json_items", |value| Ok(items(value)?.iter().map(|item| Some(item.raw().to_owned())).collect())),
        list("json_item_texts", |value| {
            let text =
                |item: Value<'_>| if item.kind() == JsonKind::String { item.text().into() } else { item.raw().into() };
            Ok(items(value)?.iter().map(|item| item.non_null().map(text)).collect())
        }),
        as_json(),
        as_jsonb(),
        to_json(),
        object_of(),
        array_of(),
    ]
}

fn items(value: Value<'_>) -> Result<Vec<Value<'_>>> {
    if value.kind() == JsonKind::Array {
        return Ok(value.items());
    }
    Err(SqlError::query("this needs a JSON array, and was given another value").with_state("22023").into())
}

/// The object's value for `key`, even if it is null. If the key is repeated, the last value counts.
fn member<'a>(object: Value<'a>, key: &str) -> Option<Value<'a>> {
    object.members().into_iter().rfind(|(name, _)| name == key).map(|(_, value)| value)
}

fn parsed(json: &StringViewArray, row: usize) -> Option<Value<'_>> {
    Value::parse(json.is_valid(row).then(|| json.value(row))?).ok()
}

fn takes(count: usize, returns: DataType) -> impl Fn(&[DataType]) -> Option<DataType> {
    move |types| {
        (types.len() == count && types.iter().all(|kind| kind.is_string() || kind.is_null())).then(|| returns.clone())
    }
}

fn of_one<T, A: FromIterator<Option<T>> + Array + 'static>(
    name: &'static str,
    returns: DataType,
    read: impl Fn(Value<'_>) -> Result<T> + Send + Sync + 'static,
) -> ScalarUDF {
    function(name, takes(1, returns), move |arguments| {
        let json = texts(&arguments[0])?;
        each::<T, A>(json.len(), |row| parsed(&json, row).map(&read).transpose())
    })
}

fn test(name: &'static str, test: impl Fn(Value<'_>, &str) -> Option<bool> + Send + Sync + 'static) -> ScalarUDF {
    function(name, takes(2, DataType::Boolean), move |arguments| {
        let (json, other) = (texts(&arguments[0])?, texts(&arguments[1])?);
        let of_row = |row| test(parsed(&json, row)?, other.is_valid(row).then(|| other.value(row))?);
        each::<_, BooleanArray>(json.len(), |row| Ok(of_row(row)))
    })
}

fn list(
    name: &'static str,
    read: impl Fn(Value<'_>) -> Result<Vec<Option<String>>> + Send + Sync + 'static,
) -> ScalarUDF {
    function(name, takes(1, DataType::new_list(DataType::Utf8View, true)), move |arguments| {
        let (json, mut lists) = (texts(&arguments[0])?, ListBuilder::new(StringViewBuilder::new()));
        for row in 0..json.len() {
            lists.append_option(parsed(&json, row).map(&read).transpose()?);
        }
        Ok(Arc::new(lists.finish()))
    })
}

fn checked(text: &str) -> Result<Value<'_>> {
    let error = || SqlError::query(format!("{} is not JSON", excerpt(text))).with_state("22P02");
    Ok(Value::parse(text).map_err(|_| error().with_hint("without the cast, -> and ->> give NULL for such text"))?)
}

/// `text::json`, which is the text as it stands.
fn as_json() -> ScalarUDF {
    function("as_json", takes(1, DataType::Utf8View), |arguments| {
        texts(&arguments[0])?.iter().flatten().try_for_each(|text| checked(text).map(drop))?;
        Ok(arguments[0].clone())
    })
}

/// `text::jsonb`, which has one spelling for each value.
pub(super) fn as_jsonb() -> ScalarUDF {
    function("as_jsonb", takes(1, DataType::Utf8View), |arguments| {
        let (json, mut out, mut written) = (texts(&arguments[0])?, StringViewBuilder::new(), String::new());
        for text in &json {
            written.clear();
            text.map(checked).transpose()?.into_iter().for_each(|value| write_jsonb(value, &mut written));
            out.append_option(text.map(|_| &written));
        }
        Ok(Arc::new(out.finish()))
    })
}

fn write_jsonb(value: Value<'_>, out: &mut String) {
    match value.kind() {
        JsonKind::Object => {
            // Shorter keys come first. The sort is stable, so of two equal keys the one that was last is kept.
            let mut members = value.members();
            members.reverse();
            members.sort_by(|(a, _), (b, _)| (a.len(), a).cmp(&(b.len(), b)));
            members.dedup_by(|(a, _), (b, _)| a == b);
            out.push('{');
            for (position, (key, value)) in members.into_iter().enumerate() {
                out.extend([if position == 0 { "" } else { ", " }, &quote(&key), ": "]);
                write_jsonb(value, out);
            }
            out.push('}');
        }
        JsonKind::Array => {
            out.push('[');
            for (position, item) in value.items().into_iter().enumerate() {
                out.push_str(if position == 0 { "" } else { ", " });
                write_jsonb(item, out);
            }
            out.push(']');
        }
        JsonKind::String if value.raw().contains('\\') => out.push_str(&quote(&value.text())),
        JsonKind::Number if value.raw().contains(['e', 'E', '-']) => {
            out.push_str(without_exponent(value.raw()).as_deref().unwrap_or(value.raw()));
        }
        _ => out.push_str(value.raw()),
    }
}

/// `whole @> part`.
pub(super) fn holds() -> ScalarUDF {
    test("json_holds", |whole, part| {
        let part = Value::parse(part).ok()?;
        // Only a top-level array can contain a bare scalar.
        let is_among = whole.kind() == JsonKind::Array && !matches!(part.kind(), JsonKind::Array | JsonKind::Object);
        Some(if is_among { whole.items().into_iter().any(|item| contains(item, part)) } else { contains(whole, part) })
    })
}

/// JSON equality, which ignores spacing, the order of keys and how a number is written.
pub(super) fn equals() -> ScalarUDF {
    test("json_equals", |a, b| Some(are_equal(a, Value::parse(b).ok()?)))
}

fn are_equal(a: Value<'_>, b: Value<'_>) -> bool {
    match (a.kind(), b.kind()) {
        (JsonKind::Object, JsonKind::Object) => {
            let agrees = |key: &str| member(a, key).zip(member(b, key)).is_some_and(|(a, b)| are_equal(a, b));
            a.members().iter().all(|(key, _)| agrees(key))
                && b.members().iter().all(|(key, _)| member(a, key).is_some())
        }
        (JsonKind::Array, JsonKind::Array) => {
            let (a, b) = (a.items(), b.items());
            a.len() == b.len() && a.into_iter().zip(b).all(|(a, b)| are_equal(a, b))
        }
        _ => contains(a, b),
    }
}

fn contains(whole: Value<'_>, part: Value<'_>) -> bool {
    match part.kind() {
        kind if kind != whole.kind() => false,
        JsonKind::Object => {
            part.members().into_iter().all(|(key, part)| member(whole, &key).is_some_and(|whole| contains(whole, part)))
        }
        JsonKind::Array => {
            let items = whole.items();
            part.items().into_iter().all(|part| items.iter().any(|item| contains(*item, part)))
        }
        JsonKind::Number => {
            whole.raw() == part.raw() || shortest(whole).is_some_and(|whole| Some(whole) == shortest(part))
        }
        _ => whole.text() == part.text(),
    }
}

/// A number's digits, without the zeros that end its fraction.
fn shortest(number: Value<'_>) -> Option<String> {
    let plain = without_exponent(number.raw())?;
    Some(if plain.contains('.') { plain.trim_end_matches('0').trim_end_matches('.').to_owned() } else { plain })
}

/// `json_of(value, zone)`.
fn to_json() -> ScalarUDF {
    function(
        "json_of",
        |types| (types.len() == 2).then_some(DataType::Utf8View),
        |arguments| {
            let zone = zones(&arguments[1])?.first().copied().flatten().unwrap_or(TimeZone::UTC);
            Ok(Arc::new(StringViewArray::from_iter(json_of(&arguments[0], zone)?)))
        },
    )
}

fn json_of(array: &ArrayRef, zone: TimeZone) -> Result<Vec<Option<String>>> {
    let kind = array.data_type();
    if let Some(lists) = array.as_list_opt::<i32>() {
        return lists
            .iter()
            .map(|items| items.map(|items| Ok(joined(json_of(&items, zone)?, ","))).transpose())
            .collect();
    }
    if kind.is_nested() {
        return Err(SqlError::query(format!("JSON cannot be made of a {kind}")).with_state("0A000").into());
    }
    let texts = Texts::new(array, zone)?;
    let json = |text: String| match kind {
        DataType::Boolean => (text == "t").to_string(),
        _ if kind.is_numeric() && text.ends_with(|last: char| last.is_ascii_digit()) => text,
        DataType::Timestamp(..) => {
            let lacks_minutes = is_instant(kind) && !text[text.len() - 3..].starts_with(':');
            format!("\"{}{}\"", text.replacen(' ', "T", 1), if lacks_minutes { ":00" } else { "" })
        }
        _ => quote(&text),
    };
    (0..array.len()).map(|row| Ok(texts.get(row)?.map(json))).collect()
}

fn joined(items: Vec<Option<String>>, comma: &str) -> String {
    format!("[{}]", items.iter().map(|item| item.as_deref().unwrap_or("null")).collect::<Vec<_>>().join(comma))
}

/// `json_array_of(list of JSON)`.
fn array_of() -> ScalarUDF {
    function(
        "json_array_of",
        |types| matches!(types, [DataType::List(_)]).then_some(DataType::Utf8View),
        |arguments| {
            let lists = strictly(&arguments[0], &DataType::new_list(DataType::Utf8, true))?;
            let join = |items: ArrayRef| {
                joined(items.as_string::<i32>().iter().map(|item| item.map(str::to_owned)).collect(), ", ")
            };
            Ok(Arc::new(StringViewArray::from_iter(lists.as_list::<i32>().iter().map(|items| items.map(join)))))
        },
    )
}

/// `json_object_of(key, JSON, ...)`.
fn object_of() -> ScalarUDF {
    let returns =
        |types: &[DataType]| (!types.is_empty() && types.len().is_multiple_of(2)).then_some(DataType::Utf8View);
    function("json_object_of", returns, |arguments| {
        let columns = arguments.iter().map(texts).collect::<Result<Vec<_>>>()?;
        each::<_, StringViewArray>(columns[0].len(), |row| {
            let mut members = Vec::new();
            for [key, value] in columns.as_chunks().0 {
                if key.is_null(row) {
                    return Err(SqlError::query("a JSON object's key cannot be NULL").with_state("22004").into());
                }
                let value = if value.is_valid(row) { value.value(row) } else { "null" };
                members.push(format!("{} : {value}", quote(key.value(row))));
            }
            Ok(Some(format!("{{{}}}", members.join(", "))))
        })
    })
}
