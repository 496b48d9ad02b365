"""Real Airflow, dbt and a Python extract, wired as the guides say and then broken. `.ci/trial` runs this.

The scenarios share one Airflow and one store, and each has a pipeline of its own. Every `pager.expect` accounts for all
that has happened to any incident since the one before, and for every message to each of three teams: ingest owns the
extracts, finance the models, and platform the DAGs.
"""

import json
import os
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from browser import tour
from harness import PROJECT, eventually, service
from scheduler import running_airflow
from trial.pager import Incident, Pager
from trial.shop import Shop

DAGS = Path(__file__).with_name("trial") / "dags.py"
# How a run's two tasks ended, by Airflow.
SUCCEEDED, EXTRACT_FAILED, DBT_FAILED = ("success", "success"), ("failed", "upstream_failed"), ("success", "failed")
# The scheduled DAG was last due hours ago, and is not due again during the trial.
DAG_OPTIONS = {"retry": {"retries": 1}, "cleared_task": {"retries": 1}, "backfill": {"cron": f"0 {(datetime.now(UTC).hour - 6) % 24} * * *"}}


def scenario(test):
    return test.name.removeprefix("test_")


@pytest.fixture(scope="module")
def airflow(module_runlog, pager, request):
    runlog, commands = module_runlog, module_runlog.folder / "bin"
    commands.mkdir()
    (commands / "runlog").symlink_to(os.path.abspath(shutil.which(os.environ["RUNLOG"])))
    (commands / "dbt").symlink_to(service("DBT"))
    dags = {scenario(test): DAG_OPTIONS.get(scenario(test), {}) for test in request.session.items if "shop" in test.fixturenames}
    # The monitor's first pass may come before Airflow's first event, and needs a store.
    runlog("emit", "trial.started")
    runlog.env |= {"RUNLOG_STORE": runlog.store, "RUNLOG_CONFIG": str(runlog.folder / "runlog.toml"), "PATH": f"{commands}:{runlog.env['PATH']}"}
    runlog.env |= {"TRIAL_SHOPS": str(runlog.folder / "shops"), "TRIAL_DAGS": json.dumps(dags), "DO_NOT_TRACK": "1"}
    with running_airflow(runlog, DAGS.read_text()) as started:
        eventually(lambda: started.sql("SELECT count(*) FROM serialized_dag") == [(len(dags),)] or started.sql("SELECT 1 FROM import_error"), 300)
        assert started.sql("SELECT stacktrace FROM import_error") == []
        yield started


@pytest.fixture(scope="module")
def pager(module_runlog):
    return Pager(module_runlog)


@pytest.fixture
def shop(module_runlog, airflow, pager, request):
    made, failures = Shop(scenario(request.node), module_runlog, airflow), request.session.testsfailed
    yield made
    made.finish()
    if request.session.testsfailed == failures:
        pager.expect()
    else:
        # What a failed scenario leaves behind must not count against the next.
        pager.changes()


def test_the_trial_runs_the_recipes_in_the_guides():
    recipes = ["with runlog.open().run(", 'BashOperator(task_id="transform", bash_command="runlog run --dbt -- dbt build", cwd=']
    for text in (DAGS.read_text(), (PROJECT / "docs/airflow.md").read_text()):
        assert [recipe for recipe in recipes if recipe not in text] == []


def test_healthy(shop, pager):
    assert shop.run() == SUCCEEDED
    pager.expect()
    dag = f"job/etl/{shop.name}"
    parents = {
        f"{dag}.extract": dag,
        shop.extract: f"{dag}.extract",
        f"{dag}.transform": dag,
        shop.invocation: f"{dag}.transform",
        shop.model("revenue"): shop.invocation,
    }
    for inner, outer in parents.items():
        assert [run["parent_run_id"] for run in shop.runs(inner)] == [run["run_id"] for run in shop.runs(outer)] != [], inner
    assert set(shop.health().values()) == {"healthy"}
    assert shop.check() == 0


def test_failed_extract(shop, pager):
    assert shop.run() == SUCCEEDED
    pager.expect()

    shop.source(error="the shop's API refused the token")
    assert shop.run() == EXTRACT_FAILED
    pager.expect(opens=Incident(shop.extract, "failing", owner="ingest", cause="refused the token"))
    assert shop.check() == 3

    shop.source()
    assert shop.run() == SUCCEEDED
    pager.expect(resolves=shop.extract)
    assert shop.check() == 0


