use itertools::Itertools;
use runlog_core::text::shortened;
use runlog_runs::monitor_warning;

use super::print::{self, Output};
use crate::deliver::without_sink;
use crate::{Log, Result};

const BRIEF: &str = "health, resource_type || '/' || resource_id AS resource, destination_id AS destination,{environment} failure_streak AS failures,
    to_char(last_run_at, 'YYYY-MM-DD HH24:MI') AS last_run, to_char(last_success_at, 'YYYY-MM-DD HH24:MI') AS last_success,
    CASE WHEN failure_streak > 0 THEN left(error_cause(last_error), 80) END AS error";
const OPEN_INCIDENTS: &str =
    "SELECT incident_id AS open_incident, resource_type || '/' || resource_id AS root, destination_id AS destination,{environment}
    to_char(opened_at, 'YYYY-MM-DD HH24:MI') AS since,{people} affected, left(cause, 100) AS cause
    FROM audit_logs.incidents WHERE resolved_at IS NULL ORDER BY severity, affected DESC, opened_at";
const WORST_FIRST: &str = "array_position(['paused', 'failing', 'stuck', 'blocked', 'stale', 'warning', 'running', 'healthy', 'retired'], health), failure_streak DESC, resource_type, resource_id, environment NULLS FIRST";

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Any format but table gives every column of audit_logs.resource_health
    #[arg(long, short, default_value = "table")]
    output: Output,
    /// The same as --output json
    #[arg(long, conflicts_with = "output")]
    json: bool,
    /// Only this destination's resources
    #[arg(long, value_name = "ID")]
    destination: Option<String>,
}

pub(super) async fn run(log: &Log, arguments: Arguments) -> Result<()> {
    let output = if arguments.json { Output::Json } else { arguments.output };
    // One session, so that all tables are of one commit.
    let session = log.catalog().session(arguments.destination.clone().map(|destination| vec![destination]))?;
    let events = session.snapshot(log.catalog().events()).await?;
    let mut remarks = Vec::from_iter(monitor_warning(log.catalog().runs(), &events).await?);
    let environments = log.catalog().runs().environments(events, arguments.destination.as_deref()).await?;
    let columns =
        |sql: &str| sql.replace("{environment}", if environments.watched.is_empty() { "" } else { " environment," });
    let settings = log.settings();
    if output == Output::Table {
        let people = if settings.team.is_empty() {
            " acknowledged_by AS taken_by,"
        } else {
            " team, acknowledged_by AS taken_by,"
        };
        let (open, incidents) =
            session.query(&columns(OPEN_INCIDENTS).replace("{people}", people)).await?.counted().await?;
        if open > 0 {
            print::rows(incidents, output).await?;
            print::line("")?;
            let untold = without_sink(&session, log.catalog().events(), &settings.sink, &settings.team).await?;
            let which = match untold.len() as u64 {
                count if count == open && count > 1 => "these incidents".to_owned(),
                _ => shortened(&untold.join(", "), 300).into_owned(),
            };
            remarks.extend(
                (!untold.is_empty()).then(|| format!("no sink would get {which}, so nobody is told; see [[sink]]")),
            );
        }
    }
    let columns = if output == Output::Table { columns(BRIEF) } else { "*".to_owned() };
    let sql = format!("SELECT {columns} FROM audit_logs.resource_health ORDER BY {WORST_FIRST}");
    print::rows(session.query(&sql).await?, output).await?;
    if !environments.ignored.is_empty() {
        let names = shortened(&environments.ignored.iter().join(", "), 300).into_owned();
        remarks.push(format!("ignoring the environments {names}; see ignore_environments in [monitor]"));
    }
    for remark in remarks {
        if output == Output::Table { print::line(remark)? } else { print::note(remark) }
    }
    Ok(())
}
