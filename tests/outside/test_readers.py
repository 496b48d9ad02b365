"""DuckDB, Polars and delta-rs see the rows and types that `runlog sql` does."""

import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import duckdb
import polars
import pyarrow
import pyarrow.parquet
import pytest
from deltalake import DeltaTable
from harness import EVENTS, SAMPLES, by_delta, by_glob, lines, outside_data


def comparable(table):
    """The type of each column, and the rows in a fixed order."""
    is_text = (pyarrow.types.is_string, pyarrow.types.is_large_string, pyarrow.types.is_string_view)
    types = [(field.name, "text" if any(test(field.type) for test in is_text) else str(field.type)) for field in table.schema]
    return types, sorted(json.dumps(row, default=str) for row in table.to_pylist())


def by_sql(runlog, table):
    ours = subprocess.run(runlog.command("sql", "--output", "parquet", f"SELECT * FROM {table}"), capture_output=True, check=True).stdout
    return pyarrow.parquet.read_table(pyarrow.BufferReader(ours))


@pytest.mark.parametrize(("compression", "public"), [("zstd", None), ("snappy", None), ("zstd", "public/fivetran/log.csv")])
def test_outside_readers_see_the_same_rows_and_types(runlog, compression, public):
    runlog.configure(f"compression = '{compression}'")
    runlog("append", *SAMPLES.glob("*.json*"), SAMPLES / "fivetran_log.csv", *([outside_data(public)] if public else []))
    runlog("import", "connector", SAMPLES / "connector.csv")
    for number in range(21):
        runlog("append", "--batch-id", number, input=lines([number]))
    for _before_and_after_maintain in range(2):
        database, frames = duckdb.connect(), {}
        database.execute(runlog("connect", "duckdb", "--files").stdout)
        exec(runlog("connect", "polars", "--files").stdout, frames)
        for name, sql_name, frame in [(EVENTS, f"audit_logs.{EVENTS}", "events"), ("connector", "fivetran_log.connector", "connector")]:
            expected = comparable(by_sql(runlog, sql_name))
            assert comparable(database.sql(f"FROM {sql_name}").to_arrow_table()) == expected
            assert comparable(frames[frame].collect().to_arrow()) == expected
            assert comparable(DeltaTable(f"{runlog.store}/delta/{name}").to_pyarrow_table()) == expected
        runlog("maintain")
    assert DeltaTable(f"{runlog.store}/delta/{EVENTS}").protocol()[:2] == (1, 2)


def test_outside_readers_pass_over_the_text_index(runlog):
    runlog.configure("memory = '1MiB'")
    workload = subprocess.run([sys.executable, SAMPLES.parent / "benches/events.py", "6000", "--days", "2"], capture_output=True, check=True, text=True)
    runlog("append", input=workload.stdout)
    runlog("maintain")
    files = f"{runlog.store}/parquet/{EVENTS}/*/*.parquet"
    indexed = duckdb.sql(f"SELECT DISTINCT file_name FROM parquet_kv_metadata('{files}') WHERE decode(key) LIKE 'runlog.text_index%'").fetchall()
    assert len(indexed) == 2 and pyarrow.parquet.read_metadata(indexed[0][0]).num_row_groups > 1

    ours = by_sql(runlog, EVENTS)
    assert comparable(duckdb.sql(f"FROM '{files}'").to_arrow_table().select(ours.column_names))[1] == comparable(ours)[1]
    assert comparable(polars.scan_parquet(files, hive_partitioning=True).collect().to_arrow()) == comparable(ours)
    assert comparable(DeltaTable(f"{runlog.store}/delta/{EVENTS}").to_pyarrow_table()) == comparable(ours)
    question = "SELECT count(*) FROM {} WHERE error_message ILIKE '%TIMED OUT%'"
    # ClickHouse blocks SIGPIPE in its process, and the children of other tests would inherit that.
    clickhouse = [sys.executable, "-c", "import chdb, sys; print(chdb.query(sys.argv[1], 'CSV'))", question.format(f"file('{files}', Parquet)")]
    found = int(subprocess.run(clickhouse, capture_output=True, check=True).stdout)
    assert found > 0 and runlog("sql", "--output", "csv", question.format(EVENTS)).stdout.split()[1] == str(found)


