//! What Fivetran's webhooks, log and account tables say of syncs and transformations.

use runlog::{AppendOptions, EraseOptions, Format, Input, Log, MaintainOptions, Resource};
use serde_json::{Value, json};

use crate::support::*;

const HEADER: &str =
    "id,time_stamp,_fivetran_synced,connector_id,event,message_event,message_data,transformation_id,sync_id";
const HEALTH: &str = "SELECT destination_id, resource_name, health FROM resource_health";

async fn of_export(rows: &[&str]) -> Log {
    let log = memory("");
    append(&log, format!("{HEADER}\n{}", rows.join("\n"))).await.unwrap();
    log
}

fn webhook(at: i64, event: &str, data: Value) -> String {
    json!({"event": event, "created": hour(at), "connector_id": "shop_db", "destination_group_id": "north", "data": data})
        .to_string()
}

async fn import(log: &Log, table: &str, csv: String) {
    log.import(table.parse().unwrap(), Input::bytes(csv), None).await.unwrap();
}

#[tokio::test]
async fn a_webhook_is_for_its_destination_group_and_a_trial_is_for_anyone() {
    let (log, ended) = (memory(""), webhook(1, "sync_end", json!({"status": "SUCCESSFUL"})));
    let south = AppendOptions::default().destination("south");
    assert!(append_with(&log, &*ended, &south).await.unwrap_err().message().contains("north"));
    append(&log, ended).await.unwrap();
    for event in ["test_event", "sync_end"] {
        let trial =
            json!({"event": event, "created": hour(2), "connector_id": "_connector_1", "group_id": "_destination_1"});
        assert_eq!(append_with(&log, trial.to_string(), &south).await.unwrap().events, 1);
    }
    assert_eq!(rows(&log, HEALTH).await, ["north|shop_db|healthy"]);
}

#[tokio::test]
async fn transformations_are_runs_of_their_own_under_each_of_their_names() {
    let log = of_export(&[
        "a,2026-03-01 09:00:00,,shop,INFO,transformation_start,,tr1,",
        r#"b,2026-03-01 09:02:00,,shop,INFO,transformation_failed,"{""result"":{""description"":""1 model failed""}}",tr1,"#,
    ])
    .await;
    let runs = "SELECT resource_type, resource_id, status, duration_ms, error_message FROM runs";
    assert_eq!(rows(&log, runs).await, ["transformation|tr1|failed|120000|1 model failed"]);
    assert_eq!(one(&log, "SELECT DISTINCT connector_id, transformation_id FROM fivetran_log.log").await, "shop|tr1");

    for (event, status) in [("transformation_run_succeeded", "completed"), ("dbt_run_failed", "failed")] {
        let log = memory("");
        append(&log, webhook(1, event, json!({"dbtJobId": "j", "startTime": hour(0), "endTime": hour(1)})))
            .await
            .unwrap();
        assert_eq!(rows(&log, runs).await, [format!("transformation|j|{status}|3600000|NULL")]);
    }
}

