//! The datasets that one event's resource reads and writes, and the jobs that it depends on.

use runlog_core::json::{JsonKind, Value};

use super::fact::Fact;

#[derive(Debug, Default)]
pub(crate) struct Dependencies {
    /// Datasets, spelled as [`dataset`] spells them.
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    /// The ids of the jobs that run before this job. `None` if the event does not list them.
    pub after: Option<Vec<String>>,
    /// The id of the job that this job is a task of.
    pub parent: Option<String>,
}

impl Dependencies {
    /// Reads the attributes `reads` and `writes`, which any job may send.
    pub(crate) fn from_attributes(fact: &Fact<'_>) -> Self {
        // Few events have either key, and a search is much quicker than parsing.
        let may_have_keys =
            fact.attributes.is_some_and(|text| text.contains("\"reads\"") || text.contains("\"writes\""));
        let Some(payload) = may_have_keys.then(|| fact.payload()).flatten() else { return Self::default() };
        let datasets = |key| payload.get(key).map(names).unwrap_or_default().iter().map(|name| dataset(name)).collect();
        Self { reads: datasets("reads"), writes: datasets("writes"), ..Self::default() }
    }
}

/// The names in a JSON array or string. A string holds comma-separated names, or a list as Python prints it.
pub(crate) fn names(list: Value<'_>) -> Vec<String> {
    if list.kind() == JsonKind::Array {
        return list.items().into_iter().filter_map(Value::non_null).map(|name| name.text().into_owned()).collect();
    }
    let text = list.text();
    let names = text.split(',').map(|name| name.trim_matches([' ', '[', ']', '\'']));
    names.filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

/// Normalises a dataset's name. A path loses only trailing slashes, and a table is unquoted and lowercased.
pub(crate) fn dataset(name: &str) -> String {
    if name.contains('/') {
        return name.trim().trim_end_matches('/').to_owned();
    }
    name.trim().replace(['"', '`', '[', ']'], "").to_lowercase()
}
