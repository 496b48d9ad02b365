//! Why a resource is in trouble, and what waits on it.

use std::collections::HashMap;
use std::fmt;

use runlog_core::error::Result;
use runlog_core::event::Resource;
use runlog_core::text::printable;

use super::graph::Graph;
use super::origins::{chain, origins};
use super::trouble::{self, Troubles};
use super::{grouping, nesting};
use crate::alert::Alert;
use crate::facts::key::ResourceKey;
use crate::health::incident::TroubleKind;
use crate::health::summary::SortedSummaries;
use crate::pattern;
use crate::schedule::Zone;
use crate::storage::Runs;
use crate::storage::history::watched;

const WAITING_SHOWN: usize = 30;
const WELL: &str = "in no trouble";

/// What `Log::why` found. It prints as a few lines for people.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Explanation {
    /// The resource that is explained.
    pub resource: Resource,
    /// The tenant.
    pub destination: Option<String>,
    /// `None` is production.
    pub environment: Option<String>,
    /// The open incident that the resource is in, once a monitor has seen its trouble.
    pub incident_id: Option<String>,
    /// The resources from the root cause to this one. Empty if this one is not in trouble.
    pub chain: Vec<Resource>,
    /// Every resource that depends on this one, nearest first.
    pub waiting: Vec<Resource>,
    text: String,
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

pub async fn why(runs: &Runs, alerts: &[Alert], pattern: &str, destination: Option<&str>) -> Result<Vec<Explanation>> {
    let events = runs.events();
    let summaries =
        watched(runs.summaries(events.existing().await?, pattern::may_match(pattern)).await?, runs.declarations());
    let mut troubles = trouble::all(&summaries, alerts, runs.declarations(), events.now());
    nesting::link(&mut troubles, &summaries);
    let graph = Graph::new(&summaries, runs.declarations());
    let (groups, mut incidents) = (grouping::current(&summaries, &troubles, events.now()), HashMap::new());
    for group in &groups {
        let Some(incident) = group.stored() else { continue };
        incidents.extend(group.stored_in_trouble().map(|key| (key, (incident.incident_id.as_str(), &group.root))));
    }
    let origins = origins(&graph, &troubles);
    let explainer = Explainer { summaries: &summaries, troubles: &troubles, graph: &graph };
    let mut explanations = Vec::new();
    for key in pattern::find_or_table(pattern, destination, &summaries, runs.declarations())? {
        let origin = origins.get(&key).copied();
        explanations.extend(explainer.explain(&key, origin, incidents.get(&key).copied().filter(|_| origin.is_some())));
    }
    Ok(explanations)
}

struct Explainer<'a> {
    summaries: &'a SortedSummaries,
    troubles: &'a Troubles<'a>,
    graph: &'a Graph,
}

impl Explainer<'_> {
    fn explain(
        &self,
        key: &ResourceKey,
        origin: Option<&ResourceKey>,
        incident: Option<(&str, &ResourceKey)>,
    ) -> Option<Explanation> {
        let resource = key.resource()?;

        let root = incident.map(|(_, root)| root);
        // The incident's root may have recovered, or the monitor may not have seen a cause further upstream yet.
        let chains =
            [root, origin].into_iter().flatten().filter_map(|cause| chain(self.graph, self.troubles, cause, key));
        let chain = chains.max_by_key(Vec::len).unwrap_or(Vec::from_iter(origin.map(|_| key)));
        let waiting = self.graph.waiting_on(key);

        let part_of = incident.map(|(id, _)| format!(", in incident {id}")).unwrap_or_default();
        let mut doubts = if origin.is_none() {
            self.graph.with_inputs_and_tests(std::slice::from_ref(key)).split_off(1)
        } else {
            Vec::new()
        };
        doubts.retain(|other| {
            self.troubles.contains_key(other) || self.summaries.get(*other).is_some_and(|it| it.has_warned())
        });
        let state = if doubts.is_empty() { self.state(key) } else { "in doubt" };
        let mut lines = vec![format!("{resource}{} is {state}{part_of}", key.whereabouts())];
        if !doubts.is_empty() {
            lines.extend([String::new(), "Of its inputs and tests:".to_owned()]);
            lines.extend(doubts.iter().take(WAITING_SHOWN).flat_map(|key| self.describe(key, "  ")));
            lines.extend(more_than_shown(&doubts));
        }
        if let Some(root) = root.filter(|root| !chain.contains(root)) {
            lines.extend([String::new(), "It began together with:".to_owned()]);
            lines.extend(self.describe(root, "  "));
        }
        if !chain.is_empty() {
            lines.extend([String::new(), "From the cause:".to_owned()]);
            let mut is_below_trouble = false;
            for (position, link) in chain.iter().enumerate() {
                match is_below_trouble && self.state(link) == WELL {
                    true => lines.push(format!("  -> {}: in doubt", name(link))),
                    false => lines.extend(self.describe(link, if position == 0 { "  " } else { "  -> " })),
                }
                is_below_trouble |= self.troubles.contains_key(link);
            }
        }
        if !waiting.is_empty() {
            lines.extend([String::new(), "Waiting on it:".to_owned()]);
            let state = |other| match self.state(other) {
                WELL if origin.is_some() || !doubts.is_empty() => "in doubt",
                state => state,
            };
            lines.extend(waiting.iter().take(WAITING_SHOWN).map(|key| format!("  {}: {}", name(key), state(key))));
            lines.extend(more_than_shown(&waiting));
        }
        Some(Explanation {
            resource,
            destination: key.destination.clone(),
            environment: key.environment.clone(),
            incident_id: incident.map(|(id, _)| id.to_owned()),
            chain: chain.iter().filter_map(|key| key.resource()).collect(),
            waiting: waiting.iter().filter_map(|key| key.resource()).collect(),
            text: lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n"),
        })
    }

    fn state(&self, key: &ResourceKey) -> &'static str {
        match (self.troubles.get(key), self.summaries.get(key)) {
            (Some(trouble), _) if trouble.is_paused => "paused",
            (Some(trouble), _) => trouble.kind.in_words(),
            (None, Some(summary)) if summary.is_retired() => "retired",
            (None, Some(summary)) if summary.is_paused() => "paused",
            (None, Some(summary)) if summary.has_warned() => "warning",
            (None, Some(summary)) if summary.last_run_at().is_some() => WELL,
            (None, _) => "not known to have run",
        }
    }

    fn describe(&self, key: &ResourceKey, indent: &str) -> Vec<String> {
        let heading = format!("{indent}{}: {}", name(key), self.state(key));
        match self.troubles.get(key) {
            None => vec![heading],
            Some(trouble) if trouble.kind == TroubleKind::Blocked => vec![heading],
            Some(trouble) => {
                vec![format!("{heading} since {}", Zone::UTC.spell(trouble.began)), format!("       {}", trouble.cause)]
            }
        }
    }
}

fn more_than_shown(all: &[&ResourceKey]) -> Option<String> {
    all.len().checked_sub(WAITING_SHOWN + 1).map(|more| format!("  and {} more", more + 1))
}

fn name(key: &ResourceKey) -> String {
    key.resource().map(|resource| resource.to_string()).unwrap_or_default()
}
