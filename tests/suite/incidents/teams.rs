//! Who is told of an incident, and when they are told again.

use futures::{StreamExt, stream};
use runlog::object_store::ObjectStoreExt;
use runlog::{ErrorKind, Settings};
use serde_json::{Value, json};

use super::company::*;
use super::*;

const DAY: i64 = 1440;

fn to(lines: Vec<String>, sink: &str) -> Vec<String> {
    lines.iter().filter_map(|line| Some(line.strip_prefix(sink)?.strip_prefix(": ")?.to_owned())).collect()
}

fn without_all_chat(mut lines: Vec<String>) -> Vec<String> {
    lines.retain(|line| !line.starts_with("all-chat"));
    lines
}

#[tokio::test]
async fn the_roots_team_is_paged_once_and_each_affected_team_gets_one_notice() {
    let mut company = Company::of_three_teams().await;
    assert_eq!(
        company.at(1, [failed("load", 0, "no route")]).await,
        ["all-chat: job/load is failing", "ingest-chat: job/load is failing", "ingest-pager: trigger"]
    );
    assert_eq!(
        company.at(6, [failed("model", 5, "no rows")]).await,
        [
            "all-chat: Spreading: job/load is failing, and 1 other with it",
            "finance-chat: Affects finance: job/load is failing, and 1 other with it"
        ]
    );
    assert_eq!(company.at(16, [failed("load", 10, "no route"), failed("model", 15, "no rows")]).await, NOTHING);
    assert_eq!(one(&company.log(), "SELECT team, affected_teams FROM incidents").await, "ingest|finance");
    assert_eq!(company.at(21, [completed("load", 20)]).await, NOTHING);
    let resolved = "Resolved after 25m: job/load, and 1 other with it";
    assert_eq!(
        without_all_chat(company.at(26, [completed("model", 25)]).await),
        [format!("finance-chat: {resolved}"), format!("ingest-chat: {resolved}"), "ingest-pager: resolve".to_owned()]
    );

    let mentions = |sink| json!(company.sink(sink).bodies()).to_string().matches('<').count();
    assert_eq!(["ingest-chat", "finance-chat", "all-chat"].map(mentions), [1, 0, 0]);
    assert!(company.sink("ingest-chat").bodies()[0].to_string().contains("<!subteam^S0INGEST>"));
    assert!(company.sink("finance-chat").bodies()[0].to_string().contains("Yours: job/model"));
}

#[tokio::test]
async fn a_root_with_no_team_goes_to_the_affected_teams_or_else_to_every_sink() {
    let mut company = Company::of_three_teams().await;
    let sent = company.at(1, [failed("stray", 0, "no route"), failed("board", 1, "no route")]).await;
    assert_eq!(
        without_all_chat(sent),
        ["sales-chat: job/stray is failing, and 1 other with it", "sales-pager: trigger"]
    );
    let sent = company.at(61, [failed("alone", 60, "disk full")]).await;
    assert_eq!(Vec::from_iter(sent.iter().map(|line| line.split(':').next().unwrap())), SINKS);
    assert_eq!(company.at(71, [completed("alone", 70)]).await.len(), SINKS.len());
}

#[tokio::test]
async fn the_page_moves_to_the_team_of_a_cause_that_is_reported_late() {
    let mut company = Company::of_three_teams().await;
    company.at(6, [failed("model", 5, "no rows")]).await;
    assert_eq!(
        without_all_chat(company.at(10, [failed("load", 0, "no route")]).await),
        [
            "finance-chat: Affects finance: job/load is failing, and 1 other with it",
            "finance-pager: resolve",
            "ingest-chat: job/load is failing, and 1 other with it",
            "ingest-pager: trigger"
        ]
    );
}

#[tokio::test]
async fn a_mute_silences_the_teams_that_it_has_reached_and_no_others() {
    for names_the_incident in [false, true] {
        let mut company = Company::of_three_teams().await;
        company.at(2, [completed("board", -9), failed("load", 0, "no route"), failed("model", 1, "no rows")]).await;
        let target = if names_the_incident { company.open_incident().await } else { "job/load".to_owned() };
        company.control(Control::Mute(Wait::from_hours(72)), &target).await;
        assert_eq!(company.at(11, [failed("load", 10, "bad password")]).await, NOTHING);
        assert_eq!(one(&company.log(), "SELECT muted FROM incidents").await, "true");
        assert_eq!(one(&company.log(), "SELECT count(*) FROM resource_health").await, "3");
        assert_eq!(
            company.at(21, [failed("board", 20, "no table")]).await,
            ["sales-chat: Affects sales: job/load is failing, and 2 others with it"]
        );
        assert_eq!(company.at(2 * DAY, []).await, NOTHING);
        let ended = company.at(2 * DAY + 1, ["load", "model", "board"].map(|id| completed(id, 2 * DAY))).await;
        assert_eq!(
            ended,
            ["ingest-pager: resolve", "sales-chat: Resolved after 2days: job/load, and 2 others with it"]
        );
    }
}

