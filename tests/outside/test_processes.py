"""Real processes racing, crashing and running out of things."""

import gzip
import os
import pty
import random
import re
import select
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import SAMPLES, eventually, lines, on_s3, peak_memory


def test_32_writers_beside_a_looping_maintain_store_640_batches(anywhere):
    anywhere.configure("maintain.keep_replaced = '0s'")
    anywhere("emit", "created")
    done = threading.Event()

    def maintain():
        while not done.is_set():
            anywhere("maintain")

    def write(writer):
        for batch in range(writer * 20, writer * 20 + 20):
            anywhere("append", "--batch-id", batch, input=lines([batch]))

    with ThreadPoolExecutor(33) as pool:
        maintaining = pool.submit(maintain)
        try:
            list(pool.map(write, range(32)))
        finally:
            done.set()
        maintaining.result()
    anywhere.assert_all_read(list(range(640)))
    anywhere("verify")


def test_8_racing_with_one_batch_id_store_one(anywhere):
    with ThreadPoolExecutor(8) as pool:
        summaries = list(pool.map(lambda _: anywhere("append", "--batch-id", "one", input=lines(range(5))).stderr, range(8)))
    assert sorted(summaries) == ["already committed; nothing was written\n"] * 7 + ["committed 5 events\n"]
    anywhere.assert_all_read(list(range(5)))


def test_100_kills_lose_and_double_nothing(anywhere):
    anywhere.configure("maintain.keep_replaced = '0s'")
    rng, usual, kills, total = random.Random(1), {}, 0, 0
    while kills < 100:
        file = anywhere.folder / f"{total}.jsonl"
        file.write_text(lines(range(total, total + 3)))
        total += 3
        for command in [("append", file), ("maintain",)][: 2 if total % 12 == 0 else 1]:
            victim = anywhere.start(*command)
            time.sleep(rng.uniform(0, usual.get(command[0], 0)))
            victim.kill()
            kills += victim.wait() == -signal.SIGKILL
            started = time.monotonic()
            anywhere(*command)
            usual[command[0]] = max(time.monotonic() - started, usual.get(command[0], 0) * 0.9)
    anywhere.assert_all_read(list(range(total)))


def test_data_then_log_are_synced_linked_and_synced_before_success(runlog):
    trace = runlog.folder / "trace"
    strace = ["strace", "-f", "-y", "-o", trace, "-e", "trace=fsync,link,linkat,write"]
    subprocess.run([*strace, *runlog.command("emit", "x")], check=True, capture_output=True)
    calls = trace.read_text()
    position = 0
    for name in [r"event_date=[\d-]+/\w+\.parquet", r"_delta_log/0+\.json"]:
        link = re.compile(rf'link\w*\(.*?"([^"]+/tmp/[^"]+)".*"([^"]+/delta/[^"]+/{name})"').search(calls, position)
        assert re.search(rf"fsync\(\d+<{re.escape(link[1])}>", calls[position : link.start()])
        position = re.compile(rf"fsync\(\d+<{re.escape(link[2].rsplit('/', 1)[0])}>").search(calls, link.end()).end()
    assert calls.index('"committed 1 event') > position


def test_a_follower_that_is_killed_and_rotated_neither_loses_nor_repeats(runlog):
    rng, file, total = random.Random(2), runlog.folder / "app.log", 0
    file.touch()
    for turn in range(12):
        follower = runlog.start("append", "--follow", "--flush-age", "20ms", file)
        for _ in range(5):
            text, total = lines(range(total, total + 20)), total + 20
            for part in (text[:333], text[333:]):
                with file.open("a") as out:
                    out.write(part)
                time.sleep(rng.uniform(0, 0.06))
        if turn % 4 == 3:
            file.rename(f"{file}.{turn}")
            file.touch()
        follower.kill()
        follower.wait()
    runlog("append", "--follow", "--once", file)
    runlog.assert_all_read(list(range(total)))


