//! Finding things in the text of events.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, StringViewArray};
use arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, create_udf,
};
use serde_json::Value;

/// A payload is JSON, and one of its strings can be JSON again.
const JSON_LAYERS: u32 = 2;

/// `error_cause(text)`: the line of an error that says why.
pub(super) fn error_cause() -> ScalarUDF {
    let causes = |arguments: &[ColumnarValue]| {
        let errors = ColumnarValue::values_to_arrays(arguments)?;
        let causes = errors[0].as_string_view().iter().map(|error| runlog_core::cause::line_of(error?));
        Ok(ColumnarValue::Array(Arc::new(causes.collect::<StringViewArray>())))
    };
    create_udf("error_cause", vec![DataType::Utf8View], DataType::Utf8View, Volatility::Immutable, Arc::new(causes))
}

/// `mentions(term, text, ...)`: whether any of the texts holds the term, as someone who searches would expect.
pub(super) fn mentions() -> ScalarUDF {
    Mentions { signature: Signature::user_defined(Volatility::Immutable) }.into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Mentions {
    signature: Signature,
}

impl ScalarUDFImpl for Mentions {
    fn name(&self) -> &str {
        "mentions"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        if types.len() < 2 {
            return plan_err!("mentions takes a term, and one or more texts to find it in");
        }
        Ok(vec![DataType::Utf8View; types.len()])
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = ColumnarValue::values_to_arrays(&call.args)?;
        let texts: Vec<_> = arrays[1..].iter().map(|array| array.as_string_view()).collect();
        let mut search = Search::default();
        let found = arrays[0].as_string_view().iter().enumerate().map(|(row, term)| {
            search.look_for(term?);
            Some(texts.iter().any(|column| column.is_valid(row) && search.is_in(column.value(row), JSON_LAYERS)))
        });
        Ok(ColumnarValue::Array(Arc::new(found.collect::<BooleanArray>())))
    }
}

#[derive(Default)]
struct Search {
    term: String,
    /// A buffer that is reused, so that a row costs no allocation.
    text: String,
}

impl Search {
    fn look_for(&mut self, term: &str) {
        lower_case(term.trim(), &mut self.term);
    }

    fn is_in(&mut self, text: &str, json_layers: u32) -> bool {
        lower_case(text, &mut self.text);
        if self.text.contains(&self.term) {
            return true;
        }
        // Text without a backslash has no JSON escapes, so parsing it would find nothing more.
        json_layers > 0
            && text.contains('\\')
            && serde_json::from_str(text).is_ok_and(|json| self.is_in_json(&json, json_layers - 1))
    }

    fn is_in_json(&mut self, json: &Value, layers: u32) -> bool {
        match json {
            Value::String(text) => self.is_in(text, layers),
            Value::Array(items) => items.iter().any(|item| self.is_in_json(item, layers)),
            Value::Object(members) => {
                members.iter().any(|(key, value)| self.is_in(key, 0) || self.is_in_json(value, layers))
            }
            _ => false,
        }
    }
}

/// Lower-cases each letter without context, so that a term's last letter is lowered as it would be within a word.
fn lower_case(text: &str, lowered: &mut String) {
    lowered.clear();
    if text.is_ascii() {
        lowered.push_str(text);
        lowered.make_ascii_lowercase();
    } else {
        lowered.extend(text.chars().flat_map(char::to_lowercase));
    }
}
