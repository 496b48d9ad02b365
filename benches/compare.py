#!/usr/bin/env python3
"""Time runlog beside DuckDB, ClickHouse (chdb) and Polars on the same events, in one run.

Usage: compare.py EVENTS.jsonl [--runlog PATH] [--only append|query] [--runs 3]
Needs: pip install duckdb chdb polars

Each figure is the median of the runs. runlog is timed as a whole process. A peer is timed
after its import, is given the schema, and neither validates, commits nor syncs, so the
comparison leans its way. Peers query both their own files and runlog's; the faster counts.
Every answer is checked against DuckDB's. The last line is the figures as JSON.
"""

import argparse
import csv
import json
import math
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import chdb
import duckdb
import polars as pl

Rows = list[list[str]]

TEXT = ["event_type", "severity", "resource_type", "resource_id", "resource_name", "run_id", "status", "error_message", "destination_id"]

# {t} is the table, {run} a run id from the input, and the rest are each engine's JSON accessors.
QUERIES = {
    "recent_failures": "SELECT resource_type, resource_name, run_id FROM {t} WHERE status = 'failed' AND occurred_at >= '2026-11-30 00:00:00' ORDER BY occurred_at DESC",
    "weekly_counts": "SELECT resource_type, status, count(*) FROM {t} WHERE status IS NOT NULL AND occurred_at >= '2026-11-24 00:00:00' GROUP BY 1, 2 ORDER BY 1, 2",
    "one_run": "SELECT event_type, resource_name, attributes FROM {t} WHERE run_id = '{run}' ORDER BY occurred_at",
    "resource_tail": "SELECT event_type, run_id, attributes FROM {t} WHERE resource_id = 'res_00420' ORDER BY occurred_at DESC LIMIT 100",
    "error_search": "SELECT resource_id, count(*) FROM {t} WHERE error_message LIKE '%timed out%' GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10",
    "json_metrics": "SELECT resource_type, sum({rows}), max({duration}) FROM {t} WHERE status = 'completed' GROUP BY 1 ORDER BY 1",
    "json_attribute": "SELECT {region}, count(*) FROM {t} GROUP BY 1 ORDER BY 1",
    "failure_rates": "SELECT resource_id, count(DISTINCT run_id), sum(CASE WHEN status = 'failed' THEN 1 ELSE 0 END) FROM {t} GROUP BY 1 ORDER BY 3 DESC, 1 LIMIT 20",
}
ARROW_JSON = {"rows": "(metrics->>'rows')::BIGINT", "duration": "(metrics->>'duration_ms')::BIGINT", "region": "attributes->>'region'"}
CLICKHOUSE_JSON = {
    "rows": "JSONExtractInt(metrics, 'rows')",
    "duration": "JSONExtractInt(metrics, 'duration_ms')",
    "region": "JSONExtractString(attributes, 'region')",
}


def duckdb_append(events: Path, out: Path) -> None:
    columns = {"occurred_at": "TIMESTAMPTZ", "metrics": "JSON", "attributes": "JSON"} | dict.fromkeys(TEXT, "VARCHAR")
    duckdb.connect().execute(f"""SET TimeZone = 'UTC'; SET preserve_insertion_order = false; SET enable_progress_bar = false;
        COPY (SELECT *, occurred_at::TIMESTAMP::DATE AS event_date FROM read_ndjson('{events}', columns = {columns}))
        TO '{out}' (FORMAT parquet, PARTITION_BY event_date, COMPRESSION zstd, COMPRESSION_LEVEL 1)""")


def clickhouse_append(events: Path, out: Path) -> None:
    columns = ", ".join(["occurred_at DateTime64(6, \\'UTC\\')"] + [f"{name} Nullable(String)" for name in [*TEXT, "metrics", "attributes"]])
    chdb.query(f"""INSERT INTO FUNCTION file('{out}/event_date={{_partition_id}}/part.parquet', Parquet) PARTITION BY toString(toDate(occurred_at))
        SELECT * FROM file('{events}', JSONEachRow, '{columns}')
        SETTINGS date_time_input_format = 'best_effort', output_format_parquet_compression_method = 'zstd', output_format_compression_level = 1""")


def polars_append(events: Path, out: Path) -> None:
    frame = pl.scan_ndjson(events, schema=dict.fromkeys(["occurred_at", *TEXT, "metrics", "attributes"], pl.String))
    frame = frame.with_columns(pl.col("occurred_at").str.to_datetime("%Y-%m-%dT%H:%M:%S%.6fZ", time_unit="us", time_zone="UTC"))
    frame = frame.with_columns(event_date=pl.col("occurred_at").dt.date())
    frame.sink_parquet(pl.PartitionBy(out, key="event_date", include_key=False), compression="zstd", compression_level=1, mkdir=True)


def runlog_append(runlog: str, events: Path, out: Path) -> None:
    subprocess.run([runlog, "--store", out, "append", events], check=True, capture_output=True)


def duckdb_query(files: Path, template: str, run: str) -> Rows:
    sql = template.format(t=f"read_parquet('{files}/*/*.parquet')", run=run, **ARROW_JSON)
    return [[str(value) for value in row] for row in duckdb.connect().execute(f"SET TimeZone = 'UTC'; {sql}").fetchall()]


