#!/usr/bin/env python3
"""Time the dashboard's pages in Chromium, on ten months of history.

Usage: dashboard.py EVENTS.jsonl --runlog PATH [--months 10] [--keys 3000000] [--runs 5]
EVENTS is the output of events.py. Needs chromium, GNU time, and: pip install duckdb playwright

The history repeats EVENTS in each month up to today, and has 3 million active keys. It is monitored and maintained, and
then gets a new failure and new keys, so the pages must be fresh. Each load is of the whole page in a new browser context,
until nothing on it is loading. The last line is the median seconds as JSON.
"""

import argparse
import json
import shutil
import statistics
import tempfile
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from events import END
from history import Store, fill, line
from playwright.sync_api import Browser, sync_playwright
from serve import NO_TIMERS, serving

TABLES = 10
LOADED = "() => document.querySelector('h1') && !document.querySelector('[aria-busy]') && performance.now()"


def addresses(store: Store) -> dict[str, str]:
    """The resource is the one with the most runs, and the run is the last to fail."""

    def first(sql: str) -> str:
        return urlencode(json.loads(store.run("sql", "--output", "jsonl", f"{sql} LIMIT 1").output))

    named = "resource_type AS type, resource_id AS id, destination_id AS destination"
    run = f"SELECT {named}, run_id AS run, first_event_at AS began FROM runs WHERE status = 'failed' AND destination_id IS NOT NULL"
    incident = "SELECT incident_id AS id, destination_id AS destination FROM incidents WHERE destination_id IS NOT NULL"
    return {
        "overview": "#/",
        "resource": "#/resource?" + first(f"SELECT {named} FROM runs GROUP BY 1, 2, 3 ORDER BY count(*) DESC"),
        "run": "#/run?" + first(f"{run} ORDER BY ended_at DESC"),
        "incident": "#/incident?" + first(f"{incident} ORDER BY affected DESC"),
        "log": "#/log",
        "overview_all_time": "#/?range=all",
        "search_all_time": "#/search?q=revoked",
        "usage": "#/usage",
        "review": "#/review",
    }


def load(browser: Browser, url: str) -> float:
    context = browser.new_context()
    page = context.new_page()
    page.goto(url)
    milliseconds: float = page.wait_for_function(LOADED, timeout=300_000).json_value()
    if (failures := page.get_by_role("alert").all_inner_texts()) or page.locator("tbody tr").count() == 0:
        raise SystemExit(f"{url} failed, or shows no rows: {failures}")
    context.close()
    return milliseconds / 1000


def search(browser: Browser, url: str, term: str) -> float:
    """From entering the term in a dashboard that is open, until every table has its answer."""
    context = browser.new_context()
    page = context.new_page()
    page.goto(f"{url}#/search")
    page.wait_for_function(LOADED)
    began = page.evaluate("term => { location.hash = `#/search?q=${term}`; return performance.now() }", term)
    ended = page.wait_for_function(f"term => document.querySelector('h1').innerText.includes(term) && ({LOADED})()", arg=term, timeout=300_000)
    milliseconds: float = ended.json_value() - began
    if page.get_by_role("alert").count() or not page.get_by_text("No error in this time range has this text").count():
        raise SystemExit(f"the search for {term} failed, or found it")
    context.close()
    return milliseconds / 1000


def measure(store: Store, runs: int) -> dict[str, float]:
    settings = store.folder.with_suffix(".toml")
    settings.write_text(NO_TIMERS)
    pages, medians = addresses(store), {}
    with serving(store.command("--config", str(settings))) as (_, server), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-background-networking"])
        timers = {name: partial(load, browser, f"http://{server}/{address}") for name, address in pages.items()}
        for name, timer in (timers | {"absent_term": partial(search, browser, f"http://{server}/", "segfault")}).items():
            times = [timer() for _ in range(runs)]
            medians[name] = round(statistics.median(times), 2)
            print(f"{name:18} " + " ".join(f"{seconds:5.2f}" for seconds in times), flush=True)
    return medians


def record_keys(store: Store, table: int, keys: range) -> None:
    place = ["--destination", "analytics", "--connector", "orders", "--schema", "raw", "--table", f"table_{table}"]
    store.run("usage", "record", *place, text="".join(f"{key}\n" for key in keys))


def prepare(store: Store, events: Path, months: int, keys: int = 0) -> None:
    now = datetime.now(UTC)
    fill(store, events, months, days_later=(now - END).days)
    for table in range(TABLES if keys else 0):
        record_keys(store, table, range(keys // TABLES))
    store.run("monitor")
    store.run("maintain")
    store.run("append", text=line(now.isoformat(), "run.failed", "new", "new"))
    record_keys(store, 0, range(-1000, 1000))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("events", type=Path)
    parser.add_argument("--runlog", required=True)
    parser.add_argument("--months", type=int, default=10)
    parser.add_argument("--keys", type=int, default=3_000_000)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        store = Store(args.runlog, Path(scratch) / "store")
        prepare(store, args.events, args.months, args.keys)
        print(json.dumps(measure(store, args.runs)))


if __name__ == "__main__":
    main()
