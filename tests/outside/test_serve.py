"""The server, with the clients that people use."""

import gzip
import hashlib
import hmac
import itertools
import json
import socket
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import psycopg
import pyarrow
import pytest
import requests
from harness import EVENTS, SAMPLES, connect, eventually, lines, metric, post

ENDLESS = "SELECT count(*) FROM generate_series(1, 1000000000000) WHERE value % 7 = 9"
TOKENS = [("admin", ["admin"], []), ("acme", ["read", "append"], ["acme"]), ("zenith", ["append"], ["zenith"])]


def test_every_source_is_taken_and_a_bad_request_fails_alone(runlog):
    runlog.configure("serve.max_body = '1MiB'")
    _, url, _ = runlog.serve()
    bodies = [gzip.compress(path.read_bytes()) for path in SAMPLES.glob("*.json*")] + [lines([1]) + "{broken"]
    with ThreadPoolExecutor(8) as pool:
        *good, bad = pool.map(lambda body: post(f"{url}/v1/events", body), bodies)
    assert (bad.status_code, bad.json()["error"][:7]) == (400, "body:2:")
    assert sum(answer.json()["events"] for answer in good) == 24
    assert [post(f"{url}/v1/events", body).status_code for body in (b" " * (1 << 20) + b" ", gzip.compress(b" " * (2 << 20)))] == [413, 413]

    sql = f"SELECT count(*) AS n FROM {EVENTS}"
    assert post(f"{url}/v1/sql", sql).json() == {"n": 24}
    assert post(f"{url}/v1/sql", sql, Accept="text/csv").text == "n\n24\n"
    assert pyarrow.ipc.open_stream(post(f"{url}/v1/sql", sql, Accept="application/vnd.apache.arrow.stream").content).read_all().to_pylist() == [{"n": 24}]
    assert post(f"{url}/v1/sql", "SELECT " + "1 + " * 900 + "1 AS n").json() == {"n": 901}
    assert [post(f"{url}/v1/sql", "SELECT " + "1 + " * terms + "1").status_code for terms in (9_000, 90_000)] == [422, 422]


def test_an_overloaded_server_answers_429(runlog):
    runlog.configure("memory = '1MiB'\nserve.max_body = '1MiB'")
    _, url, _ = runlog.serve()

    def is_refused_beside_a_stalled_upload():
        with socket.create_connection(("127.0.0.1", int(url.split(":")[-1]))) as slow:
            slow.sendall(b"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1048576\r\n\r\n" + b" " * 1_040_000)
            # If this request overtakes the upload, it is the upload that is refused.
            time.sleep(0.2)
            return post(f"{url}/v1/events", "").headers.get("Retry-After") == "1"

    eventually(is_refused_beside_a_stalled_upload)
    eventually(lambda: post(f"{url}/v1/events", lines([1])).ok)
    assert metric(url, "http_overloads") > 0


def test_the_openlineage_client_and_the_opentelemetry_exporter_work(runlog):
    from openlineage.client import OpenLineageClient
    from openlineage.client.event_v2 import Job, Run, RunEvent, RunState
    from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
    from opentelemetry.logs import SeverityNumber
    from opentelemetry.sdk.logs import LoggerProvider
    from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor

    runlog.configure("", TOKENS)
    _, url, _ = runlog.serve()
    client = OpenLineageClient(config={"transport": {"type": "http", "url": url, "compression": "gzip", "auth": {"type": "api_key", "apiKey": "acme-secret"}}})
    run = Run(str(uuid.uuid4()))
    for state in (RunState.START, RunState.COMPLETE):
        client.emit(RunEvent(eventType=state, eventTime=datetime.now(UTC).isoformat(), run=run, job=Job("airflow", "nightly"), producer="https://example.com"))
    assert runlog.sql("SELECT destination_id, resource_id, status FROM runs") == [
        {"destination_id": "acme", "resource_id": "airflow/nightly", "status": "completed"}
    ]

    provider = LoggerProvider()
    provider.add_log_record_processor(SimpleLogRecordProcessor(OTLPLogExporter(f"{url}/v1/logs", headers={"Authorization": "Bearer acme-secret"})))
    provider.get_logger("test").emit(body="disk full", severity_number=SeverityNumber.ERROR, attributes={"free": 2**53 + 1})
    provider.shutdown()
    assert post(f"{url}/v1/logs", (SAMPLES / "otlp_logs.json").read_bytes(), "acme", Content_Type="application/json").json() == {}
    logs = runlog.sql(f"SELECT severity, attributes->>'free' AS free FROM {EVENTS} WHERE message = 'disk full'")
    assert logs == [{"severity": "critical", "free": str(2**53 + 1)}]


