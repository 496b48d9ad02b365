//! What a pass remembers, so that the next reads only new commits. It is a cache: losing it costs one full read.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::logical_expr::{Expr, col, lit};
use serde::{Deserialize, Serialize};

use super::history::{Fact, History, Key, Kind};
use crate::catalog::ERASURES;
use crate::error::{ErrorKind, Result};
use crate::event::{Resource, schema};
use crate::query::{Session, appended_by};
use crate::table::{Table, layout};

#[derive(Debug, Default)]
pub(super) struct Cache {
    basis: Basis,
    changed: bool,
    pub resources: BTreeMap<Key, History>,
}

/// The state of the table that the histories are of.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
struct Basis {
    table: String,
    erasures: Option<i64>,
    version: u64,
}

#[derive(Deserialize)]
struct Row {
    destination: Option<String>,
    resource_type: String,
    resource_id: String,
    name: Option<String>,
    run: Option<String>,
    kind: Kind,
    at: i64,
    times: usize,
}

impl Cache {
    /// Every resource's history as of the session's snapshot.
    pub(super) async fn load(table: &Table, session: &Session) -> Result<Self> {
        let snapshot = session.snapshot(table).await?;
        let basis = Basis {
            table: snapshot.table_id().to_owned(),
            erasures: snapshot.transaction_value(ERASURES)?,
            version: snapshot.version.unwrap_or(0),
        };
        let stored = table.store().get_if_present(&layout::monitor_cache()).await?;
        let stored = stored.and_then(|bytes| serde_json::from_slice::<(Basis, Vec<(Key, History)>)>(&bytes).ok());
        let usable = stored.filter(|(old, _)| {
            old.version <= basis.version && Basis { version: basis.version, ..old.clone() } == basis
        });
        if let Some((old, resources)) = usable {
            match table.appends(old.version + 1..=basis.version).await {
                Ok(commits) => {
                    let mut cache = Self { changed: old != basis, basis, resources: resources.into_iter().collect() };
                    if !commits.is_empty() {
                        cache.learn(session, read(session, appended_by(&commits)).await?).await?;
                    }
                    return Ok(cache);
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Self { basis, changed: true, resources: read(session, lit(true)).await? })
    }

    async fn learn(&mut self, session: &Session, news: BTreeMap<Key, History>) -> Result<()> {
        let mut late = BTreeSet::new();
        for (key, news) in news {
            let history = self.resources.entry(key.clone()).or_default();
            if news.facts.iter().any(|fact| history.is_before_horizon(fact)) {
                late.insert(key);
            }
            history.name = news.name.or(history.name.take());
            history.add(news.facts);
        }
        if !late.is_empty() {
            let ids = late.iter().map(|key| lit(key.resource.id.as_str())).collect();
            let whole = read(session, col("resource_id").in_list(ids, false)).await?;
            self.resources.extend(whole.into_iter().filter(|(key, _)| late.contains(key)));
        }
        Ok(())
    }

    pub(super) async fn save(&mut self, table: &Table, now: i64) -> Result<()> {
        if !self.changed {
            return Ok(());
        }
        self.resources.values_mut().for_each(|history| history.trim(now));
        let bytes =
            serde_json::to_vec(&(&self.basis, Vec::from_iter(&self.resources))).expect("a cache has a JSON form");
        table.store().put(&layout::monitor_cache(), bytes.into()).await
    }
}

async fn read(session: &Session, events: Expr) -> Result<BTreeMap<Key, History>> {
    let mut histories: BTreeMap<Key, History> = BTreeMap::new();
    for row in
        session.query_filtered(schema::TABLE, events, include_str!("facts.sql")).await?.deserialize::<Row>().await?
    {
        let key = Key { destination: row.destination, resource: Resource::new(row.resource_type, row.resource_id) };
        let history = histories.entry(key).or_default();
        history.name = row.name.or(history.name.take());
        // Two outcomes without an id at one instant are two runs.
        let times = if row.run.is_none() && row.kind.is_end() { row.times } else { 1 };
        history.facts.extend(std::iter::repeat_n(Fact { at: row.at, kind: row.kind, run: row.run }, times));
    }
    histories.values_mut().for_each(|history| history.facts.sort());
    Ok(histories)
}
