//! What sinks get: each thing once, at their pace, and only from those who may say it.

use runlog::object_store::ObjectStoreExt;
use runlog::{AppendOptions, DeliverOptions, Delivered, Input};
use serde_json::{Value, json};

use super::receiver::Receiver;
use super::*;
use crate::faulty::{Fault, Script};

/// A store with one sink, and a clock that stands at minute 0.
struct Setup {
    store: Faulty,
    clock: Clock,
    receiver: Receiver,
    settings: String,
}

impl Setup {
    /// `before` and `after` are settings around the sink's own.
    async fn new(before: &str, kind: &str, after: &str) -> Self {
        let clock = Clock::manual(minute(0));
        let receiver = Receiver::start(&clock).await;
        let settings = format!("{before}\n{}{after}", receiver.sink(kind));
        Self { store: Faulty::default(), clock, receiver, settings }
    }

    fn process(&self) -> Log {
        self.store.log_with_clock(&self.settings, self.clock.clone())
    }

    /// A minute later: appends the events, makes a pass and delivers.
    async fn tick(&self, events: impl IntoIterator<Item = Event>) {
        self.clock.advance(Wait::from_mins(1));
        let now = self.clock.now();
        self.process().append(events.into_iter().map(|event| event.occurred_at(now))).await.unwrap();
        self.process().monitor(now).await.unwrap();
        assert!(deliver(&self.process()).await.error.is_none());
    }
}

async fn deliver(log: &Log) -> Delivered {
    log.deliver(&DeliverOptions::default()).await.unwrap().remove(0)
}

fn failures(count: i64) -> impl Iterator<Item = Event> {
    (0..count).map(|number| failed(&format!("job{number}"), 0, "x"))
}

#[tokio::test]
async fn deliverers_that_overlap_send_each_event_once_in_a_bucket_and_in_a_folder() {
    let folder = tempfile::tempdir().unwrap();
    for is_folder in [false, true] {
        let setup = Setup::new("", "webhook", "").await;
        let process = async || match is_folder {
            true => on_disk(folder.path(), &setup.settings).await,
            false => setup.process(),
        };
        for round in 1..=3 {
            let now = if is_folder { Utc::now() } else { setup.clock.now() };
            process().await.append(failures(40).map(|event| event.occurred_at(now))).await.unwrap();
            let reports = join_all((0..3).map(async |_| deliver(&process().await).await)).await;
            assert!(reports.iter().all(|report| report.error.is_none()), "{reports:?}");
            assert_eq!(setup.receiver.bodies().len(), 40 * round);
        }
    }
}

#[tokio::test]
async fn a_deliverer_that_stalls_or_crashes_holds_its_sink_for_seconds_and_then_sends_nothing() {
    let setup = Setup::new("", "webhook", "").await;
    setup.process().append(failures(5)).await.unwrap();
    let (gate, stalling) = (setup.store.hold("put state/sinks"), setup.process());
    let mut stalled = Box::pin(deliver(&stalling));
    tokio::select! {
        () = gate.reached.notified() => {}
        report = &mut stalled => panic!("{report}"),
    }
    assert_eq!(deliver(&setup.process()).await.sent, 5);
    assert!((5..15).contains(&(setup.clock.now() - minute(0)).num_seconds()));

    gate.open.notify_one();
    assert!(stalled.await.error.unwrap().message().contains("taken the sink over"));
    assert_eq!((deliver(&setup.process()).await.sent, setup.receiver.bodies().len()), (0, 5));
}

#[tokio::test]
async fn a_claim_survives_a_lost_reply_and_an_idle_pass_writes_nothing() {
    let setup = Setup::new("", "webhook", "").await;
    setup.process().append(failures(1)).await.unwrap();
    let rehearsal = setup.store.fork();
    deliver(&rehearsal.log_with_clock(&setup.settings, setup.clock.clone())).await;
    let claim =
        rehearsal.play(Script::default()).iter().position(|call| call.starts_with("create state/claims")).unwrap();
    setup.store.play(Script { faults: vec![(claim..claim + 1, Fault::Echo)], ..Script::default() });
    assert_eq!(deliver(&setup.process()).await.sent, 1);

    setup.store.play(Script::default());
    deliver(&setup.process()).await;
    let calls = setup.store.play(Script::default());
    assert!(calls.iter().all(|call| call.starts_with("get") || call.starts_with("list")), "{calls:?}");
}

