//! The SQL functions that give what the model makes of an event.

use std::sync::Arc;

use arrow::array::{AsArray, StringViewArray};
use arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use runlog_runs::{environment_in, environment_named};

pub(super) fn all() -> Vec<Arc<ScalarUDF>> {
    vec![Arc::new(environment_of())]
}

/// `environment_of(attributes)`: the environment that an event names, spelled as in `runs`.
fn environment_of() -> ScalarUDF {
    let names = |arguments: &[ColumnarValue]| {
        let attributes = ColumnarValue::values_to_arrays(arguments)?;
        let names = attributes[0].as_string_view().iter().map(|json| environment_named(&environment_in(json?)?));
        Ok(ColumnarValue::Array(Arc::new(names.collect::<StringViewArray>())))
    };
    create_udf("environment_of", vec![DataType::Utf8View], DataType::Utf8View, Volatility::Immutable, Arc::new(names))
}
