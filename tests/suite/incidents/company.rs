//! A store with several teams and sinks, and what each sink has been sent.

use runlog::{DeliverOptions, Delivered};
use serde_json::Value;

use super::receiver::Receiver;
use super::*;

/// Three teams, each with a chat and a pager, and a chat that no team names. `load` feeds `model`, which feeds `board`.
const TEAMS: &str = "
monitor.every = '0s'
resource.'job/load' = { owner = '@ingest' }
resource.'job/model' = { owner = 'fin-eu', after = ['job/load'] }
resource.'job/board' = { owner = 'sales', after = ['job/model'] }
team.ingest = { sinks = ['ingest-chat', 'ingest-pager'], mention = 'S0INGEST' }
team.finance = { sinks = ['finance-chat', 'finance-pager'], owners = ['finance', 'fin-*'], mention = 'U0FINANCE' }
team.sales = { sinks = ['sales-chat', 'sales-pager'] }
";
pub const SINKS: [&str; 7] =
    ["all-chat", "finance-chat", "finance-pager", "ingest-chat", "ingest-pager", "sales-chat", "sales-pager"];

pub struct Company {
    pub store: Faulty,
    pub clock: Clock,
    pub settings: String,
    /// Each sink's name, its other end, and how many of its requests have been looked at.
    sinks: Vec<(&'static str, Receiver, usize)>,
}

impl Company {
    pub async fn of_three_teams() -> Self {
        Self::new(TEAMS, &SINKS.map(|name| (name, if name == "all-chat" { "send = 'incidents'" } else { "" }))).await
    }

    /// Each sink is a name, whose end gives its kind, and more of its settings.
    pub async fn new(settings: &str, sinks: &[(&'static str, &str)]) -> Self {
        let clock = Clock::manual(minute(0));
        let mut company =
            Self { store: Faulty::default(), clock, settings: format!("{settings}\n"), sinks: Vec::new() };
        for (name, more) in sinks {
            let kind = match name.rsplit('-').next().unwrap() {
                "chat" => "slack",
                "pager" => "pagerduty",
                other => other,
            };
            let receiver = Receiver::start(&company.clock).await;
            company.settings += &format!("{}{more}\n", receiver.named_sink(name, kind));
            company.sinks.push((name, receiver, 0));
        }
        company
    }

    pub fn log(&self) -> Log {
        self.store.log_with_clock(&self.settings, self.clock.clone())
    }

    pub fn sink(&self, name: &str) -> &Receiver {
        &self.sinks.iter().find(|(other, ..)| *other == name).unwrap().1
    }

    pub fn move_to(&self, now: i64) {
        self.clock.advance((minute(now) - self.clock.now()).to_std().unwrap_or_default());
    }

    /// At this minute: appends the events, makes a pass and delivers. Returns a line for each request that was made.
    pub async fn at(&mut self, now: i64, events: impl IntoIterator<Item = Event>) -> Vec<String> {
        self.move_to(now);
        self.log().append(events).await.unwrap();
        self.log().monitor(self.clock.now()).await.unwrap();
        self.deliver().await;
        self.new_messages()
    }

    pub async fn deliver(&self) -> Vec<Delivered> {
        self.log().deliver(&DeliverOptions::default()).await.unwrap()
    }

    pub fn new_messages(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        for (name, receiver, seen) in &mut self.sinks {
            let bodies = receiver.bodies();
            lines.extend(bodies[*seen..].iter().map(|body| format!("{name}: {}", gist(body))));
            *seen = bodies.len();
        }
        lines
    }

    pub async fn open_incident(&self) -> String {
        one(&self.log(), "SELECT incident_id FROM incidents WHERE resolved_at IS NULL").await
    }

    pub async fn control(&self, control: Control, pattern: &str) {
        self.log().control(control, pattern, None, "on-call").await.unwrap();
    }
}

/// A chat's first line, a pager's action, or a webhook's event type.
pub fn gist(body: &Value) -> &str {
    let text = ["text", "event_action", "event_type"].iter().find_map(|key| body[key].as_str()).unwrap();
    text.lines().next().unwrap()
}
