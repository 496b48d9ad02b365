//! The routes about one resource: what is expected of it, whether it is well or may run, and pausing, resuming,
//! muting or retiring it. An incident is muted and acknowledged as a resource of the type `incident`. The report is
//! of them all.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use chrono::{DateTime, Utc};
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::event::Resource;
use runlog_core::text::excerpt;
use runlog_runs::{Admission, CheckOptions, Checked, Control, INCIDENT_TYPE, Outlook, ResourceKey, acknowledge};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::OwnedSemaphorePermit;

use super::Shared;
use super::access::Caller;
use super::body::{self, Limits};
use super::refusal::{Refusal, text_of};
use crate::report::{self, Content, ReportOptions};
use crate::settings::Permission;

const REQUEST: Limits = Limits { bytes: 64 << 10, time: body::TIMEOUT };
/// Who acts on a server that has no tokens.
const LOCAL_AUTHOR: &str = "localhost";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Named {
    #[serde(rename = "type")]
    kind: String,
    id: String,
    destination: Option<String>,
    environment: Option<String>,
}

impl Named {
    fn key_for(self, caller: &Caller) -> Result<ResourceKey, Refusal> {
        let key =
            ResourceKey::new(&Resource::new(self.kind, self.id), destination_for(self.destination, caller)?.as_deref());
        Ok(key.in_environment(self.environment.as_deref()))
    }
}

/// A token with one destination need not name it.
fn destination_for(named: Option<String>, caller: &Caller) -> Result<Option<String>, Refusal> {
    match (named, &caller.destinations[..]) {
        (named, _) if caller.may(Permission::Admin) => Ok(named),
        (None, [only]) => Ok(Some(only.clone())),
        (Some(named), own) if own.contains(&named) => Ok(Some(named)),
        _ => Err(Refusal::new(StatusCode::FORBIDDEN, "name one of this token's destinations")),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Pause,
    Resume,
    Mute,
    Retire,
    Ack,
}

/// The body of a request to pause, resume, mute or retire a resource, or to take an incident.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Order {
    action: Action,
    resource: Named,
    #[serde(default, rename = "for", with = "humantime_serde")]
    length: Option<Duration>,
    from: Option<DateTime<Utc>>,
    note: Option<String>,
}

