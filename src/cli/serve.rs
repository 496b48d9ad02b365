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
}

pub(super) async fn run(log: Log, arguments: Arguments) -> Result<()> {
    let stop = super::interrupted();
    let server = Server::bind(log, &arguments.http, arguments.postgres.as_deref()).await?;
    print::note(format_args!("listening on {}", server.url()));
    server
        .postgres_address()
        .inspect(|address| print::note(format_args!("listening on postgresql://{address}/runlog")));
    server.on_warning(print::warning).run(stop).await
}
