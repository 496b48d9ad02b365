//! The ready-made views. Each is the `.sql` file of its name.

use runlog_core::account::Tier;
use runlog_sql::{Relation, Source};
use rust_decimal::Decimal;

/// The name that view definitions use for Fivetran's schema, whatever the settings call it.
const FIVETRAN: &str = "fivetran_log";

struct View {
    schema: &'static str,
    name: &'static str,
    sql: &'static str,
}

macro_rules! views {
    ($($schema:literal: $($name:literal),*;)*) => {
        &[$($(View { schema: $schema, name: $name, sql: include_str!(concat!($name, ".sql")) },)*)*]
    };
}

const VIEWS: &[View] = views! {
    "audit_logs": "resources", "event_log", "schema_changes", "table_activity", "user_actions", "errors",
        "daily_activity", "outcomes", "success_rates", "usage_monthly", "cost_by_table", "model_runs_monthly";
    "fivetran_log": "log", "connection", "incremental_mar", "active_volume", "usage_cost", "credits_used",
        "computed_incremental_mar", "computed_active_volume", "computed_usage_cost", "computed_credits_used",
        "computed_charges";
    "bobsled": "logs";
};

/// Every view, with the name of Fivetran's schema and the rate card filled in.
pub(super) fn all(fivetran_schema: &str, tiers: &[Tier]) -> Vec<Relation> {
    let (qualifier, tiers) = (format!("\"{fivetran_schema}\"."), tier_rows(tiers));
    let relation = |view: &View| Relation {
        schema: if view.schema == FIVETRAN { fivetran_schema } else { view.schema }.to_owned(),
        name: view.name.to_owned(),
        source: Source::View { sql: view.sql.replace("fivetran_log.", &qualifier).replace("$TIERS", &tiers) },
    };
    VIEWS.iter().map(relation).collect()
}

/// The rate card as SQL rows of floor, ceiling, cost and credits.
fn tier_rows(tiers: &[Tier]) -> String {
    let rate = |rate: Option<Decimal>| match rate {
        Some(rate) => format!("CAST('{rate}' AS DECIMAL(15, 6))"),
        None => "CAST(NULL AS DECIMAL(15, 6))".to_owned(),
    };
    let (mut rows, mut floor) = (Vec::new(), 0);
    for tier in tiers {
        let ceiling = tier.up_to.and_then(|rows| i64::try_from(rows).ok()).unwrap_or(i64::MAX);
        rows.push(format!("({floor}, {ceiling}, {}, {})", rate(tier.cost_per_million), rate(tier.credits_per_million)));
        floor = ceiling;
    }
    // VALUES needs a row even when there is no rate card.
    rows.push(format!("(0, 0, {0}, {0})", rate(None)));
    rows.join(", ")
}
