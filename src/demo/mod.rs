//! A month of made-up history, in its sources' own shapes, ending now.

mod revenue;

use std::sync::Arc;

use chrono::{DateTime, Duration, SecondsFormat, Utc};
use rand::prelude::*;
use runlog_core::account::Usage;
use runlog_core::append::{Input, read_whole};
use runlog_core::error::{Error, Result};
use runlog_core::ingest::Rules;
use runlog_core::table::{Change, TransactionId};
use serde_json::{Value, json};

use crate::log::Log;

/// Says that the store holds sample history.
const DEMO: &str = "demo";
const DAYS: i64 = 30;
const HUNG_MINUTES: i64 = 150;

/// How a pipeline's last runs go, so that the demo has one of each kind of trouble.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Well,
    Failing(i64),
    Silent,
    /// The last run sends heartbeats, and never ends.
    Hung,
    /// The last run has not come, and its deadline has passed.
    Late,
    /// The last run moves almost nothing.
    Thin,
}

struct Pipeline {
    source: &'static str,
    kind: &'static str,
    id: &'static str,
    name: &'static str,
    destination: &'static str,
    every_hours: i64,
    tables: &'static [&'static str],
    error: &'static str,
    ending: Ending,
}

#[rustfmt::skip]
const PIPELINES: [Pipeline; 11] = [
    Pipeline { source: "runlog", kind: "sync", id: "orders", name: "Orders to warehouse", destination: "analytics", every_hours: 2, tables: &["orders", "order_lines"], error: "connection to orders-db:5432 timed out after 30s", ending: Ending::Thin },
    Pipeline { source: "runlog", kind: "loader", id: "clickstream", name: "Clickstream loader", destination: "analytics", every_hours: 1, tables: &["page_views"], error: "column \"referrer_id\" does not exist", ending: Ending::Failing(3) },
    Pipeline { source: "runlog", kind: "identity_graph", id: "customers", name: "Customer identity graph", destination: "marketing", every_hours: 12, tables: &["identities"], error: "worker ran out of memory while merging clusters", ending: Ending::Hung },
    Pipeline { source: "runlog", kind: "journey", id: "welcome", name: "Welcome journey", destination: "marketing", every_hours: 4, tables: &["messages"], error: "HTTP 429 from the e-mail provider", ending: Ending::Well },
    Pipeline { source: "runlog", kind: "store_feed", id: "catalog", name: "Product catalog feed", destination: "marketing", every_hours: 6, tables: &["products"], error: "SFTP login was refused", ending: Ending::Silent },
    Pipeline { source: "runlog", kind: "export", id: "board_pack", name: "Board pack", destination: "finance", every_hours: 24, tables: &["board_pack"], error: "The template has a broken link", ending: Ending::Late },
    Pipeline { source: "fivetran", kind: "sync", id: "salesforce", name: "Salesforce", destination: "analytics", every_hours: 3, tables: &["account", "opportunity", "lead"], error: "API request limit exceeded", ending: Ending::Well },
    Pipeline { source: "fivetran", kind: "sync", id: "stripe", name: "Stripe", destination: "finance", every_hours: 6, tables: &["charge", "invoice"], error: "Stripe returned 503 Service Unavailable", ending: Ending::Failing(2) },
    Pipeline { source: "fivetran", kind: "sync", id: "zendesk", name: "Zendesk", destination: "analytics", every_hours: 4, tables: &["ticket"], error: "The OAuth token was revoked; authorise the connector again", ending: Ending::Failing(5) },
    Pipeline { source: "bobsled", kind: "sledhouse_table", id: "prices", name: "Daily prices", destination: "finance", every_hours: 8, tables: &["prices"], error: "The source bucket denied access", ending: Ending::Well },
    Pipeline { source: "bobsled", kind: "sledhouse_table", id: "inventory", name: "Store inventory", destination: "finance", every_hours: 12, tables: &["inventory"], error: "The source schema changed during the load", ending: Ending::Well },
];

