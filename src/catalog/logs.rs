//! One object's log, as the command line and the dashboard show it.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use datafusion::logical_expr::{col, lit};
use runlog_core::error::Result;
use runlog_core::event::Severity;
use runlog_core::table::{CommitSummary, Table};
use runlog_core::time::{Day, Timestamp};
use runlog_sql::{Rows, Session, appended_by, literal, time_literal};

use super::PLACED_EVENTS;

/// Each further look for the latest events covers this many times as many.
const WIDENING: u64 = 16;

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
            worst => format!("severity = {}", literal(worst.as_str())),
        }));
        let searched =
            "event_type, source_event, resource_id, resource_name, error_message, message, metrics, attributes, extra";
        terms.extend(self.text.iter().map(|text| format!("mentions({}, {searched})", literal(text))));
        let time = |time| Timestamp::from(time).rfc3339();
        terms.extend(self.since.map(|since| format!("occurred_at >= '{}'", time(since))));
        terms.extend(self.until.map(|until| format!("occurred_at < '{}'", time(until))));
        terms.join(" AND ")
    }

    /// The last `limit` events that match, oldest first. It reads back from the newest day until it has enough.
    pub(crate) async fn latest(&self, session: &Session, events: &Table, limit: u64) -> Result<Rows> {
        let matching = self.matching(session).await?;
        let sql =
            in_order(&format!("{matching} ORDER BY occurred_at DESC, ingested_at DESC, arrival DESC LIMIT {limit}"));
        let snapshot = session.snapshot(events).await?;
        let last_day = self.until.map(|until| Timestamp::from(until).day());
        let files = snapshot.files().filter(|file| last_day.is_none() || file.day <= last_day);
        let mut days: Vec<(Day, u64)> = files.filter_map(|file| Some((file.day?, file.stats.rows))).collect();
        days.sort_unstable_by(|a, b| b.cmp(a));

        let (mut rows, mut next_try) = (0, limit);
        for (day, more) in days.iter().take(days.len().saturating_sub(1)) {
            rows += more;
            if rows >= next_try {
                let recent = col("occurred_at").gt_eq(time_literal(day.start()));
                let (found, result) = session.query_filtered(PLACED_EVENTS, recent, &sql).await?.counted().await?;
                if found == limit {
                    return Ok(result);
                }
                next_try = rows.saturating_mul(WIDENING);
            }
        }
        Ok(session.query_filtered(PLACED_EVENTS, lit(true), &sql).await?)
    }

    /// Every event that matches, oldest first; with `commits`, only of those.
    pub(crate) async fn all(&self, session: &Session, commits: Option<&[CommitSummary]>) -> Result<Rows> {
        let sql = in_order(&self.matching(session).await?);
        Ok(session.query_filtered(PLACED_EVENTS, commits.map_or(lit(true), appended_by), &sql).await?)
    }

    async fn matching(&self, session: &Session) -> Result<String> {
        let runs = with_descendants(session, self.run.iter().cloned().collect()).await?;
        // Files keep the order in which a resource's events of one instant came.
        Ok(format!("SELECT *, row_number() OVER () AS arrival FROM filtered WHERE {}", self.condition(&runs)))
    }
}

fn in_order(sql: &str) -> String {
    format!("SELECT * EXCEPT (arrival) FROM ({sql}) ORDER BY occurred_at, ingested_at, arrival")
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
