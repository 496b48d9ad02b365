//! `ready_by`. Minute 0 is midnight on a Sunday.

use crate::pager::*;

const AT_SEVEN: &str = "[resource.'job/a']\nready_by = '0 7 * * *'\n";

fn at(day: i64, hour: i64) -> i64 {
    day * DAY + hour * 60
}

#[tokio::test]
async fn each_deadline_needs_a_success_of_its_own() {
    // When the job usually succeeds, its one success after it has missed day 1, and whether day 2 is then missed too.
    for (usual, success, is_late_again) in [
        (at(0, 6), at(1, 9), true),
        (at(0, 6), at(1, 21), true),
        (at(0, 6), at(2, 6), false),
        (at(-1, 18), at(1, 18), false),
    ] {
        let mut pager = Pager::new(AT_SEVEN);
        assert_eq!(pager.at(at(1, 7) - 1, [usual - DAY, usual].map(|at| completed("a", at))).await, NOTHING);
        assert_eq!(pager.wait_until(at(1, 7)).await, ["opened a"]);
        assert_eq!((pager.health("a").await, pager.open().await), ("stale".to_owned(), vec!["a|late".to_owned()]));
        assert_eq!(pager.wait_until(at(1, 8)).await, NOTHING);
        assert_eq!(pager.at(success, [completed("a", success)]).await, ["resolved a"]);
        assert_eq!(pager.wait_until(at(2, 7)).await, Vec::from_iter(is_late_again.then_some("opened a")), "{success}");
    }
}

#[tokio::test]
async fn a_deadline_follows_its_zone_weekdays_and_holidays() {
    let mut pager = Pager::new(
        "[resource.'job/a']\nready_by = '0 7 * * 1-5'\ntime_zone = 'Europe/Berlin'\nholidays = [2026-03-02]",
    );
    assert_eq!(pager.at(at(2, 6) - 1, [completed("a", at(-2, 5))]).await, NOTHING);
    assert_eq!(pager.wait_until(at(2, 6)).await, ["opened a"]);
    let cause = "was not ready by Tue 3 Mar 07:00 CET; its last success was on Fri 27 Feb 06:00 CET";
    assert_eq!(pager.rows("SELECT severity, cause FROM incidents").await, [format!("critical|{cause}")]);
}

#[tokio::test]
async fn the_cause_is_what_it_waits_on_and_not_what_runs_more_seldom() {
    let settings =
        format!("{AT_SEVEN}after = ['job/load', 'job/weekly']\n[resource.'job/load']\nafter = ['job/extract']");
    for (today, root) in [
        (vec![], "extract"),
        (vec![completed("extract", at(1, 4)), job("run.started", "load", at(1, 5)).run_id("1")], "load"),
        (vec![completed("extract", at(1, 4)), completed("load", at(1, 5))], "a"),
        (vec![failed("extract", at(1, 4), "no route")], "extract"),
    ] {
        let mut pager = Pager::new(&settings);
        let yesterday = [("weekly", at(-4, 0)), ("extract", at(0, 4)), ("load", at(0, 5)), ("a", at(0, 6))];
        let events = yesterday.into_iter().map(|(id, at)| completed(id, at)).chain(today);
        assert_eq!(pager.at(at(1, 7), events).await, [format!("opened {root}")]);
        let upstream = [completed("extract", at(1, 8)), completed("load", at(1, 8)).run_id("1")];
        assert_eq!(pager.at(at(1, 8), upstream).await, NOTHING);
        assert_eq!(pager.at(at(1, 9), [completed("a", at(1, 9))]).await, [format!("resolved {root}")]);
    }
}

#[tokio::test]
async fn a_job_that_has_never_run_misses_its_deadline_too() {
    assert_eq!(Pager::new(AT_SEVEN).at(at(0, 7), [completed("other", 0)]).await, ["opened a"]);
}
