"""The dashboard on small stores: the demo, signing in, the console and acting on a resource."""

import json
import re
import subprocess
import threading
from datetime import timedelta
from http.server import HTTPServer, SimpleHTTPRequestHandler

import account
from account import record
from browser import chart, column, follow, inspect, panel, settled, sign_in, tile, visit
from harness import SAMPLES, post
from playwright.sync_api import expect

MARKUP = "=<img src=x onerror=alert(1)><b>it's bold</b>"
ACTIONS = "SELECT action, author, destination_id FROM user_actions ORDER BY occurred_at"


def execute(page, sql):
    page.get_by_role("textbox", name="SQL").fill(sql)
    page.keyboard.press("Control+Enter")


def test_the_demo_leads_from_an_incident_to_its_cause(runlog, page):
    runlog("demo")
    page.goto(runlog.serve()[1])
    settled(page)
    assert tile(page, "Need attention now") == ["9 of 14"]
    inspect(page, "demo-overview")
    follow(page, "Stripe")
    expect(panel(page, "Cause")).to_contain_text("503 Service Unavailable")
    expect(panel(page, "Lineage").get_by_role("link", name="revenue_report, failing")).to_be_visible()
    inspect(page, "demo-incident")
    visit(page, "#/")
    follow(page, "Zendesk", panel(page, "Resources"))
    follow(page, "Events")
    page.get_by_label("Severity").select_option("critical")
    settled(page)
    page.get_by_label("Time range").select_option("24h")
    page.reload()
    settled(page)
    assert column(page, "Log", "Severity") == ["critical"] * 7
    visit(page, "#/usage")
    expect(panel(page, "By table")).to_contain_text("opportunity")


def test_fivetrans_events_stay_with_the_destination_of_their_connection(runlog, page):
    runlog("append", str(SAMPLES / "fivetran_log.csv"), str(SAMPLES / "fivetran.jsonl"))
    runlog("import", "connection", str(SAMPLES / "connector.csv"))
    runlog("monitor")
    page.goto(f"{runlog.serve()[1]}/#/incidents")
    follow(page, "salesforce is failing")
    assert "run.failed" in column(page, "Timeline", "Event")
    follow(page, "Its latest failed run")
    assert column(page, "Timeline", "Event")[-1] == "run.failed"

    follow(page, "salesforce", page.locator(".tiles"))
    follow(page, "Events")
    assert page.title() == "salesforce · runlog"
    assert page.locator(".heading").get_by_role("button").all_inner_texts() == ["Mute", "Retire"]
    assert len(column(page, "Log", "Event")) == len(runlog.sql("SELECT 1 FROM observability_events WHERE resource_id = 'crm_main'"))


def test_an_incident_on_a_mapped_task_shows_the_shard_that_failed_and_the_recovery(runlog, page):
    record(runlog, *(account.run("task/load", 30 - n, f"shard-{n}", None if n else "no such region", parent_run_id="first") for n in range(3)))
    record(runlog, account.run("task/load", 0, "again", parent_run_id="second"))
    page.goto(f"{runlog.serve()[1]}/#/incidents")
    follow(page, "load was failing")
    assert column(page, "Timeline", "Event")[0] == "run.failed" and column(page, "Timeline", "Event").count("run.completed") == 2
    follow(page, "Its latest failed run")
    assert column(page, "Runs around it and inside it", "Relation") == ["This run\nrunlog", "Sibling\nrunlog", "Sibling\nrunlog"]


def test_each_environment_has_its_own_runs_health_lineage_and_buttons(runlog, page):
    def night(environment, rows, error=None):
        yield from account.run("dag/nightly", 40, "night", minutes=30, environment=environment)
        yield from account.run("job/load", 60, "load-1", rows=rows, parent_run_id="night", writes=["raw.orders"], environment=environment)
        yield from account.run("job/load", 30, "load-2", error, rows=rows, environment=environment)
        yield from account.run("job/report", 20, "report-1", error and "no orders", reads=["raw.orders"], environment=environment)

    record(runlog, night("prod", 1), night("EU", 2, "the region is down"), night("dev", 3, "no such password"))
    page.goto(runlog.serve()[1])
    settled(page)
    assert [tile(page, label) for label in ["Need attention now", "Runs", "Success rate"]] == [["2 of 6"], ["8"], ["75.0%"]]
    follow(page, "load is failing")
    assert column(page, "Also affected, and their health now", "Resource") == ["report\njob in acme (eu)"]
    assert set(column(page, "Timeline", "Resource")) == {"load\njob in acme (eu)", "report\njob in acme (eu)"}
    follow(page, "load", page.locator(".tiles"))
    assert column(page, "Runs", "Status") == ["failed", "completed"]
    assert [point["y"] for point in chart(page, "Rows")[1]["Rows"]] == [2]
    expect(panel(page, "Lineage").get_by_role("link", name="report, failing")).to_have_attribute("href", re.compile("environment=eu"))
    inspect(page, "environment")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_text("Paused by hand")).to_be_visible()
    assert runlog.sql("SELECT environment FROM resource_health WHERE paused") == [{"environment": "eu"}]
    follow(page, "load-1")
    assert column(page, "Runs around it and inside it", "Resource") == ["nightly\ndag in acme (eu)", "load\njob in acme (eu)"]

    visit(page, "#/resource?type=job&id=load&destination=acme")
    assert column(page, "Runs", "Status") == ["completed", "completed"] and page.locator(".banner").count() == 0
    visit(page, "#/search?q=job/load")
    assert column(page, "Resources", "Health") == ["paused", "healthy", "ignored"]
    follow(page, "load", panel(page, "Resources").get_by_role("row").filter(has_text="(dev)"))
    expect(page.get_by_text("Nothing in dev is watched")).to_be_visible()
    visit(page, "#/")
    follow(page, "load-2", panel(page, "Latest errors").get_by_role("row").filter(has_text="(dev)"))
    expect(page.locator(".cause")).to_have_text("no such password")


