//! The tables that are stored for other engines, and the views that place events and share out cost.

use std::collections::BTreeMap;
use std::path::Path;

use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use runlog::arrow::util::display::{ArrayFormatter, FormatOptions};
use runlog::{DeliverOptions, EraseOptions, Event, Input, Log, MaintainOptions, Resource, Usage};

use crate::support::*;

const SETTINGS: &str = "[[tier]]\ncost_per_million = 1000000\ncredits_per_million = 2000000
[resource.'job/*']\nowner = 'data'
[resource.'job/report']\nafter = ['job/load']";
const ANSWERS: [&str; 11] = [
    "resource_health",
    "incidents",
    "incident_resources",
    "lineage",
    "usage_monthly",
    "cost_by_table",
    "fivetran_log.computed_incremental_mar",
    "fivetran_log.computed_active_volume",
    "fivetran_log.computed_usage_cost",
    "fivetran_log.computed_credits_used",
    "fivetran_log.connection_places",
];

fn bare(name: &str) -> &str {
    name.rsplit('.').next().unwrap()
}

async fn import(log: &Log, table: &str, text: impl Into<String>) {
    log.import(table.parse().unwrap(), Input::bytes(text.into()), None).await.unwrap();
}

async fn record(log: &Log, usage: Usage, keys: impl IntoIterator<Item = u32>) {
    log.record_usage(&usage, Input::bytes(keys.into_iter().map(|key| format!("{key}\n")).collect::<String>()))
        .await
        .unwrap();
}

fn outcome(event_type: &str, job: &str, tenant: &str, at: i64) -> Event {
    Event::new(event_type).resource(&Resource::new("job", job)).destination_id(tenant).occurred_at(hour(at))
}

/// Gives a tenant a row in every table. Each of its texts holds its name.
async fn fill(log: &Log, tenant: &str) {
    let failure = outcome("run.failed", "load", tenant, 1).error_message(format!("the disk of {tenant} is full"));
    log.append([failure, outcome("run.completed", "report", tenant, 0)]).await.unwrap();
    append(log, format!("id,time_stamp,connector_id,event,message_event\n1,2026-03-01,{tenant}_db,INFO,sync_end"))
        .await
        .unwrap();
    import(
        log,
        "connector",
        format!("connector_id,connector_name,destination_id\n{tenant}_db,{tenant} orders,{tenant}"),
    )
    .await;
    record(log, Usage::new(tenant, format!("{tenant}_db"), "raw", "orders").at(hour(0)), 0..3).await;
}

fn published(folder: &Path, name: &str) -> Vec<String> {
    let (options, mut all) = (FormatOptions::new().with_null("NULL"), Vec::new());
    let files = files_under(&folder.join("parquet").join(bare(name)));
    assert!(!files.is_empty(), "{name} has no file");
    for path in files {
        for batch in
            ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(path).unwrap()).unwrap().build().unwrap()
        {
            let batch = batch.unwrap();
            let cell = |column, row| ArrayFormatter::try_new(column, &options).unwrap().value(row).to_string();
            let cells = |row| batch.columns().iter().map(|column| cell(column.as_ref(), row)).collect::<Vec<_>>();
            all.extend((0..batch.num_rows()).map(|row| cells(row).join("|")));
        }
    }
    all.sort();
    all
}

async fn assert_published(log: &Log, folder: &Path) {
    for name in ANSWERS {
        let mut expected = rows(log, &format!("SELECT * FROM {name}")).await;
        expected.sort();
        assert_eq!(published(folder, name), expected, "{name}");
    }
    assert_eq!(log.verify().await.unwrap().problems, [""; 0]);
}

fn commits(folder: &Path) -> BTreeMap<&'static str, usize> {
    let log_of = |name| files_under(&folder.join("delta").join(bare(name)).join("_delta_log"));
    ANSWERS.map(|name| (bare(name), log_of(name).len())).into()
}

