//! Reads the transaction ids that a store can hold in place of marks: `file:` ids with the hash of each appended file,
//! and `follow:` ids with a position for each followed path.

use std::collections::BTreeSet;
use std::io::{BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use super::folder;
use super::identity::{self, FileText};
use super::marks::{Mark, Prefix};
use crate::error::Result;
use crate::ingest::{self, ByteStream, Rules, unreadable};
use crate::table::Snapshot;
use crate::text::digest;

pub(super) struct OldIds {
    snapshot: Arc<Snapshot>,
    /// The sizes of the files that have a `file:` id.
    sizes: BTreeSet<u64>,
    has_positions: bool,
}

/// A digest of a followed path.
pub(super) fn of_path(path: &Path, destinations: &[String]) -> String {
    digest([&*path.to_string_lossy()].into_iter().chain(destinations.iter().map(String::as_str)))
}

impl OldIds {
    /// Returns `None` if the table has no `file:` or `follow:` ids.
    pub(super) fn of(snapshot: &Arc<Snapshot>) -> Result<Option<Self>> {
        let size = |(name, _): (&str, i64)| -> Option<u64> { name.split_once(':')?.0.parse().ok() };
        let sizes: BTreeSet<u64> = snapshot.transactions_starting("file:")?.filter_map(size).collect();
        let has_positions = snapshot.transactions_starting("follow:")?.next().is_some();
        Ok((has_positions || !sizes.is_empty()).then(|| Self { snapshot: snapshot.clone(), sizes, has_positions }))
    }

    /// Whether a file with exactly these bytes was appended.
    pub(super) fn has_whole(&self, text: &FileText, rules: &Rules) -> Result<bool> {
        Ok(self.longest_file(text.packed(), self.sizes.get(&text.size).into_iter(), rules)?.is_some())
    }

    /// A mark for as much of the text as was appended or followed.
    pub(super) fn mark(&self, text: &FileText, path: Option<&Path>, rules: &Rules) -> Result<Option<Mark>> {
        let bytes = || ingest::decompressed(text.packed());
        let appended = self.longest_file(bytes()?, self.sizes.iter(), rules)?;
        let followed = match path.filter(|_| self.has_positions) {
            Some(path) => self.position(text, path, rules)?,
            None => None,
        };
        let Some(size) = appended.max(followed) else { return Ok(None) };
        let seen = Prefix::of(ingest::text_of(Box::new(bytes()?.take(size)))?).map_err(unreadable)?;
        Ok(Some(seen.mark(identity::of_options(rules))))
    }

    /// The largest of `sizes` at which a prefix of `bytes` equals a file that was appended.
    fn longest_file<'a>(
        &self,
        bytes: ByteStream,
        sizes: impl Iterator<Item = &'a u64>,
        rules: &Rules,
    ) -> Result<Option<u64>> {
        let mut readings = vec![identity::of_rules(rules, &rules.destinations, &rules.partition)];
        // A stored id may omit the fields from the file's folders. Such an id must not match a copy of the file in a
        // tenant's folder.
        if !rules.partition.is_empty()
            && !rules.partition.iter().any(|(key, _)| ingest::same_key(key, "destination_id"))
        {
            readings.push(identity::of_rules(rules, &rules.destinations, &[]));
        }
        let (mut bytes, mut prefix, mut longest) = (BufReader::with_capacity(64 << 10, bytes), Prefix::default(), None);
        for &size in sizes {
            prefix.read_to(size, &mut bytes).map_err(unreadable)?;
            if prefix.length < size {
                break;
            }
            let hash = format!("{:032x}", prefix.digest());
            for reading in &readings {
                let name = format!("file:{size}:{}", digest([reading.as_str(), &hash]));
                if self.snapshot.transaction_value(&name)?.is_some() {
                    longest = Some(size);
                }
            }
        }
        Ok(longest)
    }

    /// How far the file was followed, under this name or the one that it had before rotation.
    fn position(&self, text: &FileText, path: &Path, rules: &Rules) -> Result<Option<u64>> {
        let path = folder::resolved(path)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let earlier =
            name.char_indices().map(|(end, _)| &name[..end]).filter(|live| folder::is_rotation_of(live, &name));
        for live in earlier.chain([&*name]) {
            let id = of_path(&path.with_file_name(live), &rules.destinations);
            let stored = |part: &str| self.snapshot.transaction_value(&format!("follow:{id}:{part}"));
            if let (Some(offset), Some(sample)) = (stored("offset")?, stored("fingerprint")?)
                && text.file.decompressed()?.sample(offset as u64)? == sample
            {
                return Ok(Some(offset as u64));
            }
        }
        Ok(None)
    }
}
