use std::time::Duration;

use chrono::{DateTime, Utc};
use futures::TryStreamExt;
use runlog_core::text::printable;

use super::print::{self, Output};
use super::values;
use crate::catalog::LogFilter;
use crate::{Error, Format, Log, Result, Rows, Severity};

const POLL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The same as --resource
    #[arg(value_name = "TYPE/ID", conflicts_with = "resource")]
    of: Option<String>,
    /// Events of this resource, or that list it among their resources. An id alone matches any type
    #[arg(long, value_name = "TYPE/ID")]
    resource: Option<String>,
    /// Events of this run, and of the runs that it started
    #[arg(long, value_name = "ID", visible_alias = "run-id")]
    run: Option<String>,
    /// This severity or worse
    #[arg(long)]
    severity: Option<Severity>,
    /// Events by this author
    #[arg(long)]
    author: Option<String>,
    /// Events with this text in their type, names, messages or payload, in any letter case
    #[arg(long, visible_alias = "grep")]
    text: Option<String>,
    /// From this time, or an age such as 24h
    #[arg(long, value_name = "TIME", value_parser = values::time_or_age)]
    since: Option<DateTime<Utc>>,
    /// Before this time or age
    #[arg(long, value_name = "TIME", value_parser = values::time_or_age)]
    until: Option<DateTime<Utc>>,
    /// Only this destination's events
    #[arg(long, value_name = "ID")]
    destination: Option<String>,
    /// How many of the latest events to show; 0 for all
    #[arg(long, short = 'n', default_value_t = 100)]
    limit: u64,
    /// Go on to show events as they are committed
    #[arg(long, short)]
    follow: bool,
    /// Every column, in this format, in place of a line for each event
    #[arg(long, short)]
    output: Option<Output>,
}

#[derive(serde::Deserialize)]
struct Line {
    occurred_at: DateTime<Utc>,
    severity: String,
    event_type: String,
    resource_type: Option<String>,
    resource_id: Option<String>,
    run_id: Option<String>,
    author: Option<String>,
    error_message: Option<String>,
    message: Option<String>,
    metrics: Option<String>,
}

pub(super) async fn run(log: &Log, arguments: Arguments) -> Result<()> {
    let Arguments { of, resource, run, severity, author, text, since, until, destination, limit, follow, output } =
        arguments;
    if follow && output.is_some_and(|output| output != Output::Jsonl) {
        return Err(Error::input("--follow prints lines, so --output can only be jsonl"));
    }
    let filter = LogFilter { resource: of.or(resource), run, severity, author, text, since, until };
    let events = log.catalog().events();
    let new_session = || log.catalog().session(destination.clone().map(|destination| vec![destination]));
    let session = new_session()?;
    let rows =
        if limit == 0 { filter.all(&session, None).await? } else { filter.latest(&session, events, limit).await? };
    show(rows, output).await?;
    let mut seen = session.snapshot(events).await?.version;
    if !follow {
        return Ok(());
    }
    loop {
        log.clock().timer(POLL).await;
        let session = new_session()?;
        let Some(newest) = session.snapshot(events).await?.version else { continue };
        let commits = events.appends(seen.map_or(0, |seen| seen + 1)..=newest).await?;
        if !commits.is_empty() {
            show(filter.all(&session, Some(&commits)).await?, output).await?;
        }
        seen = Some(newest);
    }
}

async fn show(rows: Rows, output: Option<Output>) -> Result<()> {
    if let Some(output) = output {
        return print::rows(rows, output).await;
    }
    let mut encoded = rows.encode(Format::JsonLines);
    while let Some(lines) = encoded.try_next().await? {
        for line in serde_json::Deserializer::from_slice(&lines).into_iter::<Line>() {
            let line = line.map_err(|error| Error::query(error.to_string()))?;
            let parts = [
                line.resource_id.map(|id| format!("{}/{id}", line.resource_type.unwrap_or_default())),
                line.run_id.map(|run| format!("run={run}")),
                line.author.map(|author| format!("by={author}")),
                line.error_message.or(line.message).or(line.metrics),
            ];
            let (at, rest) =
                (line.occurred_at.format("%FT%T%.3fZ"), parts.into_iter().flatten().collect::<Vec<_>>().join("  "));
            print::line(printable(format!("{at}  {:8}  {:14}  {rest}", line.severity, line.event_type).trim_end()))?;
        }
    }
    Ok(())
}
