//! Airbyte's webhooks.

use super::tool::Tool;
use crate::facts::details::{Details, instant, text};
use crate::facts::fact::Fact;

pub(super) struct Airbyte;

impl Tool for Airbyte {
    /// The notice that a sync is queued has `success: false`, so a stored one can be typed as a failure.
    fn correct<'a>(&self, fact: Fact<'a>, _extra: Option<&'a str>) -> Option<Fact<'a>> {
        let is_queued = |text: &str| text.starts_with("Your sync for connection") && text.contains(" is queued");
        (fact.error_message.is_some() || !fact.message.is_some_and(is_queued)).then_some(fact)
    }

    fn details<'a>(&self, fact: &Fact<'a>) -> Details<'a> {
        Details::default().with_attributes(fact, |details, key, value| match key {
            "connection" => details.url = value.get("url").and_then(text),
            "startedAt" => details.started_at = instant(value),
            _ => {}
        })
    }
}
