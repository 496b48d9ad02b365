//! The datasets that one event's resource reads and writes, and the jobs that it depends on.

use runlog_core::json::{JsonKind, Value};

use super::details::{Timetable, is_pulled, text};
use crate::pulls::{PULLED_BY, TASK_OF};

#[derive(Debug, Default)]
pub(crate) struct Dependencies {
    /// Datasets, spelled as [`dataset`] spells them.
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    /// The ids of the jobs that run before this job. `None` if the event does not list them.
    pub after: Option<Vec<String>>,
    /// The id of the job that this job is a task of.
    pub parent: Option<String>,
    /// Whether the job tests the datasets that it reads.
    pub is_test: bool,
    /// `None` unless the job is a whole workflow of a scheduler.
    pub timetable: Option<Timetable>,
    /// The name of the pull that fetched the event.
    pub pulled_by: Option<String>,
}

impl Dependencies {
    /// Reads the attributes `reads` and `writes`, which any job may send, and those that a pull adds.
    pub(crate) fn from_attributes(attributes: Option<&str>) -> Self {
        // Few events have any of them, and a search is much quicker than parsing.
        let may_have_keys = |text: &&str| text.contains("\"reads\"") || text.contains("\"writes\"") || is_pulled(text);
        let payload = attributes.filter(may_have_keys).and_then(|text| Value::parse(text).ok());
        let Some(payload) = payload else { return Self::default() };
        let datasets = |key| payload.get(key).map(names).unwrap_or_default().iter().map(|name| dataset(name)).collect();
        let pulled_by = payload.get(PULLED_BY).and_then(text).map(String::from);
        let of_pull = |key| payload.get(key).filter(|_| pulled_by.is_some());
        Self {
            reads: datasets("reads"),
            writes: datasets("writes"),
            parent: of_pull(TASK_OF).and_then(text).map(String::from),
            timetable: of_pull("schedule").and_then(|schedule| serde_json::from_str(&schedule.json()).ok()),
            pulled_by,
            ..Self::default()
        }
    }
}

/// The names in a JSON array or string. A string holds comma-separated names, or a list as Python prints it.
pub(crate) fn names(list: Value<'_>) -> Vec<String> {
    if list.kind() == JsonKind::Array {
        return list.items().into_iter().filter_map(Value::non_null).map(|name| name.text().into_owned()).collect();
    }
    let listed = list.text();
    let names = listed.split(',').map(|name| name.trim_matches([' ', '[', ']', '\'']));
    names.filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

/// The one spelling of a dataset. A table loses its quotes and capitals. A path loses the partitions at its end, such as
/// `day=2026-01-01`, and Hadoop's names for S3.
pub(crate) fn dataset(name: &str) -> String {
    if name.contains('/') {
        let mut path = name.trim().trim_end_matches('/');
        while let Some((folder, last)) = path.rsplit_once('/')
            && is_partition(last)
            && !folder.is_empty()
        {
            path = folder;
        }
        return match path.split_once("://") {
            Some(("s3a" | "s3n", rest)) => format!("s3://{rest}"),
            _ => path.to_owned(),
        };
    }
    name.trim().replace(['"', '`', '[', ']'], "").to_lowercase()
}

/// Whether a part of a path is `KEY=VALUE` with a date or a number for its value. Others, such as `table=orders`, may
/// tell datasets apart.
fn is_partition(part: &str) -> bool {
    let Some((key, value)) = part.split_once('=') else { return false };
    key.chars().all(|c| c.is_alphanumeric() || c == '_') && value.starts_with(|c: char| c.is_ascii_digit())
}
