//! The state of a table at one version: a fold of its actions. No I/O.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use itertools::Itertools;
use object_store::ObjectMeta;

use super::action::{Action, Add, Commit, Metadata, Protocol, Remove, Txn};
use super::change::DELETED_ID_VALUE;
use super::checkpoint;
use super::effect::CommitEffect;
use super::file::{DataFile, decode_name};
use super::id_index::{IdIndex, StoredId};
use crate::error::{Error, ErrorKind, Result};
use crate::time::{Timestamp, WEEK};

/// How long a batch id is remembered.
const TRANSACTION_ID_LIFE: Duration = Duration::from_hours(90 * 24);
const TOMBSTONE_LIFE: Duration = WEEK;
const EFFECTS_KEPT: usize = 64;

#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    /// `None` until the table's first commit.
    pub version: Option<u64>,
    pub(super) protocol: Option<Protocol>,
    pub(super) metadata: Option<Arc<Metadata>>,
    files: BTreeMap<Arc<str>, Arc<DataFile>>,
    /// The version of the checkpoint that this snapshot started from.
    pub(super) checkpointed: Option<u64>,
    checkpoint: Arc<CheckpointHistory>,
    recent: RecentHistory,
    /// The effects of the last few commits, cached to avoid reading them again.
    effects: VecDeque<Arc<CommitEffect>>,
    /// The ETag, or else the time and size, that this version's commit file had when it was first listed.
    commit_file: Arc<OnceLock<String>>,
}

/// What the commits since the checkpoint have added to its history.
#[derive(Debug, Clone, Default)]
struct RecentHistory {
    transactions: BTreeMap<Arc<str>, Arc<Txn>>,
    tombstones: BTreeMap<String, Remove>,
}

/// A checkpoint's transaction ids and tombstones, decoded on first use: it can be far larger than the list of live
/// files, and neither a query nor an append without an identity needs it.
#[derive(Debug, Default)]
struct CheckpointHistory {
    parts: Vec<Bytes>,
    transactions: OnceLock<Result<IdIndex>>,
}

impl Snapshot {
    pub(super) fn from_checkpoint(version: u64, parts: Vec<Bytes>) -> Result<Self> {
        let mut snapshot = Self::default();
        for kind in [checkpoint::PROTOCOL, checkpoint::METADATA, checkpoint::ADD] {
            for action in checkpoint::decode(&parts, kind)? {
                snapshot.apply(action);
            }
        }
        snapshot.version = Some(version);
        Ok(snapshot.with_checkpoint(parts))
    }

    /// The same state, with its history now held by a checkpoint of this version.
    pub(super) fn with_checkpoint(self, parts: Vec<Bytes>) -> Self {
        let checkpoint = Arc::new(CheckpointHistory { parts, transactions: OnceLock::new() });
        Self { checkpointed: self.version, checkpoint, recent: RecentHistory::default(), ..self }
    }

    pub(super) fn next_version(&self) -> u64 {
        self.version.map_or(0, |version| version + 1)
    }

    /// Applies the commit of the next version.
    pub(super) fn advance(&mut self, commit: Commit) {
        self.version = Some(self.next_version());
        self.commit_file = Arc::default();
        self.effects.push_back(Arc::new(CommitEffect::of(&commit)));
        if self.effects.len() > EFFECTS_KEPT {
            self.effects.pop_front();
        }
        for action in commit.actions {
            self.apply(action);
        }
    }

    /// Whether `file` is the snapshot's last commit file. False if the table was deleted and recreated.
    pub(super) fn ends_in(&self, file: &ObjectMeta) -> bool {
        let listed = file.e_tag.clone().unwrap_or_else(|| format!("{} {}", file.last_modified, file.size));
        *self.commit_file.get_or_init(|| listed.clone()) == listed
    }

    /// What the commit of this version did, if it is one of the last few.
    pub(super) fn effect(&self, version: u64) -> Option<&CommitEffect> {
        let age = self.version?.checked_sub(version)?;
        self.effects.iter().nth_back(age as usize).map(|effect| &**effect)
    }

    /// This state as a checkpoint, without what has expired.
    pub(super) fn encode(&self, now: Timestamp) -> Result<Bytes> {
        let mut header = Vec::from_iter(self.protocol.map(Action::from));
        header.extend(self.metadata.as_deref().cloned().map(Action::from));
        let adds = self.files().map(|file| Add { data_change: false, ..file.add.clone() }.into());
        let is_younger = |millis: i64, life: Duration| Timestamp::from_millis(millis) > now - life;
        let mut removes = self.tombstones()?;
        removes.retain(|_, remove| is_younger(remove.deletion_timestamp.unwrap_or(0), TOMBSTONE_LIFE));
        // A stored file id may carry an expiry time. It is kept regardless, or the file would be appended again.
        let ids = self.transactions("")?.filter(|id| {
            id.name.starts_with("file:") || id.last_updated.is_none_or(|time| is_younger(time, TRANSACTION_ID_LIFE))
        });
        checkpoint::encode(&[header, adds.collect(), removes.into_values().map(Action::from).collect()], ids)
    }

