//! PostgreSQL's meaning of times, numbers and JSON, where DataFusion has another or none.
//!
//! Every session gets the functions, and the corrections of wrong answers. A session with a [`TimeZone`] is a PostgreSQL
//! client's, and also gets PostgreSQL's types and text.
//!
//! | Step | Files |
//! |---|---|
//! | Before planning, on the syntax | `clauses` and `using`, then `forms` |
//! | While planning an operator | `operators` |
//! | On the plan, before types are coerced | `numbers`, which asks `kinds` |
//! | On the plan, once every cast is explicit | `casts` |
//! | The functions that these call | `function`, `arithmetic`, `times`, `intervals`, `json`, `format`, `ordered` |
//! | Values as text, and from it | `text`, `literal`, `zone` |

mod arithmetic;
mod casts;
mod clauses;
mod format;
mod forms;
mod function;
mod intervals;
mod json;
mod kinds;
mod literal;
mod numbers;
mod operators;
mod ordered;
mod rules;
mod text;
mod times;
mod using;
mod zone;

use std::sync::{Arc, LazyLock};

use datafusion::logical_expr::ScalarUDF;
use datafusion_pg_functions::{datetime, numeric};

pub(super) use clauses::correct_clauses;
pub(super) use forms::rewrite;
pub(super) use kinds::VIEW;
pub(super) use operators::Operators;
pub(super) use ordered::aggregates;
pub(super) use rules::{SessionZone, corrected, has, rules};
#[cfg(feature = "serve")]
pub(crate) use {
    function::{function, integers, texts},
    intervals::intervals,
    kinds::{Kind, kinds},
    literal::from_text,
    text::{Texts, numeric_text},
    zone::TimeZone,
};

/// The functions that SQL can name.
pub(super) fn functions() -> Vec<Arc<ScalarUDF>> {
    static ALL: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(|| {
        let borrowed = [
            datetime::age::create_age_udf(),
            datetime::justify_days::create_justify_days_udf(),
            datetime::justify_hours::create_justify_hours_udf(),
            datetime::justify_interval::create_justify_interval_udf(),
            numeric::aliases::create_ceiling_udf(),
            numeric::aliases::create_sign_udf(),
            numeric::div::create_div_udf(),
            numeric::mod_op::create_mod_udf(),
            numeric::width_bucket::create_width_bucket_udf(),
        ];
        let own = [
            times::functions(),
            json::functions(),
            vec![
                text::as_varchar(),
                format::format(),
                format::quote("quote_literal"),
                format::quote("quote_ident"),
                literal::read_as(),
                function::as_is(),
            ],
        ]
        .concat();
        borrowed.into_iter().chain(own).map(Arc::new).collect()
    });
    ALL.clone()
}
