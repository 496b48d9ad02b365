//! Events waiting on local disk for their store. Whichever job on the machine commits next takes them all.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use crate::append::{AppendOptions, Appender, Input, read_whole};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::ingest::OnError;
use crate::table::Change;
use crate::task::lock;
use crate::text::digest;

/// How long to wait for another job's commit, which may take our events along, before making our own.
const LONGEST_WAIT: Duration = Duration::from_millis(1500);
const CHECK_EVERY: Duration = Duration::from_millis(20);

/// One store's folder of waiting events, a file for each.
#[derive(Debug)]
pub(super) struct Spool {
    folder: PathBuf,
    /// The files that this job has written. One that is gone has been committed.
    ours: Mutex<Vec<PathBuf>>,
    /// The events for which no file could be written.
    in_memory: Mutex<Vec<Event>>,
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
        Self {
            folder: root.join(digest([store.trim_end_matches('/')])),
            ours: Mutex::default(),
            in_memory: Mutex::default(),
        }
    }

    pub(super) fn folder(&self) -> &std::path::Path {
        &self.folder
    }

    pub(super) fn keep(&self, events: Vec<Event>) {
        match self.write(&events) {
            Ok(path) => lock(&self.ours).push(path),
            Err(_) => lock(&self.in_memory).extend(events),
        }
    }

    pub(super) fn is_all_on_disk(&self) -> bool {
        lock(&self.in_memory).is_empty()
    }

    /// The events are on disk, and readable only by this user, when this returns.
    fn write(&self, events: &[Event]) -> io::Result<PathBuf> {
        let mut lines = Vec::new();
        for event in events {
            event.write_line(&mut lines);
        }
        std::fs::create_dir_all(&self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&lines)?;
        file.as_file().sync_all()?;
        let path = self.folder.join(format!("{}.jsonl", uuid::Uuid::now_v7()));
        file.persist(&path)?;
        File::open(&self.folder)?.sync_all()?;
        Ok(path)
    }

    fn is_sent(&self) -> bool {
        let mut ours = lock(&self.ours);
        ours.retain(|path| path.exists());
        ours.is_empty() && self.is_all_on_disk()
    }

    /// The turn lasts until the file is dropped. It only saves requests, so going without it does no harm.
    async fn take_turn(&self, clock: &Clock) -> Option<File> {
        let (folder, waited) = (File::open(&self.folder).ok()?, clock.stopwatch());
        while matches!(folder.try_lock(), Err(TryLockError::WouldBlock))
            && waited.elapsed() < LONGEST_WAIT
            && !self.is_sent()
        {
            clock.timer(CHECK_EVERY).await;
        }
        Some(folder)
    }

    /// Commits all that wait, then forgets them. They have ids, so a race or a crash doubles none.
    pub(super) async fn send(&self, appender: &Appender) -> Result<()> {
        let _turn = self.take_turn(appender.table().clock()).await;
        if self.is_sent() {
            return Ok(());
        }
        let events = lock(&self.in_memory).clone();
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
        for input in [Input::bytes(lines), Input::events(events.clone())] {
            batches.extend(read_whole(input.named("runlog run"), rules.clone()).await?);
        }
        appender
            .commit(&batches, Change::write([]))
            .await?
            .ok_or_else(|| Error::unavailable("the commit conflicted"))?;
        lock(&self.in_memory).drain(..events.len());
        for path in taken {
            let _ = std::fs::remove_file(path);
        }
        Ok(())
    }
}
