use super::diagnostics::LogFormat;
use super::{Context, print};
use crate::{Log, Result, Server, Settings};

/// Set for the processes that a server starts to run its queries.
#[cfg(unix)]
const QUERY_PROCESS: &str = "RUNLOG_QUERY_PROCESS";

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Where to serve ingest, SQL and the dashboard. Beyond loopback it needs tokens in the settings
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    http: String,
    /// Where to speak the PostgreSQL protocol, such as 127.0.0.1:5432
    #[arg(long, value_name = "ADDR")]
    postgres: Option<String>,
    /// How to write the log on standard error
    #[arg(long, default_value = "text", value_name = "FORMAT")]
    pub log_format: LogFormat,
}

pub(super) async fn run(context: &Context, arguments: Arguments) -> Result<()> {
    #[cfg(unix)]
    if std::env::var_os(QUERY_PROCESS).is_some() {
        let settings = crate::serve::settings_from_server()?.parse()?;
        return Server::answer_queries(Log::open_with(&context.store, settings, &[]).await?).await;
    }
    let settings = Settings::find(context.config.as_deref())?;
    // The file may change while the server runs, so its processes are given the text that it started with.
    #[cfg(unix)]
    let launch = crate::serve::Launch { command: Box::new(this_command), settings: Some(settings.text.clone()) };
    let log = Log::open_with(&context.store, settings, &[]).await?;
    let stop = super::interrupted();
    let server = Server::bind(log, &arguments.http, arguments.postgres.as_deref()).await?;
    #[cfg(unix)]
    let server = server.launching(launch);
    let mut urls = vec![server.url()];
    urls.extend(server.postgres_address().map(|address| format!("postgresql://{address}/runlog")));
    for url in urls {
        match arguments.log_format {
            LogFormat::Text => print::note(format_args!("listening on {url}")),
            LogFormat::Json => tracing::info!(url, "listening"),
        }
    }
    let warn = match arguments.log_format {
        LogFormat::Text => print::warning,
        LogFormat::Json => |text: &str| tracing::warn!("{text}"),
    };
    server.on_warning(warn).run(stop).await
}

/// This process's whole command line, which under the Python package begins with the interpreter.
#[cfg(unix)]
fn this_command() -> std::process::Command {
    use std::os::unix::process::CommandExt;

    let mut arguments = std::env::args_os();
    let name = arguments.next().unwrap_or_default();
    // On Linux this is still the running program after an upgrade has replaced its file.
    let running = Some(std::path::PathBuf::from("/proc/self/exe")).filter(|path| path.exists());
    let program = running.or_else(|| std::env::current_exe().ok()).unwrap_or_else(|| name.clone().into());
    let mut command = std::process::Command::new(program);
    command.arg0(name).args(arguments).env(QUERY_PROCESS, "1");
    command
}