def test_a_dbt_event_leads_to_its_run_in_the_targets_environment(runlog, page):
    results = json.loads((SAMPLES / "dbt_run_results.json").read_text())
    (runlog.folder / "run_results.json").write_text(json.dumps(results | {"args": {"which": "build", "target": "eu"}}))
    runlog("append", "run_results.json")
    page.goto(f"{runlog.serve()[1]}/#/?range=all")
    settled(page)
    panel(page, "Latest errors").locator("td[data-label='Run'] a").first.click()
    settled(page)
    assert tile(page, "Resource")[1].endswith("(eu)") and "run.failed" in column(page, "Timeline", "Event")


def test_backfills_and_skips_are_marked_and_stay_out_of_the_charts(runlog, page):
    record(
        runlog,
        account.run("job/load", 50, "newest", rows=1, period_start="2025-03-09T00:00:00Z"),
        account.run("job/load", 40, "older", rows=2, period_start="2025-03-02T00:00:00Z"),
        account.run("job/load", 30, "oldest", "the partition is gone", period_start="2025-03-01T00:00:00Z"),
        account.run("job/load", 20, "holiday", rows=0, skipped=True),
    )
    page.goto(runlog.serve()[1])
    settled(page)
    assert tile(page, "Runs") == ["3"]
    follow(page, "load is failing a backfill")
    follow(page, "Its latest failed run")
    assert page.locator("h1 .badge").all_inner_texts() == ["failed", "backfill"]
    assert tile(page, "For the period from") == ["2025-03-01 00:00:00"]
    follow(page, "load", page.locator(".tiles"))
    assert column(page, "Runs", "Status") == ["skipped", "failed\nbackfill", "completed\nbackfill", "completed"]
    assert [point["y"] for point in chart(page, "Rows")[1]["Rows"]] == [1]


def test_an_incident_shows_the_cause_from_the_run_around_a_root_that_gives_none(runlog, page):
    inner = account.run("task/load", 11, "inner", "exit code 1", parent_run_id="outer")
    record(runlog, inner, account.run("dag/nightly", 10, "outer", "the warehouse is suspended", minutes=5))
    page.goto(runlog.serve()[1])
    follow(page, "load is failing")
    expect(panel(page, "Cause").locator(".cause")).to_have_text("the warehouse is suspended")
    expect(panel(page, "Cause").locator("pre")).to_have_text("exit code 1")


def test_a_missed_deadline_leads_to_the_resource_and_its_deadline(runlog, page):
    deadline = f"{account.NOW - timedelta(minutes=15):%M %H} * * *"
    runlog.configure(f"resource.'job/report'.ready_by = '{deadline}'")
    record(runlog, account.run("job/report", 25 * 60, "yesterday"))
    page.goto(runlog.serve()[1])
    follow(page, "report is late")
    follow(page, "report", page.locator(".tiles"))
    assert f"{deadline} (UTC)" in tile(page, "Next deadline")[1]
    inspect(page, "deadline")


def test_markup_and_quotes_in_an_event_stay_text(runlog, page):
    runlog("emit", "run.failed", "--resource", f"job/{MARKUP}", "--run-id", MARKUP, "--error", MARKUP, "--attribute", f"a={MARKUP}")
    runlog("monitor")
    page.goto(runlog.serve()[1])
    for link in ["is failing", "Its latest failed run"]:
        follow(page, link)
        expect(page.locator(".cause")).to_have_text(MARKUP)
    panel(page, "Timeline").locator("tbody a").click()
    expect(page.locator(".payload")).to_contain_text(f'"a": "{MARKUP}"')
    assert page.locator("main img, main b").count() == 0

    follow(page, "SQL")
    execute(page, "SELECT error_message, 9007199254740993 AS big FROM errors")
    expect(page.get_by_role("cell")).to_have_text([MARKUP, "9007199254740993"])
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert download.value.path().read_text("utf-8-sig") == f"error_message,big\n'{MARKUP},9007199254740993\n"


