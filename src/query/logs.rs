//! One object's log, as the command line and the dashboard show it.

use chrono::{DateTime, Utc};
use datafusion::logical_expr::lit;

use super::{Rows, Session, arrived_in, literal};
use crate::error::Result;
use crate::event::{Severity, time};
use crate::table::Arrival;

/// Every filter that is set must hold.
#[derive(Debug, Clone, Default)]
pub(crate) struct LogFilter {
    /// `TYPE/ID`, or an id alone.
    pub resource: Option<String>,
    pub run: Option<String>,
    /// This or worse.
    pub severity: Option<Severity>,
    pub author: Option<String>,
    /// Anywhere in the type, names, messages or payload, in any letter case.
    pub text: Option<String>,
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
}

impl LogFilter {
    fn condition(&self) -> String {
        let mut terms = vec!["true".to_owned()];
        if let Some(resource) = &self.resource {
            let (kind, id) =
                resource.split_once('/').map_or((None, &**resource), |(kind, id)| (Some(literal(kind)), id));
            let (id, of_kind) =
                (literal(id), kind.as_ref().map(|kind| format!(" AND resource_type = {kind}")).unwrap_or_default());
            // A Bobsled event is in the log of every resource that it lists.
            let listed = format!("lists_resource(extra, {}, {id})", kind.as_deref().unwrap_or("NULL"));
            terms.push(format!("((resource_id = {id}{of_kind}) OR (source = 'bobsled' AND {listed}))"));
        }
        terms.extend(self.run.iter().map(|run| format!("run_id = {}", literal(run))));
        terms.extend(self.author.iter().map(|author| format!("lower(author) = lower({})", literal(author))));
        terms.extend(self.severity.map(|severity| match severity {
            Severity::Info => "true".to_owned(),
            Severity::Warning => "severity <> 'info'".to_owned(),
            Severity::Critical => "severity = 'critical'".to_owned(),
        }));
        let searched = "concat_ws(chr(10), event_type, source_event, resource_id, resource_name, error_message, message, metrics, attributes)";
        terms.extend(self.text.iter().map(|text| format!("contains(lower({searched}), lower({}))", literal(text))));
        let bounds = [(">=", self.since), ("<", self.until)];
        terms.extend(bounds.iter().filter_map(|(sign, at)| {
            Some(format!("occurred_at {sign} '{}'", time::rfc3339((*at)?.timestamp_micros())))
        }));
        terms.join(" AND ")
    }

    /// The last `limit` events that match, oldest first; with `arrivals`, only of those commits.
    pub(crate) async fn read(
        &self,
        session: &Session,
        arrivals: Option<&[Arrival]>,
        limit: Option<u64>,
    ) -> Result<Rows> {
        let mut matching = format!("SELECT * FROM chosen WHERE {}", self.condition());
        if let Some(limit) = limit {
            matching += &format!(" ORDER BY occurred_at DESC LIMIT {limit}");
        }
        session
            .query_events(
                arrivals.map_or(lit(true), arrived_in),
                &format!("SELECT * FROM ({matching}) ORDER BY occurred_at, ingested_at"),
            )
            .await
    }
}
