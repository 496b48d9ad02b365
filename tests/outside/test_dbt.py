"""A small project, built by dbt itself."""

import json
import subprocess
import textwrap
from datetime import UTC, datetime

import duckdb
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


def test_build_source_freshness_and_docs_generate(runlog):
    for name, text in PROJECT.items():
        (runlog.folder / name).parent.mkdir(exist_ok=True)
        (runlog.folder / name).write_text(textwrap.dedent(text))
    with duckdb.connect(runlog.folder / "warehouse.duckdb", config={"storage_compatibility_version": "v1.0.0"}) as warehouse:
        warehouse.execute("CREATE TABLE recent AS SELECT 1 AS id, 5 AS grams, ?::TIMESTAMP AS loaded_at", [datetime.now(UTC).replace(tzinfo=None)])
        warehouse.execute("CREATE TABLE old AS SELECT loaded_at - INTERVAL 3 DAY AS loaded_at FROM recent")

    def dbt(*arguments):
        subprocess.run([service("DBT"), *arguments], cwd=runlog.folder, env=runlog.env | {"TZ": "UTC"}, capture_output=True, timeout=300)
        runlog("append", "--source", "dbt", "target/")
        return {row["resource_name"]: row for row in runlog.sql("SELECT resource_name, health, last_error, owner FROM resource_health")}

    def states(health):
        return {name: row["health"] for name, row in health.items()}

    broken = dbt("build", "--vars", "weight: pounds")
    assert states(broken) == {"parcels": "failing", "heaviest": "blocked", "board": "blocked", "drivers": "healthy", "licensed": "failing"}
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


def test_a_100_mb_manifest_loads_within_the_memory_budget(runlog):
    metadata = {"dbt_schema_version": "https://schemas.getdbt.com/dbt/manifest/v12.json", "generated_at": "2026-03-01T00:00:00Z"}
    nodes = {f"model.depot.m{n}": {"raw_code": "x" * 16_000, "depends_on": {"nodes": ["model.depot.m0"]}} for n in range(5000)}
    (runlog.folder / "manifest.json").write_text(json.dumps({"metadata": metadata, "nodes": nodes, "macros": {"big": "m" * 20_000_000}}))
    code, errors, peak = peak_memory(runlog, "append", "manifest.json")
    assert (code, errors) == (0, "committed 5,000 events\n") and peak < 256 << 20
