"""The heavy clients of the PostgreSQL port, each with a tenant's token. `.ci/clients` installs them and runs this."""

import json
import subprocess
from pathlib import Path

import pytest
from harness import service
from postgres import history

SCRIPTS = Path(__file__).parent / "clients"
OF_ACME = "FROM runs WHERE destination_id = 'acme'"


@pytest.fixture(scope="module")
def store(module_runlog):
    module_runlog.configure("[serve]\nmonitor_every = '0s'", tokens=[("acme", ["read"], ["acme"])])
    module_runlog("append", input=history())
    return module_runlog


@pytest.fixture(scope="module")
def port(store):
    return str(store.serve()[2])


def output(store, *command, **variables):
    done = subprocess.run(command, env=store.env | variables, cwd=store.folder, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout.splitlines()


@pytest.mark.parametrize("client", ["connectorx", "adbc", "duckdb", "odbc"])
def test_a_client_reads_what_the_command_line_does(store, port, client):
    expected = store.sql(f"SELECT run_id, to_char(started_at, 'YYYY-MM-DD HH24:MI:SS.US'), row_count, retried, run_date {OF_ACME} ORDER BY run_id")
    [printed] = output(store, f"{service('CLIENTS')}/clients/bin/python", SCRIPTS / "frames.py", client, port)
    assert len(expected) > 50 and json.loads(printed) == [list(row.values()) for row in expected]


def test_jdbcs_metadata_calls_and_prepared_statements(store, port):
    lines = output(store, "java", "-cp", "/usr/share/java/postgresql.jar", SCRIPTS / "Metadata.java", f"jdbc:postgresql://127.0.0.1:{port}/runlog")
    found = {name: (int(count), first) for name, count, first in (line.split("\t") for line in lines)}
    nothing = ["primary keys", "imported keys", "exported keys", "indexes", "best row", "functions", "procedures", "user types"]
    assert [name for name in nothing if found[name][0]] == []
    assert found["tables"][1].startswith("null|audit_logs|runs|VIEW|One row for each run")
    assert "|started_at|93|timestamptz|" in found["columns"][1] and "When the run started." in found["columns"][1]
    assert found["types"][0] > 100 and "|SELECT|" in found["table privileges"][1] and found["keywords"][1] == "true"
    assert (found["schemas"][0], found["catalogs"][1], found["date"][1]) == (5, "runlog", "2026-03-02")
    failed = store.sql(f"SELECT run_id || '|' || coalesce(row_count::text, 'null') AS first {OF_ACME} AND status = 'failed' ORDER BY 1")
    assert len(failed) > 7 and {found[f"failed {time}"] for time in range(7)} == {(len(failed), failed[0]["first"])}


def test_superset_connects_makes_a_dataset_and_draws_a_time_chart(store, port):
    settings = store.folder / "superset_config.py"
    settings.write_text(f"SECRET_KEY = {'for this test alone' * 3!r}\nWTF_CSRF_ENABLED = False\nRATELIMIT_ENABLED = False\n")
    python = f"{service('CLIENTS')}/superset/bin/python"
    *_, printed = output(store, python, SCRIPTS / "superset_chart.py", port, SUPERSET_CONFIG_PATH=str(settings), SCARF_ANALYTICS="false")
    day = "extract(epoch from date_trunc('day', started_at)) * 1000"
    expected = store.sql(f"SELECT {day} AS started_at, status, count(*) AS count {OF_ACME} AND status IS NOT NULL GROUP BY 1, 2 ORDER BY 1, 2")
    assert len(expected) > 10 and sorted(json.loads(printed), key=lambda row: (row["started_at"], row["status"])) == expected