def clickhouse_query(files: Path, template: str, run: str) -> Rows:
    sql = template.format(t=f"file('{files}/*/*.parquet', Parquet)", run=run, **CLICKHOUSE_JSON)
    return list(csv.reader(str(chdb.query(f"{sql} SETTINGS input_format_parquet_enable_json_parsing = 0", "CSV")).splitlines()))


def runlog_query(runlog: str, store: Path, template: str, run: str) -> Rows:
    sql = template.format(t="audit_logs.observability_events", run=run, **ARROW_JSON)
    done = subprocess.run([runlog, "--store", store, "sql", "--output", "csv", sql], check=True, capture_output=True, text=True)
    return list(csv.reader(done.stdout.splitlines()))[1:]


def median_seconds(runs: int, work: Callable[[], object], prepare: Callable[[], object] = lambda: None) -> float:
    def once() -> float:
        prepare()
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(runs))


def parquet_files(scratch: Path, writer: str) -> Path:
    return scratch / writer / "parquet/observability_events" if writer == "runlog" else scratch / writer


def compare_appends(events: Path, scratch: Path, runlog: str | None, runs: int, peers: list[str]) -> dict[str, float]:
    writers = {"duckdb": duckdb_append, "clickhouse": clickhouse_append, "polars": polars_append}
    writers = {name: writers[name] for name in peers} | ({"runlog": partial(runlog_append, runlog)} if runlog else {})
    with events.open("rb") as lines:
        count = sum(1 for _ in lines)
    seconds, size = {}, {}
    for name, write in writers.items():
        seconds[name] = median_seconds(runs, partial(write, events, scratch / name), partial(shutil.rmtree, scratch / name, ignore_errors=True))
        files = parquet_files(scratch, name)
        size[name] = sum(file.stat().st_size for file in files.rglob("*.parquet"))
        if duckdb_query(files, "SELECT count(*) FROM {t}", "") != [[str(count)]]:
            raise SystemExit(f"{name} did not store {count} events")
        print(f"append {name:11} {seconds[name]:7.2f} s {count / seconds[name] / 1e6:6.2f} M events/s {size[name] / count:6.1f} bytes/event", flush=True)
    if not runlog:
        return {}
    # Compact a copy, so that the queries run on the files as an append leaves them.
    shutil.copytree(scratch / "runlog/delta", scratch / "maintained/delta")
    subprocess.run([runlog, "--store", scratch / "maintained", "maintain"], check=True, capture_output=True)
    published = scratch / "maintained/parquet"
    events_only, with_runs = (sum(file.stat().st_size for file in root.rglob("*.parquet")) for root in [published / "observability_events", published])
    smallest = min(size[p] for p in peers)
    speedup = min(seconds[p] for p in peers) / seconds["runlog"]
    sizes = {"size_ratio": size["runlog"], "maintained_size_ratio": events_only, "with_runs_size_ratio": with_runs}
    return {"append_speedup": speedup} | {name: total / smallest for name, total in sizes.items()}


def compare_queries(events: Path, scratch: Path, runlog: str | None, runs: int) -> dict[str, float]:
    with events.open("rb") as lines:
        lines.seek(events.stat().st_size // 2)
        lines.readline()
        run = json.loads(lines.readline())["run_id"]
    ours = [parquet_files(scratch, "runlog")] if runlog else []
    speedups = []
    for name, template in QUERIES.items():
        expected = duckdb_query(scratch / "duckdb", template, run)
        engines = {
            "duckdb": [partial(duckdb_query, files) for files in [scratch / "duckdb", *ours]],
            "clickhouse": [partial(clickhouse_query, files) for files in [scratch / "clickhouse", *ours]],
        } | ({"runlog": [partial(runlog_query, runlog, scratch / "runlog")]} if runlog else {})
        seconds = {}
        for engine, ways in engines.items():
            if any(ask(template, run) != expected for ask in ways):
                raise SystemExit(f"{engine} answers {name} differently from DuckDB")
            seconds[engine] = min(median_seconds(runs, partial(ask, template, run)) for ask in ways)
        print(f"query {name:16}", "  ".join(f"{engine} {value * 1e3:6.0f} ms" for engine, value in seconds.items()), flush=True)
        if runlog:
            speedups.append(min(seconds["duckdb"], seconds["clickhouse"]) / seconds["runlog"])
    return {"query_speedup": math.prod(speedups) ** (1 / len(speedups)), "worst_query": min(speedups)} if speedups else {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("events", type=Path)
    parser.add_argument("--runlog")
    parser.add_argument("--only", choices=["append", "query"])
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        events, scratch = args.events.resolve(), Path(folder)
        if args.only == "query":
            compare_appends(events, scratch, args.runlog, 1, ["duckdb", "clickhouse"])
            figures = {}
        else:
            figures = compare_appends(events, scratch, args.runlog, args.runs, ["duckdb", "clickhouse", "polars"])
        if args.only != "append":
            figures |= compare_queries(events, scratch, args.runlog, args.runs)
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
