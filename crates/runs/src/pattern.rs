//! Resolving a name or a pattern that a user typed to resources.

use std::collections::BTreeMap;

use itertools::Itertools;
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::event::Resource;
use runlog_core::text::excerpt;
use wildmatch::WildMatch;

use crate::declared::{Declarations, has_wildcards};
use crate::facts::key::ResourceKey;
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
    for (key, summary) in summaries.iter().filter(|(_, summary)| summary.latest.incident.is_none()) {
        let is_there = destination.is_none() || key.destination.as_deref() == destination;
        if is_there && (summary.is_watched() || !has_wildcards(pattern)) {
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
            Err(match nearest(pattern, summaries) {
                Some(near) => error.with_hint(format!("did you mean {near}?")),
                None => error.with_hint("`runlog status` lists them as TYPE/ID; quote a pattern, as in 'cron/*'"),
            })
        }
        1 => Ok(by_name),
        _ => Err(Error::input(format!("{} could be {}", excerpt(pattern), meant.iter().take(5).join(" or ")))),
    }
}

/// A suggestion for a mistyped name: of the other resources that have run, the one whose `TYPE/ID`, id or name has the
/// smallest edit distance from `typed`. `None` if none is close.
pub(crate) fn nearest(typed: &str, summaries: &BTreeMap<ResourceKey, Summary>) -> Option<Resource> {
    let typed_lower = typed.to_lowercase();
    let max_edits = (typed.chars().count() / 4).min(3);
    let edits = |text: &str| {
        let is_as_long = text.len().abs_diff(typed.len()) <= 4 * max_edits;
        is_as_long.then(|| strsim::osa_distance(&typed_lower, &text.to_lowercase()))
    };
    let candidates =
        summaries.iter().filter(|(_, summary)| summary.last_run_at().is_some()).filter_map(|(key, summary)| {
            let resource = key.resource().filter(|resource| resource.to_string() != typed)?;
            let spellings = [Some(&*resource.to_string()), Some(&resource.id), summary.name()].map(|text| edits(text?));
            Some((spellings.into_iter().flatten().min().filter(|edits| *edits <= max_edits)?, resource))
        });
    candidates.min().map(|(_, resource)| resource)
}
