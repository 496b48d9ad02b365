//! SQL behaviour: the `.slt` files, and what they cannot express.

use runlog::datafusion::prelude::SessionContext;
use runlog::{AppendOptions, ErrorKind, Event, Format, Input, Log, Resource, Usage};
use sqllogictest::{DBOutput, DefaultColumnType};

use crate::support::*;

/// `APPEND` followed by JSON Lines is the only statement that is not SQL.
struct Database(Log);

#[async_trait::async_trait]
impl sqllogictest::AsyncDB for Database {
    type Error = runlog::Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> runlog::Result<DBOutput<DefaultColumnType>> {
        if let Some(lines) = sql.strip_prefix("APPEND") {
            return Ok(DBOutput::StatementComplete(append(&self.0, lines).await?.events));
        }
        let rows = self.0.query(sql).await?;
        Ok(DBOutput::Rows {
            types: vec![DefaultColumnType::Any; rows.schema().fields().len()],
            rows: cells(rows).await?,
        })
    }

    async fn shutdown(&mut self) {}
}

#[tokio::test]
async fn slt_files_pass_on_the_sample_data() {
    let files = files_under(&in_project("tests/sql"));
    assert!(files.len() >= 4);
    for file in files {
        let log = memory("");
        for name in ["runlog.jsonl", "fivetran.jsonl", "fivetran_log.csv", "bobsled.jsonl"] {
            append_file(&log, &sample(name)).await.unwrap();
        }
        log.import("connector".parse().unwrap(), Input::path(sample("connector.csv")), None).await.unwrap();
        log.record_usage(&Usage::new("analytics", "orders", "raw", "orders").at(hour(30)), Input::bytes("1\n2\n1"))
            .await
            .unwrap();
        let mut runner = sqllogictest::Runner::new(|| async { Ok(Database(log.clone())) });
        runner.run_file_async(&file).await.unwrap_or_else(|error| panic!("{}", error.display(false)));
    }
}

#[tokio::test]
async fn a_column_without_a_name_is_headed_by_what_was_typed_and_only_an_instant_has_a_zone() {
    let log = memory("");
    log.append([numbered(1)]).await.unwrap();
    let sql = "SELECT count(*), 0.5 * 3, max(occurred_at)::timestamp, max(occurred_at) AS occurred_at, count(*)
               FROM observability_events HAVING max(occurred_at) IS NOT NULL";
    assert_eq!(
        String::from_utf8(encoded(log.query(sql).await.unwrap(), Format::Csv).await).unwrap(),
        "count(*),0.5 * 3,max(occurred_at),occurred_at,count(*):5\n1,1.5,2026-03-01T01:00:00,2026-03-01T01:00:00Z,1\n"
    );
}

#[tokio::test]
async fn a_filter_on_a_time_or_a_date_skips_files() {
    let log = memory("");
    log.append([0, 24, 48].map(numbered)).await.unwrap();
    for (filter, files) in [
        ("occurred_at >= '2026-03-03'", 1),
        ("occurred_at >= DATE '2026-03-03'", 1),
        ("occurred_at BETWEEN TIMESTAMP '2026-03-02 00:00' AND '2026-03-02T12:00:00Z'", 1),
        ("occurred_at::date = '2026-03-02'", 1),
        ("occurred_at > TIMESTAMPTZ '2026-03-04Z' - INTERVAL '60 hours'", 2),
        ("event_date >= DATE '2026-03-04' - INTERVAL '1' DAY", 1),
        ("event_date IN ('2026-03-01', '2026-03-03')", 2),
        ("occurred_at > now() AND event_date >= current_date", 0),
        ("extract(year FROM occurred_at) = 2025", 0),
    ] {
        let plan = one(&log, &format!("EXPLAIN SELECT run_id FROM observability_events WHERE {filter}")).await;
        assert_eq!(plan.matches(".parquet").count(), files, "{filter}: {plan}");
    }
}

