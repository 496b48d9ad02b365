//! An id made from content, the same however the JSON is spaced, escaped or ordered.
//!
//! Stored events carry these ids, so what is hashed must never change.

use std::borrow::Cow;

use itertools::Itertools;
use sha2::{Digest, Sha256};

use crate::json::{JsonKind, Node, Nodes, Tree, Value};

pub(super) struct ContentId {
    content: Vec<u8>,
}

impl ContentId {
    pub(super) fn new() -> Self {
        Self { content: Vec::with_capacity(1000) }
    }

    #[inline]
    pub(super) fn text(&mut self, text: &str) -> &mut Self {
        self.content.extend_from_slice(text.as_bytes());
        // This byte never occurs in UTF-8, so it is a safe separator.
        self.content.push(0xff);
        self
    }

    pub(super) fn value(&mut self, value: Value<'_>) -> &mut Self {
        Tree::new([("", value)]).top().fold(self, Self::node)
    }

    pub(super) fn members(&mut self, members: Nodes<'_, '_>) -> &mut Self {
        self.text("{");
        for (key, member) in members.map(|member| (member.key().text(), member)).sorted_by(|a, b| a.0.cmp(&b.0)) {
            self.text(&key).node(member);
        }
        self.text("}")
    }

    fn node(&mut self, node: Node<'_, '_>) -> &mut Self {
        match node.value().kind() {
            JsonKind::Object => self.members(node.members()),
            JsonKind::Array => node.items().fold(self.text("["), Self::node).text("]"),
            JsonKind::String => self.text("\"").text(&node.value().text()),
            _ => self.text(node.value().raw()),
        }
    }

    pub(super) fn finish<'a>(&self) -> Option<Cow<'a, str>> {
        let digest = Sha256::digest(&self.content);
        Some(format!("{:032x}", u128::from_be_bytes(digest[..16].try_into().expect("16 bytes"))).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_is_that_of_format_1_however_the_json_is_written() {
        for json in [r#"{"a":[1.0,"é",null],"b":{}}"#, r#"{ "b": { }, "\u0061": [1.0, "\u00e9", null] }"#] {
            let id = ContentId::new().value(Value::parse(json).unwrap()).finish();
            assert_eq!(id.unwrap(), "c5dc0256b76e7f4d7407f7d389a50842");
        }
    }
}
