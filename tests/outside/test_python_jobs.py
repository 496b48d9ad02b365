"""The Python package, recording real processes."""

import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
from subprocess import PIPE

import pytest
from harness import EVENTS, PROJECT, eventually, on_s3

PRELUDE = """
import asyncio, datetime, logging, multiprocessing, os, signal, sys, threading, time
import runlog
log = runlog.open()
logging.basicConfig(level=logging.INFO, handlers=[log.handler()], format="%(message)s")
"""


def start(runlog, script, **variables):
    (runlog.folder / "job.py").write_text(PRELUDE + textwrap.dedent(script))
    env = runlog.env | {"RUNLOG_STORE": runlog.store} | variables
    runlog.processes.append(subprocess.Popen([sys.executable, "job.py"], cwd=runlog.folder, env=env, stdout=PIPE, stderr=PIPE, text=True))
    return runlog.processes[-1]


def job(runlog, script, code=0, **variables):
    """Its output and its errors."""
    process = start(runlog, script, **variables)
    output, errors = process.communicate(timeout=300)
    assert process.returncode == code, errors
    return output, errors


def statuses(runlog):
    return {row["resource_id"]: row["status"] for row in runlog.sql("SELECT resource_id, status FROM runs")}


def parents(runlog):
    sql = "SELECT a.resource_id, b.resource_id AS parent FROM runs a LEFT JOIN runs b ON a.parent_run_id = b.run_id"
    return {row["resource_id"]: row["parent"] for row in runlog.sql(sql)}


def messages(runlog):
    rows = runlog.sql(f"SELECT e.message, r.resource_id FROM {EVENTS} e LEFT JOIN runs r USING (run_id, resource_id) WHERE e.event_type = 'log'")
    assert len({row["message"] for row in rows}) == len(rows)
    return {row["message"]: row["resource_id"] for row in rows}


def test_the_readmes_example_runs(runlog):
    example = (PROJECT / "README.md").read_text().split("```python\n")[1].split("```")[0]
    subprocess.run([sys.executable, "-c", example], env=runlog.env | {"RUNLOG_STORE": runlog.store}, cwd=runlog.folder, check=True)
    assert runlog.sql("SELECT resource_id, status, row_count FROM runs") == [{"resource_id": "orders", "status": "completed", "row_count": 1200}]


def test_each_way_of_ending_has_its_status_and_the_exception_passes_unchanged(runlog):
    _, errors = job(
        runlog,
        """
        class Unprintable(Exception):
            def __str__(self): raise TypeError
        endings = {"error": ValueError("no such column"), "interrupt": KeyboardInterrupt(), "zero": SystemExit(0), "bare": SystemExit(),
                   "three": SystemExit(3), "words": SystemExit("gave up"), "143": SystemExit(143), "odd": Unprintable(), "bytes": OSError("\\udcff.csv")}
        for name, raised in endings.items():
            try:
                with log.run(f"job/{name}", name="A job", attributes={"owner": "payments"}) as run:
                    run.metric("rows", 7)
                    run.metric("odd", {"when": datetime.date(2026, 3, 1), "ratio": float("nan")})
                    raise raised
            except BaseException as caught:
                assert caught is raised and caught.__context__ is None
            else:
                sys.exit("it was swallowed")
        """,
    )
    assert errors == ""
    failed, cancelled, completed = ["error", "three", "words", "odd", "bytes"], ["interrupt", "143"], ["zero", "bare"]
    assert statuses(runlog) == dict.fromkeys(failed, "failed") | dict.fromkeys(cancelled, "cancelled") | dict.fromkeys(completed, "completed")
    [run] = runlog.sql("SELECT *, error_cause(error_message) AS cause FROM runs WHERE resource_id = 'error'")
    assert run["error_message"].startswith("Traceback") and "raise raised" in run["error_message"]
    assert (run["cause"], run["row_count"], run["owner"], run["resource_name"]) == ("ValueError: no such column", 7, "payments", "A job")


def test_datasets_make_lineage(runlog):
    job(runlog, "with log.run('job/load', writes='raw.orders'): pass\nlog.job('job/report', reads=['raw.orders'])(print)()")
    assert runlog.sql("SELECT upstream_id, downstream_id FROM lineage") == [{"upstream_id": "load", "downstream_id": "report"}]