struct Generator {
    rng: StdRng,
    records: Vec<Value>,
}

impl Generator {
    /// One event, in its pipeline's own envelope. `detail` is the payload, or for our own shape the other columns.
    fn emit(&mut self, pipeline: &Pipeline, at: DateTime<Utc>, run: Option<&str>, name: &str, detail: Value) {
        let Pipeline { kind, id, destination, .. } = pipeline;
        let at = at.to_rfc3339_opts(SecondsFormat::Millis, true);
        self.records.push(match pipeline.source {
            "fivetran" => json!({"event": name, "created": at, "connector_type": id, "connector_id": id, "connector_name": pipeline.name,
                "sync_id": run, "destination_id": destination, "data": detail}),
            "bobsled" => json!({"timestamp": at, "logId": format!("log_{:016x}", self.rng.random::<u64>()), "eventName": name,
                "trigger": if run.is_some() { "System" } else { "Manual" }, "author": run.is_none().then_some("data-products@example.com"),
                "code": name.to_uppercase().replace(' ', "_"), "message": format!("{name} for {}", pipeline.name),
                "level": if name.ends_with("failed") { "ERROR" } else { "INFO" }, "jobId": run, "destination_id": destination,
                "resource": [{"type": kind, "id": id, "name": pipeline.name}], "details": detail}),
            _ => {
                let mut event = json!({"occurred_at": at, "event_type": name, "resource_type": kind, "resource_id": id,
                    "resource_name": pipeline.name, "run_id": run, "destination_id": destination, "triggered_by": "system"});
                for (column, value) in detail.as_object().into_iter().flatten() {
 event[column] = value.clone();
 }
                event
            }
        });
    }

    fn run(&mut self, pipeline: &Pipeline, start: DateTime<Utc>, fails: bool, ending: Ending) {
        let run = format!("{}-{}", pipeline.id, start.format("%m%d-%H%M"));
        let seconds = (20 + 15 * pipeline.every_hours) * self.rng.random_range(70..140) / 100;
        let (step, end) = (start + Duration::seconds(seconds / 2), start + Duration::seconds(seconds));
        let share = if ending == Ending::Thin { 40 } else { 1 };
        let counts: Vec<(&str, i64)> = pipeline
            .tables
            .iter()
            .map(|table| (*table, pipeline.every_hours * self.rng.random_range(1300..1900) / share))
            .collect();
        let (rows, error) = (counts.iter().map(|(_, count)| count).sum::<i64>(), pipeline.error);
        let mut events = Vec::new();
        match pipeline.source {
            "fivetran" => {
                events.push((start, "sync_start", Value::Null));
                let modified = |(table, count)| json!({"schema": pipeline.id, "table": table, "count": count, "operationType": "REPLACED_OR_INSERTED"});
                events.extend(
                    counts.into_iter().filter(|_| !fails).map(|count| (step, "records_modified", modified(count))),
                );
                events.push((
                    end,
                    "sync_end",
                    if fails { json!({"status": "FAILURE", "reason": error}) } else { json!({"status": "SUCCESSFUL"}) },
                ));
            }
            "bobsled" => {
                let detail = if fails { json!({"error": error}) } else { json!({"rows": rows}) };
                events.push((start, "Sync started", json!({})));
                events.push((step, if fails { "Load failed" } else { "Load completed" }, detail.clone()));
                events.push((end, if fails { "Sync failed" } else { "Sync completed" }, detail));
            }
            _ => {
                events.push((start, "run.started", json!({})));
                let volume = |(table, count)| json!({"metrics": {"rows": count}, "attributes": {"schema": "raw", "table": table}});
                events.extend(counts.into_iter().filter(|_| !fails).map(|count| (step, "event.volume", volume(count))));
                events.push(match (fails, ending == Ending::Well && self.rng.random_ratio(1, 80)) {
                    (true, _) => {
                        (end, "run.failed", json!({"error_message": error, "metrics": {"duration_ms": seconds * 1000}}))
                    }
                    (_, true) => {
                        (end, "run.cancelled", json!({"triggered_by": "manual", "author": "on-call@example.com"}))
                    }
                    _ => (
                        end,
                        "run.completed",
                        json!({"metrics": {"rows": rows, "rows_rejected": rows / 900, "duration_ms": seconds * 1000}}),
                    ),
                });
            }
        }
        if ending == Ending::Hung {
            events.truncate(1);
            events.extend(
                (1..=HUNG_MINUTES / 5).map(|beat| (start + Duration::minutes(5 * beat), "run.heartbeat", json!({}))),
            );
        }
        for (at, name, detail) in events {
            self.emit(pipeline, at, Some(&run), name, detail);
        }
    }

