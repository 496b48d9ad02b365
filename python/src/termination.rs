//! Records the end of a job that SIGTERM is about to kill.
//!
//! A handler in Python would have to wait for the main thread, which may be inside a library for hours. So this one
//! wakes a thread of our own. It is installed only while the job has none, and the job's own replaces it.

#![allow(unsafe_code, reason = "the standard library has no way to handle a signal")]

use std::io::{Read, Write};
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};

use crate::process::Process;

/// The process whose thread reads the pipe. A child inherits the handler, but not the thread.
static WATCHED: AtomicU32 = AtomicU32::new(0);
static PIPE: AtomicI32 = AtomicI32::new(-1);
/// The process that has been told to end.
static ENDING: AtomicU32 = AtomicU32::new(0);

extern "C" fn on_sigterm(_: libc::c_int) {
    let id = std::process::id();
    if WATCHED.load(SeqCst) != id {
        die();
    }
    if ENDING.swap(id, SeqCst) != id {
        // SAFETY: the pipe is never closed, and `write` may be called in a handler.
        unsafe { libc::write(PIPE.load(SeqCst), [0u8].as_ptr().cast(), 1) };
    }
}

/// Ends the process as SIGTERM would have.
fn die() -> ! {
    // SAFETY: these calls take only numbers and a set of our own, and may be made in a handler.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigemptyset(&raw mut signals);
        libc::sigaddset(&raw mut signals, libc::SIGTERM);
        libc::signal(libc::SIGTERM, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const signals, std::ptr::null_mut());
        libc::raise(libc::SIGTERM);
        // The first process of a container is not killed by its own signal.
        libc::_exit(128 + libc::SIGTERM)
    }
}

/// Call it under the GIL. If no thread can be started, SIGTERM is left as it is.
pub(crate) fn watch(process: &'static Process) {
    if WATCHED.load(SeqCst) != std::process::id() && start_thread(process).is_err() {
        return;
    }
    // SAFETY: all zeros is a valid `sigaction`, and the handler does only what a handler may.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        if libc::sigaction(libc::SIGTERM, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_DFL
        {
            action.sa_sigaction = on_sigterm as extern "C" fn(libc::c_int) as usize;
            action.sa_flags = libc::SA_RESTART;
            libc::sigaction(libc::SIGTERM, &raw const action, std::ptr::null_mut());
        }
    }
}

fn start_thread(process: &'static Process) -> std::io::Result<()> {
    let (mut woken, waker) = std::io::pipe()?;
    std::thread::Builder::new().name("runlog".to_owned()).spawn(move || {
        // A daemon may close every descriptor that it does not know.
        if woken.read_exact(&mut [0]).is_ok() {
            for warning in process.runtime.block_on(process.finish("killed by SIGTERM")) {
                let _ = writeln!(std::io::stderr(), "runlog: warning: {warning}");
            }
            die();
        }
    })?;
    PIPE.store(waker.into_raw_fd(), SeqCst);
    WATCHED.store(std::process::id(), SeqCst);
    Ok(())
}

/// Once SIGTERM has come, a thread that calls this goes no further, as it would not have without us.
pub(crate) fn hold_if_ending() {
    while ENDING.load(SeqCst) == std::process::id() {
        std::thread::park();
    }
}
