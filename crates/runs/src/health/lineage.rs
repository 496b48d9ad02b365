//! Which resource depends on which: the rows of `lineage`. No I/O.

use std::collections::{BTreeSet, HashMap};

use arrow::array::RecordBatch;
use itertools::Itertools;
use runlog_core::event::Resource;
use runlog_core::time::Timestamp;

use super::relations;
use super::summary::SortedSummaries;
use crate::declared::Declarations;
use crate::facts::columns::BatchBuilder;
use crate::facts::dependencies::dataset;
use crate::facts::key::ResourceKey;
use crate::tools;

/// A dependency between two resources in the same destination and environment.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Edge {
    pub upstream: ResourceKey,
    pub downstream: ResourceKey,
    dataset: Option<String>,
    /// `None` if the edge comes only from the settings.
    last_seen_at: Option<Timestamp>,
}

/// One resource's reading or writing of a dataset.
struct DatasetUse<'a> {
    by: &'a ResourceKey,
    dataset: String,
    at: Timestamp,
}

pub(crate) fn edges(summaries: &SortedSummaries, declarations: &Declarations) -> Vec<Edge> {
    let (mut edges, mut reads, mut writes) = (Vec::new(), Vec::new(), Vec::new());
    let removed = removed_nodes(summaries);
    for (key, summary) in summaries {
        // Data still flows through what never runs.
        let never_runs = summary.latest.description.as_ref().is_some_and(|it| it.value.never_runs);
        if key.kind.is_none() || key.id.is_none() || (summary.is_retired() && !never_runs) || removed.contains_key(key)
        {
            continue;
        }
        for (uses, seen) in [(&mut reads, &summary.links.reads), (&mut writes, &summary.links.writes)] {
            uses.extend(seen.iter().map(|(name, at)| DatasetUse { by: key, dataset: name.clone(), at: *at }));
        }
        if let Some(after) = &summary.links.after {
            edges.extend(after.value.iter().map(|id| edge(tools::job(key, id), key, None, Some(after.at))));
        }
        let Some(description) = &summary.latest.description else { continue };
        if let Some(relation) = &description.value.relation {
            let uses = if tools::reads_its_relation(key) { &mut reads } else { &mut writes };
            uses.push(DatasetUse { by: key, dataset: dataset(relation), at: description.at });
        }
        for id in &description.value.depends_on {
            let upstream = tools::described_resource(key, id);
            let relation =
                summaries.get(&upstream).and_then(|it| it.latest.description.as_ref()?.value.relation.as_ref());
            edges.push(edge(upstream, key, relation.map(|name| dataset(name)), Some(description.at)));
        }
    }
    edges.extend(through_datasets(&reads, &writes));
    edges.extend(from_production(&edges, summaries));
    for key in summaries.keys().chain(&never_seen(summaries, declarations)) {
        let after = key.resource().map(|resource| declarations.of(&resource).after).unwrap_or_default();
        for upstream in after.iter().filter_map(|name| name.parse::<Resource>().ok()) {
            edges.push(edge(key.neighbour(&upstream.kind, &upstream.id), key, None, None));
        }
    }
    edges.retain(|edge| edge.upstream != edge.downstream);
    // Among duplicate edges, the most recently seen sorts first and is kept.
    edges.sort_unstable_by(|a, b| b.cmp(a));
    edges.dedup_by(|a, b| (&a.upstream, &a.downstream, &a.dataset) == (&b.upstream, &b.downstream, &b.dataset));
    edges.reverse();
    edges
}

fn edge(upstream: ResourceKey, downstream: &ResourceKey, dataset: Option<String>, at: Option<Timestamp>) -> Edge {
    Edge { upstream, downstream: downstream.clone(), dataset, last_seen_at: at }
}

/// For each resource outside production that is not known to depend on anything, the edges that it has in production.
fn from_production(edges: &[Edge], summaries: &SortedSummaries) -> Vec<Edge> {
    let mut elsewhere =
        summaries.iter().filter(|(key, summary)| key.environment.is_some() && !summary.is_retired()).peekable();
    if elsewhere.peek().is_none() {
        return Vec::new();
    }
    let by_downstream = edges.iter().into_group_map_by(|edge| &edge.downstream);
    let mut copies = Vec::new();
    for (key, _) in elsewhere.filter(|(key, _)| !by_downstream.contains_key(key)) {
        for edge in by_downstream.get(&key.in_production()).into_iter().flatten() {
            let upstream = ResourceKey { environment: key.environment.clone(), ..edge.upstream.clone() };
            copies.push(Edge { upstream, downstream: key.clone(), ..(*edge).clone() });
        }
    }
    copies
}

