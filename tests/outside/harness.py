"""Runs runlog, and reads its stores without it."""

import contextlib
import io
import json
import os
import subprocess
import time
import uuid
from pathlib import Path

import boto3
import duckdb
import psycopg
import pyarrow.parquet
import pytest
import requests
from deltalake import DeltaTable

PROJECT = Path(__file__).parents[2]
SAMPLES = PROJECT / "sample_data"
EVENTS = "observability_events"


class Runlog:
    def __init__(self, folder, store):
        self.folder, self.store, self.processes = folder, store, []
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "AZURE_", "GOOGLE_", "RUNLOG_"))}
        self.env = inherited | {"HOME": str(folder), "RUNLOG_SPOOL": str(folder / "spool"), "AWS_EC2_METADATA_DISABLED": "true"}
        self.s3 = {}

    def command(self, *arguments):
        return [os.environ["RUNLOG"], "--store", self.store, *map(str, arguments)]

    def __call__(self, *arguments, input="", check=True):
        done = subprocess.run(self.command(*arguments), input=input, capture_output=True, text=True, cwd=self.folder, env=self.env, timeout=600)
        assert not check or done.returncode == 0, done.stderr
        return done

    def start(self, *arguments, under=(), **options):
        options = {"stderr": subprocess.PIPE, "text": True} | options
        self.processes.append(subprocess.Popen([*under, *self.command(*arguments)], cwd=self.folder, env=self.env, **options))
        return self.processes[-1]

    def stop_all(self):
        for process in self.processes:
            process.kill()
            process.wait()

    def configure(self, settings, tokens=()):
        """A token is its name, what it can do and its destinations. Its secret is NAME-secret."""
        for name, can, destinations in tokens:
            settings += f"\n[[token]]\nname = '{name}'\nsecret_env = '{name.upper()}'\ncan = {can}\ndestinations = {destinations}"
            self.env[name.upper()] = f"{name}-secret"
        (self.folder / "runlog.toml").write_text(settings)

    def sql(self, query):
        return [json.loads(line) for line in self("sql", "--output", "jsonl", query).stdout.split("\n") if line]

    def numbers(self):
        return sorted(int(row["run_id"]) for row in self.sql(f"SELECT run_id FROM {EVENTS} WHERE run_id IS NOT NULL"))

    def assert_all_read(self, expected):
        assert self.numbers() == expected, "runlog"
        assert by_delta(self.store, self.s3) == expected, "a Delta reader"
        assert by_glob(self.store, self.s3) == expected, "a glob"

    def serve(self, *arguments, under=()):
        """The process, its HTTP URL and its PostgreSQL port."""
        server = self.start("serve", "--http", "127.0.0.1:0", "--postgres", "127.0.0.1:0", *arguments, under=under)
        http, postgres = server.stderr.readline(), server.stderr.readline()
        assert http.startswith("listening on"), http
        return server, http.split()[-1], int(postgres.split(":")[-1].split("/")[0])


def service(name):
    return os.environ.get(f"RUNLOG_TEST_{name}") or pytest.skip(f"RUNLOG_TEST_{name} is not set")


def on_s3(runlog):
    endpoint = service("S3")
    runlog.store = f"s3://runlog/{uuid.uuid4()}"
    runlog.s3 = {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": "runlog", "AWS_SECRET_ACCESS_KEY": "runlog-test", "AWS_REGION": "us-east-1"}
    runlog.env |= runlog.s3
    return runlog


def outside_data(name):
    return Path(os.environ.get("RUNLOG_TEST_DATA") or pytest.skip("RUNLOG_TEST_DATA is not set")) / name


def numbers_in(table):
    return sorted(int(value) for value in table["run_id"].to_pylist() if value is not None)


def by_delta(store, s3=None):
    options = s3 | {"AWS_ALLOW_HTTP": "true"} if s3 else None
    return numbers_in(DeltaTable(f"{store}/delta/{EVENTS}", storage_options=options).to_pyarrow_table(columns=["run_id"]))


def by_glob(store, s3=None, database=duckdb):
    if not s3:
        return sorted(n for (n,) in database.execute(f"SELECT run_id::BIGINT FROM '{store}/parquet/{EVENTS}/*/*.parquet' WHERE run_id IS NOT NULL").fetchall())
    # DuckDB would have to download an extension to reach S3.
    client = boto3.client("s3", "us-east-1", endpoint_url=s3["AWS_ENDPOINT_URL"], aws_access_key_id="runlog", aws_secret_access_key="runlog-test")
    pages = client.get_paginator("list_objects_v2").paginate(Bucket="runlog", Prefix=f"{store.split('/', 3)[3]}/parquet/{EVENTS}/")
    files = [client.get_object(Bucket="runlog", Key=item["Key"])["Body"].read() for page in pages for item in page["Contents"]]
    return sorted(number for file in files for number in numbers_in(pyarrow.parquet.read_table(io.BytesIO(file))))


def lines(numbers, **fields):
    """Events that are told apart by their run ids."""
    return "".join(json.dumps({"occurred_at": f"2026-03-0{1 + n % 3}T12:00:00Z", "event_type": "test", "run_id": n} | fields) + "\n" for n in numbers)


def post(url, body, token=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()} | ({"Authorization": f"Bearer {token}-secret"} if token else {})
    return requests.post(url, body, headers=headers, timeout=120)


def connect(port, user="anyone", **options):
    return psycopg.connect(**{"host": "127.0.0.1", "port": port, "dbname": "runlog", "user": user, "password": f"{user}-secret"} | options)


def metric(url, name, token=None):
    headers = {"Authorization": f"Bearer {token}-secret"} if token else {}
    return int(requests.get(f"{url}/metrics", headers=headers).text.split(f"\nrunlog_{name}_total ")[1].split()[0])


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(AssertionError):
            if condition():
                return
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)


def peak_so_far(pid):
    """Resident bytes, or zero once the process has ended."""
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return 0


def peak_memory(runlog, *arguments, **options):
    """The exit code, standard error and peak resident bytes of one command."""
    process = runlog.start(*arguments, **options)
    errors, peak = process.stderr, 0
    # The peak that wait() reports would count this process's own memory at the fork.
    while process.poll() is None:
        peak = peak_so_far(process.pid) or peak
        time.sleep(0.005)
    return process.returncode, errors.read(), peak
