//! Appending: joins `ingest` to `write`, and decides what has been appended before.
//!
//! | Files | Job |
//! |---|---|
//! | `input`, `folder`, `file`, `options` | What can be appended, and how |
//! | `identity`, `marks`, `old_ids`, `reading` | Which of a file's records are new |
//! | `appender`, `descriptions`, `writer` | Committing events |
//! | `export` | Reading files for a server to commit |
//! | `follow`, `rotation`, `tail`, `pipe`, `cutter`, `pending` | Following a file or a pipe |

mod appender;
mod cutter;
mod descriptions;
mod export;
mod file;
mod folder;
mod follow;
mod identity;
mod input;
mod marks;
mod old_ids;
mod options;
mod pending;
mod pipe;
mod reading;
mod rotation;
mod tail;
mod writer;

pub use appender::{Appender, Request, nothing_written, own_batches, read_whole};
pub use export::{Exporter, MarksRequest, MarksResponse, PREFACED_EVENTS, Preface, as_own_lines};
pub use follow::{FollowOptions, follow};
pub use identity::batch_id;
pub use input::Input;
pub(crate) use input::Opened;
pub use marks::NewMark;
pub use options::{AppendOptions, Appended, Outcome};
pub use writer::{Buffer, WriterOptions};
