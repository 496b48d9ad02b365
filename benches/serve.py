#!/usr/bin/env python3
"""Load `runlog serve` on loopback with 64 clients, and check that it stored what it acknowledged.

Usage: serve.py EVENTS.jsonl --runlog PATH [--batch 1000] [--seconds 60]
"""

import argparse
import http.client
import itertools
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

CLIENTS = 64
NO_TIMERS = "[serve]\nmonitor_every = '0s'\ndeliver_every = '0s'\nmaintain_every = '0s'\n"


@contextmanager
def serving(runlog: list[str]) -> Iterator[tuple[int, str]]:
    """A server's process id and address, given the command up to `serve`."""
    with subprocess.Popen([*runlog, "serve", "--http", "127.0.0.1:0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            yield server.pid, server.stderr.readline().split("//")[1].strip()
        finally:
            server.terminate()


def mebibytes(pid: int, field: str) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) // 1024


def client(address: str, bodies: list[bytes], first: int, deadline: float) -> list[float]:
    """Posts until the deadline, and returns each request's seconds."""
    connection, latencies = http.client.HTTPConnection(address), []
    for body in itertools.islice(itertools.cycle(bodies), first, None, CLIENTS):
        start = time.perf_counter()
        if start > deadline:
            break
        connection.request("POST", "/v1/events", body)
        response = connection.getresponse()
        if response.read() and response.status != 200:
            raise SystemExit(f"the server answered {response.status}")
        latencies.append(time.perf_counter() - start)
    return latencies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("events", type=Path)
    parser.add_argument("--runlog", required=True)
    parser.add_argument("--batch", type=int, default=1000, help="events in each request")
    parser.add_argument("--seconds", type=int, default=60)
    args = parser.parse_args()
    with args.events.open("rb") as lines:
        batches = zip(*[lines] * args.batch, strict=False)
        bodies = [b"".join(batch) for batch in itertools.islice(batches, 10_000)]

    with tempfile.TemporaryDirectory() as store, ThreadPoolExecutor(CLIENTS) as pool:
        runlog = [args.runlog, "--store", store]
        with serving(runlog) as (pid, address):
            start = time.perf_counter()
            clients = [pool.submit(client, address, bodies, first, start + args.seconds) for first in range(CLIENTS)]
            resident = []
            for _ in range(6):
                time.sleep(args.seconds / 6)
                resident.append(mebibytes(pid, "VmRSS"))
            latencies = [seconds for done in clients for seconds in done.result()]
            elapsed, peak = time.perf_counter() - start, mebibytes(pid, "VmHWM")
        count = [*runlog, "sql", "--output", "jsonl", "SELECT count(*) AS n FROM observability_events WHERE triggered_by IS NULL"]
        stored = json.loads(subprocess.check_output(count))["n"]
    if stored != len(latencies) * args.batch:
        raise SystemExit(f"acknowledged {len(latencies) * args.batch} events, and stored {stored}")
    p99 = statistics.quantiles(latencies, n=100)[98]
    print(json.dumps({"events_per_second": round(stored / elapsed), "p99_ms": round(p99 * 1e3), "peak_MiB": peak, "MiB_over_time": resident}))


if __name__ == "__main__":
    main()
