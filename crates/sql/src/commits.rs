//! Filters that select the rows appended by given commits.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, col, lit};
use runlog_core::table::CommitSummary;
use runlog_core::time::{Span, Timestamp};

pub fn time_literal(time: Timestamp) -> Expr {
    lit(time_value(time))
}

pub(crate) fn time_value(time: Timestamp) -> ScalarValue {
    ScalarValue::TimestampMicrosecond(Some(time.micros()), Some("UTC".into()))
}

/// A filter for the rows that these commits appended, wherever compaction has moved them.
pub fn appended_by(commits: &[CommitSummary]) -> Expr {
    let times = || commits.iter().map(|commit| commit.ingested_at);
    let Some(span) = Span::around(times()) else { return lit(false) };
    // The range lets files be skipped even when the list is long.
    col("ingested_at")
        .between(time_literal(span.first), time_literal(span.last))
        .and(col("ingested_at").in_list(times().map(time_literal).collect(), false))
}