#[tokio::test]
async fn planned_work_silences_only_its_hours_and_the_teams_that_planned_it() {
    let mut company = Company::of_three_teams().await;
    company.at(0, ["load", "model", "board"].map(|id| completed(id, 0))).await;
    company.control(Control::Mute(Wait::from_mins(30)), "job/load").await;
    for id in ["job/load", "job/model"] {
        company.control(Control::MuteFrom(minute(600), Wait::from_hours(1)), id).await;
    }
    assert_eq!(company.at(11, [failed("load", 10, "no route")]).await, NOTHING);
    assert_eq!(to(company.at(31, []).await, "ingest-pager"), ["trigger"]);
    company.at(41, [completed("load", 40)]).await;

    let outage = [failed("load", 601, "down"), failed("model", 602, "no rows"), failed("board", 603, "no table")];
    assert_eq!(company.at(604, outage).await, ["sales-chat: Affects sales: job/load is failing, and 2 others with it"]);
    let overrun = without_all_chat(company.at(661, []).await);
    assert_eq!(
        Vec::from_iter(overrun.iter().map(|line| line.split(':').next().unwrap())),
        ["finance-chat", "ingest-chat", "ingest-pager"]
    );

    let past = company.log().control(Control::MuteFrom(minute(0), Wait::from_hours(1)), "job/load", None, "x").await;
    assert_eq!(past.unwrap_err().kind(), ErrorKind::BadInput);
}

#[tokio::test]
async fn it_is_told_again_for_a_new_error_and_for_one_ten_times_worse() {
    let mut company = Company::of_three_teams().await;
    let mut told = Vec::new();
    let errors =
        ["7 failing rows", "69 failing rows", "400 failing rows", "3 failing rows", "no such column", "3 failing rows"];
    for (at, error) in (0..).step_by(10).zip(errors.into_iter().chain(["exited with code 1"])) {
        told.push(to(company.at(at, [failed("load", at, error)]).await, "ingest-chat").concat());
    }
    let expected =
        ["job/load is failing", "", "Much worse: job/load is failing", "", "New error: job/load is failing", "", ""];
    assert_eq!(told, expected);

    for (at, word) in (100..).zip(('a'..='z').map(String::from)) {
        told.extend(to(company.at(at, [failed("load", at, &format!("no key {word}"))]).await, "ingest-chat"));
    }
    assert_eq!(told.len(), expected.len() + 2, "an error that always differs is no news for long");
}

