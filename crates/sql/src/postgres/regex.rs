//! PostgreSQL's regular expressions, run by Rust's engine.
//!
//! The two differ in some escapes, and in which match they take: Rust the first in the order of the pattern, and
//! PostgreSQL the longest, or the shortest if the pattern's first quantifier is lazy.

use std::cell::OnceCell;
use std::ops::Range;
use std::str::Chars;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Int32Array, ListBuilder, StringViewArray, StringViewBuilder};
use arrow::datatypes::DataType;
use datafusion::logical_expr::ScalarUDF;
use regex_automata::meta::Regex;
use regex_automata::{Anchored, Input, MatchKind};
use runlog_core::text::excerpt;

use super::function::{function, texts};
use crate::error::{Result, SqlError};

fn unsupported(what: impl std::fmt::Display) -> SqlError {
    SqlError::query(format!("{what} is not supported in a regular expression")).with_state("0A000")
}

fn invalid(why: impl std::fmt::Display) -> SqlError {
    SqlError::query(format!("a regular expression is not valid: {why}")).with_state("2201B")
}

/// A pattern in Rust's syntax. Its groups are named `g1`, `g2` and so on.
struct Translated {
    forward: String,
    /// With the branches of each alternation in the opposite order.
    backward: String,
    groups: usize,
    is_lazy: bool,
}

/// A pair of brackets that is being read, or the whole pattern.
#[derive(Default)]
struct Group {
    opening: String,
    /// Each branch, in its forward and its backward form. The last branch is still being parsed.
    branches: Vec<[String; 2]>,
    /// Whether the first atom with a preference is lazy, and whether the latest atom is.
    first_is_lazy: Option<bool>,
    latest_is_lazy: Option<bool>,
}

impl Group {
    fn new(opening: String) -> Self {
        Self { opening, branches: vec![Default::default()], ..Self::default() }
    }

    fn push(&mut self, forward: &str, backward: &str) {
        if let Some([ahead, behind]) = self.branches.last_mut() {
            ahead.push_str(forward);
            behind.push_str(backward);
        }
    }

    fn push_atom(&mut self, forward: &str, backward: &str, is_lazy: Option<bool>) {
        self.first_is_lazy = self.first_is_lazy.or(self.latest_is_lazy);
        self.latest_is_lazy = is_lazy;
        self.push(forward, backward);
    }

    fn close(self, closing: &str) -> (String, String, Option<bool>) {
        let forward = itertools::join(self.branches.iter().map(|[forward, _]| forward), "|");
        let backward = itertools::join(self.branches.iter().rev().map(|[_, backward]| backward), "|");
        let is_lazy = if self.branches.len() > 1 { Some(false) } else { self.first_is_lazy.or(self.latest_is_lazy) };
        (format!("{}{forward}{closing}", self.opening), format!("{}{backward}{closing}", self.opening), is_lazy)
    }
}

/// The deepest nesting of groups allowed. Each level copies what is within it.
const MAX_DEPTH: usize = 100;

fn translate(pattern: &str, flags: &str) -> Result<Translated> {
    let embedded = pattern.strip_prefix("(?").and_then(|rest| rest.split_once(')'));
    let (embedded, pattern) =
        embedded.filter(|(flags, _)| flags.chars().all(char::is_alphabetic)).unwrap_or(("", pattern));
    let (mut ignores_case, mut is_by_line) = (false, false);
    for flag in flags.chars().chain(embedded.chars()) {
        match flag {
            'i' | 'c' => ignores_case = flag == 'i',
            'n' | 'm' | 's' => is_by_line = flag != 's',
            _ => return Err(unsupported(format_args!("the flag {flag}")).with_hint("use i, c, n or s")),
        }
    }
    // A pattern with no flags can be turned into a faster LIKE.
    let modes = [(ignores_case, "(?i)"), (is_by_line, "(?m)"), (!is_by_line && pattern.contains('.'), "(?s)")];
    let mut current = Group::new(modes.iter().filter(|(is_set, _)| *is_set).map(|(_, mode)| *mode).collect());
    let (mut rest, mut outer, mut groups) = (pattern.chars(), Vec::new(), 0);
    while let Some(character) = rest.next() {
        let atom = match character {
            '(' => {
                let opening = if skip(&mut rest, "?:") {
                    "(?:".to_owned()
                } else if rest.as_str().starts_with('?') || outer.len() == MAX_DEPTH {
                    return Err(unsupported("looking ahead or behind, or this kind of group"));
                } else {
                    groups += 1;
                    format!("(?P<g{groups}>")
                };
                outer.push(std::mem::replace(&mut current, Group::new(opening)));
                continue;
            }
            ')' => {
                let enclosing = outer.pop().ok_or_else(|| invalid("a ) has no ("))?;
                let (forward, backward, is_lazy) = std::mem::replace(&mut current, enclosing).close(")");
                current.push_atom(&forward, &backward, is_lazy);
                continue;
            }
            '|' => {
                current.branches.push(Default::default());
                continue;
            }
            '{' if !rest.as_str().starts_with(|next: char| next.is_ascii_digit()) => r"\{".to_owned(),
            '*' | '+' | '?' | '{' => {
                let mut quantifier =
                    character.to_string() + if character == '{' { through(&mut rest, "}")? } else { "" };
                let is_lazy = skip(&mut rest, "?");
                // An exact count leaves the atom's own preference.
                if character != '{' || quantifier.contains(',') {
                    current.latest_is_lazy = Some(is_lazy);
                }
                quantifier.extend(is_lazy.then_some('?'));
                current.push(&quantifier, &quantifier);
                continue;
            }
            '[' => class(&mut rest, is_by_line)?,
            '\\' => escape(&mut rest)?,
            other => other.to_string(),
        };
        current.push_atom(&atom, &atom, None);
    }
    if !outer.is_empty() {
        return Err(invalid("a ( has no )"));
    }
    let (forward, backward, is_lazy) = current.close("");
    Ok(Translated { forward, backward, groups, is_lazy: is_lazy == Some(true) })
}

