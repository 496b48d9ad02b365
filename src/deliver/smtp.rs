//! Sending mail to an SMTP server. A login is only ever sent over TLS.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lettre::message::header::{HeaderName, HeaderValue};
use lettre::message::{Mailbox, MultiPart};
use lettre::transport::smtp::authentication::Credentials;
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use runlog_core::clock::Clock;
use runlog_core::error::{Error, Result};
use runlog_core::text::excerpt;
use url::Url;

use super::email::Mail;
use super::reply::Reply;
use super::sink::Sink;
use crate::retry::{Attempt, quote, with_retries};

type Transport = AsyncSmtpTransport<Tokio1Executor>;

/// The replies by which a server refuses one mail, for its size or its content.
const REFUSALS: [u16; 2] = [552, 554];

pub(super) struct Mailer {
    transport: Transport,
    from: Mailbox,
    to: Vec<Mailbox>,
    sink: String,
    secrets: Vec<String>,
    timeout: Duration,
    clock: Clock,
}

/// The sender and the recipients.
pub(crate) fn addresses(sink: &Sink) -> Result<(Mailbox, Vec<Mailbox>), String> {
    let parse = |text: &String| text.parse().map_err(|_| format!("{} is not a mail address", excerpt(text)));
    let from = sink.from.as_ref().filter(|_| !sink.to.is_empty()).ok_or("email needs from and to")?;
    Ok((parse(from)?, sink.to.iter().map(parse).collect::<Result<_, _>>()?))
}

impl Mailer {
    pub(super) fn new(url: &str, sink: &Sink, password: Option<String>, clock: &Clock) -> Result<Self> {
        let wrong = || Error::settings("its URL is not smtp://HOST, smtps://HOST or smtp://HOST?tls=none");
        let url = Url::parse(url.trim()).map_err(|_| wrong())?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(Error::settings("its URL has a login").with_hint("give it in user and secret_env"));
        }
        let host = url.host_str().ok_or_else(wrong)?.trim_matches(['[', ']']);
        let builder = match (url.scheme(), url.query()) {
            ("smtps", None) => Transport::relay(host),
            ("smtp", None) => Transport::starttls_relay(host),
            ("smtp", Some("tls=none")) if sink.user.is_none() => Ok(Transport::builder_dangerous(host)),
            ("smtp", Some("tls=none")) => return Err(Error::settings("a login is not sent without TLS")),
            _ => return Err(wrong()),
        };
        let mut builder = builder.map_err(|error| Error::settings(error.to_string()))?;
        if let Some(port) = url.port() {
            builder = builder.port(port);
        }
        let mut secrets = Vec::new();
        if let Some((user, password)) = sink.user.clone().zip(password) {
            let password = password.trim_end_matches(['\r', '\n']).to_owned();
            let as_sent = [format!("\0{user}\0{password}"), password.clone()].map(|text| BASE64_STANDARD.encode(text));
            secrets.extend(as_sent.into_iter().chain([password.clone()]));
            builder = builder.credentials(Credentials::new(user, password));
        }
        let (from, to) = addresses(sink).map_err(Error::settings)?;
        let (timeout, clock) = (sink.timeout(), clock.clone());
        Ok(Self { transport: builder.build(), from, to, sink: sink.name.clone(), secrets, timeout, clock })
    }

    pub(super) async fn send(&self, mail: Mail) -> Result<Reply> {
        // Two sinks may reach one inbox, which would take a second mail with the same id for a copy.
        let message_id = |id: &str| format!("<{id}.{}@{}>", self.sink, self.from.email.domain());
        let automatic = HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".to_owned());
        let mut builder = Message::builder()
            .from(self.from.clone())
            .date(self.clock.now().into())
            .subject(mail.subject)
            .message_id(Some(message_id(&mail.id)))
            .raw_header(automatic);
        builder = self.to.iter().cloned().fold(builder, |builder, mailbox| builder.to(mailbox));
        if let Some(first) = mail.answers.as_deref().map(message_id) {
            builder = builder.in_reply_to(first.clone()).references(first);
        }
        let message = builder.multipart(MultiPart::alternative_plain_html(mail.text, mail.html));
        let message = message.map_err(|error| Error::settings(error.to_string()))?;
        with_retries(&self.clock, || self.try_send(message.clone())).await.map(Reply::from)
    }

    /// Connects and logs in.
    pub(super) async fn reach(&self) -> Result<()> {
        let failed =
            |error: lettre::transport::smtp::Error| Error::unavailable(quote(&error.to_string(), &self.secrets));
        let is_open = self.transport.test_connection().await.map_err(failed)?;
        if is_open { Ok(()) } else { Err(Error::unavailable("it closed the connection")) }
    }

    async fn try_send(&self, message: Message) -> Result<Attempt<Reply>> {
        // The client's own time limit covers only connecting.
        let error = match tokio::time::timeout(self.timeout, self.transport.send(message)).await {
            Ok(Ok(_)) => return Ok(Attempt::Done(Reply::Accepted(bytes::Bytes::new()))),
            Ok(Err(error)) => error,
            Err(_) => return Ok(Attempt::Failed(Error::unavailable("it did not answer in time"), None)),
        };
        let reason = quote(&error.to_string(), &self.secrets);
        match error.status().map(u16::from) {
            Some(code) if REFUSALS.contains(&code) => Ok(Attempt::Done(Reply::Refused(reason))),
            // A wrong login or address is no fault of the mail, which waits until it is put right.
            _ if error.is_permanent() || error.is_client() => Err(Error::settings(reason)),
            _ => Ok(Attempt::Failed(Error::unavailable(reason), None)),
        }
    }
}