fn through_datasets(reads: &[DatasetUse<'_>], writes: &[DatasetUse<'_>]) -> Vec<Edge> {
    let mut writers: HashMap<_, Vec<&DatasetUse<'_>>> = HashMap::new();
    for write in writes {
        writers
            .entry((&write.by.destination, &write.by.environment, without_database(&write.dataset)))
            .or_default()
            .push(write);
    }
    let mut edges = Vec::new();
    for read in reads {
        let table = without_database(&read.dataset);
        for write in writers.get(&(&read.by.destination, &read.by.environment, table)).into_iter().flatten() {
            if write.dataset == read.dataset || write.dataset == table || read.dataset == table {
                edges.push(edge(write.by.clone(), read.by, Some(write.dataset.clone()), Some(write.at.max(read.at))));
            }
        }
    }
    edges
}

/// Some tools name only a schema and a table, where others also name the database.
pub(crate) fn without_database(dataset: &str) -> &str {
    match dataset.rmatch_indices('.').nth(1) {
        Some((dot, _)) if !dataset.contains('/') => &dataset[dot + 1..],
        _ => dataset,
    }
}

/// The nodes that their project no longer has, and since when.
pub(crate) fn removed_nodes(summaries: &SortedSummaries) -> HashMap<ResourceKey, Timestamp> {
    let (mut removed, mut present) = (HashMap::new(), BTreeSet::new());
    for (project, summary) in summaries {
        let Some(nodes) = &summary.latest.nodes else { continue };
        present.extend(nodes.value.iter().map(|id| tools::described_resource(project, id)));
        for id in summary.latest.nodes_ever.difference(&nodes.value) {
            removed.insert(tools::described_resource(project, id), nodes.at);
        }
    }
    // A package's nodes can be in several projects.
    removed.retain(|key, _| !present.contains(key));
    removed
}

/// The resources that are named in the settings and have no events.
pub(crate) fn never_seen(summaries: &SortedSummaries, declarations: &Declarations) -> Vec<ResourceKey> {
    let mut declared: BTreeSet<Resource> = declarations.resources().collect();
    if !declared.is_empty() {
        for resource in summaries.keys().filter_map(ResourceKey::resource) {
            declared.remove(&resource);
        }
    }
    declared.iter().map(|resource| ResourceKey::new(resource, None)).collect()
}

pub(crate) fn to_batch(edges: &[Edge], summaries: &SortedSummaries) -> RecordBatch {
    BatchBuilder::new(edges)
        .text("destination_id", |edge| edge.downstream.destination.as_ref())
        .text("upstream_type", |edge| edge.upstream.kind.as_ref())
        .text("upstream_id", |edge| edge.upstream.id.as_ref())
        .text("downstream_type", |edge| edge.downstream.kind.as_ref())
        .text("downstream_id", |edge| edge.downstream.id.as_ref())
        .text("dataset", |edge| edge.dataset.as_ref())
        .time("last_seen_at", |edge| edge.last_seen_at)
        .text("environment", |edge| edge.downstream.environment.as_ref())
        .flag("is_test", |edge| relations::is_test_of(&edge.downstream, &edge.upstream, summaries))
        .finish()
}

/// The rows of `datasets`: each table or path, with each resource that writes or stands for it.
pub(crate) fn datasets_to_batch(summaries: &SortedSummaries) -> RecordBatch {
    let mut rows = Vec::new();
    for (key, summary) in summaries.iter().filter(|(key, summary)| !relations::is_test(key, summary)) {
        let described = relations::description(key, summaries).and_then(|it| it.value.relation.as_deref()).map(dataset);
        rows.extend(summary.links.writes.keys().cloned().chain(described).unique().map(|name| (name, key)));
    }
    BatchBuilder::new(&rows)
        .text("dataset", |(name, _)| Some(name))
        .text("destination_id", |(_, key)| key.destination.as_ref())
        .text("environment", |(_, key)| key.environment.as_ref())
        .text("resource_type", |(_, key)| key.kind.as_ref())
        .text("resource_id", |(_, key)| key.id.as_ref())
        .finish()
}
