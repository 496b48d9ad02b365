//! What the manual prints must work.

use crate::cli::Shell;
use crate::support::{in_project, outside_data};

fn blocks(text: &str, language: &str) -> Vec<String> {
    text.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

fn page(name: &str) -> String {
    std::fs::read_to_string(in_project("docs").join(name)).unwrap()
}

#[test]
fn the_demo_fills_every_view_and_answers_every_cookbook_question() {
    let shell = Shell::new();
    assert!(shell.ok(&["demo"]).contains("The OAuth token was revoked"));
    assert_eq!(shell.sql("SELECT DISTINCT source FROM runs ORDER BY 1"), "bobsled\ndbt\nfivetran\nopenlineage\nrunlog");
    for view in shell
        .sql("SELECT table_schema || '.' || table_name FROM information_schema.tables WHERE table_type = 'VIEW'")
        .lines()
    {
        assert_eq!(shell.sql(&format!("SELECT count(*) > 0 FROM {view}")), "true", "{view}");
    }
    let questions = blocks(&page("cookbook.md"), "sql");
    assert!(questions.len() >= 15);
    for sql in questions {
        assert!(!shell.sql(&sql).is_empty(), "{sql}");
    }
}

#[test]
#[ignore = "needs RUNLOG_TEST_DATA"]
fn public_queries_from_zeotaps_page_run_on_the_demo() {
    let shell = Shell::new();
    shell.ok(&["demo"]);
    let zeotap = std::fs::read_to_string(outside_data("reference/zeotap-in-warehouse-log.txt")).unwrap();
    let printed: Vec<_> = zeotap
        .match_indices("SELECT ")
        .map(|(start, _)| zeotap[start..].split_inclusive(';').next().unwrap())
        .collect();
    assert_eq!(printed.len(), 2);
    printed.iter().for_each(|sql| assert!(!shell.sql(sql).is_empty(), "{sql}"));
}

#[test]
fn every_example_of_settings_is_accepted() {
    let pages = crate::support::files_under(&in_project("docs"))
        .into_iter()
        .filter_map(|path| std::fs::read_to_string(path).ok());
    let examples: Vec<String> = pages.flat_map(|page| blocks(&page, "toml")).collect();
    assert!(examples.len() >= 4);
    examples.iter().for_each(|example| {
        drop(example.parse::<runlog::Settings>().unwrap_or_else(|error| panic!("{example}: {error}")))
    });
}
