//! The signals that a resource's history calls for.
//!
//! | Files | Job |
//! |---|---|
//! | `signal`, `pass_time`, `cursor` | A signal's event, the time of a pass, and how far the monitor has got |
//! | `baselines`, `rhythm`, `usual`, `lengths`, `monthly`, `week` | What is learned from recent runs |
//! | `streaks`, `zombie`, `stuck`, `stale`, `deadline`, `anomalies`, `retirement` | Each kind of signal |
//! | `outlook` | What is expected of one resource, for the dashboard |

pub(crate) mod anomalies;
pub(crate) mod baselines;
pub(crate) mod cursor;
pub(crate) mod deadline;
mod lengths;
pub(crate) mod monthly;
pub(crate) mod outlook;
pub(crate) mod pass_time;
pub(crate) mod retirement;
mod rhythm;
pub(crate) mod signal;
pub(crate) mod stale;
pub(crate) mod streaks;
pub(crate) mod stuck;
mod usual;
mod week;
pub(crate) mod zombie;
