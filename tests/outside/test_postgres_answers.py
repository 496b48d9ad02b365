"""Asks runlog and a real PostgreSQL the same questions. Names, types and values must be equal, or the refusal documented."""

import json
import math
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import psycopg
import pyarrow.ipc
import pytest
from harness import EVENTS, PROJECT, connect, lines, post
from postgres import copy_tables, history, postgresql, queries

ZONES = ["UTC", "America/New_York", "Asia/Kolkata"]


@pytest.fixture(scope="module")
def store(module_runlog):
    module_runlog.configure("[serve]\nmonitor_every = '0s'\nmaintain_every = '0s'")
    module_runlog("append", input=history())
    module_runlog("maintain")
    return module_runlog


@pytest.fixture(scope="module")
def server(store):
    return store.serve()


@pytest.fixture(scope="module")
def ports(store, server):
    with postgresql() as theirs:
        with connect(theirs) as database:
            copy_tables(store, database)
        yield server[2], theirs


@pytest.fixture(scope="module")
def sessions(ports):
    """For each zone, ours and theirs. The zone is in the first message, as JDBC sends it."""
    return {zone: [connect(port, autocommit=True, options=f"-c TimeZone={zone}") for port in ports] for zone in ZONES}


def is_same(ours, theirs):
    if type(ours) is not type(theirs):
        return False
    if isinstance(ours, (list, tuple)):
        return len(ours) == len(theirs) and all(map(is_same, ours, theirs))
    if isinstance(ours, datetime):
        return (ours, ours.utcoffset()) == (theirs, theirs.utcoffset())
    # The last digit of an average of intervals is cut here, and rounded there.
    if isinstance(ours, timedelta):
        return abs(ours - theirs) <= timedelta(microseconds=1)
    # A quotient or an average has about fifteen digits here, and more there. A whole number must be exact.
    if isinstance(ours, float) or (isinstance(ours, Decimal) and theirs != theirs.to_integral()):
        digits = theirs.as_tuple() if isinstance(theirs, Decimal) else None
        rounded_there = 10.0**digits.exponent / 2 if digits and len(digits.digits) >= 12 else 0
        return math.isclose(ours, theirs, rel_tol=1e-13, abs_tol=rounded_there) or str(ours) == str(theirs)
    return ours == theirs


def in_order(rows, query):
    """Rows in no stated order are sorted."""
    key = lambda row: [f"{float(value):.6e}" if isinstance(value, (float, Decimal)) else str(value) for value in row]  # noqa: E731
    return rows if re.search(r"ORDER BY [^()]*$", query) else sorted(rows, key=key)


def answer(database, query, parameters=None, binary=False):
    """Its columns and rows, or the SQLSTATE of its error."""
    try:
        result = database.execute(query, parameters, binary=binary)
    except psycopg.Error as error:
        return error.sqlstate, str(error)
    return [(column.name, column.type_display) for column in result.description], in_order(result.fetchall(), query)


def assert_agree(pair, query, parameters=None, binary=False):
    (our_columns, our_rows), (columns, rows) = (answer(database, query, parameters, binary) for database in pair)
    assert isinstance(columns, list), f"PostgreSQL itself refuses it: {rows}"
    assert isinstance(our_columns, list), our_rows
    assert [(name, re.sub(r"\(.*\)", "", kind)) for name, kind in columns] == our_columns
    assert rows, "it would pass whatever we did"
    differing = [(ours, theirs) for ours, theirs in zip(our_rows, rows, strict=False) if not is_same(ours, theirs)]
    assert (len(our_rows), differing[:2]) == (len(rows), [])


@pytest.mark.parametrize("query", queries("times.sql"), ids=lambda query: query[:120])
def test_times_are_equal_in_each_zone(sessions, query):
    for zone, binary in zip(ZONES, [False, False, True], strict=True):
        assert_agree(sessions[zone], query, binary=binary)


@pytest.mark.parametrize("query", queries("values.sql"), ids=lambda query: query[:120])
def test_values_are_equal_as_text_and_as_binary(sessions, query):
    for binary in [False, True]:
        assert_agree(sessions["America/New_York"], query, binary=binary)


@pytest.mark.parametrize("query", queries("errors.sql"), ids=lambda query: query[:120])
def test_what_is_an_error_there_has_the_same_sqlstate_here(sessions, query):
    (ours, message), (theirs, _) = (answer(database, query) for database in sessions["UTC"])
    assert isinstance(theirs, str) and ours == theirs, message


@pytest.mark.parametrize("line", queries("refused.sql"), ids=lambda query: query[:120])
def test_what_is_refused_is_in_the_docs(sessions, line):
    listed, query = line.split(" => ")
    (ours, message), (theirs, _) = (answer(database, query) for database in sessions["UTC"])
    assert isinstance(theirs, list) and ours in ("0A000", "42883"), message
    assert listed in (PROJECT / "docs/bi.md").read_text().split("## What is refused")[1]