    fn pipeline(&mut self, pipeline: &Pipeline, now: DateTime<Utc>) {
        let offset = Duration::minutes(
            self.rng.random_range(6..40) + if pipeline.ending == Ending::Hung { HUNG_MINUTES } else { 0 },
        );
        let (first, offset) = match pipeline.ending {
            Ending::Silent => (8, offset),
            Ending::Late => (1, Duration::minutes(30)),
            _ => (0, offset),
        };
        for ago in first..DAYS * 24 / pipeline.every_hours {
            let fails = matches!(pipeline.ending, Ending::Failing(runs) if ago < runs)
                || (ago > 9 && self.rng.random_ratio(1, 25));
            self.run(
                pipeline,
                now - offset - Duration::hours(ago * pipeline.every_hours),
                fails,
                if ago == 0 { pipeline.ending } else { Ending::Well },
            );
        }
        let (actor, table) = ("platform-team@example.com", pipeline.tables[0]);
        let changes = match pipeline.source {
            "fivetran" => vec![
                ("create_schema", json!({"schema": pipeline.id})),
                ("create_table", json!({"schema": pipeline.id, "name": table, "columns": {"id": "STRING"}})),
                (
                    "alter_table",
                    json!({"type": "ADD_COLUMN", "table": table, "properties": {"columnName": "region", "dataType": "STRING"}}),
                ),
                (
                    "change_schema_config",
                    json!({"actor": actor, "properties": {"ADDITION": [{"schema": pipeline.id, "tables": [table]}]}}),
                ),
                (
                    "edit_connector",
                    json!({"actor": actor, "properties": {"sync_frequency": pipeline.every_hours * 60}}),
                ),
            ],
            "bobsled" => vec![
                ("Sledhouse Table created", json!({})),
                ("Sledhouse Table edited", json!({"schedule_hours": pipeline.every_hours})),
            ],
            _ => Vec::new(),
        };
        for (index, (name, detail)) in (0..).zip(changes) {
            let at = now - Duration::days(DAYS - 1 - index * 6) + Duration::minutes(self.rng.random_range(0..900));
            self.emit(pipeline, at, None, name, detail);
        }
    }

