"""No query takes the server, or another tenant's query, down with it."""

import contextlib
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from browser import sign_in, visit
from capped import TOKENS, Server, resident
from harness import EVENTS, connect, eventually, post

RUNS = int(os.environ.get("RUNLOG_TEST_RUNS", "12000"))
USAGE_ROUNDS = int(os.environ.get("RUNLOG_TEST_USAGE_ROUNDS", "3"))
USAGE_KEYS = int(os.environ.get("RUNLOG_TEST_USAGE_KEYS", "3000"))

UNNEST = "SELECT s, unnest(string_to_array(s, ',')) FROM (SELECT string_agg(run_id, ',') s FROM runs)"
# Each takes gigabytes that DataFusion does not count when given 200,000, and has this answer when given 3.
COPYING = {
    "SELECT max(length(s || part)) AS n FROM (SELECT s, unnest(string_to_array(s, ',')) part FROM (SELECT string_agg('ab', ',') s FROM range({0})))": 10,
    "SELECT max(cardinality(s)) AS n FROM (SELECT array_agg(value) OVER () AS s FROM range({0}))": 3,
    "SELECT max(length(s)) AS n FROM (SELECT string_agg('ab', ',') OVER (ORDER BY value) AS s FROM range({0}))": 8,
    "SELECT max(s[1 + value % 2]) AS n FROM (SELECT array_agg(value ORDER BY value) AS s FROM range({0})), range(8000)": 1,
    "SELECT max(length(s || value)) AS n FROM (SELECT string_agg('012345', '') AS s FROM range({0})), range(8000)": 22,
    "SELECT max(cardinality(array_append((SELECT array_agg(value) FROM range({0})), value))) AS n FROM range(8000)": 4,
    "WITH RECURSIVE t AS (SELECT range(9) a, 1 k UNION ALL SELECT array_concat(a, a), k + 1 FROM t WHERE k < {0}) SELECT max(cardinality(a)) AS n FROM t": 36,
}


@pytest.fixture
def server(runlog):
    """With the default settings."""
    started = Server(runlog)
    yield started
    started.assert_survived()


def append_runs(runlog, count):
    common = {"occurred_at": "2026-03-01T12:00:00Z", "event_type": "run.completed", "resource_type": "job", "resource_id": "a"}
    events = (common | {"run_id": f"{n:036}", "metrics": {"rows": 2**62}} for n in range(count))
    runlog("append", "--destination", "rogue", input="".join(json.dumps(event) + "\n" for event in events))


def test_a_long_list_unnested_beside_its_text_dies_alone(runlog, server):
    append_runs(runlog, RUNS)
    with server.beside_steady(), connect(server.port, "rogue", autocommit=True) as database:
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(server.sql, [UNNEST] * 4))
        assert [(answer.status_code, answer.json()["error"]) for answer in answers] == [(422, "the query ran out of memory")] * 4
        with pytest.raises(psycopg.errors.OutOfMemory):
            database.execute(UNNEST)
        assert database.execute("SELECT count(*) FROM runs").fetchall() == [(RUNS,)]


@pytest.mark.parametrize("sql", COPYING)
def test_a_query_that_copies_a_large_value_dies_alone(server, sql):
    assert server.sql(sql.format(3)).json() == {"n": COPYING[sql]}
    with server.beside_steady(), connect(server.port, "rogue", autocommit=True) as database:
        answer = server.sql(sql.format(200_000))
        assert answer.status_code == 422, answer.text
        with pytest.raises(psycopg.errors.OutOfMemory):
            database.execute(sql.format(200_000))


def test_sql_that_once_gave_wrong_answers_harms_nobody(runlog, server):
    """What the answers are is for the tests of SQL to say."""
    append_runs(runlog, RUNS)
    tables = "WITH a AS (SELECT run_id, row_count FROM runs LIMIT 300), b AS (SELECT run_id, nullif(row_count, 1) AS row_count FROM runs LIMIT 300)"
    conditions = [
        "row_count NOT IN (SELECT b.row_count FROM b WHERE b.row_count = a.row_count)",
        "row_count NOT IN (SELECT b.row_count FROM b WHERE b.run_id < a.run_id)",
        "3 NOT IN (SELECT row_count FROM b)",
        "3 NOT IN (SELECT b.row_count FROM b WHERE b.run_id = a.run_id)",
        "EXISTS (SELECT 1 FROM b WHERE b.run_id = a.run_id OFFSET 1)",
        "EXISTS (SELECT count(*) FROM b WHERE b.run_id = a.run_id)",
        "EXISTS (SELECT 1 FROM b WHERE b.run_id = a.run_id GROUP BY ROLLUP (b.run_id))",
        "row_count != 1 AND row_count NOT IN (SELECT row_count FROM b)",
    ]
    queries = [
        *(f"{tables} SELECT run_id FROM a WHERE {condition}" for condition in conditions),
        "SELECT sum(row_count) FROM runs",
        "SELECT regexp_replace('price', 'price', '$1 each')",
        """SELECT '{"a":1}'::jsonb = '{"a": 1}'::jsonb, array_remove(array[1,1,2], 1), round(2.5::float8)""",
        "SELECT 1.0/0",
        """SELECT json_get_int('{"a":1, oops', 'a'), json_value('{"a":1,"a":2}', '$.a')""",
        f"SELECT sum(metrics ->> 'rows') FROM {EVENTS}",
        "SELECT substring('abc' from 'b')",
        "SELECT * FROM information_schema.columns",
    ]
    with server.beside_steady(), connect(server.port, "rogue", autocommit=True) as database:
        for sql in queries:
            assert server.sql(sql).status_code in (200, 400), sql
            with contextlib.suppress(psycopg.DataError, psycopg.NotSupportedError, psycopg.ProgrammingError):
                database.execute(sql)


