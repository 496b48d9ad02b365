//! One object's log, as the command line and the dashboard show it.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use datafusion::logical_expr::lit;

use crate::error::Result;
use crate::event::{Severity, schema};
use crate::query::{Rows, Session, appended_by, literal};
use crate::table::CommitSummary;
use crate::time::Timestamp;

/// Every filter that is set must hold.
#[derive(Debug, Clone, Default)]
pub(crate) struct LogFilter {
    /// `TYPE/ID`, or an id alone.
    pub resource: Option<String>,
    /// With the runs that it started, and theirs.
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
    fn condition(&self, runs: &BTreeSet<String>) -> String {
        let mut terms = vec!["true".to_owned()];
        if let Some(resource) = &self.resource {
            let (kind, id) = match resource.split_once('/') {
                Some((kind, id)) => (Some(literal(kind)), literal(id)),
                None => (None, literal(resource)),
            };
            let of_kind = kind.as_ref().map(|kind| format!(" AND resource_type = {kind}")).unwrap_or_default();
            // A Bobsled event is in the log of every resource that it lists.
            let listed = format!("lists_resource(extra, {}, {id})", kind.as_deref().unwrap_or("NULL"));
            terms.push(format!("((resource_id = {id}{of_kind}) OR (source = 'bobsled' AND {listed}))"));
        }
        if self.run.is_some() {
            terms.push(format!("run_id IN ({})", list(runs)));
        }
        terms.extend(self.author.iter().map(|author| format!("lower(author) = lower({})", literal(author))));
        terms.extend(self.severity.map(|severity| match severity {
            Severity::Info => "true".to_owned(),
            Severity::Warning => "severity <> 'info'".to_owned(),
            Severity::Critical => "severity = 'critical'".to_owned(),
        }));
        let searched = "concat_ws(chr(10), event_type, source_event, resource_id, resource_name, error_message, message, metrics, attributes)";
        terms.extend(self.text.iter().map(|text| format!("contains(lower({searched}), lower({}))", literal(text))));
        let time = |time| Timestamp::from(time).rfc3339();
        terms.extend(self.since.map(|since| format!("occurred_at >= '{}'", time(since))));
        terms.extend(self.until.map(|until| format!("occurred_at < '{}'", time(until))));
        terms.join(" AND ")
    }

    /// The last `limit` events that match, oldest first; with `commits`, only of those.
    pub(crate) async fn read(
        &self,
        session: &Session,
        commits: Option<&[CommitSummary]>,
        limit: Option<u64>,
    ) -> Result<Rows> {
        let runs = with_descendants(session, self.run.iter().cloned().collect()).await?;
        let mut matching = format!("SELECT * FROM filtered WHERE {}", self.condition(&runs));
        if let Some(limit) = limit {
            matching += &format!(" ORDER BY occurred_at DESC LIMIT {limit}");
        }
        session
            .query_filtered(
                schema::TABLE,
                commits.map_or(lit(true), appended_by),
                &format!("SELECT * FROM ({matching}) ORDER BY occurred_at, ingested_at"),
            )
            .await
    }
}

/// These run ids, and those of all the runs below them.
async fn with_descendants(session: &Session, mut generation: BTreeSet<String>) -> Result<BTreeSet<String>> {
    #[derive(serde::Deserialize)]
    struct Child {
        run_id: String,
    }
    let mut all = generation.clone();
    while !generation.is_empty() {
        let sql =
            format!("SELECT run_id FROM runs WHERE parent_run_id IN ({}) AND run_id IS NOT NULL", list(&generation));
        let children: Vec<Child> = session.query(&sql).await?.deserialize().await?;
        generation = children.into_iter().map(|child| child.run_id).filter(|id| all.insert(id.clone())).collect();
    }
    Ok(all)
}

fn list(texts: &BTreeSet<String>) -> String {
    texts.iter().map(|text| literal(text)).collect::<Vec<_>>().join(", ")
}
