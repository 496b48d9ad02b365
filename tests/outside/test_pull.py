"""Pulling from stand-ins for Fivetran and dbt Cloud. `real_pull.py` has the orchestrators."""

import itertools
import json
import random
import threading
from datetime import timedelta
from pathlib import Path

import pytest
from harness import EVENTS, eventually, peak_memory
from services import DbtCloud, Fivetran, Service, ago

STATUSES = {"COMPLETED": "completed", "FAILURE": "failed", "CANCELED": "cancelled", 10: "completed", 20: "failed", 30: "cancelled"}


@pytest.fixture
def fivetran(runlog):
    with Fivetran() as service:
        runlog.env["FIVETRAN"] = service.SECRET
        service.section = f"[[pull]]\nname = 'ft'\nkind = 'fivetran'\nurl = '{service.url}'\nuser = '{service.KEY}'\nsecret_env = 'FIVETRAN'\n"
        runlog.configure(service.section)
        yield service


@pytest.fixture
def cloud(runlog):
    with DbtCloud() as service:
        runlog.env["DBT"] = service.TOKEN
        service.section = f"[[pull]]\nname = 'dbt'\nkind = 'dbt_cloud'\nurl = '{service.url}'\nsecret_env = 'DBT'\n"
        runlog.configure(service.section)
        yield service


def rows(runlog, query):
    return sorted((tuple(row.values()) for row in runlog.sql(query)), key=repr)


def micros(time):
    return time and round(time.timestamp() * 1e6)


def assert_runs_equal(runlog, fivetran=None, cloud=None):
    expected = [(it["sync_id"], STATUSES.get(it["status"]), it["start"], it["end"]) for syncs in fivetran.syncs.values() for it in syncs] if fivetran else []
    expected += [(str(it["id"]), STATUSES.get(it["status"]), it["started_at"], it["finished_at"]) for it in cloud.runs.values()] if cloud else []
    stored = rows(runlog, "SELECT run_id, status, CAST(started_at AS BIGINT) AS a, CAST(ended_at AS BIGINT) AS b FROM runs WHERE source <> 'dbt'")
    assert stored == sorted(((id, status, micros(start), micros(end)) for id, status, start, end in expected), key=repr)


def assert_no_event_is_doubled(runlog):
    assert runlog.sql(f"SELECT run_id FROM {EVENTS} WHERE event_type LIKE 'run.%' GROUP BY run_id, resource_id, event_type HAVING count(*) > 1") == []


def commits(runlog):
    return sorted(Path(runlog.store).glob("delta/*/_delta_log/*.json"))


def health(runlog):
    return dict(rows(runlog, "SELECT resource_id, health FROM resource_health"))


def open_incidents(runlog):
    return [root for (root,) in rows(runlog, "SELECT resource_id FROM incidents WHERE resolved_at IS NULL")]


def later(runlog, **length):
    return runlog("monitor", "--now", (ago() + timedelta(**length)).isoformat()).stdout


def sync_for_weeks(fivetran, id, days=20, failing=(), **more):
    """A sync every six hours, until a quarter of an hour ago. `failing` counts back from the last."""
    fivetran.connect(id, **more)
    for back in range(days * 4, -1, -1):
        fivetran.sync(id, ago(hours=6 * back, minutes=15), *(["FAILURE", f"{id}: the source timed out"] if back in failing else []))


def artifacts(at, **statuses):
    """A manifest in which `daily` reads `orders`, which reads Fivetran's table, and the results of these models."""
    source = {"relation_name": "shop_raw.orders", "depends_on": {"nodes": []}}
    models = {"model.shop.orders": "source.shop.raw.orders", "model.shop.daily": "model.shop.orders"}
    nodes = {id: {"relation_name": f"analytics.{id[11:]}", "depends_on": {"nodes": [before]}, "meta": {"owner": "finance"}} for id, before in models.items()}
    metadata = {"generated_at": (at + timedelta(seconds=30)).isoformat(), "invocation_id": f"{at}{list(statuses)}", "project_name": "shop"}
    manifest = {"metadata": metadata | {"dbt_schema_version": "https://schemas.getdbt.com/dbt/manifest/v12.json"}, "nodes": nodes}
    results = [{"unique_id": f"model.shop.{name}", "status": it, "message": "division by zero" * (it == "error")} for name, it in statuses.items()]
    return {"manifest.json": manifest | {"sources": {"source.shop.raw.orders": source}}, "run_results.json": {"metadata": metadata, "results": results}}


