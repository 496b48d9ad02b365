//! Which of a folder's files are input, and what their paths say. The same rules hold for a prefix in a bucket.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::ingest::Source;

const DBT_ARTIFACTS: [&str; 4] = ["freshness", "manifest", "run_results", "sources"];

/// Whether to skip a name such as `.DS_Store` or `_SUCCESS`. A partition's name may start with `_`.
pub(super) fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

/// Refuses a name that belongs to a Delta Lake, Hudi or Iceberg table, whose folder also holds replaced files.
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

/// Keeps only the artifacts if the source is dbt and the folder is its target folder. `path` returns a file's path
/// within the folder, separated by `/`.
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

/// The path with its folder's links followed. The file itself need not exist.
pub(super) fn resolved(path: &Path) -> Result<PathBuf> {
    let resolve = || {
        let absolute = std::path::absolute(path)?;
        Ok(absolute.parent().unwrap_or(&absolute).canonicalize()?.join(absolute.file_name().unwrap_or_default()))
    };
    resolve().map_err(|error: std::io::Error| Error::input(error.to_string()))
}

pub(super) fn without_compression(name: &str) -> &str {
    [".gz", ".zst"].iter().find_map(|extension| name.strip_suffix(extension)).unwrap_or(name)
}

/// Whether rotation may have given the file `live` this name, such as `app.log.1` or `app.log-20260301.gz`.
pub(super) fn is_rotation_of(live: &str, name: &str) -> bool {
    let is_stamp = |rest: &str| !rest.is_empty() && rest.chars().all(|c| c.is_ascii_digit() || ".-_T".contains(c));
    without_compression(name).strip_prefix(live).is_some_and(is_stamp)
}

/// The fields from the `key=value` folders directly above a file, such as Hive's and Spark's `region=eu/`.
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
