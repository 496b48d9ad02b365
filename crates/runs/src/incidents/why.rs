//! Why a resource is in trouble, and what waits on it.

use std::collections::BTreeMap;
use std::fmt;

use runlog_core::error::Result;
use runlog_core::event::Resource;
use runlog_core::text::printable;

use super::graph::Graph;
use super::grouping::{self, key_of};
use super::trouble::{self, Troubles};
use crate::alert::Alert;
use crate::facts::key::ResourceKey;
use crate::health::incident::TroubleKind;
use crate::health::summary::Summary;
use crate::pattern;
use crate::schedule::Zone;
use crate::storage::Runs;

const WAITING_SHOWN: usize = 30;

/// What `Log::why` found. It prints as a few lines for people.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Explanation {
    /// The resource that is explained.
    pub resource: Resource,
    /// The tenant.
    pub destination: Option<String>,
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
    let summaries = runs.view(events.existing().await?).await?.summaries()?;
    let troubles = trouble::all(&summaries, alerts, runs.declarations());
    let graph = Graph::new(&summaries, runs.declarations());
    let mut incidents = BTreeMap::new();
    for group in grouping::current(&summaries, events.now()) {
        let Some(before) = group.before else { continue };
        for member in before.incident.resources.iter().filter(|member| member.in_trouble) {
            incidents.insert(key_of(member, &group.root), (before.incident.incident_id.clone(), group.root.clone()));
        }
    }
    let origins = graph.origins(&troubles);
    let explainer = Explainer { summaries: &summaries, troubles: &troubles, graph: &graph };
    let mut explanations = Vec::new();
    for key in pattern::find(pattern, destination, &summaries, runs.declarations())? {
        let origin = origins.get(&key).copied();
        let incident = incidents.get(&key).filter(|_| origin.is_some());
        explanations.extend(explainer.explain(&key, origin, incident.map(|(id, root)| (id.as_str(), root))));
    }
    Ok(explanations)
}

struct Explainer<'a> {
    summaries: &'a BTreeMap<ResourceKey, Summary>,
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
        let kind = self.troubles.get(key).map_or(TroubleKind::Failing, |trouble| trouble.kind);
        let root = incident.map(|(_, root)| root);
        // The incident's root may have recovered, or the monitor may not have seen a cause further upstream yet.
        let chains = [root, origin].into_iter().flatten().filter_map(|cause| self.graph.chain(cause, key, kind));
        let chain = chains.max_by_key(Vec::len).unwrap_or(Vec::from_iter(origin.map(|_| key)));
        let waiting = self.graph.waiting_on(key);

        let place = key.destination.as_ref().map(|destination| format!(" in {destination}")).unwrap_or_default();
        let part_of = incident.map(|(id, _)| format!(", in incident {id}")).unwrap_or_default();
        let mut lines = vec![format!("{resource}{place} is {}{part_of}", self.state(key))];
        if let Some(root) = root.filter(|root| !chain.contains(root)) {
            lines.extend([String::new(), "It began together with:".to_owned()]);
            lines.extend(self.describe(root, "  "));
        }
        if !chain.is_empty() {
            lines.extend([String::new(), "From the cause:".to_owned()]);
            for (position, link) in chain.iter().enumerate() {
                lines.extend(self.describe(link, if position == 0 { "  " } else { "  -> " }));
            }
        }
        if !waiting.is_empty() {
            lines.extend([String::new(), "Waiting on it:".to_owned()]);
            lines.extend(waiting.iter().take(WAITING_SHOWN).map(|key| format!("  {}: {}", name(key), self.state(key))));
            lines.extend(waiting.len().checked_sub(WAITING_SHOWN + 1).map(|more| format!("  and {} more", more + 1)));
        }
        Some(Explanation {
            resource,
            destination: key.destination.clone(),
            incident_id: incident.map(|(id, _)| id.to_owned()),
            chain: chain.iter().filter_map(|key| key.resource()).collect(),
            waiting: waiting.iter().filter_map(|key| key.resource()).collect(),
            text: lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n"),
        })
    }

    fn state(&self, key: &ResourceKey) -> &'static str {
        match (self.troubles.get(key), self.summaries.get(key)) {
            (Some(trouble), _) => trouble.kind.in_words(),
            (None, Some(summary)) if summary.is_retired() => "retired",
            (None, Some(summary)) if summary.is_paused() => "paused",
            (None, Some(summary)) if summary.last_run_at().is_some() => "in no trouble",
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

fn name(key: &ResourceKey) -> String {
    key.resource().map(|resource| resource.to_string()).unwrap_or_default()
}