# ctypes.PyDLL does not let go of the GIL, and this wait is not ended by a signal.
HOLD_THE_GIL = "import ctypes; libc = ctypes.PyDLL(None); lock = ctypes.create_string_buffer(64); print(flush=True); libc.pthread_mutex_lock(lock); libc.pthread_mutex_lock(lock)"  # noqa: E501


def test_heartbeats_go_on_and_sigterm_cancels_while_python_holds_the_gil(runlog):
    script = f"""
        with log.run("job/outer"), log.run("job/inner", heartbeat=datetime.timedelta(seconds=0.1)):
            logging.info("last words")
            {HOLD_THE_GIL}
        """
    process = start(runlog, script)
    process.stdout.readline()
    eventually(lambda: runlog.sql(f"SELECT count(*) AS n FROM {EVENTS} WHERE event_type = 'run.heartbeat'")[0]["n"] >= 2)
    process.terminate()
    assert process.wait(60) == -signal.SIGTERM
    assert statuses(runlog) == {"outer": "cancelled", "inner": "cancelled"} and messages(runlog) == {"last words": "inner"}


@pytest.mark.parametrize(("handler", "code", "status"), [("sys.exit(0)", 0, "cancelled"), ("1 / 0", 1, "cancelled"), ("None", 0, "completed")])
def test_a_jobs_own_handler_of_sigterm_is_left_in_charge(runlog, handler, code, status):
    script = f"""
        with log.run("job/a"):
            signal.signal(signal.SIGTERM, lambda *_: {handler})
            signal.raise_signal(signal.SIGTERM)
        """
    job(runlog, script, code)
    assert statuses(runlog) == {"a": status}


def test_threads_and_tasks_know_their_runs_and_their_parents(runlog):
    job(
        runlog,
        """
        from concurrent.futures import ThreadPoolExecutor

        @log.job("job/shard")
        def shard(number):
            logging.info("in a shard")
            runlog.current_run().metric("rows", number)
            return number

        async def task(name, started):
            async with log.run(f"job/{name}"):
                await started.wait()
                logging.info(f"in {name}")
                await asyncio.sleep(3600 if name == "stopped" else 0)

        @log.job("job/loop")
        async def loop():
            started = asyncio.Barrier(3)
            done, stopped = (asyncio.create_task(task(name, started)) for name in ["done", "stopped"])
            await started.wait()
            await done
            stopped.cancel()
            await asyncio.wait([stopped])
            return stopped.cancelled()

        logging.info("before")
        with log.run("job/main"), ThreadPoolExecutor() as pool:
            assert pool.submit(shard, 5).result() == 5
            pool.submit(logging.info, "in a thread").result()
            assert asyncio.run(loop())
            logging.info("back in main")
        logging.info("after")
        """,
    )
    assert parents(runlog) == {"main": None, "shard": "main", "loop": "main", "done": "loop", "stopped": "loop"}
    assert statuses(runlog) == dict.fromkeys(["main", "shard", "loop", "done"], "completed") | {"stopped": "cancelled"}
    assert messages(runlog) == {
        "before": None,
        "in a shard": "shard",
        "in a thread": "main",
        "in done": "done",
        "in stopped": "stopped",
        "back in main": "main",
        "after": None,
    }


def test_children_after_fork_record_their_own_and_neither_repeat_nor_end_their_parents(anywhere):
    _, errors = job(
        anywhere,
        """
        def child(number):
            with log.run(f"job/child{number}"):
                assert log.sql("SELECT 1").rows() == [(1,)]
            logging.info(f"from child {number}")

        with log.run("job/parent"):
            log.flush()
            for number in range(4):
                logging.info(f"before child {number}")
                process = multiprocessing.get_context("fork").Process(target=child, args=[number])
                process.start()
                process.join()
                assert process.exitcode == 0
            if (pid := os.fork()) == 0:
                sys.exit(3)
            os.waitpid(pid, 0)
            if (pid := os.fork()) == 0:
                signal.raise_signal(signal.SIGTERM)
            assert os.waitpid(pid, 0)[1] == signal.SIGTERM
        """,
    )
    assert "runlog" not in errors
    assert parents(anywhere) == {"parent": None} | {f"child{number}": "parent" for number in range(4)}
    assert set(statuses(anywhere).values()) == {"completed"}
    assert messages(anywhere) == {f"{when} child {number}": "parent" for when in ["before", "from"] for number in range(4)}


