//! The command line: arguments and printing. It is not part of the library's API.

mod ack;
mod allocator;
mod append;
mod check;
mod connect;
mod control;
mod deliver;
mod demo;
mod diagnostics;
mod doctor;
mod emit;
mod erase;
mod import;
mod init;
mod logs;
mod maintain;
mod monitor;
mod print;
mod pull;
mod report;
#[cfg(unix)]
mod run;
#[cfg(feature = "serve")]
mod serve;
mod shell;
mod sql;
mod status;
mod usage;
mod values;
mod verify;
mod why;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand};
use runlog_sql::STACK_BYTES;

use self::diagnostics::LogFormat;
use crate::{Control, Log, Result, Settings, client};

/// The operational history of your data pipelines: Parquet in your own object storage, queried with SQL.
#[derive(Parser)]
#[command(name = "runlog", version, after_help = "Start with `runlog demo`.")]
struct Arguments {
    #[command(flatten)]
    context: Context,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
struct Context {
    /// A folder, or an s3://, gs:// or az:// URL. The first write creates it
    #[arg(
        long,
        global = true,
        env = "RUNLOG_STORE",
        hide_env_values = true,
        default_value = "./runlog-data",
        value_name = "URL"
    )]
    store: String,
    /// The settings [default: ./runlog.toml, if there is one]
    #[arg(long, global = true, env = "RUNLOG_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Log commits, retries, requests to the server, and passes. Twice, also each storage request
    #[arg(long, short, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
}

impl Context {
    async fn open(&self) -> Result<Log> {
        Log::open_with(&self.store, Settings::find(self.config.as_deref())?, &[]).await
    }

    /// For the commands that take a server in place of the store.
    fn client_options(&self) -> client::Options {
        client::Options {
            location: self.store.clone(),
            token: std::env::var("RUNLOG_TOKEN").ok().filter(|token| !token.is_empty()),
            config: self.config.clone(),
            ..client::Options::default()
        }
    }
}

#[derive(Subcommand)]
enum Command {
    /// Fill an empty store with sample history, and show the first queries
    Demo,
    /// Write a short runlog.toml to start from
    Init,
    /// Check the settings, the store, each sink, team, pull and rule, and the monitor, and say how to mend what fails
    Doctor,
    /// Append events from files or standard input, in one commit
    Append(append::Arguments),
    /// Fetch history from Airflow, Dagster, Prefect, dbt Cloud or Fivetran
    Pull(pull::Arguments),
    /// Run read-only SQL; with no query, start a shell
    Sql(sql::Arguments),
    /// Append one event
    Emit(emit::Arguments),
    /// Run a job and record it. Exits with the job's code, or 75 if the resource is paused
    #[cfg(unix)]
    Run(run::Arguments),
    /// Show the log of a resource, a run or everything
    Logs(logs::Arguments),
    /// Show the open incidents, and each resource's health, worst first
    Status(status::Arguments),
    /// Show the chain from a resource's trouble to its cause, and what waits on it
    Why(why::Arguments),
    /// Exit 0 if resources or tables, and all upstream of them, are well, and 3 if not
    Check(check::Arguments),
    /// Derive failure streaks, late runs, anomalies and incidents, once
    Monitor(monitor::Arguments),
    /// Take an incident: tell its teams that you are on it, and stop its reminders
    Ack(ack::Arguments),
    /// Review what broke, what is flaky, and what has become slower or dearer, by team
    Report(report::Arguments),
    /// Stop resources' runs
    Pause(control::Arguments),
    /// Allow resources' runs again
    Resume(control::Arguments),
    /// Tell nobody about resources or an incident for a while, and go on recording
    Mute(control::MuteArguments),
    /// Raise no signals for resources until they run again
    Retire(control::Arguments),
    /// Merge rows into an account table
    Import(import::Arguments),
    /// Count monthly active rows
    #[command(subcommand)]
    Usage(usage::Command),
    /// Send what is new to the sinks in the settings
    Deliver(deliver::Arguments),
    /// Compact, expire, clean up and repair
    Maintain(maintain::Arguments),
    /// Delete rows for good
    Erase(erase::Arguments),
    /// Check every commit and file
    Verify,
    /// Ingest and query over the network, with a dashboard
    #[cfg(feature = "serve")]
    Serve(serve::Arguments),
    /// Print what another engine needs to read this store
    Connect(connect::Arguments),
    /// Print the script with which a shell completes this command
    Completions { shell: clap_complete::Shell },
}

