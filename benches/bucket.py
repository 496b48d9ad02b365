#!/usr/bin/env python3
"""Count and time everyday commands on a distant bucket that holds a long, maintained history.

Usage: bucket.py EVENTS.jsonl --runlog PATH --endpoint http://127.0.0.1:9000 [--bucket runlog] [--delay 0.05] [--runs 3]
EVENTS is the output of `events.py 200000 --days 400`. The endpoint is an S3 server, such as MinIO, whose keys are in
AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. A proxy in front of it delays and counts the requests. The store is left there.

The last line is the figures as JSON.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from proxy import Proxy

PAUSED = 75
JOBS = 20
COMMANDS = {
    "status": (["status"], 0),
    "pause_check": (["run", "--resource", "job/paused", "--", "true"], PAUSED),
    "group_by": (["sql", "SELECT event_type, count(*), sum(row_count) FROM observability_events GROUP BY 1"], 0),
    "logs": (["logs"], 0),
}
ENVIRONMENT = {"AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}


def wrapped(job: int) -> list[str]:
    return ["run", "--resource", f"job/{job}", "--", "true"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("events", type=Path)
    parser.add_argument("--runlog", required=True)
    parser.add_argument("--endpoint", required=True)
    parser.add_argument("--bucket", default="runlog")
    parser.add_argument("--delay", type=float, default=0.05)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    store = f"s3://{args.bucket}/{uuid.uuid4()}"
    spools = tempfile.TemporaryDirectory()

    def run(endpoint: str, arguments: list[str], expected: int = 0, machine: int = 0) -> float:
        start = time.perf_counter()
        environment = os.environ | ENVIRONMENT | {"AWS_ENDPOINT_URL": endpoint, "RUNLOG_SPOOL": f"{spools.name}/{machine}"}
        done = subprocess.run([args.runlog, "--store", store, *arguments], env=environment, capture_output=True, text=True)
        if done.returncode != expected:
            raise SystemExit(f"{arguments} exited with {done.returncode}: {done.stderr}")
        return time.perf_counter() - start

    for arguments in (["append", str(args.events)], ["emit", "run.completed", "--resource", "job/paused"], ["pause", "job/paused"], ["maintain"]):
        run(args.endpoint, arguments)
    figures: dict[str, float] = {}
    with Proxy(args.endpoint).running() as proxy:
        proxy.delay = args.delay
        for name, (arguments, expected) in COMMANDS.items():
            proxy.reset()
            figures[f"{name}_seconds"] = round(statistics.median(run(proxy.url, arguments, expected) for _ in range(args.runs)), 2)
            figures[f"{name}_requests"] = len(proxy.requests) / args.runs
        # Jobs on one machine share a spool, and so their commits.
        for name, machines in {"jobs_on_one_machine": [0] * JOBS, "jobs_apart": list(range(JOBS))}.items():
            proxy.reset()
            with ThreadPoolExecutor(JOBS) as pool:
                seconds = list(pool.map(lambda job, machine: run(proxy.url, wrapped(job), machine=machine), range(JOBS), machines))
            figures |= {f"{name}_seconds": round(statistics.median(seconds), 2), f"{name}_requests": len(proxy.requests) / JOBS}
    with spools, socket.create_server(("127.0.0.1", 0)) as silent:
        figures["silent_store_seconds"] = round(run(f"http://127.0.0.1:{silent.getsockname()[1]}", wrapped(0)), 2)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
