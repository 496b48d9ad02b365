//! A message for people, with no markup. `layout` writes it, and each kind of sink only renders it.

use itertools::Itertools;
use reqwest::Url;
use runlog_core::text::{counted, shortened};

/// When there are more messages than this, the brief ones have only their headlines.
const MOST_WITH_CAUSES: usize = 30;
const BRIEF_CAUSE_CHARACTERS: usize = 300;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tone {
    Critical,
    Warning,
    #[default]
    Plain,
    Good,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Message {
    pub tone: Tone,
    /// What has happened, in one line.
    pub headline: String,
    /// The same for all the messages about one incident, as a mail's subject must be.
    pub topic: String,
    /// A word to show in brackets before the headline.
    pub label: Option<&'static str>,
    /// The line that says why.
    pub cause: Option<String>,
    pub paragraphs: Vec<String>,
    pub facts: Vec<(&'static str, String)>,
    pub footer: Option<String>,
    pub links: Vec<Link>,
    /// The ids of Slack users and groups. They come only from the settings.
    pub mentions: Vec<String>,
}

#[derive(Debug, Clone)]
pub(super) struct Link {
    pub text: &'static str,
    pub url: Url,
}

impl Message {
    pub(super) fn title(&self) -> String {
        self.label.map_or(self.headline.clone(), |label| format!("[{label}] {}", self.headline))
    }

    pub(super) fn fact_lines(&self) -> String {
        self.facts.iter().map(|(name, value)| format!("{name}: {value}")).join("\n")
    }
}

/// The messages that one request to a chat holds, the most urgent first. There is at least one.
pub(super) struct Bundle {
    pub messages: Vec<Message>,
    /// Whether they are about events, and not incidents.
    pub is_of_events: bool,
}

impl Bundle {
    pub(super) fn of_one(message: Message) -> Self {
        Self { messages: vec![message], is_of_events: false }
    }

    /// What a phone's notification shows.
    pub(super) fn summary(&self) -> String {
        let first = &self.messages[0];
        let summary = [Some(&first.headline), first.cause.as_ref()].into_iter().flatten().join("\n");
        match self.messages.len() {
            1 => summary,
            count => {
                format!("{}: {summary}", counted(count as u64, if self.is_of_events { "event" } else { "incident" }))
            }
        }
    }

    /// A short form of each message after the first `shown`.
    pub(super) fn briefs(&self, shown: usize) -> impl Iterator<Item = String> {
        self.messages.iter().skip(shown).map(|message| {
            match message.cause.as_ref().filter(|_| self.messages.len() <= MOST_WITH_CAUSES) {
                Some(cause) => format!("{}\n{}", message.headline, shortened(cause, BRIEF_CAUSE_CHARACTERS)),
                None => message.headline.clone(),
            }
        })
    }
}
