//! Pausing, resuming, muting and retiring resources.

use runlog::{Control, Event, MaintainOptions, Resource};

use crate::cli::Shell;
use crate::support::*;

#[cfg(unix)]
#[test]
fn a_pause_with_no_destination_holds_where_the_job_has_never_run() {
    let shell = Shell::new();
    let run = |destination| shell.run(&["run", "--resource", "job/new", "--destination", destination, "--", "true"]).0;
    shell.ok(&["pause", "job/new"]);
    assert_eq!([run("acme"), run("beta")], [75, 75]);
    shell.ok(&["resume", "job/new", "--destination", "acme"]);
    assert_eq!([run("acme"), run("beta")], [0, 75]);
    shell.ok(&["resume", "job/new"]);
    assert_eq!([run("acme"), run("beta")], [0, 0]);
    assert_eq!(
        shell.sql("SELECT destination_id, health FROM resource_health ORDER BY 1"),
        "acme,healthy\nbeta,healthy"
    );
}

#[tokio::test]
async fn a_pause_holds_in_the_destinations_that_it_names_however_it_is_read() {
    let (log, job) = (memory(""), Resource::new("job", "a"));
    log.append([Event::new("run.completed").resource(&job).destination_id("acme")]).await.unwrap();
    let steps = [
        (Control::Pause, Some("acme"), [true, false, false]),
        (Control::Pause, None, [true, true, true]),
        (Control::Resume, Some("acme"), [false, true, true]),
        (Control::Pause, None, [true, true, true]),
        (Control::Resume, Some("beta"), [true, false, true]),
        (Control::Resume, None, [false, false, false]),
    ];
    // With pauses in many files the check reads the stored health, and otherwise the events.
    for is_maintained in [false, true] {
        for (control, destination, expected) in steps {
            log.control(control, "job/a", destination, "on-call").await.unwrap();
            if is_maintained {
                log.monitor(runlog::chrono::Utc::now()).await.unwrap();
            }
            for (place, is_paused) in [Some("acme"), Some("beta"), None].into_iter().zip(expected) {
                let answers = (log.is_paused(&job, place).await.unwrap(), log.may_run(&job, place).await.unwrap());
                assert_eq!(answers, (is_paused, !is_paused), "{control:?} in {destination:?}, asked in {place:?}");
            }
        }
    }
    log.maintain(MaintainOptions::default()).await.unwrap();
    assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new());
}

#[test]
fn a_mistyped_name_is_answered_with_the_near_match() {
    let shell = Shell::new();
    shell.ok(&["emit", "run.completed", "--resource", "sync/orders"]);
    let told = "paused sync/ordres\nwarning: sync/ordres has never run; did you mean sync/orders?\n";
    assert_eq!(shell.run(&["pause", "sync/ordres"]).2, told);
    assert_eq!(
        shell.run(&["pause", "sync/invoices"]).2,
        "paused sync/invoices\nwarning: sync/invoices has never run\n"
    );
    assert_eq!(shell.run(&["pause", "sync/orders"]).2, "paused sync/orders\n");
    for command in [&["retire", "sync/Order"][..], &["mute", "odrers", "--for", "1h"], &["why", "snyc/orders"]] {
        let (code, _, errors) = shell.run(command);
        assert!(code == 1 && errors.contains("did you mean sync/orders?"), "{command:?}: {errors}");
    }
}

#[test]
fn a_dry_run_lists_what_a_pattern_matches_and_writes_nothing() {
    let shell = Shell::new();
    for id in ["job/prod/daily", "job/prod/daily_v2", "job/prod/hourly"] {
        shell.ok(&["emit", "run.completed", "--resource", id]);
    }
    for command in [&["pause"][..], &["resume"], &["retire"], &["mute", "--for", "1h"]] {
        let (code, _, told) = shell.run(&[command, &["job/prod/daily*", "--dry-run"]].concat());
        let verb = command[0];
        let expected =
            format!("would {verb} job/prod/daily\nwould {verb} job/prod/daily_v2\nwould {verb} 2 resources\n");
        assert_eq!((code, told), (0, expected));
    }
    assert_eq!(shell.sql("SELECT count(*) FROM observability_events"), "3");
}

#[tokio::test]
async fn a_pause_by_name_is_lifted_everywhere_by_name() {
    let (log, job) = (memory(""), Resource::new("job", "a"));
    log.append([Event::new("run.completed").resource(&job).resource_name("Orders").destination_id("acme")])
        .await
        .unwrap();
    for (control, may_run) in [(Control::Pause, false), (Control::Resume, true)] {
        log.control(control, "Orders", None, "on-call").await.unwrap();
        assert_eq!(log.may_run(&job, Some("beta")).await.unwrap(), may_run);
    }
    assert_eq!(rows(&log, "SELECT destination_id, health FROM resource_health").await, ["acme|healthy"]);
}
