//! The environment of a dbt invocation or manifest that names no target. No I/O.
//!
//! It is production unless most of its nodes are in another schema than production last built them in. Then it is an
//! environment named for that schema. Until production has built a node, any schema is production's. The
//! `runlog run` around an invocation is judged as its manifest is.

use std::collections::{BTreeMap, HashMap};

use arrow::array::RecordBatch;
use itertools::Itertools;
use runlog_core::event::DBT_BUILDS;
use runlog_core::event::catalogue::MONITOR_SOURCE;
use runlog_core::ingest::dbt::{builds_nothing, type_of};
use runlog_core::json::Value;
use runlog_core::time::{Day, Timestamp};
use serde::{Deserialize, Serialize};

use super::dbt::SOURCE;
use super::environments::{names_in, with_column};
use crate::facts::columns::{resources, texts, times};
use crate::facts::dependencies::dataset;
use crate::facts::details::text;
use crate::facts::environment;
use crate::facts::key::{ResourceKey, ResourceRef};

/// Where production has built one node.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct ProductionSchemas {
    /// Each schema, with its database, and since when. Oldest first.
    since: Vec<(Timestamp, String)>,
    /// The latest invocation or manifest that was compared with these.
    compared_at: Option<Timestamp>,
}

impl ProductionSchemas {
    pub(crate) fn is_empty(&self) -> bool {
        self.compared_at.is_none()
    }

    fn at(&self, time: Timestamp) -> Option<&str> {
        self.since.iter().rfind(|(since, _)| *since <= time).map(|(_, schema)| schema.as_str())
    }

    /// Returns whether what has already been compared with these is still right.
    fn record(&mut self, time: Timestamp, schema: &str) -> bool {
        if self.at(time) == Some(schema) {
            return true;
        }
        match self.since.first_mut() {
            Some((since, first)) if time < *since && first == schema => {
                *since = time;
                true
            }
            _ => {
                self.since.insert(self.since.partition_point(|(since, _)| *since <= time), (time, schema.to_owned()));
                self.compared_at <= Some(time)
            }
        }
    }
}

/// One invocation's results on one day, or one manifest or wrapper's outcome.
#[derive(Clone, PartialEq, Eq, Hash)]
enum ArtifactKey {
    Results { destination: Option<String>, invocation: String, day: Day },
    Manifest { destination: Option<String>, at: Timestamp },
}

struct Artifact {
    at: Timestamp,
    names_production: bool,
    has_built: bool,
    /// Each node, as a resource in production, and its schema here.
    schemas: BTreeMap<ResourceKey, String>,
}

/// The artifacts in some batches of events that are not known to be outside production.
#[derive(Default)]
pub(crate) struct Artifacts {
    by_key: HashMap<ArtifactKey, Artifact>,
}

/// The environments that have been inferred.
#[derive(Default)]
pub(crate) struct Inferred {
    environments: HashMap<ArtifactKey, String>,
}

/// Whether an event is the outcome of a `runlog run --dbt` that names some of what it builds.
pub(super) fn is_wrappers_outcome(source: Option<&str>, attributes: Option<&str>) -> bool {
    source == Some(MONITOR_SOURCE) && attributes.is_some_and(|attributes| attributes.contains(DBT_BUILDS))
}

/// For each row, the artifact that it is from, if any.
fn keys_in(events: &RecordBatch) -> impl Fn(usize) -> Option<ArtifactKey> {
    let [source, source_event, run_id, destination, attributes] =
        ["source", "source_event", "run_id", "destination_id", "attributes"].map(|column| texts(events, column));
    let at = times(events, "occurred_at");
    move |row| {
        let is_wrapper = is_wrappers_outcome(source(row), attributes(row));
        source(row).filter(|source| *source == SOURCE || is_wrapper)?;
        let (destination, at) = (destination(row).map(str::to_owned), at(row)?);
        Some(match is_wrapper || source_event(row) == Some("manifest") {
            true => ArtifactKey::Manifest { destination, at },
            false => ArtifactKey::Results { destination, invocation: run_id(row)?.to_owned(), day: at.day() },
        })
    }
}

impl Artifacts {
    pub(crate) fn of(batches: &[RecordBatch]) -> Self {
        let mut artifacts = Self::default();
        for events in batches {
            if (0..events.num_rows()).find_map(keys_in(events)).is_some() {
                artifacts.add(events);
            }
        }
        artifacts
    }

