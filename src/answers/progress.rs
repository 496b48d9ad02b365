//! What the stored answers were last worked out from. If it is lost, they are worked out again, and a pass without
//! the settings no longer knows the rate card.

use std::collections::BTreeMap;

use runlog_core::account::Tier;
use runlog_core::error::Result;
use runlog_core::store::Store;
use runlog_core::table::layout;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Progress {
    /// Whether there were settings that bear on the answers.
    pub had_settings: bool,
    /// Their rate card.
    pub tiers: Vec<Tier>,
    /// A digest of each table's inputs and of those settings, by the table's name.
    pub inputs: BTreeMap<String, String>,
}

impl Progress {
    pub(super) async fn load(store: &Store) -> Result<Self> {
        let bytes = store.get_if_present(&layout::published_answers()).await?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default())
    }

    pub(super) async fn save(&self, store: &Store) -> Result<()> {
        store.put(&layout::published_answers(), serde_json::to_vec(self).expect("it has a JSON form").into()).await
    }
}
