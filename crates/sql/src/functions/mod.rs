//! The scalar functions: DataFusion's, and those that we add.

mod bounded;
mod dates;
mod json;
mod pattern;
mod text;

use std::sync::{Arc, LazyLock};

use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::ScalarUDF;

use super::postgres;

pub(super) use bounded::{can_grow, share_growth};
pub(super) use dates::Unit;
pub(super) use json::member_as_text;
pub(super) use pattern::{strftime_pattern, with_missing_parts};

pub(super) fn all() -> Vec<Arc<ScalarUDF>> {
    static ALL: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(|| {
        let own = [text::error_cause(), text::mentions(), json::lists_resource()];
        let own = own.into_iter().chain(json::functions()).chain(dates::functions()).chain(postgres::functions());
        // If two functions share a name, the later one wins.
        let all = SessionStateDefaults::default_scalar_functions().into_iter().chain(own.map(Arc::new));
        // DataFusion would count a row's position without the row groups that `reader` leaves out.
        all.filter(|function| function.name() != "file_row_index").map(bounded::bounded).collect()
    });
    ALL.clone()
}
