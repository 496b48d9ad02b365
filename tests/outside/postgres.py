"""A real PostgreSQL with the same rows as a store, to judge runlog's answers."""

import contextlib
import io
import json
import os
import random
import re
import shutil
import socket
import subprocess
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg
import pyarrow.parquet
import pytest
from harness import EVENTS

TYPES = {"string": "text", "int64": "bigint", "bool": "boolean", "date32[day]": "date", "timestamp[us, tz=UTC]": "timestamptz"}
COPIED = [EVENTS, "runs", "daily_activity"]


def queries(name):
    text = (Path(__file__).parent / "queries" / name).read_text()
    return [query for part in re.sub(r"(?m)^--.*\n", "", text).split(";\n") if (query := part.strip())]


def history():
    """Runs on both sides of the nights on which the clocks change in New York and in Europe, with awkward text and gaps."""
    rng, lines = random.Random(1), []
    names = ["Orders", "users", "Zahlungsläufe", "注文", 'a,b "c"', "tab\there\\", "", None]
    starts = [datetime(2025, month, day, tzinfo=UTC) for month, day in [(1, 30), (3, 8), (3, 29), (11, 1), (12, 30)]]
    for number in range(240):
        start = rng.choice(starts) + timedelta(seconds=rng.randrange(3 * 86400), microseconds=rng.choice([0, 500_000, rng.randrange(10**6)]))
        resource = rng.randrange(len(names))
        common = {"resource_type": ["sync", "model"][resource % 2], "resource_id": f"job_{resource}", "resource_name": names[resource]}
        common |= {"run_id": f"r{number:03}", "destination_id": rng.choice(["acme", "zenith", None])}
        details = {"region": rng.choice(["eu", "us", None]), "n": rng.randrange(20), "tags": ["a", "b", 3][: rng.randrange(4)], "deep": {"k": [number, 1.5]}}
        lines.append(common | {"occurred_at": start.isoformat(), "event_type": "run.started", "attributes": details})
        outcome = rng.choice(["completed"] * 5 + ["failed", "failed", "cancelled", None])
        end = start + timedelta(seconds=rng.choice([rng.randrange(600), rng.randrange(200_000)]))
        metrics = {"rows": rng.choice([0, rng.randrange(1000), rng.randrange(10**7)])} if rng.random() < 0.8 else None
        error = f"Timeout after {number} s\non host db-{number % 3}" if outcome == "failed" else None
        if outcome:
            lines.append(common | {"occurred_at": end.isoformat(), "event_type": f"run.{outcome}", "metrics": metrics, "error_message": error})
    return "".join(json.dumps(line) + "\n" for line in lines)


@contextlib.contextmanager
def postgresql():
    """The port of a new server, on loopback."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or pytest.skip("Debian's postgresql is not installed")
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
        free.close()
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            subprocess.run([programs.with_name(program), "-D", f"{folder}/data", *arguments], user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--no-sync", "--auth=trust", "--username=anyone", "--locale=C", "--lc-ctype=C.UTF-8", "--encoding=UTF8")
        run("pg_ctl", "start", "--wait", "-o", f"-p {port} -h 127.0.0.1 -k {folder} -F -c TimeZone=UTC -c search_path=audit_logs")
        try:
            with psycopg.connect(host="127.0.0.1", port=port, user="anyone", dbname="postgres", autocommit=True) as database:
                database.execute("CREATE DATABASE runlog")
            yield port
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


def copy_tables(runlog, database):
    """The rows go by way of the command line, so that nothing of the port is trusted."""
    database.execute("CREATE SCHEMA audit_logs")
    for name in COPIED:
        parquet = subprocess.check_output(runlog.command("sql", "--output", "parquet", f"SELECT * FROM {name}"), env=runlog.env)
        table = pyarrow.parquet.read_table(io.BytesIO(parquet))
        database.execute(f"CREATE TABLE {name} ({', '.join(f'{field.name} {TYPES[str(field.type)]}' for field in table.schema)})")
        with database.cursor().copy(f"COPY {name} FROM STDIN") as copy:
            for row in table.to_pylist():
                copy.write_row(list(row.values()))
