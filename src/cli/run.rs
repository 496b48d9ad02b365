use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use super::{Context, print, values};
use crate::client::{ClientConnection, Options};
use crate::job::{self, Job};
use crate::{Event, Resource};

#[derive(clap::Args)]
#[command(
    after_help = "The job can write KEY=VALUE lines or JSON objects to the file named in RUNLOG_METRICS, such as rows=1200."
)]
pub(super) struct Arguments {
    /// What is running
    #[arg(long, value_name = "TYPE/ID")]
    resource: Resource,
    /// The resource's name, for people
    #[arg(long, visible_alias = "resource-name")]
    name: Option<String>,
    /// The run's id, which the job finds in RUNLOG_RUN_ID [default: a new one]
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
    /// The tenant
    #[arg(long, value_name = "ID")]
    destination: Option<String>,
    /// An attribute of all the run's events
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::pair)]
    attribute: Vec<(String, String)>,
    /// A table or path that the job reads, such as raw.orders, for lineage
    #[arg(long, value_name = "DATASET", value_delimiter = ',')]
    reads: Vec<String>,
    /// One that it writes
    #[arg(long, value_name = "DATASET", value_delimiter = ',')]
    writes: Vec<String>,
    /// How often to record that the job is alive [default: 5m]
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    heartbeat: Option<Duration>,
    /// Store the command's arguments. They are left out by default, because they can hold secrets
    #[arg(long)]
    record_args: bool,
    /// Store none of the job's output, and leave its streams wholly alone
    #[arg(long)]
    no_stderr: bool,
    /// The job
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

/// Exits as the job does.
pub(super) async fn run(context: &Context, arguments: Arguments) -> ! {
    let warn = |text: &str| print::note(format_args!("runlog: warning: {text}"));
    let mut template =
        Event::new("run.started").maybe(Event::resource_name, arguments.name).maybe(Event::run_id, arguments.run_id);
    for (key, value) in &arguments.attribute {
        template = template.typed_attribute(key, value);
    }
    for (key, datasets) in [("reads", arguments.reads), ("writes", arguments.writes)] {
        if !datasets.is_empty() {
            template = template.attribute(key, datasets);
        }
    }
    let connection = ClientConnection::new(Options {
        location: context.store.clone(),
        token: std::env::var("RUNLOG_TOKEN").ok().filter(|token| !token.is_empty()),
        config: context.config.clone(),
        ..Options::default()
    });
    if let Some(warning) = connection.warning() {
        warn(&warning);
    }
    let job = Job {
        recorder: Arc::new(connection).start_recorder(),
        resource: arguments.resource,
        destination: arguments.destination,
        template,
        command: arguments.command,
        heartbeat: arguments.heartbeat,
        record_arguments: arguments.record_args,
        record_errors: !arguments.no_stderr,
    };
    job::wrap(&job, &warn).await.exit()
}
