//! Events waiting on local disk for their store. The next job on the machine to commit sends them all.

use std::collections::VecDeque;
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use runlog_core::clock::Clock;
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::task::lock;
use runlog_core::text::{digest, ordered_id};

use super::target::Target;

/// How long to wait for another job's commit, which may include our events, before making our own.
const LONGEST_WAIT: Duration = Duration::from_millis(1500);
const CHECK_EVERY: Duration = Duration::from_millis(20);
/// Approximate size limits: of one file, of one commit, and of the events held in memory when no file can be written.
const FILE_BYTES: usize = 512 << 10;
const COMMIT_BYTES: u64 = 8 << 20;
const MEMORY_BYTES: usize = 64 << 20;

/// One target's folder of waiting events, in files of JSON Lines.
#[derive(Debug)]
pub(super) struct Spool {
    /// `None` for a target that no other job could find.
    folder: Option<PathBuf>,
    /// The files that this job has written, oldest first. One that is gone has been committed.
    ours: Mutex<VecDeque<PathBuf>>,
    /// The events for which no file could be written.
    in_memory: Mutex<Vec<u8>>,
    /// Why some events will never be stored. Cleared once it has been reported.
    loss: Mutex<Option<Error>>,
}

/// A lock on the spool's folder. It only avoids duplicate requests, so sending without it is safe.
struct FolderLock {
    folder: File,
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        // Closing is not enough if the job has forked meanwhile.
        let _ = self.folder.unlock();
    }
}

