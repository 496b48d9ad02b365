//! Resolving a name or a pattern that a user typed to resources.

use std::collections::BTreeMap;

use itertools::Itertools;
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::event::Resource;
use runlog_core::text::excerpt;
use wildmatch::WildMatch;

use crate::declared::{Declarations, has_wildcards};
use crate::facts::dependencies::dataset;
use crate::facts::key::{ResourceKey, ResourceRef};
use crate::health::lineage;
use crate::health::summary::Summary;

/// The resources whose `TYPE/ID` or `TYPE/NAME` matches `pattern`, where `*` is any text and `?` any character. A
/// pattern without wildcards may also be one resource's bare id or name. Fails if nothing matches, or if a name is
/// ambiguous.
pub(crate) fn find(
    pattern: &str,
    destination: Option<&str>,
    summaries: &BTreeMap<ResourceKey, Summary>,
    declarations: &Declarations,
) -> Result<Vec<ResourceKey>> {
    let mut known: Vec<(ResourceKey, Option<&str>)> = Vec::new();
    for (key, summary) in summaries.iter().filter(|(_, summary)| summary.incident.is_empty()) {
        if is_in(key, destination) && (summary.is_watched() || !has_wildcards(pattern)) {
            known.push((key.clone(), summary.name()));
        }
    }
    let declared = lineage::never_seen(summaries, declarations).into_iter();
    known.extend(declared.map(|key| (ResourceKey { destination: destination.map(str::to_owned), ..key }, None)));

    let glob = WildMatch::new(pattern);
    let (mut by_id, mut by_name) = (Vec::new(), Vec::new());
    for (key, name) in known {
        let Some(resource) = key.resource() else { continue };
        let is_named = |name| name == pattern || format!("{}/{name}", resource.kind) == pattern;
        let matches_name = |name| has_wildcards(pattern) && glob.matches(&format!("{}/{name}", resource.kind));
        if glob.matches(&resource.to_string()) || name.is_some_and(matches_name) {
            by_id.push(key);
        } else if resource.id == pattern || name.is_some_and(is_named) {
            by_name.push(key);
        }
    }
    if !by_id.is_empty() {
        return Ok(by_id);
    }
    let meant: Vec<_> = by_name.iter().filter_map(ResourceKey::resource).unique().collect();
    match meant.len() {
        0 => {
            let error = Error::new(ErrorKind::NotFound, format!("no resource matches {}", excerpt(pattern)));
            Err(match nearest(pattern, summaries.iter().filter(|(key, _)| is_in(key, destination))) {
                Some(near) => error.with_hint(format!("did you mean {near}?")),
                None => error.with_hint("`runlog status` lists them as TYPE/ID; quote a pattern, as in 'cron/*'"),
            })
        }
        1 => Ok(by_name),
        _ => Err(Error::input(format!("{} could be {}", excerpt(pattern), meant.iter().take(5).join(" or ")))),
    }
}

fn is_in(key: &ResourceKey, destination: Option<&str>) -> bool {
    destination.is_none() || key.destination.as_deref() == destination
}

/// Whether [`find`] may find a resource with this key and name.
pub(crate) fn may_match(pattern: &str) -> impl Fn(ResourceRef<'_>, &str) -> bool + Send + Sync {
    let glob = WildMatch::new(pattern);
    move |key, name| {
        let matches = |text: &str| text == pattern || glob.matches(&format!("{}/{text}", key.kind.unwrap_or_default()));
        key.id.is_some_and(matches) || (Some(name) != key.id && matches(name))
    }
}

/// Like [`find`], with the resources that write the table or path of that name. Its database and schema may be left
/// out, but a name with no schema is a table's only if it is no resource's.
pub(crate) fn find_or_table(
    name: &str,
    destination: Option<&str>,
    summaries: &BTreeMap<ResourceKey, Summary>,
    declarations: &Declarations,
) -> Result<Vec<ResourceKey>> {
    let named = find(name, destination, summaries, declarations);
    if !named.as_ref().map_or_else(|error| error.kind() == ErrorKind::NotFound, |_| name.contains('.')) {
        return named;
    }
    let wanted = dataset(name);
    let ends_with = |long: &str, short: &str| {
        long.strip_suffix(short).is_some_and(|start| start.is_empty() || start.ends_with('.'))
    };
    let is_wanted = |table: &String| {
        ends_with(table, &wanted) || (named.is_err() && table.contains('.') && ends_with(&wanted, table))
    };
    let (mut writers, mut tables) = (Vec::new(), Vec::new());
    for (key, summary) in summaries.iter().filter(|(key, _)| is_in(key, destination)) {
        let described = summary.latest.description.as_ref().and_then(|it| it.value.relation.as_deref()).map(dataset);
        if let Some(table) = summary.links.writes.keys().cloned().chain(described).find(is_wanted) {
            writers.push(key.clone());
            tables.extend(key.environment.is_none().then_some(table));
        }
    }
    if !wanted.contains('.') && !tables.iter().map(|table| lineage::without_database(table)).all_equal() {
        return Err(Error::input(format!(
            "{} could be {}",
            excerpt(name),
            tables.iter().unique().take(5).join(" or ")
        )));
    }
    if writers.is_empty() { named } else { Ok(named.into_iter().flatten().chain(writers).unique().collect()) }
}

/// A suggestion for a mistyped name: of the other resources that have run, the one whose `TYPE/ID`, id or name has the
/// smallest edit distance from `typed`. `None` if none is close.
pub(crate) fn nearest<'a>(
    typed: &str,
    summaries: impl IntoIterator<Item = (&'a ResourceKey, &'a Summary)>,
) -> Option<Resource> {
    let typed_lower = typed.to_lowercase();
    let max_edits = (typed.chars().count() / 4).min(3);
    let edits = |text: &str| {
        let is_as_long = text.len().abs_diff(typed.len()) <= 4 * max_edits;
        is_as_long.then(|| strsim::osa_distance(&typed_lower, &text.to_lowercase()))
    };
    let candidates =
        summaries.into_iter().filter(|(_, summary)| summary.last_run_at().is_some()).filter_map(|(key, summary)| {
            let resource = key.resource().filter(|resource| resource.to_string() != typed)?;
            let spellings = [Some(&*resource.to_string()), Some(&resource.id), summary.name()].map(|text| edits(text?));
            Some((spellings.into_iter().flatten().min().filter(|edits| *edits <= max_edits)?, resource))
        });
    candidates.min().map(|(_, resource)| resource)
}
