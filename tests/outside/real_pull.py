"""Pulls real Airflow, Dagster and Prefect, and compares `runs` with each one's own database. `.ci/pull` runs this."""

import contextlib
import json
import os
import signal
import socket
import sqlite3
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import unquote

import requests
from harness import EVENTS, Runlog, eventually, service
from requests.adapters import HTTPAdapter, Retry
from scheduler import PASSWORD, running_airflow
from test_pull import assert_no_event_is_doubled, commits, health, open_incidents, rows

JOBS = Path(__file__).parent / "pulled"
TIMES = "CAST(started_at AS BIGINT) / 1000 AS began, CAST(ended_at AS BIGINT) / 1000 AS ended"


def millis(text):
    return text and round(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() * 1e6) // 1000


def assert_idle(runlog, *pull):
    before = commits(runlog)
    assert "no new runs" in runlog(*pull).stderr and commits(runlog) == before
    login = f"user = '{pull[pull.index('--user') + 1]}'\nsecret_env = 'RUNLOG_PULL_SECRET'" if "--user" in pull else ""
    (runlog.folder / "doctor.toml").write_text(f"[[pull]]\nname = 'tool'\nkind = '{pull[1]}'\nurl = '{pull[2]}'\n{login}")
    assert "ok    pull tool" in runlog("doctor", "--config", "doctor.toml", check=False).stdout


def schedules(runlog):
    described = runlog.sql(f"SELECT resource_name, attributes FROM {EVENTS} WHERE event_type = 'resource.described' ORDER BY occurred_at")
    attributes = {row["resource_name"]: row["attributes"] for row in described}
    return {name: (json.loads(given) if isinstance(given, str) else given)["schedule"] for name, given in attributes.items()}


def causes(runlog):
    return set(rows(runlog, "SELECT resource_name, error_cause(error_message) AS cause FROM runs WHERE status = 'failed'"))


