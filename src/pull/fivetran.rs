//! Fivetran's REST API: the account tables, and each connection's syncs. It has no LOG and no active rows.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};
use itertools::Itertools;
use runlog_core::account::{AccountTable, Replacing};
use runlog_core::append::Input;
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::event::Resource;
use runlog_core::time::{DAY, HOUR, WEEK};
use runlog_runs::pulls::PULLED_BY;
use runlog_runs::{ResourceKey, Timetable};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::{Api, Request, each};
use super::cursor::{HISTORY, Sweep};
use super::description::Description;
use super::recorder::{AUTH_EXPIRED, Recorder, mark};
use super::run::{Ending, ToolRun};
use super::section::Pull;

const PAGE: usize = 1000;
/// When the memberships were last read.
const ACCOUNT_READ: &str = "account.read";
/// How far a connection's `succeeded_at` may be from the end of that sync.
const SAME_SYNC: Duration = Duration::from_mins(2);

#[derive(Deserialize)]
struct Reply<T> {
    data: T,
}

#[derive(Deserialize)]
struct Page<T> {
    items: Vec<T>,
    next_cursor: Option<String>,
}

#[derive(Deserialize)]
struct Account {
    account_id: String,
    account_name: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Group {
    id: String,
    name: String,
    created_at: Option<String>,
}

#[derive(Deserialize)]
struct Destination {
    group_id: String,
    service: Option<String>,
    region: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct User {
    id: String,
    email: Option<String>,
    given_name: Option<String>,
    family_name: Option<String>,
    phone: Option<String>,
    verified: Option<bool>,
    created_at: Option<String>,
    role: Option<String>,
}

/// Its `config`, which can hold secrets, is never read.
#[derive(Deserialize)]
struct Connection {
    id: String,
    group_id: String,
    service: String,
    schema: String,
    paused: bool,
    connected_by: Option<String>,
    created_at: DateTime<Utc>,
    succeeded_at: Option<DateTime<Utc>>,
    failed_at: Option<DateTime<Utc>>,
    sync_frequency: Option<u64>,
    schedule_type: Option<String>,
    status: ConnectionStatus,
}

#[derive(Deserialize)]
struct ConnectionStatus {
    setup_state: String,
    sync_state: String,
    tasks: Option<Vec<Task>>,
}

#[derive(Deserialize)]
struct Task {
    code: Option<String>,
    message: Option<String>,
}

#[derive(Deserialize)]
struct Schemas {
    schemas: Option<BTreeMap<String, SchemaOrTable>>,
}

#[derive(Deserialize)]
struct SchemaOrTable {
    name_in_destination: Option<String>,
    enabled: Option<bool>,
    tables: Option<BTreeMap<String, SchemaOrTable>>,
}

#[derive(Deserialize)]
struct PastSync {
    sync_id: String,
    status: Option<String>,
    start: Option<DateTime<Utc>>,
    end: Option<DateTime<Utc>>,
    reason: Option<String>,
}

struct Fivetran<'a> {
    api: &'a Api,
    pull: &'a Pull,
}

pub(super) async fn reach(api: &Api, pull: &Pull) -> Result<()> {
    Fivetran { api, pull }.groups().await.map(drop)
}

pub(super) async fn sweep(recorder: &mut Recorder<'_>, sweep: Sweep) -> Result<()> {
    let fivetran = Fivetran { api: recorder.api, pull: recorder.pull };
    let (groups, wanted) = (fivetran.groups().await?, fivetran.pull.destination.as_ref());
    let list = || wanted.iter().fold(fivetran.request(&["connections"]), |list, id| list.with("group_id", id));
    let connections: Vec<Connection> = fivetran.all(list).await?;
    fivetran.import(recorder, "connector", connections.iter().map(Connection::row).collect()).await?;

    let runs_before = recorder.runs;
    for connection in &connections {
        fivetran.record_state(recorder, connection);
        fivetran.record_syncs(recorder, connection, sweep).await?;
    }
    let has_news = recorder.runs > runs_before;
    fivetran.import_account(recorder, &groups, has_news).await
}

impl Fivetran<'_> {
    fn request(&self, path: &[&str]) -> Request {
        self.api.request(&[&["v1"], path].concat()).accept("application/json;version=2")
    }

