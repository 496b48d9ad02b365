"""The Python package's `append` and `sql`, on a store and through a server, with real data frames."""

import datetime
import decimal
import json
import pickle
import signal
import threading
import uuid

import duckdb
import numpy
import pandas
import polars
import pyarrow
import pyarrow.parquet
import pytest
import runlog as package
from harness import EVENTS, SAMPLES, Runlog, by_delta

NOON = datetime.datetime(2026, 3, 1, 12, tzinfo=datetime.UTC)
STORED = f"SELECT * EXCLUDE (ingested_at) FROM {EVENTS} WHERE source <> 'runlog' OR run_id IS NOT NULL"


@pytest.fixture(params=["store", "server"])
def log(request, runlog, monkeypatch):
    monkeypatch.setenv("RUNLOG_SPOOL", runlog.env["RUNLOG_SPOOL"])
    if request.param == "store":
        return package.open(runlog.store)
    runlog.configure("[serve]\nmonitor_every = '0s'\nmaintain_every = '0s'", tokens=[("admin", ["admin"], [])])
    return package.open(runlog.serve()[1], token="admin-secret")


def records(first, count=3):
    return [{"occurred_at": NOON, "event_type": "run.completed", "run_id": str(n), "metrics": {"rows": n}} for n in range(first, first + count)]


def test_frames_and_files_are_joined_in_a_store_and_refused_by_a_server(log, request, tmp_path):
    log.append(records(0))
    notes = {"Run": ["0", "2"], "at": [NOON, NOON], "size": [1, 200], "nothing": [None, None]}
    query = f"SELECT run, size + size AS twice FROM {EVENTS} JOIN notes ON run_id = run AND occurred_at = at WHERE nothing IS NULL AND size > $1"
    pyarrow.parquet.write_table(arrow := pyarrow.table(notes), tmp_path / "notes.parquet")
    if request.node.callspec.params["log"] == "server":
        with pytest.raises(package.BadQuery, match="a server takes no tables"):
            log.sql(query, [1], tables={"notes": tmp_path / "notes.parquet"})
        return
    narrow = pandas.DataFrame(notes).astype({"Run": "category", "size": "uint8"})
    for table in (arrow, narrow, polars.DataFrame(notes), duckdb.sql("FROM arrow"), tmp_path / "notes.parquet"):
        assert log.sql(query, [1], tables={"notes": table}).rows() == [("2", 400)]
    assert list(log.sql(query, [1], tables={"notes": pyarrow.Table.from_batches([], arrow.schema)})) == []
    with pytest.raises(TypeError, match="a frame or the path"):
        log.sql(query, [1], tables={"notes": notes})


def test_every_kind_of_table_is_stored_alike_and_once(log, runlog, tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records(15)), tmp_path / "events.parquet")
    of_duckdb = pyarrow.Table.from_pylist(records(12))  # noqa: F841
    frame = pandas.DataFrame(records(6)).astype({"event_type": "category"})
    inputs = [iter(records(0)), pyarrow.Table.from_pylist(records(3)), frame, polars.DataFrame(records(9)), duckdb.sql("FROM of_duckdb")]
    for number, given in enumerate(inputs):
        assert log.append(given, batch_id=f"é{number}")[:2] == ("committed", 3)
    assert log.append(records(100), batch_id="é0").outcome == "already_committed"
    assert [log.append(tmp_path / "events.parquet")[:5] for _ in range(2)] == [("committed", 3, 0, 0, 0), ("already_committed", 0, 0, 0, 1)]
    assert log.append(records(18)[0]).events == 1 and log.append([]).outcome == "empty"
    assert by_delta(runlog.store) == list(range(19))
    assert log.sql(f"SELECT DISTINCT occurred_at, status, row_count = run_id::int, extra FROM {EVENTS}").rows() == [(NOON, "completed", True, None)]


def test_a_folder_is_one_commit_and_a_file_that_has_grown_adds_its_new_lines(log, tmp_path):
    folder = tmp_path / "logs"
    folder.mkdir()

    def write(name, first, count):
        (folder / name).write_text("".join(json.dumps(record, default=str) + "\n" for record in records(first, count)))

    write("a.jsonl", 0, 3)
    write("b.jsonl", 3, 3)
    (folder / "c.jsonl").write_text("{")
    with pytest.raises(package.BadInput, match=r"c.jsonl:1"):
        log.append(folder)
    write("c.jsonl", 6, 3)
    assert log.append(folder)[:5] == ("committed", 9, 0, 0, 0)
    write("c.jsonl", 6, 5)
    assert log.append(folder)[:5] == ("committed", 2, 0, 0, 2)
    assert log.sql(f"SELECT count(*) FROM {EVENTS} GROUP BY ingested_at ORDER BY 1").rows() == [(2,), (9,)]


def test_a_missing_value_is_null_however_a_library_writes_it(log):
    rows = [{"occurred_at": NOON, "event_type": "x", "message": None, "attributes": {"a": None}, "duration_ms": n} for n in (5, None)]
    for given in [polars.DataFrame(rows), pandas.DataFrame(rows), pandas.DataFrame(rows).to_dict("records")]:
        log.append(given)
    assert log.sql(f"SELECT duration_ms, message, extra, count(*) FROM {EVENTS} GROUP BY ALL ORDER BY 1").rows() == [
        (5, None, None, 3),
        (None, None, None, 3),
    ]


def test_files_of_every_source_are_stored_as_the_command_stores_them(log, runlog, tmp_path):
    direct = Runlog(tmp_path, str(tmp_path / "direct"))
    direct.env = runlog.env
    for path in sorted(SAMPLES.glob("*.json*")):
        direct("append", path)
        assert log.append(path).outcome == "committed"
    assert sorted(runlog.sql(STORED), key=json.dumps) == sorted(direct.sql(STORED), key=json.dumps)


