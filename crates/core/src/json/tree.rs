//! An index of a JSON value and everything nested in it, built in one pass, for callers that visit all of it.

use super::scan::Scanner;
use super::syntax::SyntaxError;
use super::value::{JsonKind, Value};

/// JSON values in pre-order: each value comes before those nested in it.
pub(crate) struct Tree<'a> {
    entries: Vec<TreeEntry<'a>>,
}

struct TreeEntry<'a> {
    /// Empty unless the value is a member of an object.
    key: Value<'a>,
    value: Value<'a>,
    /// How many of the entries that follow are inside this one.
    inside: usize,
}

impl<'a> Tree<'a> {
    /// A tree whose top level has these keys and values.
    pub(crate) fn new(members: impl IntoIterator<Item = (&'a str, Value<'a>)>) -> Self {
        let mut tree = Self { entries: Vec::with_capacity(256) };
        for (key, value) in members {
            if matches!(value.kind(), JsonKind::Object | JsonKind::Array) {
                // A value has been scanned once already, so this cannot fail.
                let _ = tree.read(Value::string(key), &mut Scanner::new(value.raw()));
            } else {
                tree.entries.push(TreeEntry { key: Value::string(key), value, inside: 0 });
            }
        }
        tree
    }

    fn read(&mut self, key: Value<'a>, scanner: &mut Scanner<'a>) -> Result<(), SyntaxError> {
        let Some(open @ (b'{' | b'[')) = scanner.peek() else {
            self.entries.push(TreeEntry { key, value: scanner.value()?, inside: 0 });
            return Ok(());
        };
        let (index, start) = (self.entries.len(), scanner.offset());
        self.entries.push(TreeEntry { key, value: key, inside: 0 });
        if open == b'{' {
            scanner.sequence(b'{', b'}', |scanner| self.read(scanner.key()?, scanner))?;
        } else {
            scanner.sequence(b'[', b']', |scanner| self.read(Value::string(""), scanner))?;
        }
        let raw = scanner.since(start);
        let inside = self.entries.len() - index - 1;
        self.entries[index] = TreeEntry { key, value: Value::new(raw, JsonKind::of(raw), true), inside };
        Ok(())
    }

    pub(crate) fn top(&self) -> Nodes<'_, 'a> {
        Nodes { entries: &self.entries }
    }
}

/// One value of a tree.
#[derive(Clone, Copy)]
pub struct Node<'t, 'a> {
    entry: &'t TreeEntry<'a>,
    inside: &'t [TreeEntry<'a>],
}

impl<'t, 'a> Node<'t, 'a> {
    pub(crate) fn key(self) -> Value<'a> {
        self.entry.key
    }

    pub(crate) fn value(self) -> Value<'a> {
        self.entry.value
    }

    /// An object's members; none for anything else.
    pub(crate) fn members(self) -> Nodes<'t, 'a> {
        Nodes { entries: if self.value().kind() == JsonKind::Object { self.inside } else { &[] } }
    }

    /// An array's items; none for anything else.
    pub(crate) fn items(self) -> Nodes<'t, 'a> {
        Nodes { entries: if self.value().kind() == JsonKind::Array { self.inside } else { &[] } }
    }

    /// Follows a chain of member names, as [`Value::at`] does.
    pub(crate) fn at(self, path: &[&str]) -> Option<Self> {
        path.iter().try_fold(self, |node, name| {
            let found = node.members().filter(|member| member.key().is_text(name)).last();
            found.filter(|member| member.value().kind() != JsonKind::Null)
        })
    }
}

/// The values on one level of a tree, in order.
pub(crate) struct Nodes<'t, 'a> {
    entries: &'t [TreeEntry<'a>],
}

impl<'t, 'a> Iterator for Nodes<'t, 'a> {
    type Item = Node<'t, 'a>;

    fn next(&mut self) -> Option<Self::Item> {
        let entry = self.entries.split_off_first()?;
        Some(Node { entry, inside: self.entries.split_off(..entry.inside)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_leads_where_scanning_leads() {
        let value = Value::parse(r#"{ "a": {"b": 1, "\u0062": [ 2, {"c": 3} ], "n": null}, "": [[], {}], "s": "{}" }"#);
        let value = value.unwrap();
        let tree = Tree::new([("first", Value::string("[1]")), ("second", value)]);
        let [first, second] = tree.top().collect::<Vec<_>>().try_into().ok().unwrap();
        assert_eq!((first.key().text(), first.items().count()), ("first".into(), 0));
        for path in [&[][..], &["a"], &["a", "b"], &["a", "b", "c"], &["a", "n"], &[""], &["", ""], &["s"], &["x"]] {
            let found = second.at(path);
            assert_eq!(found.map(|node| node.value().json()), value.at(path).map(Value::json), "{path:?}");
            let items: Vec<_> = found.into_iter().flat_map(Node::items).map(|item| item.value().raw()).collect();
            let expected: Vec<_> = value.at(path).into_iter().flat_map(Value::items).map(Value::raw).collect();
            assert_eq!(items, expected, "{path:?}");
        }
    }
}
