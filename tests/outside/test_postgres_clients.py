"""The PostgreSQL port as its lighter clients use it, and the limits that hold there."""

import asyncio
import csv
import subprocess
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import asyncpg
import psycopg
import pytest
import sqlalchemy
from harness import EVENTS, SAMPLES, connect, eventually, lines, metric
from postgres import queries

ENDLESS = "SELECT value FROM range(1000000000000)"


@pytest.fixture
def port(runlog):
    runlog("append", SAMPLES / "runlog.jsonl")
    return runlog.serve()[2]


def test_psql_describes_and_copies(runlog, port):
    def psql(command):
        done = subprocess.run(["psql", "-X", "-h", "127.0.0.1", "-p", str(port), "runlog", "-c", command], capture_output=True, text=True, cwd=runlog.folder)
        assert done.returncode == 0 and not done.stderr, (command, done.stderr)
        return done.stdout

    assert EVENTS in psql(r"\dt") and "resource_health" in psql(r"\d") and "fivetran_log" in psql(r"\dn") and "runlog" in psql(r"\l")
    assert "timestamp with time zone" in psql(rf"\d {EVENTS}") and "started_at" in psql(r"\d audit_logs.runs")
    assert "Which try it is" in psql(r"\d+ runs") and "The tenant" in psql(rf"\d+ {EVENTS}") and "One row for each run" in psql(r"\dv+")
    assert "numeric(28,6)" in psql(r"\d fivetran_log.usage_cost")
    psql(r"\copy (SELECT resource_name FROM runs WHERE status = 'failed') TO 'failed.csv' CSV HEADER")
    assert "Zahlungsläufe" in next(csv.DictReader((runlog.folder / "failed.csv").open()))["resource_name"]
    assert len(psql(rf"\copy {EVENTS} (event_type) TO stdout").splitlines()) == len(runlog.sql(f"SELECT 1 FROM {EVENTS}"))


def test_psycopg_sees_new_commits_in_a_prepared_statement_and_cannot_write(runlog, port):
    with connect(port, autocommit=True) as database:
        sql = f"SELECT count(*), min(occurred_at), %s FROM {EVENTS} WHERE occurred_at >= %s AND destination_id = %s AND coalesce(row_count, 0) < %s"
        values = ("text", datetime(2026, 3, 2, tzinfo=UTC), "finance", 10)
        for expected, binary in [(3, False), (4, False), (5, True)]:
            assert database.execute(sql, values, prepare=True, binary=binary).fetchall() == [(expected, datetime(2026, 3, 2, 6, tzinfo=UTC), "text")]
            runlog("emit", "x", "--destination", "finance")
        for write in [f"DELETE FROM {EVENTS}", f"COPY {EVENTS} FROM STDIN", "CREATE TABLE t (n int)", "SELECT 1 INTO t"]:
            with pytest.raises(psycopg.errors.ReadOnlySqlTransaction, match="read-only"):
                database.execute(write)
        for refused, name in [
            ("COPY runs TO '/tmp/x'", "COPY"),
            ("LISTEN x", "LISTEN"),
            ("SET DateStyle = German", "datestyle"),
            ("MOVE -1 c", "cursor"),
        ]:
            with pytest.raises(psycopg.errors.FeatureNotSupported, match=name):
                database.execute(refused)


@pytest.mark.parametrize("binary", [False, True])
def test_a_server_side_cursor_is_read_in_parts_and_ends_with_its_transaction(port, binary):
    with connect(port) as database:
        cursor, held = database.cursor("parts", binary=binary), database.cursor("Held", withhold=True)
        cursor.execute("SELECT value FROM range(30000) WHERE value >= %s ORDER BY 1", [10])
        held.execute("SELECT value FROM range(3)")
        assert (cursor.fetchone(), cursor.fetchmany(2), held.fetchone()) == ((10,), [(11,), (12,)], (0,))
        cursor.scroll(9987)
        assert [value for (value,) in cursor] == list(range(10000, 30000))
        database.commit()
        assert held.fetchall() == [(1,), (2,)]
        with pytest.raises(psycopg.errors.InvalidCursorName):
            database.execute("FETCH parts")
        database.rollback()
        cursor.close(), held.close()


def test_sqlalchemy_reflects_and_streams(port):
    engine = sqlalchemy.create_engine(f"postgresql+psycopg://anyone@127.0.0.1:{port}/runlog")
    inspector, metadata = sqlalchemy.inspect(engine), sqlalchemy.MetaData()
    assert {"audit_logs", "fivetran_log", "bobsled"} <= set(inspector.get_schema_names())
    assert inspector.get_table_names() == [EVENTS] and "runs" in inspector.get_view_names("audit_logs")
    metadata.reflect(engine, schema="fivetran_log", views=True)
    assert str(metadata.tables["fivetran_log.usage_cost"].c.amount.type) == "NUMERIC(28, 6)"
    events = sqlalchemy.Table(EVENTS, metadata, schema="audit_logs", autoload_with=engine)
    assert len(events.c) == 24 and events.c.occurred_at.type.timezone and not events.c.event_type.nullable
    assert events.comment == "One row for each event." and all(column.comment for column in events.c)
    with engine.connect().execution_options(stream_results=True) as database:
        assert database.execute(sqlalchemy.select(events.c.row_count).where(events.c.status == "completed").limit(5)).all() == [(1200,)]


