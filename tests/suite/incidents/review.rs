//! The report, and its digest.

use runlog::{Input, ReportOptions, Usage};

use super::company::*;
use super::*;

const DAY: i64 = 1440;

/// Two weeks. In the second, `load` breaks twice, `model` takes three times as long, and `board` costs twice as much.
async fn two_weeks(company: &mut Company) {
    let run = |id: &str, day: i64| completed(id, day * DAY + 300).run_id(format!("{id}-{day}"));
    for day in 0..14 {
        let times = 1 + i64::from(day >= 7);
        let mut events = vec![
            run("model", day).metric("duration_ms", 60_000 * (2 * times - 1)),
            run("board", day).metric("cost", 5 * times),
        ];
        events.push(
            run("board", day)
                .run_id(format!("dev-{day}"))
                .attribute("environment", "dev")
                .metric("duration_ms", 900_000 * times)
                .metric("cost", day),
        );
        if let 8 | 10 = day {
            company
                .at(day * DAY + 61, [failed("load", day * DAY + 60, "<b>no route</b> to postgres://app:hunter2@db")])
                .await;
        }
        if day == 8 {
            company.move_to(day * DAY + 80);
            company.log().acknowledge(&company.open_incident().await, "on-call", None).await.unwrap();
        }
        company.at(day * DAY + 301, events.into_iter().chain([run("load", day)])).await;
    }
    company.at(14 * DAY, [failed("stray", 14 * DAY - 30, "disk full")]).await;
}

/// Each line without its padding.
fn lines(text: &str) -> Vec<String> {
    text.lines()
        .map(|line| line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect::<Vec<_>>().join("|"))
        .collect()
}

#[tokio::test]
async fn the_report_says_what_broke_what_is_flaky_and_what_has_grown_by_team() {
    let mut company = Company::of_three_teams().await;
    company.settings.insert_str(0, "monitor.anomalies = false");
    two_weeks(&mut company).await;
    let log = company.log();
    for (month, keys) in [(-28, "a\nb"), (0, "a\nb\nc\nd\ne")] {
        let usage = Usage::new("acme", "orders", "raw", "orders").at(minute((month + 9) * DAY));
        log.record_usage(&usage, Input::bytes(keys)).await.unwrap();
    }
    let options = ReportOptions::default().until(minute(14 * DAY));
    let report = log.report(&options).await.unwrap();
    let text = lines(&report.to_string());
    for expected in [
        "3 incidents, 1 still open. 1 taken, after a median of 20m. Recovery took a median of 4h. 3 of 24 runs failed.",
        "ingest|2|0|1|20m|4h|2 of 9",
        "no team|1|1|0|–|–|1 of 1",
        "finance|0|0|0|–|–|0 of 7",
        "job/stray|no team|Sat 14 Mar 23:30 UTC|–|open for 30m",
        "job/load|ingest|Mon 9 Mar 01:00 UTC|20m|recovered in 4h",
        "job/load|ingest|2|2 of 9",
        "job/model|finance|1m|3m|×3.0",
        "job/board|sales|cost 35.00|cost 70.00|×2.0",
        "sync/orders in acme|no team|2 paid rows|5 paid rows|×2.5",
    ] {
        assert!(text.iter().any(|line| line == expected), "{expected} is not in {text:#?}");
    }
    assert!(!report.to_string().contains("dev"));
    let html = report.html();
    assert!(
        html.contains("&lt;b&gt;no route")
            && !html.contains("hunter2")
            && !html.contains("<script")
            && !html.contains("src=")
    );

    let of_finance = log.report(&options.clone().team("finance")).await.unwrap().to_string();
    assert!(
        of_finance.contains("No incidents. 0 of 7 runs failed.") && !of_finance.contains("job/load"),
        "{of_finance}"
    );
    let of_acme = log.report(&options.clone().destination("acme")).await.unwrap().to_string();
    assert!(of_acme.contains("sync/orders") && !of_acme.contains("job/"), "{of_acme}");
    assert!(log.report(&options.team("typo")).await.unwrap_err().hint().unwrap().contains("finance, ingest, sales"));
}

#[tokio::test]
async fn a_digest_is_sent_once_on_its_schedule_and_covers_what_a_dead_sink_missed() {
    let settings = "monitor.time_zone = 'Europe/Berlin'\nmonitor.every = '0s'\nteam.ingest.sinks = ['chat']\nresource.'job/a'.owner = 'ingest'";
    let mut company = Company::new(settings, &[("chat", "digest = '0 9 * * 1'\nsend = 'digest'")]).await;
    let monday = DAY + 8 * 60;
    assert_eq!(company.at(1, [failed("a", 0, "no route"), failed("b", 0, "disk full")]).await, NOTHING);
    assert_eq!(company.at(monday - 1, []).await, NOTHING);
    assert_eq!(
        company.at(monday + 300, []).await,
        ["chat: Pipelines of ingest, Mon 23 Feb 09:00 CET to Mon 2 Mar 09:00 CET"]
    );
    let sent = company.sink("chat").bodies()[0].to_string();
    assert!(sent.contains("no route") && !sent.contains("disk full"), "{sent}");
    assert_eq!(company.at(monday + 301, []).await, NOTHING);

    company.sink("chat").answer_with(404);
    assert_eq!(company.at(monday + 7 * DAY, []).await, NOTHING);
    company.sink("chat").answer_with(200);
    assert_eq!(
        company.at(monday + 15 * DAY, []).await,
        ["chat: Pipelines of ingest, Mon 2 Mar 09:00 CET to Mon 16 Mar 09:00 CET"]
    );
}
