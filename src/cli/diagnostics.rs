//! What `-v` and `RUST_LOG` write to standard error.

use tracing_subscriber::filter::{EnvFilter, LevelFilter, filter_fn};
use tracing_subscriber::prelude::*;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum LogFormat {
    #[default]
    Text,
    /// One object on each line, with every request
    Json,
}

/// `verbosity` is how often `-v` was given. It takes precedence over `RUST_LOG`.
pub(super) fn start(verbosity: u8, format: LogFormat) {
    let level = match (verbosity, format) {
        (0, LogFormat::Text) => LevelFilter::OFF,
        (0 | 1, _) => LevelFilter::INFO,
        _ => LevelFilter::DEBUG,
    };
    let directives = std::env::var(EnvFilter::DEFAULT_ENV).ok().filter(|_| verbosity == 0);
    if level == LevelFilter::OFF && directives.is_none() {
        return;
    }
    let levels = EnvFilter::builder().with_default_directive(level.into()).parse_lossy(directives.unwrap_or_default());
    // Our dependencies log signed URLs and key ids, so no setting lets them through.
    let ours = filter_fn(|metadata| metadata.target().starts_with("runlog"));
    let subscriber = tracing_subscriber::registry().with(levels).with(ours);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    match format {
        LogFormat::Text => subscriber.with(lines.with_target(false)).init(),
        LogFormat::Json => subscriber.with(lines.json().flatten_event(true)).init(),
    }
}
