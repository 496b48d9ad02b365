"""A real Airflow 3 scheduler, whose only link to runlog is the OpenLineage transport. `.ci/airflow` runs this."""

import json
import os
import signal
import socket
import sqlite3
import subprocess

import pytest
from harness import eventually, service

DAG = """
import datetime
from airflow.providers.common.compat.openlineage.facet import Dataset
from airflow.sdk import DAG, task

ORDERS, TOTALS = (Dataset("postgres://warehouse:5432", f"shop.public.{name}") for name in ["orders", "totals"])

with DAG("shop", schedule="@once", start_date=datetime.datetime(2026, 1, 1), default_args={"retry_delay": datetime.timedelta(seconds=1)}):

    @task(retries=2, outlets=[ORDERS])
    def load(ti=None):
        if ti.try_number == 1:
            raise ConnectionError("the source hung up")

    @task(retries=1, inlets=[ORDERS], outlets=[TOTALS])
    def total():
        raise ValueError("no such column: amount")

    @task
    def notify():
        pass

    load() >> total() >> notify()
"""


@pytest.fixture
def airflow(runlog):
    """Its database, once its three processes have started."""
    home, commands = runlog.folder / "airflow", service("AIRFLOW")
    (home / "dags").mkdir(parents=True)
    (home / "dags/shop.py").write_text(DAG)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {
        "CORE__LOAD_EXAMPLES": "false",
        "CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
        "CORE__PARALLELISM": "2",
        "CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{port}/execution/",
        "API__BASE_URL": f"http://127.0.0.1:{port}",
        "API__HOST": "127.0.0.1",
        "API__PORT": str(port),
        "API_AUTH__JWT_SECRET": "a secret for this test alone" * 3,
        "OPENLINEAGE__NAMESPACE": "etl",
        "OPENLINEAGE__TRANSPORT": json.dumps({"type": "runlog.openlineage.RunlogTransport", "store": runlog.store}),
    }
    env = runlog.env | {f"AIRFLOW__{name}": value for name, value in settings.items()}
    env |= {"AIRFLOW_HOME": str(home), "PATH": f"{commands}:{env['PATH']}", "DO_NOT_TRACK": "1"}
    processes = []

    def start(*arguments):
        with (home / f"{arguments[0]}.log").open("w") as output:
            processes.append(subprocess.Popen(["airflow", *arguments], env=env, stdout=output, stderr=output, start_new_session=True))

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    subprocess.run(["airflow", "db", "migrate"], env=env, check=True, capture_output=True)
    try:
        start("api-server")
        start("dag-processor")
        eventually(is_listening, 300)
        start("scheduler", "--skip-serve-logs")
        yield sqlite3.connect(home / "airflow.db", timeout=60)
    finally:
        for process in processes:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def test_runs_attempts_and_lineage_agree_with_airflows_own_database(runlog, airflow):
    eventually(lambda: airflow.execute("SELECT state FROM dag_run").fetchall() == [("failed",)], 600)
    eventually(lambda: runlog.sql("SELECT status FROM runs WHERE resource_id = 'etl/shop'") == [{"status": "failed"}])
    runs = runlog.sql("SELECT *, error_cause(error_message) AS cause FROM runs WHERE resource_id <> 'etl/shop' ORDER BY started_at")
    assert [(run["resource_id"], run["attempt"], run["status"], run["retried"], run["cause"]) for run in runs] == [
        ("etl/shop.load", 1, "failed", True, "the source hung up"),
        ("etl/shop.load", 2, "completed", False, None),
        ("etl/shop.total", 1, "failed", True, "no such column: amount"),
        ("etl/shop.total", 2, "failed", False, "no such column: amount"),
    ]
    tried = "SELECT task_id, try_number, state FROM {} WHERE try_number > 0"
    attempts = airflow.execute(f"{tried.format('task_instance')} UNION {tried.format('task_instance_history')}").fetchall()
    words = {"success": "completed", "failed": "failed"}
    assert sorted((f"etl/shop.{task}", attempt, words[state]) for task, attempt, state in attempts) == sorted(
        (run["resource_id"], run["attempt"], run["status"]) for run in runs
    )
    assert [{"run_id": parent} for parent in {run["parent_run_id"] for run in runs}] == runlog.sql("SELECT run_id FROM runs WHERE resource_id = 'etl/shop'")

    edges = runlog.sql("SELECT upstream_id, downstream_id, dataset FROM lineage WHERE dataset IS NOT NULL")
    assert edges == [{"upstream_id": "etl/shop.load", "downstream_id": "etl/shop.total", "dataset": "shop.public.orders"}]
    health = {row["resource_id"]: row["health"] for row in runlog.sql("SELECT resource_id, health FROM resource_health")}
    assert (health["etl/shop.load"], health["etl/shop.total"]) == ("healthy", "failing")
    assert list(runlog.folder.glob("spool/*/*")) == []
