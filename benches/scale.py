#!/usr/bin/env python3
"""Measure what must hold as inputs and stores grow.

Usage: scale.py EVENTS.jsonl --runlog PATH [--only NAME...] [--shrink N]
EVENTS is the output of `events.py 2000000`. Needs GNU time, and: pip install duckdb
RUNLOG_BENCH_LINEAGE can name a file of real OpenLineage run events to repeat in place of the sample.
"""

import argparse
import itertools
import json
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb

Figures = dict[str, float]
SAMPLES = Path(__file__).parents[1] / "sample_data"


@dataclass
class Bench:
    runlog: str
    events: Path
    scratch: Path
    shrink: int

    def run(self, store: str, *arguments: str | Path, text: str = "") -> str:
        command = [self.runlog, "--store", str(self.scratch / store), *map(str, arguments)]
        return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout

    def milliseconds(self, store: str, *arguments: str) -> float:
        def once() -> float:
            start = time.perf_counter()
            self.run(store, *arguments)
            return (time.perf_counter() - start) * 1e3

        return statistics.median(once() for _ in range(max(1, 41 // self.shrink)))

    def append(self, file: Path, runs: int = 3) -> tuple[float, float]:
        """The median seconds and the highest peak MiB of appending a file to a new store."""
        results = []
        for _ in range(runs):
            shutil.rmtree(self.scratch / "appended", ignore_errors=True)
            command = ["/usr/bin/time", "-f", "%e %M", self.runlog, "--store", str(self.scratch / "appended"), "append", str(file)]
            seconds, kilobytes = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()[-2:]
            results.append((float(seconds), int(kilobytes) / 1024))
        return statistics.median(seconds for seconds, _ in results), max(peak for _, peak in results)


def memory(bench: Bench) -> Figures:
    """Two million events, and the same ten times over in later years."""
    small_seconds, small_peak = bench.append(bench.events)
    text, large = bench.events.read_bytes(), bench.scratch / "large.jsonl"
    with large.open("wb") as out:
        for year in range(2026, 2036):
            out.write(text.replace(b'"occurred_at":"2026', b'"occurred_at":"%d' % year))
    del text
    seconds, peak = bench.append(large)
    return {"2M_seconds": small_seconds, "2M_peak_MiB": small_peak, "20M_seconds": seconds, "20M_peak_MiB": peak, "time_ratio": seconds / small_seconds}


def scattered(bench: Bench) -> Figures:
    """The events in random order over ten years."""
    rng, file = random.Random(1), bench.scratch / "scattered.jsonl"
    days = [f"{datetime(2016, 1, 1) + timedelta(days=day):%F}".encode() for day in range(max(100, 3653 // bench.shrink))]
    with bench.events.open("rb") as lines, file.open("wb") as out:
        out.writelines(line[:16] + rng.choice(days) + line[26:] for line in lines)
    seconds, peak = bench.append(file, runs=1)
    return {"seconds": seconds, "peak_MiB": peak, "files": sum(1 for _ in (bench.scratch / "appended/parquet").rglob("*.parquet"))}


def sources(bench: Bench) -> Figures:
    """Bytes a second of each envelope, and of our own shape written differently, against our own shape's."""
    rng, file, figures = random.Random(1), bench.scratch / "source.jsonl", Figures()

    def speed(of: Path) -> float:
        return of.stat().st_size / bench.append(of, runs=1)[0]

    def against_ours() -> float:
        """The two take turns, because a shared machine's speed drifts."""
        os.sync()
        return statistics.median(speed(file) / speed(bench.events) for _ in range(max(1, 5 // bench.shrink)))

    for name in ("fivetran", "bobsled"):
        samples = (SAMPLES / f"{name}.jsonl").read_text().splitlines()
        with file.open("w") as out:
            for number in range(2_000_000 // bench.shrink):
                line = samples[number % len(samples)].replace("2026-03-02", f"2026-03-{1 + number // 70_000:02}").replace("log-", f"{rng.getrandbits(96):x}-")
                run, resource = f'"{number // len(samples):x}', f"_{number // len(samples) % 2000}"
                out.write(line.replace('"s-', run).replace('"job-', run).replace("_main", resource).replace('"prices', f'"p{resource}') + "\n")
        figures[name] = against_ours()
    samples = Path(os.environ.get("RUNLOG_BENCH_LINEAGE", SAMPLES / "openlineage.jsonl")).read_text().splitlines()
    events = [json.loads(line) for line in samples]
    with file.open("w") as out:
        count = bench.events.stat().st_size // 2 * len(samples) // sum(map(len, samples))
        for number, event in zip(range(count), itertools.cycle(events)):
            event["eventTime"] = (datetime(2026, 3, 1, tzinfo=UTC) + timedelta(days=30) * (number / count)).isoformat()
            event["run"]["runId"] = str(uuid.UUID(int=rng.getrandbits(128)))
            out.write(json.dumps(event, separators=(",", ":")) + "\n")
    figures["openlineage"] = against_ours()
    with bench.events.open() as lines, file.open("w") as out:
        out.writelines(json.dumps(json.loads(line), sort_keys=True) + "\n" for line in itertools.islice(lines, 1_000_000))
    return figures | {"runlog_sorted_spaced_escaped": against_ours()}


def history(bench: Bench) -> Figures:
    """Small commands on a new store, and on a maintained one of 10,000 commits over three years."""
    now, figures, commits = datetime.now(UTC), Figures(), 10_000 // bench.shrink

    def append(commit: int) -> None:
        event = {"occurred_at": f"{now - timedelta(days=1095) * (1 - commit / (commits - 1)):%FT%TZ}", "event_type": "run.completed"}
        bench.run("old", "append", "--batch-id", str(commit), text=json.dumps(event))

    with ThreadPoolExecutor(3) as pool:
        for first in range(0, commits, 100):
            list(pool.map(append, range(first, min(first + 100, commits))))
            bench.run("old", "maintain")
    bench.run("new", "emit", "run.completed")
    last_day = "SELECT status, count(*) FROM observability_events WHERE occurred_at > now() - INTERVAL '1' DAY GROUP BY 1"
    for name, arguments in {"query": ["sql", last_day], "emit": ["emit", "x"], "run": ["run", "--resource", "job/a", "--", "true"]}.items():
        new, old = bench.milliseconds("new", *arguments), bench.milliseconds("old", *arguments)
        figures |= {f"{name}_new_ms": new, f"{name}_old_ms": old, f"{name}_ratio": old / new}
    return figures


def active_rows(bench: Bench) -> Figures:
    """Ten million keys with repeats, recorded in four parts and checked against DuckDB's exact count."""
    start, keys = time.perf_counter(), 2_500_000 // bench.shrink
    for part in range(4):
        file = bench.scratch / f"keys{part}.csv"
        duckdb.execute(f"COPY (SELECT 'id-' || hash(range) % 8000000 FROM range({part * keys}, {(part + 1) * keys})) TO '{file}' (HEADER false)")
        bench.run("usage", "usage", "record", "--destination", "d", "--connector", "c", "--schema", "s", "--table", "t", file)
    recorded = time.perf_counter()
    ours = json.loads(bench.run("usage", "sql", "--output", "jsonl", "SELECT total_mar FROM usage_monthly"))["total_mar"]
    counted = time.perf_counter()
    [(expected,)] = duckdb.execute(f"SELECT count(DISTINCT column0) FROM read_csv('{bench.scratch}/keys*.csv', header = false)").fetchall()
    if ours != expected:
        raise SystemExit(f"runlog counts {ours} keys, and DuckDB {expected}")
    return {"keys": ours, "record_seconds": recorded - start, "count_seconds": counted - recorded}


def monitor_pass(bench: Bench) -> Figures:
    """20,000 resources in chains of ten that have run daily for 30 days. Each pass has 1,000 new events, and five new failures."""
    count, today = 20_000 // bench.shrink, datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=1)
    step = timedelta(days=1) / count

    def run(number: int, days_ago: int, fails: bool = False) -> str:
        start = today - timedelta(days=days_ago) + number * step
        lineage = {"writes": [f"raw.t{number}"], "reads": [f"raw.t{number - 1}"] if number % 10 else []}
        job = {"resource_type": "job", "resource_id": f"job_{number}", "run_id": f"{number}-{days_ago}", "attributes": lineage}
        end = {"event_type": "run.failed", "error_message": f"db-{number} timed out"} if fails else {"event_type": "run.completed"}
        started = job | {"occurred_at": start.isoformat(), "event_type": "run.started"}
        ended = job | end | {"occurred_at": (start + step / 2).isoformat(), "metrics": {"rows": random.randrange(900, 1100)}}
        return f"{json.dumps(started)}\n{json.dumps(ended)}\n"

    def timed_pass(now: datetime) -> tuple[float, float]:
        command = ["/usr/bin/time", "-f", "%e %M", bench.runlog, "--store", str(bench.scratch / "fleet"), "monitor", "--now", now.isoformat()]
        seconds, kilobytes = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()[-2:]
        return float(seconds), int(kilobytes) / 1024

    bench.run("fleet", "append", text="".join(run(number, ago) for ago in range(30, 0, -1) for number in range(count)))
    bench.run("fleet", "maintain")
    learning_seconds, learning_peak = timed_pass(today)
    passes, each = [], max(1, 500 // bench.shrink)
    for first in range(0, 9 * each, each):
        bench.run("fleet", "append", text="".join(run(number, 0, number % 100 == 0) for number in range(first, first + each)))
        passes.append(timed_pass(today + (first + each) * step))
    # Missed runs are signals, after which a pass stores health again.
    late_seconds, late_peak = timed_pass(today + 10 * each * step + timedelta(hours=2))
    return {
        "seconds": statistics.median(seconds for seconds, _ in passes),
        "peak_MiB": max(peak for _, peak in passes),
        "with_signals_seconds": late_seconds,
        "with_signals_peak_MiB": late_peak,
        "learning_seconds": learning_seconds,
        "learning_peak_MiB": learning_peak,
    }


def run_measures(description: str, functions: list[Callable[[Bench], Figures]]) -> None:
    measures = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("events", type=Path)
    parser.add_argument("--runlog", required=True)
    parser.add_argument("--only", nargs="+", choices=measures, default=list(measures))
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this, to check that the measures run")
    args = parser.parse_args()
    for name in args.only:
        with tempfile.TemporaryDirectory() as scratch:
            figures = measures[name](Bench(args.runlog, args.events, Path(scratch), args.shrink))
        print(name, json.dumps({key: round(value, 2) for key, value in figures.items()}), flush=True)


if __name__ == "__main__":
    run_measures(__doc__, [memory, scattered, sources, history, active_rows, monitor_pass])
