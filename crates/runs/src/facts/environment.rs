//! The names of environments.

use runlog_core::json::{JsonKind, Value};

/// The attribute that names an event's environment, and the column that holds it in the derived tables.
pub(crate) const KEY: &str = runlog_core::event::ENVIRONMENT;

/// The usual names for development, CI, test and staging.
const NOT_LIVE: [&str; 14] = [
    "dev",
    "development",
    "local",
    "sandbox",
    "ci",
    "test",
    "testing",
    "qa",
    "stage",
    "staging",
    "stg",
    "uat",
    "preprod",
    "nonprod",
];

/// The one spelling of an environment. `None` for production.
pub fn named(name: &str) -> Option<String> {
    Some(name.trim().to_lowercase()).filter(|name| !matches!(name.as_str(), "" | "prod" | "production"))
}

/// The name in an event's attributes, as it was given.
pub fn in_attributes(attributes: &str) -> Option<String> {
    // Few events have the key, and a search is much quicker than parsing.
    attributes.contains("\"environment\"").then_some(())?;
    let name = Value::parse(attributes).ok()?.get(KEY).filter(|name| name.kind() == JsonKind::String)?.text();
    (!name.trim().is_empty()).then(|| name.into_owned())
}

/// Whether the name has a word such as `dev` or `ci`, as `ci_pr_42` has, and no word for production.
pub(crate) fn is_ignored_by_default(name: &str) -> bool {
    let words = || name.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
    words().any(|word| NOT_LIVE.contains(&word)) && words().all(|word| named(word).is_some())
}