@contextlib.contextmanager
def serving(runlog, tool, arguments, health_path):
    """Starts a tool's server on a free port, and yields its URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, commands = f"http://127.0.0.1:{port}", service(tool.upper())
    runlog.env |= {"DO_NOT_TRACK": "1", "PREFECT_API_URL": f"{url}/api", "PATH": f"{commands}{os.pathsep}{runlog.env['PATH']}"}
    with (runlog.folder / "server.log").open("w") as log:
        command = [f"{commands}/{tool}", *arguments, "--host", "127.0.0.1", "--port", str(port)]
        server = subprocess.Popen(command, cwd=runlog.folder, env=runlog.env, stdout=log, stderr=log, start_new_session=True)

    def is_up():
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(url + health_path, timeout=120).ok

    try:
        eventually(is_up, 600)
        yield url
    finally:
        os.killpg(server.pid, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(30)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)


def test_airflow(runlog):
    lineage = runlog.folder / "lineage.jsonl"
    runlog.env["RUNLOG_PULL_SECRET"] = PASSWORD
    pushed_first, pushed_later, at_the_end = (Runlog(runlog.folder, str(runlog.folder / name)) for name in ["first", "later", "end"])
    pushed_first.env = pushed_later.env = at_the_end.env = runlog.env
    with running_airflow(runlog, (JOBS / "dags.py").read_text(), {"type": "file", "log_file_path": str(lineage), "append": True}) as airflow:
        pull = ["pull", "airflow", airflow.url, "--user", "reader", "--namespace", "etl"]

        def wait_for(query, expected):
            eventually(lambda: airflow.sql(query) == expected, 900)

        def pull_and_compare(*stores):
            for store in stores or [runlog, pushed_first, pushed_later]:
                push = store in (pushed_first, pushed_later) and ["append", "--follow", "--once", lineage]
                for command in filter(None, [push, pull] if store is pushed_first else [pull, push]):
                    store(*command)
                assert_equals_airflow(store, airflow, has_own_times=not push)

        wait_for("SELECT dag_id, state FROM dag_run ORDER BY 1", [("report", "failed"), ("shop", "failed")])
        airflow.call("POST", "dags/hang/dagRuns", dag_run_id="by+hand", logical_date=None)
        wait_for("SELECT state FROM task_instance WHERE task_id LIKE 'wait%' ORDER BY task_id", [("running",), ("up_for_retry",)])
        pull_and_compare()
        assert causes(runlog) >= {
            ("shop.load", "ConnectionError: the source hung up"),
            ("shop.total", "ValueError: no such column: amount"),
            ("report.export", "FATAL: the disk is full"),
        }
        assert open_incidents(runlog) == ["etl/report.export", "etl/shop.total"]
        expected = {"etl/shop.load": "healthy", "etl/shop.notify": "blocked", "etl/hang.wait": "running", "etl/nightly": "paused"}
        assert health(runlog).items() >= expected.items()
        assert rows(runlog, "SELECT owner FROM resource_health WHERE resource_id IN ('etl/shop', 'etl/shop.load') ORDER BY 1")[0] == ("ingest",)
        edges = {("etl/shop.load", "etl/shop.total"), ("etl/shop.load", "etl/report"), ("etl/hang.wait", "etl/hang.after")}
        assert set(rows(runlog, "SELECT upstream_id, downstream_id FROM lineage")) >= edges
        nightly = {"cron": {"expressions": ["0 5 * * *"], "time_zone": "UTC"}}
        assert [schedules(runlog)[name] for name in ["nightly", "often", "shop", "abroad"]] == [nightly, {"every": {"seconds": 108000}}, "other", "other"]
        urls = "SELECT run_id, url FROM runs WHERE source = 'openlineage' AND parent_run_id IS NOT NULL"
        only_pushed = Runlog(runlog.folder, str(runlog.folder / "pushed"))
        only_pushed("append", lineage)
        assert {(id, unquote(url)) for id, url in rows(only_pushed, urls)} <= set(rows(runlog, "SELECT run_id, url FROM runs"))
        assert_idle(runlog, *pull)

        # Someone cancels one run, clears a task of another, and marks a third.
        airflow.call("PATCH", "dags/hang/dagRuns/by+hand", state="failed")
        (runlog.folder / "mended").touch()
        airflow.call("POST", "dags/shop/clearTaskInstances", task_ids=["total"], include_downstream=True, dry_run=False)
        [(run_id,)] = airflow.sql("SELECT run_id FROM dag_run WHERE dag_id = 'report'")
        wait_for("SELECT state FROM dag_run WHERE dag_id = 'shop' AND clear_number = 1", [("success",)])
        for state in ["success", "failed", "success"]:
            airflow.call("PATCH", f"dags/report/dagRuns/{run_id}/taskInstances/export", new_state=state)
            wait_for("SELECT count(*) FROM dag_run WHERE state NOT IN ('success', 'failed')", [(0,)])
            pull_and_compare(runlog)
        pull_and_compare(pushed_first, pushed_later, at_the_end)
        runlog("monitor")
        assert "etl/shop.total" not in open_incidents(runlog) and health(runlog)["etl/report.export"] == "healthy"
        for store in [runlog, pushed_first, pushed_later]:
            assert_idle(store, *pull)
            assert rows(store, "SELECT status FROM runs WHERE resource_id = 'etl/shop'") == [("completed",), ("failed",)]
            store("maintain")
            store("verify")
        assert_no_event_is_doubled(at_the_end)
        assert PASSWORD not in json.dumps(runlog.sql(f"SELECT * FROM {EVENTS}"))


def assert_equals_airflow(runlog, airflow, has_own_times):
    """Every try that ran, every task's latest state, and every DAG run as it now stands. A pushed event has its own time."""
    words = {"success": "completed", "failed": "failed", "up_for_retry": "failed", "skipped": "cancelled", "upstream_failed": "cancelled", "running": None}
    width = None if has_own_times else 3
    columns = "dag_id || '.' || task_id, try_number, state, start_date, CASE WHEN state <> 'running' THEN end_date END"
    archived = "SELECT 1 FROM task_instance_history h WHERE (h.run_id, h.task_id, h.map_index, h.try_number) = (t.run_id, t.task_id, t.map_index, t.try_number)"
    has_run = f"try_number > 0 AND NOT EXISTS ({archived})"
    tries = airflow.sql(f"SELECT {columns} FROM task_instance_history WHERE try_number > 0 UNION ALL SELECT {columns} FROM task_instance t WHERE {has_run}")
    stored = rows(runlog, f"SELECT resource_name, attempt, status, {TIMES} FROM runs WHERE parent_run_id IS NOT NULL AND started_at IS NOT NULL")
    expected = [(name, number, words[state], millis(start), millis(end)) for name, number, state, start, end in tries]
    assert sorted((row[:width] for row in stored), key=repr) == sorted((row[:width] for row in expected), key=repr)

    not_run = airflow.sql(f"SELECT dag_id || '.' || task_id, state FROM task_instance t WHERE NOT ({has_run}) AND state <> 'up_for_retry'")
    state = "CASE WHEN blocked THEN 'upstream_failed' WHEN skipped THEN 'skipped' ELSE status END AS state"
    assert set(not_run) <= set(rows(runlog, f"SELECT resource_name, {state} FROM runs WHERE started_at IS NULL"))
    assert rows(runlog, "SELECT resource_name, attempt FROM runs WHERE retried") == [("hang.wait_to_retry", 1), ("shop.load", 1), ("shop.total", 1)]

    last = "parent_run_id IS NULL AND last_event_at = (SELECT max(last_event_at) FROM runs AS other WHERE other.resource_id = runs.resource_id)"
    stored = rows(runlog, f"SELECT resource_name, status, {TIMES} FROM runs WHERE {last}")
    dag_runs = airflow.sql("SELECT dag_id, state, start_date, end_date FROM dag_run ORDER BY 1")
    assert stored == [(name, words[state], millis(start), millis(end)) for name, state, start, end in dag_runs]
    [(most,)] = airflow.sql("SELECT sum(1 + clear_number) FROM dag_run")
    assert rows(runlog, "SELECT count(*) FROM runs WHERE parent_run_id IS NULL")[0][0] <= most


