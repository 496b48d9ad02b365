"""A store with rows in every published table, and the check that another engine reads them as `runlog sql` does."""

import datetime
import decimal
import io
import pickle
import subprocess

import pyarrow.parquet
from harness import SAMPLES

AUDIT_LOGS = ["observability_events", "runs", "resource_health", "incidents", "incident_resources", "lineage", "usage_monthly", "cost_by_table"]
USAGE = [f"{kind}{name}" for name in ("incremental_mar", "active_volume", "usage_cost", "credits_used") for kind in ("", "imported_", "computed_")]
FIVETRAN = ["log", "connector", "connection", "connection_places", "user", *USAGE]
TABLES = [f"audit_logs.{name}" for name in AUDIT_LOGS] + [f"fivetran_log.{name}" for name in FIVETRAN]
ODD_LOG_ROWS = """id,time_stamp,_fivetran_synced,connector_id,event,message_data,message_event,transformation_id
b1,2026-03-01 08:00:00,2026-03-01T09:00:00.250Z,crm_main,,"a ""quote"", a \\ and 注文",info,
b2,2026-03-01 08:00:01,2026-03-01 09:00:00.000 -0500,crm_main,DEBUG,[1],info,
b3,2026-03-01 08:00:02,2026-03-01 09:00:00 +09:00,unknown,WARNING,,warning,
b4,2026-03-01 08:00:03,,crm_main,INFO,{},transformation_start,t1
"""
# The vendors' examples ask for recent failures and counts with these forms, and for the LOG by its name in capitals.
EXAMPLES = [
    "SELECT resource_name, error_message FROM audit_logs.observability_events WHERE status = 'failed' "
    "AND occurred_at >= CURRENT_TIMESTAMP - INTERVAL '24' HOUR",
    "SELECT status, COUNT(*) AS runs FROM audit_logs.observability_events WHERE occurred_at >= CURRENT_TIMESTAMP - INTERVAL '7' DAY "
    "AND resource_id = 'late' GROUP BY status",
    "SELECT connector_id, message_data FROM fivetran_log.log WHERE message_event IN ('create_schema', 'create_table', 'drop_table', 'alter_table')",
]


def fill(runlog):
    runlog.configure("[[tier]]\ncost_per_million = '120000.5'\ncredits_per_million = 80\n[resource.'job/*']\nowner = 'data'\nevery = '1h'")
    runlog("demo")
    runlog("append", SAMPLES / "runlog.jsonl", SAMPLES / "fivetran_log.csv", SAMPLES / "fivetran.jsonl", SAMPLES / "bobsled.jsonl")
    runlog("append", input=ODD_LOG_ROWS)
    runlog("emit", "run.failed", "--resource", "job/late", "--error", "no route")
    runlog("import", "user", "-", input="id,email,verified\nu,u@example.com,true")
    runlog("import", "connector", "-", input="connector_id,connector_name,destination_id\ncrm_main,salesforce,analytics")
    runlog("import", "usage_cost", "-", input="destination_id,measured_month,amount\nfinance,2026-02,12.5")
    runlog("import", "credits_used", "-", input="destination_id,measured_month,credits_consumed\nfinance,2026-02,3")
    runlog("import", "active_volume", "-", input="destination_id,connector_name,measured_at,monthly_active_rows\nfinance,billing,2026-02-03,7")
    runlog("import", "incremental_mar", "-", input="destination_id,connector_name,measured_date,incremental_rows\nfinance,billing,2026-01-03,7")


def change(runlog):
    runlog("emit", "run.failed", "--resource", "job/later", "--at", "2026-02-01")
    runlog("import", "connector", SAMPLES / "connector.csv")
    runlog("usage", "record", "--destination", "finance", "--connector", "billing", "--schema", "s", "--table", "t", input="1\n2\n3")
    runlog("monitor")


def comparable(rows, is_to_the_millisecond):
    def plain(value):
        if isinstance(value, datetime.datetime):
            instant = value.astimezone(datetime.UTC) if value.tzinfo else value.replace(tzinfo=datetime.UTC)
            return (instant + datetime.timedelta(microseconds=500)).isoformat(timespec="milliseconds") if is_to_the_millisecond else instant.isoformat()
        return value.normalize() if isinstance(value, decimal.Decimal) else value

    return sorted(repr([plain(value) for value in row]) for row in rows)


def rows_of(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def by_runlog(runlog, sql):
    done = subprocess.run(runlog.command("sql", "--output", "parquet", sql), capture_output=True, check=True, cwd=runlog.folder, env=runlog.env)
    return pyarrow.parquet.read_table(io.BytesIO(done.stdout))


def statements(runlog, *arguments):
    return runlog("connect", *arguments).stdout.split(";\n")[:-1]


def check_every_table(runlog, ask, takes_sql=True, is_to_the_millisecond=False):
    """`ask` gives the rows of SQL, or else of a table's name and columns. The statements have been run, and are not run again."""
    for step in (lambda: None, lambda: change(runlog), lambda: runlog("maintain")):
        step()
        for name in TABLES + (EXAMPLES if takes_sql else []):
            expected = by_runlog(runlog, name if name in EXAMPLES else f"SELECT * FROM {name}")
            sql = name if name in EXAMPLES else f"SELECT {', '.join(expected.column_names)} FROM {name}"
            found = ask(sql) if takes_sql else ask(name, expected.column_names)
            assert expected.num_rows > 0, name
            assert comparable(found, is_to_the_millisecond) == comparable(rows_of(expected), is_to_the_millisecond), name


def in_a_process(runlog, python, program):
    """Asks an engine that needs a process of its own. `program` defines `ask(sql)`."""
    loop = """
import pickle, sys
while sys.stdin.buffer.peek(1):
    pickle.dump(ask(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
    sys.stdout.flush()
"""
    process = subprocess.Popen([python, "-c", program + loop], stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=runlog.folder, env=runlog.env)
    runlog.processes.append(process)

    def ask(sql):
        pickle.dump(sql, process.stdin)
        process.stdin.flush()
        return pickle.load(process.stdout)

    return ask
