//! Events waiting on local disk for a store that could not be reached.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::append::{AppendOptions, Appender, Input, read_whole};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::ingest::OnError;
use crate::table::Change;
use crate::text::digest;

/// One store's folder of waiting events, a file for each.
#[derive(Debug, Clone)]
pub(super) struct Spool {
    folder: PathBuf,
}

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
        Self { folder: root.join(digest([store.trim_end_matches('/')])) }
    }

    pub(super) fn folder(&self) -> &std::path::Path {
        &self.folder
    }

    /// The events are on disk, and readable only by this user, when this returns.
    pub(super) fn keep(&self, events: &[Event]) -> io::Result<()> {
        let mut lines = Vec::new();
        for event in events {
            event.write_line(&mut lines);
        }
        std::fs::create_dir_all(&self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&lines)?;
        file.as_file().sync_all()?;
        file.persist(self.folder.join(format!("{}.jsonl", uuid::Uuid::now_v7())))?;
        if cfg!(unix) { std::fs::File::open(&self.folder)?.sync_all() } else { Ok(()) }
    }

    /// Commits `events` and all that wait, then forgets those. They have ids, so a race or a crash doubles none.
    pub(super) async fn send(&self, appender: &Appender, events: &[Event]) -> Result<()> {
        let entries = std::fs::read_dir(&self.folder).into_iter().flatten().flatten();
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
        // A record that a contract refuses is stored as a violation, or it would block the spool for good.
        let rules = appender.rules(&AppendOptions::default().on_error(OnError::Quarantine))?;
        let mut batches = Vec::new();
        for input in [Input::bytes(lines), Input::events(events.to_vec())] {
            batches.extend(read_whole(input.named("runlog run"), rules.clone()).await?);
        }
        appender
            .commit(&batches, Change::write([]))
            .await?
            .ok_or_else(|| Error::unavailable("the commit conflicted"))?;
        for path in taken {
            let _ = std::fs::remove_file(path);
        }
        Ok(())
    }
}