def test_queries_stop_at_the_limit_or_when_their_client_leaves_and_ingest_goes_on(runlog):
    runlog.configure("serve.query_timeout = '1s'")
    _, url, _ = runlog.serve()
    assert "time limit" in post(f"{url}/v1/sql", ENDLESS).json()["error"]
    runlog.configure("serve.query_timeout = '1h'")
    _, url, port = runlog.serve()
    leavers = [
        subprocess.Popen(["curl", "--silent", "--data-binary", ENDLESS, f"{url}/v1/sql"]),
        subprocess.Popen(["psql", "-X", "-h", "127.0.0.1", "-p", str(port), "runlog", "-c", ENDLESS]),
    ]
    runlog.processes += leavers
    eventually(lambda: metric(url, "queries") == 2)
    assert post(f"{url}/v1/events", lines([1])).ok and metric(url, "queries_ended") == 0
    for leaver in leavers:
        leaver.kill()
    eventually(lambda: metric(url, "queries_ended") == 2)

    with connect(port, autocommit=True) as database, pytest.raises(psycopg.errors.QueryCanceled):
        threading.Thread(target=lambda: eventually(lambda: metric(url, "queries") == 3) or database.cancel_safe()).start()
        database.execute(ENDLESS)


def test_killing_the_server_under_load_loses_and_doubles_nothing(runlog):
    server, url, _ = runlog.serve()
    target, batches, acknowledged, stop = [url], itertools.count(), [], threading.Event()

    def client():
        while not stop.is_set():
            batch = next(batches)
            while True:
                try:
                    assert post(f"{target[0]}/v1/events", lines([2 * batch, 2 * batch + 1]), Idempotency_Key=str(batch)).ok
                    break
                except requests.RequestException:
                    threading.Event().wait(0.05)
            acknowledged.extend([2 * batch, 2 * batch + 1])

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(client) for _ in range(8)]
        try:
            for turn in range(1, 7):
                goal = len(acknowledged) + 40
                eventually(lambda goal=goal: len(acknowledged) > goal)
                assert metric(target[0], "commits") < metric(target[0], "events") / 2, "requests share commits"
                server.terminate() if turn == 1 else server.kill()
                assert server.wait() == (0 if turn == 1 else -9)
                assert set(acknowledged.copy()) <= set(runlog.numbers())
                server, target[0], _ = runlog.serve()
        finally:
            stop.set()
        [done.result() for done in clients]
    runlog.assert_all_read(sorted(acknowledged))


def test_without_tokens_only_loopback_is_served(runlog):
    assert "not a loopback address" in runlog("serve", "--http", "0.0.0.0:0", check=False).stderr
    _, url, _ = runlog.serve()
    statuses = [
        post(f"{url}/v1/sql", "SELECT 1", **headers).status_code for headers in ({"Origin": url}, {"Origin": "https://example.com"}, {"Host": "example.com"})
    ]
    assert statuses == [200, 403, 403]


def test_a_tenant_can_neither_see_nor_touch_anothers_rows(runlog):
    runlog.configure("", TOKENS)
    _, url, port = runlog.serve()
    routes = {"/v1/events": "runlog.jsonl", "/api/v1/lineage": "openlineage.jsonl", "/v1/logs": "otlp_logs.json"}
    assert [post(url + route, "").status_code for route in [*routes, "/v1/sql"]] == [401] * 4
    assert [requests.get(url + route).status_code for route in ("/healthz", "/", "/static/app.js", "/metrics")] == [200, 200, 200, 401]
    assert requests.get(f"{url}/metrics", headers={"Authorization": "Bearer acme-secret"}).status_code == 403
    assert post(f"{url}/v1/sql", "SELECT 1", "zenith").status_code == 403

    # The same batch ids and event ids from both: neither may suppress the other's.
    for tenant, (route, sample) in itertools.product(["zenith", "acme"], routes.items()):
        body = lines([1], event_id="same") if route == "/v1/events" else (SAMPLES / sample).read_bytes()
        assert post(url + route, body, tenant, Idempotency_Key=route).ok
        assert post(f"{url}{route}?destination=other", body, tenant).status_code == 403
    assert post(f"{url}/v1/events", lines([2], destination_id="zenith"), "acme").status_code == 400
    webhook = (SAMPLES / "fivetran.jsonl").read_bytes()
    signature = hmac.new(b"zenith-secret", webhook, hashlib.sha256).hexdigest().upper()
    assert [post(f"{url}/v1/events", webhook, X_Fivetran_Signature_256=sent).status_code for sent in (signature, signature, "0" * 64)] == [200, 200, 401]
    runlog("append", "--destination", "zenith", SAMPLES / "bobsled.jsonl")
    row = {"id": "zenith", "destination_id": "zenith", "user_id": "zenith", "connector_id": "zenith", "measured_month": "2026-03", "amount": 1}
    for table in "account user account_membership destination connector destination_membership active_volume incremental_mar usage_cost credits_used".split():
        runlog("import", table, "-", input=json.dumps(row | {"measured_at": "2026-03-01", "measured_date": "2026-03-01"}))
    runlog("usage", "record", "--destination", "zenith", "--connector", "c", "--schema", "s", "--table", "t", input="key")

    counts = f"SELECT destination_id, count(*) FROM {EVENTS} GROUP BY 1 ORDER BY 1"
    with connect(port, "admin") as admin, connect(port, "acme", autocommit=True) as acme:
        assert admin.execute(counts).fetchall() == [("acme", 5), ("zenith", 16)]
        acme.execute("SET datafusion.catalog.default_catalog = 'other'; SET ROLE admin; SET SESSION AUTHORIZATION 'admin'")
        assert acme.execute(counts).fetchall() == [("acme", 5)]
        tables = admin.execute("SELECT table_schema || '.' || table_name FROM information_schema.tables WHERE table_schema <> 'pg_catalog'").fetchall()
        for (table,) in tables:
            over_http = post(f"{url}/v1/sql", f"SELECT * FROM {table}", "acme")
            assert over_http.ok and "zenith" not in over_http.text + str(acme.execute(f"SELECT * FROM {table}").fetchall()), table
        assert post(f"{url}/v1/sql", "EXPLAIN SELECT * FROM runs", "acme").status_code == 400
        with pytest.raises(psycopg.ProgrammingError, match="EXPLAIN"):
            acme.execute("EXPLAIN ANALYZE SELECT * FROM runs")
    for user, password in [("admin", "acme-secret"), ("nobody", "x")]:
        with pytest.raises(psycopg.OperationalError, match="uthentication"):
            connect(port, user, password=password)
    with connect(port, "zenith") as database, pytest.raises(psycopg.errors.InsufficientPrivilege):
        database.execute("SELECT 1")


