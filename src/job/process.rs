//! Running a command as if we were not there: its streams, signals and exit code pass through.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgrp, tcgetpgrp};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

const TAIL_BYTES: usize = 8192;
/// After the job ends, a daemon that it left may hold its standard error open. We read on only while there is more.
const QUIET: Duration = Duration::from_millis(50);
const MOST_LEFT_IN_PIPE: usize = 1 << 20;

const INTERRUPTS: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP];
const FORWARDED: [Signal; 6] =
    [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGUSR1, Signal::SIGUSR2];

#[derive(Debug)]
pub(super) struct Ended {
    /// As a shell reports it: 128 more than the signal that killed it.
    pub code: i32,
    pub signal: Option<Signal>,
    pub interrupted: bool,
    /// The last lines of standard error.
    pub tail: String,
}

pub(super) async fn run(command: &[OsString], variables: &[(&str, OsString)]) -> io::Result<Ended> {
    let listen = |which: Signal| -> io::Result<_> {
        let mut listener = signal(SignalKind::from_raw(which as i32))?;
        Ok(futures::stream::poll_fn(move |context| listener.poll_recv(context).map(|heard| heard.map(|()| which))))
    };
    let mut signals = futures::stream::select_all(FORWARDED.into_iter().map(listen).collect::<io::Result<Vec<_>>>()?);
    let mut child =
        Command::new(&command[0]).args(&command[1..]).envs(variables.iter().cloned()).stderr(Stdio::piped()).spawn()?;
    let (ended, has_ended) = oneshot::channel();
    let copying = tokio::spawn(copy_errors(child.stderr.take().expect("it was piped"), has_ended));

    let mut asked_to_stop = false;
    let status = loop {
        tokio::select! {
                   biased;
                   Some(heard) = futures::StreamExt::next(&mut signals) => {
                       asked_to_stop |= INTERRUPTS.contains(&heard);
                       // The terminal sends its keys' signals to the job too, and many programs take a second as "stop now".
                       let has_it_already = matches!(heard, Signal::SIGINT | Signal::SIGQUIT) && is_in_foreground();
                       if let Some(id) = child.id().filter(|_| !has_it_already) {
                           // It may have just ended.
        let _ = kill(Pid::from_raw(id as i32), heard);
                       }
                   }
                   status = child.wait() => break status?,
               }
    };
    let _ = ended.send(());
    let signal = status.signal().and_then(|number| Signal::try_from(number).ok());
    Ok(Ended {
        code: status.code().unwrap_or(128 + status.signal().unwrap_or(0)),
        interrupted: asked_to_stop || signal.is_some_and(|signal| INTERRUPTS.contains(&signal)),
        signal,
        tail: crate::task::joined(copying).await,
    })
}

fn is_in_foreground() -> bool {
    std::fs::File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(&terminal) == Ok(getpgrp()))
}

async fn copy_errors(mut pipe: ChildStderr, mut has_ended: oneshot::Receiver<()>) -> String {
    let (mut ours, mut buffer) = (tokio::io::stderr(), vec![0; 64 << 10]);
    let (mut tail, mut is_cut, mut left) = (VecDeque::new(), false, None);
    while left != Some(0) {
        let read = tokio::select! {
            biased;
            _ = &mut has_ended, if left.is_none() => {
                left = Some(MOST_LEFT_IN_PIPE);
                continue;
            }
            read = pipe.read(&mut buffer) => read.unwrap_or(0),
            () = tokio::time::sleep(QUIET), if left.is_some() => 0,
        };
        if read == 0 {
            break;
        }
        // The job goes on even if our own standard error is closed.
        let _ = ours.write_all(&buffer[..read]).await;
        let _ = ours.flush().await;
        tail.extend(&buffer[..read]);
        is_cut |= tail.drain(..tail.len().saturating_sub(TAIL_BYTES)).len() > 0;
        left = left.map(|left: usize| left.saturating_sub(read.max(MOST_LEFT_IN_PIPE / 32)));
    }
    let tail = String::from_utf8_lossy(tail.make_contiguous()).into_owned();
    // Cutting at a space keeps half a secret from slipping past the mask.
    let whole = if is_cut {
        tail.split_once('\n').filter(|(_, rest)| !rest.is_empty()).or(tail.split_once(' ')).map_or("", |(_, rest)| rest)
    } else {
        &tail
    };
    whole.trim().to_owned()
}
