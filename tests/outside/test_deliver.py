"""Sinks, checked by the receivers' own libraries."""

import json
import random
import time
from datetime import UTC, datetime

import pytest
from harness import EVENTS, SAMPLES, Runlog, eventually, lines
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from receiver import Receiver
from standardwebhooks import Webhook

SECRET = "whsec_cnVubG9nLXRlc3Qtc2lnbmluZy1rZXk="


def fresh(numbers, **fields):
    return lines(numbers, occurred_at=datetime.now(UTC).isoformat(), **fields)


def test_webhooks_are_signed_filtered_and_sent_once(runlog, receiver):
    runlog.env["HOOK_SECRET"] = SECRET
    runlog.configure("maintain.keep_replaced = '0s'\n" + receiver.sink("webhook", "secret_env = 'HOOK_SECRET'\nwhere = \"severity = 'critical'\""))
    twins = fresh([1, 1], severity="critical", metrics={"rows": 5})
    runlog("append", input=twins + fresh([2]) + lines([3], severity="critical"))
    assert runlog("deliver").stderr == "sink: sent 2 events; skipped 1 older than max_age\n"
    assert [Webhook(SECRET).verify(body, headers)["metrics"] for headers, body in receiver.accepted] == [{"rows": 5}] * 2

    runlog("append", input=fresh([4, 5], severity="critical"))
    runlog("maintain")
    runlog("erase", "--where", "run_id = '5'", "--yes")
    runlog("deliver")
    runlog("deliver")
    assert receiver.numbers() == [1, 1, 4]

    runlog("deliver", "--replay-from", "1h")
    ids = [headers["webhook-id"] for headers, _ in receiver.accepted]
    assert len(set(ids)) == 3 and sorted(ids[:3]) == sorted(ids[3:])


def test_a_bad_receiver_and_a_killed_deliverer_still_end_with_every_event(runlog, receiver):
    rng = random.Random(1)

    def decide(_):
        luck = rng.random()
        time.sleep(0.5 if luck < 0.03 else 0.01)
        return None if luck < 0.06 else (503, {}) if luck < 0.1 else (200, {})

    receiver.decide = decide
    runlog.configure(receiver.sink("webhook", "timeout = '300ms'"))
    for batch in range(6):
        runlog("append", input=fresh(range(batch * 25, batch * 25 + 25)))
        deliverer = runlog.start("deliver")
        time.sleep(rng.uniform(0.2, 1.2))
        deliverer.kill()
        runlog("maintain")
    eventually(lambda: runlog("deliver"))
    assert sorted(set(receiver.numbers())) == list(range(150))
    assert len({headers["webhook-id"] for headers, _ in receiver.accepted}) == 150


def test_a_dead_sink_holds_up_no_other_and_its_url_stays_secret(runlog, receiver):
    with Receiver() as gone:
        runlog.env["DEAD_URL"] = f"http://127.0.0.1:{gone.server_port}/secret-path"
    runlog.configure("[[sink]]\nname = 'dead'\nkind = 'slack'\nurl_env = 'DEAD_URL'\n" + receiver.sink("webhook"))
    runlog("append", input=fresh([1], event_type="run.failed", error_message="<!channel> & *more*"))
    done = runlog("deliver", check=False)
    assert done.returncode == 1 and "secret-path" not in done.stderr and receiver.numbers() == [1]

    runlog.env["DEAD_URL"] = f"http://127.0.0.1:{receiver.server_port}/"
    runlog("deliver")
    later = [json.loads(body) for _, body in receiver.accepted[1:]]
    assert [message["text"] for message in later if "text" in message] == ["[critical] run.failed\n&lt;!channel&gt; &amp; *more*"]
    assert "sink.failed" in str(later) and "secret-path" not in str(later)


def refusals(runlog):
    return [row["error_message"] for row in runlog.sql(f"SELECT error_message FROM {EVENTS} WHERE event_type = 'event.delivery_failed'")]


def test_a_refusal_is_recorded_once_with_its_reason(runlog, receiver):
    receiver.decide = lambda body: (400, {}, b"run 1 is\nnot welcome") if json.loads(body)["run_id"] == "1" else (200, {})
    runlog.configure(receiver.sink("webhook"))
    runlog("append", input=fresh([1]))
    runlog("append", input=fresh([2]))
    reason = "it answered 400 Bad Request: run 1 is not welcome"
    assert f"1 refused ({reason})" in runlog("deliver").stderr
    runlog("deliver", "--replay-from", "1h")
    assert refusals(runlog) == [reason]


@pytest.mark.parametrize("kind", ["webhook", "otlp"])
def test_a_sink_that_refuses_everything_stops_and_keeps_its_events(runlog, receiver, kind):
    runlog.env["HOOK_SECRET"] = SECRET
    runlog.configure(receiver.sink(kind, "secret_env = 'HOOK_SECRET'"))
    runlog("append", input=fresh(range(100)))
    receiver.decide = lambda _: (400, {}, f"{SECRET} is not our secret".encode())
    for _ in range(2):
        done = runlog("deliver", check=False)
        assert done.returncode == 1 and "*** is not our secret" in done.stderr and SECRET not in done.stderr
    assert [row["event_type"] for row in runlog.sql(f"SELECT event_type FROM {EVENTS} WHERE run_id IS NULL")] == ["sink.failed"]

    receiver.decide = lambda _: (200, {})
    # Only a sink that keeps a copy of the log gets the event of its own failure.
    assert runlog("deliver").stderr == f"sink: sent {101 if kind == 'otlp' else 100} events\n"


