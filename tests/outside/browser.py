"""Drives the dashboard in headless Chromium. Set RUNLOG_TEST_SCREENSHOTS to a folder to keep a picture of each page.

docs/dashboard.png is the top 1,034 pixels of demo-incident-1280.png.
"""

import os
import re
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import expect

expect.set_options(timeout=60_000)


def settled(page):
    """Waits until the page is whole, and checks that nothing failed or overflows."""
    # A change of address is drawn in a later task.
    page.evaluate("new Promise(requestAnimationFrame)")
    page.wait_for_function("() => !document.querySelector('[aria-busy]')")
    assert not (alerts := page.get_by_role("alert").all_inner_texts()), alerts
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def sign_in(page, name):
    page.get_by_label("Token").fill(f"{name}-secret")
    page.keyboard.press("Enter")
    expect(page.locator("header .reader")).to_have_text(name)
    settled(page)


def visit(page, address):
    page.evaluate("address => { location.hash = address }", address)
    settled(page)


def follow(page, name, within=None):
    (within or page).get_by_role("link", name=name).first.press("Enter")
    settled(page)


def type_in(page, label, text):
    page.get_by_label(label).fill(text)
    page.keyboard.press("Enter")
    settled(page)


def panel(page, title):
    return page.get_by_role("region", name=title, exact=True)


def column(page, title, name, part="tbody"):
    return [text.strip() for text in panel(page, title).locator(f"{part} td[data-label='{name}']").all_inner_texts()]


def position(page, title):
    return panel(page, title).locator(".pager span").inner_text()


def tile(page, label):
    return page.locator(".tiles > div").filter(has=page.get_by_role("term").filter(has_text=re.compile(f"^{label}$"))).locator("dd").all_inner_texts()


def title(page):
    return page.locator("h1 > span").first.inner_text()


def standing(page):
    """Where an incident stands, by label."""
    return dict(zip(*(page.locator(f".standing {part}").all_inner_texts() for part in ["dt", "dd"]), strict=True))


def chart(page, title):
    """Its labels, and each series by name."""
    script = "canvas => { const { labels, datasets } = Chart.getChart(canvas).data; return [labels, Object.fromEntries(datasets.map(s => [s.label, s.data]))] }"
    return panel(page, title).locator("canvas").evaluate(script)


def inspect(page, name):
    """Checks the page with axe-core at both widths, in light and dark."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(Path(os.environ["RUNLOG_TEST_AXE"]).read_text())
    for width, scheme in [(375, "dark"), (1280, "light")]:
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(color_scheme=scheme)
        settled(page)
        if folder := os.environ.get("RUNLOG_TEST_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{width}.png", full_page=True)
        found = page.evaluate("axe.run({ resultTypes: ['violations'] })")["violations"]
        serious = [(fault["id"], fault["nodes"][0]["html"]) for fault in found if fault["impact"] in ("serious", "critical")]
        assert not serious, f"{name} at {width}: {serious}"


def tour(page, runlog):
    """Opens every listing, and a store's incidents, tables and nested runs, and holds each against the command line."""

    def each(name, sql):
        for row in runlog.sql(sql):
            visit(page, f"#/{name}?" + urlencode({key: value for key, value in row.items() if value is not None and not key.startswith("its_")}))
            yield row

    page.goto(f"{runlog.serve()[1]}/#/?range=all")
    settled(page)
    assert tile(page, "Runs") == [f"{runlog.sql('SELECT count(*) AS n FROM outcomes')[0]['n']:,}"] != ["0"]
    inspect(page, "tour-overview")
    for name in ["incidents", "review", "log", "audit", "usage", "state"]:
        visit(page, f"#/{name}?range=all")
        assert title(page) != "There is no such page"

    for row in each("incident", "SELECT incident_id AS id, destination_id AS destination, resource_name AS its_name FROM incidents LIMIT 30"):
        assert title(page).startswith(row["its_name"]) and "Told" in standing(page) and column(page, "Timeline", "Event")
    inspect(page, "tour-incident")
    for row in each("table", "SELECT DISTINCT dataset AS name, destination_id AS destination, environment FROM datasets ORDER BY 1 LIMIT 10"):
        place = [f"--{key}={value}" for key, value in row.items() if key != "name" and value]
        assert page.locator("h1 .badge").inner_text() == {0: "well", 3: "in doubt"}[runlog("check", *place, row["name"], check=False).returncode]
    inspect(page, "tour-table")
    nested = """SELECT DISTINCT ON (a.resource_type) a.resource_type AS type, a.resource_id AS id, a.destination_id AS destination, a.environment,
        a.run_id AS run, b.run_id AS its_parent FROM runs a JOIN runs b ON a.parent_run_id = b.run_id"""
    for row in each("run", nested):
        family = [column(page, "Runs around it and inside it", name) for name in ["Relation", "Run"]]
        assert [run for relation, run in zip(*family, strict=True) if relation.startswith("Around it")] == [row["its_parent"]]
    inspect(page, "tour-run")