def test_failed_model(shop, pager):
    shop.edit("stg_orders", "select id, discount as amount from {{ source('raw', 'orders') }}")
    assert shop.run() == DBT_FAILED
    pager.expect(opens=Incident(shop.model("stg_orders"), "failing", owner="finance", cause="discount"))
    assert shop.health()[shop.model("revenue")] == "blocked"

    shop.restore("stg_orders")
    assert shop.run() == SUCCEEDED
    pager.expect(resolves=shop.model("stg_orders"))


def test_failed_test(shop, pager):
    shop.source(without_amount=7)
    assert shop.run() == DBT_FAILED
    [test] = [f"test/{node}" for node in json.loads((shop.folder / "main/target/manifest.json").read_text())["nodes"] if node.startswith("test.")]
    pager.expect(opens=Incident(test, "failing", owner="finance", cause="7 failing rows"))
    assert shop.health()[shop.model("stg_orders")] == "warning"

    shop.source()
    assert shop.run() == SUCCEEDED
    pager.expect(resolves=test)


def test_compile_error(shop, pager):
    """dbt writes no results, and the last build's are still in `target/`. These runs have no logical date."""
    assert shop.run(has_date=False) == SUCCEEDED
    pager.expect()

    shop.edit("revenue", "select * from {{ ref('refunds') }}")
    assert shop.run(has_date=False) == DBT_FAILED
    pager.expect(opens=Incident(shop.invocation, "failing", owner="platform", cause="refunds", affects=()))
    assert len(shop.runs(shop.model("revenue"))) == 1

    shop.restore("revenue")
    assert shop.run(has_date=False) == SUCCEEDED
    pager.expect(resolves=shop.invocation)


def test_hang(shop, pager):
    shop.start_and_hold()
    pager.expect()

    shop.configure(shop.extract, 'max_runtime = "5s"')
    limit = datetime.now(UTC) + timedelta(seconds=5)
    shop.watch(lambda: datetime.now(UTC) > limit)
    pager.expect(opens=Incident(shop.extract, "stuck", owner="ingest"))

    assert shop.finish() == SUCCEEDED
    pager.expect(resolves=shop.extract)


def test_no_rows(shop, pager):
    shop.seed(shop.extract, datetime.now(UTC) - timedelta(days=1), days=42)
    pager.expect()

    shop.source(rows=0)
    assert shop.run() == SUCCEEDED
    pager.expect(opens=Incident(shop.extract, "unusual", owner="ingest", cause="rows", affects=()))
    assert shop.check() == 3

    shop.source()
    assert shop.run() == SUCCEEDED
    pager.expect(resolves=shop.extract)


def test_missed_deadline(shop, pager):
    """The model was ready in time on earlier days. Today the extract is still waiting for its source."""
    revenue = shop.model("revenue")
    assert shop.shell("dbt parse && runlog append --source dbt target/") == 0
    shop.start_and_hold()
    deadline = (datetime.now(UTC) + timedelta(seconds=75)).replace(second=0, microsecond=0)
    shop.seed(revenue, deadline - timedelta(days=1, minutes=10), days=3)
    shop.configure(revenue, f'ready_by = "{deadline.minute} {deadline.hour} * * *"')
    pager.expect()

    shop.watch(lambda: datetime.now(UTC) > deadline)
    pager.expect(opens=Incident(shop.extract, "late", owner="ingest", cause="revenue was not ready", affects=("finance",)))

    assert shop.finish() == SUCCEEDED
    pager.expect(resolves=shop.extract)


def test_retry(shop, pager):
    shop.source(error="the connection was reset", failing_tries=1)
    first_try_fails = "{% if env_var('AIRFLOW_CTX_TRY_NUMBER') == '1' %} error('the warehouse is waking up') {% else %} sum(amount) {% endif %}"
    shop.edit("revenue", f"select {first_try_fails} as total from {{{{ ref('stg_orders') }}}}")
    assert shop.run() == SUCCEEDED
    for resource in (shop.extract, shop.invocation, shop.model("revenue")):
        assert [run["status"] for run in shop.runs(resource)] == ["failed", "completed"], resource
    pager.expect()


