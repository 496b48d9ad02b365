"""One tenant does its worst to a server with 2 GB of memory and 256 descriptors, while another goes on working."""

import contextlib
import gzip
import json
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import psycopg
import pytest
import requests
from capped import Server
from harness import EVENTS, connect, eventually, lines, metric, post
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

CROSS_JOIN = f"SELECT count(*) FROM {EVENTS} a, {EVENTS} b WHERE a.row_count + b.row_count = -1"


@pytest.fixture
def server(runlog):
    started = Server(runlog, "serve.query_timeout = '1h'")
    yield started
    started.assert_survived()


def head(route, length, header="Authorization: Bearer rogue-secret"):
    return f"POST {route} HTTP/1.1\r\nHost: localhost\r\n{header}\r\nContent-Length: {length}\r\n\r\n".encode()


def test_small_requests_that_stand_for_gigabytes_are_refused(server):
    resource = {"attributes": [{"key": "k", "value": {"stringValue": "x" * 2**20}}]}
    otlp = {"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": [{"timeUnixNano": "1772539200000000000"}] * 5000}]}]}
    dbt = {"metadata": {"generated_at": "2026-03-01T00:00:00Z", "env": "x" * 2**20}, "results": [{"unique_id": "model.a.b", "status": "success"}] * 5000}
    empty = ExportLogsServiceRequest()
    empty.resource_logs.add()
    every_day = "\n".join(json.dumps({"occurred_at": str(date(1950, 1, 1) + timedelta(n)), "event_type": "x"}) for n in range(9999))
    bodies = [
        ("/v1/logs", json.dumps(otlp).encode(), "application/json"),
        ("/v1/events", json.dumps(dbt).encode(), "application/json"),
        ("/v1/logs", empty.SerializeToString() * 10_000_000, "application/x-protobuf"),
        ("/v1/events?on_error=quarantine", b"{}\n" * 4_000_000, "application/json"),
        ("/v1/events", every_day.encode(), "application/json"),
    ]
    with server.beside_steady():
        for route, body, kind in bodies:
            answer = post(server.url + route, gzip.compress(body), "rogue", Content_Type=kind)
            assert answer.status_code == 413, (route, answer.text)


def test_sql_that_is_too_large_to_plan_or_to_hold_is_refused(server):
    doubled = "WITH c0 AS (SELECT 1)" + "".join(f", c{n + 1} AS (SELECT * FROM c{n} UNION ALL SELECT * FROM c{n})" for n in range(24))
    with server.beside_steady(), connect(server.port, "rogue", autocommit=True) as database:
        for sql in (
            f"{doubled} SELECT count(*) FROM c24",
            "SELECT repeat('x', 2000000000)",
            "SELECT " + ", ".join(f"repeat('x', 60000000) AS c{n}" for n in range(100)),
        ):
            assert post(f"{server.url}/v1/sql", sql, "rogue").status_code == 422
            with pytest.raises(psycopg.Error, match="too large|would make more than"):
                database.execute(sql)
    eventually(server.is_idle)


def test_many_statements_in_one_message_do_not_wait_for_each_other(server):
    with connect(server.port, "rogue", autocommit=True) as database:
        results = database.execute("SELECT value FROM range(40000);" * 6)
        assert [len(result.fetchall()) for result in results.results()] == [40000] * 6


def test_endless_joins_leave_room_for_others_and_stop_when_their_clients_leave(runlog, server):
    runlog("append", "--destination", "rogue", input=lines(range(3), metrics={"rows": 1}) * 60_000)
    with contextlib.ExitStack() as clients:
        for _ in range(10):
            server.send(clients, head("/v1/sql", len(CROSS_JOIN)) + CROSS_JOIN.encode())
        eventually(lambda: server.running_queries() >= 4)
        server.steady_round()
        assert not server.is_idle()
    eventually(server.is_idle, seconds=20)


@pytest.mark.parametrize("header", ["Authorization: Bearer rogue-secret", "X-Fivetran-Signature-256: 00"])
def test_stalled_uploads_use_up_only_their_senders_share(server, header):
    length = 2**20 if "Fivetran" in header else 4 * 2**20
    with contextlib.ExitStack() as clients:
        for _ in range(46):
            server.send(clients, head("/v1/events", length, header) + b" " * (length - 1))
        server.steady_round()
    eventually(lambda: post(f"{server.url}/v1/events", lines([1]), "rogue").ok)


def test_300_silent_sockets_lock_nobody_out_and_are_closed(server):
    with contextlib.ExitStack() as clients:
        last = []
        for port, half_sent in [(None, b"POST /v1/events HTTP/1.1\r\nHo"), (server.port, b"\0\0")]:
            sockets = [server.send(clients, half_sent * (n % 2), port) for n in range(300)]
            last += sockets[-2:]
        server.steady_round()
        assert [connection.recv(1) for connection in last] == [b""] * 4


def test_a_timer_that_finds_a_file_missing_says_so_and_counts_it(runlog):
    for _ in range(2):
        runlog("append", input=lines([1], occurred_at=datetime.now(UTC).isoformat()))
    next(Path(runlog.store).glob(f"delta/{EVENTS}/event_date=*/*.parquet")).unlink()
    runlog.configure("serve.maintain_every = '100ms'")
    process, url, _ = runlog.serve()
    eventually(lambda: metric(url, "timer_failures") > 0)
    assert "maintain: " in process.stderr.readline()
    assert requests.get(f"{url}/healthz").ok
