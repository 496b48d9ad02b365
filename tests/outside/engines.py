"""A Trino cluster over MinIO, Spark over the published tree, and DuckDB's Delta reader, against `runlog sql`. Run `.ci/engines`."""

import os
import socket
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
import trino
from connected import check_every_table, fill, in_a_process, statements
from harness import eventually, on_s3
from pyspark.sql import SparkSession

# Each is valid in all the dialects, and returns only text, whole numbers and booleans.
QUERIES = [
    "SELECT source, event_type, severity, count(*), sum(row_count), count(DISTINCT run_id), max(attributes) "
    "FROM audit_logs.observability_events GROUP BY 1, 2, 3",
    "SELECT year(event_date), month(event_date), day(event_date), count(*), min(hour(occurred_at)) FROM audit_logs.observability_events GROUP BY 1, 2, 3",
    "SELECT event_type, error_message FROM audit_logs.observability_events WHERE run_id = 'payments-7'",
    "SELECT count(*) FROM audit_logs.observability_events WHERE occurred_at < TIMESTAMP '2026-03-02 00:01:30'",
    "SELECT resource_id, run_id, source, status, duration_ms, row_count, rejected_rows, error_message FROM audit_logs.runs",
    "SELECT run_id, attempt, retried, blocked, parent_run_id, url, year(run_date), day(run_date), minute(ended_at) FROM audit_logs.runs",
    "SELECT count(*) FROM audit_logs.runs WHERE run_date IS NULL",
    "SELECT resource_id, resource_name, health, last_status, failure_streak, running, paused, stale, last_error FROM audit_logs.resource_health",
    "SELECT connector_name, sum(incremental_rows) FROM fivetran_log.incremental_mar WHERE connector_name <> 'orders' GROUP BY 1",
]


def as_ours(sql):
    for part in ("year", "month", "day", "hour", "minute"):
        sql = sql.replace(f"{part}(", f"date_part('{part}', ")
    return sql


def check(runlog, ask, *arguments, **options):
    fill(runlog)
    for statement in statements(runlog, *arguments):
        ask(statement)
    check_every_table(runlog, ask, **options)
    for sql in QUERIES:
        expected = sorted((tuple(row.values()) for row in runlog.sql(as_ours(sql))), key=repr)
        assert expected and sorted(map(tuple, ask(sql)), key=repr) == expected, sql


@pytest.mark.parametrize("is_on_s3", [False, True])
def test_duckdbs_delta_reader_agrees(runlog, is_on_s3):
    # DuckDB checks its own signature on each extension that it loads.
    program = """
import duckdb, pathlib, sysconfig
database = duckdb.connect(config={"autoinstall_known_extensions": False})
for name in ("httpfs", "aws", "delta"):
    database.load_extension(str(next(pathlib.Path(sysconfig.get_path("purelib")).rglob(f"{name}.duckdb_extension"))))
def ask(sql):
    return database.execute(sql).fetchall()
"""
    runlog = on_s3(runlog) if is_on_s3 else runlog
    check(runlog, in_a_process(runlog, os.environ["RUNLOG_TEST_DUCKDB"], program), "duckdb")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start_trino_node(runlog, name, port, coordinator):
    home, folder = Path(os.environ["RUNLOG_TEST_TRINO"]), runlog.folder / name
    (folder / "etc/catalog").mkdir(parents=True)
    (folder / "plugin").mkdir()
    (folder / "plugin/delta-lake").symlink_to(home / "opt/trino-server/plugin/delta-lake")
    role = "coordinator=true\nnode-scheduler.include-coordinator=false" if port == coordinator else "coordinator=false"
    (folder / "etc/config.properties").write_text(f"{role}\nhttp-server.http.port={port}\ndiscovery.uri=http://127.0.0.1:{coordinator}\n")
    (folder / "etc/catalog/runlog.properties").write_text(f"""connector.name=delta_lake
delta.register-table-procedure.enabled=true
hive.metastore=file
hive.metastore.catalog.dir=file://{runlog.folder}/metastore
hive.s3.endpoint={runlog.s3["AWS_ENDPOINT_URL"]}
hive.s3.aws-access-key=runlog
hive.s3.aws-secret-key=runlog-test
hive.s3.region=us-east-1
hive.s3.path-style-access=true
""")
    node = {"node.id": name, "node.environment": "test", "node.bind-ip": "127.0.0.1", "node.internal-address": "127.0.0.1", "config": "etc/config.properties"}
    options = [
        "-Xmx2G",
        "-XX:TieredStopAtLevel=1",
        "-Djdk.attach.allowAttachSelf=true",
        "-Duser.timezone=UTC",
        *(f"-D{key}={value}" for key, value in node.items()),
    ]
    command = [home / "bin/java", "-cp", home / "opt/trino-server/lib/*", *options, "io.trino.server.TrinoServer"]
    with (folder / "log").open("w") as log:
        runlog.processes.append(subprocess.Popen(command, cwd=folder, env=runlog.env, stdout=log, stderr=log))


def test_trino_agrees(runlog):
    on_s3(runlog)
    coordinator = free_port()
    start_trino_node(runlog, "coordinator", coordinator, coordinator)
    start_trino_node(runlog, "worker", free_port(), coordinator)

    def ask(sql):
        return trino.dbapi.connect("127.0.0.1", coordinator, "test", catalog="runlog", timezone="UTC", max_attempts=1).cursor().execute(sql).fetchall()

    def both_are_up():
        if any(process.poll() is not None for process in runlog.processes):
            pytest.fail((runlog.folder / "coordinator/log").read_text()[-3000:])
        try:
            return ask("SELECT count(*) FROM system.runtime.nodes WHERE state = 'active'") == [[2]]
        except (trino.exceptions.Error, OSError):
            return False

    eventually(both_are_up, 300)
    check(runlog, ask, "trino", is_to_the_millisecond=True)


def test_spark_agrees(runlog, monkeypatch):
    for name, value in {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_SCALA_VERSION": "2.13", "PYSPARK_PYTHON": sys.executable}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(runlog.folder)
    settings = {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": "4", "spark.driver.host": "127.0.0.1"}
    with SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate() as spark:
        check(runlog, lambda sql: spark.sql(sql).collect(), "spark", "--files")


def test_sparks_exports_load_whole(runlog, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.chdir(runlog.folder)
    texts = ['{"status":"FAILURE","path":"C:\\\\a"}', 'ends in a quote"', "a, b\nc", "back\\slash", "注文", None]
    rows = [(datetime(2026, 3, 1, 9, tzinfo=UTC), "run.completed", str(n), ["a/b", "c"][n % 2], text) for n, text in enumerate(texts)]
    with SparkSession.builder.master("local[1]").config(map={"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"}).getOrCreate() as spark:
        spark.createDataFrame(rows, "occurred_at timestamp, event_type string, run_id string, resource_id string, message string").createTempView("rows")
        for kind in ("csv", "json", "parquet"):
            spark.table("rows").write.partitionBy("event_type", "resource_id").option("header", True).format(kind).save(f"{runlog.folder}/{kind}")
            runlog.store = f"{runlog.folder}/{kind}-store"
            runlog("append", kind)
            stored = runlog.sql("SELECT occurred_at, event_type, run_id, resource_id, message FROM observability_events ORDER BY run_id")
            assert [tuple(event.values()) for event in stored] == [("2026-03-01T09:00:00Z", *row[1:]) for row in rows], kind