/// Moves past `prefix`, if that comes next.
fn skip(rest: &mut Chars<'_>, prefix: &str) -> bool {
    rest.as_str().strip_prefix(prefix).map(|after| *rest = after.chars()).is_some()
}

/// Takes everything up to and including `end`.
fn through<'a>(rest: &mut Chars<'a>, end: &str) -> Result<&'a str> {
    let length = rest.as_str().find(end).ok_or_else(|| invalid(format_args!("a {end} is missing")))? + end.len();
    let (taken, after) = rest.as_str().split_at(length);
    *rest = after.chars();
    Ok(taken)
}

/// Translates what follows a backslash.
fn escape(rest: &mut Chars<'_>) -> Result<String> {
    let known = match rest.next().ok_or_else(|| invalid("it ends with a backslash"))? {
        'b' | 'B' => {
            let error = SqlError::query(r"\b and \B are characters to PostgreSQL, and the edges of words to others");
            return Err(error
                .with_hint(r"write \y for the edge of a word, and \Y for anywhere else")
                .with_state("0A000"));
        }
        '0'..='9' => return Err(unsupported("a back-reference")),
        'y' => r"\b",
        'Y' => r"\B",
        'm' => r"\b{start}",
        'M' => r"\b{end}",
        'Z' => r"\z",
        'd' => "[0-9]",
        'D' => "[^0-9]",
        'e' => r"\x1b",
        letter @ ('p' | 'P') if rest.as_str().starts_with('{') => {
            return Ok(format!(r"\{letter}{}", through(rest, "}")?));
        }
        other if "<>".contains(other) || !other.is_ascii() => return Ok(other.to_string()),
        other => return Ok(format!(r"\{other}")),
    };
    Ok(known.to_owned())
}

/// Translates what follows a `[`. In Rust's syntax the named classes are ASCII only, and `[`, `&&` and `~~` are
/// operators.
fn class(rest: &mut Chars<'_>, is_by_line: bool) -> Result<String> {
    let (is_negated, mut members) = (skip(rest, "^"), String::new());
    loop {
        match rest.next().ok_or_else(|| invalid("a ] is missing"))? {
            ']' if !members.is_empty() => break,
            '[' if skip(rest, ":") => match through(rest, ":]")? {
                "alpha:]" => members.push_str(r"\p{Alphabetic}"),
                "alnum:]" => members.push_str(r"\p{Alphabetic}0-9"),
                "upper:]" => members.push_str(r"\p{Uppercase}"),
                "lower:]" => members.push_str(r"\p{Lowercase}"),
                "space:]" => members.push_str(r"\s"),
                "word:]" => members.push_str(r"\w"),
                name @ ("digit:]" | "xdigit:]" | "blank:]" | "cntrl:]" | "ascii:]" | "punct:]") => {
                    members.extend(["[:", name]);
                }
                name => return Err(unsupported(format_args!("the class [:{name}"))),
            },
            '[' if rest.as_str().starts_with(['.', '=']) => return Err(unsupported("a collating element")),
            '\\' => members.push_str(&escape(rest)?),
            special @ ('[' | ']' | '&' | '~' | '^') => members.extend(['\\', special]),
            other => members.push(other),
        }
    }
    Ok(match (is_negated, is_by_line) {
        (true, true) => format!(r"[^\n[{members}]]"),
        (true, false) => format!("[^{members}]"),
        (false, _) => format!("[{members}]"),
    })
}

