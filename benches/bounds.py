#!/usr/bin/env python3
"""Measure the memory and time that must stay bounded, however much there is to do.

Usage: bounds.py EVENTS.jsonl --runlog PATH [--only NAME...] [--shrink N]
EVENTS is the output of `events.py 2000000`. Needs GNU time, and: pip install duckdb
"""

import http.client
import itertools
import json
import socket
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

from scale import Bench, Figures, run_measures
from serve import CLIENTS, mebibytes, serving

COUNT = "SELECT count(*) AS n FROM observability_events WHERE triggered_by IS NULL"
CROSS_JOIN = "SELECT count(*) FROM observability_events a, observability_events b WHERE a.row_count + b.row_count = -1"


def measured(bench: Bench, name: str, *arguments: str | Path) -> Figures:
    command = ["/usr/bin/time", "-f", "%e %M", bench.runlog, "--store", str(bench.scratch / "store"), *map(str, arguments)]
    seconds, kilobytes = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()[-2:]
    return {f"{name}_seconds": float(seconds), f"{name}_peak_MiB": int(kilobytes) / 1024}


def require_count(bench: Bench, store: str, expected: int) -> None:
    stored = json.loads(bench.run(store, "sql", "--output", "jsonl", COUNT))["n"]
    if stored != expected:
        raise SystemExit(f"{store} has {stored} events, and should have {expected}")


def keyed_posts(bench: Bench) -> Figures:
    """200,000 one-event posts, each with an Idempotency-Key, from 64 clients."""
    total, figures = 200_000 // bench.shrink, Figures()
    with serving([bench.runlog, "--store", str(bench.scratch / "store")]) as (pid, address), ThreadPoolExecutor(CLIENTS) as pool:

        def post(numbers: range) -> None:
            connection = http.client.HTTPConnection(address)
            for number in numbers:
                event = {"occurred_at": datetime.now(UTC).isoformat(), "event_type": "run.completed", "resource_type": "job", "resource_id": number % 100}
                connection.request("POST", "/v1/events", json.dumps(event), {"Idempotency-Key": str(uuid.uuid4())})
                response = connection.getresponse()
                if response.read() and response.status != 200:
                    raise SystemExit(f"the server answered {response.status}")

        start = time.perf_counter()
        for name, numbers in {"tenth": range(total // 10), "all": range(total // 10, total)}.items():
            list(pool.map(post, [numbers[first::CLIENTS] for first in range(CLIENTS)]))
            figures[f"{name}_MiB"] = mebibytes(pid, "VmRSS")
        figures |= {"ratio": figures["all_MiB"] / figures["tenth_MiB"], "peak_MiB": mebibytes(pid, "VmHWM"), "seconds": time.perf_counter() - start}
    require_count(bench, "store", total)
    log = (bench.scratch / "store/delta/observability_events/_delta_log").iterdir()
    return figures | {"log_MB": sum(file.stat().st_size for file in log) / 1e6}


def first_delivery(bench: Bench) -> Figures:
    """To a webhook, for which all the events are too old, and to a store."""
    bench.run("store", "append", bench.events)
    settings, figures = bench.scratch / "runlog.toml", Figures()
    with socket.create_server(("127.0.0.1", 0)) as unused:
        for kind, url in {"webhook": f"http://127.0.0.1:{unused.getsockname()[1]}", "store": bench.scratch / "copy"}.items():
            settings.write_text(f"[[sink]]\nname = '{kind}'\nkind = '{kind}'\nurl = '{url}'")
            figures |= measured(bench, kind, "--config", settings, "deliver")
    require_count(bench, "copy", json.loads(bench.run("store", "sql", "--output", "jsonl", COUNT))["n"])
    return figures


def quarantine(bench: Bench) -> Figures:
    """Four million lines of `{}`."""
    file = bench.scratch / "empty.jsonl"
    file.write_text("{}\n" * (4_000_000 // bench.shrink))
    return measured(bench, "append", "append", "--on-error", "quarantine", file)


def departed_clients(bench: Bench) -> Figures:
    """How long a server goes on with two joins of 500,000 events after their clients have left."""
    with bench.events.open() as lines:
        bench.run("store", "append", text="".join(itertools.islice(lines, 500_000)))
    with serving([bench.runlog, "--store", str(bench.scratch / "store")]) as (pid, address):

        def ticks() -> int:
            return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15]))

        clients = [http.client.HTTPConnection(address) for _ in range(2)]
        for client in clients:
            client.request("POST", "/v1/sql", CROSS_JOIN)
        time.sleep(3 / bench.shrink)
        for client in clients:
            client.close()
        left, before = time.perf_counter(), -1
        while before != (before := ticks()):
            time.sleep(0.05)
        return {"seconds": time.perf_counter() - left}


if __name__ == "__main__":
    run_measures(__doc__, [keyed_posts, first_delivery, quarantine, departed_clients])