#[tokio::test]
async fn an_end_without_a_status_does_not_hide_the_error_before_it() {
    for (event, expected) in [
        (r#"INFO,status,"{""status"":""FAILURE_WITH_TASK"",""reason"":""bad password""}""#, "failed|bad password"),
        (r#"SEVERE,error,"{""message"":""timed out""}""#, "failed|timed out"),
        (r#"WARNING,warning,"{""message"":""slow""}""#, "completed|NULL"),
    ] {
        let log = of_export(&[
            "a,2026-03-01 09:00:00,,shop,INFO,sync_start,,,",
            &format!("b,2026-03-01 09:01:00,,shop,{event},,"),
        ])
        .await;
        log.maintain(MaintainOptions::default()).await.unwrap();
        append(&log, format!("{HEADER}\nc,2026-03-01 09:02:00,,shop,INFO,sync_end,,,")).await.unwrap();
        assert_eq!(one(&log, "SELECT status, error_message FROM runs").await, expected);
        assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new());
    }
}

#[tokio::test]
async fn a_row_that_was_synced_twice_counts_once() {
    let modified = |synced: &str| {
        format!(r#"b,2026-03-01 09:00:05,2026-03-01 {synced},shop,INFO,records_modified,"{{""count"":40}}",,s1"#)
    };
    let log =
        of_export(&[&modified("10:00"), &modified("16:00"), "c,2026-03-01 09:00:09,,shop,INFO,sync_end,,,s1"]).await;
    assert_eq!(one(&log, "SELECT row_count FROM runs").await, "40");
}

#[tokio::test]
async fn snowflakes_null_is_no_run_id() {
    let sync = |day: u32, null: &str, status: &str| {
        format!(
            "a,2026-03-0{day} 09:00:00.000 Z,,shop,INFO,sync_start,{null},{null},{null}\n\
             b,2026-03-0{day} 09:01:00.000 Z,,shop,INFO,sync_end,\"{{\"\"status\"\":\"\"{status}\"\"}}\",{null},{null}"
        )
    };
    let log =
        of_export(&[&sync(1, r"\N", "FAILURE"), &sync(2, r"\\N", "FAILURE"), &sync(3, r"\N", "SUCCESSFUL")]).await;
    assert_eq!(
        rows(&log, "SELECT run_id, status, duration_ms FROM runs ORDER BY ended_at").await,
        ["NULL|failed|60000", "NULL|failed|60000", "NULL|completed|60000"]
    );
}

#[tokio::test]
async fn an_imported_connection_gives_its_name_destination_and_state() {
    let log = of_export(&[r#"a,2026-03-01 09:00:00,,shop_db,INFO,sync_end,"{""status"":""FAILURE""}",,s1"#]).await;
    let header = "connector_id,connector_name,destination_id,paused,_fivetran_deleted,_fivetran_synced";
    for (day, paused, deleted, health) in
        [(2, false, false, "failing"), (3, true, false, "paused"), (4, false, true, "retired")]
    {
        log.maintain(MaintainOptions::default()).await.unwrap();
        import(&log, "connector", format!("{header}\nshop_db,secret shop,north,{paused},{deleted},2026-03-0{day}"))
            .await;
        assert_eq!(rows(&log, HEALTH).await, [format!("north|secret shop|{health}")]);
        assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new());
    }
    // A webhook and the log's late start of the same sync meet in the connection's destination.
    log.maintain(MaintainOptions::default()).await.unwrap();
    append(&log, format!("{HEADER}\nb,2026-03-01 08:00:00,,shop_db,INFO,sync_start,,,s1")).await.unwrap();
    append(&log, webhook(24 * 5, "sync_end", json!({"status": "SUCCESSFUL"}))).await.unwrap();
    assert_eq!(rows(&log, HEALTH).await, ["north|secret shop|healthy"]);
    assert_eq!(one(&log, "SELECT destination_id, duration_ms FROM runs WHERE run_id = 's1'").await, "north|3600000");

    let connectors = EraseOptions::default().table("connector".parse().unwrap()).confirmed(true);
    log.erase("connector_id = 'shop_db'", &connectors).await.unwrap();
    assert_eq!(one(&log, "SELECT DISTINCT resource_name FROM runs").await, "shop_db");
}

#[tokio::test]
async fn a_pause_holds_in_the_destination_that_an_import_gives() {
    let log = of_export(&["a,2026-03-01 09:00:00,,shop_db,INFO,sync_end,,,s1"]).await;
    import(&log, "connector", "connector_id,destination_id,paused\nshop_db,north,false".to_owned()).await;
    let shop = Resource::new("sync", "shop_db");
    // Fivetran runs it, so only an appended event can say that it is paused.
    assert!(log.control(runlog::Control::Pause, &shop.to_string(), None, "someone").await.is_err());
    log.append([runlog::Event::new("resource.paused").resource(&shop)]).await.unwrap();
    // With pauses in many files, the check reads the stored health.
    for others in [0..0, 0..5] {
        for other in others {
            log.control(runlog::Control::Pause, &format!("job/{other}"), None, "someone").await.unwrap();
        }
        log.monitor(hour(10)).await.unwrap();
        for destination in [None, Some("north")] {
            assert!(log.is_paused(&shop, destination).await.unwrap(), "{destination:?}");
        }
    }
}

#[tokio::test]
async fn an_end_with_an_unknown_status_is_a_failure() {
    let log = memory("");
    append(&log, webhook(1, "sync_end", json!({"status": "NEW_IDEA"}))).await.unwrap();
    assert_eq!(one(&log, "SELECT health, last_error FROM resource_health").await, "failing|Fivetran reported NEW_IDEA");
}

#[tokio::test]
async fn a_row_with_snowflakes_null_keeps_the_id_that_the_first_release_gave_it() {
    let log = of_export(&[r"a,2026-03-01 09:00:00,,shop,INFO,sync_start,\N,\N,s1"]).await;
    assert_eq!(
        one(&log, "SELECT event_id, attributes FROM observability_events").await,
        "9821bf72e7800351d8b44a53d677dc30|NULL"
    );
}

#[tokio::test]
async fn a_deleted_connector_is_retired() {
    let log = memory("");
    append(&log, webhook(1, "sync_end", json!({"status": "FAILURE"})) + &webhook(2, "delete_connector", json!({})))
        .await
        .unwrap();
    assert_eq!(rows(&log, HEALTH).await, ["north|shop_db|retired"]);
}

#[tokio::test]
async fn what_the_first_release_stored_is_read_again() {
    let stored = |at: i64, kind: &str, event: &str, extra: Value| {
        json!({
            "occurred_at": hour(at), "event_type": event, "source": "fivetran", "source_event": event, "run_id": "\\N",
            "resource_type": kind, "resource_id": "a", "extra": extra,
        })
        .to_string()
    };
    let log = memory("");
    let lines = [
        stored(1, "transformation", "transformation_start", json!({})),
        stored(2, "transformation", "transformation_failed", json!({})),
        stored(3, "sync", "run.completed", json!({"destination_group_id": "north"})),
    ];
    append(&log, lines.join("\n")).await.unwrap();
    assert_eq!(
        rows(&log, "SELECT destination_id, run_id, status, duration_ms FROM runs ORDER BY ended_at").await,
        ["NULL|NULL|failed|3600000", "north|NULL|completed|NULL"]
    );
}

#[tokio::test]
async fn imported_model_runs_are_added_up_by_month() {
    let log = memory("");
    let csv = "destination_id,job_id,job_name,measured_date,free_type,model_runs\n\
               north,j,marts,2026-03-01,PAID,6\nnorth,j,marts,2026-03-02,PAID,5\nnorth,j,marts,2026-03-02,PROMOTION,2";
    for _ in 0..2 {
        import(&log, "transformation_runs", csv.to_owned()).await;
    }
    assert_eq!(one(&log, "SELECT * FROM model_runs_monthly").await, "2026-03|north|j|marts|11|2|13");
}

/// One sync a day, whose rows differ from the other days' only in their times.
fn syncs(days: std::ops::Range<u32>) -> String {
    let sync = |day| {
        let modified =
            format!(r#"shop,2026-03-0{day} 09:00:05,,shop,INFO,records_modified,"{{""count"":20,""table"":""t""}}",,"#);
        format!(
            "shop,2026-03-0{day} 09:00:00,,shop,INFO,sync_start,,,\n{modified}\n{modified}\n\
             shop,2026-03-0{day} 09:01:00,,shop,INFO,sync_end,,,\n"
        )
    };
    format!("{HEADER}\n{}", days.map(sync).collect::<String>())
}

#[tokio::test]
async fn a_log_counts_once_with_and_without_its_destination_in_either_order() {
    let (plain, north) = (AppendOptions::default(), AppendOptions::default().destination("north"));
    for (order, is_imported) in
        itertools::iproduct!([[&plain, &north, &plain], [&north, &plain, &north]], [true, false])
    {
        let log = memory("");
        log.append([numbered(9)]).await.unwrap();
        if is_imported {
            import(&log, "connector", "connector_id,destination_id\nshop,north".to_owned()).await;
        }
        for options in order {
            append_with(&log, syncs(1..3), options).await.unwrap();
            assert_eq!(one(&log, "SELECT count(*), sum(row_count) FROM runs").await, "2|80");
            log.maintain(MaintainOptions::default()).await.unwrap();
        }
        assert_eq!(rows(&log, "SELECT destination_id, count(*) FROM fivetran_log.log GROUP BY 1").await, ["north|8"]);
        assert_eq!(one(&log, "SELECT sum(row_count) FROM table_activity").await, "80");
        assert_eq!(one(&log, "SELECT run_id FROM observability_events WHERE event_type = 'test'").await, "9");
        assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new());
    }
}

#[tokio::test]
async fn both_copies_of_a_log_in_one_append_count_once() {
    let (folder, log) = (tempfile::tempdir().unwrap(), memory(""));
    std::fs::create_dir(folder.path().join("destination_id=north")).unwrap();
    for name in ["log.csv", "destination_id=north/log.csv"] {
        std::fs::write(folder.path().join(name), syncs(1..2)).unwrap();
    }
    assert_eq!(append_file(&log, folder.path()).await.unwrap().events, 4);
    assert_eq!(rows(&log, "SELECT destination_id, row_count FROM runs").await, ["north|40"]);
}

#[tokio::test]
async fn an_id_alone_does_not_replace_a_stored_row() {
    let log = of_export(&["a,2026-03-01 09:00:00,,shop,INFO,delete_connector,,,"]).await;
    let id = one(&log, "SELECT event_id FROM observability_events").await;
    let other = json!({"occurred_at": hour(9), "event_type": "x", "event_id": id, "source": "fivetran"});
    append_with(&log, other.to_string(), &AppendOptions::default().destination("north")).await.unwrap();
    assert_eq!(count(&log).await, 2);
}

#[tokio::test]
async fn exports_that_begin_at_different_syncs_count_each_once() {
    let log = memory("");
    for days in [1..4, 2..5, 3..4] {
        append(&log, syncs(days)).await.unwrap();
    }
    assert_eq!(one(&log, "SELECT count(*), sum(row_count) FROM runs").await, "4|160");

    // Earlier releases numbered the second day's start and end 2, and its steps 3 and 4.
    let old = memory("");
    let renumbered = "SELECT * EXCEPT (event_id), left(event_id, 32) || CASE WHEN row_count IS NULL THEN '-2' \
                      WHEN length(event_id) = 32 THEN '-3' ELSE '-4' END AS event_id \
                      FROM observability_events WHERE event_date = '2026-03-02'";
    append(&old, encoded(log.query(renumbered).await.unwrap(), Format::JsonLines).await).await.unwrap();
    assert_eq!(append(&old, syncs(2..4)).await.unwrap().events, 4);
}

#[tokio::test]
async fn an_export_that_grows_by_an_identical_row_keeps_both() {
    let (file, log, text) = (tempfile::NamedTempFile::new().unwrap(), memory(""), syncs(1..2));
    for lines in [3, 5] {
        std::fs::write(file.path(), text.split_inclusive('\n').take(lines).collect::<String>()).unwrap();
        assert_eq!(append_file(&log, file.path()).await.unwrap().events, 2);
    }
}