#[tokio::test]
async fn a_critical_incident_is_told_daily_until_someone_takes_it() {
    let mut company = Company::of_three_teams().await;
    company.at(2, [failed("load", 0, "no route"), failed("model", 1, "no rows")]).await;
    assert_eq!(company.at(DAY, []).await, NOTHING);
    let reminder = "Nobody has taken this: job/load is failing, and 1 other with it";
    assert_eq!(
        company.at(DAY + 3, []).await,
        [format!("all-chat: {reminder}"), format!("ingest-chat: {reminder}"), "ingest-pager: trigger".to_owned()]
    );

    let (log, id) = (company.log(), company.open_incident().await);
    company.move_to(DAY + 30);
    log.acknowledge(&id, "on-call", Some("the vendor is <!here> down")).await.unwrap();
    let taken = "Taken by on-call: job/load";
    assert_eq!(
        without_all_chat(company.at(DAY + 31, []).await),
        [format!("finance-chat: {taken}"), format!("ingest-chat: {taken}"), "ingest-pager: acknowledge".to_owned()]
    );
    assert_eq!(company.sink("finance-chat").bodies()[1]["text"], format!("{taken}\nthe vendor is &lt;!here&gt; down"));
    assert_eq!(company.at(9 * DAY, []).await, NOTHING);
    assert_eq!(
        to(company.at(9 * DAY + 1, [failed("load", 9 * DAY, "bad password")]).await, "ingest-pager"),
        ["trigger"]
    );

    log.acknowledge(&id, "second", None).await.unwrap();
    log.maintain(MaintainOptions::default().retain(Wait::from_hours(48))).await.unwrap();
    let sql = "SELECT acknowledged_by, acknowledged_at, cause FROM incidents";
    assert_eq!(one(&log, sql).await, "second|2026-03-02T00:30:00Z|bad password");
    company.at(9 * DAY + 3, ["load", "model"].map(|id| completed(id, 9 * DAY + 2))).await;
    assert_eq!(log.acknowledge(&id, "late", None).await.unwrap_err().kind(), ErrorKind::BadInput);
    assert_eq!(log.acknowledge("inc_0", "lost", None).await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn a_reminder_does_not_count_what_has_recovered_as_failing() {
    let mut company = Company::of_three_teams().await;
    company.at(2, [failed("load", 0, "no route"), failed("model", 1, "no rows")]).await;
    company.at(11, [completed("model", 10)]).await;
    assert_eq!(to(company.at(DAY + 3, []).await, "ingest-chat"), ["Nobody has taken this: job/load is failing"]);
}

#[tokio::test]
async fn what_is_left_a_day_after_the_root_has_recovered_pages_its_own_team() {
    let mut company = Company::of_three_teams().await;
    company.at(2, [failed("load", 0, "no route"), failed("model", 1, "no rows")]).await;
    company.log().acknowledge(&company.open_incident().await, "of ingest", None).await.unwrap();
    company.at(11, [completed("load", 10)]).await;
    let sent = company.at(DAY + 3, []).await;
    assert_eq!(
        sent.iter().filter(|line| line.contains("pager")).collect::<Vec<_>>(),
        ["finance-pager: trigger", "ingest-pager: resolve"]
    );
    assert_eq!(to(sent, "ingest-chat"), NOTHING);
    let message = company.sink("finance-chat").bodies().pop().unwrap();
    assert_eq!(
        message["text"],
        "Nobody has taken this: job/load has recovered, and what failed with it has not\njob/model: no rows"
    );
    assert_eq!(to(company.at(2 * DAY + 4, []).await, "finance-pager"), ["trigger"]);
}

#[tokio::test]
async fn neither_a_mute_nor_whoever_took_it_holds_for_the_team_of_a_new_root() {
    let mut company = Company::of_three_teams().await;
    company.at(6, [failed("model", 5, "no rows")]).await;
    let id = company.open_incident().await;
    company.log().acknowledge(&id, "of finance", None).await.unwrap();
    company.control(Control::Mute(Wait::from_hours(4)), &id).await;
    company.at(7, []).await;
    let sent = company.at(10, [failed("load", 0, "no route")]).await;
    assert_eq!(
        sent,
        ["finance-pager: resolve", "ingest-chat: job/load is failing, and 1 other with it", "ingest-pager: trigger"]
    );
    assert!(company.sink("ingest-chat").bodies()[0].to_string().contains("To take it"));
    assert_eq!(
        one(&company.log(), "SELECT acknowledged_by, acknowledged_at IS NULL FROM incidents").await,
        "NULL|false"
    );
    company.log().acknowledge(&id, "of ingest", None).await.unwrap();
    assert_eq!(one(&company.log(), "SELECT acknowledged_by FROM incidents").await, "of ingest");
}

#[tokio::test]
async fn an_incident_that_flapped_and_recovered_is_no_part_of_the_next() {
    let mut company = Company::new("", &[("pager", "")]).await;
    for (at, event) in [failed("a", 0, "no route"), completed("a", 2), failed("a", 4, "no route"), completed("a", 6)]
        .into_iter()
        .enumerate()
    {
        company.at(2 * at as i64 + 1, [event]).await;
    }
    company.at(31, [failed("a", 30, "disk full")]).await;
    let sql = "SELECT cause, resolved_at, merged_into FROM incidents ORDER BY opened_at";
    assert_eq!(rows(&company.log(), sql).await, ["no route|2026-03-01T00:06:00Z|NULL", "disk full|NULL|NULL"]);
}

#[tokio::test]
async fn erasing_an_open_incident_resolves_its_page() {
    let mut company = Company::new("", &[("chat", "send = 'incidents'"), ("pager", "")]).await;
    company.at(1, [failed("a", 0, "no route"), failed("b", 0, "disk full")]).await;
    company.log().erase("resource_id = 'a'", &EraseOptions::default().confirmed(true)).await.unwrap();
    assert_eq!(company.at(2, []).await, ["pager: resolve"]);
    assert_eq!(company.sink("pager").open_pages(), [company.open_incident().await]);
}

#[tokio::test]
async fn reminders_follow_the_settings_and_skip_warnings() {
    let settings = "monitor.remind_every = '2h'\nresource.'job/quiet'.remind_every = '0s'\n[[alert]]\nname = 'r'\nsql = 'SELECT 1'";
    let mut company = Company::new(settings, &[("chat", "send = 'incidents'")]).await;
    company.at(1, [failed("a", 0, "no route"), failed("quiet", 0, "disk full")]).await;
    assert_eq!(company.at(122, []).await, ["chat: Nobody has taken this: job/a is failing"]);
}

#[tokio::test]
async fn a_condition_decides_which_stories_begin_and_every_one_that_began_ends() {
    let sinks = [
        ("a-chat", "send = 'incidents'\nwhere = \"resource_id = 'a'\""),
        ("b-pager", "where = \"resource_id = 'b'\""),
        ("late-chat", "send = 'incidents'\nwhere = \"metrics ->> 'affected' = '2'\""),
    ];
    let mut company = Company::new(CHAIN, &sinks).await;
    assert_eq!(company.at(6, [failed("b", 5, "no rows")]).await, ["b-pager: trigger"]);
    assert_eq!(company.at(7, [failed("a", 0, "no route")]).await, ["a-chat: job/a is failing, and 1 other with it"]);
    assert_eq!(company.at(9, [failed("c", 8, "no table")]).await, NOTHING);
    let ended = company.at(11, ["a", "b", "c"].map(|id| completed(id, 10))).await;
    assert_eq!(ended, ["a-chat: Resolved after 10m: job/a, and 2 others with it", "b-pager: resolve"]);
}

#[tokio::test]
async fn an_incident_that_began_and_ended_while_a_chat_was_down_is_one_whole_message() {
    let mut company = Company::new("", &[("chat", "send = 'incidents'")]).await;
    company.move_to(30);
    told(&company.log(), [failed("a", 0, "no route")], 1).await;
    assert_eq!(company.at(31, [completed("a", 15)]).await, ["chat: job/a was failing for 15m, and that is over"]);
    assert!(company.sink("chat").bodies()[0].to_string().contains("no route"));
}

#[tokio::test]
async fn a_cursor_without_stories_ends_those_that_its_sink_was_told() {
    let mut company = Company::new("", &[("pager", "where = \"resource_id <> 'other'\"")]).await;
    company.at(1, [failed("a", 0, "no route"), failed("other", 0, "disk full"), failed("over", 0, "typo")]).await;
    company.at(3, [completed("over", 2)]).await;
    let (store, path) = (company.store.inner.clone(), "state/sinks/pager".into());
    let stored =
        async || serde_json::from_slice::<Value>(&store.get(&path).await.unwrap().bytes().await.unwrap()).unwrap();
    let mut cursor = stored().await;
    assert_eq!(cursor.as_object_mut().unwrap().remove("stories").unwrap().as_object().unwrap().len(), 1);
    store.put(&path, cursor.to_string().into()).await.unwrap();

    assert_eq!(company.at(11, [completed("a", 10), completed("other", 10)]).await, ["pager: resolve"]);
    assert_eq!((company.sink("pager").open_pages().len(), &stored().await["stories"]), (0, &json!({})));
}

#[tokio::test]
async fn a_team_without_sinks_is_mentioned_where_everyone_is_told() {
    let settings = "team.ingest.mention = 'U0INGEST'\nresource.job.owner = 'Ingest'";
    let mut company = Company::new(settings, &[("chat", "send = 'incidents'")]).await;
    company.at(1, [failed("a", 0, "<@U0OTHER> no route")]).await;
    let sent = company.sink("chat").bodies()[0].to_string();
    assert!(sent.contains("<@U0INGEST>") && !sent.contains("<@U0OTHER>"), "{sent}");
}

#[test]
fn settings_that_would_tell_nobody_are_refused() {
    let sink = |more| format!("[[sink]]\nname = 's'\nurl = 'http://127.0.0.1:1'\n{more}");
    for (settings, cause) in [
        ("team.a.sinks = ['typo']".to_owned(), "team a: no [[sink]] is named \"typo\""),
        (format!("team.a.sinks = ['s']\n{}", sink("kind = 'slack'\nsend = 'events'")), "sends events"),
        ("team.a.mention = '@finance'".to_owned(), "mention must be the id"),
        ("team.a.mention = 'U1> <!channel'".to_owned(), "mention must be the id"),
        ("team.'a, b' = {}".to_owned(), "team name"),
        (sink("kind = 'email'\nfrom = 'a@example.com'"), "needs from and to"),
        (sink("kind = 'email'\nfrom = 'a@example.com'\nto = 'b'"), "not a mail address"),
        (sink("kind = 'slack'\ndigest = 'weekly'"), "digest"),
        (sink("kind = 'otlp'\ndigest = '0 9 * * 1'"), "digest is for"),
        ("resource.job.ping_url = 'http://127.0.0.1:1'".to_owned(), "belong in [monitor]"),
    ] {
        let error = settings.parse::<Settings>().unwrap_err();
        assert!(error.message().contains(cause), "{settings}: {error}");
    }
}

/// Each team's webhook shows which incidents it has heard of. Its pager must be open for just those that are its own.
async fn check_random_history(seed: u64) {
    let (mut rng, ids) = (StdRng::seed_from_u64(seed), ["a", "b", "c", "d", "e", "f"]);
    let team_of = |id: &str| ["x", "y", "z"][ids.iter().position(|other| *other == id).unwrap() % 3];
    let mut settings = "monitor.every = '0s'\n".to_owned();
    for id in ids {
        let (owner, after) = (team_of(id), ids.choose(&mut rng).unwrap());
        settings += &format!("resource.'job/{id}' = {{ owner = '{owner}', after = ['job/{after}'] }}\n");
    }
    for team in ["x", "y", "z"] {
        settings += &format!("team.{team}.sinks = ['{team}-webhook', '{team}-pager']\n");
    }
    let sinks = ["x-webhook", "x-pager", "y-webhook", "y-pager", "z-webhook", "z-pager"];
    let (mut company, mut now) = (Company::new(&settings, &sinks.map(|name| (name, ""))).await, 0);
    for _ in 0..10 {
        // Over two hours apart, so that nothing is held back for flapping.
        now += rng.random_range(121..600);
        let mut events = Vec::new();
        for id in ids.choose_multiple(&mut rng, 2) {
            let error = ["no route", "disk full", "exited with code 1"].choose(&mut rng).unwrap();
            events.push(if rng.random_bool(0.4) { completed(id, now) } else { failed(id, now, error) });
        }
        company.at(now, events).await;

        let log = company.log();
        let in_trouble = rows(&log, "SELECT resource_id, incident_id FROM incident_resources WHERE in_trouble").await;
        let open = rows(&log, "SELECT team, incident_id FROM incidents WHERE resolved_at IS NULL ORDER BY 2").await;
        for team in ["x", "y", "z"] {
            let mut heard = std::collections::BTreeSet::new();
            for event in company.sink(&format!("{team}-webhook")).bodies() {
                let id = event["attributes"]["incident_id"].as_str().unwrap().to_owned();
                if event["event_type"] == "incident.resolved" {
                    assert!(heard.remove(&id), "seed {seed}: {team} heard only the end of {id}");
                } else {
                    heard.insert(id);
                }
            }
            for (resource, id) in in_trouble.iter().filter_map(|row| row.split_once('|')) {
                assert!(team_of(resource) != team || heard.contains(id), "seed {seed} at {now}: {resource}");
            }
            assert!(heard.iter().all(|id| open.iter().any(|row| row.ends_with(id))), "seed {seed} at {now}");
            let own = open.iter().filter_map(|row| row.split_once('|')).filter(|(teams, _)| teams.contains(team));
            let pages = company.sink(&format!("{team}-pager")).open_pages();
            assert_eq!(pages, Vec::from_iter(own.map(|(_, id)| id)), "seed {seed} at {now}: {team}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_team_hears_whole_stories_of_all_its_trouble_and_is_paged_only_for_its_own() {
    let seeds = std::env::var("RUNLOG_TEST_PROMISES").map_or(4, |count| count.parse().unwrap());
    let checks = stream::iter(0..seeds).map(|seed| tokio::spawn(check_random_history(seed))).buffer_unordered(4);
    assert_eq!(checks.filter(|checked| std::future::ready(checked.is_err())).count().await, 0, "histories failed");
}
