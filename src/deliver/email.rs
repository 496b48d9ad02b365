//! Messages as mail, with a text and an HTML part.

use itertools::Itertools;
use maud::html;
use runlog_core::text::printable;

use super::message::{Message, Tone};
use crate::report::page;

/// What a mail says. The sink's settings say whom it goes to.
pub(super) struct Mail {
    /// Unique among all mails to one sink.
    pub id: String,
    /// The id of the mail that it answers.
    pub answers: Option<String>,
    pub subject: String,
    pub text: String,
    pub html: String,
}

impl Mail {
    /// Mail programs keep a thread together only while its subject stays the same.
    pub(super) fn of(message: &Message, id: &str, answers: Option<&str>) -> Self {
        // A reader would decode "=?utf-8?q?...?=". An invisible word joiner keeps it as it is.
        let topic = printable(&message.topic).replace("=?", "=\u{2060}?");
        Self {
            id: id.to_owned(),
            answers: answers.map(str::to_owned),
            subject: format!("{}[runlog] {topic}", if answers.is_some() { "Re: " } else { "" }),
            text: text(message),
            html: html(message),
        }
    }
}

fn text(message: &Message) -> String {
    let links = message.links.iter().map(|link| format!("{}: {}", link.text, link.url)).join("\n");
    let parts = [message.title()].into_iter().chain(message.cause.clone()).chain(message.paragraphs.clone());
    let parts = parts.chain([message.fact_lines(), links]).chain(message.footer.clone());
    parts.filter(|part| !part.is_empty()).map(|part| part.lines().map(printable).join("\n")).join("\n\n") + "\n"
}

fn html(message: &Message) -> String {
    let colour = match message.tone {
        Tone::Critical => page::BAD,
        Tone::Warning => page::WARNING,
        Tone::Plain => page::INK,
        Tone::Good => page::GOOD,
    };
    let body = html! {
        h1 style={ "margin:0 0 12px;font-size:18px;line-height:1.35;color:" (colour) } { (message.title()) }
        @for text in message.cause.iter().chain(&message.paragraphs) {
            p style={ "margin:0 0 12px;padding:10px 12px;white-space:pre-wrap;background:" (page::SHADE) } { (text) }
        }
        table role="presentation" cellpadding="0" cellspacing="0" {
            @for (name, value) in &message.facts {
                tr valign="top" {
                    td style={ "padding:2px 16px 2px 0;white-space:nowrap;color:" (page::FAINT) } { (name) }
                    td style="padding:2px 0" { (value) }
                }
            }
        }
        @if !message.links.is_empty() {
            p { @for link in &message.links { a href=(link.url) style="margin-right:16px" { (link.text) } " " } }
        }
        @if let Some(footer) = &message.footer {
            p style={ "color:" (page::FAINT) } { (footer) }
        }
    };
    page::around(&message.headline, &body)
}
