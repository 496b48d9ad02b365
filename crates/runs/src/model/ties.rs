//! What connects a run to its parent, its children and its siblings. No I/O.

use runlog_core::time::{Span, Timestamp};

use super::run::Run;

/// What the runs of a family share, within one destination.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Tie<'a> {
    RunId(Option<&'a str>, &'a str),
    Link(Option<&'a str>, u64),
}

impl<'a> Tie<'a> {
    /// The tie by which children name the run.
    pub(crate) fn as_parent(run: &'a Run) -> Option<Self> {
        Some(Self::RunId(run.resource.destination.as_deref(), run.run_id.as_deref()?))
    }

    pub(crate) fn as_child(run: &'a Run) -> Option<Self> {
        Some(Self::RunId(run.resource.destination.as_deref(), run.parent_run_id.as_deref()?))
    }

    pub(crate) fn by_link(run: &'a Run) -> Option<Self> {
        Some(Self::Link(run.resource.destination.as_deref(), run.context().link?.hash()))
    }
}

/// From when the run began until no event could join it. Runs are related only if these overlap.
pub(crate) fn lifetime(run: &Run) -> Span {
    Span { first: run.began_at().max(run.first_event_at), last: run.closes_at.unwrap_or(Timestamp::MAX) }
}
