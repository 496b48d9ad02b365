"""Hunts for wrong answers: runlog must give a generated query the rows that a real PostgreSQL gives it, or refuse it."""

import os
import sys
import threading
from collections import Counter

import psycopg
import pytest
from generated_sql import events, generate
from harness import connect
from postgres import copy_tables, postgresql, queries

SEEDS = range(*map(int, os.environ.get("RUNLOG_TEST_QUERY_SEEDS", "0..300").split("..")))
# Any other error is a failure, whatever its SQLSTATE.
REFUSALS = ("a subquery ", "aggregates of one SELECT cannot each have their own ORDER BY", "this aggregate's frame must start at UNBOUNDED PRECEDING")
MOST_REFUSED, MOST_EMPTY = 0.1, 0.4


class Judge:
    """A tenant's tables have no statistics, so its queries get other plans. This tenant has every row."""

    def __init__(self, our_port, their_port):
        self.ports = {"admin": our_port, "acme": our_port, "anyone": their_port}
        self.sessions = {}

    def ask(self, user, sql):
        if user not in self.sessions or self.sessions[user].closed:
            self.sessions[user] = connect(self.ports[user], user, autocommit=True, prepare_threshold=None)
        return self.sessions[user].execute(sql).fetchall()

    def outcome(self, user, sql, is_ordered):
        """`equal`, `equal and empty`, `refused: WHY` or `wrong: HOW`."""
        theirs = self.ask("anyone", sql)
        try:
            ours = self.ask(user, sql)
        except psycopg.Error as error:
            message = error.diag.message_primary or str(error)
            is_refusal = error.sqlstate == "0A000" and message.startswith(REFUSALS) and error.diag.message_hint
            return f"refused: {message}" if is_refusal else f"wrong: {error.sqlstate} {message}"
        missing, extra = Counter(theirs) - Counter(ours), Counter(ours) - Counter(theirs)
        if missing or extra:
            return f"wrong: it lacks {list(missing.elements())[:5]}, and should not have {list(extra.elements())[:5]}"
        if is_ordered and ours != theirs:
            return f"wrong: the order is {ours[:10]}, and should be {theirs[:10]}"
        return "equal" if theirs else "equal and empty"


@pytest.fixture(scope="module")
def judge(module_runlog):
    module_runlog.configure("[serve]\nmonitor_every = '0s'\nmaintain_every = '0s'", [("admin", ["admin"], []), ("acme", ["read"], ["acme"])])
    module_runlog("append", input=events())
    module_runlog("maintain")
    with postgresql() as their_port:
        with connect(their_port) as database:
            copy_tables(module_runlog, database)
            database.execute("ANALYZE")
            database.execute("ALTER DATABASE runlog SET jit = off")
        server, _, our_port = module_runlog.serve()
        # Unread, the messages of many panics would fill the pipe and stall the server.
        threading.Thread(target=sys.stderr.writelines, args=[server.stderr], daemon=True).start()
        yield Judge(our_port, their_port)


def test_a_generated_query_is_answered_as_postgresql_answers_it_or_refused(judge):
    outcomes, failures = Counter(), []
    for seed in SEEDS:
        query, user = generate(seed), "acme" if seed % 4 == 0 else "admin"
        try:
            outcome = judge.outcome(user, query.sql, query.is_ordered)
        except psycopg.Error as error:
            outcome = f"wrong: PostgreSQL itself refuses it: {error}"
        if outcome.startswith("wrong"):
            failures.append(f"RUNLOG_TEST_QUERY_SEEDS={seed}..{seed + 1}\n{query.sql}\n{outcome}")
        outcomes["wrong" if outcome.startswith("wrong") else outcome] += 1
    print(*(f"\n{count:6} {outcome}" for outcome, count in outcomes.most_common()))
    assert not failures, "\n\n".join(failures)
    # A few seeds are run to repeat a failure, and their shares mean nothing.
    if len(SEEDS) >= 100:
        assert sum(count for outcome, count in outcomes.items() if outcome.startswith("refused")) <= MOST_REFUSED * len(SEEDS)
        assert outcomes["equal and empty"] <= MOST_EMPTY * len(SEEDS)


@pytest.mark.parametrize("sql", queries("found.sql"), ids=lambda sql: sql[:120])
def test_what_was_once_wrong_is_answered(judge, sql):
    is_ordered = "ORDER BY" in sql.rpartition(")")[2]
    for user in ["admin", "acme"]:
        assert judge.outcome(user, sql, is_ordered) in ("equal", "equal and empty"), user