def test_a_handled_exception_is_kept_without_its_secrets_and_troubles_nobody(runlog):
    script = """
        for _ in range(5):
            with log.run("job/a"):
                try:
                    raise OSError(f"postgres://app:s3cret@db refused {os.environ['DB_PASSWORD']}")
                except OSError:
                    logging.getLogger("db").exception("will retry with %s", os.environ["DB_PASSWORD"], extra={"attempt": 9, "key": ["hunter22"]})
        logging.warning("x" * 20_000_000)
        """
    job(runlog, script, DB_PASSWORD="hunter22")
    runlog("monitor")
    assert runlog.sql("SELECT DISTINCT status, severity, attempt, error_message FROM runs") == [
        {"status": "completed", "severity": "info", "attempt": 1, "error_message": None}
    ]
    assert runlog.sql("SELECT health FROM resource_health") == [{"health": "healthy"}] and runlog.sql("SELECT * FROM incidents") == []
    first, *_, long = runlog.sql(f"SELECT * FROM {EVENTS} WHERE event_type = 'log' ORDER BY occurred_at")
    assert (first["severity"], first["message"], first["resource_id"]) == ("critical", "will retry with ***", "a")
    assert first["error_message"].startswith("Traceback") and first["error_message"].endswith("OSError: postgres://app:***@db refused ***")
    assert json.loads(first["attributes"]).items() >= {"logger": "db", "level": "ERROR", "file": "job.py", "extra": {"attempt": 9, "key": ["***"]}}.items()
    assert long["severity"] == "warning" and len(long["message"]) < 40_000


def test_secrets_are_masked_wherever_a_job_puts_them_and_odd_values_do_not_lose_the_outcome(runlog):
    script = """
        url, password = "postgresql://etl:s3cr3tpw@db/orders", os.environ["DB_PASSWORD"]
        with log.run(os.fsdecode(b"job/caf\\xe9"), reads=[url], attributes={"dsn": password}) as run:
            run.metric("source", [url, float("nan")])
            run.metric("huge", "x" * 20_000_000)
            logging.info("a", extra={"by_key": {password: float("inf")}})
        """
    assert job(runlog, script, DB_PASSWORD='h"üntér22')[1] == ""
    stored = runlog.sql(f"SELECT metrics, attributes FROM {EVENTS} ORDER BY occurred_at")
    assert "s3cr3tpw" not in str(stored) and "22" not in str([row["attributes"].split('"line"')[0] for row in stored])
    assert json.loads(stored[1]["attributes"])["extra"] == {"by_key": {"***": "Infinity"}}
    assert json.loads(stored[2]["metrics"])["source"] == ["postgresql://etl:***@db/orders", None] and statuses(runlog) == {"caf?": "completed"}


def test_an_async_run_needs_nothing_of_the_jobs_executor(runlog):
    script = """
        async def main():
            await asyncio.get_running_loop().shutdown_default_executor()
            async with log.run("job/a"):
                pass
        asyncio.run(main())
        """
    job(runlog, script)
    assert statuses(runlog) == {"a": "completed"}


def test_children_forked_during_the_first_commit_and_the_first_query_do_not_hang(runlog):
    script = """
        def child():
            with log.run("job/child"):
                log.sql("SELECT count(*) FROM runs")

        with log.run("job/parent"):
            threading.Thread(target=log.sql, args=["SELECT count(*) FROM runs"]).start()
            children = [multiprocessing.get_context("fork").Process(target=child) for _ in range(12)]
            for process in children:
                process.start()
            for process in children:
                process.join()
                assert process.exitcode == 0
        """
    job(runlog, script)
    assert runlog.sql("SELECT status, count(*) AS n FROM runs GROUP BY 1") == [{"status": "completed", "n": 13}]


