//! The ready-made views. Each is the `.sql` file of its name.

use crate::settings::Settings;

/// The name that view definitions use for Fivetran's schema, whatever the settings call it.
pub(super) const FIVETRAN: &str = "fivetran_log";

macro_rules! views {
    ($($schema:literal: $($name:literal),*;)*) => {
        &[$($(($schema, $name, include_str!(concat!($name, ".sql"))),)*)*]
    };
}

const VIEWS: &[(&str, &str, &str)] = views! {
    "audit_logs": "runs", "resource_health", "schema_changes", "table_activity", "user_actions", "errors",
        "daily_activity", "usage_monthly";
    "fivetran_log": "log", "connection", "incremental_mar", "active_volume", "usage_cost", "credits_used",
        "computed_mar", "computed_charges";
    "bobsled": "logs";
};

pub(super) fn names(schema: &str) -> impl Iterator<Item = &'static str> {
    VIEWS.iter().filter(move |view| view.0 == schema).map(|view| view.1)
}

pub(crate) fn find(schema: &str, name: &str) -> Option<&'static str> {
    VIEWS.iter().find(|view| (view.0, view.1) == (schema, name)).map(|view| view.2)
}

/// A definition with the schema's name and the rate card filled in.
pub(crate) fn configured(sql: &str, settings: &Settings) -> String {
    let rate = |rate: Option<rust_decimal::Decimal>| {
        format!("CAST({} AS DECIMAL(15, 6))", rate.map_or("NULL".to_owned(), |rate| format!("'{rate}'")))
    };
    let mut floor = 0;
    let tiers = settings.tier.iter().map(|tier| {
        let ceiling = tier.up_to.map_or(i64::MAX, |rows| rows.min(i64::MAX as u64) as i64);
        format!(
            "({}, {ceiling}, {}, {})",
            std::mem::replace(&mut floor, ceiling),
            rate(tier.cost_per_million),
            rate(tier.credits_per_million)
        )
    });
    let no_tier = format!("(0, 0, {0}, {0})", rate(None));
    let tiers: Vec<String> = tiers.chain([no_tier]).collect();
    sql.replace("fivetran_log.", &format!("\"{}\".", settings.fivetran_schema)).replace("$TIERS", &tiers.join(", "))
}