#[tokio::test]
async fn a_filter_between_two_microseconds_of_one_millisecond_finds_the_event() {
    let log = memory("");
    for micros in ["000100", "000500", "000900"] {
        log.append([Event::new(micros).occurred_at(format!("2026-03-01T00:00:00.{micros}Z").parse().unwrap())])
            .await
            .unwrap();
    }
    let between = "occurred_at > '2026-03-01 00:00:00.000499' AND occurred_at < '2026-03-01 00:00:00.000501'";
    assert_eq!(one(&log, &format!("SELECT event_type FROM observability_events WHERE {between}")).await, "000500");
}

#[tokio::test]
async fn a_sort_larger_than_the_memory_limit_spills() {
    let log = memory("query.memory = '48MiB'");
    log.append([numbered(1)]).await.unwrap();
    let sql = "SELECT value, repeat('x', 200) || value AS wide FROM generate_series(1, 400000) ORDER BY wide DESC";
    assert!(
        one(&log, &format!("EXPLAIN ANALYZE {sql}"))
            .await
            .split("spill_count=")
            .skip(1)
            .any(|rest| !rest.starts_with('0'))
    );
    assert_eq!(
        log.query(sql).await.unwrap().batches().await.unwrap().iter().map(|batch| batch.num_rows()).sum::<usize>(),
        400_000
    );
}

#[tokio::test]
async fn the_latest_of_what_is_rare_needs_only_the_newest_files() {
    let folder = tempfile::tempdir().unwrap();
    let log = crate::support::on_disk(folder.path(), "publish = false").await;
    let day = |number: i64| {
        ["common", "rare"].map(|kind| Event::new(kind).occurred_at(hour(24 * number)).run_id(number.to_string()))
    };
    log.append((0..400).flat_map(day)).await.unwrap();
    let sql =
        "SELECT run_id FROM observability_events WHERE upper(event_type) = 'RARE' ORDER BY occurred_at DESC LIMIT 2";
    assert_eq!(rows(&log, sql).await, ["399", "398"]);
    let plan = one(&log, &format!("EXPLAIN ANALYZE {sql}")).await;
    let (_, matched) = plan.split_once("files_ranges_pruned_statistics=400 total → ").expect(&plan);
    assert!(matched.split(' ').next().unwrap().parse::<u32>().unwrap() < 300, "{plan}");
}

#[tokio::test]
async fn a_subquery_that_repeats_its_values_is_joined_once_for_each() {
    let log = memory("");
    log.append([numbered(1)]).await.unwrap();
    let repeats = "(SELECT value % 3 AS n FROM generate_series(1, 600))";
    for (test, count) in [
        (format!("n IN {repeats}"), "600"),
        (format!("n + 1 NOT IN {repeats}"), "200"),
        ("n = 2 OR EXISTS (SELECT 1 FROM generate_series(1, 600) WHERE value % 3 = n + 2)".to_owned(), "400"),
    ] {
        let sql = format!("SELECT count(*) FROM {repeats} AS outer_rows WHERE {test}");
        assert_eq!(one(&log, &sql).await, count);
        let plan = one(&log, &format!("EXPLAIN ANALYZE {sql}")).await;
        let (_, hits_of_probes) = plan.split_once("HashJoinExec").unwrap().1.split_once("probe_hit_rate=").unwrap();
        assert!(hits_of_probes.split_once(')').unwrap().0.ends_with("/3"), "{plan}");
    }
}

#[tokio::test]
async fn a_users_own_session_sees_each_new_commit() {
    let (log, context) = (memory(""), SessionContext::new());
    context.register_table("events", log.table_provider()).unwrap();
    for expected in 1..3 {
        log.append([numbered(1)]).await.unwrap();
        assert_eq!(context.table("events").await.unwrap().count().await.unwrap(), expected);
    }
}