def test_a_paused_resource_raises_and_is_not_run(runlog):
    runlog("pause", "job/a")
    output, errors = job(runlog, "with log.run('job/a'): print('ran')", code=1)
    assert output == "" and "runlog.Paused: job/a is paused" in errors and "`runlog resume job/a`" in errors and statuses(runlog) == {}


@pytest.mark.parametrize("listens", [True, False])
def test_a_store_that_is_down_is_waited_for_once_and_gets_the_events_later(runlog, listens):
    on_s3(runlog)
    script = """
        for number in range(20):
            with log.run(f"job/{number}"):
                logging.info(number)
        print("ran")
        """
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        if listens:
            down.listen()
        output, errors = job(runlog, script, AWS_ENDPOINT_URL=f"http://127.0.0.1:{down.getsockname()[1]}")
    assert output == "ran\n" and "wait for the next run" in errors and errors.count("\n") <= 4, errors
    runlog("run", "--resource", "job/next", "--", "true")
    assert len(statuses(runlog)) == 21 and len(messages(runlog)) == 20


@pytest.mark.parametrize(
    "variables", [{"RUNLOG_STORE": "ftp://nowhere"}, {"RUNLOG_STORE": "job.py/store", "RUNLOG_SPOOL": "job.py/spool"}, {"RUNLOG_CONFIG": "job.py"}]
)
def test_wrong_settings_only_warn(runlog, variables):
    output, errors = job(runlog, "with log.run('job/a'): print('ran')", PYTHONWARNINGS="error", **variables)
    assert output == "ran\n" and errors and all(line.startswith("runlog: warning: ") for line in errors.splitlines())


def test_a_job_with_a_token_needs_no_bucket_and_spools_while_the_server_is_down(runlog):
    runlog.configure("", tokens=[("acme", ["append"], ["acme"]), ("other", ["append"], ["other"])])
    server, url, _ = runlog.serve()
    runlog("pause", "job/held", "--destination", "acme")
    script = "with log.run(os.environ['JOB']) as run: logging.info(os.environ['JOB']); run.metric('rows', 3)"
    as_acme = {"RUNLOG_STORE": url, "RUNLOG_TOKEN": "acme-secret"}
    assert "runlog.Paused" in job(runlog, script, code=1, JOB="job/held", **as_acme)[1]
    assert "needs a valid token" in job(runlog, script, JOB="job/refused", RUNLOG_STORE=url, RUNLOG_TOKEN="mistyped")[1]
    server.send_signal(signal.SIGSTOP)
    assert "wait for the next run" in job(runlog, script, JOB="job/spooled", **as_acme)[1]
    server.send_signal(signal.SIGCONT)
    assert job(runlog, script, JOB="job/others", RUNLOG_STORE=url, RUNLOG_TOKEN="other-secret")[1] == ""
    subprocess.run([os.environ["RUNLOG"], "run", "--resource", "job/wrapped", "--", "true"], env=runlog.env | as_acme, check=True)
    runs = {row["resource_id"]: (row["destination_id"], row["row_count"]) for row in runlog.sql("SELECT * FROM runs")}
    assert runs == {"spooled": ("acme", 3), "others": ("other", 3), "wrapped": ("acme", None)}
    assert messages(runlog) == {"job/spooled": "spooled", "job/others": "others"}


def test_events_that_a_server_refuses_are_set_aside_and_hold_up_no_others(runlog):
    runlog.configure("[serve]\nmax_body = '8KiB'")
    _, url, _ = runlog.serve()
    _, errors = job(runlog, "logging.info('x' * 20_000); log.flush(); logging.info('short')", RUNLOG_STORE=url)
    [aside] = runlog.folder.glob("spool/*/*")
    assert f"{aside} were refused" in errors and "xxxx" in aside.read_text()
    assert runlog.sql(f"SELECT message FROM {EVENTS} WHERE event_type = 'log'") == [{"message": "short"}]


