//! The state of a table at one version: a fold of its actions. No I/O.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::action::{Action, Metadata, Protocol, Remove, Txn};
use super::checkpoint;
use super::file::{DataFile, decode_name};
use crate::error::{Error, ErrorKind, Result};

#[derive(Debug, Clone, Default)]
pub(crate) struct Snapshot {
    /// `None` until the table's first commit.
    pub version: Option<u64>,
    pub(super) protocol: Option<Protocol>,
    pub(super) metadata: Option<Arc<Metadata>>,
    files: BTreeMap<Arc<str>, Arc<DataFile>>,
    /// The version of the checkpoint that this snapshot started from.
    pub(super) checkpointed: Option<u64>,
    archive: Arc<Archive>,
    recent: History,
}

/// Marks and tombstones.
#[derive(Debug, Clone, Default)]
struct History {
    marks: BTreeMap<String, Txn>,
    tombstones: BTreeMap<String, Remove>,
}

/// A checkpoint's history, decoded on first use: it can be far larger than the list of live
/// files, and neither a query nor an append without an identity needs it.
#[derive(Debug, Default)]
struct Archive {
    parts: Vec<Bytes>,
    marks: OnceLock<Result<BTreeMap<String, Txn>>>,
}

impl Snapshot {
    pub(super) fn from_checkpoint(version: u64, parts: Vec<Bytes>) -> Result<Self> {
        let mut snapshot = Self::default();
        for kind in [checkpoint::PROTOCOL, checkpoint::METADATA, checkpoint::ADD] {
            checkpoint::decode(&parts, kind)?.into_iter().for_each(|action| snapshot.apply(action));
        }
        snapshot.version = Some(version);
        Ok(snapshot.resting_on(parts))
    }

    /// The same state, with its history now held by a checkpoint of this version.
    pub(super) fn resting_on(self, parts: Vec<Bytes>) -> Self {
        let archive = Arc::new(Archive { parts, marks: OnceLock::new() });
        Self { checkpointed: self.version, archive, recent: History::default(), ..self }
    }

    pub(super) fn apply(&mut self, action: Action) {
        self.protocol = action.protocol.or(self.protocol);
        if let Some(metadata) = action.meta_data {
            self.metadata = Some(metadata.into());
        }
        if let Some(txn) = action.txn {
            self.recent.marks.insert(txn.app_id.clone(), txn);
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

    /// Differs between a table and one made later in the same place.
    pub(crate) fn table_id(&self) -> &str {
        self.metadata.as_ref().map_or("", |metadata| &metadata.id)
    }

    pub(crate) fn publishes(&self) -> bool {
        self.metadata.as_ref().is_none_or(|metadata| metadata.publishes())
    }

    /// The live files, by day.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        self.files.values()
    }

    pub(crate) fn is_live(&self, name: &str) -> bool {
        self.files.contains_key(name)
    }

    fn archived_marks(&self) -> Result<&BTreeMap<String, Txn>> {
        let decode = || {
            let marks = checkpoint::decode(&self.archive.parts, checkpoint::TXN)?.into_iter().filter_map(|a| a.txn);
            Ok(marks.map(|txn| (txn.app_id.clone(), txn)).collect())
        };
        self.archive.marks.get_or_init(decode).as_ref().map_err(Clone::clone)
    }

    /// The value last committed under this id.
    pub(crate) fn mark(&self, id: &str) -> Result<Option<i64>> {
        match self.recent.marks.get(id) {
            Some(txn) => Ok(Some(txn.version)),
            None => Ok(self.archived_marks()?.get(id).map(|txn| txn.version)),
        }
    }

    pub(crate) fn has_mark_starting(&self, prefix: &str) -> Result<bool> {
        let within = |marks: &BTreeMap<String, Txn>| {
            marks.range(prefix.to_owned()..).next().is_some_and(|(id, _)| id.starts_with(prefix))
        };
        Ok(within(&self.recent.marks) || within(self.archived_marks()?))
    }

    pub(super) fn marks(&self) -> Result<impl Iterator<Item = &Txn>> {
        let archived = self.archived_marks()?.values().filter(|txn| !self.recent.marks.contains_key(&txn.app_id));
        Ok(archived.chain(self.recent.marks.values()))
    }

    /// The files that commits have removed, by name.
    pub(super) fn tombstones(&self) -> Result<BTreeMap<String, Remove>> {
        let archived =
            checkpoint::decode(&self.archive.parts, checkpoint::REMOVE)?.into_iter().filter_map(|a| a.remove);
        let mut all: BTreeMap<_, _> = archived.map(|remove| (decode_name(&remove.path), remove)).collect();
        all.extend(self.recent.tombstones.clone());
        all.retain(|name, _| !self.is_live(name));
        Ok(all)
    }
}