#[tokio::test]
async fn each_answer_is_stored_by_a_pass_and_again_only_when_it_changes() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, log) = (folder.path(), on_disk(folder.path(), SETTINGS).await);
    fill(&log, "acme").await;
    assert!(log.monitor(hour(2)).await.unwrap().failures.is_empty());
    assert!(ANSWERS.iter().all(|name| !published(folder, name).is_empty()));
    assert_published(&log, folder).await;
    assert_eq!(one(&log, "SELECT DISTINCT owner FROM resource_health WHERE resource_type = 'job'").await, "data");

    let before = commits(folder);
    let changed = || {
        commits(folder).into_iter().filter(|(name, count)| before[name] != *count).map(|it| it.0).collect::<Vec<_>>()
    };
    log.append([numbered(1)]).await.unwrap();
    record(&log, Usage::new("acme", "acme_db", "raw", "orders").at(hour(30)), 0..3).await;
    log.monitor(hour(2)).await.unwrap();
    log.maintain(MaintainOptions::default()).await.unwrap();
    assert_eq!(changed(), [""; 0]);

    log.append([outcome("run.completed", "other", "acme", 1)]).await.unwrap();
    log.monitor(hour(2)).await.unwrap();
    assert_eq!(changed(), ["resource_health"]);
    assert_published(&log, folder).await;

    // Other settings change the answers, with no new event.
    let log = on_disk(folder, &SETTINGS.replace("'data'", "'ops'").replace("= 1000000", "= 7")).await;
    log.monitor(hour(2)).await.unwrap();
    assert_published(&log, folder).await;

    std::fs::remove_dir_all(folder.join("delta/incidents")).unwrap();
    std::fs::write(&files_under(&folder.join("delta/lineage"))[0], "damaged").unwrap();
    log.maintain(MaintainOptions::default()).await.unwrap();
    assert_published(&log, folder).await;
}

#[tokio::test]
async fn an_import_replaces_computed_rows_at_once_and_keeps_to_the_last_rate_card() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, log) = (folder.path(), on_disk(folder.path(), SETTINGS).await);
    fill(&log, "acme").await;
    fill(&log, "zeta").await;
    log.monitor(hour(2)).await.unwrap();
    import(&on_disk(folder, "").await, "credits_used", "destination_id,measured_month,credits_consumed\nb,2026-01,1")
        .await;
    assert_eq!(published(folder, "computed_usage_cost"), ["acme|2026-03|3.000000|NULL", "zeta|2026-03|3.000000|NULL"]);
    let log = on_disk(folder, "").await;
    import(&log, "usage_cost", "destination_id,measured_month,amount\nacme,2026-03,9").await;
    assert_eq!(published(folder, "computed_usage_cost"), ["zeta|2026-03|3.000000|NULL"]);
    assert_eq!(published(folder, "usage_cost"), ["acme|2026-03|9.000000|NULL|NULL"]);
    log.erase("true", &EraseOptions::default().table("usage_cost".parse().unwrap()).confirmed(true)).await.unwrap();
    assert_eq!((published(folder, "usage_cost").len(), published(folder, "computed_usage_cost").len()), (0, 2));
}

#[tokio::test]
async fn an_incident_that_follows_its_connection_shows_the_tenant_nobody_else() {
    let log = memory(
        "[resource.'job/internal']\nafter = ['sync/c1']\nowner = 'secret team'\n[resource.'sync/c2']\nafter = ['sync/c1']",
    );
    let failure = |name: &str| Event::new("run.failed").resource(&name.parse().unwrap()).occurred_at(hour(1));
    log.append(["sync/c1", "sync/c2", "job/internal"].map(failure)).await.unwrap();
    log.monitor(hour(2)).await.unwrap();
    let id = one(&log, "SELECT incident_id FROM incidents WHERE affected = 2").await;
    import(&log, "connector", "connector_id,destination_id\nc1,acme\nc2,beta").await;
    for _before_and_after_a_pass in 0..2 {
        let of_tenant = async |sql: &str| cells(log.scope(["acme"]).query(sql).await.unwrap()).await.unwrap().concat();
        assert_eq!(of_tenant("SELECT incident_id FROM incidents WHERE resolved_at IS NULL").await, [id.as_str()]);
        for table in ["incidents", "incident_resources", "incident_teams", "observability_events", "event_log"] {
            let seen = of_tenant(&format!("SELECT * FROM {table}")).await.join(" ");
            assert!(
                ["internal", "secret", "\"c2\"", " c2 "].iter().all(|other| !seen.contains(other)),
                "{table}: {seen}"
            );
        }
        log.monitor(hour(2)).await.unwrap();
    }
    let open = "SELECT resource_id, destination_id FROM incidents WHERE resolved_at IS NULL ORDER BY 1";
    assert_eq!(rows(&log, open).await, ["c1|acme", "c2|beta", "internal|NULL"]);
}

