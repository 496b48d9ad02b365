"""Drives the dashboard in headless Chromium. Set RUNLOG_TEST_SCREENSHOTS to a folder to keep a picture of each page.

docs/dashboard.png is the top 780 pixels of demo-incident-1280.png.
"""

import os
import re
from pathlib import Path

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
