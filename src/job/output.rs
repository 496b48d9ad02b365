//! Captures the tail of a job's output, while passing all of the output through.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::thread::JoinHandle;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc::PIPE_BUF;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::process::Command;

const TAIL_BYTES: usize = 8192;
/// The largest pipe buffer. Output beyond this, after the job has ended, is from a process that the job left running.
const MAX_LEFT_IN_PIPE: usize = 1 << 20;

/// The last lines of each stream.
#[derive(Debug, Default)]
pub(super) struct Tails {
    pub output: String,
    pub errors: String,
    /// Whether both streams went to one place. If so, `errors` holds the tail of both.
    pub are_mixed: bool,
}

#[derive(Default)]
pub(super) struct Watch {
    output: Tap,
    errors: Tap,
    is_shared: bool,
}

#[derive(Default)]
enum Tap {
    /// The job inherits the stream and nothing is captured, as a terminal requires.
    #[default]
    None,
    /// The job writes straight to a file, which is read afterwards.
    File { file: File, start: u64 },
    /// The job writes to a pipe, which a thread copies. Closing `running` tells it that the job has ended.
    Pipe { copier: JoinHandle<Vec<u8>>, running: PipeWriter },
}

impl Watch {
    pub(super) fn start(job: &mut Command) -> io::Result<Self> {
        let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let errors = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        let (first, second) = (output.metadata()?, errors.metadata()?);
        let is_shared = (first.dev(), first.ino()) == (second.dev(), second.ino()) && !is_null(&errors)?;

        let (errors, errors_pipe) = Tap::open(errors)?;
        // One pipe for both keeps their lines in order.
        let (output, output_pipe) = if is_shared {
            (Tap::None, errors_pipe.as_ref().map(PipeWriter::try_clone).transpose()?)
        } else {
            Tap::open(output)?
        };
        job.stdout(output_pipe.map_or_else(Stdio::inherit, Stdio::from));
        job.stderr(errors_pipe.map_or_else(Stdio::inherit, Stdio::from));
        Ok(Self { output, errors, is_shared })
    }

    /// Call this once the job has ended. Blocks until all that the job wrote has been passed on.
    pub(super) fn finish(self) -> Tails {
        Tails {
            output: as_text(&self.output.finish()),
            errors: as_text(&self.errors.finish()),
            are_mixed: self.is_shared,
        }
    }
}

impl Tap {
    /// Returns the tap, and the pipe that the job must be given in place of `stream`, if any.
    fn open(mut stream: File) -> io::Result<(Self, Option<PipeWriter>)> {
        let metadata = stream.metadata()?;
        let kind = metadata.file_type();
        if kind.is_file() {
            let appends = OFlag::from_bits_truncate(fcntl(&stream, FcntlArg::F_GETFL)?).contains(OFlag::O_APPEND);
            let start = if appends { metadata.len() } else { stream.stream_position()? };
            let file = File::open(format!("/dev/fd/{}", stream.as_raw_fd()));
            return Ok((file.map_or(Self::None, |file| Self::File { file, start }), None));
        }
        if (kind.is_char_device() || kind.is_block_device()) && !is_null(&stream)? {
            return Ok((Self::None, None));
        }
        let ((from_job, for_job), (has_ended, running)) = (io::pipe()?, io::pipe()?);
        let copier = std::thread::Builder::new().spawn(move || copy(from_job, stream, &has_ended))?;
        Ok((Self::Pipe { copier, running }, Some(for_job)))
    }

    /// The stream's last bytes, up to `TAIL_BYTES + 1`. The extra byte shows that the output was cut.
    fn finish(self) -> Vec<u8> {
        match self {
            Self::None => Vec::new(),
            Self::File { file, start } => {
                let end = file.metadata().map_or(0, |metadata| metadata.len());
                let start = start.max(end.saturating_sub(TAIL_BYTES as u64 + 1));
                let mut tail = vec![0; end.saturating_sub(start) as usize];
                file.read_exact_at(&mut tail, start).map(|()| tail).unwrap_or_default()
            }
            Self::Pipe { copier, running } => {
                drop(running);
                copier.join().unwrap_or_default()
            }
        }
    }
}

fn is_null(stream: &File) -> io::Result<bool> {
    let metadata = stream.metadata()?;
    Ok(metadata.file_type().is_char_device() && metadata.rdev() == std::fs::metadata("/dev/null")?.rdev())
}

fn copy(mut from: PipeReader, mut to: File, has_ended: &PipeReader) -> Vec<u8> {
    let (mut buffer, mut tail, mut since_end) = (vec![0; 64 << 10], VecDeque::new(), 0);
    loop {
        let [has_more, ended] = wait([from.as_fd(), has_ended.as_fd()], PollFlags::POLLIN);
        if !has_more || since_end > MAX_LEFT_IN_PIPE {
            // Something that the job started still has the pipe, and must be able to write after we have gone.
            // `cat` gets its own process group, so that it survives the same signals as a daemon.
            let mut cat = std::process::Command::new("cat");
            let _ = cat.process_group(0).stdin(from).stdout(to).stderr(Stdio::null()).spawn();
            break;
        }
        let Ok(length @ 1..) = from.read(&mut buffer) else { break };
        tail.extend(&buffer[length.saturating_sub(TAIL_BYTES + 1)..length]);
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES + 1));
        since_end += if ended { length } else { 0 };
        // Closing our end tells the job that its output has nowhere to go.
        if write_lines(&mut to, &buffer[..length]).is_err() {
            break;
        }
    }
    tail.into()
}

/// Writes whole lines, at most `PIPE_BUF` bytes at a time, since a pipe interleaves larger writes with other jobs'.
/// `to` may be non-blocking.
fn write_lines(to: &mut File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let most = &bytes[..bytes.len().min(PIPE_BUF)];
        let end = memchr::memrchr(b'\n', most).map_or(most.len(), |newline| newline + 1);
        match to.write(&most[..end]) {
            Ok(written) => bytes = &bytes[written..],
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                wait([to.as_fd()], PollFlags::POLLOUT);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Waits until one of the streams is ready or closed, and says which are.
fn wait<const N: usize>(streams: [BorrowedFd<'_>; N], event: PollFlags) -> [bool; N] {
    let mut streams = streams.map(|stream| PollFd::new(stream, event));
    while poll(&mut streams, PollTimeout::NONE) == Err(Errno::EINTR) {}
    streams.map(|stream| stream.any().unwrap_or(true))
}

/// The tail as text, without colour codes. Binary output gives an empty string.
fn as_text(tail: &[u8]) -> String {
    if tail.contains(&0) {
        return String::new();
    }
    let text = anstream::adapter::strip_str(&String::from_utf8_lossy(tail)).to_string();
    if tail.len() <= TAIL_BYTES {
        return text.trim().to_owned();
    }
    // Cutting at a space keeps half a secret from slipping past the mask.
    let whole = text.split_once('\n').filter(|(_, rest)| !rest.is_empty()).or(text.split_once(' '));
    whole.map_or("", |(_, rest)| rest).trim().to_owned()
}