/// Fills every table for one tenant, with its name in every text that it can.
async fn populate(log: &Log, tenant: &str) {
    for name in ["runlog.jsonl", "fivetran.jsonl", "bobsled.jsonl"] {
        let lines = std::fs::read_to_string(sample(name))
            .unwrap()
            .replace(",\"destination_id\":\"analytics\"", "")
            .replace(",\"destination_id\":\"finance\"", "");
        append_with(log, lines.replace("denied", tenant), &AppendOptions::default().destination(tenant)).await.unwrap();
    }
    for (id, access) in [("load", "writes"), ("sum", "reads")] {
        let failure = Event::new("run.failed").occurred_at(hour(0)).resource(&Resource::new("job", id));
        log.append([failure.destination_id(tenant).attribute(access, vec!["raw.a"]).error_message(tenant)])
            .await
            .unwrap();
    }
    log.record_usage(&Usage::new(tenant, "c", "s", "own").at(hour(0)), Input::bytes(tenant.replace('e', "\n")))
        .await
        .unwrap();
    let row = format!(
        r#"{{"id":"{tenant}","destination_id":"{tenant}","user_id":"u","connector_id":"c","measured_at":"2026-02-01","measured_date":"2026-02-01",
            "measured_month":"2026-02","amount":1,"credits_consumed":1,"incremental_rows":1,"monthly_active_rows":1}}"#
    );
    for table in
        "destination connector destination_membership active_volume incremental_mar usage_cost credits_used transformation_runs".split(' ')
    {
        log.import(table.parse().unwrap(), Input::bytes(row.clone()), None).await.unwrap();
    }
}

#[tokio::test]
async fn a_scope_sees_what_a_store_of_its_own_would_hold() {
    let settings = "monitor.owner = 'data'\n[team.data]\n[[tier]]\ncost_per_million = 1000000\ncredits_per_million = 1";
    let (shared, alone) = (memory(settings), memory(settings));
    for (log, tenant) in [(&shared, "o'neil"), (&shared, "secret tenant"), (&alone, "o'neil")] {
        populate(log, tenant).await;
    }
    for log in [&shared, &alone] {
        log.monitor(hour(1)).await.unwrap();
    }
    for table in ["account", "user", "account_membership"] {
        shared.import(table.parse().unwrap(), Input::bytes("id,user_id\nsecret,secret"), None).await.unwrap();
    }
    let scope = shared.scope(["o'neil"]);
    let tables = rows(&shared, "SELECT table_schema || '.' || table_name FROM information_schema.tables WHERE table_schema <> 'information_schema'").await;
    assert!(tables.len() > 25);
    for table in tables {
        let sql =
            format!("SELECT * {} FROM {table}", if table.contains("event") { "EXCEPT (ingested_at)" } else { "" });
        let (mut seen, mut expected) = (
            cells(scope.query(&sql).await.unwrap()).await.unwrap(),
            cells(alone.query(&sql).await.unwrap()).await.unwrap(),
        );
        seen.sort();
        expected.sort();
        // Both tenants have a connection of one id, which therefore places events in neither.
        if table.ends_with("connection_places") {
            assert_eq!((seen.len(), expected.len()), (0, 1));
            continue;
        }
        assert_eq!(seen, expected, "{table}");
        assert_eq!(
            seen.is_empty(),
            ["account", "user", "account_membership"].iter().any(|wide| table == format!("fivetran_log.{wide}")),
            "{table}"
        );
    }

    // A failing cast quotes the value that it failed on, so it must never run on another tenant's row.
    shared.maintain(Default::default()).await.unwrap();
    let probe = "SELECT count(*) FROM observability_events WHERE resource_id = 'prices' \
                 AND CAST(CASE WHEN error_message LIKE '%secret%' THEN error_message ELSE '1' END AS INT) = 1";
    assert_eq!(cells(scope.query(probe).await.unwrap()).await.unwrap(), [["4"]]);
    assert_eq!(scope.query("EXPLAIN ANALYZE SELECT * FROM runs").await.unwrap_err().kind(), ErrorKind::BadQuery);
    assert_eq!(cells(shared.scope([""; 0]).query("SELECT count(*) FROM runs").await.unwrap()).await.unwrap(), [["0"]]);
}