def test_asyncpgs_pool_takes_typed_and_array_parameters(port):
    async def use():
        async with asyncpg.create_pool(host="127.0.0.1", port=port, user="anyone", database="runlog", min_size=1, max_size=1) as pool:
            await pool.execute("SET TIME ZONE 'Asia/Tokyo'")
            assert await pool.fetchval("SHOW timezone") == "UTC", "the pool resets each connection"
            sql = "SELECT row_count FROM runs WHERE status = ANY($1) AND row_count = ANY($2) AND ended_at > $3 LIMIT $4"
            assert await pool.fetchval(sql, ["completed"], [5, 1200], datetime(2026, 1, 1, tzinfo=UTC), 1) == 1200
            assert await pool.fetchval("SELECT coalesce(max(row_count), $1) || left('abc', $2) FROM runs WHERE false", 5, 2) == "5ab"
            given = (Decimal("-0.005"), timedelta(days=1, seconds=2), [1.5, None], 7)
            assert tuple(await pool.fetchrow("SELECT $1::numeric, $2::interval, $3::float8[], $4::int", *given)) == given
            async with pool.acquire() as database, database.transaction():
                assert [row[0] async for row in database.cursor("SELECT value FROM range(130)", prefetch=50)] == list(range(130))

    asyncio.run(use())


@pytest.mark.parametrize("line", queries("replayed.sql"), ids=lambda line: line[:80])
def test_the_kinds_of_query_that_other_tools_send_are_answered(replaying, line):
    expected, query = line.split("\n=> ")
    assert expected in (["|".join(map(str, row)) for row in replaying.execute(query)] or ["no rows"])


@pytest.fixture(scope="module")
def replaying(module_runlog):
    with connect(module_runlog.serve()[2], autocommit=True) as database:
        yield database


def test_every_column_of_the_default_schema_is_described(replaying):
    sql = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'audit_logs' AND col_description((table_schema || '.' || table_name)::regclass, ordinal_position) IS NULL"  # noqa: E501
    assert replaying.execute(sql).fetchall() == []


def test_scope_and_time_limit_hold_for_cursors_and_copy(runlog):
    runlog.configure("serve.query_timeout = '3s'", tokens=[("acme", ["read"], ["acme"]), ("admin", ["admin"], [])])
    runlog("append", input=lines([1], destination_id="acme") + lines([2], destination_id="zenith"))
    _, url, port = runlog.serve()

    def copied(query):
        with database.cursor().copy(f"COPY {query} TO STDOUT") as copy:
            return b"".join(copy)

    with connect(port, "acme", autocommit=True) as database:
        assert copied(f"{EVENTS} (run_id)") == b"1\n"
        assert database.execute(f"DECLARE c CURSOR WITH HOLD FOR SELECT run_id FROM {EVENTS}").execute("FETCH ALL c").fetchall() == [("1",)]
        database.execute(f"DECLARE idle CURSOR WITH HOLD FOR {ENDLESS}").execute("FETCH idle")
        with pytest.raises(psycopg.errors.QueryCanceled, match="time limit"):
            copied(f"({ENDLESS} WHERE value < 0)")
        eventually(lambda: metric(url, "queries", "admin") == metric(url, "queries_ended", "admin"))
        for _ in range(2):
            with pytest.raises(psycopg.errors.QueryCanceled, match="time limit"):
                database.execute("MOVE ALL idle")
        with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="would make more than"):
            copied("(SELECT repeat('x', 2000000000))")
        with pytest.raises(psycopg.errors.QueryCanceled, match="statement_timeout"):
            database.execute("SET statement_timeout = 50").execute(f"{ENDLESS} WHERE value < 0")
        with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="too many cursors"):
            database.execute("RESET ALL").execute("".join(f"DECLARE c{n} CURSOR WITH HOLD FOR SELECT 1;" for n in range(100)))


def test_the_memory_limit_holds_for_a_cursor(runlog):
    runlog.configure("query.memory = '16MiB'")
    with connect(runlog.serve()[2]) as database, pytest.raises(psycopg.errors.OutOfMemory):
        database.execute("DECLARE c CURSOR FOR SELECT count(*) FROM range(5000000) a JOIN range(5000000) b USING (value)").execute("FETCH c")
