//! The scalar functions: DataFusion's, and those that we add.

mod bounded;
mod dates;
mod json;
mod pattern;
mod text;

use std::sync::{Arc, LazyLock};

use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::ScalarUDF;
use datafusion_functions_json::udfs;

pub(super) use bounded::{can_grow, share_growth};
pub(super) use dates::Unit;
pub(super) use pattern::{strftime_pattern, with_missing_parts};

pub(super) fn all() -> Vec<Arc<ScalarUDF>> {
    static ALL: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(|| {
        let mut all: Vec<_> =
            SessionStateDefaults::default_scalar_functions().into_iter().map(bounded::bounded).collect();
        all.extend([
            udfs::json_as_text_udf(),
            udfs::json_contains_udf(),
            udfs::json_get_array_udf(),
            udfs::json_get_bool_udf(),
            udfs::json_get_float_udf(),
            udfs::json_get_int_udf(),
            udfs::json_get_json_udf(),
            udfs::json_get_str_udf(),
            udfs::json_length_udf(),
            udfs::json_object_keys_udf(),
        ]);
        all.extend(json::functions().chain([json::lists_resource()]).chain(dates::functions()).map(Arc::new));
        all.extend([text::error_cause(), text::mentions()].map(Arc::new));
        all
    });
    ALL.clone()
}