def build(cloud, job, at, daily="success", **more):
    status = 10 if daily == "success" else 20
    steps = [("dbt deps", 10, "", {}), ("dbt run -s orders", 10, "", artifacts(at, orders="success"))]
    return cloud.run(job, at, status, [*steps, ("dbt run -s daily", status, f"Running\nDatabase Error: {daily}", artifacts(at, daily=daily))], **more)


def test_fivetran_gives_the_account_every_sync_and_what_is_broken(runlog, fivetran):
    sync_for_weeks(fivetran, "shop", failing=[30, 31, 32])
    sync_for_weeks(fivetran, "ads", group="lake", failing=[0, 1])
    fivetran.connections["ads"]["status"] |= {"setup_state": "broken", "tasks": [{"code": "reconnect", "message": "Reconnect"}]}
    fivetran.connect("old", paused=True)
    fivetran.sync("old", ago(days=50), "FAILURE")
    fivetran.sync("shop", ago(minutes=9), "CANCELED")
    fivetran.sync("shop", ago(minutes=5), None)
    runlog.env["RUNLOG_PULL_SECRET"] = fivetran.SECRET
    runlog.configure("")
    assert "opened 1 incident" in runlog("pull", "fivetran", fivetran.url, "--user", fivetran.KEY).stderr

    assert_runs_equal(runlog, fivetran)
    assert (health(runlog), open_incidents(runlog)) == ({"shop": "running", "ads": "failing", "old": "paused"}, ["ads"])
    assert rows(runlog, "SELECT DISTINCT destination_id, resource_name, url, error_message FROM runs WHERE resource_id = 'ads' AND status = 'failed'") == [
        ("lake", "ads_raw", "https://fivetran.com/dashboard/connections/ads/status", "ads: the source timed out")
    ]
    assert rows(runlog, f"SELECT resource_id, severity FROM {EVENTS} WHERE event_type = 'connection.auth_expired'") == [("ads", "critical")]
    assert rows(runlog, "SELECT id, name FROM fivetran_log.account") == [("acme", "Acme")]
    assert rows(runlog, "SELECT id, account_id, region FROM fivetran_log.destination") == [(id, "acme", "GCP_US_EAST4") for id in ["lake", "warehouse"]]
    assert rows(runlog, "SELECT connector_id, destination_id, paused FROM fivetran_log.connector") == [
        ("ads", "lake", False),
        ("old", "warehouse", True),
        ("shop", "warehouse", False),
    ]
    assert rows(runlog, "SELECT email FROM fivetran_log.user") == [(user["email"],) for user in fivetran.users]
    assert rows(runlog, "SELECT user_id, role FROM fivetran_log.account_membership") == [(user["id"], user["role"]) for user in fivetran.users]
    members = sorted((group, *member) for group, members in fivetran.members.items() for member in members.items())
    assert rows(runlog, "SELECT destination_id, user_id, role FROM fivetran_log.destination_membership") == members
    assert runlog.sql("SELECT * FROM fivetran_log.log") == []