def test_the_wheels_command_wraps_a_python_job_as_the_binary_does(runlog):
    (runlog.folder / "job.py").write_text(PRELUDE + "logging.info('outside')\nwith log.run('job/inner'): pass")
    command = [os.path.join(os.path.dirname(sys.executable), "runlog"), "run", "--resource", "job/outer", "--"]
    script = f"grep SigIgn /proc/self/status; {sys.executable} job.py; exit 7"
    done = subprocess.run([*command, "sh", "-c", script], env=runlog.env | {"RUNLOG_STORE": runlog.store}, cwd=runlog.folder, stdout=PIPE, text=True)
    assert (done.returncode, done.stdout) == (7, subprocess.check_output(["sh", "-c", "grep SigIgn /proc/self/status"], text=True))
    assert parents(runlog) == {"outer": None, "inner": "outer"}
    [outer] = runlog.sql("SELECT run_id FROM runs WHERE resource_id = 'outer'")
    assert "outside" in runlog("logs", "--run", outer["run_id"]).stdout


def test_openlineages_own_client_writes_through_the_transport(runlog):
    script = f"""
        from openlineage.client import OpenLineageClient
        from openlineage.client.event_v2 import Job, Run, RunEvent, RunState
        transport = {{"type": "runlog.openlineage.RunlogTransport", "store": {runlog.store!r}, "destination": "acme"}}
        logging.disable()
        client = OpenLineageClient(config={{"transport": transport}})
        for minute, state in enumerate([RunState.START, RunState.FAIL]):
            run = Run("0195b3c0-0000-7000-8000-000000000001")
            client.emit(RunEvent(eventType=state, eventTime=f"2026-03-01T00:0{{minute}}:00Z", run=run, job=Job("etl", "orders")))
        os._exit(0)
        """
    job(runlog, script)
    assert runlog.sql("SELECT resource_id, status, destination_id, duration_ms FROM runs") == [
        {"resource_id": "etl/orders", "status": "failed", "destination_id": "acme", "duration_ms": 60_000}
    ]


@pytest.mark.parametrize("is_served", [False, True])
def test_all_that_a_log_writes_has_its_environment_unless_a_run_has_another(runlog, is_served):
    script = """
        from openlineage.client import OpenLineageClient
        from openlineage.client.event_v2 import Job, Run, RunEvent, RunState
        log.append({"occurred_at": "2026-03-01", "event_type": "test", "resource_id": "appended"})
        with log.run("job/outer", environment="ci", period_start=datetime.date(2026, 3, 1)), log.run("job/inner"):
            logging.info("within")
        log.job("job/decorated", period_start="2026-03-02T01:00:00+01:00")(print)()
        logging.info("outside")
        with runlog.open(environment="").run("job/unset", period_start=datetime.datetime(2026, 3, 3, 4)):
            pass
        try:
            log.run("job/never", period_start="soon")
        except ValueError as error:
            print(error)
        logging.disable()
        client = OpenLineageClient(config={"transport": {"type": "runlog.openlineage.RunlogTransport"}})
        run = Run("0195b3c0-0000-7000-8000-000000000001")
        client.emit(RunEvent(eventType=RunState.START, eventTime="2026-03-01T00:00:00Z", run=run, job=Job("etl", "orders")))
        """
    output, _ = job(runlog, script, RUNLOG_ENVIRONMENT="dev", RUNLOG_STORE=runlog.serve()[1] if is_served else runlog.store)
    assert 'period_start "soon"' in output
    stored = "coalesce(message, resource_id) AS name, attributes->>'environment' AS environment, attributes->>'period_start' AS period"
    rows = runlog.sql(f"SELECT {stored} FROM {EVENTS} WHERE event_type IN ('test', 'log', 'run.started', 'run.completed')")
    assert {(row["name"], row.get("environment"), row.get("period")) for row in rows} == {
        ("appended", "dev", None),
        ("outer", "ci", "2026-03-01T00:00:00Z"),
        ("inner", "ci", "2026-03-01T00:00:00Z"),
        ("within", "ci", None),
        ("decorated", "dev", "2026-03-02T00:00:00Z"),
        ("outside", "dev", None),
        ("unset", None, "2026-03-03T04:00:00Z"),
        ("etl/orders", "dev", None),
    }
    assert runlog.sql(f"SELECT source FROM {EVENTS} WHERE resource_id = 'etl/orders'") == [{"source": "openlineage"}]
