//! Reading a report's figures, all from one commit.

use std::ops::Range;

use chrono::{Months, NaiveDate};
use runlog_core::error::Result;
use runlog_core::time::Timestamp;
use runlog_runs::Zone;
use runlog_sql::{Parameter, Session, parse_one};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::catalog::Catalog;

pub(super) struct Figures {
    pub incidents: Vec<IncidentFigures>,
    pub outcomes: Vec<Outcomes>,
    pub flaky: Vec<Flaky>,
    pub slower: Vec<Growth>,
    pub dearer: Vec<Growth>,
}

/// A resource, as people know it.
#[derive(Deserialize)]
pub(super) struct Subject {
    pub name: String,
    pub destination_id: Option<String>,
    pub environment: Option<String>,
    pub owner: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct IncidentFigures {
    #[serde(flatten)]
    pub root: Subject,
    pub incident_id: String,
    pub trouble: String,
    pub cause: Option<String>,
    pub owners: Option<String>,
    pub team: Option<String>,
    pub affected_teams: Option<String>,
    pub opened_at: Timestamp,
    pub acknowledged_at: Option<Timestamp>,
    pub resolved_at: Option<Timestamp>,
    pub ends_in_recovery: bool,
}

#[derive(Deserialize)]
pub(super) struct Outcomes {
    pub environment: Option<String>,
    pub owner: Option<String>,
    pub ended_at: Timestamp,
    pub runs: u64,
    pub failed: u64,
}

#[derive(Deserialize)]
pub(super) struct Flaky {
    #[serde(flatten)]
    pub subject: Subject,
    pub runs: u64,
    pub failed: u64,
    pub recoveries: u64,
}

#[derive(Deserialize)]
pub(super) struct Growth {
    #[serde(flatten)]
    pub subject: Subject,
    pub measure: String,
    pub was: f64,
    pub became: f64,
}

impl Figures {
    pub(super) fn keep_to(&mut self, environment: &Option<String>) {
        self.incidents.retain(|it| it.root.environment == *environment);
        self.outcomes.retain(|it| it.environment == *environment);
        self.flaky.retain(|it| it.subject.environment == *environment);
        for grown in [&mut self.slower, &mut self.dearer] {
            grown.retain(|it| it.subject.environment == *environment);
        }
    }

    pub(super) async fn read(
        catalog: &Catalog,
        destinations: Option<Vec<String>>,
        period: Range<Timestamp>,
        zone: Zone,
    ) -> Result<Self> {
        let session = catalog.session(destinations)?;
        let earlier = (period.start - period.end.since(period.start)).max(Timestamp::default());
        let [earlier, since, until] =
            [earlier, period.start, period.end].map(|time| Parameter::from(time.to_datetime()));
        let (within, compared) = ([since.clone(), until.clone()], [earlier, until, since]);

        let days = [zone.date(period.start), zone.date(period.end)];
        let month_before = days.map(|day| day.checked_sub_months(Months::new(1)).unwrap_or(NaiveDate::MIN));
        let with_days = [&compared[..], &days.map(Parameter::from), &month_before.map(Parameter::from)].concat();
        let dearer = include_str!("dearer.sql").replace("FIVETRAN", &format!("\"{}\"", catalog.fivetran_schema()));

        let of_runs = |sql: &str| format!("WITH\n{}{sql}", include_str!("watched_runs.sql"));
        Ok(Self {
            incidents: rows(&session, include_str!("incidents.sql"), &within).await?,
            outcomes: rows(&session, &of_runs(include_str!("outcomes.sql")), &within).await?,
            flaky: rows(&session, &of_runs(include_str!("flaky.sql")), &within).await?,
            slower: rows(&session, &of_runs(include_str!("slower.sql")), &compared).await?,
            dearer: rows(&session, &of_runs(&dearer), &with_days).await?,
        })
    }
}

async fn rows<T: DeserializeOwned>(session: &Session, sql: &str, parameters: &[Parameter]) -> Result<Vec<T>> {
    session.run(parse_one(sql)?, parameters, None).await?.deserialize().await
}
