"""A small project, built by dbt itself."""

import json
import subprocess
import textwrap
from datetime import UTC, datetime

import duckdb
import pytest
from harness import EVENTS, peak_memory, service

PROJECT = {
    "dbt_project.yml": "name: depot\nprofile: depot\nflags: {send_anonymous_usage_stats: false}\nmodels: {depot: {+materialized: table}}",
    "profiles.yml": "depot: {target: test, outputs: {test: {type: duckdb, path: warehouse.duckdb}}}",
    "models/parcels.sql": "select id, {{ var('weight', 'grams') }} as grams from {{ source('scans', 'recent') }}",
    "models/heaviest.sql": "select max(grams) as grams from {{ ref('parcels') }}",
    "models/drivers.sql": "select range as id, case when range > 2 then 'x' end as licence from range(10)",
    "models/schema.yml": """
        sources:
          - name: scans
            schema: main
            config: {loaded_at_field: loaded_at, freshness: {error_after: {count: 1, period: day}}}
            tables: [{name: recent}, {name: old}]
        models:
          - name: parcels
            config: {meta: {owner: "@depot"}, tags: [daily]}
          - name: drivers
            columns: [{name: licence, data_tests: [{not_null: {name: licensed}}]}]
        exposures:
          - {name: board, type: dashboard, owner: {name: Dispatch}, depends_on: ["ref('heaviest')"]}
    """,
}


def make_project(runlog):
    for name, text in PROJECT.items():
        (runlog.folder / name).parent.mkdir(exist_ok=True)
        (runlog.folder / name).write_text(textwrap.dedent(text))
    with duckdb.connect(runlog.folder / "warehouse.duckdb", config={"storage_compatibility_version": "v1.0.0"}) as warehouse:
        warehouse.execute("CREATE TABLE recent AS SELECT 1 AS id, 5 AS grams, ?::TIMESTAMP AS loaded_at", [datetime.now(UTC).replace(tzinfo=None)])
        warehouse.execute("CREATE TABLE old AS SELECT loaded_at - INTERVAL 3 DAY AS loaded_at FROM recent")


def test_build_source_freshness_and_docs_generate(runlog):
    make_project(runlog)

    def dbt(*arguments):
        subprocess.run([service("DBT"), *arguments], cwd=runlog.folder, env=runlog.env | {"TZ": "UTC"}, capture_output=True, timeout=300)
        runlog("append", "--source", "dbt", "target/")
        return {row["resource_name"]: row for row in runlog.sql("SELECT resource_name, health, last_error, owner FROM resource_health")}

    def states(health):
        return {name: row["health"] for name, row in health.items()}

    broken = dbt("build", "--vars", "weight: pounds")
    assert states(broken) == {"parcels": "failing", "heaviest": "blocked", "board": "blocked", "drivers": "warning", "licensed": "failing"}
    assert "pounds" in broken["parcels"]["last_error"] and (broken["parcels"]["owner"], broken["board"]["owner"]) == ("@depot", "Dispatch")
    assert broken["licensed"]["last_error"] == "3 failing rows in drivers, column licence"
    assert dbt("docs", "generate") == broken

    checked = dbt("source", "freshness")
    assert states(checked) == states(broken) | {"scans.recent": "healthy", "scans.old": "failing"}
    assert checked["scans.old"]["last_error"].startswith("last loaded 3 days")
    assert states(dbt("build")) == states(checked) | {"parcels": "healthy", "heaviest": "healthy", "board": "healthy"}

    described = runlog.sql(f"SELECT resource_name, attributes FROM {EVENTS} WHERE event_type = 'resource.described'")
    assert sorted(row["resource_name"] for row in described) == sorted(checked)
    [parcels] = [json.loads(row["attributes"]) for row in described if row["resource_name"] == "parcels"]
    assert (parcels["relation"], parcels["tags"], parcels["depends_on"]) == ('"warehouse"."main"."parcels"', ["daily"], ["source.depot.scans.recent"])


@pytest.mark.parametrize("is_served", [False, True])
def test_the_wrapper_records_what_each_invocation_wrote_as_its_children(runlog, is_served):
    make_project(runlog)
    location = runlog.serve()[1] if is_served else runlog.store

    def dbt(run_id, *arguments):
        command = [runlog.command()[0], "--store", location, "run", "--dbt", "--run-id", run_id, "--", service("DBT"), *arguments, "-t", "test"]
        code = subprocess.run(command, cwd=runlog.folder, env=runlog.env | {"TZ": "UTC"}, capture_output=True, timeout=300).returncode
        rows = runlog.sql(f"SELECT resource_name, attributes FROM {EVENTS} WHERE attributes->>'parent_run_id' = '{run_id}'")
        return code, {row["resource_name"]: json.loads(row["attributes"]) for row in rows}

    code, built = dbt("build", "build")
    assert (code, set(built)) == (1, {"parcels", "heaviest", "board", "drivers", "licensed"})
    assert (built["parcels"]["owner"], built["parcels"]["environment"]) == ("@depot", "test")
    assert (built["licensed"]["tested_node"], built["licensed"]["tested_relation"]) == ("model.depot.drivers", '"warehouse"."main"."drivers"')
    assert set(dbt("check", "source", "freshness")[1]) == {"scans.recent", "scans.old"}
    (runlog.folder / "models/drivers.sql").write_text("select {{ ref('nothing') }}")
    assert dbt("unparsed", "build") == (2, {})

    described = runlog.sql(f"SELECT resource_id, extra FROM {EVENTS} WHERE event_type LIKE '%.described'")
    assert len(described) == len({row["resource_id"] for row in described}) == 8
    assert all(set(json.loads(row["extra"])["builds"]) == {"model.depot.parcels", "model.depot.heaviest", "model.depot.drivers"} for row in described)
    assert runlog.sql(f"SELECT DISTINCT resource_id FROM {EVENTS} WHERE resource_type = 'dbt' ORDER BY 1") == [
        {"resource_id": "depot"},
        {"resource_id": "depot.freshness"},
    ]


def test_a_100_mb_manifest_loads_within_the_memory_budget(runlog):
    metadata = {"dbt_schema_version": "https://schemas.getdbt.com/dbt/manifest/v12.json", "generated_at": "2026-03-01T00:00:00Z"}
    nodes = {f"model.depot.m{n}": {"raw_code": "x" * 16_000, "depends_on": {"nodes": ["model.depot.m0"]}} for n in range(5000)}
    (runlog.folder / "manifest.json").write_text(json.dumps({"metadata": metadata, "nodes": nodes, "macros": {"big": "m" * 20_000_000}}))
    code, errors, peak = peak_memory(runlog, "append", "manifest.json")
    assert (code, errors) == (0, "committed 5,000 events\n") and peak < 256 << 20
