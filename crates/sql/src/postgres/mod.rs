//! PostgreSQL's meaning of a query, where DataFusion has another or none. Every session gets all of it.
//!
//! | Step | Files |
//! |---|---|
//! | Before planning, on the syntax | `names`, `sets`, `clauses` and `using`, then `expressions` and `types` |
//! | While planning an operator | `operators` |
//! | On the plan, before types are coerced | `numbers` and `common_type`, which use `kinds` |
//! | On the plan, once every cast is explicit | `casts` |
//! | Functions they call | `function`, `arithmetic`, `times`, `intervals`, `json`, `arrays`, `format`, `regex` |
//! | Aggregates | `sum`, `ordered` |
//! | Values as text, and from it | `text`, `literal`, `zone` |

mod arithmetic;
mod arrays;
mod casts;
mod clauses;
mod common_type;
mod expressions;
mod format;
mod function;
mod intervals;
mod json;
mod kinds;
mod literal;
mod names;
mod numbers;
mod operators;
mod ordered;
mod regex;
mod rules;
mod sets;
mod sum;
mod text;
mod times;
mod types;
mod using;
mod zone;

use std::sync::Arc;

use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion_pg_functions::{datetime, numeric};

pub(super) use clauses::correct_clauses;
pub(super) use expressions::{rewrite, unqualify};
pub(super) use kinds::VIEW;
pub(super) use names::{Headings, name_inner_columns};
pub(super) use operators::Operators;
pub(super) use rules::{SessionZone, corrected, rules};
pub(super) use sets::expand_sets;
pub(super) use types::with_sign;
pub use {
    arithmetic::NUMERIC,
    function::{function, integers, texts},
    intervals::intervals,
    kinds::{PgType, kinds},
    literal::from_text,
    names::{name_columns, name_of_item},
    text::{Texts, numeric_text},
    zone::TimeZone,
};

/// The functions that SQL can name. Some take the place of DataFusion's.
pub(super) fn functions() -> Vec<ScalarUDF> {
    let single = vec![
        datetime::age::create_age_udf(),
        datetime::justify_days::create_justify_days_udf(),
        datetime::justify_hours::create_justify_hours_udf(),
        datetime::justify_interval::create_justify_interval_udf(),
        numeric::aliases::create_sign_udf(),
        numeric::div::create_div_udf(),
        numeric::width_bucket::create_width_bucket_udf(),
        arithmetic::as_numeric(),
        arrays::remove(),
        arrays::not_negative(),
        text::as_varchar(),
        format::format(),
        format::quote("quote_literal"),
        format::quote("quote_ident"),
        literal::read_as(),
        function::as_is(),
    ];
    [single, times::functions(), json::functions(), regex::functions()].concat()
}

/// DataFusion's aggregates, with ours in place of its own.
pub(super) fn aggregates() -> Vec<Arc<AggregateUDF>> {
    let mut all = SessionStateDefaults::default_aggregate_functions();
    all.retain(|function| !matches!(function.name(), "percentile_cont" | "sum"));
    all.extend(ordered::aggregates().into_iter().chain([sum::sum()]).map(Arc::new));
    all
}