#[tokio::test]
async fn erasing_a_tenant_leaves_its_name_in_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, log) = (folder.path(), on_disk(folder.path(), SETTINGS).await);
    for tenant in ["acme", "zeta"] {
        fill(&log, tenant).await;
        log.monitor(hour(2)).await.unwrap();
    }
    let (condition, options) = ("destination_id = 'acme'", EraseOptions::default().confirmed(true));
    log.erase(condition, &options).await.unwrap();
    assert_eq!(one(&log, "SELECT connection_id FROM fivetran_log.log").await, "zeta_db");
    for table in ["connector", "active_keys"] {
        log.erase(condition, &options.clone().table(table.parse().unwrap())).await.unwrap();
    }
    assert_published(&log, folder).await;
    for path in files_under(folder) {
        let text = match ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(&path).unwrap()) {
            Ok(file) => {
                let batches: Vec<_> = file.build().unwrap().map(Result::unwrap).collect();
                runlog::arrow::util::pretty::pretty_format_batches(&batches).unwrap().to_string()
            }
            Err(_) => String::from_utf8_lossy(&std::fs::read(&path).unwrap()).into_owned(),
        };
        assert!(!text.contains("acme"), "{}", path.display());
    }
}

#[tokio::test]
async fn a_tenant_has_its_own_rows_and_no_others_in_every_new_table() {
    let log = memory(SETTINGS);
    fill(&log, "acme").await;
    fill(&log, "zeta").await;
    log.monitor(hour(2)).await.unwrap();
    let views = [
        "placed_events",
        "event_log",
        "resources",
        "incident_teams",
        "outcomes",
        "success_rates",
        "fivetran_log.log",
        "fivetran_log.computed_mar",
    ];
    for name in ANSWERS.into_iter().chain(views) {
        let mut own = rows(&log, &format!("SELECT * FROM {name} WHERE destination_id = 'acme'")).await;
        let seen = cells(log.scope(["acme"]).query(&format!("SELECT * FROM {name}")).await.unwrap()).await.unwrap();
        let mut seen: Vec<_> = seen.iter().map(|row| row.join("|")).collect();
        own.sort();
        seen.sort();
        assert!(!seen.is_empty() && !seen.concat().contains("zeta"), "{name}: {seen:?}");
        assert_eq!(seen, own, "{name}");
    }
    // A condition that fails quotes the row that it failed on.
    let sql = "SELECT 1 FROM placed_events WHERE CAST(resource_name AS INT) = 1 AND resource_id = 'zeta_db'";
    assert!(cells(log.scope(["acme"]).query(sql).await.unwrap()).await.is_ok_and(|rows| rows.is_empty()));
}

#[tokio::test]
async fn a_log_event_is_its_connections_in_every_view_once_that_is_imported() {
    let folder = tempfile::tempdir().unwrap();
    let sink = format!("[[sink]]\nname = 'copy'\nkind = 'store'\nurl = {:?}\ndestination = 'finance'", folder.path());
    let log = memory(&sink);
    append_file(&log, &sample("fivetran_log.csv")).await.unwrap();
    log.maintain(MaintainOptions::default()).await.unwrap();
    let of_tenant =
        async |tenant: &str, sql: &str| cells(log.scope([tenant]).query(sql).await.unwrap()).await.unwrap().concat();
    assert_eq!(of_tenant("finance", "SELECT count(*) FROM fivetran_log.log").await, ["0"]);

    import(&log, "connector", "connector_id,connector_name,destination_id\nbilling_db,Invoices,finance").await;
    for view in ["placed_events", "errors", "schema_changes", "table_activity", "runs", "resource_health"] {
        let sql = format!("SELECT DISTINCT destination_id, resource_name FROM {view}");
        assert_eq!(one(&log, &sql).await, "finance|Invoices", "{view}");
        assert_eq!(of_tenant("finance", &sql).await, ["finance", "Invoices"], "{view}");
        assert_eq!(of_tenant("analytics", &sql).await, [""; 0], "{view}");
    }
    for condition in ["resource_name = 'Invoices'", "mentions('VOIC', resource_name)", "destination_id LIKE 'fin%'"] {
        let sql = format!("SELECT count(*) FROM placed_events WHERE {condition}");
        assert_eq!(one(&log, &sql).await, "7", "{condition}");
        assert_eq!(of_tenant("finance", &sql.replace("placed", "observability")).await, ["7"], "{condition}");
    }
    assert_eq!(one(&log, "SELECT count(destination_id), count(resource_name) FROM observability_events").await, "0|0");
    log.deliver(&DeliverOptions::default()).await.unwrap();
    let copy = on_disk(folder.path(), "").await;
    assert_eq!(one(&copy, "SELECT count(*), max(resource_name) FROM placed_events").await, "7|Invoices");

    // A connection in two destinations is in neither, until one of them is deleted.
    let moved = "connector_id,destination_id,_fivetran_deleted\nbilling_db,analytics,false";
    let destinations = "SELECT DISTINCT destination_id FROM fivetran_log.log";
    import(&log, "connector", moved).await;
    assert_eq!(one(&log, destinations).await, "NULL");
    import(&log, "connector", moved.replace("analytics,false", "finance,true")).await;
    assert_eq!(one(&log, destinations).await, "analytics");
}

