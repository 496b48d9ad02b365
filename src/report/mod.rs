//! The review of a stretch of time: what broke, how long it took to be taken and to recover, what is flaky, and what
//! has become slower or dearer, by team.
//!
//! | File | Job |
//! |---|---|
//! | `figures`, and the `.sql` files | Reading the figures |
//! | `content`, `section` | What the report says, with no markup |
//! | `text`, `html`, `page` | Rendering it |

mod content;
mod figures;
mod html;
pub(crate) mod page;
mod section;
mod text;

use std::fmt;

use chrono::{DateTime, Utc};
use itertools::Itertools;
use runlog_core::error::{Error, Result};
use runlog_core::text::excerpt;
use runlog_core::time::{Timestamp, WEEK};

use self::content::Writer;
use self::figures::Figures;
pub(crate) use self::section::Content;
use crate::catalog::Catalog;

/// What [`Log::report`](crate::Log::report) covers. By default that is the last seven days, of everyone.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct ReportOptions {
    since: Option<DateTime<Utc>>,
    until: Option<DateTime<Utc>>,
    teams: Vec<String>,
    destination: Option<String>,
    /// The inner `None` is production.
    environment: Option<Option<String>>,
}

impl ReportOptions {
    /// Begins at this time.
    pub fn since(self, time: DateTime<Utc>) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Ends at this time, and not now.
    pub fn until(self, time: DateTime<Utc>) -> Self {
        Self { until: Some(time), ..self }
    }

    /// Covers only this team, and any others that are named. If the settings have no teams, it names an owner.
    pub fn team(mut self, name: impl Into<String>) -> Self {
        self.teams.push(name.into());
        self
    }

    /// Covers only this destination.
    pub fn destination(self, destination: impl Into<String>) -> Self {
        Self { destination: Some(destination.into()), ..self }
    }

    /// Covers only this environment, which may be `production`.
    pub fn environment(self, name: &str) -> Self {
        Self { environment: Some(runlog_runs::environment_named(name)), ..self }
    }
}

/// The review of a stretch of time. It prints as text.
#[derive(Debug, Clone)]
pub struct Report {
    content: Content,
}

impl Report {
    /// One page with its charts. It has no script, loads nothing, and can be sent as mail.
    pub fn html(&self) -> String {
        html::render(&self.content)
    }

    pub(crate) fn title(&self) -> &str {
        &self.content.title
    }

    pub(crate) fn summary(&self) -> &str {
        &self.content.summary
    }

    /// A paragraph for each section that has rows, for a chat.
    pub(crate) fn outline(&self) -> Vec<String> {
        text::outline(&self.content)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::render(&self.content))
    }
}

pub(crate) async fn make(catalog: &Catalog, options: &ReportOptions) -> Result<Report> {
    let teams = catalog.runs().declarations().teams();
    if let Some(unknown) = options.teams.iter().find(|name| !teams.is_empty() && !teams.names().contains(name.as_str()))
    {
        let error = Error::input(format!("the settings have no team {}", excerpt(unknown)));
        return Err(error.with_hint(format!("they have {}", teams.names().join(", "))));
    }
    Ok(Report { content: content(catalog, options, options.destination.clone().map(|only| vec![only])).await? })
}

/// The report of these destinations, or of all. A team that is unknown has an empty one.
pub(crate) async fn content(
    catalog: &Catalog,
    options: &ReportOptions,
    destinations: Option<Vec<String>>,
) -> Result<Content> {
    let declarations = catalog.runs().declarations();
    let (teams, zone) = (declarations.teams(), declarations.zone());
    let until = options.until.map_or(catalog.events().now(), Timestamp::from);
    let since = options.since.map_or(until - WEEK, Timestamp::from);
    if since >= until {
        return Err(Error::input("a report must begin before it ends"));
    }
    catalog.events().existing().await?;
    let mut figures = Figures::read(catalog, destinations.clone(), since..until, zone).await?;
    let mut places = destinations.unwrap_or_default();
    if let Some(environment) = &options.environment {
        figures.keep_to(environment);
        places.push(environment.clone().unwrap_or("production".to_owned()));
    }
    Ok(Writer { teams, wanted: &options.teams, zone, period: since..until }.write(&figures, &places))
}
