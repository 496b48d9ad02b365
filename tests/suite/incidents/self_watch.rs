//! runlog's own failures are noticed by someone.

use runlog::{CheckOptions, DeliverOptions};

use super::company::*;
use super::receiver::Receiver;
use super::*;
use crate::cli::Shell;

const OWN_EVENTS: &str =
    "SELECT event_type FROM observability_events WHERE event_type ~ '^(sink|alert)[.]' ORDER BY ingested_at";

#[tokio::test]
async fn a_sink_that_fails_is_an_incident_on_the_sinks_that_work() {
    let mut company = Company::new("", &[("chat", "send = 'incidents'"), ("pager", "")]).await;
    company.sink("chat").answer_with(404);
    assert_eq!(company.at(1, [failed("a", 0, "no route")]).await, ["pager: trigger"]);
    assert_eq!(company.at(2, []).await, ["pager: trigger"]);
    assert_eq!(
        company.sink("pager").bodies()[1]["payload"]["summary"],
        "sink/chat is failing: it answered 404 Not Found"
    );
    assert_eq!(company.at(30, []).await, NOTHING);

    company.sink("chat").answer_with(200);
    assert_eq!(company.at(40, []).await, ["chat: job/a is failing"]);
    assert_eq!(company.at(41, []).await, ["pager: resolve"]);
    assert_eq!(rows(&company.log(), OWN_EVENTS).await, ["sink.failed", "sink.recovered"]);
}

#[tokio::test]
async fn a_teams_sink_is_its_own_to_mend_while_it_has_another() {
    let mut company = Company::of_three_teams().await;
    company.sink("ingest-chat").answer_with(503);
    company.at(1, [failed("load", 0, "no route")]).await;
    assert_eq!(company.at(2, []).await, ["all-chat: sink/ingest-chat is failing", "ingest-pager: trigger"]);

    company.sink("ingest-pager").answer_with(403);
    company.at(3, [failed("load", 3, "bad password")]).await;
    assert!(company.at(4, []).await.contains(&"sales-pager: trigger".to_owned()));
}

#[tokio::test]
async fn a_rule_that_fails_is_its_owners_incident_and_a_message_names_its_rows() {
    let mut company = Company::of_three_teams().await;
    let rule = "[[alert]]\nname = 'empty'\nowner = 'sales'\nmessage = '{job} loaded {rows} rows'\n";
    let sql = "sql = \"SELECT resource_id AS job, COLUMN AS rows FROM runs WHERE row_count = 0 ORDER BY 1\"";
    let settings = company.settings.clone();
    company.settings = format!("{settings}{rule}{}", sql.replace("COLUMN", "nothing"));
    let sent = company.at(1, [completed("a", 0).metric("rows", 5)]).await;
    assert_eq!(
        sent,
        ["all-chat: alert/empty is failing", "sales-chat: alert/empty is failing", "sales-pager: trigger"]
    );
    assert!(company.sink("sales-chat").bodies()[0]["text"].as_str().unwrap().contains("nothing"));
    assert_eq!(company.at(20, []).await, NOTHING);

    company.settings = format!("{settings}{rule}{}", sql.replace("COLUMN", "row_count"));
    assert_eq!(company.at(30, []).await.last().unwrap(), "sales-pager: resolve");
    company.at(300, ["b", "ann@example.com"].map(|id| completed(id, 299).metric("rows", 0))).await;
    let message = "alert/empty is firing\nann@example.com loaded 0 rows; b loaded 0 rows";
    assert_eq!(company.sink("sales-chat").bodies()[2]["text"], message);

    let log = company.log();
    log.erase("resource_id = 'ann@example.com'", &EraseOptions::default().confirmed(true)).await.unwrap();
    assert!(!events(&log).await.concat().contains("ann@"));

    company.settings = company.settings.replace("{job}", "{jobs}");
    let failures = company.log().monitor(minute(301)).await.unwrap().failures;
    assert!(failures[0].message().contains("\"jobs\", which is no column"), "{failures:?}");
}

#[tokio::test]
async fn an_incident_of_a_sink_ends_when_the_settings_drop_it_and_nobody_else_can_open_one() {
    let mut company = Company::new("", &[("pager", ""), ("chat", "")]).await;
    company.at(1, [Event::new("sink.failed").occurred_at(minute(0)).resource(&Resource::new("sink", "chat"))]).await;
    assert_eq!(company.open_incident().await, "");
    company.sink("chat").answer_with(404);
    company.at(2, [completed("a", 2)]).await;
    assert_eq!(company.at(3, []).await, ["pager: trigger"]);
    company.settings.truncate(company.settings.rfind("[[sink]]").unwrap());
    assert_eq!(company.at(4, []).await, ["pager: resolve"]);
}

