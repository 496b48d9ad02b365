//! Records the artifacts that a wrapped dbt command wrote, as events within the wrapper's run.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use runlog_core::append::as_own_lines;
use runlog_core::error::{Error, Result};
use runlog_core::event::{ENVIRONMENT, PARENT_RUN_ID, PERIOD_START};
use runlog_core::ingest::{Rules, Source, with_defaults};
use runlog_core::json::{Object, Value};
use runlog_core::task::blocking;

use super::masks::Masks;
use super::run::RecordedRun;

/// The manifest goes first, since it says whose each result is.
const NAMES: [&str; 4] = ["manifest.json", "run_results.json", "sources.json", "freshness.json"];
/// The members of a result that can quote a secret. The others are ids, which masking would break.
const FREE_TEXT: [&str; 4] = ["message", "error", "compiled_code", "adapter_response"];

/// A file's inode, size and time of last change.
type Version = (u64, u64, i64, i64);

/// The artifacts as they were before the command. One that fails early leaves those of an earlier invocation.
pub(super) struct Artifacts {
    before: Vec<(PathBuf, Option<Version>)>,
}

/// What the command wrote.
pub(super) struct Written {
    pub files: usize,
    /// Some of the relations that its manifest builds, which show its environment.
    pub builds: Option<serde_json::Value>,
}

impl Artifacts {
    pub(super) fn watch(folders: &[PathBuf]) -> Self {
        let paths = folders.iter().flat_map(|folder| NAMES.map(|name| folder.join(name)));
        Self { before: paths.map(|path| (path.clone(), version(&path))).collect() }
    }

    /// Queues the events of the files that have changed.
    pub(super) async fn record(self, run: &RecordedRun, warn: &(dyn Fn(&str) + Sync)) -> Written {
        let (mut written, mut builds) = (self.before, None);
        written.retain(|(path, before)| version(path).is_some_and(|now| Some(now) != *before));
        let rules = Arc::new(Rules {
            source: Some(Source::Dbt),
            destinations: run.template().destination().map(str::to_owned).into_iter().collect(),
            environment: run.template().attribute_text(ENVIRONMENT),
            ..Rules::default()
        });
        for (path, _) in &written {
            let (file, rules) = (path.clone(), rules.clone());
            match blocking(move || read(&file, rules)).await {
                Ok(lines) => {
                    builds = builds.or_else(|| builds_in(&lines));
                    // A description that named its run would differ, and be stored again, every time.
                    let lines = if path.ends_with(NAMES[0]) { lines } else { within(run, &lines) };
                    run.recorder().record_with(|pending| pending.extend(lines));
                }
                Err(error) => warn(&format!("an artifact of dbt is not recorded: {}", error.message())),
            }
        }
        Written { files: written.len(), builds }
    }
}

/// Every event of a manifest has the same.
fn builds_in(lines: &[u8]) -> Option<serde_json::Value> {
    let first = str::from_utf8(lines.split(|byte| *byte == b'\n').next()?).ok()?;
    let extra = Value::parse(first).ok()?.get("extra")?.text();
    serde_json::from_str(Value::parse(&extra).ok()?.get("builds")?.raw()).ok()
}

fn version(path: &Path) -> Option<Version> {
    path.metadata().ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

fn read(path: &Path, rules: Arc<Rules>) -> Result<Vec<u8>> {
    let name = path.display().to_string();
    let file = File::open(path).map_err(|error| Error::input(format!("{name}: {error}")))?;
    as_own_lines(&name, Box::new(file), rules)
}

/// Gives results the run as their parent, and its period, and masks their secrets.
fn within(run: &RecordedRun, lines: &[u8]) -> Vec<u8> {
    let (masks, period) = (run.recorder().masks(), run.template().attribute_text(PERIOD_START));
    let mut inherited = vec![(PARENT_RUN_ID, run.id())];
    inherited.extend(period.as_deref().map(|start| (PERIOD_START, start)));
    let mut results = String::new();
    for line in String::from_utf8_lossy(lines).lines() {
        let mut event = Object::default();
        // Each JSON column is a string that holds JSON.
        for (column, value) in Value::parse(line).expect("we wrote the line").members() {
            match &*column {
                "message" | "error_message" => event.push_text(&column, &masks.text(&value.text())),
                "extra" => event.push_text(&column, &masks.json(&value.text())),
                "attributes" => {
                    let attributes = with_defaults(Some(masked_result(masks, &value.text()).into()), &inherited);
                    event.push_text(&column, &attributes.unwrap_or_default());
                }
                _ => event.push(&column, value.raw()),
            }
        }
        results.extend([&event.finish().unwrap_or_default(), "\n"]);
    }
    results.into_bytes()
}

fn masked_result(masks: &Masks, json: &str) -> String {
    let mut result = Object::default();
    for (key, value) in Value::parse(json).map(Value::members).unwrap_or_default() {
        result.push(&key, &if FREE_TEXT.contains(&&*key) { masks.json(value.raw()) } else { value.raw().into() });
    }
    result.finish().map_or_else(|| "{}".to_owned(), String::from)
}
