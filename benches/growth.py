#!/usr/bin/env python3
"""Measure how the monitor's costs grow with a dbt graph, with idle resources, and with the members of an incident.

Usage: growth.py --runlog PATH [--only NAME...] [--shrink N] [--runs 5]
Needs GNU time. Each line is one measure at one size, with its figures as JSON.
"""

import argparse
import json
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

Figures = dict[str, float]
SECOND, MINUTE, DAY = timedelta(seconds=1), timedelta(minutes=1), timedelta(days=1)
LAYERS, PARENTS = 12, 3


@dataclass
class Timed:
    output: str
    seconds: float
    peak_mib: float


@dataclass
class Store:
    runlog: str
    scratch: Path

    def run(self, *arguments: str | Path) -> Timed:
        command = ["/usr/bin/time", "-f", "%M", self.runlog, "--store", str(self.scratch / "store"), *map(str, arguments)]
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"runlog {arguments[0]} failed: {done.stderr}")
        return Timed(done.stdout, time.perf_counter() - start, int(done.stderr.split()[-1]) / 1024)

    def sql(self, query: str) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.run("sql", "--output", "jsonl", query).output.splitlines()]

    def append(self, lines: Iterable[str]) -> None:
        with (self.scratch / "events.jsonl").open("w") as file:
            file.writelines(lines)
        self.run("append", self.scratch / "events.jsonl")

    def files(self) -> set[tuple[int, int, int]]:
        """The inode, time and size of each, so that one that is rewritten is new and a second link to one is not."""
        found = (path.stat() for path in (self.scratch / "store").rglob("*") if path.is_file())
        return {(file.st_ino, file.st_mtime_ns, file.st_size) for file in found}

    def monitor(self) -> tuple[Timed, int]:
        """A pass, and the bytes of the files that it made or changed."""
        before = self.files()
        timed = self.run("monitor")
        return timed, sum(size for _, _, size in self.files() - before)


def one_run(job: str, end: datetime, error: str | None = None) -> str:
    which = {"resource_type": "job", "resource_id": job, "run_id": f"{job}-{end:%d%H%M%S%f}"}
    outcome = {"event_type": "run.failed", "error_message": error} if error else {"event_type": "run.completed"}
    started = which | {"occurred_at": (end - SECOND).isoformat(), "event_type": "run.started"}
    return f"{json.dumps(started)}\n{json.dumps(which | outcome | {'occurred_at': end.isoformat()})}\n"


