//! All that one pass knows when it revises the incidents, and what that says of one resource. No I/O.

use runlog_core::text::shortened;
use runlog_core::time::Timestamp;

use super::trouble::Troubles;
use crate::alert::{self, Alert};
use crate::declared::Declarations;
use crate::facts::key::ResourceKey;
use crate::health::latest_notices::PausedBy;
use crate::health::relations;
use crate::health::summary::{SortedSummaries, Summary};
use crate::signals::pass_time::PassTime;
use crate::tools;

pub(super) const MAX_NAME_CHARACTERS: usize = 300;

pub(crate) struct Situation<'a> {
    pub summaries: &'a SortedSummaries,
    pub troubles: &'a Troubles<'a>,
    pub declarations: &'a Declarations,
    pub alerts: &'a [Alert],
    pub time: PassTime,
    /// Trouble that was last seen before this time is historical, and is not announced.
    pub news_from: Timestamp,
    /// Whether a node's name must come with its project.
    pub has_several_projects: bool,
}

impl Situation<'_> {
    /// When the resource's mute began or was last changed, if it is muted.
    pub(super) fn muted_from(&self, key: &ResourceKey) -> Option<Timestamp> {
        let mutes = self.summaries.get(key)?.latest.mutes.as_ref()?;
        Some(mutes.in_force(self.time.now)?.start.max(mutes.at))
    }

    pub(super) fn is_paused_by_setting(&self, key: &ResourceKey) -> bool {
        self.summaries.get(key).and_then(Summary::auto_paused_by) == Some(PausedBy::Setting)
    }

    pub(super) fn name(&self, key: &ResourceKey) -> Option<String> {
        let name = shortened(self.summaries.get(key)?.name()?, MAX_NAME_CHARACTERS);
        Some(match tools::project_of(key).filter(|_| self.has_several_projects) {
            Some(project) => format!("{project}.{name}"),
            None => name.into_owned(),
        })
    }

    /// The resource's owners, which commas separate.
    pub(super) fn owner(&self, key: &ResourceKey) -> Option<&str> {
        let of_rule = || alert::of(key, self.alerts)?.owner.as_deref();
        self.declarations.of(&key.resource()?).owner.or_else(of_rule).or_else(|| relations::owner(key, self.summaries))
    }
}