def test_errors_have_their_types_and_say_what_to_do(log):
    with pytest.raises(package.BadInput, match=r"records:2: occurred_at is missing\n  nothing was written"):
        log.append([*records(0, 1), {"event_type": "x"}], source="runlog")
    with pytest.raises(package.BadInput, match="records:1: a value of type object has no JSON form"):
        log.append({"message": object()})
    with pytest.raises(package.BadInput, match="missing.csv"):
        log.append("missing.csv")
    assert log.append(pyarrow.Table.from_pylist([*records(0), {"event_type": "x"}]), on_error="quarantine")[:4] == ("committed", 3, 0, 1)
    for sql, parameters, message in [("SELECT nope", [], "nope"), ("DROP TABLE runs", [], "read-only"), ("SELECT $2", [1], "takes 2 parameters")]:
        with pytest.raises(package.BadQuery, match=message) as raised:
            log.sql(sql, parameters)
        assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    with pytest.raises(TypeError, match="must be a list"):
        log.sql("SELECT $1", "failed")


def test_parameters_are_values_and_come_back_as_they_went(log):
    log.append(records(0))
    hostile = "'; DROP TABLE runs; -- \\' $2 \0 注文"
    values = [
        None,
        True,
        -(2**63),
        0.1,
        2.0,
        hostile,
        NOON,
        NOON.date(),
        datetime.timedelta(days=2, microseconds=5),
        decimal.Decimal("-1.50"),
        ["a", None],
        [1, 2.5],
    ]
    [row] = log.sql("SELECT " + ", ".join(f"${n}" for n in range(1, len(values) + 1)), values).rows()
    assert list(row) == values and list(map(type, row)) == list(map(type, values))
    tokyo, key = NOON.astimezone(datetime.timezone(datetime.timedelta(hours=9))), uuid.uuid4()
    assert log.sql("SELECT $1, $2, $3, $4", [tokyo, NOON.replace(tzinfo=None), numpy.int64(4), key]).rows() == [(NOON, NOON, 4, str(key))]
    for condition, given, count in [
        ("status = $1", ["completed"], 3),
        ("status = $1", ["x' OR '1' = '1"], 0),
        ("status = $1", [None], 0),
        ("run_id = ANY($1)", [("0", "2")], 2),
        ("run_id = ANY($1)", [[]], 0),
        ("occurred_at >= $1 AND occurred_at < $1 + $2", [NOON, datetime.timedelta(seconds=1)], 3),
        ("occurred_at > $1", ["2026-03-01 11:00:00"], 3),
        ("occurred_at < $1", [datetime.date.max], 3),
        ("occurred_at > now() - $1", [datetime.timedelta(0)], 0),
        ("metrics ->> $1 = $2", ["rows", "1"], 1),
        ("row_count IN (SELECT $1 UNION SELECT $2) LIMIT $2", [0, 1], 1),
    ]:
        assert len(log.sql(f"SELECT run_id FROM {EVENTS} WHERE {condition}", given)) == count, condition


def test_a_result_is_read_by_each_library_and_shown_as_text(log):
    log.append([record | {"message": "<b>\x1b[2J"} for record in records(0, 30)])
    result = log.sql(f"SELECT row_count AS count, message, occurred_at FROM {EVENTS} ORDER BY 1")
    expected = [{"count": n, "message": "<b>\x1b[2J", "occurred_at": NOON} for n in range(30)]
    assert [dict(row) for row in result] == pyarrow.table(result).to_pylist() == result.to_polars().to_dicts() == expected
    assert result.to_pandas().to_dict("records") == expected
    assert duckdb.sql("SELECT sum(count) FROM result").fetchall() == [(435,)]
    row = pickle.loads(pickle.dumps(result.rows()[3]))
    assert (row[0], row["count"], row.count, row.occurred_at) == (3, 3, 3, NOON)
    assert "\x1b" not in repr(result) and "first 20 of 30 rows" in repr(result) and "<b>" not in result._repr_html_()
    nothing = log.sql(f"SELECT run_id FROM {EVENTS} WHERE false")
    assert (nothing.rows(), nothing.to_polars().columns, list(nothing.to_pandas())) == ([], ["run_id"], ["run_id"])
    assert log.sql("SELECT named_struct('a', [1]), MAP {'k': 2}, X'ff', TIME '01:02:03'").rows() == [({"a": [1]}, {"k": 2}, b"\xff", datetime.time(1, 2, 3))]


def test_a_destination_is_given_to_what_is_written_and_limits_what_is_read(log):
    log.append(records(0))
    tenant = pickle.loads(pickle.dumps(package.open(log._arguments[0], token=log._arguments[1], destination="acme")))
    tenant.append(records(3, 1))
    assert tenant.sql(f"SELECT run_id, destination_id FROM {EVENTS}").rows() == [("3", "acme")]


def test_a_token_cannot_name_another_destination(runlog):
    runlog.configure("", tokens=[("acme", ["read", "append"], ["acme"])])
    other = package.open(runlog.serve()[1], token="acme-secret", destination="other")
    for call in [lambda: other.sql("SELECT 1"), lambda: other.append(records(0))]:
        with pytest.raises(package.BadSettings, match="not for that destination"):
            call()


def test_a_query_lets_other_threads_run_and_stops_at_an_interrupt(log):
    log.append(records(0))
    # A shell starts a background job with interrupts ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The timer's thread needs the GIL to send the signal.
    threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        log.sql("SELECT count(*) FROM range(100000000) a, range(100000000) b WHERE a.value + b.value < 0")
    assert log.sql(f"SELECT count(*) FROM {EVENTS}").rows() == [(3,)]