impl Spool {
    /// The target's spool, under `RUNLOG_SPOOL` or else the user's state folder.
    pub(super) fn of(target: &dyn Target) -> Self {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let state = || variable("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let root =
            variable("RUNLOG_SPOOL").unwrap_or_else(|| state().unwrap_or_else(std::env::temp_dir).join("runlog/spool"));
        let root = std::path::absolute(&root).unwrap_or(root);
        Self {
            folder: target.identity().map(|identity| root.join(digest(identity))),
            ours: Mutex::default(),
            in_memory: Mutex::default(),
            loss: Mutex::default(),
        }
    }

    pub(super) fn keep(&self, mut lines: &[u8]) {
        while !lines.is_empty() {
            let part = first_lines(lines);
            lines = &lines[part.len()..];
            match self.write(part) {
                Ok(path) => lock(&self.ours).push_back(path),
                Err(_) if lock(&self.in_memory).len() < MEMORY_BYTES => lock(&self.in_memory).extend(part),
                Err(error) => {
                    self.lose(format!("some events are lost, as they cannot be kept {}: {error}", self.place()))
                }
            }
        }
    }

    fn lose(&self, why: String) {
        *lock(&self.loss) = Some(Error::unavailable(why));
    }

    pub(super) fn take_loss(&self) -> Result<()> {
        lock(&self.loss).take().map_or(Ok(()), Err)
    }

    /// Says, for an error message, what happens to the events if this job does not send them.
    pub(super) fn describe_unsent(&self) -> String {
        if lock(&self.in_memory).is_empty() {
            format!("the events wait for the next run {}", self.place())
        } else {
            format!("the events are lost when this process ends, as they cannot be kept {}", self.place())
        }
    }

    fn place(&self) -> String {
        self.folder.as_ref().map_or("on disk".to_owned(), |folder| format!("in {}", folder.display()))
    }

    /// The events are on disk, and readable only by this user, when this returns.
    fn write(&self, lines: &[u8]) -> io::Result<PathBuf> {
        let folder = self.folder.as_ref().ok_or_else(|| io::Error::other("the store has no location"))?;
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(lines)?;
        file.as_file().sync_all()?;
        let path = folder.join(format!("{}.jsonl", ordered_id()));
        file.persist(&path)?;
        File::open(folder)?.sync_all()?;
        Ok(path)
    }

    pub(super) fn is_sent(&self) -> bool {
        let mut ours = lock(&self.ours);
        while ours.pop_front_if(|path| !path.exists()).is_some() {}
        ours.is_empty() && lock(&self.in_memory).is_empty()
    }

    async fn lock_folder(&self, clock: &Clock) -> Option<FolderLock> {
        let (folder, waited) = (File::open(self.folder.as_ref()?).ok()?, clock.stopwatch());
        while matches!(folder.try_lock(), Err(TryLockError::WouldBlock))
            && waited.elapsed() < LONGEST_WAIT
            && !self.is_sent()
        {
            clock.timer(CHECK_EVERY).await;
        }
        Some(FolderLock { folder })
    }

    /// Commits every waiting event, then deletes its file. Events have ids, so a race or a crash stores none twice.
    pub(super) async fn send(&self, target: &dyn Target, clock: &Clock) -> Result<()> {
        let _folder_lock = self.lock_folder(clock).await;
        if self.is_sent() {
            return Ok(());
        }
        self.send_from_memory(target).await?;
        for group in self.groups() {
            match commit(&group, target).await {
                Err(error) if is_refusal(&error) => self.send_one_by_one(&group, target).await?,
                committed => committed?,
            }
        }
        Ok(())
    }

    async fn send_from_memory(&self, target: &dyn Target) -> Result<()> {
        loop {
            let lines = first_lines(&lock(&self.in_memory)).to_vec();
            let length = lines.len();
            if length == 0 {
                return Ok(());
            }
            match target.commit(lines.into()).await {
                Err(error) if is_refusal(&error) => self.lose(format!("some events are lost: {}", error.message())),
                committed => committed?,
            }
            lock(&self.in_memory).drain(..length);
        }
    }

    /// A file that is refused by itself is set aside, so that it does not hold up the others.
    async fn send_one_by_one(&self, files: &[PathBuf], target: &dyn Target) -> Result<()> {
        for file in files {
            match commit(std::slice::from_ref(file), target).await {
                Err(error) if is_refusal(&error) => {
                    let aside = file.with_extension("refused");
                    let _ = std::fs::rename(file, &aside);
                    self.lose(format!("the events in {} were refused: {}", aside.display(), error.message()));
                }
                committed => committed?,
            }
        }
        Ok(())
    }

    /// The waiting files, oldest first, in groups that each make a commit.
    fn groups(&self) -> Vec<Vec<PathBuf>> {
        let entries = self.folder.iter().flat_map(std::fs::read_dir).flatten().flatten();
        let mut files: Vec<PathBuf> = entries.map(|entry| entry.path()).filter(|path| is_waiting(path)).collect();
        files.sort();
        let (mut groups, mut room) = (Vec::<Vec<PathBuf>>::new(), 0);
        for file in files {
            let size = file.metadata().map_or(0, |metadata| metadata.len());
            match groups.last_mut().filter(|_| size <= room) {
                Some(group) => group.push(file),
                None => {
                    groups.push(vec![file]);
                    room = COMMIT_BYTES;
                }
            }
            room = room.saturating_sub(size);
        }
        groups
    }
}

fn is_waiting(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "jsonl")
}

/// Whether the fault is in the events, so that trying again cannot help.
fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::BadInput | ErrorKind::TooLarge)
}

/// The leading whole lines that fit in one file, and at least one line.
fn first_lines(lines: &[u8]) -> &[u8] {
    let end = memchr::memrchr(b'\n', &lines[..lines.len().min(FILE_BYTES)]).or_else(|| memchr::memchr(b'\n', lines));
    &lines[..end.map_or(lines.len(), |newline| newline + 1)]
}

async fn commit(files: &[PathBuf], target: &dyn Target) -> Result<()> {
    let (mut lines, mut taken) = (Vec::new(), Vec::new());
    for path in files {
        // Another job may have sent it meanwhile.
        if let Ok(bytes) = std::fs::read(path) {
            lines.extend(bytes);
            taken.push(path);
        }
    }
    if !lines.is_empty() {
        target.commit(lines.into()).await?;
    }
    for path in taken {
        let _ = std::fs::remove_file(path);
    }
    Ok(())
}
