use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use runlog_core::event::ENVIRONMENT;

use super::{Context, print, values};
use crate::client::ClientConnection;
use crate::job::{self, DbtCommand, DbtProject, Job, dbt_target};
use crate::{Error, Event, Resource};

#[derive(clap::Args)]
#[command(
    after_help = "The job can write KEY=VALUE lines or JSON objects to the file named in RUNLOG_METRICS, such as rows=1200."
)]
pub(super) struct Arguments {
    /// What is running [default with --dbt: dbt/PROJECT]
    #[arg(long, value_name = "TYPE/ID", required_unless_present = "dbt")]
    resource: Option<Resource>,
    /// Also record the artifacts that dbt writes, in this folder or project [default: where dbt puts them]
    #[arg(long, value_name = "DIR", require_equals = true)]
    dbt: Option<Option<PathBuf>>,
    /// The resource's name, for people
    #[arg(long, visible_alias = "resource-name")]
    name: Option<String>,
    /// The run's id, which the job finds in RUNLOG_RUN_ID [default: a new one]
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
    /// The tenant
    #[arg(long, value_name = "ID")]
    destination: Option<String>,
    #[command(flatten)]
    context: values::RunContext,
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
    template = arguments.context.add_to(template);
    let (mut project, mut suffix) = (None, "");
    if let Some(dbt) = DbtCommand::of(&arguments.command, arguments.dbt.is_some()) {
        template = template
            .or_attribute(ENVIRONMENT, dbt_target(&dbt))
            .or_attribute("dry_run", dbt.is_dry_run(arguments.resource.is_some()).then_some(true));
        // That the sources are fresh does not show that the project can be built.
        suffix = if dbt.only_checks_sources() { ".freshness" } else { "" };
        project = arguments.dbt.map(|folder| DbtProject::find(&dbt, folder.as_deref()));
    }
    let of_project = || Some(Resource::new("dbt", format!("{}{suffix}", project.as_ref()?.name.as_ref()?)));
    let Some(resource) = arguments.resource.or_else(of_project) else {
        let error = Error::input("found no dbt_project.yml that names the project");
        print::error(&error.with_hint("pass --dbt=DIR with the project's folder, or --resource; the job was not run"));
        std::process::exit(2)
    };
    let connection = ClientConnection::new(context.client_options());
    if let Some(warning) = connection.warning() {
        warn(&warning);
    }
    let job = Job {
        recorder: Arc::new(connection).start_recorder(),
        resource,
        destination: arguments.destination,
        template,
        command: arguments.command,
        heartbeat: arguments.heartbeat,
        record_arguments: arguments.record_args,
        record_errors: !arguments.no_stderr,
        dbt_folders: project.map(|project| project.folders).unwrap_or_default(),
    };
    job::wrap(&job, &warn).await.exit()
}
