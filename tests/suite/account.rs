//! Account tables, active rows and cost.

use futures::future::join_all;
use runlog::{EraseOptions, Input, Log, MaintainOptions, Usage};

use crate::support::*;

async fn import(log: &Log, table: &str, text: &'static str) -> runlog::Result<u64> {
    Ok(log.import(table.parse()?, Input::bytes(text), None).await?.rows_changed)
}

fn keys(numbers: std::ops::Range<u32>) -> Input {
    Input::bytes(numbers.map(|number| format!("key-{number}\r\n")).collect::<String>())
}

#[tokio::test]
async fn the_latest_row_for_a_key_wins_and_deletes_stay_marked() {
    let folder = tempfile::tempdir().unwrap();
    let log = on_disk(folder.path(), "").await;
    assert_eq!(
        import(
            &log,
            "user",
            "id,email,_fivetran_synced,_fivetran_deleted,team\nu,new@example.com,2026-03-02,TRUE,data"
        )
        .await
        .unwrap(),
        1
    );
    assert_eq!(
        import(&log, "user", "id,email,_fivetran_synced\nu,old@example.com,2026-03-01\nv,,2026-03-01").await.unwrap(),
        1
    );
    let users = "SELECT id, email, _fivetran_deleted, extra FROM fivetran_log.user ORDER BY 1";
    assert_eq!(rows(&log, users).await, [r#"u|new@example.com|true|{"team":"data"}"#, "v|NULL|NULL|NULL"]);
    assert_eq!(files_under(&folder.path().join("parquet/user")).len(), 1);
    assert!(
        import(&log, "user", "id,verified\nw,maybe")
            .await
            .unwrap_err()
            .message()
            .starts_with("input:2: verified \"maybe\"")
    );

    log.erase("id = 'u'", &EraseOptions::default().table("user".parse().unwrap()).confirmed(true)).await.unwrap();
    assert_eq!(rows(&log, users).await, ["v|NULL|NULL|NULL"]);
    assert!(
        files_under(folder.path())
            .iter()
            .all(|path| !String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains("new@"))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_imports_keep_one_row_for_each_key() {
    let log = memory("");
    join_all(["id\na\nb", "id\nb\nc", "id\nc\na"].map(|text| import(&log, "account", text)))
        .await
        .into_iter()
        .for_each(|done| _ = done.unwrap());
    assert_eq!(rows(&log, "SELECT id FROM fivetran_log.account ORDER BY 1").await, ["a", "b", "c"]);
}

#[tokio::test]
#[ignore = "needs RUNLOG_TEST_DATA"]
async fn public_account_files_import_twice_with_their_known_answers() {
    let log = memory("");
    let tables = "account account_membership active_volume connection connector credits_used destination destination_membership incremental_mar usage_cost user";
    for table in tables.split(' ') {
        let path = public(&format!("fivetran/{table}.csv"));
        for first_time in [true, false] {
            let imported = log.import(table.parse().unwrap(), Input::path(&path), None).await.unwrap();
            assert_eq!(imported.rows_changed > 0, first_time, "{table}");
        }
    }
    assert_eq!(one(&log, "SELECT count(*), sum(incremental_rows) FROM fivetran_log.incremental_mar").await, "10|65");
    assert_eq!(one(&log, "SELECT count(*), sum(amount) FROM fivetran_log.usage_cost").await, "4|1313.690000");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_counts_once_per_table_and_month_however_it_is_recorded() {
    let log = memory("");
    let usage = |table, day: i64| Usage::new("d", "c", "s", table).at(hour(24 * day));
    let recordings = [
        (usage("t", 1), 50..150),
        (usage("t", 0), 0..100),
        (usage("t", 0), 0..100),
        (usage("t", 0).free(true), 140..160),
        (usage("t", 31), 0..10),
        (usage("u", 0), 0..5),
    ];
    join_all(recordings.iter().map(|(usage, range)| log.record_usage(usage, keys(range.clone()))))
        .await
        .into_iter()
        .for_each(|done| _ = done.unwrap());
    for _before_and_after_compaction in 0..2 {
        let monthly =
            rows(&log, "SELECT measured_month, table_name, paid_mar, free_mar FROM usage_monthly ORDER BY 1, 2").await;
        assert_eq!(monthly, ["2026-03|t|150|10", "2026-03|u|5|0", "2026-04|t|10|0"]);
        let running =
            "SELECT monthly_active_rows FROM fivetran_log.active_volume WHERE table_name = 't' ORDER BY measured_at";
        assert_eq!(rows(&log, running).await, ["100", "150", "10"]);
        log.maintain(MaintainOptions::default()).await.unwrap();
    }
}

#[tokio::test]
async fn cost_follows_the_tiers_exactly_and_imported_figures_win() {
    let log = memory(
        "[[tier]]\nup_to = 100\ncost_per_million = '100000.1'\ncredits_per_million = 20000\n[[tier]]\ncost_per_million = 0.3e5\ncredits_per_million = 0",
    );
    for destination in ["own", "imported"] {
        log.record_usage(&Usage::new(destination, "c", "s", "t").at(hour(0)), keys(0..130)).await.unwrap();
    }
    import(&log, "usage_cost", "destination_id,measured_month,amount\nimported,2026-03,1.5").await.unwrap();
    assert_eq!(
        rows(&log, "SELECT destination_id, amount FROM fivetran_log.usage_cost ORDER BY 1").await,
        ["imported|1.500000", "own|10.900010"]
    );

    let increments = "destination_id,connection_name,schema_name,table_name,measured_date,free_type,incremental_rows\nimported,c,s,t,2026-03-09,PAID,7";
    import(&log, "incremental_mar", increments).await.unwrap();
    assert_eq!(
        rows(&log, "SELECT destination_id, incremental_rows FROM fivetran_log.incremental_mar ORDER BY 1").await,
        ["imported|7", "own|130"]
    );
    assert_eq!(
        rows(&log, "SELECT credits_consumed FROM fivetran_log.credits_used ORDER BY 1").await,
        ["0.140000", "2.000000"]
    );
}

#[test]
fn a_tier_without_a_cost_that_another_has_is_refused() {
    for (first, second, cause) in [
        ("cost_per_million = 2", "", "tier 2 has no cost_per_million"),
        ("credits_per_million = 2", "cost_per_million = 1", "tier 1 has no cost_per_million"),
    ] {
        let settings = format!("[[tier]]\nup_to = 100\n{first}\n[[tier]]\n{second}").parse::<runlog::Settings>();
        assert!(settings.unwrap_err().message().contains(cause), "{cause}");
    }
}

#[tokio::test]
async fn rows_in_a_tier_without_credits_are_not_free() {
    let log = memory(
        "[[tier]]\nup_to = 100\ncost_per_million = 1\ncredits_per_million = 20000\n[[tier]]\ncost_per_million = 1",
    );
    for (destination, count) in [("within", 100), ("beyond", 130)] {
        log.record_usage(&Usage::new(destination, "c", "s", "t").at(hour(0)), keys(0..count)).await.unwrap();
    }
    assert_eq!(
        rows(&log, "SELECT destination_id, credits_consumed FROM fivetran_log.credits_used").await,
        ["within|2.000000"]
    );
    assert_eq!(one(&log, "SELECT count(*) FROM fivetran_log.usage_cost").await, "2");
}
