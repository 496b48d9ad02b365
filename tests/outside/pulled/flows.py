"""Runs Prefect flows that succeed, retry and fail, or with an argument one that hangs."""

import sys
import time

from prefect import flow, runtime, task


@task(retries=1)
def load():
    if runtime.task_run.run_count == 1:
        raise ConnectionError("the source hung up")


@task
def total():
    raise ValueError("no such column: amount")


@task
def notify():
    pass


@task
def wait():
    time.sleep(3600)


@flow
def inner():
    notify()


@flow
def shop():
    load()
    inner()
    totals = total.submit()
    notify.submit(wait_for=[totals]).wait()
    totals.result()


@flow(retries=1)
def mail():
    notify()
    if runtime.flow_run.run_count == 1:
        raise TimeoutError("the mail server is busy")


@flow
def hang():
    wait()


if sys.argv[1:]:
    hang.with_options(name=sys.argv[1])()
else:
    shop(return_state=True)
    mail()
