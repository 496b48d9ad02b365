"""A real Airflow 3 scheduler, whose only link to runlog is the OpenLineage transport. `.ci/airflow` runs this."""

import pytest
from harness import eventually
from scheduler import running_airflow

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
    with running_airflow(runlog, DAG) as started:
        yield started


def test_runs_attempts_and_lineage_agree_with_airflows_own_database(runlog, airflow):
    eventually(lambda: airflow.sql("SELECT state FROM dag_run") == [("failed",)], 600)
    eventually(lambda: runlog.sql("SELECT status FROM runs WHERE resource_id = 'etl/shop'") == [{"status": "failed"}])
    runs = runlog.sql("SELECT *, error_cause(error_message) AS cause FROM runs WHERE resource_id <> 'etl/shop' ORDER BY started_at")
    assert [(run["resource_id"], run["attempt"], run["status"], run["retried"], run["cause"]) for run in runs] == [
        ("etl/shop.load", 1, "failed", True, "the source hung up"),
        ("etl/shop.load", 2, "completed", False, None),
        ("etl/shop.total", 1, "failed", True, "no such column: amount"),
        ("etl/shop.total", 2, "failed", False, "no such column: amount"),
    ]
    tried = "SELECT task_id, try_number, state FROM {} WHERE try_number > 0"
    attempts = airflow.sql(f"{tried.format('task_instance')} UNION {tried.format('task_instance_history')}")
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