impl Order {
    /// `None` for taking an incident.
    fn control(&self) -> Result<Option<Control>> {
        match (&self.action, self.length, self.from, &self.note) {
            (Action::Pause, None, None, None) => Ok(Some(Control::Pause)),
            (Action::Resume, None, None, None) => Ok(Some(Control::Resume)),
            (Action::Retire, None, None, None) => Ok(Some(Control::Retire)),
            (Action::Mute, Some(length), None, None) => Ok(Some(Control::Mute(length))),
            (Action::Mute, Some(length), Some(from), None) => Ok(Some(Control::MuteFrom(from, length))),
            (Action::Ack, None, None, _) if self.resource.kind == INCIDENT_TYPE => Ok(None),
            (Action::Ack, None, None, _) => Err(Error::input(r#"ack takes a resource of the type "incident""#)),
            _ => Err(Error::input(
                r#"a mute takes a length, such as "for": "2h", and "from"; ack takes a "note"; no other action does"#,
            )),
        }
    }
}

pub(super) async fn outlook(
    State(shared): State<Arc<Shared>>,
    Query(named): Query<Named>,
    headers: HeaderMap,
) -> Result<Json<Outlook>, Refusal> {
    let caller = shared.caller(&headers, Permission::Read)?;
    let (key, log) = (named.key_for(&caller)?, shared.log.clone());
    let _request = caller.share.requests.try_acquire().map_err(|_| body::overloaded())?;
    apart(&shared, &caller, async move { Outlook::of(log.catalog().runs(), &key).await }).await.map(Json)
}

/// Answers 200 whether or not all is well. `name` may be given several times.
pub(super) async fn check(
    State(shared): State<Arc<Shared>>,
    Query(parameters): Query<Vec<(String, String)>>,
    headers: HeaderMap,
) -> Result<Json<Checked>, Refusal> {
    let caller = shared.caller(&headers, Permission::Read)?;
    let (mut names, mut options) = (Vec::new(), CheckOptions::default());
    for (key, value) in parameters {
        match key.as_str() {
            "name" => names.push(value),
            "destination" => options = options.destination(value),
            "environment" => options = options.environment(&value),
            "max_age" => {
                let age =
                    humantime::parse_duration(&value).map_err(|cause| Error::input(format!("max_age: {cause}")))?;
                options = options.max_age(age);
            }
            _ => {
                return Err(Error::input(format!(
                    "{} is not name, max_age, destination or environment",
                    excerpt(&key)
                ))
                .into());
            }
        }
    }
    options.destination = destination_for(options.destination, &caller)?;
    let (_request, log) = (caller.share.requests.try_acquire().map_err(|_| body::overloaded())?, shared.log.clone());
    let work = async move { log.check(&Vec::from_iter(names.iter().map(String::as_str)), &options).await };
    apart(&shared, &caller, work).await.map(Json)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reviewed {
    since: Option<DateTime<Utc>>,
    until: Option<DateTime<Utc>>,
    team: Option<String>,
    environment: Option<String>,
}

/// What `runlog report` says, of all that the caller may read.
pub(super) async fn report(
    State(shared): State<Arc<Shared>>,
    Query(Reviewed { since, until, team, environment }): Query<Reviewed>,
    headers: HeaderMap,
) -> Result<Json<Content>, Refusal> {
    let caller = shared.caller(&headers, Permission::Read)?;
    let mut options = since.into_iter().fold(ReportOptions::default(), ReportOptions::since);
    options = until.into_iter().fold(options, ReportOptions::until);
    options = team.into_iter().fold(options, ReportOptions::team);
    options = environment.as_deref().into_iter().fold(options, ReportOptions::environment);
    let destinations = (!caller.may(Permission::Admin)).then(|| caller.destinations.clone());
    let (_request, log) = (caller.share.requests.try_acquire().map_err(|_| body::overloaded())?, shared.log.clone());
    let work = async move { Box::pin(report::content(log.catalog(), &options, destinations)).await };
    apart(&shared, &caller, work).await.map(Json)
}

/// Answers once the change is durable.
pub(super) async fn control(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode, Refusal> {
    let caller = shared.caller(&headers, Permission::Append)?;
    let (order, _request): (Order, _) = json_body(&shared, &caller, &headers, body).await?;
    let (control, key, pauses) = (order.control()?, order.resource.key_for(&caller)?, shared.log.pauses().clone());
    let author = caller.name.as_deref().unwrap_or(LOCAL_AUTHOR).to_owned();
    let work = async move {
        let Some(control) = control else {
            let (id, destination) = (key.id.as_deref().unwrap_or_default(), key.destination.as_deref());
            return acknowledge(&pauses.runs, &pauses.appender, id, destination, &author, order.note.as_deref())
                .await
                .map(drop);
        };
        pauses.control_one(control, key, &author).await
    };
    apart(&shared, &caller, work).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Whether a job may start. A trial is durably taken when this answers.
pub(super) async fn admit(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Admission>, Refusal> {
    let caller = shared.caller(&headers, Permission::Append)?;
    let (named, _request): (Named, _) = json_body(&shared, &caller, &headers, body).await?;

    // Not on the threads for queries: it is quick, and a job waits for it.
    Ok(Json(shared.log.pauses().admit(&named.key_for(&caller)?).await?))
}

/// The request counts among its sender's until the permit is dropped.
async fn json_body<T: DeserializeOwned>(
    shared: &Shared,
    caller: &Caller,
    headers: &HeaderMap,
    body: Body,
) -> Result<(T, OwnedSemaphorePermit), Refusal> {
    // Another site's page cannot send this type unless the server allows it first, which it never does.
    if !text_of(headers, header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("application/json")) {
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send Content-Type: application/json"));
    }
    let received = body::receive(headers, body, &caller.share, REQUEST, shared.log.clock()).await?;
    Ok((serde_json::from_slice(&received.body).map_err(|cause| Error::input(cause.to_string()))?, received.request))
}

/// On the threads for queries and in the caller's turn, since working out the runs takes time and memory.
async fn apart<T: Send + 'static>(
    shared: &Shared,
    caller: &Caller,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T, Refusal> {
    shared.queries.run(caller, work).await.map_err(|error| match error.kind() {
        ErrorKind::NotFound => Refusal { status: StatusCode::NOT_FOUND, error },
        _ => Refusal::of_query(error),
    })
}
