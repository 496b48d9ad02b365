//! The messages between a server and a process that runs its queries. Both ends are the same program.
//!
//! A message is its length in four bytes, and then postcard. A part of an answer follows the message that announces it.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::sync::Mutex;

use runlog_core::error::{Error, ErrorKind};
use runlog_core::task::lock;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

/// An error can quote a value of any size.
const MAX_ERROR_BYTES: usize = 16 << 10;

/// From the server.
#[derive(Serialize, Deserialize)]
pub(super) enum ChildRequest<J> {
    Answer(J),
    /// Other queries are running, so the one in hand should spill past this many bytes.
    SpillPast(usize),
}

/// From the process.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// The process has read the job. One that ends before it says so was not ended by the query.
    Started,
    /// This many bytes of the answer follow.
    Part(usize),
    End {
        failure: Option<Failure>,
        /// Whether all the query's work has stopped, so that the process can be given another.
        is_idle: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Failure {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    state: Option<String>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let cut = |text: &str| text[..text.floor_char_boundary(MAX_ERROR_BYTES)].to_owned();
        let state = error.state().map(str::to_owned);
        Self { kind: error.kind(), message: cut(error.message()), hint: error.hint().map(cut), state }
    }
}

impl From<Failure> for Error {
    fn from(Failure { kind, message, hint, state }: Failure) -> Self {
        let mut error = Self::new(kind, message);
        if let Some(hint) = hint {
            error = error.with_hint(hint);
        }
        if let Some(state) = state {
            error = error.with_state(interned(state));
        }
        error
    }
}

/// Each SQLSTATE is one of a few dozen constants in the program, so keeping each for good costs nothing.
fn interned(state: String) -> &'static str {
    static KNOWN: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut known = lock(&KNOWN);
    known.get(state.as_str()).copied().unwrap_or_else(|| {
        let state: &'static str = state.leak();
        known.insert(state);
        state
    })
}

pub(super) fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_extend(message, vec![0; 4]).expect("every message can be encoded");
    let length = (bytes.len() - 4) as u32;
    bytes[..4].copy_from_slice(&length.to_be_bytes());
    bytes
}

pub(super) fn read<T: DeserializeOwned>(input: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
    input.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

pub(super) async fn read_report(input: &mut (impl AsyncRead + Unpin)) -> io::Result<Report> {
    let mut bytes = vec![0; input.read_u32().await? as usize];
    input.read_exact(&mut bytes).await?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}