def test_fivetran_is_followed_as_it_changes(runlog, fivetran):
    sync_for_weeks(fivetran, "shop", days=3)
    sync_for_weeks(fivetran, "ads", days=3, failing=[0])
    fivetran.sync("shop", ago(minutes=5), None)
    runlog("pull")
    before, fivetran.requests[:] = commits(runlog), []
    assert "ft: no new runs" in runlog("pull").stderr
    assert commits(runlog) == before and len(fivetran.requests) <= 5

    fivetran.finish("shop", "COMPLETED")
    fivetran.connections["shop"]["paused"] = True
    del fivetran.connections["ads"], fivetran.users[1]
    assert "ft: pulled 1 run" in runlog("pull").stderr
    runlog("monitor")
    assert_runs_equal(runlog, fivetran)
    assert (health(runlog), open_incidents(runlog)) == ({"shop": "paused", "ads": "retired"}, [])
    for table, column in [("user", "id"), ("account_membership", "user_id"), ("destination_membership", "user_id")]:
        assert rows(runlog, f"SELECT {column} FROM fivetran_log.{table} WHERE _fivetran_deleted") == [("user_1",)]

    fivetran.connections["shop"]["paused"] = False
    runlog("pull")
    assert "resource.stale" not in later(runlog, hours=6) and "resource.stale sync/shop" in later(runlog, hours=7)


def test_fivetran_can_be_limited_to_one_destination(runlog, fivetran):
    sync_for_weeks(fivetran, "shop", days=1)
    sync_for_weeks(fivetran, "ads", days=1, group="lake")
    runlog.configure(fivetran.section + "destination = 'Lake'")
    assert "lake (Lake)" in runlog("pull", check=False).stderr
    runlog.configure(fivetran.section + "destination = 'lake'")
    runlog("pull")
    assert rows(runlog, "SELECT DISTINCT resource_id FROM runs") == [("ads",)]
    assert rows(runlog, "SELECT id FROM fivetran_log.destination UNION ALL SELECT id FROM fivetran_log.user") == [("lake",), ("user_2",)]


def test_a_sync_that_is_also_in_an_export_is_one_run_with_its_rows(runlog, fivetran):
    fivetran.connect("shop")
    fivetran.sync("shop", ago(hours=1))
    runlog("pull")
    logged = [
        (1, "sync_start", {}),
        (20, "records_modified", {"count": 12, "table": "orders", "schema": "shop_raw"}),
        (51, "sync_end", {"status": "SUCCESSFUL"}),
    ]
    common = {"connection_id": "shop", "sync_id": "shop-0", "event": "INFO"}
    log = [
        common | {"time_stamp": fivetran.time(ago(hours=1, seconds=-at)), "message_event": name, "message_data": json.dumps(data)} for at, name, data in logged
    ]
    runlog("append", input="\n".join(map(json.dumps, log)))
    assert rows(runlog, "SELECT run_id, destination_id, status, row_count FROM runs") == [("shop-0", "warehouse", "completed", 12)]


def test_dbt_cloud_gives_jobs_environments_and_every_steps_artifacts(runlog, cloud, fivetran):
    cloud.job(1, "Nightly", cron="0 5 * * *")
    cloud.job(2, "Pull requests", job_type="ci")
    cloud.job(3, "Release", environment=2)
    cloud.job(4, "Deleted")
    for days in [3, 2]:
        build(cloud, 1, ago(days=days))
    failed = build(cloud, 1, ago(hours=2), "error")
    build(cloud, 2, ago(hours=1), sha="b2")
    build(cloud, 3, ago(minutes=30))
    cloud.run(4, ago(days=30), 20)
    cloud.run(3, ago(minutes=9), 30)
    cloud.run(3, ago(minutes=1), 3)
    del cloud.jobs[4]
    sync_for_weeks(fivetran, "shop", days=1)
    runlog.configure(cloud.section + "destination = 'warehouse'\n" + fivetran.section)
    runlog("pull")

    assert_runs_equal(runlog, fivetran, cloud)
    jobs = rows(runlog, "SELECT DISTINCT resource_name, environment FROM runs WHERE source = 'dbt_cloud'")
    assert jobs == [("4", None), ("Nightly", None), ("Pull requests", "ci"), ("Release", "staging")]
    assert rows(runlog, f"SELECT resource_name, status, url FROM runs WHERE parent_run_id = '{failed}'") == [
        (name, status, cloud.runs[failed]["href"]) for name, status in [("daily", "failed"), ("orders", "completed")]
    ]
    assert rows(runlog, "SELECT count(*) FROM runs WHERE source = 'dbt'") == [(10,)]
    assert rows(runlog, "SELECT resource_id, owners FROM incidents") == [("model.shop.daily", "finance")]
    assert health(runlog)["4"] == "retired"
    assert ("shop", "source.shop.raw.orders") in rows(runlog, "SELECT upstream_id, downstream_id FROM lineage")
    assert sum("manifest.json" in path for path, _ in cloud.requests) == 2

    before, cloud.requests[:] = commits(runlog), []
    runlog("pull", "--name", "dbt")
    assert commits(runlog) == before and len(cloud.requests) <= 5


