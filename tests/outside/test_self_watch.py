"""A server whose monitor is killed, or whose rule or sink is broken, is noticed by someone."""

import json
import time
from datetime import UTC, datetime, timedelta

import requests
from harness import eventually, post
from playwright.sync_api import expect
from receiver import Receiver
from test_alerts import outcome

QUICK = "serve = { monitor_every = '300ms', deliver_every = '300ms' }\n"


def texts(receiver):
    return [json.loads(body)["text"] for _, body in receiver.accepted]


def readiness(url):
    answer = requests.get(f"{url}/readyz", timeout=60)
    return answer.status_code, answer.text


def test_a_killed_monitor_stops_calling_the_dead_mans_switch(runlog, receiver):
    runlog.env["PING"] = f"http://127.0.0.1:{receiver.server_port}/secret-check-id"
    runlog.configure(QUICK + "monitor.ping_url_env = 'PING'")
    runlog("append", input=outcome("a"))
    server, url, _ = runlog.serve()
    eventually(lambda: len(receiver.accepted) >= 3)
    assert readiness(url) == (200, "ok\n")
    server.kill()
    server.wait()
    time.sleep(0.5)
    calls = len(receiver.accepted)
    time.sleep(1)
    assert len(receiver.accepted) == calls

    receiver.decide = lambda _: (404, {}, b"no check secret-check-id")
    done = runlog("monitor", check=False)
    assert done.returncode == 1 and "ping_url: it answered 404" in done.stderr and "secret-check-id" not in done.stderr


def test_status_check_and_the_dashboard_say_that_the_monitor_has_stopped(runlog, page):
    runlog.configure("serve.monitor_every = '0s'")
    runlog("append", input=outcome("a", ago=timedelta(hours=4)))
    runlog("monitor", "--now", (datetime.now(UTC) - timedelta(hours=3)).isoformat())
    url, said = runlog.serve()[1], "he monitor last ran 3h"
    assert said in runlog("status").stdout and said in runlog("check", "cron/a").stderr
    assert said in json.loads(runlog("check", "cron/a", "--json").stdout)["warning"]
    page.goto(url)
    expect(page.locator(".banner")).to_contain_text(said)

    runlog("monitor")
    page.reload()
    expect(page.get_by_text("Need attention now")).to_be_visible()
    expect(page.locator(".banner")).to_have_count(0)
    assert "monitor" not in runlog("status").stdout + runlog("check", "cron/a").stderr


def test_a_broken_rule_and_a_dead_sink_are_told_on_the_sink_that_works(runlog, receiver):
    with Receiver() as gone:
        dead = gone.sink("slack", "send = 'incidents'", name="dead")
    runlog.configure(QUICK + "[[alert]]\nname = 'typo'\nsql = 'SELECT nothing FROM runs'\n" + dead + receiver.sink("slack", "send = 'incidents'"))
    runlog("append", input=outcome("a"))
    _, url, _ = runlog.serve()
    eventually(lambda: len(receiver.accepted) == 2)
    rule, sink = texts(receiver)
    assert rule.startswith("alert/typo is failing\n") and "nothing" in rule
    assert sink.startswith("sink/dead is failing\nit cannot be reached")
    assert readiness(url) == (503, "failing: monitor, sink\n") and requests.get(f"{url}/healthz").ok
    assert all(name in runlog("status").stdout for name in ("alert/typo", "sink/dead"))


def test_a_tenant_takes_and_mutes_only_its_own_incidents(runlog):
    runlog.configure("", [("acme", ["read", "append"], ["acme"])])
    runlog("append", input=outcome("a", "no route", destination_id="acme") + outcome("a", "no route", destination_id="zenith"))
    runlog("monitor")
    url, later = runlog.serve()[1], (datetime.now(UTC) + timedelta(days=1)).isoformat()
    for row in runlog.sql("SELECT incident_id, destination_id FROM incidents"):
        for order in [{"action": "ack", "note": "on it"}, {"action": "mute", "for": "2h"}, {"action": "mute", "for": "1h", "from": later}]:
            body = json.dumps(order | {"resource": {"type": "incident", "id": row["incident_id"]}})
            assert post(f"{url}/v1/control", body, "acme", Content_Type="application/json").status_code == (204 if row["destination_id"] == "acme" else 404)
    runlog("monitor")
    rows = runlog.sql("SELECT destination_id, acknowledged_by, muted FROM incidents ORDER BY 1")
    assert [tuple(row.values()) for row in rows] == [("acme", "acme", True), ("zenith", None, False)]