fn compiled(source: &str, kind: MatchKind) -> Result<Regex> {
    let built = Regex::builder().configure(Regex::config().match_kind(kind)).build(source);
    built.map_err(|error| match error.syntax_error() {
        Some(syntax) => invalid(syntax.to_string().rsplit("error: ").next().unwrap_or_default()),
        None => invalid(error),
    })
}

struct Pattern {
    translated: Translated,
    /// `starts` finds where a match starts, and `ends` where it can end.
    starts: Regex,
    ends: Regex,
    /// The regexes that capture groups, anchored to the end of the text: the forward pattern, and the backward one if
    /// it differs.
    dividers: OnceCell<Result<Vec<Regex>>>,
}

impl Pattern {
    fn new(pattern: &str, flags: &str) -> Result<Self> {
        let translated = translate(pattern, flags)?;
        let starts = compiled(&translated.forward, MatchKind::LeftmostFirst)?;
        let ends = compiled(&translated.forward, MatchKind::All)?;
        Ok(Self { translated, starts, ends, dividers: OnceCell::new() })
    }

    /// The matches from the byte `from` on.
    fn matches(&self, text: &str, from: usize) -> impl Iterator<Item = Range<usize>> {
        let mut from = Some(from);
        std::iter::from_fn(move || {
            let start = self.starts.search(&Input::new(text).range(from?..))?.start();
            let rest = Input::new(text).range(start..).anchored(Anchored::Yes).earliest(self.translated.is_lazy);
            let end = self.ends.search_half(&rest)?.offset();
            from = if end > start { Some(end) } else { text[end..].chars().next().map(|next| end + next.len_utf8()) };
            Some(start..end)
        })
    }

    /// The text that each group captured in a match. Fails if that depends on the order of alternatives, where
    /// PostgreSQL's rules differ from Rust's.
    fn groups<'a>(&self, text: &'a str, found: &Range<usize>) -> Result<Vec<Option<&'a str>>> {
        let Translated { forward, backward, groups, .. } = &self.translated;
        let dividers = self.dividers.get_or_init(|| {
            let orders = std::iter::once(forward).chain((backward != forward).then_some(backward));
            orders.map(|source| compiled(&format!(r"(?:{source})\z"), MatchKind::LeftmostFirst)).collect()
        });
        let divide = |regex: &Regex| {
            let mut captures = regex.create_captures();
            let matched = Input::new(&text[..found.end]).range(found.start..).anchored(Anchored::Yes);
            regex.search_captures(&matched, &mut captures);
            let group = |number| captures.get_group_by_name(&format!("g{number}")).map(|span| &text[span.range()]);
            captures.is_match().then(|| (1..=*groups).map(group).collect::<Vec<_>>())
        };
        let divisions = dividers.as_ref().map_err(SqlError::clone)?.iter().map(divide);
        itertools::Itertools::all_equal_value(&mut { divisions }).ok().flatten().ok_or_else(|| {
            unsupported(format_args!("dividing {} among groups in more than one way", excerpt(&text[found.clone()])))
                .with_hint("write alternatives of which only one can match")
        })
    }

    /// In the replacement `\1` is a group, `\&` the whole match and `\\` a backslash.
    fn replace(&self, text: &str, replacement: &str, most: usize) -> Result<String> {
        let (mut out, mut copied) = (String::new(), 0);
        for found in self.matches(text, 0).take(most) {
            out.push_str(&text[copied..found.start]);
            let (mut characters, mut groups) = (replacement.chars().peekable(), None);
            while let Some(character) = characters.next() {
                match characters.next_if(|next| character == '\\' && matches!(next, '1'..='9' | '&' | '\\')) {
                    Some('&') => out.push_str(&text[found.clone()]),
                    Some(digit @ '1'..='9') => {
                        let groups = groups.get_or_insert_with(|| self.groups(text, &found));
                        let group = groups.as_ref().map_err(SqlError::clone)?.get(digit as usize - '1' as usize);
                        out.extend(group.copied().flatten());
                    }
                    _ => out.push(character),
                }
            }
            copied = found.end;
        }
        Ok(out + &text[copied..])
    }
}

/// A function of a text, a pattern and more, which is NULL if any of them is.
struct RegexFunction {
    name: &'static str,
    returns: DataType,
    /// How many arguments the function takes.
    counts: std::ops::RangeInclusive<usize>,
    /// The position of the flags among them.
    flags: usize,
}

