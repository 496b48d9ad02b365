"""CSV, Parquet and folders as other tools write them, against the rows that DuckDB reads."""

import json
import math
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from harness import EVENTS

AT = datetime(2026, 3, 1, 9, 0, 0, 123456, tzinfo=UTC)
TEXT = 'a, "b"\n\\ 注文'
# Each column, and its value in `extra`.
TYPES = {
    "int8": (pa.array([-8], pa.int8()), -8),
    "uint64": (pa.array([2**64 - 1], pa.uint64()), 2**64 - 1),
    "half": (pa.array([1.5], pa.float32()).cast(pa.float16()), Decimal("1.5")),
    "half_nan": (pa.array([math.nan], pa.float32()).cast(pa.float16()), "NaN"),
    "infinite": (pa.array([[math.inf, -math.inf, 0.1]]), ["Infinity", "-Infinity", Decimal("0.1")]),
    "decimal": (pa.array([Decimal("12345678901234567890.123456789")], pa.decimal128(38, 9)), Decimal("12345678901234567890.123456789")),
    "bignumeric": (pa.array([Decimal("1.5")], pa.decimal256(76, 38)), Decimal("1.5")),
    "flag": (pa.array([False]), False),
    "large_text": (pa.array([TEXT], pa.large_string()), TEXT),
    "category": (pa.array([TEXT]).dictionary_encode(), TEXT),
    "text_as_bytes": (pa.array([TEXT.encode()]), TEXT),
    "bytes": (pa.array([b"\xff\x00"]), "ff00"),
    "uuid": (pa.array([uuid.UUID(int=7).bytes], pa.uuid()), str(uuid.UUID(int=7))),
    "day": (pa.array([date(9999, 12, 31)]), "9999-12-31"),
    "clock": (pa.array([time(9, 30, 1)]), "09:30:01"),
    "zoned": (pa.array([AT], pa.timestamp("us", "Europe/Berlin")), "2026-03-01T10:00:00.123456+01:00"),
    "length": (pa.array([timedelta(seconds=61)]), "PT61S"),
    "nested": (pa.array([{"list": [{"a": 1}, None]}]), {"list": [{"a": 1}, None]}),
    "int_map": (pa.array([[(1, "a"), (2, None)]], pa.map_(pa.int32(), pa.string())), {"1": "a", "2": None}),
    "text_map": (pa.array([[("k", [1])]], pa.map_(pa.string(), pa.list_(pa.int8()))), {"k": [1]}),
}


def stored(runlog, columns):
    return [tuple(row.values()) for row in runlog.sql(f"SELECT {columns} FROM {EVENTS} ORDER BY run_id")]


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "brotli", "lz4", "zstd"])
def test_every_parquet_type_keeps_its_value(runlog, compression):
    columns = {name: column for name, (column, _) in TYPES.items()}
    pq.write_table(pa.table({"occurred_at": [AT], "event_type": ["x"], "nothing": pa.nulls(1)} | columns), runlog.folder / "in", compression=compression)
    runlog("append", "in")
    [(extra,)] = stored(runlog, "extra")
    assert json.loads(extra, parse_float=Decimal) == {name: value for name, (_, value) in TYPES.items()}


def test_sparks_old_timestamps_do_not_wrap_round(runlog):
    table = pa.table({"occurred_at": [AT], "event_type": ["x"], "valid_to": [datetime(9999, 12, 31)]})
    pq.write_table(table, runlog.folder / "in", use_deprecated_int96_timestamps=True, store_schema=False)
    runlog("append", "in")
    assert stored(runlog, "occurred_at, extra->>'valid_to' AS valid_to") == [("2026-03-01T09:00:00.123456Z", "9999-12-31T00:00:00")]


def test_a_parquet_file_whose_footer_counts_no_rows_is_read(runlog):
    file = runlog.folder / "in.parquet"
    pq.write_table(pa.table({"occurred_at": [AT] * 3, "event_type": ["x"] * 3}), file, store_schema=False)
    # In the footer, the count of three comes just before the list of one row group.
    assert file.read_bytes().count(b"\x16\x06\x19\x1c") == 1
    file.write_bytes(file.read_bytes().replace(b"\x16\x06\x19\x1c", b"\x16\x00\x19\x1c"))
    assert pq.read_metadata(file).num_rows == 0
    assert runlog("append", file).stderr == "committed 3 events\n"


ROWS = f"""
    SELECT TIMESTAMP '2026-03-01 09:00:00' AS occurred_at, 'run.completed' AS event_type, range::TEXT AS run_id, range * 10 AS row_count,
           ['a/b c+d', 'plain', NULL][1 + range % 3] AS resource_id, CASE WHEN range > 0 THEN $${TEXT}$$ END AS message
    FROM range(6)
"""
COMPARED = "run_id, row_count, resource_id, message"


@pytest.mark.parametrize(
    "options",
    [
        "FORMAT csv",
        "FORMAT csv, DELIMITER '|', COMPRESSION gzip",
        r"FORMAT csv, NULLSTR '\N', DELIMITER '\t'",
        r"FORMAT csv, ESCAPE '\'",
        "FORMAT csv, FORCE_QUOTE *, TIMESTAMPFORMAT '%Y-%m-%d %H:%M:%S UTC'",
        "FORMAT csv, PARTITION_BY (event_type, resource_id)",
        "FORMAT parquet, PARTITION_BY (run_id, resource_id)",
        "FORMAT parquet, PARQUET_VERSION v2",
        "FORMAT json",
    ],
)
def test_an_export_gives_the_rows_that_went_into_it(runlog, options):
    duckdb.execute(f"COPY ({ROWS}) TO '{runlog.folder}/export' ({options})")
    runlog("append", "export")
    assert stored(runlog, COMPARED) == duckdb.execute(f"SELECT {COMPARED} FROM ({ROWS}) ORDER BY 1").fetchall()
    assert "already committed" in runlog("append", "export").stderr


def test_files_that_differ_only_in_their_partition_all_load(runlog):
    for run in "12":
        (runlog.folder / f"export/run_id={run}").mkdir(parents=True)
        (runlog.folder / f"export/run_id={run}/part.json").write_text('{"occurred_at": "2026-03-01", "event_type": "x"}\n' * 20)
    runlog("append", "export")
    assert runlog.numbers() == [1] * 20 + [2] * 20


def test_a_delta_table_is_refused_rather_than_overcounted(runlog):
    for _ in range(2):
        write_deltalake(runlog.folder / "table", pa.table({"occurred_at": [AT], "event_type": ["x"]}), mode="overwrite")
    for name in ("table", f"file://{runlog.folder}/table"):
        assert "a Delta Lake table" in runlog("append", name, check=False).stderr
