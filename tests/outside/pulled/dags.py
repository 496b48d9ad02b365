"""DAGs that succeed, retry, fail, skip and hang."""

import datetime
import os
import time

import pendulum
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, Asset, task
from airflow.sdk.exceptions import AirflowSkipException

ORDERS = Asset("orders")
USUAL = {"start_date": datetime.datetime(2026, 1, 1), "default_args": {"owner": "platform", "retry_delay": datetime.timedelta(seconds=1)}}

with DAG("shop", schedule="@once", **USUAL):

    @task(retries=2, outlets=[ORDERS], owner="ingest")
    def load(ti=None):
        if ti.try_number == 1:
            raise ConnectionError("the source hung up")

    @task(retries=1)
    def total():
        if not os.path.exists(os.path.expanduser("~/mended")):
            raise ValueError("no such column: amount")

    @task
    def notify():
        pass

    @task
    def shard(number):
        if number:
            raise AirflowSkipException

    load() >> total() >> notify()
    shard.expand(number=[0, 1])

with DAG("report", schedule=[ORDERS], **USUAL):
    BashOperator(task_id="export", bash_command="echo 'FATAL: the disk is full'; exit 3")

with DAG("hang", schedule=None, **USUAL):

    @task(retries=1, retry_delay=datetime.timedelta(hours=1))
    def wait_to_retry():
        raise TimeoutError("not yet")

    @task
    def wait():
        time.sleep(3600)

    wait_to_retry()
    wait() >> BashOperator(task_id="after", bash_command="true")

with DAG("nightly", schedule="0 5 * * *", is_paused_upon_creation=True, **USUAL):
    BashOperator(task_id="only", bash_command="true")

with DAG("abroad", schedule="0 5 * * *", start_date=pendulum.datetime(2026, 1, 1, tz="Europe/Berlin"), is_paused_upon_creation=True):
    BashOperator(task_id="only", bash_command="true")

with DAG("often", schedule=datetime.timedelta(hours=30), is_paused_upon_creation=True, **USUAL):
    BashOperator(task_id="only", bash_command="true")
