//! `check`, the gate for a pipeline, and `why` of what is well itself.

use std::time::Duration;

use runlog::{CheckOptions, ErrorKind};
use serde_json::json;

use crate::cli::Shell;
use crate::pager::*;

const ORDERS: &str = "model.shop.orders";
const REVENUE: &str = "model.shop.revenue";
const OTHER: &str = "model.shop.other";
const TEST: &str = "test.shop.unique_orders_id.0a1b";

async fn shop(test: &str) -> Pager {
    let nodes: [(&str, &[&str], _); 4] = [
        (ORDERS, &[], json!({})),
        (REVENUE, &[ORDERS], json!({})),
        (OTHER, &[], json!({})),
        (TEST, &[ORDERS], json!({})),
    ];
    let results =
        [(ORDERS, "success", ""), (REVENUE, "success", ""), (OTHER, "success", ""), (TEST, test, "Got 7 results")];
    let mut pager = Pager::new("");
    pager.at(2, [manifest(0, "analytics", &nodes), build(2, "analytics", None, &results)]).await;
    pager
}

async fn problems(pager: &Pager, name: &str, options: &CheckOptions) -> Vec<String> {
    let checked = pager.log.check(&[name], options).await.unwrap();
    assert_eq!(checked.ok, checked.problems.is_empty());
    checked.problems.iter().map(|problem| format!("{} {}", problem.resource, problem.state)).collect()
}

#[tokio::test]
async fn a_table_is_well_only_if_all_upstream_of_it_and_their_tests_are() {
    let (pager, options) = (shop("fail").await, CheckOptions::default());
    for name in ["revenue", "analytics.revenue", "WH.\"Analytics\".REVENUE", "model/model.shop.revenue"] {
        assert_eq!(problems(&pager, name, &options).await, [format!("test/{TEST} failing")], "{name}");
        let why = pager.log.why(name, None).await.unwrap()[0].to_string();
        assert!(why.contains("is in doubt") && why.contains("7 results") && !why.contains("no trouble"), "{why}");
    }
    assert_eq!(problems(&pager, "other", &options).await, NOTHING);
    assert_eq!(problems(&shop("warn").await, "revenue", &options).await, NOTHING);
    assert_eq!(pager.log.check(&["other", "marts.revenue"], &options).await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn a_success_must_be_recent_enough_and_in_the_environment_that_is_asked_for() {
    let pager = shop("pass").await;
    pager.move_to(62);
    let within = |minutes| CheckOptions::default().max_age(Duration::from_mins(minutes));
    assert_eq!(problems(&pager, "revenue", &within(60)).await, NOTHING);
    assert_eq!(problems(&pager, "revenue", &within(59)).await, [format!("model/{REVENUE} too old")]);
    assert_eq!(
        problems(&pager, "revenue", &within(60).environment("dev")).await,
        [format!("model/{REVENUE} unproven")]
    );
}

#[test]
fn the_command_exits_0_or_3_and_1_for_a_name_that_it_does_not_know() {
    let shell = Shell::new();
    shell.ok(&[
        "emit",
        "run.failed",
        "--resource",
        "job/load",
        "--error",
        "no route",
        "--attribute",
        "writes=raw.orders",
    ]);
    shell.ok(&["emit", "run.completed", "--resource", "job/report", "--attribute", "reads=raw.orders"]);
    assert!(shell.run(&["check", "job/report"]).2.starts_with("warning: the monitor has never run"));
    shell.ok(&["monitor"]);
    assert_eq!(shell.run(&["check", "job/report"]), (3, "job/load is failing: no route\n".to_owned(), String::new()));
    let (code, json, _) = shell.run(&["check", "raw.orders", "--json"]);
    assert!(code == 3 && json.starts_with(r#"{"ok":false,"resources":["job/load"]"#), "{json}");
    shell.ok(&["emit", "run.completed", "--resource", "job/load"]);
    shell.ok(&["check", "job/report", "orders", "--max-age", "1h"]);
    assert_eq!(shell.run(&["check", "job/nothing"]).0, 1);
}