    pub(super) fn is_due_for_checkpoint(&self) -> bool {
        let interval = checkpoint::interval(self.checkpoint.parts.iter().map(|part| part.len() as u64).sum());
        self.version.is_some_and(|version| version > 0 && version.is_multiple_of(interval))
    }

    fn apply(&mut self, action: Action) {
        self.protocol = action.protocol.or(self.protocol);
        if let Some(metadata) = action.meta_data {
            self.metadata = Some(metadata.into());
        }
        if let Some(txn) = action.txn {
            self.recent.transactions.insert(txn.app_id.as_str().into(), txn.into());
        }
        if let Some(remove) = action.remove {
            let name = decode_name(&remove.path);
            self.files.remove(name.as_str());
            self.recent.tombstones.insert(name, remove);
        }
        if let Some(add) = action.add {
            let file = DataFile::from_add(add);
            self.files.insert(file.name.as_str().into(), Arc::new(file));
        }
    }

    /// Refuses a table that we would misread or damage.
    pub(super) fn require_supported(&self) -> Result<()> {
        let (Some(protocol), Some(metadata)) = (self.protocol, &self.metadata) else {
            return Err(Error::corrupt("the table's log", "it has no protocol or no metadata"));
        };
        metadata.require_known_format()?;
        let Protocol { min_reader_version: reader, min_writer_version: writer } = protocol;
        if reader > Protocol::OURS.min_reader_version || writer > Protocol::OURS.min_writer_version {
            let message = format!("another engine raised the table to Delta reader {reader}, writer {writer}");
            return Err(Error::new(ErrorKind::Unsupported, message).with_hint("runlog keeps to reader 1, writer 2"));
        }
        Ok(())
    }

    /// The table's unique id. A table recreated in the same place has a different one.
    pub fn table_id(&self) -> &str {
        self.metadata.as_ref().map_or("", |metadata| &metadata.id)
    }

    /// Whether a derived table was stored with other columns, and so has yet to be derived again.
    pub fn has_other_columns(&self, table: &super::Table) -> bool {
        self.metadata.as_ref().is_some_and(|metadata| metadata.with_new_columns(table.definition()).is_some())
    }

    pub fn publishes(&self) -> bool {
        self.metadata.as_ref().is_none_or(|metadata| metadata.publishes())
    }

    /// The live files, by day.
    pub fn files(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        self.files.values()
    }

    /// A view of some of the files, for reading only.
    pub fn only_files(&self, keep: impl Fn(&DataFile) -> bool) -> Self {
        let mut some = self.clone();
        some.files.retain(|_, file| keep(file));
        some
    }

    pub fn is_live(&self, name: &str) -> bool {
        self.files.contains_key(name)
    }

    fn checkpointed_transactions(&self) -> Result<&IdIndex> {
        let decode = || checkpoint::decode_ids(&self.checkpoint.parts);
        self.checkpoint.transactions.get_or_init(decode).as_ref().map_err(Clone::clone)
    }

    /// The value last committed under this id.
    pub fn transaction_value(&self, name: &str) -> Result<Option<i64>> {
        let value = match self.recent.transactions.get(name) {
            Some(txn) => Some(txn.version),
            None => {
                self.checkpointed_transactions()?.iter_from(name).next().filter(|id| id.name == name).map(|id| id.value)
            }
        };
        Ok(value.filter(|value| *value != DELETED_ID_VALUE))
    }

    /// The rest of the name, and the value, of each id that starts with `prefix`.
    pub fn transactions_starting<'a>(&'a self, prefix: &'a str) -> Result<impl Iterator<Item = (&'a str, i64)>> {
        Ok(self.transactions(prefix)?.map(move |id| (&id.name[prefix.len()..], id.value)))
    }

    /// Whether the transaction id exists and is set to expire.
    pub(crate) fn transaction_expires(&self, name: &str) -> Result<bool> {
        Ok(self.transactions(name)?.next().is_some_and(|id| id.name == name && id.last_updated.is_some()))
    }

    /// The transaction ids that start with `prefix`, sorted by name.
    fn transactions<'a>(&'a self, prefix: &'a str) -> Result<impl Iterator<Item = StoredId<'a>>> {
        let older =
            self.checkpointed_transactions()?.iter_from(prefix).take_while(move |id| id.name.starts_with(prefix));
        let older = older.filter(|id| !self.recent.transactions.contains_key(id.name));
        let recent = self.recent.transactions.range(Arc::<str>::from(prefix)..);
        let recent = recent.take_while(move |(name, _)| name.starts_with(prefix)).map(|(_, txn)| StoredId {
            name: &txn.app_id,
            value: txn.version,
            last_updated: txn.last_updated,
        });
        Ok(older.merge_by(recent, |a, b| a.name <= b.name).filter(|id| id.value != DELETED_ID_VALUE))
    }

    /// The files that commits have removed, by name.
    pub(super) fn tombstones(&self) -> Result<BTreeMap<String, Remove>> {
        let older =
            checkpoint::decode(&self.checkpoint.parts, checkpoint::REMOVE)?.into_iter().filter_map(|a| a.remove);
        let mut all: BTreeMap<_, _> = older.map(|remove| (decode_name(&remove.path), remove)).collect();
        all.extend(self.recent.tombstones.clone());
        all.retain(|name, _| !self.is_live(name));
        Ok(all)
    }
}