    fn account(&mut self, now: DateTime<Utc>) -> Vec<(&'static str, Vec<Value>)> {
        let connectors = || PIPELINES.iter().filter(|pipeline| pipeline.source == "fivetran");
        let (mut increments, mut totals) = (Vec::new(), std::collections::BTreeMap::new());
        for (pipeline, day) in
            connectors().flat_map(|pipeline| (0..3 * DAYS).map(move |ago| (pipeline, now - Duration::days(ago))))
        {
            for table in pipeline.tables {
                let rows = self.rng.random_range(2_000..9_000);
                *totals.entry((pipeline.destination, day.format("%Y-%m").to_string())).or_insert(0) += rows;
                increments.push(json!({"destination_id": pipeline.destination, "connection_name": pipeline.id, "schema_name": pipeline.id,
                    "table_name": table, "measured_date": day.date_naive(), "free_type": "PAID", "incremental_rows": rows}));
            }
        }
        let monthly = |column: &str, rows_per_cent: i64| {
            let row = |((destination, month), rows): (&(&str, String), &i64)| json!({"destination_id": destination, "measured_month": month, column: format!("{}e-2", rows / rows_per_cent)});
            totals.iter().map(row).collect()
        };
        let destinations = ["analytics", "finance", "marketing"];
        let connector = |p: &Pipeline| json!({"connector_id": p.id, "connector_name": p.id, "connector_type": p.id, "destination_id": p.destination, "paused": false});
        let transformed = |ago: i64| {
            json!({"destination_id": "analytics", "job_id": "marts", "job_name": "Marts", "free_type": "PAID",
                "measured_date": (now - Duration::days(ago)).date_naive(), "model_runs": 12})
        };
        vec![
            ("account", vec![json!({"id": "demo", "name": "Demo account", "status": "active"})]),
            ("user", vec![json!({"id": "platform", "email": "platform-team@example.com", "verified": true})]),
            ("account_membership", vec![json!({"account_id": "demo", "user_id": "platform", "role": "Owner"})]),
            (
                "destination",
                destinations
                    .map(|id| json!({"id": id, "name": id, "account_id": "demo", "region": "eu-west-1"}))
                    .into(),
            ),
            (
                "destination_membership",
                destinations.map(|id| json!({"destination_id": id, "user_id": "platform", "role": "Admin"})).into(),
            ),
            ("connector", connectors().map(connector).collect()),
            ("usage_cost", monthly("amount", 25)),
            ("credits_used", monthly("credits_consumed", 40)),
            ("incremental_mar", increments),
            ("transformation_runs", (0..DAYS).map(transformed).collect()),
        ]
    }
}

fn lines(records: &[Value]) -> Input {
    Input::bytes(records.iter().map(|record| format!("{record}\n")).collect::<String>())
}

pub(crate) async fn is_in(log: &Log) -> Result<bool> {
    Ok(log.catalog().events().latest().await?.transaction_value(DEMO)?.is_some())
}

/// Fills an empty store. Returns how many events it wrote, or `None` if the demo is there already.
pub(crate) async fn load(log: &Log) -> Result<Option<u64>> {
    let now = log.clock().now();
    if is_in(log).await? {
        return Ok(None);
    }
    if !log.catalog().tables_in_use().await?.is_empty() {
        return Err(Error::input(format!("{} already holds real history", log.location()))
            .with_hint("give the demo its own store: runlog --store demo-data demo"));
    }
    let mut generator = Generator { rng: StdRng::seed_from_u64(1), records: Vec::new() };
    for pipeline in &PIPELINES {
        generator.pipeline(pipeline, now);
    }
    let mut batches = read_whole(lines(&generator.records), Default::default()).await?;
    let finance = Arc::new(Rules { destinations: vec!["finance".to_owned()], ..Rules::default() });
    batches.extend(read_whole(lines(&revenue::records(now)), finance).await?);
    let Some(appended) = log.appender().commit(&batches, Change::write([TransactionId::set(DEMO, None, 1)])).await?
    else {
        return Ok(None);
    };
    for (table, rows) in generator.account(now) {
        log.import(table.parse()?, lines(&rows), None).await?;
    }
    for (ago, table) in [(0, "orders"), (0, "order_lines"), (DAYS, "orders")] {
        let keys: String = (0..generator.rng.random_range(20_000..40_000)).map(|key| format!("{key}\n")).collect();
        log.record_usage(
            &Usage::new("analytics", "orders", "raw", table).at(now - Duration::days(ago)),
            Input::bytes(keys),
        )
        .await?;
    }
    let deadline = (now - Duration::minutes(15)).format("%-M %-H * * *");
    let settings = format!("resource.'export/board_pack'.ready_by = '{deadline}'").parse()?;
    let monitored = log.with_settings(settings).monitor(now).await?;
    Ok(Some(appended.events + (monitored.signals.len() + monitored.incidents.len()) as u64))
}