NOON = datetime(2025, 3, 9, 12, tzinfo=UTC)
WITH_PARAMETERS = [
    ("SELECT run_id FROM runs WHERE status = ANY(%s) AND row_count <> ALL(%s)", [["failed", 'a,"b'], [0, 1]]),
    ("SELECT run_id FROM runs WHERE started_at > %s - %s ORDER BY 1 LIMIT %s OFFSET %s", [NOON, timedelta(hours=30), 5, 2]),
    ("SELECT count(*) FROM runs WHERE started_at < now() - %s", [timedelta(days=1, seconds=1.5)]),
    ("SELECT count(*) FROM runs WHERE started_at BETWEEN %s AND %s", [date(2025, 3, 9), datetime(2025, 3, 9, 20)]),
    ("SELECT count(*) FROM runs WHERE started_at < %s AND run_date = %s AND duration_ms > %s", ["2025-03-09 08:00", "2025-03-09", "5"]),
    ("SELECT date_trunc(%s, started_at), count(*) FROM runs WHERE resource_name LIKE %s GROUP BY 1", ["week", "Z%"]),
    ("SELECT %s, %s, %s, %s, %s, %s, %s::text", [1, 2**40, 0.1, Decimal("-12345.000678"), True, NOON, None]),
    ("SELECT %s, %s, %s, %s::text[]", [[NOON, None], [1.5], timedelta(days=-3, seconds=7), ["", "NULL", None, "a b", "\\{"]]),
    ("SELECT %s::text, %s + 1 = 1.000000000000001", [Decimal("0.123456789012345678"), Decimal("1e-15")]),
    ("SELECT sum(row_count) * %s, (attributes::jsonb ->> %s) FROM observability_events GROUP BY 2", [Decimal("1.25"), "region"]),
]


@pytest.mark.parametrize(("query", "parameters"), WITH_PARAMETERS)
def test_parameters_mean_the_same_as_text_and_as_binary(sessions, query, parameters):
    assert_agree(sessions["America/New_York"], query.replace("%s", "%t"), parameters)
    assert_agree(sessions["America/New_York"], query, parameters, binary=True)


EVERY_TYPE = """SELECT run_id, resource_name, error_message, started_at, started_at::timestamp, run_date, retried, row_count, attempt::int,
    ended_at - started_at, duration_ms::float8 / 7, (row_count / 100.0)::numeric(12, 2), ARRAY[resource_name, status] FROM runs ORDER BY 1"""


@pytest.mark.parametrize("options", ["", "(FORMAT csv, HEADER)", "WITH CSV HEADER DELIMITER ';' NULL 'none'", "(DELIMITER ',')", "(FORMAT binary)"])
def test_copy_writes_the_same_bytes(sessions, options):
    def copied(database):
        with database.cursor().copy(f"COPY ({EVERY_TYPE}) TO STDOUT {options}") as copy:
            return [bytes(message) for message in copy]

    ours, theirs = map(copied, sessions["Asia/Kolkata"])
    assert len(theirs) > 200 and ours == theirs


def test_a_zone_is_set_and_taken_back_as_it_is_there(ports):
    steps = ["SET TIME ZONE 'asia/tokyo'", "BEGIN; SET timezone = 'UTC+3'", "ROLLBACK", "BEGIN; SET LOCAL TIME ZONE -8", "COMMIT", "RESET ALL"]
    steps += ["SET TIME ZONE INTERVAL '+05:30' HOUR TO MINUTE", "SELECT set_config('TimeZone', 'Europe/Paris', false)", "SET TIME ZONE DEFAULT"]
    steps += [
        "BEGIN; SET TIME ZONE -5; SAVEPOINT a; SET TIME ZONE 9; SAVEPOINT b; SET TIME ZONE 1",
        "ROLLBACK TO b",
        "RELEASE b; ROLLBACK TO a",
        "COMMIT",
        "RESET ALL",
    ]
    with connect(ports[0], autocommit=True) as ours, connect(ports[1], autocommit=True) as theirs:
        for step in steps:
            ours.execute(step), theirs.execute(step)
            assert_agree((ours, theirs), "SELECT t::text, t::date FROM (VALUES (timestamptz '2026-03-01 20:00:00+00')) AS v(t)")
        assert ours.info.parameter_status("TimeZone") == "UTC"


def test_a_view_counts_in_utc_days_whatever_the_sessions_zone(sessions):
    assert_agree(sessions["Asia/Kolkata"], "SELECT * FROM daily_activity")


