//! The events of one step, in an order and with ids that do not change when files do.

use std::borrow::Cow;
use std::collections::VecDeque;

use arrow::array::RecordBatch;
use datafusion::logical_expr::{Expr, col, lit};
use futures::TryStreamExt;
use runlog_core::error::{Error, Result};
use runlog_core::event::catalogue::{INCIDENT_ACKNOWLEDGED, INCIDENT_RESOLVED, MONITOR_SOURCE};
use runlog_core::event::schema::{ID_COLUMNS, TEXT_COLUMNS};
use runlog_core::json::{Object, Value, map_strings};
use runlog_core::secret::without_passwords;
use runlog_core::table::Table;
use runlog_core::text::digest;
use runlog_core::time::{self, Timestamp};
use runlog_runs::pulls::AS_HISTORY;
use runlog_runs::{ResourceKey, SINK};
use runlog_sql::{Condition, Encoder, Format, Rows, Session, appended_by, time_literal};
use serde_json::json;

use super::audience::Notification;
use super::cursor::{Position, Step};
use super::sink::Sink;
use super::slices::Slices;

/// An event to be sent to a sink.
#[derive(Debug, Clone)]
pub(super) struct Outgoing {
    /// The delivery id, which is the same for every attempt, replay and sink.
    pub id: String,
    pub position: Position,
    pub ingested_at: Timestamp,
    /// The event's resource as stored, even if it is masked in `json`.
    pub resource: ResourceKey,
    /// Every column, with `metrics`, `attributes` and `extra` as JSON values rather than text.
    pub json: String,
    /// Set for a sink of incidents.
    pub notification: Option<Notification>,
}

impl Outgoing {
    /// An event about a sink that is sent, and not stored.
    pub(super) fn unstored(
        id: &str,
        at: Timestamp,
        event_type: &str,
        sink: &Sink,
        message: &str,
        attributes: serde_json::Value,
    ) -> Self {
        let mut json: serde_json::Map<_, _> = TEXT_COLUMNS.iter().map(|it| ((*it).to_owned(), json!(null))).collect();
        let columns = json!({
            "occurred_at": at.rfc3339(), "event_type": event_type, "severity": "info", "resource_type": SINK,
            "resource_id": sink.name, "destination_id": sink.destination, "source": MONITOR_SOURCE, "message": message,
            "attributes": attributes,
        });
        json.extend(columns.as_object().cloned().unwrap_or_default());
        Self {
            id: format!("evt_{id}"),
            position: Position { occurred_at: at, digest: String::new(), copy: 0 },
            ingested_at: at,
            resource: ResourceKey::default(),
            json: serde_json::Value::Object(json).to_string(),
            notification: None,
        }
    }

    pub(super) fn columns(&self) -> Vec<(Cow<'_, str>, Value<'_>)> {
        Value::parse(&self.json).map(Value::members).unwrap_or_default()
    }

    pub(super) fn text(&self, column: &str) -> Option<Cow<'_, str>> {
        Value::parse(&self.json).ok()?.get(column).map(Value::text)
    }

    pub(super) fn attribute(&self, key: &str) -> Option<Cow<'_, str>> {
        Value::parse(&self.json).ok()?.at(&["attributes", key]).map(Value::text)
    }
}

pub(super) struct Feed<'a> {
    table: &'a Table,
    table_id: String,
    session: &'a Session,
    events: Expr,
    /// The query that reads one slice.
    sql: String,
    slices: Slices,
    /// The rest of the slice being read.
    rows: Option<Rows>,
    ready: VecDeque<Outgoing>,
    previous: Option<Position>,
    /// Events up to here were sent by an earlier pass.
    reached: Option<Position>,
    /// `None` if passwords are kept, and otherwise the columns that are sent as they are.
    unmasked: Option<&'static [&'static str]>,
}

impl<'a> Feed<'a> {
    /// `None` if the step's commits brought no events.
    pub(super) async fn open(
        table: &'a Table,
        session: &'a Session,
        sink: &Sink,
        done: Option<u64>,
        step: &Step,
        masks_passwords: bool,
    ) -> Result<Option<Self>> {
        let snapshot = session.snapshot(table).await?;
        // Early commits may have left the log, so select by excluding the later commits.
        let later = async || {
            table.appends(step.until + 1..=snapshot.version.unwrap_or(0)).await.map(|later| !appended_by(&later))
        };
        let events = match done {
            None => later().await?,
            Some(done) => {
                let commits = table.appends(done + 1..=step.until).await?;
                match step.replay {
                    None if commits.is_empty() => return Ok(None),
                    None => appended_by(&commits),
                    Some(from) => {
                        appended_by(&commits).or(col("occurred_at").gt_eq(time_literal(from)).and(later().await?))
                    }
                }
            }
        };
        let events = events.and(filter(session, table, sink)?);
        let is_young = is_young(sink, (done.is_none() && step.replay.is_none()).then_some(step.began));
        let mut slices = Slices::of(table, session, events.clone(), &is_young).await?;
        slices.spans.retain(|span| step.reached.as_ref().is_none_or(|reached| span.last >= reached.occurred_at));
        // Ids stay unmasked for a receiver that tells events apart by them. A message only displays ids, so they are
        // masked.
        let ids: &[&str] = if sink.gets_messages() { &[] } else { &ID_COLUMNS };
        let texts = TEXT_COLUMNS.map(|column| format!("coalesce({column}, chr(30))")).join(", ");
        let sql = format!(
            "SELECT *, md5(concat_ws(chr(31), CAST(ingested_at AS BIGINT), {texts})) AS digest
            FROM filtered WHERE {is_young} ORDER BY occurred_at, digest"
        );
        Ok(Some(Self {
            table,
            table_id: snapshot.table_id().to_owned(),
            session,
            events,
            sql,
            slices,
            rows: None,
            ready: VecDeque::new(),
            previous: None,
            reached: step.reached.clone(),
            unmasked: masks_passwords.then_some(ids),
        }))
    }

