//! Reads the inputs of one append in turn, and leaves out what has been appended before.

use std::collections::HashMap;
use std::sync::Arc;

use super::file::SharedFile;
use super::identity::{self, FileText, Fingerprint};
use super::input::{Input, Opened};
use super::marks::{Compared, Mark, Marks, NewMark};
use super::old_ids::OldIds;
use super::options::{Appended, Outcome};
use crate::error::Result;
use crate::ingest::{Content, EventBatch, Reader, Rules};
use crate::table::Snapshot;
use crate::task::blocking;

/// Where the marks of earlier appends come from.
pub(super) enum History {
    /// There are no files, or a batch id identifies the append. Inputs are read in full, and get no marks.
    Ignored,
    Store(Arc<Snapshot>, Option<Arc<OldIds>>),
    /// The marks that a server returned, by `beginning`.
    Server(HashMap<String, Marks>),
}

impl History {
    pub(super) fn of_store(snapshot: &Arc<Snapshot>) -> Result<Self> {
        Ok(Self::Store(snapshot.clone(), OldIds::of(snapshot)?.map(Arc::new)))
    }

    fn marks(&self, beginning: &str, destinations: &[String]) -> Result<Marks> {
        match self {
            Self::Ignored => Ok(Marks::default()),
            Self::Store(snapshot, _) => Marks::stored(snapshot, beginning, destinations),
            Self::Server(marks) => Ok(marks.get(beginning).cloned().unwrap_or_default()),
        }
    }
}

/// How much of a file has been appended before.
enum Seen {
    All,
    /// The prefix that the mark covers, or nothing.
    Part(Option<Mark>),
}

/// The input being read.
struct CurrentInput {
    name: String,
    reader: Reader,
    file: Option<CurrentFile>,
    has_records: bool,
}

struct CurrentFile {
    beginning: String,
    turn: Option<i64>,
    is_continued: bool,
    fingerprint: Fingerprint,
}

pub(super) struct Reading<'a> {
    inputs: &'a [Input],
    rules: &'a Rules,
    history: History,
    options: u32,
    /// The position in `inputs` of the current or next input.
    position: usize,
    current: Option<CurrentInput>,
    /// The mark and position of each file already handled in this append, by `beginning`.
    earlier: HashMap<String, Vec<(Mark, usize)>>,
    /// The marks to commit, each with the position of its file.
    new_marks: Vec<(usize, NewMark)>,
    records: u64,
    files_skipped: u64,
    empty_files: Vec<String>,
    matched: Vec<bool>,
}

impl<'a> Reading<'a> {
    pub(super) fn new(inputs: &'a [Input], rules: &'a Rules, history: History) -> Self {
        Self {
            inputs,
            rules,
            history,
            options: identity::of_options(rules),
            position: 0,
            current: None,
            earlier: HashMap::new(),
            new_marks: Vec::new(),
            records: 0,
            files_skipped: 0,
            empty_files: Vec::new(),
            matched: vec![false; rules.mappings.len()],
        }
    }

    /// The number of events and bad records returned so far.
    pub(super) fn records(&self) -> u64 {
        self.records
    }

    /// The next events, and the position of their input.
    pub(super) async fn next(&mut self) -> Result<Option<(usize, EventBatch)>> {
        while self.position < self.inputs.len() {
            if self.current.is_none() {
                self.current = self.open().await?;
            }
            if let Some(current) = &mut self.current
                && let Some(batch) = current.reader.next().await?
            {
                current.has_records |= batch.rows() > 0;
                self.records += batch.rows() as u64;
                return Ok(Some((self.position, batch)));
            }
            match self.current.take() {
                Some(current) => self.close(current),
                None => self.files_skipped += 1,
            }
            self.position += 1;
        }
        Ok(None)
    }

    /// The summary so far, and the marks to commit with the events.
    pub(super) fn finish(mut self) -> (Appended, Vec<(usize, NewMark)>) {
        let mut appended = Appended { files_skipped: self.files_skipped, ..Appended::default() };
        match &self.empty_files[..] {
            [] => {}
            [only] => appended.warnings.push(format!("{only} holds no records")),
            all @ [first, ..] => {
                appended.warnings.push(format!("{} files hold no records, among them {first}", all.len()))
            }
        }
        if self.records > 0 {
            let unmatched = self.rules.mappings.iter().zip(self.matched).filter(|(_, matched)| !matched);
            appended
                .warnings
                .extend(unmatched.map(|(mapping, _)| format!("--map {mapping} found no value in any record")));
        } else {
            self.new_marks.clear();
            appended.outcome = if self.files_skipped > 0 { Outcome::AlreadyCommitted } else { Outcome::Empty };
        }
        (appended, self.new_marks)
    }