def test_dagster(runlog):
    runlog.env["DAGSTER_HOME"] = str(runlog.folder)
    (runlog.folder / "dagster.yaml").write_text("telemetry: {enabled: false}\nrun_retries: {enabled: true}\n")
    with serving(runlog, "dagster", ["dev", "--python-file", JOBS / "definitions.py"], "/server_info") as url:

        def ask(query, **variables):
            answer = requests.post(f"{url}/graphql", json={"query": query, "variables": variables}, timeout=300).json()
            assert "errors" not in answer, answer
            return answer["data"]

        def launch(job, **tags):
            selector = {"repositoryLocationName": "definitions.py", "repositoryName": "__repository__", "jobName": job}
            given = {"selector": selector, "executionMetadata": {"tags": [{"key": f"dagster/{key}", "value": value} for key, value in tags.items()]}}
            query = "mutation($given: ExecutionParams!) { launchRun(executionParams: $given) { ... on LaunchRunSuccess { run { runId } } } }"
            return ask(query, given=given)["launchRun"]["run"]["runId"]

        def own(query, file="history/runs.db"):
            with contextlib.closing(sqlite3.connect(runlog.folder / file, timeout=60)) as database:
                return database.execute(query).fetchall()

        def pull_and_compare(*expected):
            eventually(lambda: sorted(own("SELECT pipeline_name, status FROM runs")) == sorted(expected), 900)
            runlog("pull", "dagster", url)
            words = {"SUCCESS": "completed", "FAILURE": "failed", "CANCELED": "cancelled", "STARTED": None}
            runs = own("SELECT run_id, pipeline_name, status, CAST(start_time * 1000 AS INT), CAST(end_time * 1000 AS INT) FROM runs ORDER BY 1")
            assert rows(runlog, f"SELECT run_id, resource_name, status, {TIMES} FROM runs WHERE parent_run_id IS NULL") == [
                (id, job, words[status], start, end) for id, job, status, start, end in runs
            ]
            for id, *_ in runs:
                starts = own("SELECT count(*) FROM event_logs WHERE dagster_event_type IN ('STEP_START', 'STEP_RESTARTED')", f"history/runs/{id}.db")
                assert rows(runlog, f"SELECT count(started_at) FROM runs WHERE parent_run_id = '{id}'") == starts

        eventually(lambda: ask("{ assetNodes { id } }")["assetNodes"], 600)
        hanging, _, _, _ = launch("hang"), launch("shop", partition="2026-03-01"), launch("people"), launch("mail")
        over = [("shop", "FAILURE"), ("people", "SUCCESS"), ("mail", "FAILURE"), ("mail", "SUCCESS")]
        pull_and_compare(("hang", "STARTED"), *over)
        assert health(runlog)["definitions.py/hang.wait"] == "running"
        ask("mutation($id: String!) { terminateRun(runId: $id) { __typename } }", id=hanging)
        pull_and_compare(("hang", "CANCELED"), *over)

        assert rows(runlog, "SELECT resource_name, attempt, status, retried, blocked, row_count FROM runs WHERE parent_run_id IS NOT NULL") == [
            ("bi/report", 1, "cancelled", False, True, None),
            ("hang.wait", 1, "cancelled", False, False, None),
            ("mail.send", 1, "completed", False, False, None),
            ("mail.send", 1, "failed", True, False, None),
            ("orders", 1, "failed", True, False, None),
            ("orders", 2, "completed", False, False, 1200),
            ("totals", 1, "failed", False, False, None),
            ("users", 1, "completed", False, False, None),
            ("users.has_no_nulls", 1, "failed", False, False, None),
            ("users.is_large", 1, "completed", False, False, None),
        ]
        assert rows(runlog, "SELECT attempt, retried FROM runs WHERE resource_name = 'mail'") == [(1, True), (2, False)]
        assert rows(runlog, "SELECT DISTINCT resource_name FROM runs WHERE period_start = '2026-03-01'") == [
            ("bi/report",),
            ("orders",),
            ("shop",),
            ("totals",),
        ]
        assert causes(runlog) >= {("totals", "ValueError: no such column: amount"), ("orders", "ConnectionError: the source hung up")}
        assert rows(runlog, "SELECT resource_id, owners FROM incidents") == [("totals", "finance@example.com"), ("users.has_no_nulls", "growth")]
        assert health(runlog).items() >= {"users": "warning", "users.is_large": "warning", "bi/report": "blocked", "definitions.py/mail": "healthy"}.items()
        assert set(rows(runlog, "SELECT upstream_id, downstream_id FROM lineage")) >= {("orders", "totals"), ("totals", "bi/report")}
        assert [schedules(runlog)[name] for name in ["mail", "people"]] == [{"cron": {"expressions": ["0 5 29 2 *"], "time_zone": "Europe/Berlin"}}, "off"]
        assert rows(runlog, "SELECT owner FROM resource_health WHERE resource_name = 'mail'") == [("platform",)]
        assert rows(runlog, "SELECT DISTINCT url FROM runs WHERE resource_name LIKE 'hang%'") == [(f"{url}/runs/{hanging}",)]
        assert runlog("check", "raw.orders").returncode == 0
        assert_idle(runlog, "pull", "dagster", url)
        assert_no_event_is_doubled(runlog)


