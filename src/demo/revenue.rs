//! What is built each day on Stripe's tables: two dbt models, and an Airflow task after them. Today they fail with it.

use chrono::{DateTime, Duration, Utc};
use serde_json::{Value, json};

const SOURCE: &str = "source.finance.stripe.charge";
const CHARGES: &str = "model.finance.stg_charges";
const REVENUE: &str = "model.finance.revenue_daily";
const DAYS: i64 = 30;

pub(super) fn records(now: DateTime<Utc>) -> Vec<Value> {
    let mut records = vec![manifest(now - Duration::days(DAYS))];
    for ago in 0..DAYS {
        let start = now - Duration::days(ago) - Duration::hours(1);
        records.push(build(start, ago == 0, 8000 + ago * 37 % 900));
        records.extend(report(start + Duration::minutes(10), ago == 0));
    }
    records
}

fn manifest(at: DateTime<Utc>) -> Value {
    let model = |relation: &str, after: &str| json!({"relation_name": relation, "depends_on": {"nodes": [after]}, "meta": {"owner": "finance-analytics"}});
    json!({
        "metadata": {"dbt_schema_version": "https://schemas.getdbt.com/dbt/manifest/v12.json", "generated_at": at},
        "sources": {SOURCE: {"relation_name": "WH.STRIPE.CHARGE"}},
        "nodes": {CHARGES: model("WH.MARTS.STG_CHARGES", SOURCE), REVENUE: model("WH.MARTS.REVENUE_DAILY", CHARGES)},
    })
}

fn build(start: DateTime<Utc>, fails: bool, rows: i64) -> Value {
    let end = start + Duration::seconds(40);
    let timing = json!([{"name": "execute", "started_at": start, "completed_at": end}]);
    let error =
        "Database Error in model stg_charges (models/stg_charges.sql)\n  Division by zero: no charges for today";
    let results = if fails {
        json!([{"unique_id": CHARGES, "status": "error", "message": error, "timing": timing},
            {"unique_id": REVENUE, "status": "skipped", "timing": []}])
    } else {
        let built = |id| json!({"unique_id": id, "status": "success", "timing": timing, "adapter_response": {"rows_affected": rows}});
        json!([built(CHARGES), built(REVENUE)])
    };
    json!({
        "metadata": {"dbt_schema_version": "https://schemas.getdbt.com/dbt/run-results/v6.json", "generated_at": end,
            "invocation_id": format!("build-{}", start.format("%m%d"))},
        "results": results,
        "args": {"which": "build"},
    })
}

fn report(start: DateTime<Utc>, fails: bool) -> [Value; 2] {
    let event = |at: DateTime<Utc>, state: &str, facets: Value| {
        json!({"eventTime": at, "eventType": state, "run": {"runId": format!("report-{}", start.format("%m%d")), "facets": facets},
            "job": {"namespace": "airflow", "name": "revenue_report"},
            "inputs": [{"namespace": "snowflake://demo", "name": "WH.MARTS.REVENUE_DAILY"}]})
    };
    let end = start + Duration::seconds(25);
    let outcome = if fails {
        event(end, "FAIL", json!({"errorMessage": {"message": "revenue_daily has no row for today"}}))
    } else {
        event(end, "COMPLETE", json!({}))
    };
    [event(start, "START", json!({})), outcome]
}
