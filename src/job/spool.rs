//! Events waiting on local disk for a store that could not be reached.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::append::{Input, append_change, digest, read_whole};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::log::Log;

/// One store's folder of waiting events, a file for each.
#[derive(Debug, Clone)]
pub(super) struct Spool(PathBuf);

impl Spool {
    /// Under `RUNLOG_SPOOL`, or else the user's state folder.
    pub(super) fn of(store: &str) -> Self {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let state = || variable("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let root =
            variable("RUNLOG_SPOOL").unwrap_or_else(|| state().unwrap_or_else(std::env::temp_dir).join("runlog/spool"));
        let folder = (!crate::store::is_url(store)).then(|| std::path::absolute(store).ok()).flatten();
        let store =
            folder.map_or(store.to_owned(), |folder| folder.components().collect::<PathBuf>().display().to_string());
        Self(root.join(digest([store.trim_end_matches('/')])))
    }

    pub(super) fn folder(&self) -> &std::path::Path {
        &self.0
    }

    /// The events are on disk, and readable only by this user, when this returns.
    pub(super) fn keep(&self, events: &[Event]) -> io::Result<()> {
        let mut lines = Vec::new();
        events.iter().for_each(|event| event.write_line(&mut lines));
        std::fs::create_dir_all(&self.0)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        file.write_all(&lines)?;
        file.as_file().sync_all()?;
        file.persist(self.0.join(format!("{}.jsonl", uuid::Uuid::now_v7())))?;
        if cfg!(unix) { std::fs::File::open(&self.0)?.sync_all() } else { Ok(()) }
    }

    /// Commits `events` and all that wait, then forgets those. They have ids, so a race or a crash doubles none.
    pub(super) async fn send(&self, log: &Log, events: &[Event]) -> Result<()> {
        let entries = std::fs::read_dir(&self.0).into_iter().flatten().flatten();
        let waiting = entries
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
        let (mut lines, mut taken) = (Vec::new(), Vec::new());
        for path in waiting {
            if let Ok(bytes) = std::fs::read(&path) {
                lines.extend(bytes);
                taken.push(path);
            }
        }
        events.iter().for_each(|event| event.write_line(&mut lines));
        // A record that a contract refuses is stored as a violation, or it would block the spool for good.
        let rules = crate::AppendOptions::default().on_error(crate::OnError::Quarantine).rules(log.settings())?;
        let pieces = read_whole(Input::bytes(lines).named("runlog run"), rules.into()).await?;
        log.commit_pieces(&pieces, append_change(Vec::new()))
            .await?
            .ok_or_else(|| Error::unavailable("the commit conflicted"))?;
        taken.iter().for_each(|path| drop(std::fs::remove_file(path)));
        Ok(())
    }
}
