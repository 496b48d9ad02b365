"""Incidents as Slack, Teams and PagerDuty get them, against stand-ins that enforce their published limits."""

import json
import time
from datetime import UTC, datetime, timedelta

from harness import EVENTS

KEY = "0123456789abcdef0123456789abcdef"
TRACEBACK = 'Traceback (most recent call last):\n  File "job.py", line 9, in <module>\n    connect()\nOSError: db-{}:5432 refused the connection\n'


def as_slack(body):
    message = json.loads(body)
    texts = [text for block in message["blocks"] for text in ([block["text"]] if "text" in block else block.get("elements", []))]
    is_valid = len(message["blocks"]) <= 50 and all(1 <= len(text["text"]) <= 3000 for text in texts)
    return (200, {}) if is_valid else (400, {}, b"invalid_blocks")


class Teams:
    """A workflow's webhook: one Adaptive Card of at most 28 KB, and four requests a second."""

    def __init__(self):
        self.times, self.cards = [], []

    def __call__(self, body):
        self.times.append(time.monotonic())
        if len(self.times) > 4 and self.times[-1] - self.times[-5] < 1:
            return 429, {}
        if len(body) > 28_000:
            return 413, {}
        message = json.loads(body)
        [attachment] = message["attachments"]
        card = attachment["content"]
        is_card = attachment["contentType"] == "application/vnd.microsoft.card.adaptive" and card["type"] == "AdaptiveCard"
        if message["type"] != "message" or not is_card or float(card["version"]) > 1.5 or not card["body"]:
            return 400, {}
        self.cards.append(card)
        return 202, {}

    def lines(self, number):
        """Of one card. Any other element than these would be read as Markdown."""
        body = self.cards[number]["body"]
        assert {element["type"] for element in body} <= {"RichTextBlock", "ActionSet"}
        return ["".join(run["text"] for run in element["inlines"]) for element in body if "inlines" in element]


class PagerDuty:
    """The Events API v2: its required fields, its limits, and what is open."""

    def __init__(self):
        self.open, self.actions, self.throttled = {}, [], 1

    def __call__(self, body):
        event = json.loads(body)
        payload = event.get("payload", {})
        is_valid = len(body) <= 512_000 and event["routing_key"] == KEY and 0 < len(event["dedup_key"]) <= 255
        if event["event_action"] == "trigger":
            is_valid &= 0 < len(payload["summary"]) <= 1024 and bool(payload["source"])
            is_valid &= payload["severity"] in ("critical", "error", "warning", "info") and bool(datetime.fromisoformat(payload["timestamp"]))
            is_valid &= all(link["href"].startswith("http") for link in event["links"])
        if not is_valid or event["event_action"] not in ("trigger", "resolve"):
            return 400, {}, b'{"status":"invalid event"}'
        if self.throttled:
            self.throttled -= 1
            return 429, {}
        self.actions.append(event["event_action"])
        if event["event_action"] == "trigger":
            self.open[event["dedup_key"]] = event
        else:
            self.open.pop(event["dedup_key"])
        return 202, {}, b'{"status":"success"}'


def outcome(job, error=None, ago=timedelta(), **more):
    event = {"occurred_at": (datetime.now(UTC) - ago).isoformat(), "resource_type": "cron", "resource_id": job, "error_message": error}
    return json.dumps(event | {"event_type": "run.failed" if error else "run.completed"} | more) + "\n"


def tick(runlog, events):
    runlog("append", input="".join(events))
    runlog("monitor")
    return runlog("deliver").stderr


def messages(receiver):
    return [json.loads(body) for _, body in receiver.accepted]


def test_thirty_jobs_that_fail_five_times_from_one_cause_and_recover_make_two_messages(runlog, receiver):
    receiver.decide = as_slack
    runlog.configure("dashboard_url = 'https://runlog.example.com'\nresource.cron.owner = '@platform'\n" + receiver.sink("slack", "send = 'incidents'"))
    halves = [range(15), range(15, 30)]
    for error in [TRACEBACK] * 5 + [""]:
        for half in halves:
            tick(runlog, [outcome(f"job{number}", error.format(number)) for number in half])
    opened, resolved = messages(receiver)
    assert opened["text"] == "cron/job0 is failing, and 14 others with it\nOSError: db-0:5432 refused the connection"
    [incident] = runlog.sql("SELECT incident_id FROM incidents")
    assert "Owners: @platform" in json.dumps(opened)
    assert f"<https://runlog.example.com/#/incident?id={incident['incident_id']}|Dashboard>" in json.dumps(opened)
    assert resolved["text"].startswith("Resolved after") and resolved["text"].endswith("cron/job0, and 29 others with it")
    assert runlog.sql("SELECT DISTINCT health FROM resource_health") == [{"health": "healthy"}]
    assert runlog.sql(f"SELECT count(*) AS n FROM {EVENTS} WHERE event_type = 'sync.auto_paused'") == [{"n": 0}]