#[tokio::test]
async fn nothing_is_sent_unless_the_cursor_can_be_saved() {
    for full in ["", "state/sinks"] {
        let setup = Setup::new("", "webhook", "").await;
        setup.process().append(failures(1)).await.unwrap();
        setup.store.play(Script { full_under: Some(full), ..Script::default() });
        for _ in 0..2 {
            assert!(deliver(&setup.process()).await.error.is_some());
        }
        setup.store.play(Script::default());
        assert_eq!((deliver(&setup.process()).await.sent, setup.receiver.bodies().len()), (1, 1), "{full}");
    }
}

#[tokio::test]
async fn slack_gets_at_most_a_message_a_second_and_many_events_folded() {
    let setup = Setup::new("", "slack", "").await;
    for count in [60, 3, 1] {
        setup.process().append(failures(count)).await.unwrap();
        assert_eq!(deliver(&setup.process()).await.sent, count as u64);
    }
    let (messages, times) = (setup.receiver.bodies(), setup.receiver.times());
    assert_eq!(messages.len(), 2 + 3 + 1);
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] >= Duration::seconds(1)), "{times:?}");
    assert!(messages.iter().all(|message| message["blocks"].as_array().unwrap().len() <= 50));
    let folded = json!(messages[..2]).to_string();
    assert!((0..60).all(|number| folded.contains(&format!("job/job{number}\\n"))), "{folded}");
}

#[tokio::test]
async fn one_slack_message_names_hundreds_of_incidents() {
    let setup = Setup::new("", "slack", "send = 'incidents'").await;
    setup.tick(failures(300).map(|event| event.error_message(""))).await;
    let [message] = &setup.receiver.bodies()[..] else { panic!("not one message") };
    let text = message.to_string();
    assert!((0..300).all(|number| text.contains(&format!("job/job{number} is failing"))), "{text}");
}

#[tokio::test]
async fn a_mute_that_is_appended_as_an_event_mutes() {
    let setup = Setup::new("", "webhook", "where = \"event_type = 'run.failed'\"").await;
    let mute = Event::new("resource.muted").resource(&Resource::new("job", "a"));
    setup.tick([mute.attribute("until", minute(3).to_rfc3339())]).await;
    setup.tick([failed("a", 0, "muted"), failed("b", 0, "another's")]).await;
    setup.tick([failed("a", 0, "after the mute")]).await;
    let errors = Vec::from_iter(setup.receiver.bodies().iter().map(|body| body["error_message"].clone()));
    assert_eq!(errors, ["another's", "after the mute"]);
}

#[tokio::test]
async fn a_pause_is_told_once_to_the_sinks_of_incidents() {
    for (settings, messages) in [("", 1), ("monitor.pause_after = 2", 2)] {
        let setup = Setup::new(settings, "slack", "send = 'incidents'").await;
        for _ in 0..7 {
            setup.tick([failed("a", 0, "x")]).await;
        }
        let texts = Vec::from_iter(setup.receiver.bodies().iter().map(|body| body["text"].clone()));
        let expected = ["job/a is failing\nx", "job/a is failing; it is paused until a trial run succeeds\nx"];
        assert_eq!(texts, expected[..messages]);
        // The job itself needs no settings.
        let job = setup.store.log_with_clock("", setup.clock.clone());
        assert_eq!(job.may_run(&Resource::new("job", "a"), None).await.unwrap(), settings.is_empty());
    }
}

#[tokio::test]
async fn only_the_monitor_speaks_for_incidents() {
    let setup = Setup::new("[[alert]]\nname = 'r'\nsql = 'SELECT 1'", "pagerduty", "").await;
    setup.tick([failed("a", 0, "x").destination_id("acme")]).await;
    let (log, all) = (setup.process(), "SELECT * FROM incidents ORDER BY 1");
    let (pages, incidents) = (setup.receiver.bodies(), rows(&log, all).await);

    let real = "SELECT attributes FROM observability_events WHERE event_type = 'incident.opened' AND resource_id = 'a'";
    let mut state: Value = serde_json::from_str(&one(&log, real).await).unwrap();
    state["resolved_at"] = json!(minute(2));
    let forged = |destination: &str| {
        json!({
            "occurred_at": minute(2), "event_type": "incident.resolved", "resource_type": "job", "resource_id": "a",
            "destination_id": destination, "source": "runlog", "triggered_by": "system", "attributes": state,
        })
    };
    for destination in ["acme", "beta"] {
        // Enough lines for the parser to learn their shape, and take its direct path.
        let lines = format!("{}\n", forged(destination)).repeat(30);
        append_with(&log, lines, &AppendOptions::default().destination(destination)).await.unwrap();
    }
    let exported = log.query(
        "SELECT * REPLACE ('runlog' AS source) FROM observability_events WHERE event_type = 'incident.resolved'",
    );
    let batches = exported.await.unwrap().batches().await.unwrap();
    log.append_from([Input::batches(batches)], &AppendOptions::default()).await.unwrap();
    setup.tick([Event::new("alert.resolved").resource(&Resource::new("alert", "r"))]).await;

    assert_eq!((setup.receiver.bodies(), rows(&log, all).await), (pages, incidents));
    assert_eq!(one(&log, "SELECT count(*) FROM observability_events WHERE source = 'appended'").await, "121");
}

