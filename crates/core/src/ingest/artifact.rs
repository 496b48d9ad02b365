//! A dbt artifact can be far larger than a record. This cuts one into small artifacts, each with some of its results or
//! nodes. They wait in a temporary file, since the `args` that each needs come last.

use std::cell::Cell;
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Cursor, Read, Seek, Write};

use memchr::memmem;
use serde::Deserializer;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::builds::Builds;
use super::documents::Documents;
use super::text::{Buffered, ByteStream, MAX_RECORD, joined, too_large, unreadable};
use crate::error::{Error, Result};
use crate::json::{Value, quote};

/// The members of a manifest that hold nodes by their ids. The others hold macros, documentation and indexes.
pub(super) const SECTIONS: [&str; 5] = ["nodes", "sources", "exposures", "unit_tests", "functions"];
/// A member of each piece of a manifest. In the last it lists the ids of all the nodes, and in the others none.
pub(super) const ALL_NODES: &str = "runlog_all_nodes";
/// A member of each piece of a manifest: the [`Builds`] of the whole.
pub(super) const BUILDS: &str = "runlog_builds";
/// An artifact up to this size is one record.
const WHOLE_BYTES: usize = 4 << 20;
const PIECE_BYTES: usize = 256 << 10;

/// Whether the input starts with an artifact that must be cut. It may read further ahead.
pub(super) fn is_large(input: &mut Buffered) -> Result<bool> {
    let has = |key: &str| memmem::find(&input.bytes, key.as_bytes()).is_some();
    let is_dbt = has("\"dbt_schema_version\"") || (has("\"invocation_id\"") && has("\"unique_id\""));
    if input.ended || !is_dbt || !input.bytes.trim_ascii_start().starts_with(b"{") {
        return Ok(false);
    }
    input.fill(WHOLE_BYTES)?;
    Ok(!input.ended && matches!(Documents::default().next(&input.bytes), Ok(None)))
}

/// Splits the artifact. Returns a stream of its pieces, followed by the rest of the input.
pub(super) fn in_pieces(input: Buffered) -> Result<ByteStream> {
    let mut source = BufReader::new(Cursor::new(input.bytes).chain(input.source));
    let (allowance, file) = (Cell::new(MAX_RECORD), BufWriter::new(tempfile::tempfile().map_err(unreadable)?));
    let mut cutter = ArtifactCutter {
        allowance: &allowance,
        file,
        shared: String::new(),
        node_ids: Vec::new(),
        builds: Builds::default(),
    };
    let mut json = serde_json::Deserializer::from_reader(Limited { source: &mut source, allowance: &allowance });
    json.deserialize_map(&mut cutter).map_err(|error| {
        if error.is_io() {
            unreadable(error.into())
        } else {
            Error::input(format!("not a whole dbt artifact: {error}"))
        }
    })?;

    let ArtifactCutter { mut file, mut shared, node_ids, builds, .. } = cutter;
    shared.extend(builds.finish().map(|builds| format!(",\"{BUILDS}\":{builds}")));
    let node_ids = node_ids.join(",");
    // The list must leave room in its record for the shared members.
    if !node_ids.is_empty() && node_ids.len() < MAX_RECORD / 2 {
        writeln!(file, "\"{ALL_NODES}\":[{node_ids}]").map_err(unreadable)?;
    }
    let mut file = file.into_inner().map_err(|error| unreadable(error.into_error()))?;
    file.rewind().map_err(unreadable)?;
    let whole = move |line: io::Result<Vec<u8>>| Ok([b"{", &line?[..], shared.as_bytes(), b"}"].concat());
    Ok(Box::new(joined(BufReader::new(file).split(b'\n').map(whole)).chain(source)))
}

/// Fails once one value has taken more bytes than it was allowed.
struct Limited<'a, R> {
    source: R,
    allowance: &'a Cell<usize>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.source.read(buffer)?;
        self.allowance.set(self.allowance.get().checked_sub(read).ok_or_else(|| io::Error::other(too_large()))?);
        Ok(read)
    }
}

struct ArtifactCutter<'a> {
    allowance: &'a Cell<usize>,
    /// A line for each piece, such as `"results":[...]`.
    file: BufWriter<File>,
    /// The members that every piece gets, each after a comma.
    shared: String,
    /// The ids of the nodes read so far, each as a JSON string.
    node_ids: Vec<String>,
    builds: Builds,
}

impl<'de> Visitor<'de> for &mut ArtifactCutter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(key) = members.next_key::<String>()? {
            let is_manifest = self.shared.contains("/dbt/manifest/");
            if key == "results" || SECTIONS.contains(&&*key) {
                members.next_value_seed(Section { cutter: self, key: quote(&key), items: String::new() })?;
            } else if is_manifest {
                self.allowance.set(usize::MAX);
                members.next_value::<IgnoredAny>()?;
            } else {
                self.shared += &format!(",{}:{}", quote(&key), members.next_value::<Box<RawValue>>()?.get());
            }
            self.allowance.set(MAX_RECORD.saturating_sub(self.shared.len()));
        }
        Ok(())
    }
}

/// An array of results, or an object of nodes.
struct Section<'a, 'b> {
    cutter: &'a mut ArtifactCutter<'b>,
    key: String,
    items: String,
}

impl Section<'_, '_> {
    fn add<E: de::Error>(&mut self, item: &str, brackets: [char; 2]) -> Result<(), E> {
        if self.items.len() + item.len() > PIECE_BYTES && !self.items.is_empty() {
            self.write(brackets)?;
        }
        self.items.extend([if self.items.is_empty() { "" } else { "," }, &item.replace('\n', " ")]);
        self.cutter.allowance.set(MAX_RECORD);
        Ok(())
    }

    fn write<E: de::Error>(&mut self, [open, close]: [char; 2]) -> Result<(), E> {
        let items = std::mem::take(&mut self.items);
        let mark = if open == '{' { format!(",\"{ALL_NODES}\":[]") } else { String::new() };
        writeln!(self.cutter.file, "{}:{open}{items}{close}{mark}", self.key).map_err(E::custom)
    }
}

impl<'de> DeserializeSeed<'de> for Section<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Section<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("results or nodes")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut results: A) -> Result<(), A::Error> {
        while let Some(result) = results.next_element::<Box<RawValue>>()? {
            self.add(result.get(), ['[', ']'])?;
        }
        self.write(['[', ']'])
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut nodes: A) -> Result<(), A::Error> {
        while let Some((id, node)) = nodes.next_entry::<String, Box<RawValue>>()? {
            self.add(&format!("{}:{}", quote(&id), node.get()), ['{', '}'])?;
            self.cutter.builds.offer(&id, || Value::parse(node.get()).ok());
            self.cutter.node_ids.push(quote(&id));
        }
        self.write(['{', '}'])
    }
}