def test_many_hostile_incidents_are_one_message_that_mentions_nobody(runlog, receiver):
    receiver.decide = as_slack
    runlog.configure(receiver.sink("slack", "send = 'incidents'"))
    hostile = "<!channel> <@U1> & " * 400
    attributes = {"owner": "<!here>", "url": "https://example.com/a|b>?<!channel>"}
    tick(runlog, [outcome(f"{number}{hostile}", "x" * (number + 1) + hostile, attributes=attributes) for number in range(80)])
    [message] = messages(receiver)
    assert message["text"].startswith("80 incidents") and "<!" not in json.dumps(message) and "<@" not in json.dumps(message)


def test_pagerduty_gets_a_trigger_and_a_resolve_for_each_incident(runlog, receiver):
    receiver.decide = pagerduty = PagerDuty()
    runlog.env["PD_KEY"] = KEY + "\n"
    runlog.configure(receiver.sink("pagerduty", "secret_env = 'PD_KEY'\nwhere = \"severity = 'critical'\""))
    tick(runlog, [outcome("old", "long ago", timedelta(days=9)), outcome("a", "no route"), outcome("b", "no route"), outcome("é" * 5000, "😀" * 600_000)])
    assert sorted(pagerduty.open) == sorted(row["incident_id"] for row in runlog.sql("SELECT incident_id FROM incidents WHERE resource_id <> 'old'"))
    assert "cron/a is failing, and 1 other with it: no route" in [event["payload"]["summary"] for event in pagerduty.open.values()]

    runlog("mute", "cron/*", "--for", "1h")
    tick(runlog, [outcome(job) for job in ["old", "a", "b", "é" * 5000]])
    assert (pagerduty.actions, pagerduty.open) == (["trigger", "trigger", "resolve", "resolve"], {})


def test_a_sink_of_events_gets_no_incidents_and_nothing_that_is_muted(runlog, receiver):
    rule = "[[alert]]\nname = 'r'\nseverity = 'critical'\nsql = 'SELECT 7 AS late_orders'\n"
    runlog.configure(rule + receiver.sink("slack", "where = \"severity = 'critical'\""))
    runlog("append", input=outcome("a") + outcome("b"))
    runlog("mute", "cron/a", "--for", "1h")
    runlog("append", input=outcome("a", "before the mute is extended"))
    runlog("mute", "cron/a", "--for", "2h")
    assert "skipped 2 of muted resources" in tick(runlog, [outcome("a", "hush"), outcome("b", TRACEBACK.format(1))])
    failure, firing = messages(receiver)
    assert failure["text"] == "[critical] run.failed cron/b\nOSError: db-1:5432 refused the connection"
    assert "late_orders=7" in json.dumps(firing)


def test_teams_gets_cards_within_its_limits_in_which_users_text_stays_text(runlog, receiver):
    receiver.decide = teams = Teams()
    runlog.configure("dashboard_url = 'https://runlog.example.com'\n" + receiver.sink("teams"))
    tick(runlog, [outcome("orders", "**no** [route](https://example.com) {{DATE(2026-01-01T00:00:00Z)}} <at>all</at>")])
    assert teams.lines(0)[:2] == ["[critical] cron/orders is failing", "**no** [route](https://example.com) {{\u2060DATE(2026-01-01T00:00:00Z)}} <at>all</at>"]
    assert [action["title"] for action in teams.cards[0]["body"][-1]["actions"]] == ["Dashboard"]

    huge = {"owner": "😀" * 5000, "writes": [f"{n}{chr(1) * 500}" for n in range(50)]}
    tick(runlog, [outcome(f"{number}{chr(2) * 900}", "x" * (number + 1) + "😀" * 9000, attributes=huge) for number in range(40)])
    assert len(teams.cards) == 2 and any(line.startswith("And 3") for line in teams.lines(1))
    assert runlog("deliver").stderr == "sink: sent 0 events\n"
