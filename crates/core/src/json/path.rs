//! Paths into JSON.

use super::scan::Scanner;
use super::shape::{Shapes, Slot};
use super::value::Value;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    Key(String),
    /// A position in an array. Negative positions count from the end.
    Index(i64),
    /// A key in an object and, if it is a number, a position in an array.
    Either(String),
}

/// Reads `$.a.b[0]`, `$['a']` or `$."a"`. Wildcards, slices and filters give `None`.
pub fn parse(path: &str) -> Option<Vec<Step>> {
    fn quoted(text: &str) -> Option<(&str, &str)> {
        let mark = text.chars().next().filter(|mark| matches!(mark, '\'' | '"'))?;
        text[1..].split_once(mark).filter(|(key, _)| !key.contains('\\'))
    }
    let (mut rest, mut steps) = (path.trim().strip_prefix('$')?, Vec::new());
    while !rest.is_empty() {
        let (step, after) = match (rest.strip_prefix('.'), rest.strip_prefix('[')) {
            (Some(member), _) => {
                let bare = || Some(member.split_at(member.find(['.', '[']).unwrap_or(member.len())));
                let is_name =
                    |(key, _): &(&str, &str)| !key.is_empty() && !key.contains(['*', '(', '?', '\'', '"', ']']);
                let (key, after) = quoted(member).or_else(|| bare().filter(is_name))?;
                (Step::Key(key.to_owned()), after)
            }
            (_, Some(subscript)) => match quoted(subscript) {
                Some((key, after)) => (Step::Key(key.to_owned()), after.strip_prefix(']')?),
                None => {
                    let (index, after) = subscript.split_once(']')?;
                    (Step::Index(index.trim().parse::<u32>().ok()?.into()), after)
                }
            },
            _ => return None,
        };
        steps.push(step);
        rest = after;
    }
    Some(steps)
}

/// The value at `path`. Of two equal keys, the last wins. `None` if there is no such value, or if any part of `text` is
/// not valid JSON.
#[inline]
pub fn find<'a>(text: &'a str, path: &[Step]) -> Option<Value<'a>> {
    let Some((first, rest)) = path.split_first() else { return Value::parse(text).ok() };
    rest.iter().try_fold(child(text, first)?, |value, step| child(value.raw(), step))
}

/// [`find`] for many texts and one path. It learns where the path's first step lies in each shape of object.
pub struct Finder {
    path: Vec<Step>,
    shapes: Shapes<Option<Slot>>,
}

impl Finder {
    pub fn new(path: Vec<Step>) -> Self {
        Self { path, shapes: Shapes::default() }
    }

    #[inline]
    pub fn find<'a>(&mut self, text: &'a str) -> Option<Value<'a>> {
        let Some((first, rest)) = self.path.split_first().filter(|_| text.starts_with('{')) else {
            return find(text, &self.path);
        };
        let Some((slot, offsets)) = self.shapes.recognise(text) else {
            self.shapes.learn(text, |sample| child(text, first).map(|value| sample.slot(value)));
            return find(text, &self.path);
        };
        rest.iter().try_fold(offsets.value(text, slot.as_ref()?), |value, step| child(value.raw(), step))
    }
}

#[inline(always)]
fn child<'a>(text: &'a str, step: &Step) -> Option<Value<'a>> {
    let mut scanner = Scanner::new(text);
    let index = match (scanner.peek()?, step) {
        (b'{', Step::Key(name) | Step::Either(name)) => {
            let mut found = None;
            let member = |key: Value<'a>, value| {
                if key.is_text(name) {
                    found = Some(value);
                }
            };
            return scanner.object(member).and_then(|()| scanner.end()).ok().and(found);
        }
        (b'[', Step::Index(index)) => *index,
        (b'[', Step::Either(index)) => index.parse().ok()?,
        _ => return None,
    };
    let items = Value::parse(text).ok()?.items();
    items.get(usize::try_from(if index < 0 { index + items.len() as i64 } else { index }).ok()?).copied()
}
