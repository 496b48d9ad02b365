"""One scenario's pipeline. Its DAG, extract, dbt project and warehouse all have the scenario's name."""

import json
import shutil
import subprocess
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from harness import EVENTS, eventually
from trial.pager import root_of

# Seconds. Only a broken stack or a very busy machine takes this long.
LONGEST_WAIT = 400


class Shop:
    def __init__(self, name, runlog, airflow):
        self.name, self.runlog, self.airflow = name, runlog, airflow
        self.folder = runlog.folder / "shops" / name
        self.extract, self.invocation = f"sync/{name}", f"dbt/{name}"
        self.checkout("main")
        self.source()

    def model(self, name):
        return f"model/model.{self.name}.{name}"

    def checkout(self, branch):
        """Makes a working copy of the dbt project, with nothing wrong in it. The DAG builds `main`."""
        shutil.copytree(Path(__file__).with_name("project"), self.folder / branch)
        for file in (self.folder / branch).glob("*.yml"):
            file.write_text(file.read_text().replace("shop", self.name))
        return self.folder / branch

    def edit(self, model, sql, branch="main"):
        (self.folder / branch / f"models/{model}.sql").write_text(sql)

    def restore(self, model):
        self.edit(model, (Path(__file__).parent / f"project/models/{model}.sql").read_text())

    def source(self, rows=1000, without_amount=0, error=None, failing_tries=99):
        """Sets what the extract finds from now on."""
        (self.folder / "source.json").write_text(json.dumps({"rows": rows, "without_amount": without_amount, "error": error, "failing_tries": failing_tries}))

    def configure(self, resource, setting):
        """Adds to the settings in one step, since a pass may be reading them."""
        settings, new = self.runlog.folder / "runlog.toml", self.runlog.folder / "new.toml"
        new.write_text(f'{settings.read_text()}\n[resource."{resource}"]\n{setting}\n')
        new.replace(settings)

    def seed(self, resource, latest, days):
        """Records a success of about 1,000 rows at `latest`, and on the days before it."""
        kind, _, name = resource.partition("/")
        events = []
        for day in range(days):
            start, run = latest - timedelta(days=day), {"resource_type": kind, "resource_id": name, "run_id": f"{self.name}-{day}"}
            events.append(run | {"event_type": "run.started", "occurred_at": start.isoformat()})
            end = {"event_type": "run.completed", "occurred_at": (start + timedelta(seconds=20)).isoformat(), "metrics": {"rows": 950 + day * 37 % 100}}
            events.append(run | end)
        self.runlog("append", input="\n".join(map(json.dumps, events)))

    def shell(self, command, branch="main"):
        """Runs a command outside Airflow, in a working copy, and returns its exit code."""
        with (self.folder / "shell.log").open("a") as log:
            return subprocess.run(command, shell=True, cwd=self.folder / branch, env=self.runlog.env, stdout=log, stderr=log, timeout=LONGEST_WAIT).returncode

    def trigger(self, has_date=True):
        date = datetime.now(UTC).isoformat() if has_date else None
        self.airflow.call("POST", f"dags/{self.name}/dagRuns", logical_date=date)

    def run(self, has_date=True):
        self.trigger(has_date)
        return self.finish()

    def start_and_hold(self):
        """Starts a run, and returns once its extract is waiting for the source. `finish` lets it go on."""
        (self.folder / "hold").touch()
        self.trigger()
        self.watch((self.folder / "held").exists)
        self.watch(lambda: self.runs(self.extract))

    def unpause(self):
        self.airflow.call("PATCH", f"dags/{self.name}?update_mask=is_paused", is_paused=False)
        self.watch(self.dag_runs)
        return self.finish()

    def clear_failed_tasks(self):
        [(run,)] = self.airflow.sql("SELECT run_id FROM dag_run WHERE dag_id = ? AND state = 'failed'", self.name)
        self.airflow.call("POST", f"dags/{self.name}/clearTaskInstances", dag_run_id=run, only_failed=True, reset_dag_runs=True, dry_run=False)
        return self.finish(run)

    def backfill(self, days_ago):
        # Airflow refuses a backfill until it has noticed that the last one is over.
        eventually(lambda: not self.airflow.sql("SELECT id FROM backfill WHERE dag_id = ? AND completed_at IS NULL", self.name), LONGEST_WAIT)
        end = datetime.now(UTC) - timedelta(days=days_ago)
        self.airflow.call("POST", "backfills", dag_id=self.name, from_date=(end - timedelta(days=1)).isoformat(), to_date=end.isoformat())
        return self.finish()

    def dag_runs(self):
        return self.airflow.sql("SELECT run_id, state, clear_number FROM dag_run WHERE dag_id = ? ORDER BY id", self.name)

    def tries(self):
        """The state of each try of each task, by Airflow's own database."""
        tried = "SELECT run_id, task_id, try_number, state FROM {} WHERE dag_id = ?1 AND try_number > 0 AND state <> 'upstream_failed'"
        return self.airflow.sql(f"{tried.format('task_instance')} UNION {tried.format('task_instance_history')}", self.name)

    def finish(self, run=None):
        """Waits until the DAG is idle and all its ends are stored. Returns the tasks' states in a run of it, by default the newest."""
        (self.folder / "hold").unlink(missing_ok=True)
        self.watch(lambda: all(state in ("success", "failed") for _, state, _ in self.dag_runs()))
        expected = len(self.tries()) + sum(1 + clears for _, _, clears in self.dag_runs())
        ended = f"""SELECT run_id FROM {EVENTS} WHERE source = 'openlineage' AND split_part(resource_id, '.', 1) = 'etl/{self.name}' GROUP BY 1
            HAVING bool_or(event_type = 'run.started') AND bool_or(event_type IN ('run.completed', 'run.failed'))"""
        self.watch(lambda: len(self.runlog.sql(ended)) >= expected)
        passes = self.folder / "passes.jsonl"
        done = [json.loads(line) for line in passes.read_text().splitlines()] if passes.exists() else []
        assert [one["code"] for one in done] == [0 for *_, state in self.tries() if state != "success"], done
        run = run or next((run for run, _, _ in reversed(self.dag_runs())), None)
        states = dict(self.airflow.sql("SELECT task_id, state FROM task_instance WHERE dag_id = ? AND run_id = ?", self.name, run))
        return states.get("extract"), states.get("transform")

    def watch(self, condition):
        """Waits, and meanwhile makes passes as a server's timer would."""
        deadline, next_pass = time.monotonic() + LONGEST_WAIT, 0
        while not condition():
            assert time.monotonic() < deadline, f"it never happened; Airflow has {self.dag_runs()} and {self.tries()}"
            if time.monotonic() > next_pass:
                self.runlog("monitor")
                self.runlog("deliver")
                next_pass = time.monotonic() + 1.5
            time.sleep(0.2)

    def runs(self, resource):
        return self.runlog.sql(f"SELECT * FROM runs WHERE resource_type || '/' || resource_id = '{resource}' ORDER BY last_event_at")

    def health(self):
        """Of each of its resources, in production."""
        rows = self.runlog.sql(f"SELECT * FROM resource_health WHERE regexp_like(resource_id, '(^|[./]){self.name}($|[.])')")
        return {root_of(row): row["health"] for row in rows if not row["environment"]}

    def check(self):
        """The exit code of the gate on its last table."""
        return self.runlog("check", f"{self.name}.analytics.revenue", check=False).returncode
