//! Stores written by earlier releases. A fixture is never regenerated.

use runlog::{AppendOptions, ErrorKind, Event, Input, MaintainOptions, Outcome, Resource, Usage};

use crate::support::*;

fn copy_of(fixture: &str) -> tempfile::TempDir {
    let (fixture, folder) = (in_project("tests/fixtures").join(fixture), tempfile::tempdir().unwrap());
    for path in files_under(&fixture) {
        let copy = folder.path().join(path.strip_prefix(&fixture).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).and_then(|()| std::fs::copy(&path, &copy)).unwrap();
    }
    folder
}

#[tokio::test]
async fn a_format_1_store_opens_whole_and_keeps_its_identities() {
    let folder = copy_of("format-1");
    let log = on_disk(folder.path(), "").await;
    assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new());
    let by_source = "SELECT source, count(*), sum(row_count) FROM observability_events GROUP BY 1 ORDER BY 1";
    assert_eq!(rows(&log, by_source).await, ["bobsled|4|NULL", "fivetran|7|40", "openlineage|2|880", "runlog|7|2400"]);
    assert_eq!(
        rows(&log, "SELECT connector_id, paused FROM fivetran_log.connector ORDER BY 1").await,
        ["billing_db|true", "crm_main|false"]
    );

    // Content ids and key hashes must come out as they did then, or a reload would count twice.
    for name in ["fivetran_log.csv", "bobsled.jsonl", "openlineage.jsonl"] {
        assert_eq!(append(&log, std::fs::read(sample(name)).unwrap()).await.unwrap().events, 0, "{name}");
    }
    log.record_usage(&Usage::new("analytics", "orders", "raw", "orders").at(hour(0)), Input::bytes("2\n3"))
        .await
        .unwrap();
    assert_eq!(one(&log, "SELECT total_mar FROM usage_monthly").await, "3");
    assert_eq!(append_file(&log, &sample("runlog.jsonl")).await.unwrap().outcome, Outcome::AlreadyCommitted);
    let batch = log.append_from([Input::events([numbered(1)])], &AppendOptions::default().batch_id("fixture")).await;
    assert_eq!(batch.unwrap().outcome, Outcome::AlreadyCommitted);

    let before = events(&log).await;
    log.maintain(MaintainOptions::default()).await.unwrap();
    let after = events(&log).await;
    assert!(before.iter().all(|event| after.contains(event)));
}

#[tokio::test]
async fn a_store_with_derived_tables_opens_whole_and_takes_more_events() {
    let folder = copy_of("format-1-runs");
    let log = on_disk(folder.path(), "").await;
    assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new());
    let health = "SELECT resource_id, health, failure_streak FROM resource_health ORDER BY 1";
    assert_eq!(rows(&log, health).await, ["late|healthy|0", "load|failing|1", "nightly|running|0", "old|paused|0"]);

    // It ends an open run, and claims a step that was in none.
    let end = |id| Event::new("run.completed").occurred_at(hour(30)).resource(&Resource::new("job", id)).run_id(id);
    log.append(["nightly", "stray"].map(end)).await.unwrap();
    log.maintain(MaintainOptions::default()).await.unwrap();
    assert_eq!(
        rows(&log, "SELECT run_id, status, retried, parent_run_id, row_count FROM runs ORDER BY 1").await,
        [
            "late|completed|false|NULL|NULL",
            "load-1|failed|true|nightly|NULL",
            "load-2|failed|false|nightly|NULL",
            "nightly|completed|false|NULL|NULL",
            "stray|completed|false|NULL|7",
        ]
    );
    assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new());
}

