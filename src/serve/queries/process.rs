//! One child process as its server sees it, and what it is using.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Child;

use nix::sys::signal::Signal;
use runlog_core::error::{Error, ErrorKind};

use super::{Launch, wire};

const FOLDER_PREFIX: &str = "runlog-spill-";

/// Dropping it kills the process, and waits until its memory and its spill are free.
pub(super) struct Process {
    child: Child,
    folder: SpillFolder,
}

impl Process {
    /// The process, and the socket to it.
    pub(super) fn start(launch: &Launch) -> io::Result<(Self, tokio::net::UnixStream)> {
        let (mut ours, theirs) = UnixStream::pair()?;
        let folder =
            SpillFolder { path: std::env::temp_dir().join(format!("{FOLDER_PREFIX}{}", uuid::Uuid::new_v4())) };
        folder.create();
        let child = (launch.command)().stdin(OwnedFd::from(theirs)).env("TMPDIR", &folder.path).spawn()?;
        let process = Self { child, folder };
        if let Some(settings) = &launch.settings {
            ours.write_all(&wire::encode(settings))?;
        }
        ours.set_nonblocking(true)?;
        Ok((process, tokio::net::UnixStream::from_std(ours)?))
    }

    /// Its resident memory, without the program's code, which it shares. Zero on a system with no `/proc`.
    pub(super) fn memory(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap_or_default();
        let kibibytes = |name: &str| status.split_once(name)?.1.split_whitespace().next()?.parse::<u64>().ok();
        ["RssAnon:", "VmSwap:"].into_iter().filter_map(kibibytes).sum::<u64>() << 10
    }

    pub(super) fn spilled(&self) -> u64 {
        let entries = walkdir::WalkDir::new(&self.folder.path).into_iter().flatten();
        entries.filter(|entry| entry.file_type().is_file()).filter_map(|file| Some(file.metadata().ok()?.len())).sum()
    }

    /// Why a process that stopped answering did so.
    pub(super) fn cause_of_death(&mut self) -> Error {
        let status = self.child.kill().and_then(|()| self.child.wait());
        let signal = status.as_ref().ok().and_then(|status| Signal::try_from(status.signal()?).ok());
        match (signal, status) {
            // A failed allocation and an overflowed stack abort, and the kernel kills when it has no memory left.
            (Some(Signal::SIGABRT | Signal::SIGKILL), _) => out_of_memory(),
            (_, Ok(status)) => Error::unavailable(format!("the query's process ended with {status}")),
            (_, Err(error)) => Error::unavailable(format!("the query's process was lost: {error}")),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub(super) fn out_of_memory() -> Error {
    Error::new(ErrorKind::TooLarge, "the query ran out of memory")
        .with_hint("avoid repeating a large list or text for many rows, or raise query.memory in the settings")
        .with_state("53200")
}

/// A process's temporary folder. Whichever of it and its server outlives the other removes the folder, by dropping this.
pub(super) struct SpillFolder {
    path: PathBuf,
}

impl SpillFolder {
    /// `None` unless a server gave this process its temporary folder.
    pub(super) fn of_this_process() -> Option<Self> {
        let path = std::env::temp_dir();
        path.file_name()?.to_str()?.starts_with(FOLDER_PREFIX).then(|| Self { path })
    }

    /// Also after a cleaner of old files has removed it. If it cannot be made, only a query that spills will fail.
    pub(super) fn create(&self) {
        let _ = std::fs::DirBuilder::new().mode(0o700).create(&self.path);
    }
}

impl Drop for SpillFolder {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.path);
    }
}
