//! The transaction ids that say a batch or a file has been appended. They are part of the storage format.
//! Each is a digest, so the log holds no name that a user chose.

use std::io::{self, Read, Seek};
use std::sync::{Arc, Mutex};

use twox_hash::XxHash3_128;

use super::input::Opened;
use crate::error::{Error, Result};
use crate::ingest::{Content, Rules};
use crate::table::{Snapshot, TransactionId};
use crate::task::{blocking, lock};
use crate::text::digest;
use crate::time::DateOrder;

pub(crate) fn batch_id(id: &str, destinations: &[String]) -> TransactionId {
    TransactionId::once(format!("batch:{}", digest(std::iter::once(id).chain(destinations.iter().map(String::as_str)))))
}

/// A digest of the options that change which events come of an input.
fn of_rules(rules: &Rules, partition: &[(String, String)]) -> String {
    let mut mappings: Vec<String> = rules.mappings.iter().map(ToString::to_string).collect();
    mappings.sort();
    let order = match rules.date_order {
        Some(DateOrder::Dmy) => "dmy",
        Some(DateOrder::Mdy) => "mdy",
        None => "",
    };
    let (source, destinations) = (rules.source.map_or("", |source| source.as_str()), rules.destinations.join("\n"));
    mappings.extend(partition.iter().map(|(key, value)| format!("/{key}={value}")));
    digest([source, order, &destinations].into_iter().chain(mappings.iter().map(String::as_str)))
}

pub(super) enum Identity {
    /// A stream, or a file in a batch that has its own id.
    None,
    Loaded,
    /// Known once the file has been read to its end.
    New {
        rules: String,
        fingerprint: Arc<Mutex<Fingerprint>>,
    },
}

/// The bytes read so far.
#[derive(Default)]
pub(super) struct Fingerprint {
    hasher: XxHash3_128,
    size: u64,
}

impl Fingerprint {
    fn id(&self, rules: &str) -> String {
        format!("{}{}", prefix(self.size), digest([rules, &format!("{:032x}", self.hasher.finish_128())]))
    }
}

fn prefix(size: u64) -> String {
    format!("file:{size}:")
}

impl Identity {
    pub(super) fn into_transaction_id(self) -> Option<TransactionId> {
        let Self::New { rules, fingerprint } = self else { return None };
        Some(TransactionId::once(lock(&fingerprint).id(&rules)))
    }
}

/// Tells whether the table, or this append, has the file already. If not, it is hashed as it is parsed:
/// only a file with the size of an earlier one is read twice, and the id is always of the bytes loaded.
pub(super) async fn of_file(
    opened: &mut Opened,
    rules: &Rules,
    snapshot: &Snapshot,
    earlier: &[TransactionId],
) -> Result<Identity> {
    let Some(mut file) = opened.file.take() else { return Ok(Identity::None) };
    let unreadable = |error: io::Error| Error::input(format!("{}: {error}", opened.name));
    let unpartitioned = of_rules(rules, &[]);
    let (rules, same_size) = (of_rules(rules, &rules.partition), prefix(file.metadata().map_err(unreadable)?.len()));
    if snapshot.has_transaction_starting(&same_size)? || earlier.iter().any(|other| other.name.starts_with(&same_size))
    {
        let hash = move || {
            let mut hashed = Hashed { source: &mut file, fingerprint: Arc::default() };
            io::copy(&mut io::BufReader::with_capacity(256 << 10, &mut hashed), &mut io::sink())?;
            let fingerprint = hashed.fingerprint;
            file.rewind().map(|()| fingerprint)
        };
        let fingerprint = blocking(hash).await.map_err(unreadable)?;
        let id = lock(&fingerprint).id(&rules);
        // The first release knew a file without regard to its folders.
        let is_loaded = snapshot
            .transaction_value(&id)?
            .or(snapshot.transaction_value(&lock(&fingerprint).id(&unpartitioned))?)
            .is_some();
        if is_loaded || earlier.iter().any(|other| other.name == id) {
            return Ok(Identity::Loaded);
        }
    }
    let fingerprint = Arc::<Mutex<Fingerprint>>::default();
    if let Content::Bytes(bytes) = &mut opened.content {
        let source = std::mem::replace(bytes, Box::new(io::empty()));
        *bytes = Box::new(Hashed { source, fingerprint: fingerprint.clone() });
    }
    Ok(Identity::New { rules, fingerprint })
}

struct Hashed<R> {
    source: R,
    fingerprint: Arc<Mutex<Fingerprint>>,
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.source.read(buffer)?;
        let mut fingerprint = lock(&self.fingerprint);
        fingerprint.hasher.write(&buffer[..read]);
        fingerprint.size += read as u64;
        Ok(read)
    }
}