def write_build(target: Path, size: int) -> tuple[str, list[str]]:
    """Writes the artifacts of a build in which one model of the first layer fails. Returns it, and those skipped for it."""
    rng, width, now = random.Random(1), max(PARENTS, size // LAYERS), datetime.now(UTC)
    layers = [[f"model.shop.m{layer}_{number}" for number in range(width)] for layer in range(LAYERS)]
    parents = {node: rng.sample(layers[depth - 1], PARENTS) if depth else [] for depth, layer in enumerate(layers) for node in layer}
    root = parents[layers[1][0]][0]
    status: dict[str, str] = {}
    for node, its in parents.items():
        status[node] = "error" if node == root else "skipped" if any(status[parent] != "success" for parent in its) else "success"

    def write(name: str, schema: str, content: dict[str, Any]) -> None:
        metadata = {"dbt_schema_version": f"https://schemas.getdbt.com/dbt/{schema}.json", "generated_at": now.isoformat()}
        (target / name).write_text(json.dumps({"metadata": metadata | {"invocation_id": "build", "project_name": "shop"}} | content))

    def result(node: str) -> dict[str, Any]:
        timing = [{"name": "execute", "started_at": (now - 2 * SECOND).isoformat(), "completed_at": (now - SECOND).isoformat()}]
        message = "Database Error: no such column: amount" if node == root else None
        return {"unique_id": node, "status": status[node], "message": message, "timing": [] if status[node] == "skipped" else timing}

    target.mkdir()
    nodes = {node: {"relation_name": f"analytics.{node.split('.')[-1]}", "depends_on": {"nodes": its}} for node, its in parents.items()}
    write("manifest.json", "manifest/v12", {"nodes": nodes})
    write("run_results.json", "run-results/v6", {"args": {"which": "build"}, "results": [result(node) for node in parents]})
    return root, [node for node in parents if status[node] == "skipped"]


def graph(store: Store, size: int, runs: int) -> Figures:
    """A dbt graph of twelve layers, in which each model has three parents, and one root has failed."""
    root, skipped = write_build(store.scratch / "target", size)
    store.run("append", "--source", "dbt", store.scratch / "target")
    first = store.run("monitor")
    if (incidents := store.sql("SELECT resource_id, affected FROM incidents")) != [{"resource_id": root, "affected": len(skipped)}]:
        raise SystemExit(f"{root} should be the root of one incident with {len(skipped)} others, but there are {incidents[:5]}")
    passes = []
    for _ in range(runs):
        store.append([one_run("other", datetime.now(UTC))])
        passes.append(store.run("monitor").seconds)
    whys = [store.run("why", f"model/{skipped[-1]}") for _ in range(runs)]
    if "no such column" not in whys[0].output:
        raise SystemExit(f"why does not give the root's error: {whys[0].output}")
    return {
        "blocked": len(skipped),
        "first_pass_seconds": first.seconds,
        "pass_seconds": statistics.median(passes),
        "why_seconds": statistics.median(why.seconds for why in whys),
    }


def idle(store: Store, size: int, runs: int) -> Figures:
    """Resources that each ran once, over the last 30 days."""
    now = datetime.now(UTC)
    store.append(one_run(f"job_{number}", now - 30 * DAY * (1 - number / size) - MINUTE) for number in range(size))
    first, busy, quiet = store.run("monitor"), [], []
    for number in range(runs):
        store.append([one_run(f"new_{number}", datetime.now(UTC))])
        busy.append(store.monitor())
        quiet.append(store.monitor())
    status = store.run("status")
    if (counted := store.sql("SELECT count(*) AS n FROM resource_health")[0]["n"]) != size + runs:
        raise SystemExit(f"resource_health has {counted} rows, and should have {size + runs}")
    return {
        "pass_seconds": statistics.median(timed.seconds for timed, _ in busy),
        "pass_bytes": statistics.median(written for _, written in busy),
        "no_change_seconds": statistics.median(timed.seconds for timed, _ in quiet),
        "no_change_bytes": statistics.median(written for _, written in quiet),
        "first_pass_seconds": first.seconds,
        "first_pass_peak_MiB": first.peak_mib,
        "pass_peak_MiB": max(timed.peak_mib for timed, _ in busy + quiet),
        "status_seconds": status.seconds,
        "status_peak_MiB": status.peak_mib,
    }


def one_offs(store: Store, size: int, runs: int) -> Figures:
    """Jobs that run once and fail with one error, a minute apart, with a pass after each."""
    at = datetime.now(UTC) - 9 * DAY
    for number in range(size):
        at += MINUTE
        store.append([one_run(f"export_{number}", at, "could not connect to the warehouse")])
        store.run("monitor", "--now", (at + SECOND).isoformat())
    [events] = store.sql(
        "SELECT count(*) AS n, sum(octet_length(attributes) + coalesce(octet_length(message), 0)) AS bytes"
        " FROM observability_events WHERE source = 'runlog' AND event_type LIKE 'incident.%'"
    )
    if not events["n"]:
        raise SystemExit("the failures opened no incident")
    store.run("monitor", "--now", (at + 8 * DAY).isoformat())
    [incidents] = store.sql("SELECT count(*) AS n, count(resolved_at) AS closed FROM incidents")
    return {"events": events["n"], "event_bytes": events["bytes"], "incidents": incidents["n"], "open_after_eight_days": incidents["n"] - incidents["closed"]}


MEASURES: dict[str, tuple[Callable[[Store, int, int], Figures], list[int]]] = {
    "graph": (graph, [2_000, 20_000]),
    "idle": (idle, [10_000, 100_000, 1_000_000]),
    "one_offs": (one_offs, [50, 100, 200]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runlog", required=True)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this, to check that the measures run")
    parser.add_argument("--runs", type=int, default=5, help="how many passes each median is of")
    args = parser.parse_args()
    for name in args.only:
        measure, sizes = MEASURES[name]
        for size in sorted({max(2, size // args.shrink) for size in sizes}):
            with tempfile.TemporaryDirectory() as scratch:
                figures = measure(Store(args.runlog, Path(scratch)), size, args.runs)
            print(name, size, json.dumps({key: round(value, 3) for key, value in figures.items()}), flush=True)


if __name__ == "__main__":
    main()
