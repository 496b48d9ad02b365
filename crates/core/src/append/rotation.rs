//! Follows a log across rotations: decides which files to read, and when each one is finished.

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::cutter::Cut;
use super::file::SharedFile;
use super::folder;
use super::identity::{self, FileText};
use super::marks::{Mark, Marks};
use super::old_ids::OldIds;
use super::tail::{self, Growth, Tail};
use crate::error::Result;
use crate::ingest::{Rules, unreadable};
use crate::table::Snapshot;

/// What the follower should do next.
pub(super) enum NextStep {
    Take(Vec<Cut>),
    Wait,
    /// Call [`Rotation::catch_up`]: a new file has content, and the store may already hold some of it.
    CatchUp,
    /// Commit, and call [`Rotation::leave_file`].
    Leave,
}

/// How much of a file has been read into the store.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FileProgress {
    Unread,
    Partial,
    Finished,
    /// The file is shorter than what was stored. This happens when the follower read a line that was written after the
    /// log was copied and before it was truncated.
    ShorterCopy,
}

struct LogFile {
    path: PathBuf,
    file: SharedFile,
}

pub(super) struct Rotation {
    path: PathBuf,
    rules: Arc<Rules>,
    /// The files to read, newest first. The last is the current one.
    files: Vec<LogFile>,
    /// The reader of the current file. `None` until that file has a first line.
    tail: Option<Tail>,
    is_truncated: bool,
    /// The modification time of the last finished file. Rotated files that are newer are read even if the store has no
    /// mark for them.
    last_finished_at: Option<SystemTime>,
}

impl Rotation {
    pub(super) fn new(path: PathBuf, rules: Arc<Rules>) -> Self {
        Self { path, rules, files: Vec::new(), tail: None, is_truncated: false, last_finished_at: None }
    }

    pub(super) fn tail(&mut self) -> Option<&mut Tail> {
        self.tail.as_mut()
    }

    pub(super) fn next(&mut self) -> Result<NextStep> {
        let Some(current) = self.files.last() else {
            return Ok(if self.path.exists() { NextStep::CatchUp } else { NextStep::Wait });
        };
        // Decided before reading, so that lines written just before a rotation are still found.
        let is_complete = self.has_successor(&current.file)?;
        let growth = match &mut self.tail {
            Some(tail) => tail.read(is_complete)?,
            None if has_begun(&current.file, is_complete)? => return Ok(NextStep::CatchUp),
            None => Growth::Nothing,
        };
        self.is_truncated = matches!(growth, Growth::Truncated);
        Ok(match growth {
            Growth::Lines(cuts) => NextStep::Take(cuts),
            Growth::Nothing if !is_complete => NextStep::Wait,
            Growth::Nothing | Growth::Truncated => NextStep::Leave,
        })
    }

    /// Moves to the next file. The current file's lines must have been committed.
    pub(super) fn leave_file(&mut self, snapshot: &Arc<Snapshot>) -> Result<()> {
        self.tail = None;
        if let Some(left) = self.files.pop().filter(|_| !self.is_truncated) {
            self.last_finished_at = left.file.metadata()?.modified().ok();
        }
        // After a truncation, the file's unread lines may be in a rotated copy.
        if std::mem::take(&mut self.is_truncated) || self.files.is_empty() {
            self.find_files(snapshot)?;
        }
        Ok(())
    }

    /// Skips the stored part of the current file. Returns whether the caller must drop its pending events.
    pub(super) fn catch_up(&mut self, snapshot: &Arc<Snapshot>) -> Result<bool> {
        if let Some(tail) = &mut self.tail {
            return tail.catch_up(Marks::stored(snapshot, tail.beginning(), &self.rules.destinations)?, None);
        }
        if self.files.is_empty() {
            self.find_files(snapshot)?;
        }
        if let (Some(current), None) = (self.files.last(), &self.tail)
            && has_begun(&current.file, self.has_successor(&current.file)?)?
        {
            self.tail = Some(self.start(current, snapshot)?.0);
        }
        Ok(true)
    }

    /// Searches from the live file back to the newest file that is at least partly stored. Reading resumes there.
    ///
    /// This hashes the stored part of the newest rotated file even when the live file is known, and may hash a file
    /// more than once.
    fn find_files(&mut self, snapshot: &Arc<Snapshot>) -> Result<()> {
        self.files = Vec::from_iter(open(&self.path)?);
        let rotated = self.rotated()?;
        let old_ids = OldIds::of(snapshot)?;
        // A file that cannot be read is not one that we were reading.
        let progress = |path: &Path| self.progress(path, snapshot, old_ids.as_ref()).unwrap_or(FileProgress::Unread);
        if let (Some(live), Some((_, newest))) = (self.files.last(), rotated.first())
            && has_begun(&live.file, false)?
            && let (tail, true) = self.start(live, snapshot)?
            // A known live file does not prove that the rotated one is finished: an append may have stored the live
            // file, or every file may start with the same line.
            && progress(newest) != FileProgress::Partial
        {
            self.tail = Some(tail);
            return Ok(());
        }
        let count = rotated
            .iter()
            .take_while(|(at, _)| self.last_finished_at.is_some_and(|last_finished_at| *at > last_finished_at))
            .count();
        let known =
            rotated.iter().map(|(_, path)| progress(path)).enumerate().find(|(_, read)| *read != FileProgress::Unread);
        let count = match known {
            Some((position, FileProgress::ShorterCopy)) => position,
            Some((position, _)) => count.max(position + 1),
            None => count,
        };
        for (_, path) in &rotated[..count] {
            self.files.extend(open(path)?);
        }
        Ok(())
    }