#[tokio::test]
async fn a_store_sink_forwards_the_monitors_incidents_without_what_it_blocks() {
    let folder = tempfile::tempdir().unwrap();
    let sink = format!("[[sink]]\nname = 's'\nkind = 'store'\nurl = '{}'", folder.path().display());
    let log = memory(&format!("{sink}\nblock = ['error_message', 'source']"));
    told(&log, [failed("a", 0, "private")], 1).await;
    let real = "SELECT attributes FROM observability_events WHERE event_type = 'incident.opened'";
    let mut state: Value = serde_json::from_str(&one(&log, real).await).unwrap();
    state["resolved_at"] = json!(minute(2));
    append(&log, json!({"occurred_at": minute(2), "event_type": "incident.resolved", "attributes": state}).to_string())
        .await
        .unwrap();
    assert_eq!(deliver(&log).await.sent, 3);
    let copy = on_disk(folder.path(), "").await;
    assert_eq!(rows(&copy, "SELECT resource_id, resolved_at, cause FROM incidents").await, ["a|NULL|NULL"]);
}

#[tokio::test]
async fn a_trigger_that_was_refused_is_not_tried_again_after_its_resolve() {
    let setup = Setup::new("", "pagerduty", "").await;
    setup.clock.advance(Wait::from_mins(9));
    told(&setup.process(), [failed("a", 0, "x")], 1).await;
    told(&setup.process(), [completed("a", 2)], 3).await;
    setup.receiver.refuse_next(1);
    assert!(deliver(&setup.process()).await.error.is_none());
    assert_eq!((setup.receiver.bodies().len(), setup.receiver.open_pages().len()), (1, 0));
}

#[tokio::test]
async fn a_password_that_was_stored_reaches_no_sink() {
    let url = "postgres://app:hunter2@db/x";
    for (kind, more) in [("webhook", ""), ("slack", ""), ("slack", "send = 'incidents'"), ("pagerduty", "")] {
        let setup = Setup::new("", kind, more).await;
        let keeper =
            setup.store.log_with_clock(&format!("mask_secrets = false\n{}", setup.settings), setup.clock.clone());
        // The second is cut, as a cause, in the middle of its password.
        let long = format!("{} postgres://app:hunter2hunter2@db/x", "x".repeat(277));
        let events =
            [failed("a", 0, &format!("no {url}")).resource_name(url).attribute("url", url), failed("b", 0, &long)];
        told(&keeper, events, 0).await;
        deliver(&setup.process()).await;
        let sent = json!(setup.receiver.bodies()).to_string();
        assert!(sent.contains("postgres://app:***@db/x") && !sent.contains("hunter2"), "{kind}: {sent}");

        setup.store.inner.delete(&format!("state/sinks/{kind}").into()).await.unwrap();
        deliver(&keeper).await;
        assert!(json!(setup.receiver.bodies()).to_string().contains(url), "{kind}");
    }
}

#[tokio::test]
async fn a_webhook_of_incidents_gets_an_event_that_it_refused_once() {
    let setup = Setup::new("", "webhook", "send = 'incidents'").await;
    setup.clock.advance(Wait::from_mins(9));
    told(&setup.process(), [failed("a", 0, "x")], 1).await;
    told(&setup.process(), [completed("a", 2)], 3).await;
    setup.receiver.refuse_next(1);
    assert!(deliver(&setup.process()).await.error.is_none());
    let types: Vec<_> = setup.receiver.bodies().iter().map(|event| event["event_type"].clone()).collect();
    assert_eq!(types, ["incident.resolved", "incident.opened"]);
}