def test_the_console_shows_exact_values_and_keeps_the_readers_work(runlog, page):
    page.goto(f"{runlog.serve()[1]}/#/sql")
    values = "1 AS id, 'NaN'::double AS \"2\", '12345678901234567.890'::decimal(20, 3) AS \"1\", 'a' || chr(10) || 'b' AS t, NULL AS n"
    execute(page, f"SELECT * FROM (SELECT {values}) AS a, (SELECT 2 AS id) AS b")
    settled(page)
    assert page.get_by_role("columnheader").all_inner_texts() == ["id", "2", "1", "t", "n", "id"]
    assert page.get_by_role("cell").all_inner_texts() == ["1", "NaN", "12345678901234567.890", "a\nb", "NULL", "2"]
    inspect(page, "sql")
    execute(page, "SELECT * FROM range(5000)")
    expect(page.get_by_role("heading", name="The first 1,000 rows")).to_be_visible()

    editor = page.get_by_role("textbox", name="SQL")
    execute(page, "SELECT nothing")
    expect(page.get_by_role("alert")).to_contain_text("nothing")
    editor.fill("SELECT 'mended'")
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("cell")).to_have_text(["mended"])

    execute(page, "SELECT sum(a.value * b.value) FROM range(1000000) AS a, range(1000000) AS b")
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("Cancelled.")).to_be_visible()
    editor.fill("SELECT 'not run yet'")
    follow(page, "Audit")
    follow(page, "SQL")
    expect(editor).to_have_value("SELECT 'not run yet'")


def test_a_bad_token_gets_the_form_again_and_an_empty_store_says_how_to_fill_it(runlog, page):
    runlog.configure(account.SETTINGS, account.TOKENS)
    runlog("emit", "disk.full", "--severity", "critical", "--message", "no space left", "--destination", "acme")
    page.goto(runlog.serve()[1])
    inspect(page, "sign-in")
    for token, refusal in [("“acme-secret”", "not accepted"), ("sender-secret", "may not read")]:
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(refusal)
    sign_in(page, "acme")
    assert column(page, "Latest errors", "Error") == ["no space left"]
    inspect(page, "empty")
    expect(page.locator("h2").first).to_have_text("No runs yet")
    advice = panel(page, "No runs yet").locator("pre").inner_text()
    subprocess.run(advice, shell=True, check=True, env=runlog.env | {"TOKEN": "acme-secret", "no_proxy": "*"})
    page.reload()
    settled(page)
    assert column(page, "Resources", "Health") == ["healthy"]


def test_a_token_that_may_append_acts_in_its_own_name(runlog, page):
    runlog.configure("monitor.pause_after = 5\n" + account.SETTINGS, account.TOKENS)
    for destination in ["acme", "globex"]:
        for _ in range(5):
            runlog("emit", "run.failed", "--resource", "job/a", "--destination", destination)
    runlog("monitor")
    url = runlog.serve()[1]
    page.goto(f"{url}/#/resource?type=job&id=a&destination=acme")
    sign_in(page, "acme")
    page.on("dialog", lambda dialog: dialog.accept())
    expect(page.get_by_text("Paused automatically")).to_be_visible()
    page.get_by_label("Mute for").select_option("7d")
    for button, shown in [("Keep paused", "Paused by hand"), ("Resume", "Pause"), ("Mute", "Muted until"), ("Unmute", "Mute"), ("Retire", "retired")]:
        page.get_by_role("button", name=button, exact=True).press("Enter")
        settled(page)
        expect(page.get_by_text(shown, exact=" " not in shown).first).to_be_visible()
    expect(page.locator(":focus")).to_have_id("mute-for")
    expected = ["paused", "resumed", "muted", "muted", "retired"]
    assert runlog.sql(ACTIONS) == [{"action": f"resource.{action}", "author": "acme", "destination_id": "acme"} for action in expected]
    longest = "SELECT max((attributes ->> 'until')::timestamp) > now() + interval '6 days' AS kept FROM observability_events"
    assert runlog.sql(f"{longest} WHERE event_type = 'resource.muted'") == [{"kept": True}]

    theirs = json.dumps({"action": "pause", "resource": {"type": "job", "id": "a", "destination": "globex"}})
    assert [post(f"{url}/v1/control", theirs, token, content_type="application/json").status_code for token in ["acme", "globex", None]] == [403, 403, 401]


def test_another_site_cannot_act_even_on_a_server_without_tokens(runlog, page):
    runlog("emit", "run.completed", "--resource", "job/a")
    target, order = f"{runlog.serve()[1]}/v1/control", json.dumps({"action": "pause", "resource": {"type": "job", "id": "a"}})
    other = page.context.new_page()
    with HTTPServer(("127.0.0.1", 0), lambda *request: SimpleHTTPRequestHandler(*request, directory=runlog.folder)) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        other.goto(f"http://127.0.0.1:{site.server_port}/")
        script = "([url, body, mode]) => fetch(url, {method: 'POST', body, mode, headers: {'Content-Type': 'application/json'}}).catch(() => null)"
        for mode in ["cors", "no-cors"]:
            other.evaluate(script, [target, order, mode])
        other.close()
        site.shutdown()
    assert runlog.sql(ACTIONS) == []
    assert post(target, order, content_type="application/json").status_code == 204
