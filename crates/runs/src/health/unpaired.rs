//! An index of when a resource has steps that belong to no run. Such steps are stored only as events, and have to be
//! read again when a start or an outcome arrives that could claim them. No I/O.

use runlog_core::time::{Span, Timestamp};
use serde::{Deserialize, Serialize};

use crate::model::run_builder::LOOK_BACK;

/// Past this many entries, the oldest are merged into one that stands for any run id.
const MAX_ENTRIES: usize = 16;

/// The time spans that hold unpaired steps. May give false positives, never false negatives.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct UnpairedIndex {
    entries: Vec<UnpairedEntry>,
    any_id: Option<Span>,
    without_id: Option<Span>,
    /// The latest step with no run id or row count. Only a run that began before such a step can claim it.
    last_sign_of_life: Option<Timestamp>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct UnpairedEntry {
    run_id: String,
    span: Span,
}

impl UnpairedIndex {
    pub(crate) fn add(&mut self, run_id: Option<String>, span: Span) {
        let Some(run_id) = run_id else { return widen(&mut self.without_id, span) };
        self.entries.push(UnpairedEntry { run_id, span });
        self.entries.sort_by_key(|entry| entry.span.last);
        if self.entries.len() > MAX_ENTRIES {
            widen(&mut self.any_id, self.entries.remove(0).span);
        }
    }

    pub(super) fn add_sign_of_life(&mut self, at: Timestamp) {
        self.last_sign_of_life = self.last_sign_of_life.max(Some(at));
    }

    /// A span that holds all the unpaired steps that a run of this id could claim, if it began at `since` or later.
    pub(crate) fn claimable(&self, run_id: Option<&str>, since: Timestamp) -> Option<Span> {
        let from = since - LOOK_BACK;
        let spans: Vec<Span> = match run_id {
            Some(id) => {
                let own = self.entries.iter().filter(|entry| entry.run_id == id).map(|entry| entry.span);
                own.chain(self.any_id).collect()
            }
            None => {
                let signs = self.last_sign_of_life.filter(|last| *last >= since);
                signs.map(|last| Span { first: since, last }).into_iter().chain(self.without_id).collect()
            }
        };
        let span = spans.into_iter().filter(|span| span.last >= from).reduce(Span::union)?;
        Some(Span { first: span.first.max(from), ..span })
    }

    /// Forgets this run id's unpaired steps within a span whose events are being replayed.
    pub(crate) fn forget(&mut self, run_id: Option<&str>, span: Span) {
        let is_within = |steps: Span| span.union(steps) == span;
        match run_id {
            Some(id) => self.entries.retain(|entry| entry.run_id != id || !is_within(entry.span)),
            None => self.without_id = self.without_id.filter(|steps| !is_within(*steps)),
        }
    }
}

fn widen(span: &mut Option<Span>, to_hold: Span) {
    *span = Some(span.map_or(to_hold, |span| span.union(to_hold)));
}
