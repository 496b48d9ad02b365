//! Bobsled's logs.

use super::tool::Tool;
use crate::facts::notice::NoticeKind;

pub(super) struct Bobsled;

impl Tool for Bobsled {
    fn notice_kind(&self, event_type: &str) -> Option<NoticeKind> {
        (event_type == "table.deleted").then_some(NoticeKind::Retired)
    }
}