#[tokio::test]
async fn the_switch_is_called_after_each_good_pass_while_someone_can_be_told() {
    let mut company = Company::new("", &[("chat", "send = 'incidents'")]).await;
    let switch = Receiver::start(&company.clock).await;
    company.settings = format!("monitor.ping_url = '{}'\n{}", switch.url(), company.settings);
    company.at(1, [completed("a", 0)]).await;
    company.at(2, []).await;
    assert_eq!(switch.times().len(), 2);

    let with_bad_rule = format!("{}[[alert]]\nname = 'r'\nsql = 'SELECT nothing'", company.settings);
    company.store.log_with_clock(&with_bad_rule, company.clock.clone()).monitor(minute(2)).await.unwrap();
    assert_eq!(switch.times().len(), 2);

    company.sink("chat").answer_with(404);
    company.at(4, [failed("a", 3, "no route")]).await;
    let failures = company.log().monitor(minute(5)).await.unwrap().failures;
    assert!(failures[0].message().contains("every sink") && switch.times().len() == 3, "{failures:?}");
}

#[tokio::test]
async fn check_says_when_the_monitor_last_ran_if_that_is_long_ago() {
    let mut company = Company::new("", &[("pager", "")]).await;
    let log = company.log();
    let warning = async || log.check(&["job/a"], &CheckOptions::default()).await.unwrap().warning;
    log.append([completed("a", 0)]).await.unwrap();
    assert!(warning().await.unwrap().starts_with("the monitor has never run"));
    company.at(1, []).await;
    company.move_to(10);
    assert_eq!(warning().await, None);
    company.move_to(181);
    assert!(warning().await.unwrap().starts_with("the monitor last ran 3h ago"));
}

#[test]
fn status_names_the_incidents_that_no_sink_would_get() {
    let shell = Shell::new();
    let sink = |name, more| format!("[[sink]]\nname = '{name}'\nkind = 'teams'\nurl = 'http://127.0.0.1:1'\n{more}\n");
    let teams = "team.a.sinks = ['a']\nteam.b = {}\nresource.'job/a'.owner = 'a'\nresource.'job/b'.owner = 'b'\n";
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("runlog.toml");
    let with = |settings: &str, command| {
        std::fs::write(&config, settings).unwrap();
        shell.run(&["--config", config.to_str().unwrap(), command]).1
    };
    for (id, error) in [("job/a", "no route"), ("job/b", "disk full")] {
        shell.ok(&["emit", "run.failed", "--resource", id, "--message", error]);
    }
    let settings = format!("{teams}{}", sink("a", ""));
    assert!(with(&settings, "status").contains("the monitor has never run"));
    with(&settings, "monitor");
    let of_b = shell.sql("SELECT incident_id FROM incidents WHERE team = 'b'");
    for (more, expected) in [
        (String::new(), Some(&*of_b)),
        (sink("all", ""), None),
        (sink("all", "where = \"severity = 'critical'\""), None),
        (sink("all", "where = \"resource_id = 'a'\""), Some(&of_b)),
        (sink("all", "destination = 'acme'"), Some(&of_b)),
        (sink("all", "send = 'events'"), Some(&of_b)),
    ] {
        let status = with(&format!("{settings}{more}"), "status");
        let untold = status.split_once("no sink would get ").and_then(|(_, rest)| rest.split(", so").next());
        assert!(untold == expected && !status.contains("the monitor"), "{more}: {status}");
    }
    assert!(with("", "status").contains("no sink would get these incidents"));
}

#[tokio::test]
async fn a_test_sends_each_sink_a_sample_and_stores_nothing() {
    let sinks = [("chat", ""), ("pager", ""), ("webhook", ""), ("dead-chat", ""), ("wrong-chat", "where = 'nothing'")];
    let mut company = Company::new("team.a = { sinks = ['chat'], mention = 'here' }", &sinks).await;
    company.sink("dead-chat").answer_with(400);
    let reports = company.log().deliver(&DeliverOptions::default().test(true)).await.unwrap();
    assert_eq!(Vec::from_iter(reports.iter().map(|report| report.error.is_some())), [false, false, false, true, true]);
    assert_eq!(
        company.new_messages(),
        ["chat: A test of the sink chat", "pager: trigger", "pager: resolve", "webhook: sink.tested"]
    );
    assert!(company.sink("chat").bodies()[0].to_string().contains("<!here>"));
    assert!(
        runlog::object_store::ObjectStore::list_with_delimiter(&*company.store.inner, None)
            .await
            .unwrap()
            .common_prefixes
            .is_empty()
    );
}