def test_cleared_task(shop, pager):
    """Clearing grants the retry again, so the third try's failure is no news."""
    shop.source(error="the export is not there yet", failing_tries=3)
    assert shop.run() == EXTRACT_FAILED
    pager.expect(opens=Incident(shop.extract, "failing", owner="ingest", cause="not there yet"))

    assert shop.clear_failed_tasks() == SUCCEEDED
    assert [run["status"] for run in shop.runs(shop.extract)] == ["failed", "failed", "failed", "completed"]
    pager.expect(resolves=shop.extract)


def test_backfill(shop, pager):
    shop.source(error="today's file is truncated")
    assert shop.unpause() == EXTRACT_FAILED
    pager.expect(opens=Incident(shop.extract, "failing", owner="ingest", cause="truncated", severity="critical"))

    shop.source()
    assert shop.backfill(days_ago=3) == SUCCEEDED
    pager.expect()
    assert shop.health()[shop.extract] == "failing"

    assert shop.clear_failed_tasks() == SUCCEEDED
    pager.expect(resolves=shop.extract)

    shop.source(error="the archive keeps only a week")
    assert shop.backfill(days_ago=10) == EXTRACT_FAILED
    pager.expect(opens=Incident(shop.extract, "failing a backfill", owner="ingest", cause="only a week", severity="warning"))
    assert set(shop.health().values()) == {"healthy"}
    assert [bool(run["backfill"]) for run in shop.runs(shop.extract)] == [False, True, False, True]


def test_dev_and_ci(shop, pager):
    revenue = shop.model("revenue")
    shop.edit("revenue", "select sum(amount) / 'a dozen'::int as total from {{ ref('stg_orders') }}")
    assert shop.run() == DBT_FAILED
    pager.expect(opens=Incident(revenue, "failing", owner="finance", cause="a dozen"))
    production = shop.health()

    # A laptop has the fix. It builds with a named target, and then with a default one that has another schema.
    profiles = shop.checkout("fix") / "profiles.yml"
    assert shop.shell("runlog run --dbt -- dbt build --target dev", "fix") == 0
    pager.expect()
    profiles.write_text(profiles.read_text().replace("target: prod", "target: dev").replace("analytics_dev", "sandbox_7"))
    assert shop.shell("runlog run --dbt -- dbt build", "fix") == 0
    pager.expect()
    assert shop.health() == production

    # CI builds a branch that lacks one model and breaks the other.
    (shop.checkout("branch") / "models/revenue.sql").unlink()
    shop.edit("stg_orders", "select * from a_table_that_is_missing", "branch")
    assert shop.shell("runlog run --dbt -- dbt build --target ci", "branch") == 1
    pager.expect()
    assert shop.health() == production
    builds = [(run["environment"], run["status"]) for run in shop.runs(shop.model("stg_orders"))]
    assert builds == [(None, "completed"), ("dev", "completed"), ("sandbox_7", "completed"), ("ci", "failed")]
    assert [run["environment"] for run in shop.runs(shop.invocation)] == [None, "dev", "sandbox_7", "ci"]

    shop.restore("revenue")
    assert shop.run() == SUCCEEDED
    pager.expect(resolves=revenue)


def test_renamed_model(shop, pager):
    """A failing model is mended under a new name, so it never succeeds under the old one."""
    old, models = shop.model("revenue"), shop.folder / "main/models"
    shop.edit("revenue", "select grand_total(amount) from {{ ref('stg_orders') }}")
    assert shop.run() == DBT_FAILED
    pager.expect(opens=Incident(old, "failing", owner="finance", cause="grand_total"))

    shop.restore("revenue")
    (models / "revenue.sql").rename(models / "turnover.sql")
    assert shop.run() == SUCCEEDED
    pager.expect(resolves=old)
    assert pager.latest(old)["closed_by"] == "retire"
    assert (shop.health()[old], shop.health()[shop.model("turnover")]) == ("retired", "healthy")


def test_the_dashboard_shows_all_of_this(module_runlog, page):
    tour(page, module_runlog)
