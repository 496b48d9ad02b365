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
import statistics
import subprocess
import time
import uuid
from pathlib import Path

from proxy import Proxy

PAUSED = 75
COMMANDS = {
    "status": (["status"], 0),
    "pause_check": (["run", "--resource", "job/paused", "--", "true"], PAUSED),
    "group_by": (["sql", "SELECT event_type, count(*), sum(row_count) FROM observability_events GROUP BY 1"], 0),
    "logs": (["logs"], 0),
}
ENVIRONMENT = {"AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}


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

    def run(endpoint: str, arguments: list[str], expected: int = 0) -> float:
        start = time.perf_counter()
        environment = os.environ | ENVIRONMENT | {"AWS_ENDPOINT_URL": endpoint}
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
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