/// The fixture has three open incidents, of which one is muted, and has sent all that there is to three sinks.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_upgrade_repeats_no_event_and_tells_nobody_twice() {
    use runlog::{Clock, DeliverOptions, FollowOptions};

    use crate::incidents::receiver::Receiver;

    let (folder, clock) = (copy_of("format-1-alerts"), Clock::manual("2026-12-31T06:30:00Z".parse().unwrap()));
    let (pager, chat, hook) = tokio::join!(Receiver::start(&clock), Receiver::start(&clock), Receiver::start(&clock));
    let sinks = [
        pager.named_sink("pager", "pagerduty"),
        chat.named_sink("chat", "slack") + "send = 'incidents'\n",
        hook.named_sink("hook", "webhook"),
    ];
    let log = on_disk(folder.path(), &sinks.concat()).await.with_clock(clock.clone());
    assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new());
    assert_eq!(count(&log).await, 31);
    let pass = async || {
        Box::pin(log.monitor(clock.now())).await.unwrap();
        Box::pin(log.deliver(&DeliverOptions::default())).await.unwrap();
    };

    // Each file had three lines. The release knew a followed file by its path.
    let lines = |kind: &str| {
        let line = |n| {
            format!(r#"{{"occurred_at": "2026-12-31T06:00:0{n}Z", "event_type": "{kind}", "message": "line {n}"}}"#)
        };
        (0..5).map(|n| line(n) + "\n").collect::<String>()
    };
    let followed = tempfile::TempPath::try_from_path("/tmp/runlog-fixture-followed.jsonl").unwrap();
    std::fs::write(&followed, lines("followed")).unwrap();
    let (options, once) = (AppendOptions::default(), FollowOptions::default().once(true));
    assert_eq!(log.follow(Input::path(&*followed), &options, once, std::future::pending()).await.unwrap().events, 2);
    let appended = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&appended, lines("appended")).unwrap();
    assert_eq!(append_file(&log, appended.path()).await.unwrap().events, 2);

    let outcome = |kind, id| Event::new(kind).occurred_at(clock.now()).resource(&Resource::new("sync", id));
    log.append([outcome("run.failed", "muted").error_message("the disk is full")]).await.unwrap();
    pass().await;
    log.maintain(MaintainOptions::default()).await.unwrap();
    pass().await;
    assert_eq!((pager.bodies(), chat.bodies()), (Vec::new(), Vec::new()));
    let told: Vec<_> = hook.bodies().into_iter().filter(|event| event["resource_id"] != "nightly").collect();
    let told: Vec<_> = told.iter().map(|event| event["message"].as_str().unwrap_or_default()).collect();
    assert_eq!(told, ["line 3", "line 3", "line 4", "line 4"]);
    assert_eq!(
        rows(&log, "SELECT incident_id, resource_id, muted FROM incidents WHERE resolved_at IS NULL ORDER BY 2").await,
        ["inc_950b613c31c1bfb5|muted|true", "inc_d25f2f8b57e4404e|nightly|false", "inc_effe31b48d884986|orders|false"]
    );

    // The release paused this job by itself, which nobody had asked for. Someone paused the other.
    assert!(log.may_run(&Resource::new("job", "nightly"), None).await.unwrap());
    assert!(!log.may_run(&Resource::new("job", "held"), None).await.unwrap());

    clock.advance(std::time::Duration::from_secs(60));
    log.append([outcome("run.completed", "orders")]).await.unwrap();
    pass().await;
    let [resolved] = &pager.bodies()[..] else { panic!("the pager must be told once") };
    assert_eq!([&resolved["event_action"], &resolved["dedup_key"]], ["resolve", "inc_effe31b48d884986"]);
    let [message] = &chat.bodies()[..] else { panic!("the chat must be told once") };
    assert!(!message.to_string().contains("sample-password"), "{message}");
    assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new());
}

/// The fixture has an open incident, which has been announced, for each of five jobs: `outer` holds `inner`, `laptop` ran
/// in `dev`, `regional` ran in `eu`, and `old_day` was a backfill.
#[tokio::test]
async fn an_upgrade_resolves_once_what_the_new_rules_dissolve_and_tells_nobody_of_the_rest() {
    let (folder, clock) =
        (copy_of("format-1-incidents"), runlog::Clock::manual("2026-12-31T15:00:00Z".parse().unwrap()));
    let log = on_disk(folder.path(), "").await.with_clock(clock.clone());
    for _ in 0..3 {
        log.monitor(clock.now()).await.unwrap();
    }
    let told = "SELECT event_type, resource_id, attributes ->> 'closed_by' FROM observability_events
                WHERE (attributes ->> 'announce') = 'true' AND occurred_at >= '2026-12-31T15:00:00Z' ORDER BY 2";
    assert_eq!(
        rows(&log, told).await,
        ["incident.resolved|laptop|reassessment", "incident.resolved|outer|reassessment"]
    );
    assert_eq!(
        rows(
            &log,
            "SELECT resource_id, environment, trouble, affected FROM incidents WHERE resolved_at IS NULL ORDER BY 1"
        )
        .await,
        ["inner|NULL|failing|1", "old_day|NULL|failing a backfill|0", "regional|eu|failing|0"]
    );
    assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new());
    let commits = files_under(&folder.path().join("delta/runs/_delta_log"));
    assert!(
        commits.iter().any(|path| std::fs::read_to_string(path).is_ok_and(|text| text.contains("period_start\\\"")))
    );
}

#[tokio::test]
async fn a_newer_format_is_refused_with_a_message() {
    let folder = copy_of("format-1");
    let log = folder.path().join("delta/observability_events/_delta_log");
    let first = std::fs::read_to_string(log.join("00000000000000000000.json")).unwrap();
    let metadata = first
        .lines()
        .find(|line| line.contains("metaData"))
        .unwrap()
        .replace(r#""runlog.format":"1""#, r#""runlog.format":"2""#);
    let next =
        files_under(&log).iter().filter(|path| path.extension().is_some_and(|extension| extension == "json")).count();
    std::fs::write(log.join(format!("{next:020}.json")), metadata).unwrap();
    let error = on_disk(folder.path(), "").await.append([numbered(1)]).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.message().contains("format 2"), "{error}");
}
