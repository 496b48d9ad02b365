//! The marks that say a batch or a file has been appended. They are part of the storage format.
//! Each is a digest, so the log holds no name that a user chose.

use std::io::{self, Read, Seek};
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};
use twox_hash::XxHash3_128;

use super::input::Opened;
use crate::error::{Error, Result, blocking};
use crate::event::DateOrder;
use crate::ingest::Rules;
use crate::table::{Mark, Snapshot};

/// 128 bits of SHA-256 over a list of texts, in hex.
pub(crate) fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update(part);
        hasher.update([0xff]);
    }
    hex(&hasher.finalize()[..16])
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn batch_mark(id: &str, destinations: &[String]) -> Mark {
    Mark::once(format!("batch:{}", digest(std::iter::once(id).chain(destinations.iter().map(String::as_str)))))
}

/// A digest of the options that change which events come of an input.
pub(super) fn of_rules(rules: &Rules) -> String {
    let mut mappings: Vec<String> = rules.mappings.iter().map(ToString::to_string).collect();
    mappings.sort();
    let order = match rules.date_order {
        Some(DateOrder::Dmy) => "dmy",
        Some(DateOrder::Mdy) => "mdy",
        None => "",
    };
    let (source, destinations) = (rules.source.map_or("", |source| source.as_str()), rules.destinations.join("\n"));
    digest([source, order, &destinations].into_iter().chain(mappings.iter().map(String::as_str)))
}

pub(super) enum Identity {
    /// A stream, or a file in a batch that has its own id.
    None,
    Loaded,
    /// Known once the file has been read to its end.
    New {
        rules: String,
        tally: Arc<Mutex<Tally>>,
    },
}

/// The bytes read so far.
#[derive(Default)]
pub(super) struct Tally {
    hasher: XxHash3_128,
    size: u64,
}

impl Tally {
    fn id(&self, rules: &str) -> String {
        format!("{}{}", prefix(self.size), digest([rules, &format!("{:032x}", self.hasher.finish_128())]))
    }
}

fn prefix(size: u64) -> String {
    format!("file:{size}:")
}

impl Identity {
    pub(super) fn into_mark(self) -> Option<Mark> {
        let Self::New { rules, tally } = self else { return None };
        Some(Mark::once(tally.lock().expect("no panic happens under this lock").id(&rules)))
    }
}

/// Tells whether the table, or this append, has the file already. If not, it is hashed as it is parsed:
/// only a file with the size of an earlier one is read twice, and the mark is always of the bytes loaded.
pub(super) async fn of_file(
    opened: &mut Opened,
    rules: &Rules,
    snapshot: &Snapshot,
    earlier: &[Mark],
) -> Result<Identity> {
    let Some(mut file) = opened.file.take() else { return Ok(Identity::None) };
    let unreadable = |error: io::Error| Error::input(format!("{}: {error}", opened.name));
    let (rules, same_size) = (of_rules(rules), prefix(file.metadata().map_err(unreadable)?.len()));
    if snapshot.has_mark_starting(&same_size)? || earlier.iter().any(|mark| mark.id.starts_with(&same_size)) {
        let hash = move || {
            let mut hashed = Hashed { source: &mut file, tally: Arc::default() };
            io::copy(&mut io::BufReader::with_capacity(256 << 10, &mut hashed), &mut io::sink())?;
            let tally = hashed.tally;
            file.rewind().map(|()| tally)
        };
        let id = blocking(hash).await.map_err(unreadable)?.lock().expect("no panic happens under this lock").id(&rules);
        if snapshot.mark(&id)?.is_some() || earlier.iter().any(|mark| mark.id == id) {
            return Ok(Identity::Loaded);
        }
    }
    let tally = Arc::<Mutex<Tally>>::default();
    let source = std::mem::replace(&mut opened.bytes, Box::new(io::empty()));
    opened.bytes = Box::new(Hashed { source, tally: tally.clone() });
    Ok(Identity::New { rules, tally })
}

struct Hashed<R> {
    source: R,
    tally: Arc<Mutex<Tally>>,
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.source.read(buffer)?;
        let mut tally = self.tally.lock().expect("no panic happens under this lock");
        tally.hasher.write(&buffer[..read]);
        tally.size += read as u64;
        Ok(read)
    }
}
