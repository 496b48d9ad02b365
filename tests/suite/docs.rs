//! What the manual prints must work.

use crate::cli::Shell;
use crate::support::{in_project, outside_data};

fn blocks(text: &str, language: &str) -> Vec<String> {
    text.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

fn page(name: &str) -> String {
    std::fs::read_to_string(in_project("docs").join(name)).unwrap()
}

/// Types each command of a page's `console` blocks and checks its output, where `...` is any text. Returns how many.
#[cfg(unix)]
fn follow(shell: &Shell, page: &str) -> usize {
    let transcript = format!("\n{}", blocks(page, "console").concat());
    let steps: Vec<&str> = transcript.split("\n$ ").skip(1).collect();
    for step in &steps {
        let (line, printed) = step.split_once('\n').unwrap_or((step, ""));
        let shown = shell.typed(line);
        let pattern = wildmatch::WildMatch::new(&printed.trim_end().replace("...", "*"));
        assert!(pattern.matches(shown.trim_end()), "{line}\n{shown}\nThe page has:\n{printed}");
    }
    steps.len()
}

#[test]
#[cfg(unix)]
fn the_tutorial_prints_what_it_says() {
    assert!(follow(&Shell::new(), &page("tutorial.md")) >= 20);
}

#[test]
#[cfg(unix)]
fn the_readme_explains_the_demos_incident() {
    let shell = Shell::new();
    shell.ok(&["demo"]);
    assert_eq!(follow(&shell, &page("../README.md")), 1);
}

#[test]
fn every_link_has_its_target_and_every_page_is_in_the_index() {
    let anchor = |heading: &str| {
        let is_kept = |letter: &char| letter.is_alphanumeric() || " -_".contains(*letter);
        heading
            .trim_start_matches(['#', ' '])
            .chars()
            .filter(is_kept)
            .collect::<String>()
            .to_lowercase()
            .replace(' ', "-")
    };
    let (index, mut pages) = (page("README.md"), crate::support::files_under(&in_project("docs")));
    pages.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.push(in_project("README.md"));
    for path in pages {
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(name == "README.md" || index.contains(&format!("]({name})")), "{name} is not in the index");
        let text = std::fs::read_to_string(&path).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{name}: {link}");
            if !section.is_empty() {
                let target = std::fs::read_to_string(target).unwrap();
                assert!(target.lines().any(|line| line.starts_with('#') && anchor(line) == section), "{name}: {link}");
            }
        }
    }
}

#[test]
fn the_demo_fills_every_view_and_answers_every_query_in_the_manual() {
    let shell = Shell::new();
    assert!(shell.ok(&["demo"]).contains("The OAuth token was revoked"));
    assert_eq!(shell.sql("SELECT DISTINCT source FROM runs ORDER BY 1"), "bobsled\ndbt\nfivetran\nopenlineage\nrunlog");
    for view in shell
        .sql("SELECT table_schema || '.' || table_name FROM information_schema.tables WHERE table_type = 'VIEW'")
        .lines()
    {
        let needs_rate_card = view.ends_with("computed_usage_cost") || view.ends_with("computed_credits_used");
        assert_eq!(shell.sql(&format!("SELECT count(*) = 0 FROM {view}")), needs_rate_card.to_string(), "{view}");
    }
    let questions =
        ["cookbook.md", "dbt.md", "airflow.md", "fivetran.md"].map(|name| blocks(&page(name), "sql")).concat();
    assert!(questions.len() >= 18);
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
