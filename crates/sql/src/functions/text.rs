//! Finding things in the text of events.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, StringViewArray};
use arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, create_udf,
};
use runlog_core::search::Term;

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
        let (mut given, mut term) = ("", Term::default());
        let found = arrays[0].as_string_view().iter().enumerate().map(|(row, next)| {
            if next? != given {
                (given, term) = (next?, Term::new(next?));
            }
            Some(texts.iter().any(|column| column.is_valid(row) && term.is_in(column.value(row))))
        });
        Ok(ColumnarValue::Array(Arc::new(found.collect::<BooleanArray>())))
    }
}
