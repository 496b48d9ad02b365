//! Which of a folder's files are input, and what their paths say. The same rules hold for a prefix in a bucket. No I/O.

use crate::error::{Error, Result};
use crate::ingest::Source;

const DBT_ARTIFACTS: [&str; 3] = ["manifest", "run_results", "sources"];

/// `.DS_Store`, `_SUCCESS` and their like. A partition's name may start with `_`.
pub(super) fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

/// Refuses a file or folder that shows a table whose log says which of its files count.
pub(super) fn refuse_table(name: &str, path: &str) -> Result<()> {
    let format = match name {
        "_delta_log" => "a Delta Lake",
        ".hoodie" => "a Hudi",
        _ if name.ends_with(".metadata.json") && path.contains("/metadata/") => "an Iceberg",
        _ => return Ok(()),
    };
    Err(Error::input(format!(
        "{path} belongs to {format} table, whose folder also holds files that have been replaced"
    ))
    .with_hint("export the table's rows; for a runlog store, append its parquet/observability_events"))
}

/// Picks among the files of one folder. `path` is within it, and separated by `/`.
pub(super) fn select<T>(mut files: Vec<T>, source: Option<Source>, path: impl Fn(&T) -> &str) -> Vec<T> {
    let is_target = |file: &T| DBT_ARTIFACTS.iter().any(|name| path(file).strip_suffix(".json") == Some(name));
    if source == Some(Source::Dbt) && files.iter().any(is_target) {
        files.retain(|file| is_dbt_artifact(path(file)));
    }
    files
}

fn is_dbt_artifact(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    DBT_ARTIFACTS.iter().any(|artifact| name.starts_with(artifact)) && name.contains(".json")
}

/// The fields that the folders just above a file are named for, as Hive and Spark write `region=eu/`.
pub(super) fn partition(path: &str) -> Vec<(String, String)> {
    let mut fields = Vec::new();
    for folder in path.rsplit(['/', std::path::MAIN_SEPARATOR]).skip(1).take_while(|folder| folder.contains('=')) {
        // Only `%` escapes anything here.
        let pair = folder.replace('+', "%2B").replace('&', "%26");
        fields.extend(url::form_urlencoded::parse(pair.as_bytes()).into_owned());
    }
    // Our own `event_date` comes from each event's time.
    fields.retain(|(key, value)| key != "event_date" && !matches!(&**value, "__HIVE_DEFAULT_PARTITION__" | "NULL"));
    fields
}