def test_both_ports_speak_tls(runlog):
    key, certificate = runlog.folder / "key.pem", runlog.folder / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=runlog -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    runlog.configure(f"[serve]\ntls_certificate = '{certificate}'\ntls_key = '{key}'", TOKENS)
    _, url, port = runlog.serve()
    assert url.startswith("https") and requests.get(f"{url}/healthz", verify=certificate).ok
    with connect(port, "acme", sslmode="verify-full", sslrootcert=certificate) as database:
        assert database.execute("SELECT 1").fetchall() == [(1,)]
    with pytest.raises(psycopg.OperationalError, match="only TLS"):
        connect(port, "acme", sslmode="disable")


def test_the_timers_monitor_deliver_and_maintain(runlog):
    timers = "[serve]\nmonitor_every = '200ms'\ndeliver_every = '200ms'\nmaintain_every = '200ms'\n[maintain]\nkeep_replaced = '0s'\n"
    runlog.configure(f"{timers}[[sink]]\nname = 'copy'\nkind = 'store'\nurl = '{runlog.folder}/copy'")
    _, url, _ = runlog.serve()
    post(f"{url}/v1/events", lines([1], event_type="run.started", resource_type="job", resource_id="a"))
    runlog.store = f"{runlog.folder}/copy"
    eventually(lambda: {"run.zombie", "warehouse.objects_reaped"} <= {row["event_type"] for row in runlog.sql(f"SELECT event_type FROM {EVENTS}")})


def test_every_route_that_takes_events_takes_an_environment(runlog):
    _, url, _ = runlog.serve()
    lineage = '{"eventTime": "2026-03-01T00:00:00Z", "eventType": "START", "run": {"runId": "%s"}, "job": {"name": "a"}}'
    for route, body in {
        "v1/events": lines([1]),
        "v1/logs": (SAMPLES / "otlp_logs.json").read_bytes(),
        "api/v1/lineage": lineage % "alone",
        "api/v1/lineage/batch": f"[{lineage % 'batched'}]",
    }.items():
        assert post(f"{url}/{route}?environment=dev", body).ok
    assert post(f"{url}/v1/ping/job/a?environment=dev&period_start=2026-03-01", "").ok
    assert post(f"{url}/v1/ping/job/b?environment=&period_start=", "").ok
    assert post(f"{url}/v1/ping/job/c?period_start=soon", "").status_code == 400
    stored = "attributes->>'environment' AS environment, attributes->>'period_start' AS period"
    rows = runlog.sql(f"SELECT DISTINCT {stored} FROM {EVENTS} WHERE resource_id IS DISTINCT FROM 'b' AND event_type NOT LIKE 'warehouse.%'")
    assert {(row["environment"], row.get("period")) for row in rows} == {("dev", None), ("dev", "2026-03-01T00:00:00Z")}
    assert runlog.sql(f"SELECT attributes::TEXT AS text FROM {EVENTS} WHERE resource_id = 'b' AND attributes LIKE '%environment%'") == []
