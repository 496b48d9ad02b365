//! The SQL shell.

use runlog_sql::{OwnTable, Session, is_terminated, literal};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use super::print::{self, Output};
use crate::{Error, Log, Result};

const HELP: &str = "End a statement with ;   \\d lists tables and views   \\d NAME lists its columns   \\q quits";

/// What a line does to the statement being typed.
enum Typed {
    More,
    Sql(String),
    Help,
    Quit,
}

fn take(statement: &mut String, line: &str) -> Typed {
    let mut words = line.trim().trim_end_matches(';').split_whitespace();
    match (words.next().filter(|_| statement.trim().is_empty()), words.next()) {
        (Some("\\q" | ".quit" | ".exit" | "quit" | "exit"), None) => Typed::Quit,
        (Some("\\d" | "\\dt" | ".tables"), None) => Typed::Sql(
            "SELECT table_schema, table_name, table_type FROM information_schema.tables \
             WHERE table_schema <> 'information_schema' ORDER BY 1, 3, 2"
                .to_owned(),
        ),
        (Some("\\d" | ".schema"), Some(name)) => Typed::Sql(format!(
            "SELECT table_schema, column_name, data_type FROM information_schema.columns \
             WHERE lower({}) IN (table_name, table_schema || '.' || table_name) ORDER BY table_schema, ordinal_position",
            literal(name)
        )),
        (Some(word), _) if word.starts_with(['\\', '.']) || word == "help" => Typed::Help,
        _ => {
            statement.extend([line, "\n"]);
            if is_terminated(statement) { Typed::Sql(std::mem::take(statement)) } else { Typed::More }
        }
    }
}

pub(super) struct Shell<'a> {
    pub log: &'a Log,
    pub destination: Option<String>,
    pub tables: Vec<OwnTable>,
    pub output: Output,
}

impl Shell<'_> {
    fn session(&self) -> Result<Session> {
        Ok(self.log.catalog().session(self.destination.clone().map(|only| vec![only]))?.with_tables(&self.tables)?)
    }

    /// Runs one statement on the latest commit, and prints its result.
    pub(super) async fn print(&self, sql: &str) -> Result<()> {
        print::rows(self.session()?.query(sql).await?, self.output).await
    }

    /// Runs piped statements in turn, and stops at the first that fails.
    pub(super) async fn run_script(&self, script: &str) -> Result<()> {
        let mut statement = String::new();
        for line in script.lines() {
            match take(&mut statement, line) {
                Typed::More => {}
                Typed::Help => print::note(HELP),
                Typed::Quit => return Ok(()),
                Typed::Sql(sql) => self.print(&sql).await?,
            }
        }
        if runlog_sql::parse(&statement)?.is_empty() { Ok(()) } else { self.print(&statement).await }
    }

    pub(super) async fn run(&self) -> Result<()> {
        // Fails at once if there is no store.
        self.session()?.query("SELECT 1").await?;
        let broken = |error: ReadlineError| Error::unavailable(format!("the terminal failed: {error}"));
        let mut editor = DefaultEditor::new().map_err(broken)?;
        let history = std::env::home_dir().map(|home| home.join(".runlog_history"));
        // The shell works without its history, so failures to read and write that are ignored.
        if let Some(path) = &history {
            let _ = editor.load_history(path);
        }
        print::note(format_args!("{}\n{HELP}", self.log.location()));

        let mut statement = String::new();
        loop {
            let prompt = if statement.trim().is_empty() { "runlog> " } else { "   ...> " };
            let line = match tokio::task::block_in_place(|| editor.readline(prompt)) {
                Ok(line) => line,
                Err(ReadlineError::Interrupted) => {
                    statement.clear();
                    continue;
                }
                Err(ReadlineError::Eof) => return Ok(()),
                Err(error) => return Err(broken(error)),
            };
            let typed = format!("{statement}{line}");
            let sql = match take(&mut statement, &line) {
                Typed::More => continue,
                Typed::Help => {
                    print::note(HELP);
                    continue;
                }
                Typed::Quit => return Ok(()),
                Typed::Sql(sql) => sql,
            };
            let _ = editor.add_history_entry(typed.trim());
            if let Some(path) = &history {
                let _ = editor.append_history(path);
            }
            let stopwatch = self.log.clock().stopwatch();
            tokio::select! {
                shown = self.print(&sql) => match shown {
                    Ok(()) => print::note(format_args!("({} ms)", stopwatch.elapsed().as_millis())),
                    Err(error) => print::error(&error),
                },
                _ = tokio::signal::ctrl_c() => print::note("cancelled"),
            }
        }
    }
}
