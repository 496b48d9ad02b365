"""Reads `runs` with one client, and prints what it found as JSON. Usage: frames.py CLIENT PORT"""

import json
import sys
from pathlib import Path

CLIENT, PORT = sys.argv[1:]
QUERY = "SELECT run_id, started_at, row_count, retried, run_date FROM runs ORDER BY run_id"


def by_polars(engine):
    import polars

    return polars.read_database_uri(QUERY, f"postgresql://acme:acme-secret@127.0.0.1:{PORT}/runlog", engine=engine).rows()


def by_duckdb():
    import duckdb
    import duckdb_extension_postgres_scanner as scanner

    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.load_extension(str(next(Path(scanner.__file__).parent.rglob("*.duckdb_extension"))))
    database.execute(f"ATTACH 'host=127.0.0.1 port={PORT} dbname=runlog user=acme password=acme-secret' AS log (TYPE postgres, READ_ONLY)")
    rows = database.execute(QUERY.replace("runs", "log.audit_logs.runs")).fetchall()
    assert database.execute("SELECT count(*) FROM log.audit_logs.runs").fetchall() == [(len(rows),)]
    assert database.execute("SELECT count(*) FROM log.audit_logs.observability_events WHERE event_type = 'run.started'").fetchall() == [(len(rows),)]
    return rows


def by_odbc():
    import pyodbc

    login = f"Driver=PostgreSQL Unicode;Server=127.0.0.1;Port={PORT};Database=runlog;Uid=acme;Pwd=acme-secret;BoolsAsChar=0;UseDeclareFetch=1;Fetch=10"
    cursor = pyodbc.connect(login).cursor()
    assert "runs" in [row.table_name for row in cursor.tables(schema="audit_logs")]
    assert {row.column_name: row.type_name for row in cursor.columns("runs", schema="audit_logs")}["started_at"] == "timestamptz"
    for call in [cursor.primaryKeys, cursor.foreignKeys, cursor.statistics, cursor.rowIdColumns]:
        assert call("runs", schema="audit_logs").fetchall() == []
    return cursor.execute(QUERY.replace("ORDER", "WHERE attempt = ? ORDER"), 1).fetchall()


def plain(run_id, started_at, row_count, retried, run_date):
    import datetime

    instant = started_at.astimezone(datetime.UTC) if started_at.tzinfo else started_at
    return [run_id, f"{instant:%Y-%m-%d %H:%M:%S.%f}", row_count, retried, run_date and str(run_date)]


rows = {"duckdb": by_duckdb, "odbc": by_odbc}.get(CLIENT, lambda: by_polars(CLIENT))()
print(json.dumps([plain(*row) for row in rows]))