@pytest.mark.parametrize("is_pushed_first", [True, False])
def test_a_run_that_a_webhook_also_reports_is_one_run(runlog, cloud, is_pushed_first):
    cloud.job(1, "Nightly")
    cloud.job(2, "Pull requests", job_type="ci")
    hooks = []
    for run in [cloud.runs[cloud.run(job, ago(minutes=3), 20)] for job in [1, 2]]:
        data = {"jobId": str(run["job_definition_id"]), "runId": str(run["id"]), "runStatus": "Errored", "runStatusMessage": "as the webhook said"}
        data |= {"runStartedAt": run["started_at"].isoformat(), "runFinishedAt": run["finished_at"].isoformat()}
        hooks.append(json.dumps({"eventId": str(run["id"]), "eventType": "job.run.completed", "data": data}))
    steps = [lambda: runlog("pull"), lambda: runlog("append", input="\n".join(hooks))]
    for step in reversed(steps) if is_pushed_first else steps:
        step()
    assert_runs_equal(runlog, cloud=cloud)
    assert rows(runlog, "SELECT environment, error_message FROM runs") == [("ci", "as the webhook said"), (None, "as the webhook said")]
    if is_pushed_first:
        assert rows(runlog, f"SELECT count(*) FROM {EVENTS} WHERE status = 'failed' AND resource_id = '1'") == [(1,)]


def test_a_run_that_changes_is_corrected_however_often(runlog, cloud):
    cloud.job(1, "Nightly")
    id = cloud.run(1, ago(seconds=65), 3)
    runlog("pull")
    for status in [20, 10, 20, 10, 30]:
        cloud.finish(id, status)
        runlog("pull")
        runlog("monitor")
        assert_runs_equal(runlog, cloud=cloud)
        assert health(runlog) == {"1": "failing" if status == 20 else "healthy"}
    runlog("maintain")
    runlog("verify")
    assert_runs_equal(runlog, cloud=cloud)
    # In a copy, every outcome arrives at once.
    cloud.finish(id, 10)
    runlog("pull")
    exported, runlog.store = runlog("sql", "--output", "jsonl", f"SELECT * FROM {EVENTS}").stdout, f"{runlog.store}-copy"
    runlog("append", input=exported)
    assert_runs_equal(runlog, cloud=cloud)


def test_history_that_fivetran_no_longer_has_holds_nothing_up(runlog, fivetran):
    fivetran.days_kept = 7
    sync_for_weeks(fivetran, "shop", days=6)
    runlog("pull")
    assert_runs_equal(runlog, fivetran)


def test_more_history_can_be_asked_for_later(runlog, cloud, fivetran):
    cloud.job(1, "Nightly")
    for days in range(120, 0, -1):
        cloud.run(1, ago(days=days, hours=-1))
    sync_for_weeks(fivetran, "shop")
    runlog.configure(cloud.section + fivetran.section)
    runlog("pull", "--since", "3d")
    assert rows(runlog, "SELECT source, count(*) FROM runs GROUP BY 1") == [("dbt_cloud", 3), ("fivetran_api", 12)]
    runlog("pull", "--since", "200d")
    assert_runs_equal(runlog, fivetran, cloud)
    assert_no_event_is_doubled(runlog)


