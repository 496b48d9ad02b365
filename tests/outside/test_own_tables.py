"""`runlog sql --table`: a user's own files, as people save them, beside the store."""

import functools
import gzip
import http.server
import io
import threading

import boto3
import duckdb
import pandas
import pytest
from harness import SAMPLES, on_s3, post

OWNERS = pandas.DataFrame({"Job": ["orders", "007"], "Cost Centre": ["Zürich, HQ", None], "budget": [1200.5, 3.25], "tier": [1, 2]})
QUERY = 'SELECT job, "Cost Centre" AS centre, sum(budget) * 4 = 4802 AS is_large, tier + 1 AS next FROM owners GROUP BY 1, 2, 4 ORDER BY 1'
ANSWER = 'job,centre,is_large,next\n007,,false,3\norders,"Zürich, HQ",true,2\n'
FILES = {
    "csv": OWNERS.to_csv(index=False).encode(),
    "with an index": OWNERS.to_csv().encode(),
    "from Excel": OWNERS.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n").encode("utf-8-sig"),
    "unicode text": OWNERS.to_csv(index=False, sep="\t").encode("utf-16"),
    "json": OWNERS.to_json(orient="records", indent=2).encode(),
    "json lines, gzip": gzip.compress(OWNERS.to_json(orient="records", lines=True).encode()),
    "parquet": OWNERS.to_parquet(),
}


def ask(runlog, table, query=QUERY, **options):
    return runlog("sql", "--output", "csv", "--table", table, query, **options)


@pytest.fixture
def store(runlog):
    runlog("append", SAMPLES / "runlog.jsonl")
    return runlog


@pytest.mark.parametrize("kind", FILES)
def test_each_way_of_saving_a_table_gives_one_answer(store, kind):
    (store.folder / "my owners=1").write_bytes(FILES[kind])
    assert ask(store, "Owners=my owners=1").stdout == ANSWER


def test_a_join_equals_duckdbs_and_keeps_to_its_scope(runlog):
    runlog("demo")
    runlog("maintain")
    ids = [row["resource_id"] for row in runlog.sql("SELECT DISTINCT resource_id FROM runs ORDER BY 1")]
    (runlog.folder / "teams.csv").write_text("id,team,since\n" + "".join(f"{id},team {n % 3},2020-01-0{1 + n % 9}\n" for n, id in enumerate(ids[1:])))
    query = "SELECT team, count(*) AS runs FROM {} JOIN {} ON resource_id = id AND ended_at > since GROUP BY 1 ORDER BY 1"
    expected = duckdb.sql(query.format(f"'{runlog.store}/parquet/runs/*/*.parquet'", f"'{runlog.folder}/teams.csv'")).fetchall()
    assert len(expected) == 3
    assert ask(runlog, "teams=teams.csv", query.format("runs", "teams")).stdout.splitlines()[1:] == [f"{team},{runs}" for team, runs in expected]
    counts = "SELECT (SELECT count(*) FROM teams) AS own, (SELECT count(*) FROM runs) AS runs;"
    assert runlog("sql", "-o", "csv", "--destination", "nobody", "--table", "teams=teams.csv", input=counts).stdout.split()[1] == f"{len(ids) - 1},0"


def test_a_table_comes_from_a_bucket_a_web_server_or_a_pipe(runlog):
    on_s3(runlog)("append", SAMPLES / "runlog.jsonl")
    client = boto3.client("s3", "us-east-1", endpoint_url=runlog.s3["AWS_ENDPOINT_URL"], aws_access_key_id="runlog", aws_secret_access_key="runlog-test")
    client.upload_fileobj(io.BytesIO(FILES["parquet"]), "runlog", f"{runlog.store.split('/')[-1]}-own/owners.parquet")
    assert ask(runlog, f"owners={runlog.store}-own/owners.parquet").stdout == ANSWER
    assert ask(runlog, "owners=-", input=FILES["csv"].decode()).stdout == ANSWER
    (runlog.folder / "owners.csv").write_bytes(FILES["csv"])
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(http.server.SimpleHTTPRequestHandler, directory=runlog.folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert ask(runlog, f"owners=http://127.0.0.1:{server.server_port}/owners.csv?signature=secret").stdout == ANSWER
        refusal = ask(runlog, f"owners=http://127.0.0.1:{server.server_port}/gone.csv?signature=secret", check=False).stderr
        server.shutdown()
    assert "404" in refusal and "secret" not in refusal


def test_a_mistake_is_named(store):
    (store.folder / "owners.csv").write_bytes(FILES["csv"])
    for table, cause in [("owners.csv", "a name and a file"), ("runs=owners.csv", "already a table"), ("a-b=owners.csv", "cannot name"), ("a=b.csv", "b.csv")]:
        assert cause in ask(store, table, check=False).stderr


def test_a_server_names_no_file(store):
    (store.folder / "owners.csv").write_bytes(FILES["csv"])
    _, url, _ = store.serve()
    for source in ("'owners.csv'", "read_csv('owners.csv')", "owners"):
        assert post(f"{url}/v1/sql", f"SELECT * FROM {source}").status_code == 400
    assert (
        post(f"{url}/v1/sql", '{"sql": "SELECT * FROM t", "tables": {"t": "owners.csv"}}', Content_Type="application/vnd.runlog.query+json").status_code == 400
    )