    /// The destinations that are pulled.
    async fn groups(&self) -> Result<Vec<Group>> {
        let mut groups: Vec<Group> = self.all(|| self.request(&["groups"])).await?;
        if let Some(wanted) = &self.pull.destination {
            let known = groups.iter().map(|group| format!("{} ({})", group.id, group.name)).join(", ");
            groups.retain(|group| group.id == *wanted);
            if groups.is_empty() {
                let error = Error::settings(format!("it has no destination with the id {wanted:?}"));
                return Err(error.with_hint(format!("it has {}", self.api.quote(&known))));
            }
        }
        Ok(groups)
    }

    async fn all<T: DeserializeOwned + Send + 'static>(&self, list: impl Fn() -> Request) -> Result<Vec<T>> {
        let (mut all, mut cursor) = (Vec::new(), None::<String>);
        loop {
            let request = cursor.iter().fold(list().with("limit", PAGE), |list, cursor| list.with("cursor", cursor));
            let Page { items, next_cursor } = self.api.json::<Reply<Page<T>>>(request).await?.data;
            all.extend(items);
            match next_cursor.filter(|next| !next.is_empty() && Some(next) != cursor.as_ref()) {
                Some(next) => cursor = Some(next),
                None => return Ok(all),
            }
        }
    }

    /// Makes the table agree with these rows. One that this pull gave before, and no longer does, is marked as deleted.
    async fn import(&self, recorder: &Recorder<'_>, table: &str, mut rows: Vec<Value>) -> Result<()> {
        rows.iter_mut().for_each(|row| row["_fivetran_deleted"] = false.into());
        rows.iter_mut().for_each(|row| row[PULLED_BY] = self.pull.name.as_str().into());
        let lines = Input::bytes(rows.iter().map(|row| format!("{row}\n")).collect::<String>()).named(table);
        let (spec, replacing) = (table.parse::<AccountTable>()?.spec, Replacing::Pulled(&self.pull.name));
        recorder.catalog.account().import(spec, lines, None, replacing).await.map(drop)
    }

    /// Memberships take a request for each destination. So they are read when the users or the destinations have changed,
    /// and hourly while there are syncs to commit.
    async fn import_account(&self, recorder: &mut Recorder<'_>, groups: &[Group], has_news: bool) -> Result<()> {
        let is_whole = self.pull.destination.is_none();
        let members = |group: &str| {
            let group = group.to_owned();
            self.all::<User>(move || self.request(&["groups", &group, "users"]))
        };
        let users: Vec<User> = match is_whole {
            true => self.all(|| self.request(&["users"])).await?,
            false => members(&groups[0].id).await?,
        };
        let (now, listed) = (recorder.now(), (groups, &users));
        let is_due = has_news && recorder.cursor.time(ACCOUNT_READ).is_none_or(|read_at| read_at + HOUR <= now);
        if !is_due && !recorder.has_changed(&["account"], listed) {
            return Ok(());
        }

        let account = self.api.json::<Reply<Account>>(self.request(&["account", "info"])).await?.data;
        let destinations: Vec<Destination> = self.all(|| self.request(&["destinations"])).await?;
        let members = each(groups.iter().map(|group| members(&group.id)).collect()).await?;
        let of_group = |Group { id, name, created_at }: &Group| {
            let destination = destinations.iter().find(|destination| destination.group_id == *id);
            let (region, service) = destination.map(|it| (&it.region, &it.service)).unzip();
            json!({"id": id, "name": name, "account_id": account.account_id, "created_at": created_at,
                "region": region, "type": service})
        };
        let of_user = |user: &User| {
            json!({"id": user.id, "email": user.email, "given_name": user.given_name, "family_name": user.family_name,
                "phone": user.phone, "verified": user.verified, "created_at": user.created_at})
        };
        let membership =
            |user: &User, column: &str, id: &str| json!({"user_id": user.id, column: id, "role": user.role});
        let in_groups = groups.iter().zip(&members);
        let in_groups =
            in_groups.flat_map(|(group, users)| users.iter().map(|it| membership(it, "destination_id", &group.id)));
        let in_account = users.iter().filter(|_| is_whole).map(|it| membership(it, "account_id", &account.account_id));
        let tables = [
            ("account", vec![json!({"id": account.account_id, "name": account.account_name})]),
            ("destination", groups.iter().map(of_group).collect()),
            ("user", users.iter().map(of_user).collect()),
            ("account_membership", in_account.collect()),
            ("destination_membership", in_groups.collect()),
        ];
        for (table, rows) in tables {
            self.import(recorder, table, rows).await?;
        }
        recorder.remember(&["account"], listed);
        recorder.cursor.set_time(ACCOUNT_READ, Some(now));
        Ok(())
    }

    fn resource(&self, connection: &Connection) -> ResourceKey {
        let resource = ResourceKey::new(&Resource::new("sync", &connection.id), Some(&connection.group_id));
        resource.in_environment(self.pull.environment.as_deref())
    }

    fn record_state(&self, recorder: &mut Recorder<'_>, connection: &Connection) {
        let (resource, status) = (self.resource(connection), &connection.status);
        recorder.set_paused(&resource, connection.paused);
        let reconnect = status.tasks.iter().flatten().find(|task| task.code.as_deref() == Some("reconnect"));
        let is_broken = status.setup_state == "broken" || reconnect.is_some();
        if recorder.switch(&resource, "broken", is_broken) && is_broken {
            let reason = reconnect.and_then(|task| task.message.as_deref()).unwrap_or("its setup is broken");
            recorder.notify(&resource, AUTH_EXPIRED, &format!("{}: {reason}", connection.schema));
        }
    }

    /// A connection's history is read only when the list shows that it has been syncing.
    async fn record_syncs(&self, recorder: &mut Recorder<'_>, connection: &Connection, sweep: Sweep) -> Result<()> {
        let (id, now) = (&*connection.id, recorder.now());
        let [reached, described_at] = ["reached", "described"].map(|what| format!("{HISTORY}{}", mark(&[what, id])));
        let state = (connection.succeeded_at, connection.failed_at, &connection.status.sync_state, sweep.from);
        let has_synced = recorder.has_changed(&["syncs", id], state);

        let schedule = connection.timetable();
        let is_old = has_synced && recorder.cursor.time(&described_at).is_none_or(|at| at + DAY <= now);
        if is_old || recorder.has_changed(&["schedule", id], (&schedule, connection.succeeded_at.is_some())) {
            let writes = self.tables(id).await?;
            let description = Description::new(self.resource(connection), &connection.schema);
            recorder.describe(id, &[Description { schedule: Some(schedule.clone()), writes, ..description }]);
            recorder.remember(&["schedule", id], (&schedule, connection.succeeded_at.is_some()));
            recorder.cursor.set_time(&described_at, Some(now));
        }
        if !has_synced {
            return Ok(());
        }

        let (mut from, mut last_end) =
            (recorder.cursor.time(&reached).unwrap_or(sweep.from.max(connection.created_at)), None);
        let last_week = now - WEEK + HOUR;
        while from < now {
            // The API gives a week at most, and counts whole seconds.
            let until = (from + WEEK - HOUR).min(now + SAME_SYNC);
            let [start, end] = [from, until].map(|time| time.to_rfc3339_opts(SecondsFormat::Secs, true));
            let list = || self.request(&["connections", id, "sync-history"]);
            let syncs: Vec<PastSync> = match self.all(|| list().with("start_time", &start).with("end_time", &end)).await
            {
                // Fivetran does not say how much history it keeps. It always has the last week.
                Err(error) if error.kind() == ErrorKind::BadInput && from < last_week => {
                    from = until.min(last_week);
                    continue;
                }
                syncs => syncs?,
            };
            let mut runs = syncs.iter().map(|sync| self.sync_run(connection, sync)).collect_vec();
            recorder.compare(&mut runs).await?;
            runs.iter().for_each(|run| recorder.record(run));
            last_end = last_end.max(syncs.iter().filter_map(|sync| sync.end).max());
            // Syncs follow one another, so only the last can still change. One that is going may not be listed yet.
            let last_start = syncs.iter().filter_map(|sync| sync.start).max();
            let long_over = Some(until).filter(|until| *until + WEEK < now && last_start.is_none());
            recorder.cursor.set_time(&reached, last_start.or(long_over).max(recorder.cursor.time(&reached)));
            recorder.commit_if_due().await?;
            from = until;
        }
        // The history may show a sync later than the list does.
        let latest = connection.succeeded_at.max(connection.failed_at);
        if latest.is_none_or(|latest| last_end >= Some(latest - SAME_SYNC) || latest + HOUR < now) {
            recorder.remember(&["syncs", id], state);
        }
        Ok(())
    }

    /// The tables that a connection writes, as `schema.table`. A connection that is not set up has none.
    async fn tables(&self, id: &str) -> Result<Vec<String>> {
        let reply: Option<Reply<Schemas>> =
            self.api.json_if_found(self.request(&["connections", id, "schemas"])).await?;
        let mut tables = Vec::new();
        for (schema, within) in enabled(reply.and_then(|reply| reply.data.schemas)) {
            tables.extend(enabled(within).map(|(table, _)| format!("{schema}.{table}")));
        }
        Ok(tables)
    }

    fn sync_run(&self, connection: &Connection, sync: &PastSync) -> ToolRun {
        let status = sync.status.as_deref().unwrap_or("no status");
        let ending = match status {
            "COMPLETED" | "SUCCESSFUL" => Ending::Succeeded,
            "CANCELED" | "PAUSED" => Ending::Cancelled,
            "RESCHEDULED" => Ending::Deferred,
            // An outcome that we have never heard of is not taken for a success.
            _ => Ending::Failed,
        };
        let usual_reason = (ending == Ending::Failed).then(|| format!("Fivetran reported {status}"));
        let page = format!("https://fivetran.com/dashboard/connections/{}/status", connection.id);
        ToolRun {
            started_at: sync.start,
            end: sync.end.map(|at| (ending, at)),
            error: sync.reason.clone().filter(|reason| !reason.trim().is_empty()).or(usual_reason),
            ..ToolRun::new(self.resource(connection), &connection.schema, &sync.sync_id, page)
        }
    }
}

impl Connection {
    fn row(&self) -> Value {
        json!({
            "connection_id": self.id, "connection_name": self.schema, "connector_type": self.service,
            "destination_id": self.group_id, "connecting_user_id": self.connected_by, "paused": self.paused,
            "signed_up": self.created_at, "sync_frequency": self.sync_frequency,
        })
    }

    fn timetable(&self) -> Timetable {
        let minutes = self.sync_frequency.filter(|_| self.schedule_type.as_deref() != Some("manual"));
        minutes.map_or(Timetable::Other, |minutes| Timetable::Every { seconds: minutes.saturating_mul(60) })
    }
}

type Members = Option<BTreeMap<String, SchemaOrTable>>;

/// The name in the destination of each member that is synced, and its own members.
fn enabled(members: Members) -> impl Iterator<Item = (String, Members)> {
    let synced = members.into_iter().flatten().filter(|(_, member)| member.enabled != Some(false));
    synced.map(|(name, member)| (member.name_in_destination.unwrap_or(name), member.tables))
}
