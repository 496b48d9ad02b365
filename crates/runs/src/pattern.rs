//! Finding the resources that someone means.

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

/// Those whose `TYPE/ID` or `TYPE/NAME` matches, where `*` is any text and `?` any character. Without those, the one
/// resource that has this text as its `TYPE/NAME`, id or name. It is an error if there is none.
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

/// The other resource that has run and whose `TYPE/ID`, id or name is the fewest slips of typing from this text.
pub(crate) fn nearest(typed: &str, summaries: &BTreeMap<ResourceKey, Summary>) -> Option<Resource> {
    let typed_lower = typed.to_lowercase();
    let most_slips = (typed.chars().count() / 4).min(3);
    let slips = |text: &str| {
        let is_as_long = text.len().abs_diff(typed.len()) <= 4 * most_slips;
        is_as_long.then(|| strsim::osa_distance(&typed_lower, &text.to_lowercase()))
    };
    let candidates =
        summaries.iter().filter(|(_, summary)| summary.last_run_at().is_some()).filter_map(|(key, summary)| {
            let resource = key.resource().filter(|resource| resource.to_string() != typed)?;
            let spellings = [Some(&*resource.to_string()), Some(&resource.id), summary.name()].map(|text| slips(text?));
            Some((spellings.into_iter().flatten().min().filter(|slips| *slips <= most_slips)?, resource))
        });
    candidates.min().map(|(_, resource)| resource)
}
