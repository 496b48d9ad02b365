"""The dashboard in headless Chromium. Set RUNLOG_TEST_SCREENSHOTS to a folder to keep a picture of each page."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

MARKUP = "=<img src=x onerror=alert(1)><b>it's bold</b>"
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic", "--disable-background-networking"])
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(60_000)
        page.errors = []
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        yield page
        browser.close()


def settled(page, name):
    expect(page.locator("[aria-busy]")).to_have_count(0)
    if folder := os.environ.get("RUNLOG_TEST_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")
    assert page.get_by_role("alert").all_inner_texts() == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def go(page, link, heading):
    page.get_by_role("link", name=link).first.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(heading)


def test_from_the_overview_to_a_failed_runs_error(runlog, page):
    runlog("demo")
    page.goto(runlog.serve()[1])
    expect(page.get_by_text("8 of 13")).to_be_visible()
    settled(page, "overview")
    go(page, "Zendesk", "Zendesk")
    settled(page, "resource")
    page.get_by_role("row").filter(has_text="failed").first.get_by_role("link").press("Enter")
    expect(page.locator("pre.error")).to_contain_text("The OAuth token was revoked")
    page.locator("summary").last.press("Enter")
    expect(page.locator(".payload")).to_contain_text('"status": "FAILURE"')
    settled(page, "run")

    go(page, "Zendesk", "Zendesk")
    page.get_by_role("link", name="Log", exact=True).click()
    page.get_by_label("Severity").select_option("critical")
    page.get_by_label("Time range").select_option("24h")
    page.reload()
    assert "severity=critical" in page.url and "range=24h" in page.url
    expect(page.locator(".events li")).to_have_count(7)
    settled(page, "log")

    page.get_by_label("Time range").select_option("30d")
    for name, text in [("Audit", "platform-team@example.com"), ("Usage", "opportunity"), ("SQL", "audit_logs.runs")]:
        go(page, name, name)
        expect(page.get_by_text(text).first).to_be_visible()
        settled(page, name.lower())
    page.set_viewport_size({"width": 375, "height": 800})
    go(page, "Overview", "Overview")
    settled(page, "phone")
    assert page.errors == []


def test_markup_in_an_event_shows_as_text(runlog, page):
    runlog("emit", "run.failed", "--resource", f"job/{MARKUP}", "--run-id", MARKUP, "--error", MARKUP, "--attribute", f"a={MARKUP}")
    page.goto(runlog.serve()[1])
    page.get_by_role("row").filter(has=page.locator("time")).filter(has_not=page.locator(".badge")).get_by_role("link").last.click()
    expect(page.locator("pre.error")).to_have_text(MARKUP)
    page.locator("summary").click()
    expect(page.locator(".payload")).to_contain_text(MARKUP)
    assert page.locator("main img, main b").count() == 0

    go(page, "SQL", "SQL")
    page.get_by_role("textbox", name="SQL").fill("SELECT error_message, 9007199254740993 AS big FROM errors")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("cell")).to_have_text([MARKUP, "9007199254740993"])
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert download.value.path().read_text("utf-8-sig") == f"error_message,big\n'{MARKUP},9007199254740993\n"
    assert page.errors == []


def test_sign_in_empty_and_error_states(runlog, page):
    runlog.configure("[[token]]\nname = 'acme'\nsecret_env = 'ACME'\ncan = ['read']\ndestinations = ['acme']")
    runlog.env["ACME"] = "acme-secret"
    page.goto(runlog.serve()[1])
    page.wait_for_load_state("networkidle")
    page.get_by_label("Token").fill("acme-secret")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No runs yet").first).to_be_visible()
    settled(page, "empty")
    go(page, "SQL", "SQL")
    page.get_by_role("textbox", name="SQL").fill("SELECT nothing")
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.get_by_role("alert")).to_contain_text("nothing")