impl RegexFunction {
    /// `value` gets the pattern and a row's arguments as text.
    fn define<T: 'static>(
        self,
        value: fn(&Pattern, &[&str]) -> Result<Option<T>>,
        array: fn(Vec<Option<T>>) -> ArrayRef,
    ) -> ScalarUDF {
        let Self { name, returns, counts, flags } = self;
        let returns = move |types: &[DataType]| {
            let is_text =
                |kind: &DataType| kind.is_string() || kind.is_null() || matches!(kind, DataType::Dictionary(..));
            (counts.contains(&types.len()) && types[..2].iter().all(is_text)).then(|| returns.clone())
        };
        function(name, returns, move |arguments| {
            let columns = arguments.iter().map(texts).collect::<Result<Vec<_>, _>>()?;
            let (mut values, mut given) = (Vec::new(), Vec::new());
            let mut latest: Option<((&str, &str), Pattern)> = None;
            for row in 0..columns[0].len() {
                if columns.iter().any(|column| column.is_null(row)) {
                    values.push(None);
                    continue;
                }
                given.clear();
                given.extend(columns.iter().map(|column| column.value(row)));
                let source = (given[1], given.get(flags).copied().unwrap_or(""));
                let (_, pattern) = match &mut latest {
                    Some(known) if known.0 == source => known,
                    other => {
                        let flags = if name == "regexp_replace" { &source.1.replace('g', "") } else { source.1 };
                        other.insert((source, Pattern::new(source.0, flags)?))
                    }
                };
                values.push(value(pattern, &given)?);
            }
            Ok(array(values))
        })
    }
}

/// An argument that counts from 1, and is 1 if it is left out, as an index.
fn index(argument: Option<&&str>) -> Result<usize> {
    let index = argument.map_or(Some(0), |number| number.parse::<usize>().ok()?.checked_sub(1));
    index.ok_or_else(|| SqlError::query("a position in a text, or of a match, starts at 1").with_state("22023"))
}

/// The matches from the character that the third argument names.
fn matches_from<'a>(pattern: &'a Pattern, given: &[&'a str]) -> Result<impl Iterator<Item = Range<usize>> + use<'a>> {
    let text = given[0];
    let from = text.char_indices().map(|(at, _)| at).chain([text.len()]).nth(index(given.get(2))?);
    Ok(from.into_iter().flat_map(move |from| pattern.matches(text, from)))
}

fn first_match(pattern: &Pattern, given: &[&str]) -> Result<Option<Vec<Option<String>>>> {
    let Some(found) = pattern.matches(given[0], 0).next() else { return Ok(None) };
    let parts =
        if pattern.translated.groups == 0 { vec![Some(&given[0][found])] } else { pattern.groups(given[0], &found)? };
    Ok(Some(parts.into_iter().map(|part| part.map(str::to_owned)).collect()))
}

pub(super) fn functions() -> Vec<ScalarUDF> {
    let list = DataType::new_list(DataType::Utf8View, true);
    vec![
        RegexFunction { name: "regexp_like", returns: DataType::Boolean, counts: 2..=3, flags: 2 }.define(
            |pattern, given| Ok(Some(pattern.starts.is_match(given[0]))),
            |values| Arc::new(BooleanArray::from(values)),
        ),
        RegexFunction { name: "regexp_match", returns: list, counts: 2..=3, flags: 2 }.define(first_match, |values| {
            let mut lists = ListBuilder::new(StringViewBuilder::new());
            lists.extend(values);
            Arc::new(lists.finish())
        }),
        RegexFunction { name: "regexp_replace", returns: DataType::Utf8View, counts: 3..=4, flags: 3 }.define(
            |pattern, given| {
                let most = if given.get(3).is_some_and(|flags| flags.contains('g')) { usize::MAX } else { 1 };
                pattern.replace(given[0], given[2], most).map(Some)
            },
            |values| Arc::new(StringViewArray::from_iter(values)),
        ),
        RegexFunction { name: "regexp_count", returns: DataType::Int32, counts: 2..=4, flags: 3 }.define(
            |pattern, given| Ok(Some(matches_from(pattern, given)?.count() as i32)),
            |values| Arc::new(Int32Array::from(values)),
        ),
        RegexFunction { name: "regexp_instr", returns: DataType::Int32, counts: 2..=4, flags: 5 }.define(
            |pattern, given| {
                let found = matches_from(pattern, given)?.nth(index(given.get(3))?);
                Ok(Some(found.map_or(0, |found| given[0][..found.start].chars().count() as i32 + 1)))
            },
            |values| Arc::new(Int32Array::from(values)),
        ),
        // For `~` and its like, which DataFusion runs: whether there is a match does not depend on which is taken.
        function(
            "rust_regex",
            |types| (types.len() == 1).then_some(DataType::Utf8),
            |arguments| {
                let patterns = texts(&arguments[0])?;
                let translated =
                    patterns.iter().map(|pattern| pattern.map(|pattern| translate(pattern, "")).transpose());
                // DataFusion 55 turns a plain pattern into LIKE without escaping its backslashes, but leaves a group
                // alone.
                let guarded = |source: String| if source.contains(r"\\") { format!("({source})") } else { source };
                let sources = translated.map(|pattern| Ok(pattern?.map(|pattern| guarded(pattern.forward))));
                Ok(Arc::new(sources.collect::<Result<StringViewArray>>()?))
            },
        ),
    ]
}
