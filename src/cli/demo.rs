use runlog_core::text::counted;

use super::print::{self, Output};
use crate::{Log, Result};

const QUERIES: [(&str, &str); 3] = [
    (
        "Open incidents",
        "SELECT resource_type, resource_id, affected, cause
FROM audit_logs.incidents
WHERE resolved_at IS NULL
ORDER BY affected DESC, resource_id;",
    ),
    (
        "Failures in the last 24 hours",
        "SELECT occurred_at, resource_type, resource_name, error_message
FROM audit_logs.observability_events
WHERE status = 'failed' AND occurred_at >= now() - INTERVAL '24' HOUR
ORDER BY occurred_at DESC;",
    ),
    (
        "Runs in the last week",
        "SELECT source, status, count(*) AS runs
FROM audit_logs.runs
WHERE ended_at >= now() - INTERVAL '7' DAY
GROUP BY source, status
ORDER BY source, status;",
    ),
];

pub(super) async fn run(log: &Log) -> Result<()> {
    print::note(match crate::demo::load(log).await? {
        Some(events) => {
            format!("loaded {}, a month of sample history, into {}", counted(events, "event"), log.location())
        }
        None => format!("{} has the sample history already; delete it to start again from today", log.location()),
    });
    for (title, sql) in QUERIES {
        print::line(format_args!("\n-- {title}\n{sql}\n"))?;
        print::rows(log.query(sql).await?, Output::Table).await?;
    }
    print::note(
        "\nTry next, on the same store: `runlog status`, `runlog why revenue_report`, `runlog sql` or `runlog serve`.",
    );
    Ok(())
}