#[tokio::test]
async fn active_rows_equal_a_plain_count_whatever_is_done_between_recordings() {
    for seed in 0..6 {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(seed));
        let mut first: BTreeMap<(&str, i64, u32), (bool, i64)> = BTreeMap::new();
        for _ in 0..12 {
            let log = on_disk(folder.path(), "").await;
            let (table, month) = (["a", "b"][random.random_range(0..2)], random.random_range(0..2));
            let (day, is_free, from) = (random.random_range(0..4), random.random_bool(0.4), random.random_range(0..40));
            let usage = Usage::new("d", "c", "s", table).at(hour(24 * (31 * month + day))).free(is_free);
            record(&log, usage, from..from + 25).await;
            for key in from..from + 25 {
                let known = first.entry((table, month, key)).or_insert((is_free, day));
                *known = (is_free, day).min(*known);
            }
            match random.random_range(0..6) {
                0 => drop(log.maintain(MaintainOptions::default()).await.unwrap()),
                1 => drop(std::fs::write(folder.path().join("state/active-rows"), "damaged")),
                2 => {
                    let options = EraseOptions::default().table("active_keys".parse().unwrap()).confirmed(true);
                    log.erase("table_name = 'b'", &options).await.unwrap();
                    first.retain(|(table, ..), _| *table != "b");
                }
                _ => {}
            }
            let mut counts = BTreeMap::new();
            for ((table, month, _), (is_free, day)) in &first {
                let kind = if *is_free { "FREE" } else { "PAID" };
                *counts.entry(format!("{table}|2026-0{}-0{}|{kind}", 3 + month, 1 + day)).or_insert(0) += 1;
            }
            let sql = "SELECT table_name, measured_date, free_type, incremental_rows FROM fivetran_log.computed_mar ORDER BY 1, 2, 3";
            let expected: Vec<_> = counts.iter().map(|(row, count)| format!("{row}|{count}")).collect();
            assert_eq!(rows(&log, sql).await, expected, "seed {seed}");
        }
    }
}

#[tokio::test]
async fn counting_reads_no_key_of_a_table_that_has_no_new_ones() {
    let folder = tempfile::tempdir().unwrap();
    let (log, usage) = (on_disk(folder.path(), "").await, |table| Usage::new("d", "c", "s", table).at(hour(0)));
    record(&log, usage("old"), 0..50).await;
    record(&log, usage("old"), 40..60).await;
    log.maintain(MaintainOptions::default()).await.unwrap();
    let is_keys = |path: &&std::path::PathBuf| path.parent().unwrap().ends_with("active_keys");
    files_under(folder.path()).iter().filter(is_keys).for_each(|path| std::fs::write(path, "unreadable").unwrap());
    record(&log, usage("new"), 0..5).await;
    let log = on_disk(folder.path(), "").await;
    assert_eq!(rows(&log, "SELECT table_name, paid_mar FROM usage_monthly ORDER BY 1").await, ["new|5", "old|60"]);
}

#[tokio::test]
async fn the_tables_shares_add_up_to_each_destinations_bill() {
    let log = memory("");
    for (destination, table, keys) in [("a", "x", 1), ("a", "y", 1), ("a", "z", 1), ("b", "x", 2), ("unpriced", "x", 1)]
    {
        record(&log, Usage::new(destination, "c", "s", table).at(hour(0)), 0..keys).await;
    }
    import(
        &log,
        "usage_cost",
        "destination_id,measured_month,amount\na,2026-03,1.004\nb,2026-03,6.026205\nc,2026-03,2.5",
    )
    .await;
    assert_eq!(
        rows(&log, "SELECT destination_id, table_name, cost FROM cost_by_table ORDER BY 1, 2").await,
        ["a|x|0.33", "a|y|0.34", "a|z|0.33", "b|x|6.03", "c|NULL|2.50", "unpriced|x|NULL"]
    );
}

#[tokio::test]
async fn a_success_rate_leaves_out_cancellations_and_ignored_environments() {
    let log = memory("");
    let endings = ["run.completed", "run.completed", "run.completed", "run.failed", "run.cancelled"];
    log.append(endings.into_iter().zip(0..).map(|(ending, at)| outcome(ending, "load", "acme", at))).await.unwrap();
    log.append([outcome("run.failed", "load", "acme", 9).attribute("environment", "dev")]).await.unwrap();
    let sql = "SELECT run_date, runs, completed, failed, cancelled, success_rate FROM success_rates";
    assert_eq!(rows(&log, sql).await, ["2026-03-01|5|3|1|1|0.75"]);
}