def test_prefect(runlog):
    runlog.env |= {"PREFECT_HOME": str(runlog.folder), "PREFECT_SERVER_ANALYTICS_ENABLED": "false", "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false"}
    runlog.env |= {"PREFECT_SERVER_UI_ENABLED": "false", "PREFECT_SERVER_DATABASE_TIMEOUT": "120", "PREFECT_SERVER_API_AUTH_STRING": f"reader:{PASSWORD}"}
    runlog.env |= {"PREFECT_API_AUTH_STRING": f"reader:{PASSWORD}", "RUNLOG_PULL_SECRET": PASSWORD}
    with serving(runlog, "prefect", ["server", "start"], "/api/health") as url:
        pull = ["pull", "prefect", url, "--user", "reader"]

        # Prefect answers 503 while its SQLite database is locked, and its own client then tries again.
        session = requests.Session()
        session.mount(url, HTTPAdapter(max_retries=Retry(total=8, backoff_factor=0.2, status_forcelist=[503], allowed_methods=None)))

        def call(path, **body):
            response = session.post(f"{url}/api/{path}", json=body, auth=("reader", PASSWORD), timeout=300)
            assert response.ok, response.text
            return response.json()

        def own(query):
            with contextlib.closing(sqlite3.connect(runlog.folder / "prefect.db", timeout=60)) as database:
                return database.execute(query).fetchall()

        def start(*arguments):
            runlog.processes.append(subprocess.Popen([f"{service('PREFECT')}/python", JOBS / "flows.py", *arguments], env=runlog.env, cwd=runlog.folder))
            return runlog.processes[-1]

        def set_state(flow, state):
            [(id,)] = own(f"SELECT r.id FROM flow_run r JOIN flow ON flow.id = flow_id WHERE flow.name = '{flow}' AND run_count > 0")
            call(f"flow_runs/{id}/set_state", state={"type": state}, force=True)

        def pull_and_compare():
            """Each run's last try, and how many it had. A task that died with its flow has ended, though Prefect leaves it running."""
            runlog(*pull)
            words = {"COMPLETED": "completed", "FAILED": "failed", "CRASHED": "failed", "CANCELLED": "cancelled", "PENDING": "cancelled", "RUNNING": None}
            dead = "t.state_type = 'RUNNING' AND f.end_time IS NOT NULL"
            tasks = f"SELECT t.id, t.run_count, iif({dead}, f.state_type, t.state_type), iif({dead}, f.end_time, t.end_time) FROM task_run t"
            flows = "SELECT id, run_count, state_type, end_time FROM flow_run WHERE state_type <> 'SCHEDULED'"
            expected = []
            for id, count, state, end in own(f"{flows} UNION ALL {tasks} JOIN flow_run f ON f.id = flow_run_id"):
                expected += [(id, number, "failed", True, None) for number in range(1, count)] + [(id, max(count, 1), words[state], False, millis(end))]
            ended = "CASE WHEN NOT retried AND NOT blocked THEN CAST(ended_at AS BIGINT) / 1000 END AS ended"
            assert rows(runlog, f"SELECT left(run_id, 36) AS id, attempt, status, retried, {ended} FROM runs") == sorted(expected, key=repr)

        assert start().wait() == 0
        crashing, cancelled = start("crash"), start("cancel")
        eventually(lambda: own("SELECT count(*), sum(state_type = 'RUNNING') FROM task_run") == [(9, 2)], 600)
        [(flow_id,)] = own("SELECT id FROM flow WHERE name = 'mail'")
        nightly = {"cron": "0 5 29 2 *", "timezone": "Europe/Berlin"}
        call("deployments/", name="nightly", flow_id=flow_id, schedules=[{"schedule": nightly, "active": True}])
        call("deployments/", name="off", flow_id=flow_id, paused=True, schedules=[{"schedule": {"interval": 600}, "active": True}])
        pull_and_compare()
        assert rows(runlog, "SELECT resource_id FROM incidents") == [("shop.total",)]
        assert causes(runlog) >= {("shop.total", "ValueError: no such column: amount"), ("shop", "ValueError: no such column: amount")}
        assert health(runlog).items() >= {"shop.notify": "blocked", "shop.load": "healthy", "inner.notify": "healthy", "crash.wait": "running"}.items()
        assert [schedules(runlog)[name] for name in ["mail/nightly", "mail/off"]] == [
            {"cron": {"expressions": ["0 5 29 2 *"], "time_zone": "Europe/Berlin"}},
            "off",
        ]

        crashing.terminate()
        crashing.wait()
        cancelled.kill()
        set_state("cancel", "CANCELLED")
        set_state("shop", "COMPLETED")
        eventually(lambda: own("SELECT count(*) FROM task_run WHERE state_type = 'RUNNING'") == [(1,)], 300)
        pull_and_compare()
        assert (health(runlog)["crash"], health(runlog)["shop"]) == ("failing", "healthy")
        assert all(link.startswith(f"{url}/runs/") for (link,) in rows(runlog, "SELECT url FROM runs"))
        assert_idle(runlog, *pull)
