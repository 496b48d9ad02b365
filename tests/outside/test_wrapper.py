"""A job under `runlog run`, against the same job without it."""

import contextlib
import os
import pty
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import pytest
from harness import EVENTS, eventually, on_s3

WRAP = ("run", "--resource", "job/a", "--")


@pytest.fixture(params=["direct", "wrapped"])
def start(request, runlog):
    """Starts a job. Each test that uses this must hold either way."""

    def start(*job, under=(), **options):
        command = runlog.command(*WRAP, *job) if request.param == "wrapped" else job
        options = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE, "text": True, "start_new_session": True} | options
        runlog.processes.append(subprocess.Popen([*under, *command], cwd=runlog.folder, env=runlog.env, **options))
        # A job that hangs must fail its test, not hold it up for good.
        timers.append(threading.Timer(90, runlog.processes[-1].kill))
        timers[-1].start()
        return runlog.processes[-1]

    timers = []
    yield start
    for timer in timers:
        timer.cancel()


def python(program):
    return sys.executable, "-u", "-c", program


def test_a_job_under_nohup_outlives_a_hangup(start):
    job = start("sh", "-c", "echo ready; read go; echo done", under=["nohup"], stdin=PIPE)
    assert job.stdout.readline() == "ready\n"
    os.killpg(job.pid, signal.SIGHUP)
    job.send_signal(signal.SIGHUP)
    time.sleep(0.3)
    assert (job.communicate("go\n"), job.returncode) == (("done\n", ""), 0)


@pytest.mark.parametrize("ignored", [[], ["HUP", "INT", "PIPE", "CHLD", "USR1"]])
def test_a_job_ignores_the_signals_that_its_parent_did(start, ignored):
    under = ["env", "--default-signal", *(f"--ignore-signal={name}" for name in ignored)]
    status = dict(line.split(":") for line in start("grep", "^Sig", "/proc/self/status", under=under).stdout)
    # The C library has its own uses for the signals past 31.
    assert int(status["SigIgn"], 16) & (2**31 - 1) == sum(1 << (signal.Signals[f"SIG{name}"] - 1) for name in ignored)
    assert int(status["SigBlk"], 16) == 0


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGABRT])
def test_a_signal_arrives_once(start, send, number):
    program = python(f"import signal, sys; signal.signal({number}, lambda *_: print('got')); print('ready'); sys.stdin.read()")
    # As a script's `&` starts it.
    job = start(*program, under=["env", "--ignore-signal=INT"], stdin=PIPE)
    assert job.stdout.readline() == "ready\n"
    send(job.pid, number)
    assert job.stdout.readline() == "got\n"
    time.sleep(0.3)
    assert (job.communicate(), job.returncode) == (("", ""), 0)


@pytest.mark.parametrize(("script", "code"), [("exit 3", 3), ("exit 137", 137), ("kill -KILL $$", -9), ("kill -TERM $$", -15), ("kill -PIPE $$", -13)])
def test_the_parent_sees_how_the_job_ended(start, script, code):
    assert start("sh", "-c", script).wait(60) == code


def test_a_job_keeps_its_terminal(start):
    ours, theirs = pty.openpty()
    in_foreground = "import os, sys; sys.exit(not (all(map(os.isatty, range(3))) and os.tcgetpgrp(0) == os.getpgrp()))"
    job = start(*python(in_foreground), under=["setsid", "--ctty"], start_new_session=False, stdin=theirs, stdout=theirs, stderr=theirs)
    assert job.wait(60) == 0
    os.close(ours)
    os.close(theirs)


def test_a_job_gets_its_parents_descriptors_and_no_others(start, runlog):
    with (runlog.folder / "extra").open("w") as extra:
        job = start("sh", "-c", f"echo passed >/dev/fd/{extra.fileno()}; ls /proc/$$/fd", pass_fds=[extra.fileno()])
        assert sorted(map(int, job.communicate()[0].split())) == [0, 1, 2, extra.fileno()]
    assert (runlog.folder / "extra").read_text() == "passed\n"


@pytest.mark.parametrize("mode", ["w", "a"])
def test_two_streams_in_one_file_stay_in_order(start, runlog, mode):
    with (runlog.folder / "log").open(mode) as log:
        start("sh", "-c", "for n in $(seq 200); do echo $n; echo -$n >&2; done", stdout=log, stderr=log).wait(60)
    assert (runlog.folder / "log").read_text() == "".join(f"{n}\n-{n}\n" for n in range(1, 201))


