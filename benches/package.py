#!/usr/bin/env python3
"""Time the Python package beside what a job would otherwise use.

Usage: package.py EVENTS.jsonl [--rows 1000000] [--records 200000] [--runs 7]
EVENTS is the output of events.py. Needs the package, and: pip install deltalake pyarrow

Each time is a median, the two sides take turns, and what runlog stored is counted. The last line is the figures as JSON.
"""

import argparse
import itertools
import json
import logging
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import deltalake
import pyarrow
import runlog


def medians(runs: int, *sides: Callable[[Path], float]) -> list[float]:
    """Each side is given an empty folder, and returns its seconds."""
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(runs):
        for side, taken in zip(sides, times, strict=True):
            with tempfile.TemporaryDirectory() as folder:
                os.environ["RUNLOG_SPOOL"] = f"{folder}/spool"
                taken.append(side(Path(folder)))
    return [statistics.median(taken) for taken in times]


def require(store: Path, events: int) -> None:
    if (stored := runlog.open(store).sql("SELECT count(*) FROM observability_events").rows()[0][0]) != events:
        raise SystemExit(f"{stored} events were stored, and not {events}")


def logging_figures(records: int, runs: int) -> dict[str, float]:
    """The time includes the last flush, so runlog's records are committed, and the file's are not even synced."""

    def through(handler: logging.Handler) -> float:
        logger = logging.Logger("etl.orders")
        logger.addHandler(handler)
        start = time.perf_counter()
        for number in range(records):
            logger.info("loaded page %d of %s", number, "raw.orders")
        handler.flush()
        return time.perf_counter() - start

    def to_file(folder: Path) -> float:
        return through(logging.FileHandler(folder / "job.log"))

    def to_runlog(folder: Path) -> float:
        log = runlog.open(folder / "store")
        with log.run("sync/orders"):
            seconds = through(log.handler())
        require(folder / "store", records + 2)
        return seconds

    ours, theirs = medians(runs, to_runlog, to_file)
    return {"record_us": ours / records * 1e6, "file_handler_us": theirs / records * 1e6}


def append_figures(events: Path, rows: int, runs: int) -> dict[str, float]:
    with events.open() as lines:
        records = [json.loads(line) for line in itertools.islice(lines, rows)]
    columns = {}
    for name in dict.fromkeys(name for record in records for name in record):
        values = (record.get(name) for record in records)
        columns[name] = pyarrow.array([json.dumps(value) if isinstance(value, dict) else value for value in values])
    table = pyarrow.table(columns | {"occurred_at": columns["occurred_at"].cast(pyarrow.timestamp("us", "UTC"))})
    with_day = table.append_column("day", table["occurred_at"].cast(pyarrow.date32()))
    del records

    def by_runlog(folder: Path) -> float:
        start = time.perf_counter()
        runlog.open(folder / "store").append(table)
        seconds = time.perf_counter() - start
        require(folder / "store", len(table))
        return seconds

    def by_deltalake(folder: Path) -> float:
        start = time.perf_counter()
        deltalake.write_deltalake(folder, with_day, partition_by=["day"])
        return time.perf_counter() - start

    ours, theirs = medians(runs, by_runlog, by_deltalake)
    return {"append_s": ours, "deltalake_s": theirs}


def process_figures(runs: int) -> dict[str, float]:
    def python(script: str, *arguments: str | Path) -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", script, *arguments], check=True, capture_output=True)
        return time.perf_counter() - start

    empty = "import runlog, sys\nwith runlog.open(sys.argv[1]).run('sync/orders'): pass"

    def on_a_folder(folder: Path) -> float:
        seconds = python(empty, folder / "store")
        require(folder / "store", 2)
        return seconds

    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        run, bare, down = medians(runs, on_a_folder, lambda _: python("pass"), lambda _: python(empty, url))
    return {"empty_run_ms": run * 1000, "python_alone_ms": bare * 1000, "silent_server_ms": down * 1000}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("events", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--records", type=int, default=200_000)
    parser.add_argument("--runs", type=int, default=7)
    args = parser.parse_args()
    figures = process_figures(args.runs) | logging_figures(args.records, args.runs) | append_figures(args.events, args.rows, args.runs)
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
