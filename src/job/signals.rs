//! Making signals reach a job as they would if it had been started directly.

#![allow(unsafe_code, reason = "the standard library has no safe way to read or pass on how signals are handled")]

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use nix::libc;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigHandler, Signal, kill, raise};
use nix::unistd::{Pid, getpgid, getpgrp};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

/// The signals that stop a process are left alone, so that a shell sees the job stop.
const FORWARDED: &[Signal] = &[
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGABRT,
    Signal::SIGWINCH,
    Signal::SIGXCPU,
    Signal::SIGVTALRM,
    Signal::SIGIO,
    #[cfg(target_os = "linux")]
    Signal::SIGPWR,
];
/// How long to wait for the witness process to die of a signal. See [`Forwarder`].
const WITNESS_WAIT: Duration = Duration::from_millis(50);

/// A bit for each signal that this process was started with ignored, as `nohup` does for SIGHUP.
static IGNORED: AtomicU32 = AtomicU32::new(0);

/// Runs before `main`, because Rust's own start-up changes how SIGPIPE is handled.
#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static AT_START: extern "C" fn() = note_ignored;

extern "C" fn note_ignored() {
    for number in 1..32 {
        // SAFETY: all zeros is a valid `sigaction`, and without a new action the call only fills it in.
        let is_ignored = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(number, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
        };
        IGNORED.fetch_or(u32::from(is_ignored) << number, Relaxed);
    }
}

pub(super) fn was_ignored(signal: Signal) -> bool {
    IGNORED.load(Relaxed) & (1 << signal as i32) != 0
}

/// Makes the job ignore the signals that were ignored when we started. On Linux the job also dies if we are killed.
pub(super) fn prepare(job: &mut Command) {
    let in_child = || {
        for signal in Signal::iterator().filter(|signal| was_ignored(*signal)) {
            // SAFETY: no handler is installed.
            unsafe { nix::sys::signal::signal(signal, SigHandler::SigIgn) }?;
        }
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        Ok(())
    };
    // SAFETY: it makes only system calls that are safe between fork and exec.
    unsafe { job.pre_exec(in_child) };
}

/// Ends this process as the job was ended, so that our parent sees the same status.
pub(super) fn die_by(signal: Signal) {
    // Our core dump would be of no use, and would replace the job's.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    // SAFETY: no handler is installed.
    let _ = unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) };
    let _ = raise(signal);
}

/// Passes on the signals that are sent to us alone.
///
/// A terminal or a supervisor signals the whole process group, and many programs take a second signal as "stop at
/// once". A process cannot tell whether a signal went to its group, so we keep an idle `cat` in the group, the
/// witness. If the witness dies of the same signal, the job has already received it.
pub(super) struct Forwarder {
    signals: BoxStream<'static, Signal>,
    witness: Option<Child>,
}

impl Forwarder {
    pub(super) fn start() -> io::Result<Self> {
        // While SIGCHLD is ignored, the system discards a child's exit status.
        drop(signal(SignalKind::child())?);
        let mut listeners = Vec::new();
        // Ignored signals are forwarded too, since the job may choose to handle them.
        for &which in FORWARDED {
            let mut listener = signal(SignalKind::from_raw(which as i32))?;
            listeners.push(stream::poll_fn(move |context| listener.poll_recv(context).map(|_| Some(which))));
        }
        Ok(Self { signals: stream::select_all(listeners).boxed(), witness: witness() })
    }

    pub(super) async fn next(&mut self) -> Option<Signal> {
        self.signals.next().await
    }

    pub(super) async fn forward(&mut self, signal: Signal, job: Pid) {
        let mut went_to_group = false;
        if let Some(witness) = &mut self.witness {
            // Waiting would close its input, and so end it.
            let input = witness.stdin.take();
            match tokio::time::timeout(WITNESS_WAIT, witness.wait()).await {
                Ok(status) => {
                    went_to_group = status.is_ok_and(|status| status.signal() == Some(signal as i32));
                    self.witness = self::witness();
                }
                Err(_) => witness.stdin = input,
            }
        }
        if !went_to_group || getpgid(Some(job)) != Ok(getpgrp()) {
            // The job may have just ended.
            let _ = kill(job, signal);
        }
    }

    pub(super) async fn stop(self) {
        if let Some(mut witness) = self.witness {
            let _ = witness.kill().await;
        }
    }
}

fn witness() -> Option<Child> {
    let mut cat = Command::new("cat");
    cat.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    // SAFETY: one system call, which is safe between fork and exec.
    unsafe { cat.pre_exec(|| Ok(setrlimit(Resource::RLIMIT_CORE, 0, 0)?)) };
    cat.spawn().ok()
}