    /// Returns a tail positioned after the stored part of the file, and whether any of the file is stored.
    fn start(&self, LogFile { path, file }: &LogFile, snapshot: &Arc<Snapshot>) -> Result<(Tail, bool)> {
        let text = FileText::open(file.decompressed()?, &self.rules)?;
        let marks = Marks::stored(snapshot, &text.beginning, &self.rules.destinations)?;
        let mut tail = Tail::new(text.file.clone(), text.beginning.clone(), identity::of_options(&self.rules))?;
        let is_known = tail.catch_up(marks.clone(), None)?
            || tail.catch_up(marks, self.old_mark(&text, path, OldIds::of(snapshot)?.as_ref())?)?;
        Ok((tail, is_known))
    }

    /// How much of a rotated file the store has.
    fn progress(&self, path: &Path, snapshot: &Snapshot, old_ids: Option<&OldIds>) -> Result<FileProgress> {
        let Some(LogFile { file, .. }) = open(path)? else { return Ok(FileProgress::Unread) };
        let (text, destinations) = (FileText::open(file, &self.rules)?, &self.rules.destinations);
        let marks = Marks::stored(snapshot, &text.beginning, destinations)?.all;
        let furthest = marks.iter().map(|mark| mark.length).max();
        let compared = text.compare(marks)?;
        let (matched, length) = (compared.longest.map(|(mark, _)| mark), compared.whole.map(|whole| whole.length));
        // A follower sets a mark to expire when it reads past that mark.
        let was_read_on = |mark: Mark| snapshot.transaction_expires(&mark.name(&text.beginning, destinations));
        let is_shorter_copy = length.is_some() && length < furthest && matched.map_or(Ok(true), was_read_on)?;
        Ok(match matched {
            Some(mark) if Some(mark.length) == length => FileProgress::Finished,
            _ if is_shorter_copy => FileProgress::ShorterCopy,
            None if self.old_mark(&text, path, old_ids)?.is_none() => FileProgress::Unread,
            _ => FileProgress::Partial,
        })
    }

    fn old_mark(&self, text: &FileText, path: &Path, old_ids: Option<&OldIds>) -> Result<Option<Mark>> {
        old_ids.map_or(Ok(None), |old_ids| old_ids.mark(text, Some(path), &self.rules))
    }

    /// Whether the file has been rotated away and a newer file has content.
    /// Until then, the program may still be writing to this one.
    fn has_successor(&self, file: &SharedFile) -> Result<bool> {
        let ours = file.metadata()?;
        let is_later = |other: &Metadata| other.len() > 0 && !same_file(&ours, other);
        match self.path.metadata() {
            Ok(live) if same_file(&ours, &live) => return Ok(false),
            Ok(live) if is_later(&live) => return Ok(true),
            _ => {}
        }
        let mut newer = self.rotated()?.into_iter().take_while(|(at, _)| ours.modified().is_ok_and(|ours| *at > ours));
        Ok(newer.any(|(_, path)| path.metadata().is_ok_and(|other| is_later(&other))))
    }

    /// Files such as `NAME.1` and `NAME-20260301.gz`, newest first, each with when it was last written.
    fn rotated(&self) -> Result<Vec<(SystemTime, PathBuf)>> {
        let (name, mut found) = (self.path.file_name().unwrap_or_default().to_string_lossy(), Vec::new());
        for entry in std::fs::read_dir(self.path.parent().unwrap_or(&self.path)).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let (other, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
            // While the plain file is still there, its compressed copy may be unfinished.
            let is_being_compressed =
                || folder::without_compression(&other) != other && path.with_extension("").exists();
            if folder::is_rotation_of(&name, &other) && !is_being_compressed() {
                found.extend(entry.metadata().and_then(|metadata| metadata.modified()).ok().map(|at| (at, path)));
            }
        }
        found.sort_by(|a, b| b.cmp(a));
        Ok(found)
    }
}

fn has_begun(file: &SharedFile, is_complete: bool) -> Result<bool> {
    let start = tail::text_start(file)?;
    Ok(file.is_compressed()? || tail::has_first_line(file, start)? || (is_complete && file.metadata()?.len() > start))
}

fn open(path: &Path) -> Result<Option<LogFile>> {
    match File::open(path) {
        Ok(file) => Ok(Some(LogFile { path: path.to_owned(), file: SharedFile::new(file) })),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unreadable(error)),
    }
}

#[cfg(unix)]
fn same_file(a: &Metadata, b: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

#[cfg(not(unix))]
fn same_file(a: &Metadata, b: &Metadata) -> bool {
    a.created().ok() == b.created().ok()
}
