//! Where a resource has steps that belong to no run. They are in no table but the events, and have
//! to be read from there when a start or an outcome arrives that could claim them. No I/O.

use serde::{Deserialize, Serialize};

use crate::time::{Span, Timestamp};

/// Past this many entries, the oldest are merged into one that stands for any run id.
const MAX_ENTRIES: usize = 16;

/// It may name times that have no such steps, and never leaves one out.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct StrayIndex {
    entries: Vec<Entry>,
    any_id: Option<Span>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Entry {
    run_id: Option<String>,
    span: Span,
}

impl StrayIndex {
    pub(super) fn add(&mut self, run_id: Option<String>, span: Span) {
        self.entries.push(Entry { run_id, span });
        self.entries.sort_by_key(|entry| entry.span.last);
        if self.entries.len() > MAX_ENTRIES {
            let oldest = self.entries.remove(0).span;
            self.any_id = Some(self.any_id.map_or(oldest, |span| span.union(oldest)));
        }
    }

    /// A span that holds all of this id's strays from `from` on.
    pub(super) fn span_from(&self, run_id: Option<&str>, from: Timestamp) -> Option<Span> {
        let own = self.entries.iter().filter(|entry| entry.run_id.as_deref() == run_id).map(|entry| entry.span);
        let span = own.chain(self.any_id).filter(|span| span.last >= from).reduce(Span::union)?;
        Some(Span { first: span.first.max(from), ..span })
    }

    /// Forgets this id's strays within a span whose events are being taken again.
    pub(super) fn forget(&mut self, run_id: Option<&str>, span: Span) {
        self.entries.retain(|entry| entry.run_id.as_deref() != run_id || span.union(entry.span) != span);
    }
}