def test_a_followed_pipe_is_flushed_by_age_and_on_sigterm(runlog):
    follower = runlog.start("append", "--follow", "--flush-age", "2s", stdin=subprocess.PIPE)
    print(lines([1]), end="", file=follower.stdin, flush=True)
    eventually(lambda: runlog.numbers() == [1])
    # More than a pipe holds, so the first of these has been read by the time that the write returns.
    print(lines([2]) + "\n" * 1_000_000, end="", file=follower.stdin, flush=True)
    follower.terminate()
    assert follower.wait() == 0 and runlog.numbers() == [1, 2]


@pytest.mark.parametrize(
    ("producer", "cause"),
    [
        ("printf '{\"a\":\"'; tr '\\0' x </dev/zero | head -c 1000000000", "larger than 16 MiB"),
        ("printf '[{\"a\":\"'; tr '\\0' x </dev/zero | head -c 1000000000", "larger than 16 MiB"),
        ("echo occurred_at,event_type; tr '\\0' x </dev/zero | head -c 1000000000", "larger than 16 MiB"),
        ("printf '{\"a\":'; tr '\\0' '[' </dev/zero | head -c 100000", "nested deeper than 128"),
        ("while cat bomb.gz; do :; done", "expands more than 250 times"),
    ],
)
def test_input_past_a_limit_is_refused_within_the_memory_budget(runlog, producer, cause):
    (runlog.folder / "bomb.gz").write_bytes(gzip.compress((b" " * 4095 + b"\n") * 4096))
    with subprocess.Popen(producer, shell=True, stdout=subprocess.PIPE, cwd=runlog.folder) as source:
        code, errors, peak = peak_memory(runlog, "append", stdin=source.stdout)
    assert code == 1 and cause in errors and peak < 256 << 20, (errors, peak)


def test_aws_profiles_work_and_each_failure_is_named(runlog):
    on_s3(runlog)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        del runlog.env[name]
    assert "found no AWS credentials" in runlog("emit", "x", check=False).stderr
    (runlog.folder / ".aws").mkdir()
    profile = "[{}]\naws_access_key_id = runlog\naws_secret_access_key = {}\n"
    (runlog.folder / ".aws/credentials").write_text(profile.format("default", "wrong-secret") + profile.format("team", "runlog-test"))
    errors = runlog("emit", "x", check=False).stderr
    assert "refused the credentials" in errors and "wrong-secret" not in errors
    runlog.env["AWS_PROFILE"] = "team"
    runlog("append", SAMPLES / "runlog.jsonl")

    source, runlog.store = runlog.store, str(runlog.folder / "copy")
    assert "committed 6 events" in runlog("append", f"{source}/parquet/observability_events").stderr
    assert "already committed" in runlog("append", f"{source}/parquet").stderr


def test_the_shell_takes_several_lines_lists_columns_and_keeps_history(runlog):
    runlog("emit", "needle")
    ours, theirs = pty.openpty()
    runlog.env["TERM"] = "xterm"
    shell = runlog.start("sql", stdin=theirs, stdout=theirs, stderr=theirs)

    def type_and_expect(keys, expected):
        os.write(ours, keys.encode())
        seen = ""
        while not re.search(expected, seen, re.DOTALL):
            assert select.select([ours], [], [], 30)[0], seen
            seen += os.read(ours, 65536).decode()

    type_and_expect("", "runlog> ")
    type_and_expect("SELECT upper(event_type)\r", r"\.\.\.> ")
    type_and_expect("FROM observability_events;\r", "NEEDLE.*runlog> ")
    type_and_expect("\x1b[A\r", "NEEDLE.*runlog> ")
    type_and_expect("\\d\r", "resource_health.*runlog> ")
    type_and_expect("\\d runs\r", "duration_ms.*runlog> ")
    os.write(ours, b"\\q\r")
    assert shell.wait(30) == 0 and "upper" in (runlog.folder / ".runlog_history").read_text()
