use chrono::{DateTime, Utc};
use runlog_core::json::{JsonKind, Value};

use super::{print, values};

use crate::{Event, Log, Resource, Result, Severity, Status};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Such as run.completed, or any name of your own
    event_type: String,
    /// What it happened to
    #[arg(long, value_name = "TYPE/ID")]
    resource: Option<Resource>,
    /// The resource's name, for people
    #[arg(long, visible_alias = "resource-name")]
    name: Option<String>,
    /// The run it belongs to
    #[arg(long, value_name = "ID", visible_alias = "run")]
    run_id: Option<String>,
    /// When it happened [default: now]
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    at: Option<DateTime<Utc>>,
    /// info, warning or critical [default: the event type's]
    #[arg(long)]
    severity: Option<Severity>,
    /// completed, failed or cancelled [default: the event type's]
    #[arg(long)]
    status: Option<Status>,
    /// What went wrong
    #[arg(long, visible_alias = "error-message", allow_hyphen_values = true)]
    error: Option<String>,
    /// A line for people
    #[arg(long, allow_hyphen_values = true)]
    message: Option<String>,
    /// Who did it
    #[arg(long)]
    author: Option<String>,
    /// What set it off
    #[arg(long, value_parser = ["system", "manual", "api"])]
    triggered_by: Option<String>,
    /// The tenant
    #[arg(long, value_name = "ID")]
    destination: Option<String>,
    #[command(flatten)]
    context: values::RunContext,
    /// With --at, makes the event safe to emit again
    #[arg(long, value_name = "ID")]
    event_id: Option<String>,
    /// One metric. A value that is not JSON is text
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::pair)]
    metric: Vec<(String, String)>,
    /// One attribute. A value that is not JSON is text
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::pair)]
    attribute: Vec<(String, String)>,
    /// Metrics as a JSON object
    #[arg(long, value_name = "JSON", value_parser = object)]
    metrics: Option<Members>,
    /// Attributes as a JSON object
    #[arg(long, value_name = "JSON", value_parser = object)]
    attributes: Option<Members>,
}

type Members = Vec<(String, String)>;

fn object(text: &str) -> Result<Members, String> {
    let value = Value::parse(text).map_err(|syntax| syntax.to_string())?;
    let members = value.members().into_iter().map(|(key, value)| (key.into_owned(), value.raw().to_owned()));
    if value.kind() == JsonKind::Object { Ok(members.collect()) } else { Err("expected a JSON object".to_owned()) }
}

pub(super) async fn run(log: &Log, arguments: Arguments) -> Result<()> {
    let mut event = Event::new(arguments.event_type)
        .maybe(Event::resource, arguments.resource.as_ref())
        .maybe(Event::resource_name, arguments.name)
        .maybe(Event::run_id, arguments.run_id)
        .maybe(Event::occurred_at, arguments.at)
        .maybe(Event::severity, arguments.severity)
        .maybe(Event::status, arguments.status)
        .maybe(Event::error_message, arguments.error)
        .maybe(Event::message, arguments.message)
        .maybe(Event::author, arguments.author)
        .maybe(Event::triggered_by, arguments.triggered_by)
        .maybe(Event::destination_id, arguments.destination)
        .maybe(Event::event_id, arguments.event_id);
    for (key, value) in arguments.metrics.iter().flatten().chain(&arguments.metric) {
        event = event.typed_metric(key, value);
    }
    for (key, value) in arguments.attributes.iter().flatten().chain(&arguments.attribute) {
        event = event.typed_attribute(key, value);
    }
    print::appended(&log.append([arguments.context.add_to(event)]).await?);
    Ok(())
}
