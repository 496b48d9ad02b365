//! Appending: joins `ingest` to `write`, and decides what has been appended before.

mod appender;
mod descriptions;
mod export;
mod folder;
mod follow;
mod identity;
mod input;
mod options;
mod tail;
mod writer;

#[cfg(feature = "serve")]
pub(crate) use appender::Request;
pub(crate) use appender::{Appender, nothing_written, read_whole};
pub(crate) use export::exported;
pub use follow::FollowOptions;
pub(crate) use follow::follow;
#[cfg(feature = "serve")]
pub(crate) use identity::batch_id;
pub use input::Input;
pub(crate) use input::Opened;
pub use options::{AppendOptions, Appended, Outcome};
pub use writer::{Writer, WriterOptions};
