//! The events of one step, in an order and with ids that do not change when files do.

use std::borrow::Cow;
use std::collections::VecDeque;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{col, lit};
use futures::TryStreamExt;

use super::cursor::{Place, Step};
use crate::append::digest;
use crate::error::Result;
use crate::event::schema::TEXT_COLUMNS;
use crate::event::time;
use crate::json::{Object, Value};
use crate::log::Log;
use crate::query::{Condition, Encoder, Format, Rows, Session, arrived_in};
use crate::settings::Sink;

/// An event on its way out.
#[derive(Debug)]
pub(super) struct Outgoing {
    /// The same on every attempt, replay and sink.
    pub id: String,
    pub place: Place,
    pub ingested_at: i64,
    /// Every column, with `metrics`, `attributes` and `extra` as JSON values rather than text.
    pub json: String,
}

impl Outgoing {
    pub(super) fn columns(&self) -> Vec<(Cow<'_, str>, Value<'_>)> {
        Value::parse(&self.json).map(Value::members).unwrap_or_default()
    }

    pub(super) fn text(&self, column: &str) -> Option<Cow<'_, str>> {
        Value::parse(&self.json).ok()?.get(column).map(Value::text)
    }
}

pub(super) struct Feed {
    rows: Rows,
    encoder: Encoder,
    table: String,
    ready: VecDeque<Outgoing>,
    previous: Option<Place>,
    /// Events up to here were sent by an earlier pass.
    reached: Option<Place>,
}

impl Feed {
    /// `None` if the step's commits brought no events.
    pub(super) async fn open(
        log: &Log,
        session: &Session,
        sink: &Sink,
        done: Option<u64>,
        step: &Step,
    ) -> Result<Option<Self>> {
        let snapshot = session.snapshot().await?;
        let condition = sink.condition.as_deref().map(|sql| Condition::parse(session, log.events(), sql)).transpose();
        let condition =
            condition.map_err(|error| error.at("its `where`"))?.map_or(lit(true), |condition| condition.expr);
        // Early commits may have left the log, so "all up to here" is said as "none of the later ones".
        let later = async || {
            log.events().arrivals(step.until + 1..=snapshot.version.unwrap_or(0)).await.map(|later| !arrived_in(&later))
        };
        let events = match done {
            None => later().await?,
            Some(done) => {
                let arrivals = log.events().arrivals(done + 1..=step.until).await?;
                match step.replay {
                    None if arrivals.is_empty() => return Ok(None),
                    None => arrived_in(&arrivals),
                    Some(from) => {
                        let from = lit(ScalarValue::TimestampMicrosecond(Some(from), Some("UTC".into())));
                        arrived_in(&arrivals).or(col("occurred_at").gt_eq(from).and(later().await?))
                    }
                }
            }
        };
        let texts = TEXT_COLUMNS.map(|column| format!("coalesce({column}, chr(30))")).join(", ");
        let sql = format!(
            "SELECT *, md5(concat_ws(chr(31), CAST(ingested_at AS BIGINT), {texts})) AS digest FROM chosen ORDER BY occurred_at, digest"
        );
        let rows = session.query_events(events.and(condition), &sql).await?;
        let encoder = Encoder::new(Format::JsonLines, &rows.schema())?;
        Ok(Some(Self {
            rows,
            encoder,
            table: snapshot.table_id().to_owned(),
            ready: VecDeque::new(),
            previous: None,
            reached: step.reached.clone(),
        }))
    }

    pub(super) async fn next(&mut self) -> Result<Option<Outgoing>> {
        while self.ready.is_empty() {
            let Some(batch) = self.rows.try_next().await? else { return Ok(None) };
            for line in String::from_utf8_lossy(&self.encoder.push(&batch)?).lines() {
                let event = self.outgoing(line);
                self.ready.extend(
                    Some(event).filter(|event| self.reached.as_ref().is_none_or(|reached| event.place > *reached)),
                );
            }
        }
        Ok(self.ready.pop_front())
    }

    fn outgoing(&mut self, line: &str) -> Outgoing {
        let (mut json, mut ingested_at) = (Object::default(), 0);
        let mut place = Place { occurred_at: 0, digest: String::new(), twin: 0 };
        for (column, value) in Value::parse(line).map(Value::members).unwrap_or_default() {
            let text = value.text();
            match &*column {
                "digest" => {
                    place.digest = text.into_owned();
                    continue;
                }
                "occurred_at" => place.occurred_at = time::parse(&text, None).unwrap_or_default(),
                "ingested_at" => ingested_at = time::parse(&text, None).unwrap_or_default(),
                _ => {}
            }
            // Inside the event a payload is one level deeper, which may be one too many; it then stays text.
            let nested =
                matches!(&*column, "metrics" | "attributes" | "extra").then(|| format!("[{text}]")).unwrap_or_default();
            json.push(
                &column,
                &Value::parse(&nested).ok().and_then(|nested| nested.items().pop()).unwrap_or(value).json(),
            );
        }
        if let Some(twin) = self
            .previous
            .take()
            .filter(|previous| (previous.occurred_at, &previous.digest) == (place.occurred_at, &place.digest))
        {
            place.twin = twin.twin + 1;
        }
        self.previous = Some(place.clone());
        // The table's id is a secret to receivers, so they cannot test guesses at a blocked column against this.
        let id = format!(
            "evt_{}",
            digest([&*self.table, &place.occurred_at.to_string(), &place.digest, &place.twin.to_string()])
        );
        Outgoing { id, place, ingested_at, json: json.finish().unwrap_or_default().into_owned() }
    }
}