def test_throttling_and_server_errors_lose_nothing(runlog, cloud, fivetran):
    cloud.job(1, "Nightly")
    for minutes in range(250):
        cloud.run(1, ago(hours=5, minutes=minutes // 120))
    build(cloud, 1, ago(hours=1))
    sync_for_weeks(fivetran, "shop", days=8)
    for service in [cloud, fivetran]:
        faults = itertools.chain([(429, {"Retry-After": "1"}), None, (429, {"Retry-After": "1"})], itertools.cycle([None, (503, {}), None, None, (500, {})]))
        service.fault = lambda _, faults=faults: next(faults)
    runlog.configure(cloud.section + fivetran.section)
    runlog("pull", "--since", "9d")
    assert_runs_equal(runlog, fivetran, cloud)
    assert_no_event_is_doubled(runlog)


def test_a_long_rate_limit_keeps_what_was_fetched_and_is_honoured_by_the_next_pull(runlog, fivetran):
    sync_for_weeks(fivetran, "shop", days=1)
    sync_for_weeks(fivetran, "ads", days=1)
    fivetran.fault = lambda path: "/ads/" in path and (429, {"Retry-After": "3600"})
    assert "asked not to be called before" in runlog("pull", check=False).stderr
    assert rows(runlog, "SELECT resource_id, count(*) FROM runs GROUP BY 1") == [("shop", 5)]
    fivetran.requests.clear()
    assert runlog("pull", check=False).returncode == 1 and fivetran.requests == []


@pytest.mark.parametrize("seed", range(2))
def test_pulls_that_fail_are_killed_and_race_lose_and_double_nothing(anywhere, cloud, seed):
    runlog, choose = anywhere, random.Random(seed)
    cloud.job(1, "Often")
    for minutes in range(900):
        cloud.run(1, ago(hours=1, minutes=minutes // 3), choose.choice([10, 10, 10, 30]))
    for hours in range(20, 10, -1):
        build(cloud, 1, ago(hours=hours))
    for _ in range(4):
        pulls, left = [runlog.start("pull") for _ in range(choose.choice([1, 2]))], itertools.count(choose.randrange(4, 45), -1)

        def fault(_, pulls=pulls, left=left, kills=choose.random() < 0.5):  # noqa: B008
            if next(left) <= 0:
                if kills:
                    pulls[0].kill()
                return 403, {}

        cloud.fault = fault
        for pull in pulls:
            pull.wait()
    cloud.fault = lambda _: None
    assert [pull.wait() for pull in [runlog.start("pull") for _ in range(3)]] == [0, 0, 0]
    runlog("pull")
    assert_runs_equal(runlog, cloud=cloud)
    assert rows(runlog, "SELECT count(*) FROM runs WHERE source = 'dbt'") == [(20,)]
    assert_no_event_is_doubled(runlog)


def test_a_secret_reaches_no_output_no_file_and_no_other_host(runlog, cloud, fivetran):
    cloud.job(1, "Nightly")
    cloud.run(1, ago(hours=1), 20, [("dbt build", 20, f"Error: the token {cloud.TOKEN} is wrong", {})])
    sync_for_weeks(fivetran, "shop", days=1)
    fivetran.sync("shop", ago(minutes=2), "FAILURE", f"bad header {fivetran.authorization} {fivetran.SECRET}")
    runlog.configure(cloud.section + fivetran.section)
    said = runlog("-vv", "pull").stderr
    for service in [cloud, fivetran]:
        service.fault = lambda _, service=service: (401, {}, f"{service.authorization} is not valid".encode())
    said += runlog("-vv", "pull", check=False).stderr
    with Service() as elsewhere:
        cloud.fault = fivetran.fault = lambda path: (307, {"Location": elsewhere.url + path})
        said += runlog("-vv", "pull", check=False).stderr
        assert f"it redirects to {elsewhere.url}" in said and elsewhere.requests == []
    stored = json.dumps([runlog.sql(f"SELECT * FROM {table}") for table in [EVENTS, "fivetran_log.connector"]])
    files = "".join(file.read_text() for file in commits(runlog))
    assert "the token *** is wrong" in stored and "Bearer *** is not valid" in stored
    for secret in [cloud.TOKEN, fivetran.SECRET, fivetran.authorization[6:], "the-sources-password"]:
        assert secret not in said + stored + files


def test_a_mistake_names_its_cause_and_leaves_no_store(runlog, cloud):
    runlog.configure("")
    runlog.env["RUNLOG_PULL_SECRET"], cloud.accounts = cloud.TOKEN, [7, 8]
    mistakes = {
        "the settings have no [[pull]]": [],
        "it needs a url": ["airflow"],
        "must start with http": ["dagster", "localhost:3000"],
        "must hold no credentials": ["airflow", "http://me:hunter22@127.0.0.1:1"],
        "Fivetran's API key": ["fivetran", cloud.url],
        "variable NOWHERE is not set": ["dbt_cloud", cloud.url, "--secret-env", "NOWHERE"],
        "the accounts [7, 8]": ["dbt_cloud", cloud.url],
        "check the kind and the url": ["airflow", cloud.url],
    }
    for cause, arguments in mistakes.items():
        done = runlog("pull", *arguments, check=False)
        assert done.returncode == 1 and cause in done.stderr and "hunter22" not in done.stderr
    assert not Path(runlog.store).exists()
    assert "airflow, dagster, prefect, dbt_cloud, fivetran" in runlog("pull", "--help").stdout


def test_history_tells_nobody_except_of_what_is_still_broken(runlog, fivetran, receiver):
    sync_for_weeks(fivetran, "mended", failing=[1, 2, *range(8, 44)])
    fivetran.connect("weekly", schedule_type="manual")
    fivetran.sync("weekly", ago(days=12))
    fivetran.sync("weekly", ago(days=5), "FAILURE", "the bucket is gone")
    sync_for_weeks(fivetran, "zeta")
    runlog.configure(fivetran.section + receiver.sink("slack", "send = 'incidents'") + receiver.sink("slack", name="events"))
    # This backfill is cut short at the first week that starts after the old failures.
    fivetran.fault = lambda path: path.partition("start_time=")[2][:10] > str(ago(days=10).date()) and (403, {})
    runlog("pull", "fivetran", fivetran.url, "--user", fivetran.KEY, "--secret-env", "FIVETRAN", check=False)
    assert health(runlog) == {"mended": "failing"} and "incident" not in runlog("monitor").stdout
    fivetran.fault = lambda _: None
    for command in ["pull", "monitor", "deliver"]:
        runlog(command)
    assert [json.loads(body)["text"].split("\n")[:2] for _, body in receiver.accepted] == [["sync/weekly_raw in warehouse is failing", "the bucket is gone"]]
    assert_no_event_is_doubled(runlog)


def test_while_a_pull_fails_it_is_the_incident_and_holds_up_no_other(runlog, cloud, fivetran):
    sync_for_weeks(fivetran, "shop", days=2)
    cloud.job(1, "Hourly", cron="0 * * * *")
    cloud.run(1, ago(minutes=2))
    runlog.configure(fivetran.section + cloud.section)
    runlog("pull")
    is_back = threading.Event()
    fivetran.fault = lambda _: (403, {}) if is_back.wait() else None
    cloud.run(1, ago(seconds=65))
    pull = runlog.start("pull")
    eventually(lambda: rows(runlog, "SELECT count(*) FROM runs WHERE source = 'dbt_cloud'") == [(2,)])
    is_back.set()
    assert pull.wait() == 1
    assert "sync/shop" not in later(runlog, hours=9)
    assert open_incidents(runlog) == ["1", "ft"]
    fivetran.fault = lambda _: None
    runlog("pull")
    assert "resource.stale sync/shop" in later(runlog, hours=10) and "ft" not in open_incidents(runlog)


def test_the_server_pulls_on_a_timer(runlog, cloud):
    cloud.job(1, "Nightly")
    runlog.configure("serve = { pull_every = '300ms', monitor_every = '300ms' }\n" + cloud.section)
    runlog.serve()
    eventually(lambda: len(cloud.requests) > 12)
    cloud.run(1, ago(seconds=65), 20)
    eventually(lambda: open_incidents(runlog) == ["1"])


def test_a_backfill_of_100000_runs_stays_within_the_memory_setting(runlog, cloud):
    for job in range(100):
        cloud.job(job, f"Job {job}")
    for minutes in range(100_000, 0, -1):
        cloud.run(minutes % 100, ago(minutes=minutes))
    code, errors, peak = peak_memory(runlog, "pull")
    assert code == 0 and "pulled 100,000 runs" in errors, errors
    assert peak < 256 << 20
    assert rows(runlog, "SELECT count(*) AS a, count(DISTINCT run_id) AS b FROM runs WHERE status = 'completed'") == [(100_000, 100_000)]


def test_a_schedule_that_is_switched_off_expects_nothing_until_it_is_on_again(runlog, cloud):
    cloud.job(1, "Hourly", cron="0 * * * *")
    for hours in range(80, 4, -1):
        build(cloud, 1, ago(hours=hours).replace(minute=0))
    cloud.jobs[1]["triggers"]["schedule"] = False
    assert "opened 0 incidents" in runlog("pull").stderr
    cloud.jobs[1]["triggers"]["schedule"] = True
    runlog("pull")
    assert runlog("monitor").stdout == ""
    assert "resource.stale dbt_job/1" in later(runlog, hours=2)
    del cloud.jobs[1]
    cloud.job(2, "Another")
    runlog("pull")
    later(runlog, hours=3)
    assert (health(runlog)["1"], open_incidents(runlog)) == ("retired", [])


def test_assets_that_one_step_fails_together_are_one_incident(runlog):
    common = {"occurred_at": ago(minutes=1).isoformat(), "event_type": "run.failed", "resource_type": "asset", "attributes": {"parent_run_id": "run"}}
    errors = {"orders": "ValueError: orders broke", "users": "ValueError: orders broke", "other": "KeyError: region"}
    runlog("append", input="\n".join(json.dumps(common | {"resource_id": id, "run_id": id, "error_message": error}) for id, error in errors.items()))
    runlog("monitor")
    assert open_incidents(runlog) == ["orders", "other"]


def test_a_pull_leaves_a_store_that_has_a_monitor_to_it(runlog, cloud):
    cloud.job(1, "Nightly")
    cloud.run(1, ago(hours=1), 20)
    runlog("emit", "run.completed", "--resource", "cron/backup")
    runlog("monitor")
    assert "runlog monitor" in runlog("pull", "dbt_cloud", cloud.url, "--secret-env", "DBT").stderr
    assert open_incidents(runlog) == []
    assert "incident.opened dbt_job/1" in runlog("monitor").stdout


def test_a_pulled_task_follows_its_workflow(runlog):
    """The events are those that a pull of an orchestrator makes."""

    def add(job, event_type, days):
        task_of = {"task_of": job.split(".")[0]} if "." in job else {}
        event = {"occurred_at": ago(days=days).isoformat(), "event_type": event_type, "resource_type": "job", "resource_id": job, "source": "airflow"}
        events.append(json.dumps(event | {"run_id": f"{job}{days}", "error_message": job, "attributes": {"pulled_by": "any"} | task_of}))

    events = []
    for workflow in ["paused", "gone", "changed", "broken"]:
        add(f"{workflow}.task", "run.failed", 20)
        add(workflow, "run.failed", 20)
    add("paused", "resource.paused", 1)
    add("gone", "resource.retired", 1)
    add("gone", "resource.described", 2)
    for days in range(19, -1, -1):
        add("changed", "run.completed", days)
        if days > 3:
            add("changed.sometimes", "run.completed", days)
    add("broken", "run.completed", 16)
    runlog("append", input="\n".join(events))
    runlog("monitor")
    tasks = {"paused.task": "failing", "gone.task": "retired", "changed.task": "retired", "changed.sometimes": "healthy", "broken.task": "failing"}
    assert health(runlog).items() >= tasks.items()
    assert [root for root in open_incidents(runlog) if not root.startswith("broken")] == []
