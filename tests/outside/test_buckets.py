"""Buckets as they are: far away, throttled, slow, and reached with each provider's own settings."""

import json
import random
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from harness import EVENTS, Runlog, lines, on_s3, service
from proxy import Proxy

PAUSED = 75


@pytest.fixture
def proxy(runlog):
    with Proxy(on_s3(runlog).s3["AWS_ENDPOINT_URL"]).running() as running:
        runlog.env["AWS_ENDPOINT_URL"] = running.url
        yield running


def days_ago(days):
    return (datetime.now(UTC) - timedelta(days=days)).isoformat()


def signed_regions(proxy):
    return {headers["authorization"].split("/")[2] for _, _, headers in proxy.requests}


def test_appends_ride_out_three_seconds_of_slow_down(runlog, proxy):
    runlog("emit", "created")
    proxy.slow_down_until = time.monotonic() + 3
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: runlog("append", input=lines([n])), range(4)))
    runlog.assert_all_read([0, 1, 2, 3])


def test_an_upload_that_takes_over_thirty_seconds_finishes(runlog, proxy):
    noise = random.Random(1).randbytes(3_400_000).hex()
    proxy.bytes_per_second = 100_000
    runlog("append", input=lines([1], message=noise))
    uploads = [int(headers.get("content-length", 0)) for _, _, headers in proxy.requests]
    assert len([size for size in uploads if size > 3_200_000]) == 1
    proxy.bytes_per_second = 0
    assert runlog.sql(f"SELECT length(message) AS n FROM {EVENTS}") == [{"n": len(noise)}]


def test_a_paused_job_stays_paused_on_a_distant_bucket_with_100_days_of_pauses(runlog, proxy):
    paused = {"event_type": "resource.paused", "resource_type": "job"}
    runlog("append", input="".join(json.dumps(paused | {"occurred_at": days_ago(day), "resource_id": f"j{day}"}) + "\n" for day in range(1, 101)))
    runlog("maintain")
    proxy.delay = 0.05
    proxy.reset()
    assert runlog("run", "--resource", "job/j100", "--", "true", check=False).returncode == PAUSED
    assert len(proxy.requests) <= 10


def test_a_scan_reads_many_small_files_at_once_and_logs_stops_when_it_has_enough(runlog, proxy):
    runlog("append", input="".join(lines(range(20), occurred_at=days_ago(day)) for day in range(100)))
    proxy.delay = 0.2

    def files_read(*arguments):
        proxy.reset()
        runlog(*arguments)
        return [path for _, path, _ in proxy.requests if "event_date" in path]

    scanned = files_read("sql", f"SELECT run_id, count(*) FROM {EVENTS} GROUP BY 1")
    assert len(scanned) == len(set(scanned)) == 100 and proxy.most_in_flight >= 16
    assert len(files_read("logs")) < 50


def test_20_jobs_that_start_together_make_under_40_requests_each(runlog, proxy):
    runlog("emit", "created")
    proxy.delay = 0.05
    proxy.reset()
    jobs = [runlog.start("run", "--resource", f"job/{n}", "--", "true") for n in range(20)]
    assert [(job.communicate()[1], job.returncode) for job in jobs] == [("", 0)] * 20
    assert len(proxy.requests) < 40 * 20
    assert runlog.sql("SELECT count(*) AS n FROM runs WHERE status = 'completed'") == [{"n": 20}]


def test_keys_in_the_environment_go_with_the_profiles_region(runlog, proxy):
    del runlog.env["AWS_REGION"]
    (runlog.folder / ".aws").mkdir()
    (runlog.folder / ".aws/config").write_text("[default]\nregion = eu-central-1\n")
    runlog("emit", "x")
    assert signed_regions(proxy) == {"eu-central-1"}


def test_a_store_sink_has_its_own_region_endpoint_and_keys(runlog, proxy):
    tenant = on_s3(Runlog(runlog.folder, None))
    runlog.store = str(runlog.folder / "store")
    runlog.env |= runlog.s3 | {"AWS_SECRET_ACCESS_KEY": "not-the-tenants", "TENANT_SECRET": "runlog-test"}
    runlog.env["AWS_ENDPOINT_URL_S3"] = runlog.s3["AWS_ENDPOINT_URL"]
    runlog.configure(f"""
        [[sink]]
        name = "tenant"
        kind = "store"
        url = "{tenant.store}"
        store_options = {{ region = "ap-south-1", endpoint = "{proxy.url}", access_key_id = "runlog" }}
        store_options_env = {{ secret_access_key = "TENANT_SECRET" }}
    """)
    runlog("append", input=lines([1, 2]))
    runlog("deliver")
    assert tenant.numbers() == [1, 2] and signed_regions(proxy) == {"ap-south-1"}


@pytest.mark.parametrize("style", ["connection string", "account and key"])
def test_azure_takes_the_variables_of_its_own_command(runlog, style):
    endpoint, key = service("AZURE"), "cnVubG9nLXRlc3Q="
    runlog.store = f"az://runlog/{uuid.uuid4()}"
    if style == "connection string":
        runlog.env["AZURE_STORAGE_CONNECTION_STRING"] = f"DefaultEndpointsProtocol=http;AccountName=runlog;AccountKey={key};BlobEndpoint={endpoint};"
    else:
        runlog.env |= {"AZURE_STORAGE_ACCOUNT": "runlog", "AZURE_STORAGE_KEY": key, "AZURE_STORAGE_ENDPOINT": endpoint}
    runlog("append", input=lines([1]))
    assert runlog.numbers() == [1]


def test_three_writers_on_gcs_warn_of_nothing(runlog):
    key = {"gcs_base_url": service("GCS"), "disable_oauth": True, "client_email": "", "private_key": "", "private_key_id": ""}
    runlog.env |= {"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(key), "GOOGLE_ALLOW_HTTP": "true"}
    runlog.store = f"gs://gcs/{uuid.uuid4()}"
    with ThreadPoolExecutor(3) as pool:
        summaries = set(pool.map(lambda n: runlog("append", input=lines([3 * n])).stderr, range(18)))
    assert summaries == {"committed 1 event\n"} and runlog.numbers() == list(range(0, 54, 3))
    runlog("verify")