    /// Opens the input at `position`. Returns `None` if all of it has been appended before.
    async fn open(&mut self) -> Result<Option<CurrentInput>> {
        let inputs = self.inputs;
        let input = &inputs[self.position];
        let (Opened { name, mut content, file }, rules) = (input.open().await?, input.rules(self.rules));
        let mut current_file = None;
        if let Some(file) = file.filter(|_| !matches!(self.history, History::Ignored)) {
            match self.unseen(file, &rules).await.map_err(|error| error.at(&name))? {
                Some((unseen, file)) => (content, current_file) = (unseen, Some(file)),
                // The manifest is stored already, but the results that follow need its test definitions.
                None if input.is_dbt_manifest() && inputs.len() > 1 => {
                    let mut reader = Reader::open(&name, input.open().await?.content, &rules).await?;
                    while reader.next().await?.is_some() {}
                    return Ok(None);
                }
                None => return Ok(None),
            }
        }
        let reader = Reader::open(&name, content, &rules).await?;
        Ok(Some(CurrentInput { name, reader, file: current_file, has_records: false }))
    }

    fn close(&mut self, CurrentInput { name, reader, file, has_records }: CurrentInput) {
        for (matched, now) in self.matched.iter_mut().zip(reader.matched()) {
            *matched |= now;
        }
        match file {
            Some(file) if has_records => self.add_mark(&file.beginning, file.turn, file.fingerprint.mark(self.options)),
            Some(file) if file.is_continued => self.files_skipped += 1,
            _ if !has_records && self.inputs[self.position].is_file() => self.empty_files.push(name),
            _ => {}
        }
    }

    fn add_mark(&mut self, beginning: &str, turn: Option<i64>, mark: Mark) {
        self.earlier.entry(beginning.to_owned()).or_default().push((mark, self.position));
        self.new_marks.push((self.position, NewMark { beginning: beginning.to_owned(), turn, mark }));
    }

    /// The file's text and the length of its stored prefix. `None` if the whole file is stored.
    async fn unseen(&mut self, file: SharedFile, rules: &Arc<Rules>) -> Result<Option<(Content, CurrentFile)>> {
        let (text, packed) = blocking({
            let (rules, options, is_store) = (rules.clone(), self.options, matches!(self.history, History::Store(..)));
            move || -> Result<_> {
                let text = FileText::open(file, &rules)?;
                let packed = if is_store { text.packed_mark(options)? } else { None };
                Ok((text, packed))
            }
        })
        .await?;
        let Marks { turn, all: mut marks } = self.history.marks(&text.beginning, &rules.destinations)?;
        marks.extend(self.earlier.get(&text.beginning).into_iter().flatten().map(|(mark, _)| *mark));
        match packed {
            Some(packed) if marks.contains(&packed) => return Ok(None),
            Some(packed) => self.add_mark(&text.beginning, turn, packed),
            None => {}
        }
        marks.retain(|mark| mark.options == self.options);
        let Seen::Part(seen) = self.seen(&text, marks, turn, rules).await? else { return Ok(None) };
        let (content, fingerprint) = text.content(seen)?;
        Ok(Some((content, CurrentFile { beginning: text.beginning, turn, is_continued: seen.is_some(), fingerprint })))
    }

    async fn seen(&mut self, text: &FileText, marks: Vec<Mark>, turn: Option<i64>, rules: &Arc<Rules>) -> Result<Seen> {
        let mut compared = compare(text, marks).await?;
        if let (None, History::Store(_, Some(old_ids))) = (&compared.longest, &self.history) {
            let path = self.inputs[self.position].regular_file().map(ToOwned::to_owned);
            let (old_ids, file, rules) = (old_ids.clone(), text.clone(), rules.clone());
            let look_up = move || -> Result<Seen> {
                if old_ids.has_whole(&file, &rules)? {
                    return Ok(Seen::All);
                }
                old_ids.mark(&file, path.as_deref(), &rules).map(Seen::Part)
            };
            match blocking(look_up).await? {
                Seen::All => return Ok(Seen::All),
                Seen::Part(Some(mark)) => compared = compare(text, vec![mark]).await?,
                Seen::Part(None) => {}
            }
        }
        let longest = compared.longest.map(|(mark, _)| mark);
        let Some(whole) = compared.whole.map(|whole| whole.mark(self.options)) else { return Ok(Seen::Part(longest)) };
        if longest == Some(whole) {
            self.earlier.entry(text.beginning.clone()).or_default().push((whole, self.position));
        } else if self.begins_an_earlier_file(&text.beginning, whole, rules).await? {
            self.add_mark(&text.beginning, turn, whole);
        } else {
            return Ok(Seen::Part(longest));
        }
        Ok(Seen::All)
    }

    /// Whether a longer file of this append starts with this text, as a log does with an older copy of itself.
    async fn begins_an_earlier_file(&mut self, beginning: &str, text: Mark, rules: &Arc<Rules>) -> Result<bool> {
        let files = self.earlier.get(beginning).into_iter().flatten();
        let longest = files.filter(|(mark, _)| mark.options == text.options).max_by_key(|(mark, _)| mark.length);
        let Some(&(_, position)) = longest.filter(|(mark, _)| mark.length > text.length) else { return Ok(false) };
        let (Some(file), rules) = (self.inputs[position].open().await?.file, rules.clone()) else { return Ok(false) };
        let compared = blocking(move || FileText::open(file, &rules)?.compare(vec![text])).await?;
        Ok(compared.longest.is_some())
    }
}

async fn compare(text: &FileText, marks: Vec<Mark>) -> Result<Compared> {
    if marks.is_empty() {
        return Ok(Compared::default());
    }
    let text = text.clone();
    blocking(move || text.compare(marks)).await
}
