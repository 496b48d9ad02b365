//! What events mean: runs, health, lineage, signals and incidents, and how they are stored.
//!
//! This crate is a part of [`runlog`](https://docs.rs/runlog), and its API changes without notice.
//! A module uses only those above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `pulls` | The names that a pull and the model share |
//! | `self_watch` | Recording the failures of runlog's own sinks, rules and pulls |
//! | `facts` | What an event reports, in terms that are the same for every tool |
//! | `schedule`, `teams`, `declared`, `alert` | What the settings expect of resources, and whose they are |
//! | `tools` | From each tool's stored events to facts |
//! | `model` | From facts to runs, and from runs to outcomes |
//! | `health` | From runs and notices to each resource's summary, health and lineage |
//! | `storage` | The derived tables: building, updating, reading and checking them |
//! | `signals` | What is usual for a resource, and each kind of signal |
//! | `pattern`, `incidents` | From resources in trouble to incidents and their causes |
//! | `pass`, `monitor` | Appending the signals and incidents that history calls for |
//! | `acknowledge`, `control` | Taking an incident; pausing, muting and retiring |

mod acknowledge;
mod alert;
mod control;
mod declared;
mod facts;
mod health;
mod incidents;
mod model;
mod monitor;
mod pass;
mod pattern;
pub mod pulls;
mod schedule;
pub mod self_watch;
mod signals;
mod storage;
mod teams;
mod tools;

pub use acknowledge::acknowledge;
pub use alert::{ALERT, Alert, SINK};
pub use control::{Admission, Control, Pauses};
pub use declared::{Declarations, Thresholds};
pub use facts::details::Timetable;
pub use facts::environment::{in_attributes as environment_in, named as environment_named};
pub use facts::key::ResourceKey;
pub use facts::notice::{INCIDENT_TYPE, NoticeKind};
pub use health::incident;
pub use health::latest_notices::Firing;
pub use health::summary::Summary;
pub use incidents::check::{CheckOptions, Checked, Problem, check};
pub use incidents::why::{Explanation, why};
pub use monitor::{Monitor, PASSES};
pub use pass::Monitored;
pub use pulls::PULL;
pub use schedule::{Schedule, Zone};
pub use signals::cursor::{last_monitored, monitor_warning};
pub use signals::outlook::Outlook;
pub use signals::pass_time::{PassTime, apart};
pub use signals::signal::auto_resumed;
pub use storage::upkeep::RetainedNotices;
pub use storage::{Runs, StoredSummaries, SummaryTable};
pub use teams::{Team, Teams};
