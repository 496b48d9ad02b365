"""A large account for the dashboard: 2,000 resources in two destinations, two years of history, long names and 8 KiB errors."""

import json
import random
from datetime import UTC, datetime, timedelta

NOW = datetime.now(UTC).replace(microsecond=0)
LONG_NAME = "warehouse_" + "very_long_name_" * 20 + "end"
CAUSE = "PermissionError: the key for vault-7 has expired"
TRACEBACK = "Traceback (most recent call last):\n" + '  File "/srv/pipelines/load/steps.py", line 120, in step\n    return following(rows)\n' * 100 + CAUSE
MONTH = "2026-03"
# Half a year from now.
SCHEDULE = f"0 14 1 {(NOW.month + 5) % 12 + 1} *"
SETTINGS = f"""
[serve]
monitor_every = "0s"
deliver_every = "0s"
maintain_every = "0s"

[resource."sync/orders"]
schedule = "{SCHEDULE}"
time_zone = "Asia/Tokyo"
owner = "@data-platform"
"""
TOKENS = [("platform", ["admin"], []), ("acme", ["read", "append"], ["acme"]), ("globex", ["read"], ["globex"]), ("sender", ["append"], ["acme"])]


def event(event_type, resource, minutes_ago, destination="acme", **fields):
    kind, name = resource.split("/", 1)
    at = (NOW - timedelta(minutes=minutes_ago)).isoformat()
    return {"occurred_at": at, "event_type": event_type, "resource_type": kind, "resource_id": name, "destination_id": destination} | fields


def run(resource, minutes_ago, run_id, error=None, destination="acme", rows=10, minutes=1, **attributes):
    """A run that ended so long ago."""
    yield event("run.started", resource, minutes_ago + minutes, destination, run_id=run_id, attributes=attributes)
    outcome = {"error_message": error} if error else {"metrics": {"rows": rows}}
    yield event("run.failed" if error else "run.completed", resource, minutes_ago, destination, run_id=run_id, attributes=attributes, **outcome)


def record(runlog, *runs):
    runlog("append", input="".join(json.dumps(event) + "\n" for run in runs for event in run))
    runlog("monitor")


def events():
    rng, day = random.Random(1), 24 * 60
    for number in range(2000):
        yield from run(f"job/job-{number:04}", 100 + number, f"r-{number}", destination=["acme", "globex"][number % 2], rows=number)

    # Two years, of which the last weeks are hourly and hold one run that moved far too little.
    for hours in [*range(730 * 24, 45 * 24, -30 * 24), *range(45 * 24, 2, -1)]:
        yield from run("sync/steady", hours * 60, f"steady-{hours}", rows=12 if hours == 30 else rng.randrange(9_000, 11_000))
    yield from run("job/forgotten", 700 * day, "ancient", "the licence ran out long ago")

    # One cause across three tools, and more that waits on it than a graph can show.
    yield from run("sync/orders", 90, "orders-1", TRACEBACK, writes=["raw.orders"], url="https://tool.example.com/runs/1")
    yield from run(f"model/{LONG_NAME}", 80, "model-1", "no rows in raw.orders", reads=["raw.orders"], writes=["marts.orders"], url="javascript:alert(1)")
    yield from run("job/report", 70, "report-1", "the mart is empty", reads=["marts.orders"])
    for number in range(45):
        yield from run(f"job/export-{number:02}", 200, f"export-{number}", reads=["marts.orders"])
    yield from run("sync/orders", 60, "theirs", "only globex may read this", destination="globex")

    yield from run("dag/nightly", 300, "night", minutes=60)
    yield from run("task/load", 340, "try-1", "timed out", minutes=15, parent_run_id="night", attempt=1, will_retry=True)
    yield from run("task/load", 300, "try-2", minutes=30, parent_run_id="night", attempt=2)
    yield from run("step/copy", 310, "copy", minutes=10, parent_run_id="try-2")

    yield from run("job/chatty", 400, "chatty", "it failed at the very end", minutes=30)
    for number in range(1200):
        yield event("log", "job/chatty", 429 - number / 60, run_id="chatty", message=f"line {number}")
    for event_type, minutes_ago in [("run.started", 520), ("run.failed", 510), ("run.started", 510), ("run.completed", 500)]:
        yield event(event_type, "cron/anonymous", minutes_ago)

    yield event("note", "job/notes", 11, attributes={"table": "Zahlungsläufe", "path": "C:\\exports"})
    yield event("note", "job/notes", 12, ticket="OPS-4711")
    for number in range(250):
        yield event("edit_connector", "sync/steady", 600 + number, author=f"user-{number}@example.com", message=f"changed setting {number}")
    column = {"type": "ADD_COLUMN", "schema": "raw", "table": "orders", "properties": {"columnName": "discount", "limit": 9007199254740993}}
    yield event("alter_table", "sync/steady", 15, attributes=column)
    yield event("change_schema_config_via_api", "sync/steady", 16, author="admin@example.com", attributes={"properties": {"ENABLED_TABLES": ["refunds"]}})


def usage():
    """251 tables share a bill. Another destination has a table of the same name and no known cost, and a third only a cost."""
    rows = [("acme", f"table_{number:03}", 1000 + 7 * number) for number in range(251)] + [("globex", "table_000", 5)]
    active = "destination_id,connector_name,schema_name,table_name,measured_date,free_type,incremental_rows\n"
    active += "".join(f"{destination},orders,raw,{table},{MONTH}-02,PAID,{count}\n" for destination, table, count in rows)
    return active, f"destination_id,measured_month,amount\nacme,{MONTH},1000.00\nidle,{MONTH},25.50\n"


def fill(runlog):
    runlog.configure(SETTINGS, TOKENS)
    runlog("append", input="".join(json.dumps(one) + "\n" for one in events()))
    for table, rows in zip(["incremental_mar", "usage_cost"], usage(), strict=True):
        (runlog.folder / "rows.csv").write_text(rows)
        runlog("import", table, "rows.csv")
    runlog("monitor")
    runlog("maintain")