    fn add(&mut self, events: &RecordBatch) {
        let (key, resource, at) = (keys_in(events), resources(events), times(events, "occurred_at"));
        let [attributes, extra] = ["attributes", "extra"].map(|column| texts(events, column));
        let parsed = |json: Option<_>| Value::parse(json?).ok();
        for (row, name) in names_in(events).enumerate() {
            let (Some(key), Some(at), None) = (key(row), at(row), name.as_deref().and_then(environment::named)) else {
                continue;
            };
            let mut relations = Vec::new();
            let artifact = self.by_key.entry(key).or_insert_with_key(|key| {
                let extra = parsed(extra(row));
                // Only changed descriptions are stored, so each also names a few of its manifest's relations.
                let builds =
                    extra.and_then(|extra| extra.get("builds")).or_else(|| parsed(attributes(row))?.get(DBT_BUILDS));
                relations.extend(builds.map(Value::members).unwrap_or_default());
                let is_dry = extra.and_then(|extra| extra.get("args")).is_some_and(builds_nothing);
                let has_built = matches!(key, ArtifactKey::Results { .. }) && !is_dry;
                Artifact { at, names_production: name.is_some(), has_built, schemas: BTreeMap::new() }
            });
            artifact.at = artifact.at.min(at);
            for (key, value) in parsed(attributes(row)).map(Value::members).unwrap_or_default() {
                let node = match &*key {
                    "relation" | "relation_name" => resource(row).id.map(Into::into),
                    "tested_relation" => parsed(attributes(row)).and_then(|all| text(all.get("tested_node")?)),
                    _ => None,
                };
                relations.extend(node.map(|node| (node, value)));
            }
            // A source is in the same place in every environment.
            for (node, relation) in
                relations.iter().filter(|(node, _)| matches!(type_of(node), "model" | "seed" | "snapshot"))
            {
                let key = ResourceRef { kind: Some(type_of(node)), id: Some(node), environment: None, ..resource(row) };
                artifact.schemas.extend(schema_of(*relation).map(|schema| (key.into(), schema)));
            }
        }
    }

    /// The nodes whose [`ProductionSchemas`] are needed.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = ResourceRef<'_>> {
        self.by_key.values().flat_map(|artifact| artifact.schemas.keys()).map(ResourceKey::borrowed)
    }
}

fn schema_of(relation: Value<'_>) -> Option<String> {
    Some(dataset(&text(relation)?).rsplit_once('.')?.0.to_owned())
}

impl Inferred {
    /// Infers the artifacts' environments, oldest first, and records where production builds. Returns whether what was
    /// inferred before from `nodes` is still right. It is not if these artifacts are older and tell another story.
    pub(crate) fn add<Nodes>(
        &mut self,
        artifacts: Artifacts,
        nodes: &mut Nodes,
        schemas_of: impl for<'a> Fn(&'a mut Nodes, &ResourceKey) -> &'a mut ProductionSchemas,
    ) -> bool {
        let mut is_consistent = true;
        let in_order =
            artifacts.by_key.into_iter().sorted_by(|(_, a), (_, b)| (a.at, &a.schemas).cmp(&(b.at, &b.schemas)));
        for (key, artifact) in in_order {
            let (mut alike, mut others) = (0, Vec::new());
            for (node, schema) in &artifact.schemas {
                match schemas_of(nodes, node).at(artifact.at) {
                    Some(production) if production == schema => alike += 1,
                    Some(production) => others.push(name_for(schema, production).to_owned()),
                    None => {}
                }
            }
            let commonest =
                || Some(others.iter().counts().into_iter().max_by_key(|(name, count)| (*count, *name))?.0.clone());
            let is_elsewhere = !artifact.names_production && others.len() > alike;
            let name = self.on_the_day_before(&key).or_else(|| commonest().filter(|_| is_elsewhere));
            for (node, schema) in &artifact.schemas {
                let schemas = schemas_of(nodes, node);
                if name.is_none() && artifact.has_built {
                    is_consistent &= schemas.record(artifact.at, schema);
                }
                schemas.compared_at = schemas.compared_at.max(Some(artifact.at));
            }
            self.environments.extend(name.map(|name| (key, name)));
        }
        is_consistent
    }

    /// An invocation that passes midnight stays in its environment.
    fn on_the_day_before(&self, key: &ArtifactKey) -> Option<String> {
        let mut key = key.clone();
        let ArtifactKey::Results { day, .. } = &mut key else { return None };
        *day = (day.start() - runlog_core::time::DAY).day();
        self.environments.get(&key).cloned()
    }

    /// The events with the environments that they name, or else those that were inferred.
    pub(crate) fn place(&self, events: &RecordBatch) -> RecordBatch {
        let key = keys_in(events);
        let inferred = |row| self.environments.get(&(!self.environments.is_empty()).then(|| key(row))??).cloned();
        with_column(events, names_in(events).enumerate().map(|(row, name)| name.or_else(|| inferred(row))))
    }
}

/// The schema without the suffix that it shares with production's, so that `ann_marts` beside `analytics_marts` is `ann`.
/// If only the databases differ, it is the database.
fn name_for<'a>(schema: &'a str, production: &str) -> &'a str {
    let (database, mut name) = schema.rsplit_once('.').unwrap_or(("", schema));
    let mut production = production.rsplit('.').next().unwrap_or(production);
    if name == production {
        return database;
    }
    while let Some((start, suffix)) = name.rsplit_once('_')
        && let Some((other_start, other_suffix)) = production.rsplit_once('_')
        && suffix == other_suffix
    {
        (name, production) = (start, other_start);
    }
    // Production may use a custom schema as it is, where others prefix it.
    name.strip_suffix(production).and_then(|start| start.strip_suffix('_')).unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::name_for;

    #[test]
    fn all_the_schemas_of_one_target_give_one_name() {
        for (schema, production, expected) in [
            ("wh.dbt_ann", "wh.analytics", "dbt_ann"),
            ("wh.dbt_ann_marts", "wh.analytics_marts", "dbt_ann"),
            ("wh.dbt_ann_marts", "wh.marts", "dbt_ann"),
            ("laptop.analytics", "wh.analytics", "laptop"),
        ] {
            assert_eq!(name_for(schema, production), expected);
        }
    }
}
