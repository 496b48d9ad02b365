"""Dagster jobs and assets that succeed, retry, fail and hang."""

import time

import dagster as dg

DAILY = dg.DailyPartitionsDefinition(start_date="2026-01-01")


@dg.asset(partitions_def=DAILY, owners=["team:ingest"], retry_policy=dg.RetryPolicy(max_retries=1), metadata={"dagster/table_name": "raw.orders"})
def orders(context):
    if context.retry_number == 0:
        raise ConnectionError("the source hung up")
    return dg.MaterializeResult(metadata={"dagster/row_count": 1200})


@dg.asset(partitions_def=DAILY, deps=[orders], owners=["finance@example.com"])
def totals():
    raise ValueError("no such column: amount")


@dg.asset(partitions_def=DAILY, deps=[totals], key_prefix="bi")
def report():
    pass


@dg.asset(owners=["team:growth"])
def users():
    pass


@dg.asset_check(asset=users)
def has_no_nulls():
    return dg.AssetCheckResult(passed=False, description="3 users have no email")


@dg.asset_check(asset=users)
def is_large():
    return dg.AssetCheckResult(passed=False, severity=dg.AssetCheckSeverity.WARN)


@dg.op
def send(context):
    if "dagster/retry_number" not in context.run.tags:
        raise TimeoutError("the mail server is busy")


@dg.op
def wait():
    time.sleep(3600)


@dg.job(tags={"dagster/max_retries": "1"}, owners=["team:platform"])
def mail():
    send()


@dg.job
def hang():
    wait()


shop, people = dg.define_asset_job("shop", [orders, totals, report]), dg.define_asset_job("people", [users])
schedules = [
    dg.ScheduleDefinition(job=mail, cron_schedule="0 5 29 2 *", execution_timezone="Europe/Berlin", default_status=dg.DefaultScheduleStatus.RUNNING),
    dg.ScheduleDefinition(job=people, cron_schedule="0 * * * *"),
]
defs = dg.Definitions(
    assets=[orders, totals, report, users],
    asset_checks=[has_no_nulls, is_large],
    jobs=[shop, people, mail, hang],
    schedules=schedules,
    executor=dg.in_process_executor,
)
