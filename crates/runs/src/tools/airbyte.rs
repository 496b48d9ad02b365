//! Airbyte's webhooks.

use super::tool::Tool;
use crate::facts::details::{Details, text};
use crate::facts::fact::Fact;

pub(super) struct Airbyte;

impl Tool for Airbyte {
    fn details<'a>(&self, fact: &Fact<'a>) -> Details<'a> {
        Details::default().with_attributes(fact, |details, key, value| {
            if key == "connection" {
                details.url = value.get("url").and_then(text);
            }
        })
    }
}