def test_a_search_of_real_logs_finds_what_duckdb_does(runlog):
    texts = outside_data("public/other/dbt_log.jsonl").read_text().splitlines()
    event = {"event_type": "log", "occurred_at": "2026-03-01T00:00:00Z"}
    runlog("append", input="".join(json.dumps(event | {"message": text, "event_id": os.urandom(1000).hex()}) + "\n" for text in texts))
    runlog("maintain")
    files = f"{runlog.store}/parquet/{EVENTS}/*/*.parquet"
    assert duckdb.sql(f"FROM parquet_kv_metadata('{files}')").fetchall()
    words = sorted({word for text in texts for word in re.findall("[A-Za-z0-9][A-Za-z0-9 .:-]{2,20}", text)})
    terms = random.Random(1).sample(words, 30)
    counts = " UNION ALL ".join(f"SELECT {number}, count(*) FROM {{0}} WHERE message ILIKE '%{term.swapcase()}%'" for number, term in enumerate(terms))
    expected = [f"{number},{count}" for number, count in duckdb.sql(counts.format(f"'{files}'") + " ORDER BY 1").fetchall()]
    assert runlog("sql", "--output", "csv", counts.format(EVENTS) + " ORDER BY 1").stdout.splitlines()[1:] == expected


@pytest.mark.parametrize("case", [None, "cases/airflow/scheduler.jsonl"])
def test_outside_readers_see_the_same_runs_and_health(runlog, case):
    runlog("append", *SAMPLES.glob("*.json*"), *([outside_data(case)] if case else []))
    database, frames, for_polars = duckdb.connect(), {}, runlog("connect", "polars", "--files").stdout
    database.execute(runlog("connect", "duckdb", "--files").stdout)
    # An open run has no date, and moves when it ends.
    for event_type, refresh in [("run.started", "maintain"), ("run.failed", "monitor"), ("run.completed", "maintain")]:
        runlog("emit", event_type, "--resource", "job/a", "--run-id", "a")
        runlog(refresh)
        exec(for_polars, frames)
        for name in ("runs", "resource_health"):
            expected = comparable(by_sql(runlog, name))
            assert comparable(database.sql(f"FROM audit_logs.{name}").to_arrow_table()) == expected
            assert comparable(frames[name].collect().to_arrow()) == expected
            assert comparable(DeltaTable(f"{runlog.store}/delta/{name}").to_pyarrow_table()) == expected
        assert database.sql(f"SELECT count(*) FROM '{runlog.store}/parquet/runs/*/*.parquet'").fetchall() == [(by_sql(runlog, "runs").num_rows,)]


def test_a_delta_reader_finds_an_event_within_a_millisecond(runlog):
    runlog("emit", "x", "--at", "2026-03-01 00:00:00.000500")
    events = polars.scan_delta(f"{runlog.store}/delta/{EVENTS}")
    assert events.filter(polars.col("occurred_at") > polars.datetime(2026, 3, 1, 0, 0, 0, 499, time_zone="UTC")).collect().height == 1


def test_another_engines_checkpoint_is_read(runlog):
    for number in range(3):
        runlog("append", "--batch-id", number, input=lines([number]))
    DeltaTable(f"{runlog.store}/delta/{EVENTS}").create_checkpoint()
    for early in range(2):
        os.remove(f"{runlog.store}/delta/{EVENTS}/_delta_log/{early:020}.json")
    assert "already committed" in runlog("append", "--batch-id", 0, input=lines([0])).stderr
    runlog("append", input=lines([3]))
    runlog("maintain")
    runlog.assert_all_read([0, 1, 2, 3])


def test_every_store_left_by_a_fault_schedule_reads_right():
    root = os.environ.get("RUNLOG_TEST_SCHEDULES") or pytest.skip("RUNLOG_TEST_SCHEDULES is not set")
    stores = list(Path(root).iterdir())
    assert len(stores) >= 1000
    for store in stores:
        assert by_delta(store) == by_glob(store) == json.loads((store / "expected.json").read_text()), store.name