def large_sort(rows, width):
    return (
        f"SELECT count(wide) AS n FROM (SELECT lag(wide) OVER (ORDER BY wide) AS wide FROM (SELECT repeat('x', {width}) || value AS wide FROM range({rows})))"
    )


def test_a_tenant_spills_only_its_share_and_leaves_nothing_behind(runlog):
    """Set RUNLOG_TEST_DEFAULT_SPILL to try the default settings, which takes a few gigabytes of disk."""
    is_full = "RUNLOG_TEST_DEFAULT_SPILL" in os.environ
    temporary = runlog.folder / "temporary"
    temporary.mkdir()
    runlog.env["TMPDIR"] = str(temporary)
    server = Server(runlog, "" if is_full else "query.memory = '128MiB'\nquery.spill = '400MiB'")
    with server.beside_steady(), ThreadPoolExecutor(3) as pool:
        endless = [pool.submit(server.sql, large_sort(10**9, 1000)) for _ in range(2)]
        assert server.sql(large_sort(100_000, 200), "steady").json() == {"n": 99_999}
        for answer in (sort.result() for sort in endless):
            assert answer.status_code == 422 and "would spill more than" in answer.text, answer.text
    server.assert_survived()
    eventually(lambda: not any(path.is_file() for path in temporary.rglob("*")))
    server.process.kill()
    eventually(lambda: not any(temporary.iterdir()))


def test_unread_results_and_parameters_are_held_only_within_a_share(server):
    with contextlib.ExitStack() as clients:
        with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="too much memory"):
            for database in [clients.enter_context(connect(server.port, "rogue", autocommit=True)) for _ in range(3)]:
                for number in range(60):
                    database.execute(f"DECLARE c{number} CURSOR WITH HOLD FOR SELECT %s::text", ["x" * 1_500_000])
        server.steady_round()
    eventually(lambda: server.sql("SELECT 1 AS n").json() == {"n": 1})


def test_large_rows_that_clients_do_not_read_are_held_only_within_a_share(server):
    with contextlib.ExitStack() as clients:
        for database in [clients.enter_context(connect(server.port, "rogue")) for _ in range(12)]:
            database.pgconn.send_query(b"SELECT repeat('x', 50000000) AS x")
            clients.callback(database.close)
        eventually(server.is_idle)
        assert 100_000_000 < resident(server.process.pid, "RssAnon") < 400_000_000
        server.steady_round()


def test_a_prepared_statement_outlives_the_process_that_planned_it_and_the_settings_file(runlog, server):
    with connect(server.port, "rogue", autocommit=True) as database:
        sql = "SELECT %s::int + 1, current_setting('application_name')"
        assert database.execute(sql, [1], prepare=True).fetchall() == [(2, "")]
        (runlog.folder / "runlog.toml").write_text("being edited")
        for child in server.query_processes():
            os.kill(child, signal.SIGKILL)
            eventually(lambda: resident(child, "VmRSS") == 0)  # noqa: B023
        database.execute("SET application_name = 'later'")
        assert database.execute(sql, [2], prepare=True).fetchall() == [(3, "later")]


def test_a_cursor_is_fetched_from_in_either_format(server):
    with connect(server.port, "rogue", autocommit=True) as database:
        database.execute("DECLARE c CURSOR WITH HOLD FOR SELECT value, nullif(value::text, '1') FROM range(3)")
        fetched = [database.execute("FETCH c", binary=binary).fetchone() for binary in (False, True, False)]
        assert fetched == [(0, "0"), (1, None), (2, "2")]


def test_busy_processes_end_with_a_server_that_is_killed(runlog):
    server = Server(runlog)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(server.sql, "SELECT count(*) FROM range(1000000000000) WHERE value % 2 = 3")
        eventually(lambda: server.running_queries() == 1 and not server.is_idle())
        [child] = server.query_processes()
        server.process.kill()
        eventually(lambda: resident(child, "VmRSS") == 0)


def test_a_tenants_usage_queries_all_finish_when_sent_together(runlog, page):
    """At full size, 170,000 keys spill under the default settings. Fewer are given less memory, so that they still do."""
    memory = "" if USAGE_KEYS >= 170_000 else "query.memory = '64MiB'\n"
    runlog.configure(memory + "[[tier]]\nup_to = 100_000\ncost_per_million = '120'\n[[tier]]\ncost_per_million = '45'", TOKENS)
    record = ["usage", "record", "--destination", "rogue", "--connector", "orders", "--schema", "raw", "--table"]
    runlog(*record, "first", input="key\n")
    _, url, _ = runlog.serve()
    sent = []
    page.on("request", lambda request: sent.append(request.post_data or ""))
    page.goto(url)
    sign_in(page, "rogue")
    visit(page, "#/usage")
    queries = sorted({sql for sql in sent if "AS unpriced" in sql and "AS total" not in sql})
    page.goto("about:blank")
    assert len(queries) == 5

    for table, keys in [("orders", USAGE_KEYS // 2), ("items", USAGE_KEYS - USAGE_KEYS // 2 - 1)]:
        runlog(*record, table, input="".join(f"{key}\n" for key in range(keys)))
    with ThreadPoolExecutor(5) as pool:
        for number in range(USAGE_ROUNDS):
            for answer in pool.map(lambda sql: post(f"{url}/v1/sql", sql, "rogue"), queries):
                assert answer.ok, f"round {number}: {answer.text}"
                assert sum(json.loads(line)["paid"] for line in answer.text.splitlines()) == USAGE_KEYS