async fn run(Arguments { context, command }: Arguments) -> Result<()> {
    let log = context.open();
    match command {
        Command::Demo => demo::run(&log.await?).await,
        Command::Init => init::run(context.config.as_deref()),
        Command::Doctor => doctor::run(&context).await,
        Command::Append(arguments) => append::run(&log.await?, arguments).await,
        Command::Pull(arguments) => pull::run(&log.await?, arguments).await,
        Command::Sql(arguments) => sql::run(&log.await?, arguments).await,
        Command::Emit(arguments) => emit::run(&log.await?, arguments).await,
        #[cfg(unix)]
        Command::Run(arguments) => run::run(&context, arguments).await,
        Command::Logs(arguments) => logs::run(&log.await?, arguments).await,
        Command::Status(arguments) => status::run(&log.await?, arguments).await,
        Command::Monitor(arguments) => monitor::run(&log.await?, arguments).await,
        Command::Why(arguments) => why::run(&log.await?, arguments).await,
        Command::Check(arguments) => check::run(&context, arguments).await,
        Command::Pause(arguments) => control::run(&log.await?, arguments, Control::Pause).await,
        Command::Resume(arguments) => control::run(&log.await?, arguments, Control::Resume).await,
        Command::Mute(arguments) => control::mute(&log.await?, arguments).await,
        Command::Ack(arguments) => ack::run(&log.await?, arguments).await,
        Command::Report(arguments) => report::run(&log.await?, arguments).await,
        Command::Retire(arguments) => control::run(&log.await?, arguments, Control::Retire).await,
        Command::Import(arguments) => import::run(&log.await?, arguments).await,
        Command::Usage(command) => usage::run(&log.await?, command).await,
        Command::Deliver(arguments) => deliver::run(&log.await?, arguments).await,
        Command::Maintain(arguments) => maintain::run(&log.await?, arguments).await,
        Command::Erase(arguments) => erase::run(&log.await?, arguments).await,
        Command::Verify => verify::run(&log.await?).await,
        #[cfg(feature = "serve")]
        Command::Serve(arguments) => serve::run(&context, arguments).await,
        Command::Connect(arguments) => connect::run(&log.await?, arguments).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "runlog", &mut script);
            print::bytes(&script)
        }
    }
}

/// Runs the command line and exits: 0 on success, 2 on wrong usage, 1 on any other failure.
pub fn main() -> ! {
    main_with(std::env::args_os())
}

/// Like [`main`], within another program. The first argument is the command's name.
pub fn main_with(arguments: impl IntoIterator<Item = OsString>) -> ! {
    let arguments = Arguments::parse_from(arguments);
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    match arguments.command {
        Command::Append(_) | Command::Pull(_) | Command::Monitor(_) => allocator::reuse_freed_memory(),
        Command::Sql(ref sql) if !sql.is_interactive() => {
            allocator::keep_freed_memory();
            runtime.on_thread_start(allocator::use_huge_pages);
        }
        #[cfg(feature = "serve")]
        Command::Serve(_) => allocator::return_freed_memory(),
        _ => {}
    }
    let log_format = match &arguments.command {
        #[cfg(feature = "serve")]
        Command::Serve(serve) => serve.log_format,
        _ => LogFormat::Text,
    };
    diagnostics::start(arguments.context.verbose, log_format);
    let runtime = runtime.thread_stack_size(STACK_BYTES).enable_all().build().expect("the system can start threads");
    // Spawned, to run on a thread with the larger stack.
    let outcome = runtime.block_on(runlog_core::task::joined(runtime.spawn(run(arguments))));
    match (&outcome, log_format) {
        (Ok(()), _) => {}
        (Err(error), LogFormat::Text) => print::error(error),
        (Err(error), LogFormat::Json) => tracing::error!(hint = error.hint(), "{}", error.message()),
    }
    // Nothing is waited for: a thread may still be reading standard input.
    std::process::exit(i32::from(outcome.is_err()))
}

/// Completes on SIGINT or SIGTERM. They are caught from the moment that this is called.
fn interrupted() -> impl Future<Output = ()> {
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        let [mut interrupt, mut terminate] =
            [SignalKind::interrupt(), SignalKind::terminate()].map(|kind| signal(kind).expect("signals can be caught"));
        async move {
            tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () }
        }
    };
    #[cfg(not(unix))]
    let signals = async { drop(tokio::signal::ctrl_c().await) };
    signals
}
