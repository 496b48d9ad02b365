//! Running a command as if we were not there: its streams, signals and exit status pass through.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use runlog_core::task::blocking;
use tokio::process::Command;

use super::output::{Tails, Watch};
use super::signals::{self, Forwarder};

const INTERRUPTS: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP];
/// How long the reader of an interrupted job's output has to take the rest of it.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Ended {
    /// The exit code as a shell reports it: 128 plus the signal's number if a signal killed the job.
    pub(super) code: i32,
    pub(super) signal: Option<Signal>,
    pub(super) interrupted: bool,
    pub(super) tails: Tails,
}

impl Ended {
    /// Ends this process with the job's signal or exit code.
    pub(crate) fn exit(&self) -> ! {
        if let Some(signal) = self.signal {
            signals::die_by(signal);
        }
        std::process::exit(self.code)
    }
}

pub(super) async fn run(command: &[OsString], variables: &[(&str, OsString)], keep_tails: bool) -> io::Result<Ended> {
    let mut forwarder = Forwarder::start()?;
    let mut job = Command::new(&command[0]);
    job.args(&command[1..]).envs(variables.iter().cloned());
    signals::prepare(&mut job);
    let watch = if keep_tails { Watch::start(&mut job)? } else { Watch::default() };
    let mut child = job.spawn()?;
    // The `Command` holds the job's ends of the pipes open.
    drop(job);

    let mut received = Vec::new();
    let status = loop {
        tokio::select! {
            biased;
            Some(signal) = forwarder.next() => {
                if asks_to_stop(signal) {
                    received.push(signal);
                }
                if let Some(id) = child.id() {
                    forwarder.forward(signal, Pid::from_raw(id as i32)).await;
                }
            }
            status = child.wait() => break status?,
        }
    };
    let signal = status.signal().and_then(|number| Signal::try_from(number).ok());
    // To many programs SIGHUP means "read your settings again".
    let interrupted = received.iter().any(|signal| *signal != Signal::SIGHUP || !status.success())
        || signal.is_some_and(|signal| INTERRUPTS.contains(&signal));

    let giving_up = async {
        if !interrupted {
            while forwarder.next().await.is_some_and(|signal| !asks_to_stop(signal)) {}
        }
        tokio::time::sleep(LAST_OUTPUT_WAIT).await;
    };
    let tails = tokio::select! {
        tails = blocking(|| watch.finish()) => tails,
        () = giving_up => Tails::default(),
    };
    forwarder.stop().await;
    Ok(Ended { code: status.code().unwrap_or(128 + status.signal().unwrap_or(0)), interrupted, signal, tails })
}

fn asks_to_stop(signal: Signal) -> bool {
    INTERRUPTS.contains(&signal) && !signals::was_ignored(signal)
}
