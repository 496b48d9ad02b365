//! dbt's OpenLineage integration, `dbt-ol`.

use runlog_core::json::Value;

/// Its `producer` is `https://github.com/OpenLineage/OpenLineage/tree/VERSION/integration/dbt`.
pub(super) fn is_producer(producer: &str) -> bool {
    producer.contains("/integration/dbt")
}

/// Whether the job is a test, or all the tests of a model.
pub(super) fn is_test(job: Value<'_>) -> bool {
    let kind = job.at(&["facets", "jobType", "jobType"]);
    kind.is_some_and(|kind| kind.is_text("TEST") || kind.is_text("UNIT_TEST"))
        || job.get("name").is_some_and(|name| name.text().ends_with(".test"))
}

/// A failed test has no error message, only the assertions that did not hold.
pub(super) fn failed_assertions(event: Value<'_>) -> Option<String> {
    let mut failed = Vec::new();
    for input in event.get("inputs")?.items() {
        let list = |facets| input.at(&[facets, "dataQualityAssertions", "assertions"]);
        let assertions = list("inputFacets").or_else(|| list("facets")).map(Value::items).unwrap_or_default();
        for assertion in
            assertions.iter().filter(|it| it.get("success").is_some_and(|success| success.raw() == "false"))
        {
            let column =
                assertion.get("column").and_then(Value::non_null).map(|name| format!(", column {}", name.text()));
            let (name, table) = (assertion.get("assertion")?.text(), input.get("name")?.text());
            failed.push(format!("{name} failed in {table}{}", column.unwrap_or_default()));
        }
    }
    (!failed.is_empty()).then(|| failed.join("; "))
}
