"""The DAG of docs/airflow.md, once for each scenario. Airflow runs this file."""

import json
import os
import subprocess
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import runlog
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, CronTriggerTimetable, task

SHOPS = Path(os.environ["TRIAL_SHOPS"])


def load_orders(folder):
    """Loads the warehouse from a source that behaves as the scenario's `source.json` says, and returns the count of rows."""
    import duckdb

    source = json.loads((folder / "source.json").read_text())
    while (folder / "hold").exists():
        (folder / "held").touch()
        time.sleep(0.1)
    if source["error"] and int(os.environ["AIRFLOW_CTX_TRY_NUMBER"]) <= source["failing_tries"]:
        raise ConnectionError(source["error"])
    with duckdb.connect(folder / f"{folder.name}.duckdb") as warehouse:
        warehouse.execute("CREATE SCHEMA IF NOT EXISTS raw")
        orders = "SELECT range AS id, CASE WHEN range >= $without_amount THEN 5 END AS amount FROM range($rows)"
        warehouse.execute(f"CREATE OR REPLACE TABLE raw.orders AS {orders}", {key: source[key] for key in ("rows", "without_amount")})
    return source["rows"]


def monitor(context):
    """A pass at the worst moment that a timer could choose: the runs inside a task have ended, and Airflow has not said how the task did."""
    done = subprocess.run(["runlog", "monitor"], capture_output=True, text=True)
    with (SHOPS / context["ti"].dag_id / "passes.jsonl").open("a") as passes:
        print(json.dumps({"code": done.returncode, "errors": done.stderr}), file=passes)


def pipeline(name, retries=0, cron=None):
    arguments = {"owner": "platform", "retries": retries, "retry_delay": timedelta(seconds=1), "on_failure_callback": monitor, "on_retry_callback": monitor}
    schedule = cron and CronTriggerTimetable(cron, timezone="UTC", run_immediately=True)
    with DAG(name, schedule=schedule, start_date=datetime(2020, 1, 1, tzinfo=UTC), is_paused_upon_creation=bool(cron), default_args=arguments):

        @task
        def extract():
            with runlog.open().run(f"sync/{name}", writes=[f"{name}.raw.orders"], attributes={"owner": "ingest"}) as run:
                run.metric("rows", load_orders(SHOPS / name))

        extract() >> BashOperator(task_id="transform", bash_command="runlog run --dbt -- dbt build", cwd=str(SHOPS / name / "main"))


for name, options in json.loads(os.environ["TRIAL_DAGS"]).items():
    pipeline(name, **options)
