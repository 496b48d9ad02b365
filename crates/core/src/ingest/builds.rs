//! A sample of the relations that a dbt manifest builds, which tells one schema's manifest from another's.

use std::borrow::Cow;

use twox_hash::XxHash64;

use super::record::filled;
use crate::json::{Object, Value};

const SAMPLE_SIZE: usize = 3;

/// Keeps the nodes whose ids have the smallest hashes, so two manifests of a project choose the same ones, whatever
/// their order. Stored descriptions carry the choice, so the hash must not change.
#[derive(Debug, Default)]
pub(super) struct Builds {
    /// The hash, id and relation of each node, in order.
    sample: Vec<(u64, String, String)>,
}

impl Builds {
    /// `node` is called only if the id could be in the sample.
    pub(super) fn offer<'a>(&mut self, id: &str, node: impl FnOnce() -> Option<Value<'a>>) {
        let hash = XxHash64::oneshot(0, id.as_bytes());
        let place = self.sample.partition_point(|(other, ..)| *other < hash);
        let is_built = ["model.", "seed.", "snapshot."].iter().any(|kind| id.starts_with(kind));
        if is_built
            && place < SAMPLE_SIZE
            && let Some(relation) = node().and_then(|node| filled(node.get("relation_name")))
        {
            self.sample.insert(place, (hash, id.to_owned(), relation.into_owned()));
            self.sample.truncate(SAMPLE_SIZE);
        }
    }

    /// A JSON object of each node's relation by its id. `None` if the manifest builds nothing.
    pub(super) fn finish<'a>(&self) -> Option<Cow<'a, str>> {
        let mut builds = Object::default();
        for (_, id, relation) in &self.sample {
            builds.push_text(id, relation);
        }
        builds.finish()
    }
}
