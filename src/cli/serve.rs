use super::diagnostics::LogFormat;
use super::print;
use crate::{Log, Result, Server};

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

pub(super) async fn run(log: Log, arguments: Arguments) -> Result<()> {
    let stop = super::interrupted();
    let server = Server::bind(log, &arguments.http, arguments.postgres.as_deref()).await?;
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
