"""`init`, `doctor`, and what docs/deploy.md says of permissions and backups."""

import json
import os
import re
import shutil
import socket
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import boto3
import pytest
from harness import PROJECT, lines, on_s3
from services import DbtCloud, Fivetran


def doctor(runlog):
    """Each failed part with what it says, and the parts that are well."""
    done = runlog("doctor", check=False)
    failed = dict(re.findall(r"^FAIL  (.+?)  +(.*(?:\n .*)*?\n +To mend: .+)", done.stdout, re.MULTILINE))
    assert done.returncode == bool(failed) and len(failed) == done.stdout.count("FAIL  "), done.stdout
    return failed, re.findall(r"^ok    (.+?)  ", done.stdout, re.MULTILINE)


def test_init_writes_settings_that_hold_with_or_without_their_examples_and_replaces_none(runlog):
    runlog("init")
    assert doctor(runlog) == ({}, ["settings", "store", "writing", "monitor"])
    assert [path.name for path in runlog.folder.iterdir()] == ["runlog.toml"]

    path = runlog.folder / "runlog.toml"
    path.write_text(edited := re.sub(r"^# (\[.*|\w+ = .*)$", r"\1", path.read_text(), flags=re.MULTILINE))
    assert "already there" in runlog("init", check=False).stderr and path.read_text() == edited
    failed, _ = doctor(runlog)
    unset = {part: re.search(r"variable (\w+) is not set", text)[1] for part, text in failed.items()}
    assert unset == {"sink chat": "SLACK_WEBHOOK_URL", "pull airflow": "AIRFLOW_PASSWORD", "server": "RUNLOG_ADMIN_TOKEN"}

    path.write_text("memory = '1GiB'\nmemroy = 1")
    assert "line 2" in doctor(runlog)[0]["settings"]


def test_doctor_finds_a_dead_sink_a_bad_rule_and_an_idle_monitor_and_sends_nothing(runlog, receiver):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        runlog.env["DEAD"] = f"http://127.0.0.1:{closed.getsockname()[1]}/a-secret-path"
        dead = "[[sink]]\nname = 'dead'\nkind = 'slack'\nurl_env = 'DEAD'\n"
        rules = "[[alert]]\nname = 'good'\nsql = 'SELECT 1 WHERE false'\n[[alert]]\nname = 'bad'\nsql = 'SELECT nothing FROM runs'\n"
        runlog.configure(receiver.sink("webhook", name="hook") + dead + rules)
        runlog("emit", "run.completed", "--resource", "job/a")
        failed, well = doctor(runlog)
    assert well == ["settings", "store", "writing", "sink hook", "rule good"] and receiver.accepted == []
    assert list(failed) == ["sink dead", "rule bad", "monitor"] and "secret-path" not in failed["sink dead"]
    assert "cannot be reached" in failed["sink dead"] and "nothing" in failed["rule bad"] and "never run" in failed["monitor"]

    runlog.configure(receiver.sink("webhook", name="hook"))
    runlog("monitor")
    receiver.decide = lambda _: (403, {})
    runlog("deliver", check=False)
    assert "403" in doctor(runlog)[0]["sink hook"]
    receiver.decide = lambda _: (200, {})
    runlog("deliver")
    assert doctor(runlog)[0] == {}


def test_doctor_finds_slips_of_the_hand_and_quotes_no_secret(runlog):
    runlog.env["PING"] = "127.0.0.1/no-scheme"
    runlog.configure("monitor.ping_url_env = 'PING'\n[[sink]]\nname = 'chat'\nkind = 'slack'\nurl_env = 'http://127.0.0.1/T0/pasted'")
    failed, _ = doctor(runlog)
    assert list(failed) == ["sink chat", "ping"] and "pasted" not in failed["sink chat"] and "variable's name" in failed["sink chat"]
    for runlog.store in ["s3:/bucket/prefix", "~/runlog"]:
        assert "would make a folder" in doctor(runlog)[0]["store"] and runlog("emit", "note", check=False).returncode == 1


def test_doctor_finds_a_folder_of_the_store_that_it_may_not_write(runlog):
    runlog("emit", "note")
    runlog("monitor")
    log = Path(runlog.store) / "delta/observability_events/_delta_log"
    log.chmod(0o555)
    without_privilege = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []
    printed, _ = runlog.start("doctor", under=without_privilege, stdout=subprocess.PIPE).communicate()
    log.chmod(0o755)
    assert re.findall(r"^FAIL  (\w+) +(.+) cannot be written", printed, re.MULTILINE) == [("writing", str(log))]


def test_doctor_finds_a_team_whose_incidents_would_reach_nobody(runlog, receiver):
    settings = receiver.sink("slack", name="chat") + "\n[team.lonely]\n[team.served]\nsinks = ['chat']\n"
    runlog.configure(settings)
    failed, well = doctor(runlog)
    assert list(failed) == ["team lonely"] and "team served" in well
    runlog.configure(settings + receiver.sink("slack", "send = 'incidents'", name="everyone"))
    assert doctor(runlog)[0] == {}


def test_doctor_finds_that_nothing_delivers(runlog, receiver):
    shutil.copytree(PROJECT / "tests/fixtures/format-1", runlog.store)
    runlog.configure(receiver.sink("webhook", name="hook"))
    runlog("monitor")
    assert "for a pass of deliver" in doctor(runlog)[0]["sink hook"]
    runlog("deliver")
    assert doctor(runlog)[0] == {}