def test_a_job_stops_when_its_reader_leaves(start):
    job = start("yes")
    job.stdout.readline()
    job.stdout.close()
    assert job.wait(60) == -signal.SIGPIPE


def test_a_child_that_is_left_running_neither_holds_the_job_up_nor_loses_its_output(start):
    job = start("sh", "-c", "exec 3<&0; (read go <&3; echo late; echo later >&2) &", stdin=PIPE)
    assert job.wait(60) == 0
    assert job.communicate("go\n") == ("late\n", "later\n")


def test_a_daemon_outlives_its_jobs_process_group(start):
    job = start("sh", "-c", "exec 3<&0; setsid sh -c 'echo ready; read go; echo late' <&3 &", stdin=PIPE)
    assert job.stdout.readline() == "ready\n" and job.wait(60) == 0
    with contextlib.suppress(ProcessLookupError):
        os.killpg(job.pid, signal.SIGTERM)
    assert job.communicate("go\n") == ("late\n", "")


def test_a_job_learns_that_its_log_file_is_full(start, runlog):
    with (runlog.folder / "log").open("a") as log:
        log.truncate(2**20)
        assert start("seq", "1000", stdout=log, under=["env", "--ignore-signal=XFSZ", "prlimit", f"--fsize={2**20}"]).wait(60) == 1


def test_a_job_whose_reader_has_stalled_can_be_terminated(start):
    job = start("yes")
    job.stdout.readline()
    time.sleep(0.3)
    job.terminate()
    assert job.wait(60) == -signal.SIGTERM


def test_jobs_that_share_a_pipe_do_not_tear_each_others_lines(start):
    reader, writer = os.pipe()
    for letter in "ab":
        start(*python(f"import os\nfor _ in range(5000): os.write(1, b'{letter}' * 99 + b'\\n')"), stdout=writer)
    os.close(writer)
    time.sleep(0.5)
    with open(reader, buffering=512) as shared:
        assert set(shared) == {"a" * 99 + "\n", "b" * 99 + "\n"}


def test_sigkill_reaches_the_job(start):
    job = start("sh", "-c", "echo $$; exec sleep 600")
    status = Path(f"/proc/{int(job.stdout.readline())}/status")
    job.kill()
    job.wait()

    def has_died():
        with contextlib.suppress(OSError):
            return "zombie" in status.read_text()
        return True

    eventually(has_died)


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo 'KeyError: handled' >&2; kill -KILL $$", "killed by SIGKILL"),
        (r"printf '1 of 2 OK\n\033[31mDatabase Error in model orders\033[0m\n'; exit 1", "1 of 2 OK\nDatabase Error in model orders"),
        ("echo 'FutureWarning: soon' >&2; echo 'Done. ERROR=1'; exit 1", "Done. ERROR=1"),
        ("echo 'card,payment failed'; echo 'no such table' >&2; exit 1", "no such table"),
        ("echo 'name,card'; exit 4", "exited with code 4"),
    ],
)
def test_a_failure_is_recorded_with_its_reason(runlog, script, reason):
    runlog(*WRAP, "sh", "-c", script, check=False)
    assert runlog.sql("SELECT status, error_message FROM runs") == [{"status": "failed", "error_message": reason}]


def test_a_job_that_takes_sighup_in_its_stride_has_completed_and_its_output_is_not_stored(runlog):
    job = runlog.start(*WRAP, "sh", "-c", "trap 'echo private; exit 0' HUP; kill -HUP $PPID; while :; do sleep 0.05; done", stdout=PIPE, stderr=STDOUT)
    assert (job.communicate()[0], job.returncode) == ("private\n", 0)
    assert runlog.sql(f"SELECT status, attributes->>'stderr' AS kept FROM {EVENTS} WHERE status IS NOT NULL") == [{"status": "completed", "kept": None}]


def test_a_store_that_never_answers_is_waited_for_once_and_gets_the_events_later(runlog):
    on_s3(runlog)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        runlog.env["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{silent.getsockname()[1]}"
        done = runlog(*WRAP, "echo", "ran")
    assert done.stdout == "ran\n" and "did not answer in 2s" in done.stderr and "wait for the next run" in done.stderr
    runlog.env |= runlog.s3
    runlog(*WRAP, "true")
    assert runlog.sql(f"SELECT count(*) AS n FROM {EVENTS} WHERE event_type = 'run.completed'") == [{"n": 2}]
