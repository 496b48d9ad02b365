//! The files that one path names in turn, as a log is rotated: which of them to read, and when one has ended.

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
pub(super) enum Next {
    Take(Vec<Cut>),
    Wait,
    /// Call [`Rotation::catch_up`]: a file has begun, and the store may have some of it.
    CatchUp,
    /// Commit, and call [`Rotation::leave_file`].
    Leave,
}

/// How much of a file has been read into the store.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Unread,
    Partial,
    Finished,
    /// Copy and truncate leaves one if the follower read a line that was written between the two.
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
    /// Of the current file, once it has begun.
    tail: Option<Tail>,
    is_truncated: bool,
    /// When the file that was left last had been written. Files that were rotated since are read, known or not.
    left_at: Option<SystemTime>,
}

impl Rotation {
    pub(super) fn new(path: PathBuf, rules: Arc<Rules>) -> Self {
        Self { path, rules, files: Vec::new(), tail: None, is_truncated: false, left_at: None }
    }

    pub(super) fn tail(&mut self) -> Option<&mut Tail> {
        self.tail.as_mut()
    }

    pub(super) fn next(&mut self) -> Result<Next> {
        let Some(current) = self.files.last() else {
            return Ok(if self.path.exists() { Next::CatchUp } else { Next::Wait });
        };
        // Decided before reading, so that lines written just before a rotation are still found.
        let is_complete = self.has_successor(&current.file)?;
        let growth = match &mut self.tail {
            Some(tail) => tail.read(is_complete)?,
            None if has_begun(&current.file, is_complete)? => return Ok(Next::CatchUp),
            None => Growth::Nothing,
        };
        self.is_truncated = matches!(growth, Growth::Truncated);
        Ok(match growth {
            Growth::Lines(cuts) => Next::Take(cuts),
            Growth::Nothing if !is_complete => Next::Wait,
            Growth::Nothing | Growth::Truncated => Next::Leave,
        })
    }

    /// Goes on to the next file. The lines of this one must have been committed.
    pub(super) fn leave_file(&mut self, snapshot: &Arc<Snapshot>) -> Result<()> {
        self.tail = None;
        if let Some(left) = self.files.pop().filter(|_| !self.is_truncated) {
            self.left_at = left.file.metadata()?.modified().ok();
        }
        // After a truncation, the rest of what it held may be in a copy.
        if std::mem::take(&mut self.is_truncated) || self.files.is_empty() {
            self.find_files(snapshot)?;
        }
        Ok(())
    }

    /// Moves past what the store has of the current file. Returns whether that made the lines that wait needless.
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

    /// Looks back from the live file to the newest that the store has some of. Reading goes on from there.
    fn find_files(&mut self, snapshot: &Arc<Snapshot>) -> Result<()> {
        self.files = Vec::from_iter(open(&self.path)?);
        let rotated = self.rotated()?;
        let old_ids = OldIds::of(snapshot)?;
        // A file that cannot be read is not one that we were reading.
        let progress = |path: &Path| self.progress(path, snapshot, old_ids.as_ref()).unwrap_or(Progress::Unread);
        if let (Some(live), Some((_, newest))) = (self.files.last(), rotated.first())
            && has_begun(&live.file, false)?
            && let (tail, true) = self.start(live, snapshot)?
            // An append may have taken the live file, or every file may start with the same line.
            && progress(newest) != Progress::Partial
        {
            self.tail = Some(tail);
            return Ok(());
        }
        let count = rotated.iter().take_while(|(at, _)| self.left_at.is_some_and(|left_at| *at > left_at)).count();
        let known =
            rotated.iter().map(|(_, path)| progress(path)).enumerate().find(|(_, read)| *read != Progress::Unread);
        let count = match known {
            Some((position, Progress::ShorterCopy)) => position,
            Some((position, _)) => count.max(position + 1),
            None => count,
        };
        for (_, path) in &rotated[..count] {
            self.files.extend(open(path)?);
        }
        Ok(())
    }

    /// A tail that is past what the store has, and whether it has any.
    fn start(&self, LogFile { path, file }: &LogFile, snapshot: &Arc<Snapshot>) -> Result<(Tail, bool)> {
        let text = FileText::open(file.decompressed()?, &self.rules)?;
        let marks = Marks::stored(snapshot, &text.beginning, &self.rules.destinations)?;
        let mut tail = Tail::new(text.file.clone(), text.beginning.clone(), identity::of_options(&self.rules))?;
        let is_known = tail.catch_up(marks.clone(), None)?
            || tail.catch_up(marks, self.old_mark(&text, path, OldIds::of(snapshot)?.as_ref())?)?;
        Ok((tail, is_known))
    }

    /// How much of a rotated file the store has.
    fn progress(&self, path: &Path, snapshot: &Snapshot, old_ids: Option<&OldIds>) -> Result<Progress> {
        let Some(LogFile { file, .. }) = open(path)? else { return Ok(Progress::Unread) };
        let (text, destinations) = (FileText::open(file, &self.rules)?, &self.rules.destinations);
        let marks = Marks::stored(snapshot, &text.beginning, destinations)?.all;
        let furthest = marks.iter().map(|mark| mark.length).max();
        let compared = text.compare(marks)?;
        let (matched, length) = (compared.longest.map(|(mark, _)| mark), compared.whole.map(|whole| whole.length));
        // A follower sets a mark to expire when it reads on from there.
        let was_read_on = |mark: Mark| snapshot.transaction_expires(&mark.name(&text.beginning, destinations));
        let is_shorter_copy = length.is_some() && length < furthest && matched.map_or(Ok(true), was_read_on)?;
        Ok(match matched {
            Some(mark) if Some(mark.length) == length => Progress::Finished,
            _ if is_shorter_copy => Progress::ShorterCopy,
            None if self.old_mark(&text, path, old_ids)?.is_none() => Progress::Unread,
            _ => Progress::Partial,
        })
    }

    fn old_mark(&self, text: &FileText, path: &Path, old_ids: Option<&OldIds>) -> Result<Option<Mark>> {
        old_ids.map_or(Ok(None), |old_ids| old_ids.mark(text, Some(path), &self.rules))
    }

    /// Whether the file has been rotated away, and a later one has something in it.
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
