//! runlog's own recorder and its pings.

use super::tool::Tool;
use crate::facts::fact::Fact;

pub(super) struct Runlog;

impl Tool for Runlog {
    /// A job that only pings a URL never checks for a pause.
    fn obeys_pauses(&self, fact: &Fact<'_>) -> bool {
        !fact.attributes.is_some_and(|attributes| attributes.contains("\"ping\":true"))
    }
}
