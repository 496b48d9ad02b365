//! What only the manifest says of each node. It is remembered for the results that follow in the same append.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::task::lock;

/// What a test checks.
#[derive(Debug, Clone)]
pub(super) struct Tested {
    pub node: String,
    /// `None` for a unit test, which checks a model's SQL and not its rows.
    pub table: Option<String>,
    pub column: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct KnownNode {
    pub owner: Option<String>,
    pub relation: Option<String>,
    pub tested: Option<Tested>,
}

/// The nodes of the manifests read so far, by id.
#[derive(Debug, Clone, Default)]
pub struct KnownNodes {
    nodes: Arc<Mutex<HashMap<String, KnownNode>>>,
}

impl KnownNodes {
    pub(super) fn remember(&self, id: &str, node: KnownNode) {
        lock(&self.nodes).insert(id.to_owned(), node);
    }

    pub(super) fn get(&self, id: &str) -> KnownNode {
        lock(&self.nodes).get(id).cloned().unwrap_or_default()
    }
}
