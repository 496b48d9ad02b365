use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use chrono::{DateTime, Utc};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use itertools::Itertools;
use runlog_core::task::lock;
use runlog_core::text::{counted, digest};
use runlog_runs::last_monitored;

use super::{print, values};
use crate::job::non_blank;
use crate::settings::{Pull, PullKind};
use crate::{Error, Log, PullOptions, Result};

const SECRET_VARIABLE: &str = "RUNLOG_PULL_SECRET";

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The tool. Without one, every [[pull]] of the settings is done
    #[arg(value_parser = kind())]
    kind: Option<PullKind>,
    /// Its address. Fivetran needs none
    url: Option<String>,
    /// Fetch history back to this time, or an age such as 30d [default: 90d]
    #[arg(long, value_name = "TIME", value_parser = values::time_or_age)]
    since: Option<DateTime<Utc>>,
    /// Only the [[pull]] of this name
    #[arg(long, value_name = "NAME", conflicts_with = "kind")]
    name: Option<String>,
    /// The environment variable that holds a token, or the password of --user [default: RUNLOG_PULL_SECRET]
    #[arg(long, value_name = "VARIABLE", requires = "kind")]
    secret_env: Option<String>,
    /// Log in as this user. For Fivetran, the API key
    #[arg(long, value_name = "NAME", requires = "kind")]
    user: Option<String>,
    /// dbt Cloud's account, if the token reaches several
    #[arg(long, value_name = "ID", requires = "kind")]
    account: Option<u64>,
    /// Start the resources' ids with this. For Airflow, its OpenLineage namespace
    #[arg(long, value_name = "NAME", requires = "kind")]
    namespace: Option<String>,
    /// Such as dev or staging [default: production]
    #[arg(long, value_name = "NAME", requires = "kind")]
    environment: Option<String>,
    /// Give events this destination. For Fivetran, pull only this one
    #[arg(long, value_name = "ID", requires = "kind")]
    destination: Option<String>,
}

fn kind() -> impl TypedValueParser<Value = PullKind> {
    let named = |name: String| PullKind::ALL.into_iter().find(|kind| kind.as_str() == name).expect("it is listed");
    PossibleValuesParser::new(PullKind::ALL.map(PullKind::as_str)).map(named)
}

impl Arguments {
    fn options(self) -> PullOptions {
        let Self { kind, url, since, name, secret_env, user, account, namespace, environment, destination } = self;
        let mut options = PullOptions::default();
        if let Some(time) = since {
            options = options.since(time);
        }
        if let Some(name) = name {
            options = options.name(name);
        }
        let Some(kind) = kind else { return options };
        // The same command has the same name, and so goes on from where it stopped.
        let parts = [&url, &account.map(|id| id.to_string()), &namespace, &environment, &destination, &user];
        let place = digest(parts.map(|part| part.as_deref().unwrap_or("").trim_end_matches('/')));
        let is_needed = user.is_some() || matches!(kind, PullKind::DbtCloud | PullKind::Fivetran);
        let is_set = non_blank(std::env::var(SECRET_VARIABLE).ok()).is_some();
        let secret_env = secret_env.or((is_needed || is_set).then(|| SECRET_VARIABLE.to_owned()));
        let pull = Pull::new(format!("{}-{}", kind.as_str(), &place[..8]), kind);
        options.instead(Pull { url, secret_env, user, account, namespace, environment, destination, ..pull })
    }
}

pub(super) async fn run(log: &Log, arguments: Arguments) -> Result<()> {
    if arguments.kind.is_none() && log.settings().pull.is_empty() {
        return Err(Error::settings("the settings have no [[pull]]")
            .with_hint("name a tool and its address, as in `runlog pull airflow https://airflow.example.com`"));
    }
    let is_by_hand = arguments.kind.is_some();
    // It draws nothing unless standard error is a terminal.
    let style = ProgressStyle::with_template("{spinner} {elapsed} {msg}").expect("the template is valid");
    let progress = ProgressBar::no_length().with_style(style);
    progress.enable_steady_tick(Duration::from_millis(200));
    let (bar, counts) = (progress.clone(), Mutex::new(BTreeMap::new()));
    let options = arguments.options().on_progress(move |name, runs| {
        let mut counts = lock(&counts);
        counts.insert(name.to_owned(), HumanCount(runs));
        bar.set_message(counts.iter().map(|(name, runs)| format!("{name}: {runs} runs")).join(", "));
    });
    let reports = log.pull(&options).await;
    progress.finish_and_clear();

    let (mut failures, mut has_backfilled) = (Vec::new(), false);
    for report in reports? {
        has_backfilled |= report.backfilled;
        match &report.error {
            Some(error) if report.runs > 0 => {
                let kept = format!("{} are stored, and the next pull goes on from there", counted(report.runs, "run"));
                failures.push(error.clone().at(&report.name).with_hint(kept));
            }
            Some(error) => failures.push(error.clone().at(&report.name)),
            None => print::note(&report),
        }
    }
    // A store that has a monitor is left to it, since this command may not have its settings.
    if has_backfilled && last_monitored(log.catalog().runs()).await?.is_none() {
        let incidents = log.monitor(log.clock().now()).await?.incidents;
        let opened = incidents.iter().filter(|(event_type, _)| event_type == "incident.opened").count();
        print::note(format_args!("opened {}; see `runlog status`", counted(opened as u64, "incident")));
    } else if is_by_hand && failures.is_empty() {
        print::note("incidents follow at the next pass of `runlog monitor`");
    }
    let last = failures.pop();
    failures.iter().for_each(print::error);
    last.map_or(Ok(()), Err)
}
