//! Health follows the newest period.

use rand::prelude::*;

use crate::pager::*;

#[tokio::test]
async fn a_backfill_changes_no_health_and_one_that_fails_is_told_once_as_a_warning() {
    let mut pager = Pager::new("resource.'job/a'.remind_every = '0s'");
    assert_eq!(
        pager.at(1, [for_day(failed("a", 0, "no route"), 0), for_day(completed("b", 0), 0)]).await,
        ["opened a"]
    );
    assert_eq!(
        pager.at(6, [for_day(completed("a", 5), -30), for_day(failed("b", 5, "no file"), -30)]).await,
        ["opened b"]
    );
    assert_eq!([pager.health("a").await, pager.health("b").await], ["failing", "healthy"]);
    assert_eq!(pager.rows("SELECT severity, cause FROM incidents WHERE resource_id = 'b'").await, ["warning|no file"]);
    assert_eq!(pager.at(9, [for_day(failed("b", 8, "no file"), -29)]).await, NOTHING);
    assert_eq!((pager.wait_until(2 * DAY).await.len(), pager.open().await), (0, vec!["a|failing".to_owned()]));
    assert_eq!(pager.at(2 * DAY + 1, [for_day(completed("a", 2 * DAY), 0)]).await, ["resolved a"]);
}

#[tokio::test]
async fn a_period_in_the_future_is_never_the_newest() {
    let mut pager = Pager::new("");
    pager.at(1, [for_day(completed("a", 0), 0), for_day(completed("a", 1), 9000)]).await;
    assert_eq!(pager.at(DAY, [for_day(failed("a", DAY, "x"), 1)]).await, ["opened a"]);
    assert_eq!(pager.at(DAY + 1, [for_day(completed("a", DAY + 1), 9001)]).await, NOTHING);
    // A forecast always works ahead.
    assert_eq!(
        pager.at(DAY + 2, [for_day(completed("ahead", 0), 7), for_day(failed("ahead", DAY, "y"), 8)]).await,
        ["opened ahead"]
    );
}

#[tokio::test]
async fn a_scheduled_run_always_counts_and_a_backfill_teaches_nothing() {
    let mut pager = Pager::new("");
    let [newest, catching_up] = [0, -9].map(|day| DagRun::new("d", day));
    assert_eq!(
        pager.at(2, [newest.task("COMPLETE", 0, "a", 1), catching_up.task("FAIL", 1, "a", 1)]).await,
        ["opened n/d.a"]
    );

    let daily = (-30..0).map(|day| for_day(completed("b", day * DAY + 9), day).metric("rows", 9000));
    assert_eq!(pager.at(3, daily).await, NOTHING);
    assert_eq!(pager.at(10, [for_day(completed("b", 9), -200).metric("rows", 3)]).await, NOTHING);
    assert_eq!(pager.wait_until(4 * 60).await, ["opened b"]);
}

#[tokio::test]
async fn which_runs_are_backfills_does_not_depend_on_the_order_of_loading() {
    for seed in 0..4 {
        let (mut rng, mut pager) = (StdRng::seed_from_u64(seed), Pager::new(""));
        let runs: Vec<(i64, i64)> = (0..40).map(|day| (day, day - *[0, 0, 1, 20].choose(&mut rng).unwrap())).collect();
        let is_backfill = |(day, period): &(i64, i64)| runs.iter().any(|other| other.0 < *day && other.1 > *period);
        let mut events = Vec::from_iter(runs.iter().map(|(day, period)| for_day(completed("a", day * DAY), *period)));
        events.shuffle(&mut rng);
        for (now, some) in (40 * DAY..).zip(events.chunks(7)) {
            pager.at(now, some).await;
        }
        let expected = Vec::from_iter(runs.iter().map(|run| is_backfill(run).to_string()));
        assert_eq!(pager.rows("SELECT backfill FROM runs ORDER BY ended_at").await, expected, "seed {seed}");
        pager.verify(seed).await;
    }
}

#[tokio::test]
async fn a_period_that_is_hours_ahead_hides_no_failure() {
    let for_minute = |event: runlog::Event, at| event.attribute("period_start", minute(at).to_rfc3339());
    let mut pager = Pager::new("");
    pager.at(331, [for_minute(completed("a", 310), 300), for_minute(completed("a", 330), 1020)]).await;
    pager.at(371, [for_minute(failed("a", 370, "no route"), 360)]).await;
    assert_eq!(pager.open().await, ["a|failing"]);
}