def test_what_cannot_be_exact_is_refused(sessions):
    database = sessions["America/New_York"][0]
    assert answer(database, "SELECT count(*) OVER (ORDER BY started_at RANGE INTERVAL '1 day' PRECEDING) FROM runs")[0] == "0A000"
    assert_agree(sessions["UTC"], "SELECT run_id, count(*) OVER (ORDER BY started_at RANGE INTERVAL '1 day' PRECEDING) FROM runs")
    for binary in "tb":
        assert answer(database, f"SELECT %{binary}", [Decimal(1) / 3])[0] == "22003"


@pytest.mark.parametrize("table", ["columns", "tables", "views", "schemata", "table_constraints", "key_column_usage", "referential_constraints"])
def test_the_information_schema_has_all_of_postgresqls_columns(sessions, table):
    ours, theirs = ([column.name for column in database.execute(f"SELECT * FROM information_schema.{table}").description] for database in sessions["UTC"])
    assert ours == theirs


def without_session(*files):
    """The queries that do not ask about the catalogue or the settings, which only the port has."""
    return [query for name in files for query in queries(name) if not re.search(r"pg_catalog\.pg_|current_setting|regclass|^SET|^FETCH", query)]


def over_http(server, query):
    return post(f"{server[1]}/v1/sql", query.encode(), Accept="application/vnd.apache.arrow.stream")


def as_there(value, kind):
    """A value from Arrow, as psycopg gives one of PostgreSQL's type."""
    if value is None:
        return None
    if kind.endswith("[]"):
        return [as_there(item, kind[:-2]) for item in value]
    if isinstance(value, pyarrow.MonthDayNano):
        return timedelta(days=value.months * 30 + value.days, microseconds=value.nanoseconds // 1000)
    readers = {"numeric": lambda: Decimal(str(value)), "float8": lambda: float(value), "float4": lambda: float(f"{value:.7g}")}
    readers |= {"json": lambda: json.loads(value), "jsonb": lambda: json.loads(value)}
    readers |= {"timestamptz": lambda: datetime.fromisoformat(value.isoformat()), "interval": lambda: timedelta(value.days, value.seconds, value.microseconds)}
    return readers.get(kind.split("(")[0], lambda: value)()


@pytest.mark.parametrize("query", without_session("values.sql", "times.sql"), ids=lambda query: query[:120])
def test_values_are_equal_off_the_port(server, sessions, query):
    response, (columns, rows) = over_http(server, query), answer(sessions["UTC"][1], query)
    assert response.ok, response.text
    table = pyarrow.ipc.open_stream(response.content).read_all()
    ours = [[as_there(value, kind) for value in column.to_pylist()] for column, (_, kind) in zip(table.columns, columns, strict=True)]
    ours = in_order(list(zip(*ours, strict=True)), query)
    differing = [(row, theirs) for row, theirs in zip(ours, rows, strict=False) if not is_same(row, theirs)]
    assert (len(ours), differing[:2]) == (len(rows), [])


@pytest.mark.parametrize("line", without_session("errors.sql", "refused.sql"), ids=lambda query: query[:120])
def test_errors_and_refusals_are_the_same_off_the_port(server, sessions, line):
    query = line.split(" => ")[-1]
    response, (_, on_the_port) = over_http(server, query), answer(sessions["UTC"][0], query)
    assert response.status_code == 400 and "DataFusion's code" not in response.text + on_the_port


def test_the_command_a_rule_a_sink_and_erase_read_a_condition_alike(runlog, receiver):
    holds = """run_id = '1' AND '{"a":1}'::jsonb = '{"a": 1}'::jsonb AND cardinality(array_remove(ARRAY[1, 1, 2], 1)) = 1 AND round(2.5::float8) = 2
        AND 0.1 + 0.2 = 0.3 AND regexp_replace(run_id, '1', '$1') = '$1' AND extract(day FROM occurred_at) / 64 > 0 AND occurred_at::text LIKE '% %+00'"""
    query = f"SELECT run_id FROM {EVENTS} WHERE {holds}"
    runlog.configure(f"[[alert]]\nname = 'rule'\nsql = {json.dumps(query)}\n" + receiver.sink("webhook", f"where = {json.dumps(holds)}"))
    runlog("append", input=lines([1, 2], occurred_at=datetime.now(UTC).isoformat()))
    assert runlog.sql(query) == [{"run_id": "1"}]
    runlog("deliver")
    assert receiver.numbers() == [1]
    runlog("monitor", check=False)
    assert runlog.sql(f"SELECT metrics ->> 'matches' AS n FROM {EVENTS} WHERE event_type = 'alert.firing'") == [{"n": "1"}]
    runlog("erase", "--where", holds, "--yes")
    assert runlog.numbers() == [2]