def test_a_receiver_that_refuses_the_news_of_its_refusals_still_gets_alerts(runlog, receiver):
    receiver.decide = lambda body: (200, {}) if json.loads(body)["event_type"] == "run.failed" else (400, {})
    runlog.configure(receiver.sink("webhook"))
    runlog("append", input="".join(fresh([n]) + fresh([n], event_type="run.failed") for n in range(25)))
    runlog("deliver")
    runlog("append", input=fresh([25], event_type="run.failed"))
    runlog("deliver")
    assert receiver.numbers() == list(range(26)) and len(refusals(runlog)) == 25


def test_events_that_no_later_one_follows_are_dropped_only_when_asked(runlog, receiver):
    receiver.decide = lambda _: (422, {})
    runlog.configure(receiver.sink("webhook", "where = \"event_type = 'test'\""))
    runlog("append", input=fresh([1]))
    assert "--drop-refused" in runlog("deliver", check=False).stderr and refusals(runlog) == []
    runlog("deliver", "--sink", "sink", "--drop-refused")
    assert runlog("deliver").stderr == "sink: sent 0 events\n" and len(refusals(runlog)) == 1


def test_a_sink_sends_headers_from_the_environment(runlog, receiver):
    runlog.env["VENDOR_KEY"] = "key-123"
    runlog.configure(receiver.sink("otlp", "headers_env = { api-key = 'VENDOR_KEY' }"))
    runlog("append", input=fresh([1]))
    runlog("deliver")
    assert [headers["api-key"] for headers, _ in receiver.accepted] == ["key-123"]


def test_retry_after_is_honoured(runlog, receiver):
    calls = []
    receiver.decide = lambda _: calls.append(time.monotonic()) or ((429, {"Retry-After": "1"}) if len(calls) == 1 else (200, {}))
    runlog.configure(receiver.sink("webhook"))
    runlog("append", input=fresh([1]))
    runlog("deliver")
    assert calls[1] - calls[0] >= 1 and receiver.numbers() == [1]

    receiver.decide = lambda _: calls.append(0) or (503, {"Retry-After": "3600"})
    runlog("append", input=fresh([2]))
    assert all("asked not to be called" in runlog("deliver", check=False).stderr for _ in range(2)) and len(calls) == 3


def test_opentelemetry_decodes_our_export(runlog, receiver):
    runlog.configure(receiver.sink("otlp"))
    runlog("append", input=lines(range(600)) + lines([5], event_type="run.failed", error_message="boom", metrics={"rows": 2**53 + 1}))
    runlog("deliver")
    requests = [ExportLogsServiceRequest.FromString(body) for _, body in receiver.accepted]
    records = [record for request in requests for record in request.resource_logs[0].scope_logs[0].log_records]
    [failed] = [record for record in records if record.event_name == "run.failed"]
    assert (len(requests), len(records)) == (2, 601)
    assert (failed.severity_number, failed.body.string_value, failed.time_unix_nano) == (17, "boom", 1772539200 * 10**9)
    assert {pair.key: pair.value for pair in failed.attributes}["runlog.metrics.rows"].int_value == 2**53 + 1


def test_a_tenants_store_gets_its_own_rows_exactly_once(runlog):
    tenant = Runlog(runlog.folder, str(runlog.folder / "finance"))
    runlog.env["KEY"] = "hash key"
    masks = "block = ['message']\nhash = ['resource_name']\nsecret_env = 'KEY'"
    runlog.configure(f"[[sink]]\nname = 'finance'\nkind = 'store'\nurl = '{tenant.store}'\ndestination = 'finance'\n{masks}")
    runlog("append", SAMPLES / "runlog.jsonl")
    runlog("import", "connector", SAMPLES / "connector.csv")
    for destination, keys in [("finance", "a\nb"), ("analytics", "c"), ("finance", "b\nd")]:
        runlog("usage", "record", "--destination", destination, "--connector", "c", "--schema", "s", "--table", "t", input=keys)
        assert all(racer.wait() == 0 for racer in [runlog.start("deliver") for _ in range(2)])
    runlog("deliver", "--replay-from", "beginning")

    events = tenant.sql(f"SELECT destination_id, message, length(resource_name) AS name FROM {EVENTS} ORDER BY occurred_at")
    assert [tuple(event.values()) for event in events] == [("finance", None, 64), ("finance", None, 64), ("finance", None, None)]
    assert tenant.sql("SELECT connector_id FROM fivetran_log.connector") == [{"connector_id": "billing_db"}]
    assert tenant.sql("SELECT destination_id, total_mar FROM usage_monthly") == [{"destination_id": "finance", "total_mar": 3}]
