"""The routes, as each kind of sender calls them."""

import hashlib
import hmac
import json
import math
import subprocess

import pytest
from google.rpc.status_pb2 import Status
from harness import EVENTS, post
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor

PROTOBUF = "application/x-protobuf"
AT = 1772355600 * 10**9


def serve_for(runlog, *destinations):
    runlog.configure("", [("vendor", ["append"], list(destinations))])
    return runlog.serve()[1]


def signed(body):
    return hmac.new(b"vendor-secret", body.encode(), hashlib.sha256).hexdigest()


def otlp(*records):
    request = ExportLogsServiceRequest()
    request.resource_logs.add().scope_logs.add(log_records=records)
    return request.SerializeToString()


@pytest.mark.parametrize("compression", list(Compression))
def test_the_opentelemetry_exporter_works_in_each_compression(runlog, compression):
    provider = LoggerProvider()
    provider.add_log_record_processor(SimpleLogRecordProcessor(OTLPLogExporter(f"{runlog.serve()[1]}/v1/logs", compression=compression)))
    provider.get_logger("test").emit(body="hello", attributes={"ratios": [math.nan, math.inf, 0.5]})
    provider.shutdown()
    assert runlog.sql(f"SELECT message, attributes FROM {EVENTS}") == [{"message": "hello", "attributes": '{"ratios":["NaN","Infinity",0.5]}'}]


def test_otlp_gets_partial_success_and_errors_in_its_own_encoding(runlog):
    url = f"{runlog.serve()[1]}/v1/logs"
    partly = post(url, otlp({"time_unix_nano": AT}, {}, {"time_unix_nano": 5}), Content_Type=PROTOBUF)
    success = ExportLogsServiceResponse.FromString(partly.content).partial_success
    assert (partly.status_code, success.rejected_log_records) == (200, 1) and "timeUnixNano" in success.error_message
    assert runlog.sql(f"SELECT count(*) AS n FROM {EVENTS} WHERE event_type = 'log'") == [{"n": 2}]
    records = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{}, {"timeUnixNano": "soon"}]}]}]}
    assert post(url, json.dumps(records)).json()["partialSuccess"]["rejectedLogRecords"] == "1"

    for body in (b"\xff\xff", otlp({"time_unix_nano": 5})):
        refused = post(url, body, Content_Type=PROTOBUF)
        assert (refused.status_code, refused.headers["Content-Type"], Status.FromString(refused.content).code) == (400, PROTOBUF, 3)
    assert post(url, "x\n" * 10).json()["code"] == 3


def test_a_protobuf_body_whose_json_form_is_past_the_record_limit_is_stored(runlog):
    attributes = [{"key": key, "value": {"int_value": 1}} for key in "abcd"]
    body = otlp(*({"time_unix_nano": AT + n * 1000, "body": {"string_value": "x" * 45}, "attributes": attributes} for n in range(60_000)))
    assert len(body) > 5_500_000 and post(f"{runlog.serve()[1]}/v1/logs", body, Content_Type=PROTOBUF).ok
    assert runlog.sql(f"SELECT count(*) AS n FROM {EVENTS}") == [{"n": 60_000}]


def test_an_openlineage_batch_names_the_events_that_failed(runlog):
    url = f"{runlog.serve()[1]}/api/v1/lineage/batch"
    good = {"eventTime": "2026-03-01T09:00:00Z", "eventType": "START", "run": {"runId": "r"}, "job": {"namespace": "etl", "name": "load"}}
    assert post(url, json.dumps([good])).json()["status"] == "success"
    answer = post(url, json.dumps([good | {"eventType": "FAIL"}, good | {"eventTime": "soon"}], indent=1)).json()
    assert (answer["status"], answer["summary"]["successful"], [bad["index"] for bad in answer["failed_events"]]) == ("partial_success", 1, [1])
    assert runlog.sql("SELECT status FROM runs") == [{"status": "failed"}] and post(url, json.dumps(good)).status_code == 400


def test_fivetrans_webhooks_go_to_their_own_destination(runlog):
    url = f"{serve_for(runlog, 'north', 'south')}/v1/events"
    ended = {"event": "sync_end", "created": "2026-03-01T09:00:00Z", "connector_id": "shop"}
    trial = ended | {"event": "test_event", "connector_id": "_connector_1", "group_id": "_destination_1"}
    bodies = [json.dumps(body) for body in (trial, ended | {"destination_group_id": "south"}, ended | {"destination_group_id": "west"})]
    assert [post(url, body, X_Fivetran_Signature_256=signed(body)).status_code for body in bodies] == [200, 200, 400]
    assert runlog.sql("SELECT destination_id FROM resource_health") == [{"destination_id": "south"}]


def test_dbt_cloud_signs_and_airbyte_has_its_token_in_the_url(runlog):
    url = f"{serve_for(runlog, 'north')}/v1/events"
    errored = json.dumps({"eventType": "job.run.errored", "timestamp": "2026-03-01T09:00:00Z", "data": {"jobId": "7", "runId": "1"}})
    assert [post(url, errored, Authorization=signature).status_code for signature in (signed("other"), signed(errored))] == [401, 200]
    failed = json.dumps({"data": {"connection": {"id": "c"}, "jobId": 2, "finishedAt": "2026-03-01T09:00:00Z", "success": False}})
    assert [post(f"{url}?token={token}", failed).status_code for token in ("wrong", "vendor-secret")] == [401, 200]
    assert runlog.sql("SELECT source FROM runs WHERE status = 'failed' ORDER BY 1") == [{"source": "airbyte"}, {"source": "dbt_cloud"}]


def test_curl_records_runs(runlog):
    url = f"{runlog.serve()[1]}/v1/ping/cron/db%2Fbackup"
    for arguments in (
        [f"{url}/start", "-XPOST"],
        [url, "-d", "3 files"],
        [f"{url}/start", "-d", ""],
        [f"{url}/fail", "--data-binary", "sftp://me:a/b@nas: disk full\n"],
    ):
        subprocess.run(["curl", "--fail", "--silent", *arguments], check=True, capture_output=True)
    runs = runlog.sql("SELECT resource_id, status, error_message, duration_ms IS NOT NULL AS timed FROM runs ORDER BY started_at")
    assert [tuple(run.values()) for run in runs] == [("db/backup", "completed", None, True), ("db/backup", "failed", "sftp://me:***@nas: disk full", True)]
    assert runlog.sql(f"SELECT message FROM {EVENTS} WHERE status = 'completed'") == [{"message": "3 files"}]
    statuses = [post(url + ending, "").status_code for ending in ("/failed", "/3")]
    assert statuses == [400, 200] and runlog.sql("SELECT failure_streak FROM resource_health") == [{"failure_streak": 2}]
