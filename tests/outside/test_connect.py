"""`runlog connect`: its statements run in the engines that can run here, and parse in the dialects of the rest."""

import re
import sys

import duckdb
import pytest
import sqlfluff
from connected import TABLES, check_every_table, fill, in_a_process, statements
from harness import SAMPLES, on_s3

# ClickHouse blocks SIGPIPE in its process, and the children of other tests would inherit that.
CLICKHOUSE = """
import io, chdb.session, pyarrow.parquet
session = chdb.session.Session()
def ask(sql):
    result = session.query(sql, "Parquet").bytes()
    return result and list(zip(*(column.to_pylist() for column in pyarrow.parquet.read_table(io.BytesIO(result)).columns)))
"""


def test_duckdb_reads_every_table_by_its_files(runlog):
    fill(runlog)
    database = duckdb.connect()
    database.execute(runlog("connect", "duckdb", "--files").stdout)
    check_every_table(runlog, lambda sql: database.sql(sql).fetchall())


@pytest.mark.parametrize("options", [[], ["--files"]])
def test_polars_reads_every_table(runlog, options):
    fill(runlog)
    script = runlog("connect", "polars", *options).stdout

    def ask(name, columns):
        # A lazy frame keeps the files that it found.
        exec(script, frames := {})
        return frames[name.split(".")[1].removeprefix("observability_")].select(columns).collect().rows()

    check_every_table(runlog, ask, takes_sql=False)


@pytest.mark.parametrize(("is_on_s3", "options"), [(False, []), (False, ["--files"]), (True, [])])
def test_clickhouse_reads_every_table(runlog, is_on_s3, options):
    fill(on_s3(runlog) if is_on_s3 else runlog)
    ask = in_a_process(runlog, sys.executable, CLICKHOUSE)
    for statement in statements(runlog, "clickhouse", *options):
        ask(statement)
    check_every_table(runlog, ask)


@pytest.mark.parametrize("arguments", ["snowflake", "bigquery", "bigquery --files", "databricks", "redshift", "athena", "spark"])
def test_a_warehouses_statements_parse_and_name_every_table(runlog, arguments):
    on_s3(runlog)
    runlog("append", SAMPLES / "fivetran_log.csv")
    runlog("import", "connector", SAMPLES / "connector.csv")
    runlog("import", "user", "-", input="id\nu")
    script = runlog("connect", *arguments.split()).stdout
    assert "runlog-test" not in script
    # SQLFluff has no grammar for this one statement.
    sqlfluff.parse(re.sub("CREATE EXTERNAL LOCATION .*", "", script), dialect=arguments.split()[0].replace("spark", "sparksql"))
    made = re.findall(r"CREATE [A-Z ]*(?:TABLE|VIEW) (?:IF NOT EXISTS )?(\S+)", script)
    assert {re.sub('[`"]', "", name).lower() for name in made} >= set(TABLES)


def test_what_an_engine_cannot_read_is_refused(runlog):
    runlog.configure("publish = false")
    runlog("append", SAMPLES / "runlog.jsonl")
    for arguments, cause in [("snowflake", "a folder"), ("redshift", "only from S3"), ("trino --files", "glob"), ("duckdb --files", "publish = true")]:
        assert cause in runlog("connect", *arguments.split(), check=False).stderr
