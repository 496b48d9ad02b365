#!/usr/bin/env python3
"""Time everyday questions about runs and health on one month of history and on ten, beside DuckDB.

Usage: history.py EVENTS.jsonl --runlog PATH [--runs 3]
EVENTS is the output of events.py. Needs GNU time, and: pip install duckdb

The longer history repeats EVENTS in earlier months. Each store is maintained, and then gets a new failure and a late
outcome for a run that began months ago, so the answers must be fresh. They must also equal DuckDB's, which it works out
from the published events. The last line is the figures as JSON.
"""

import argparse
import csv
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from pathlib import Path

import duckdb

QUESTIONS = {
    "failing_now": "SELECT resource_id FROM resource_health WHERE last_status = 'failed' ORDER BY 1",
    "failed_today": "SELECT run_id FROM runs WHERE status = 'failed' AND ended_at >= '2026-11-30 00:00:00' ORDER BY 1",
    "slowest_this_week": """SELECT resource_id, max(duration_ms) FROM runs WHERE started_at >= '2026-11-24 00:00:00' AND status = 'completed'
        GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 20""",
    "month_by_status": "SELECT status, count(*) FROM runs WHERE ended_at >= '2026-11-02 00:00:00' GROUP BY 1 ORDER BY 1",
    "latest_runs_of_one": """SELECT run_id, status FROM runs WHERE resource_id = 'res_00042' AND ended_at >= '2026-11-02 00:00:00'
        ORDER BY ended_at DESC LIMIT 50""",
}
# Enough for this workload, in which each run has an id and at most one outcome.
DUCKDB_VIEWS = """
    SET TimeZone = 'UTC';
    SET enable_progress_bar = false;
    CREATE VIEW runs AS SELECT resource_id, run_id, max(status) AS status, max(duration_ms) AS duration_ms,
        min(occurred_at) FILTER (event_type = 'run.started') AS started_at, max(occurred_at) FILTER (status IS NOT NULL) AS ended_at
    FROM read_parquet('{store}/parquet/observability_events/*/*.parquet') WHERE run_id IS NOT NULL GROUP BY 1, 2;
    CREATE VIEW resource_health AS SELECT resource_id, max_by(status, ended_at) AS last_status FROM runs GROUP BY 1;"""
# With every signal off, a pass of the monitor does nothing but bring the tables up to date.
NO_SIGNALS = "[monitor]\nzombie_after = '0s'\nalert_after = 0\npause_after = 0\nevery = '0s'\n"


@dataclass
class Timed:
    output: str
    seconds: float
    peak_mib: int


@dataclass
class Store:
    runlog: str
    folder: Path

    def command(self, *arguments: str) -> list[str]:
        return [self.runlog, "--store", str(self.folder), *arguments]

    def run(self, *arguments: str, text: str = "") -> Timed:
        start = time.perf_counter()
        done = subprocess.run(["/usr/bin/time", "-f", "%M", *self.command(*arguments)], input=text, capture_output=True, text=True, check=True)
        return Timed(done.stdout, time.perf_counter() - start, int(done.stderr.split()[-1]) // 1024)


def line(at: str, event_type: str, resource: str, run_id: str) -> str:
    return json.dumps({"occurred_at": at, "event_type": event_type, "resource_type": "sync", "resource_id": resource, "run_id": run_id}) + "\n"


@cache
def earlier(day: bytes, days: int) -> bytes:
    return str(date.fromisoformat(day.decode()) - timedelta(days=days)).encode()


def moved(event: bytes, months: int, days_later: int) -> bytes:
    """The event some months earlier, in a run of its own. Its line begins with its time."""
    return event[:16] + earlier(event[16:26], 30 * months - days_later) + event[26:].replace(b'"run_id":"', b'"run_id":"%d' % months, 1)


def fill(store: Store, events: Path, months: int, days_later: int = 0) -> None:
    with subprocess.Popen(store.command("append"), stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=1 << 20) as append:
        assert append.stdin
        append.stdin.write(line("2026-03-01T00:00:00Z", "run.started", "slow", "slow").encode())
        for back in reversed(range(months)):
            with events.open("rb") as lines:
                append.stdin.writelines(moved(event, back, days_later) for event in lines)
    if append.returncode:
        raise SystemExit("the append failed")


def ask(store: Store, sql: str, runs: int) -> tuple[float, list[Timed]]:
    """DuckDB's seconds, and runlog's runs."""
    start = time.perf_counter()
    with duckdb.connect() as database:
        expected = [[str(value) for value in row] for row in database.execute(DUCKDB_VIEWS.format(store=store.folder) + sql).fetchall()]
        seconds = time.perf_counter() - start
    ours = [store.run("sql", "--output", "csv", sql) for _ in range(runs)]
    if any(list(csv.reader(timed.output.splitlines()))[1:] != expected for timed in ours):
        raise SystemExit(f"runlog and DuckDB differ on: {sql}")
    return seconds, ours


def refresh_seconds(store: Store, runs: int) -> float:
    """The median time of a pass of the monitor after 500 new runs."""
    times = []
    for number in range(runs):
        ends = [(f"2026-12-01T00:{number:02}:00Z", "run.started"), (f"2026-12-01T00:{number:02}:30Z", "run.completed")]
        store.run("append", text="".join(line(at, event_type, f"res_{job:05}", f"new-{number}-{job}") for at, event_type in ends for job in range(500)))
        times.append(monitor(store).seconds)
    return statistics.median(times)


def monitor(store: Store) -> Timed:
    settings = store.folder.with_suffix(".toml")
    settings.write_text(NO_SIGNALS)
    return store.run("--config", str(settings), "monitor")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("events", type=Path)
    parser.add_argument("--runlog", required=True)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    seconds, speedups, refreshes, peak = {}, {}, {}, 0
    with tempfile.TemporaryDirectory() as scratch:
        for months in (1, 10):
            store = Store(args.runlog, Path(scratch) / "store")
            fill(store, args.events, months)
            build = monitor(store)
            print(f"{months:2} months first build {build.seconds:.1f} s {build.peak_mib} MiB", flush=True)
            store.run("maintain")
            store.run("append", text=line("2026-11-30T23:59:58Z", "run.failed", "slow", "slow") + line("2026-11-30T23:59:59Z", "run.failed", "new", "new"))
            for name, sql in QUESTIONS.items():
                theirs, ours = ask(store, sql, args.runs)
                seconds[months, name], highest = statistics.median(timed.seconds for timed in ours), max(timed.peak_mib for timed in ours)
                speedups[name], peak = theirs / seconds[months, name], max(peak, highest)
                print(f"{months:2} months {name:19} duckdb {theirs * 1e3:6.0f} ms  runlog {seconds[months, name] * 1e3:6.0f} ms {highest:5} MiB", flush=True)
            refreshes[months] = refresh_seconds(store, args.runs)
            print(f"{months:2} months taking in 1,000 events {refreshes[months] * 1e3:.0f} ms", flush=True)
            shutil.rmtree(store.folder)
    figures = {
        "speedup": statistics.geometric_mean(speedups.values()),
        "growth": max(seconds[10, name] / seconds[1, name] for name in QUESTIONS),
        "peak_mib": peak,
        "refresh_growth": refreshes[10] / refreshes[1],
        "first_build_mib": build.peak_mib,
    }
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
