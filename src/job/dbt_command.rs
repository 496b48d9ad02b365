//! What a wrapped command asks of dbt, read from its arguments. No I/O.

use std::ffi::OsString;
use std::path::Path;

use itertools::Itertools;

const PROGRAMS: [&str; 3] = ["dbt", "dbtf", "dbt-ol"];
const SHELLS: [&str; 4] = ["sh", "bash", "dash", "zsh"];
const BUILDS_NOTHING: [&str; 5] = ["compile", "parse", "show", "list", "ls"];
const CHORES: [&str; 4] = ["deps", "clean", "debug", "docs"];
const RUNS_NODES: [&str; 9] = ["build", "run", "test", "seed", "snapshot", "source", "retry", "clone", "run-operation"];
/// Options that may precede the subcommand, and whose value could be mistaken for one.
const TAKES_NAME: [&str; 7] =
    ["-t", "--target", "--profile", "--project-dir", "--profiles-dir", "--target-path", "--log-path"];

/// The arguments of each invocation of dbt in a command.
#[derive(Debug)]
pub(crate) struct DbtCommand {
    invocations: Vec<Vec<String>>,
}

impl DbtCommand {
    /// `None` unless the program is dbt, or `runs_dbt` says that the command runs it.
    pub(crate) fn of(command: &[OsString], runs_dbt: bool) -> Option<Self> {
        let words: Vec<String> = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        if !runs_dbt && !is_one_of(words.first()?, &PROGRAMS) {
            return None;
        }
        let invocations = match &words[..] {
            [shell, .., option, script]
                if is_one_of(shell, &SHELLS) && option.starts_with('-') && option.ends_with('c') =>
            {
                let unquoted = |word: &str| word.replace(['"', '\''], "");
                let lines = script.replace("\\\n", " ");
                let commands = lines.split(['&', '|', ';', '\n']);
                commands.filter_map(|line| after_dbt(&Vec::from_iter(line.split_whitespace().map(unquoted)))).collect()
            }
            // A script that does not name dbt is taken to pass its arguments on.
            _ => vec![after_dbt(&words).unwrap_or_else(|| words[1..].to_vec())],
        };
        Some(Self { invocations })
    }

    /// The last value given to an option. One that a shell has yet to expand is unknown.
    pub(super) fn option(&self, names: &[&str]) -> Option<String> {
        let mut found = None;
        for arguments in &self.invocations {
            for (position, word) in arguments.iter().enumerate() {
                for name in names {
                    let is_short = !name.starts_with("--");
                    match word.strip_prefix(name) {
                        Some("") => found = arguments.get(position + 1).map(String::as_str),
                        Some(rest) if is_short || rest.starts_with('=') => found = Some(rest.trim_start_matches('=')),
                        _ => {}
                    }
                }
            }
        }
        found.filter(|value| !value.is_empty() && !value.contains(['$', '`'])).map(str::to_owned)
    }

    /// Whether the command only checks the freshness of sources, apart from preparing for that.
    pub(crate) fn only_checks_sources(&self) -> bool {
        let names = self.invocations.iter().map(|arguments| subcommand(arguments));
        names.filter(|name| !name.is_some_and(|name| CHORES.contains(&name))).dedup().eq([Some("source")])
    }

    /// Whether the command builds nothing, so that its success says nothing of the project's data. A job that has a name
    /// of its own may exist to do a chore, such as writing the docs, and that is then no dry run.
    pub(crate) fn is_dry_run(&self, has_own_name: bool) -> bool {
        let is_dry = |arguments: &Vec<String>| {
            subcommand(arguments)
                .is_some_and(|name| BUILDS_NOTHING.contains(&name) || (CHORES.contains(&name) && !has_own_name))
                || arguments.iter().any(|word| word == "--empty")
        };
        let is_chore = |arguments: &Vec<String>| subcommand(arguments).is_some_and(|name| CHORES.contains(&name));
        self.invocations.iter().any(is_dry) && self.invocations.iter().all(|each| is_dry(each) || is_chore(each))
    }
}

fn is_one_of(word: &str, programs: &[&str]) -> bool {
    Path::new(word).file_name().is_some_and(|name| programs.iter().any(|program| name == *program))
}

/// The words after dbt's name. A folder may have that name too, as in `cd dbt` or `uv run --project dbt dbt build`.
fn after_dbt(words: &[String]) -> Option<Vec<String>> {
    let at = words.windows(2).position(|pair| is_one_of(&pair[0], &PROGRAMS) && !is_one_of(&pair[1], &PROGRAMS))?;
    Some(words[at + 1..].to_vec())
}

fn subcommand(arguments: &[String]) -> Option<&str> {
    let is_known = |word: &&str| BUILDS_NOTHING.contains(word) || CHORES.contains(word) || RUNS_NODES.contains(word);
    let before = std::iter::once("").chain(arguments.iter().map(String::as_str));
    let free = before.zip(arguments).filter(|(before, _)| !TAKES_NAME.contains(before));
    free.map(|(_, word)| word.as_str()).find(is_known)
}