    /// How many of the step's events are left out for their age.
    pub(super) fn too_old(&self) -> u64 {
        self.slices.too_old
    }

    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(rows) = &mut self.rows
                && let Some(batch) = rows.try_next().await?
            {
                return Ok(Some(batch));
            }
            self.rows = None;
            let Some(span) = self.slices.spans.pop_front() else { return Ok(None) };
            let within = col("occurred_at").between(time_literal(span.first), time_literal(span.last));
            let events = self.events.clone().and(within);
            // The future is large, and every caller's stack frame would hold it.
            self.rows = Some(Box::pin(self.session.query_filtered(self.table.name(), events, &self.sql)).await?);
        }
    }

    pub(super) async fn next(&mut self) -> Result<Option<Outgoing>> {
        while self.ready.is_empty() {
            let Some(batch) = self.next_batch().await? else { return Ok(None) };
            for line in
                String::from_utf8_lossy(&Encoder::new(Format::JsonLines, &batch.schema())?.push(&batch)?).lines()
            {
                let event = self.outgoing(line);
                if self.reached.as_ref().is_none_or(|reached| event.position > *reached) {
                    self.ready.push_back(event);
                }
            }
        }
        Ok(self.ready.pop_front())
    }

    fn outgoing(&mut self, line: &str) -> Outgoing {
        let (mut json, mut ingested_at) = (Object::default(), Timestamp::default());
        let mut resource = ResourceKey::default();
        let mut position = Position { occurred_at: Timestamp::default(), digest: String::new(), copy: 0 };
        for (column, value) in Value::parse(line).map(Value::members).unwrap_or_default() {
            let text = value.text();
            match &*column {
                "digest" => {
                    position.digest = text.into_owned();
                    continue;
                }
                "occurred_at" => position.occurred_at = time::parse(&text, None).unwrap_or_default(),
                "ingested_at" => ingested_at = time::parse(&text, None).unwrap_or_default(),
                _ => {}
            }
            // Inside the event a payload is one level deeper, which may be one too many; it then stays text.
            let nested =
                matches!(&*column, "metrics" | "attributes" | "extra").then(|| format!("[{text}]")).unwrap_or_default();
            let cell = Value::parse(&nested).ok().and_then(|nested| nested.items().pop()).unwrap_or(value).json();
            // Stored events may hold unmasked passwords.
            if self.unmasked.is_some_and(|unmasked| !unmasked.contains(&&*column)) {
                json.push(&column, &map_strings(&cell, without_passwords));
            } else {
                json.push(&column, &cell);
            }
            match &*column {
                "destination_id" => resource.destination = value.non_null().map(|_| text.into_owned()),
                "resource_type" => resource.kind = value.non_null().map(|_| text.into_owned()),
                "resource_id" => resource.id = value.non_null().map(|_| text.into_owned()),
                "attributes" => resource = resource.in_environment_of(&text),
                _ => {}
            }
        }
        if let Some(previous) = &self.previous
            && previous.occurred_at == position.occurred_at
            && previous.digest == position.digest
        {
            position.copy = previous.copy + 1;
        }
        self.previous = Some(position.clone());
        // The table's id is a secret to receivers, so they cannot test guesses at a blocked column against this.
        let id = format!(
            "evt_{}",
            digest([
                &*self.table_id,
                &position.occurred_at.micros().to_string(),
                &position.digest,
                &position.copy.to_string()
            ])
        );
        Outgoing {
            id,
            position,
            ingested_at,
            resource,
            json: json.finish().unwrap_or_default().into_owned(),
            notification: None,
        }
    }
}

/// The events that a sink may get. Its `where` decides which incidents it hears of, and what becomes of those follows,
/// unless the `where` itself picks event types.
pub(super) fn filter(session: &Session, table: &Table, sink: &Sink) -> Result<Expr> {
    let kind = Condition::parse(session, table, &sink.kind_of_events())?.expr;
    let Some(sql) = &sink.condition else { return Ok(kind) };
    let mut condition =
        Condition::parse(session, table, sql).map_err(|error| Error::from(error).at("its `where`"))?.expr;
    if sink.sends_incidents() && !condition.column_refs().iter().any(|column| column.name == "event_type") {
        condition =
            condition.or(col("event_type").in_list(vec![lit(INCIDENT_RESOLVED), lit(INCIDENT_ACKNOWLEDGED)], false));
    }
    Ok(kind.and(condition))
}

/// A SQL condition for the events within the sink's `max_age`. Age is measured when the event arrived, or when the
/// sink first ran, so that no event expires while a sink is down. What a pull's backfill fetched is never young.
fn is_young(sink: &Sink, first_ran: Option<Timestamp>) -> String {
    let Some(age) = sink.age_limit().and_then(|age| i64::try_from(age.as_micros()).ok()) else {
        return "true".to_owned();
    };
    let first_ran = first_ran.map_or(0, Timestamp::micros);
    format!(
        "(greatest(CAST(ingested_at AS BIGINT), {first_ran}) - CAST(occurred_at AS BIGINT) <= {age} \
         AND (attributes ->> '{AS_HISTORY}') IS NULL)"
    )
}
