//! A process that runs a server's queries, one at a time. Its standard input is a socket to the server.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use runlog_core::error::{Error, Result};
use runlog_core::task::blocking;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::job::{Answerer, Job, crashed};
use super::process::SpillFolder;
use super::wire::{self, ChildRequest, Report};
use crate::log::Log;

/// How long the rest of a query's work is given to stop after its last row. A `LIMIT` or an error leaves some.
const WIND_DOWN: Duration = Duration::from_millis(100);
const CHECK_IDLE_EVERY: Duration = Duration::from_micros(50);

fn server() -> io::Result<UnixStream> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr().map(|_| socket)
}

fn no_server(error: io::Error) -> Error {
    Error::settings(format!("this process is to run a server's queries, and cannot hear from one: {error}"))
}

/// The text of the settings, which a server sends first if its launch has any.
pub(crate) fn settings_from_server() -> Result<String> {
    server().and_then(|mut server| wire::read(&mut server)).map_err(no_server)
}

pub(in crate::serve) async fn answer_server(log: Log) -> Result<()> {
    let (mut input, mut output) = (server().map_err(no_server)?, server().map_err(no_server)?);
    set_up_process();
    let (answerer, runtime) = (Arc::new(Answerer::new(log)), Handle::current());
    let (ceiling, (sender, jobs)) = (answerer.ceiling.clone(), std::sync::mpsc::channel::<Job>());
    // On a thread of its own, so that the process ends with its server however busy a query keeps the others.
    std::thread::spawn(move || {
        while let Ok(order) = wire::read(&mut input) {
            match order {
                ChildRequest::Answer(job) => {
                    ceiling.store(usize::MAX, Relaxed);
                    let _ = sender.send(job);
                }
                ChildRequest::SpillPast(bytes) => ceiling.store(bytes, Relaxed),
            }
        }
        drop(SpillFolder::of_this_process());
        std::process::exit(0)
    });
    blocking(move || {
        let folder = SpillFolder::of_this_process();
        for job in jobs {
            folder.iter().for_each(SpillFolder::create);
            // A write fails only when the server has gone, and the other thread is then ending the process.
            let _ = answer(&answerer, job, &runtime, &mut output);
        }
    })
    .await;
    Ok(())
}

/// Each of these is a help and not a need, so none can fail.
fn set_up_process() {
    // A signal to the whole group is the server's to act on: it lets the queries in progress finish.
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let _ = signal(kind);
    }
    // Running out of memory is an ordinary end here, and a core dump would fill the disk.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    // Each batch that a repartition has spilled is an open file.
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    // If the kernel must kill something, let it be this and not the server.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let _ = std::fs::write("/proc/self/comm", "runlog-query");
}

fn answer(answerer: &Arc<Answerer>, job: Job, runtime: &Handle, output: &mut UnixStream) -> io::Result<()> {
    output.write_all(&wire::encode(&Report::Started))?;
    let (answerer, (sender, mut parts)) = (answerer.clone(), mpsc::channel(1));
    let work = runtime.spawn(async move {
        let stop = CancellationToken::new();
        let _stop_at_end = stop.clone().drop_guard();
        let mut parts = answerer.answer(job, stop).await?;
        while let Some(part) = parts.try_next().await?
            && sender.send(part).await.is_ok()
        {}
        Ok::<(), Error>(())
    });
    while let Some(part) = parts.blocking_recv() {
        output.write_all(&wire::encode(&Report::Part(part.len())))?;
        output.write_all(&part)?;
    }
    let (failure, is_idle) = match runtime.block_on(work) {
        Ok(outcome) => (outcome.err(), becomes_idle(runtime)),
        // A panic may have left a lock poisoned.
        Err(_) => (Some(crashed()), false),
    };
    output.write_all(&wire::encode(&Report::End { failure: failure.map(Into::into), is_idle }))
}

/// Whether all the runtime's threads soon come to rest. The server does not watch a process between queries.
fn becomes_idle(runtime: &Handle) -> bool {
    let (metrics, started) = (runtime.metrics(), Instant::now());
    // The count is odd while the thread is parked.
    while !(0..metrics.num_workers()).all(|thread| metrics.worker_park_unpark_count(thread) % 2 == 1) {
        if started.elapsed() > WIND_DOWN {
            return false;
        }
        std::thread::sleep(CHECK_IDLE_EVERY);
    }
    true
}