def test_doctor_tries_each_pulls_secret(runlog):
    with Fivetran() as fivetran, DbtCloud() as cloud:
        runlog.configure(
            f"[[pull]]\nname = 'ft'\nkind = 'fivetran'\nurl = '{fivetran.url}'\nuser = '{fivetran.KEY}'\nsecret_env = 'FIVETRAN'\n"
            f"[[pull]]\nname = 'dbt'\nkind = 'dbt_cloud'\nurl = '{cloud.url}'\nsecret_env = 'DBT'\n"
        )
        runlog.env |= {"FIVETRAN": fivetran.SECRET, "DBT": cloud.TOKEN}
        assert doctor(runlog)[0] == {}
        settings = (runlog.folder / "runlog.toml").read_text()
        runlog.configure(settings.replace("kind = 'fivetran'", "kind = 'fivetran'\ndestination = 'Warehouse'"))
        assert "no destination with the id" in doctor(runlog)[0]["pull ft"]
        runlog.configure(settings)
        runlog.env |= {"FIVETRAN": "a wrong secret", "DBT": "a wrong token"}
        assert {part: "401" in text for part, text in doctor(runlog)[0].items()} == {"pull ft": True, "pull dbt": True}


def client(runlog, service):
    s3 = runlog.s3
    keys = {"aws_access_key_id": s3["AWS_ACCESS_KEY_ID"], "aws_secret_access_key": s3["AWS_SECRET_ACCESS_KEY"]}
    return boto3.client(service, endpoint_url=s3["AWS_ENDPOINT_URL"], region_name=s3["AWS_REGION"], **keys)


def act_as(runlog, who):
    """Takes credentials that allow only what the manual's table gives to the row that begins with these words."""
    table = (PROJECT / "docs/deploy.md").read_text().split("| Who | Actions | On |\n|---|---|---|\n")[1].split("\n\n")[0]
    [rows] = [rows for rows in re.split(r"\n(?=\| \w)", table) if rows.startswith(f"| {who}")]
    bucket, prefix = runlog.store.removeprefix("s3://").split("/")
    statements = [{"Action": ["s3:ListBucket"], "Resource": [f"arn:aws:s3:::{bucket}"], "Condition": {"StringLike": {"s3:prefix": [f"{prefix}/*"]}}}]
    for row in rows.split("\n"):
        actions, paths = (re.findall("`(.+?)`", cell) for cell in row.split("|")[2:4])
        statements.append({"Action": actions, "Resource": [f"arn:aws:s3:::{bucket}/{prefix}/{path}" for path in paths]})
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement | {"Effect": "Allow"} for statement in statements]})
    given = client(runlog, "sts").assume_role(RoleArn="arn:aws:iam:::role/runlog", RoleSessionName="test", Policy=policy)["Credentials"]
    runlog.env |= {"AWS_ACCESS_KEY_ID": given["AccessKeyId"], "AWS_SECRET_ACCESS_KEY": given["SecretAccessKey"], "AWS_SESSION_TOKEN": given["SessionToken"]}


def test_the_least_permissions_are_enough_and_no_more(runlog, receiver):
    on_s3(runlog).configure(receiver.sink("webhook"))
    act_as(runlog, "A writer")
    (runlog.folder / "events.jsonl").write_text(lines(range(3)))
    for command in [["append", "events.jsonl"], ["append", "events.jsonl"], ["run", "--resource", "job/a", "--writes", "raw.a", "--", "true"]] * 2:
        assert "warning" not in runlog(*command).stderr
    for number in range(110):
        assert "warning" not in runlog("emit", "note", "--message", number).stderr
    assert runlog("maintain", check=False).returncode == 1 and "writing" in doctor(runlog)[0]

    act_as(runlog, "The server")
    for command in ["monitor", "deliver", "maintain", "verify", "doctor"]:
        runlog(command)
    runlog("emit", "run.completed", "--resource", "job/a")

    act_as(runlog, "A reader")
    assert runlog.sql("SELECT count(*) AS runs FROM runs WHERE resource_id = 'a'") == [{"runs": 3}]
    assert "job/a" in runlog("status").stdout and runlog("check", "raw.a").returncode == 0
    failed, well = doctor(runlog)
    assert list(failed) == ["writing"] and "store" in well

    runlog.env["AWS_SECRET_ACCESS_KEY"] = "a wrong secret"
    assert list(doctor(runlog)[0]) == ["store"]


@pytest.mark.parametrize("meanwhile", [[], ["emit", "note"], ["maintain"]])
def test_a_backup_made_in_the_manuals_order_restores(runlog, receiver, meanwhile):
    on_s3(runlog).configure(receiver.sink("webhook", "where = 'true'"))
    for numbers in [range(3), range(3, 6)]:
        runlog("append", input=lines(numbers, occurred_at=datetime.now(UTC).isoformat()))
    runlog("monitor")
    runlog("deliver")
    s3, prefix = client(runlog, "s3"), runlog.store.removeprefix("s3://runlog/")
    for folder, is_wanted in [("state", bool), ("delta", lambda key: "/_delta_log/" in key), ("delta", lambda key: "/_delta_log/" not in key)]:
        for key in filter(is_wanted, (it["Key"] for it in s3.list_objects_v2(Bucket="runlog", Prefix=f"{prefix}/{folder}/")["Contents"])):
            s3.copy_object(Bucket="runlog", Key=f"restored-{key}", CopySource=f"runlog/{key}")
        if meanwhile:
            runlog(*meanwhile)

    runlog.store = f"s3://runlog/restored-{prefix}"
    for command in ["maintain", "verify", "monitor", "deliver"]:
        runlog(command)
    runlog.assert_all_read(list(range(6)))
    assert receiver.numbers() == list(range(6))
