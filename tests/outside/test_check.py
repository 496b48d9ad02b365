"""`check` gives one answer by the command, over HTTP and in Python, and a tenant learns only of its own."""

import datetime
import json

import pytest
import requests
import runlog as package
from harness import post

TOKENS = [("admin", ["admin"], []), ("acme", ["read", "append"], ["acme"])]


def outcome(runlog, job, status, destination, *more):
    runlog("emit", f"run.{status}", "--resource", f"job/{job}", "--destination", destination, "--message", f"{destination} {status}", *more)


@pytest.fixture
def url(runlog):
    runlog.configure("[resource.'job/report']\nafter = ['job/load']", TOKENS)
    outcome(runlog, "report", "completed", "acme")
    outcome(runlog, "load", "failed", "acme")
    outcome(runlog, "load", "completed", "acme", "--environment", "eu")
    outcome(runlog, "other", "completed", "acme")
    outcome(runlog, "other", "failed", "zenith")
    outcome(runlog, "hidden", "failed", "zenith")
    return runlog.serve()[1]


def get(url, token, **parameters):
    return requests.get(f"{url}/v1/check", parameters, headers={"Authorization": f"Bearer {token}-secret"}, timeout=120)


def test_the_command_the_route_and_python_agree(runlog, url):
    done = runlog("check", "report", "--destination", "acme", "--json", check=False)
    answer = json.loads(done.stdout)
    assert (done.returncode, [(it["resource"], it["state"], it["reason"]) for it in answer["problems"]]) == (3, [("job/load", "failing", "acme failed")])
    assert get(url, "acme", name="report").json() == answer
    config = runlog.folder / "runlog.toml"
    for log in (package.open(runlog.store, destination="acme", config=config), package.open(url, token="acme-secret")):
        checked = log.check("report")
        assert not checked and str(checked) == "job/load is failing: acme failed"
        assert checked.problems[0].since.tzinfo is not None
        assert log.check("other", max_age=datetime.timedelta(hours=1))
        assert [it.state for it in log.check("other", max_age=datetime.timedelta(0)).problems] == ["too old"]
        with pytest.raises(package.NotFound):
            log.check("nothing")
    assert package.open(url, token="acme-secret", environment="eu").check("job/load")

    runlog.store, runlog.env["RUNLOG_TOKEN"] = url, "acme-secret"
    through_server = runlog("check", "report", "--json", check=False)
    assert (through_server.returncode, through_server.stdout) == (3, done.stdout)
    assert [runlog("check", name, check=False).returncode for name in ("other", "nothing")] == [0, 1]


def test_a_tenant_learns_nothing_of_another(url):
    assert get(url, "acme", name="other").json()["ok"]
    assert [it["destination"] for it in get(url, "admin", name="other").json()["problems"]] == ["zenith"]
    assert get(url, "acme", name="other", destination="zenith").status_code == 403
    for name in ("hidden", "job/hiden", "job/h*"):
        refused = get(url, "acme", name=name)
        assert refused.status_code == 404 and "job/hidden" not in refused.text
    assert get(url, "nobody", name="other").status_code == 401
    assert get(url, "acme", name="other", max_age="soon").status_code == 400


def test_a_pause_in_one_environment_stops_the_job_only_there(url):
    def call(route, body):
        return post(f"{url}/v1/{route}", json.dumps(body), "acme", Content_Type="application/json")

    job = {"type": "job", "id": "load"}
    assert call("control", {"action": "pause", "resource": job | {"environment": "eu"}}).ok
    assert call("admit", job | {"environment": "eu"}).json() == {"admission": "paused_by_hand"}
    assert call("admit", job).json() == {"admission": "free"}
