"""The dashboard for the person on call: a team's view, working an incident, a table, the review and runlog's own state."""

import json
import re
from datetime import timedelta

import account
import pytest
from account import record
from browser import column, follow, inspect, settled, sign_in, standing, tile, title, tour, type_in, visit
from harness import outside_data
from playwright.sync_api import expect

TEAMS = "[team.ingest]\n[team.finance]\n[team.web]\n"


def load(minutes_ago, error=None):
    return account.run("sync/load", minutes_ago, f"load-{minutes_ago}", error, writes=["raw.orders"], owner="ingest")


def revenue(minutes_ago, error=None):
    return account.run("model/revenue", minutes_ago, f"revenue-{minutes_ago}", error, reads=["raw.orders"], writes=["marts.revenue"], owner="finance")


def outage(runlog, settings=""):
    """Ingest's load fails finance's model. Web has trouble of its own in the EU, and another tenant has a table of the same name."""
    runlog.configure(account.SETTINGS + TEAMS + settings, account.TOKENS)
    site = account.run("job/site", 15, "site-1", "the cache is cold", owner="web", environment="eu")
    theirs = account.run("job/theirs", 15, "theirs-1", "only globex may read this", destination="globex", writes=["marts.revenue"])
    record(runlog, load(90), revenue(80), load(30, "the vendor is down"), revenue(20, "no new orders"), site, theirs)


def open_as(page, runlog, name, address="#/"):
    page.goto(f"{runlog.serve()[1]}/{address}")
    sign_in(page, name)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).press("Enter")
    settled(page)


def names(page, title, name="Resource"):
    return sorted(text.split("\n")[0] for text in column(page, title, name))


@pytest.fixture(params=["platform", "acme"])
def reader(request):
    """An admin, and a tenant."""
    return request.param


def test_one_choice_of_team_and_environment_narrows_every_page(runlog, page, reader):
    outage(runlog)
    for job in ["sync/load", "model/revenue"]:
        runlog("emit", "edit_connector", "--resource", job, "--destination", "acme", "--author", "someone")
    open_as(page, runlog, reader)
    page.get_by_label("Team").select_option("finance")
    settled(page)
    assert names(page, "Resources") == names(page, "Latest errors") == ["revenue"] and tile(page, "Runs") == ["2"]
    assert names(page, "Open incidents", "Incident") == ["load is failing"]
    inspect(page, "team")
    follow(page, "Log", page.get_by_role("navigation"))
    assert set(names(page, "Events")) == {"revenue"}
    follow(page, "Audit")
    assert names(page, "User actions") == ["revenue"]
    type_in(page, "Search for a table", "o")
    assert "load" not in names(page, "Resources") + names(page, "Runs") + names(page, "Errors")
    page.reload()
    settled(page)
    expect(page.get_by_label("Team")).to_have_value("finance")

    page.get_by_label("Team").select_option("")
    settled(page)
    page.get_by_label("Environment").select_option("eu")
    settled(page)
    follow(page, "Overview")
    assert names(page, "Resources") == names(page, "Latest errors") == ["site"] and tile(page, "Runs") == ["1"]
    follow(page, "Incidents")
    assert names(page, "Incidents", "Incident") == ["site is failing"]
    follow(page, "Review")
    assert "site" in page.locator("main").inner_text() and "load" not in page.locator("main").inner_text()


def test_a_team_gets_its_rules_and_mutes_and_not_anothers_runs_of_the_same_job(runlog, page):
    outage(runlog, "[team.quality]\n[[alert]]\nname = 'always'\nsql = 'SELECT 1 AS one'\nowner = 'quality'\n")
    record(runlog, account.run("job/site", 10, "site-2", owner="finance"))
    [incident] = runlog.sql("SELECT incident_id FROM incidents WHERE resource_id = 'site'")
    runlog("mute", incident["incident_id"], "--for", "1h", "--author", "dana")
    runlog("ack", incident["incident_id"], "--author", "dana")
    open_as(page, runlog, "platform", "#/?team=finance")
    assert tile(page, "Runs") == ["3"] and names(page, "Latest errors") == ["revenue"]
    visit(page, "#/log?team=finance&text=site")
    assert names(page, "Events", "Event") == ["run.completed", "run.started"]
    visit(page, "#/audit?team=web")
    assert column(page, "User actions", "Action") == ["incident.acknowledged", "resource.muted"] and column(page, "User actions", "Details")[0] == ""
    visit(page, "#/review?team=finance")
    assert page.locator(".lead").inner_text().endswith("Also affected by 1 incident of other teams.")
    visit(page, "#/log")
    page.get_by_label("Team").select_option("quality")
    settled(page)
    assert names(page, "Events", "Event") == ["alert.firing", "incident.opened"]


def test_a_tables_name_reaches_every_writer_however_it_is_typed_and_wherever_it_is(runlog, page):
    runlog.configure(account.SETTINGS, [*account.TOKENS, ("both", ["read"], ["acme", "globex"])])
    quoted = account.run("job/quoted", 5, "quoted-1", writes=['DB.Sales."All Orders"'], environment="eu")
    record(runlog, load(30, "the vendor is down"), account.run("source/raw.orders", 10, "fresh"), quoted)
    assert runlog("check", "raw.orders", check=False).returncode == 3
    open_as(page, runlog, "both", "#/table?name=raw.orders")
    follow(page, "acme")
    assert page.locator("h1 .badge").inner_text() == "in doubt"
    page.get_by_label("Environment").select_option("eu")
    expect(page.get_by_text("It has not been built in eu")).to_be_visible()
    follow(page, "See it in production")
    assert page.locator("h1 .badge").inner_text() == "in doubt"
    type_in(page, "Search for a table", 'DB.Sales."All Orders"')
    assert column(page, "Tables", "Table") == ["db.sales.all orders\nin acme (eu)"]


def test_an_incident_says_where_it_stands_as_it_is_worked(runlog, page, receiver, reader):
    outage(runlog, receiver.sink("webhook", "send = 'incidents'\ndestination = 'acme'", name="chat"))
    runlog("deliver")
    open_as(page, runlog, reader)
    follow(page, "load is failing")
    assert tile(page, "To be mended by") == ["ingest", "It affects finance. Owners: ingest, finance"]
    stands = standing(page)
    assert re.fullmatch(r".*ingest.* on chat\.", stands.pop("Told"))
    assert stands == {"Taken": "Nobody has taken it yet.", "Still in trouble": "load and revenue", "Recovered": "Nothing yet.", "Muted": "No."}

    page.get_by_label("Note").fill("next update at <b>09:00</b>")
    press(page, "Acknowledge")
    assert re.fullmatch(rf"{reader} took it .*\.\s*next update at <b>09:00</b>.*", standing(page)["Taken"], re.DOTALL)
    page.get_by_label("Mute for").select_option("8h")
    press(page, "Mute")
    [muted] = runlog.sql("SELECT to_char(muted_until, 'YYYY-MM-DD HH24:MI') AS until FROM incidents WHERE resource_id = 'load'")
    assert standing(page)["Muted"].startswith(f"Until {muted['until']}")
    inspect(page, "incident-taken")
    press(page, "Unmute")
    assert standing(page)["Muted"] == "No." and "resource.unmuted" in column(page, "Timeline", "Event")[-1]

    record(runlog, load(5))
    page.reload()
    settled(page)
    assert title(page) == "load has recovered, but 1 other has not"
    assert [standing(page)[part] for part in ["Still in trouble", "Recovered"]] == ["revenue", "load"]
    record(runlog, revenue(1))
    page.reload()
    settled(page)
    assert title(page) == "load was failing" and page.locator("main").get_by_role("button").count() == 0
    events = dict(zip(column(page, "Timeline", "Event"), column(page, "Timeline", "Severity"), strict=True))
    assert events["incident.resolved"] == "resolved"


def test_an_incident_that_came_back_says_that_it_waits_to_see(runlog, page):
    runlog.configure(account.SETTINGS, account.TOKENS)
    for run in [load(40, "the vendor is down"), load(30), load(20, "the vendor is down"), load(10)]:
        record(runlog, run)
    open_as(page, runlog, "acme")
    follow(page, "load has recovered, for now")
    assert "It has come back before" in standing(page)["Still in trouble"] and standing(page)["Recovered"] == "load"


def test_the_graph_of_a_failed_test_has_the_models_that_dbt_skipped_for_it(runlog, page):
    """In the saved build a model failed. Here it succeeds, and a test of the model beside it fails."""
    build = json.loads(outside_data("cases/dbt/run_results_4.json").read_text())
    [model] = [result for result in build["results"] if result["status"] == "error"]
    test = next(result for result in build["results"] if re.match(r"test\..*stg_orders", result["unique_id"]))
    model["status"], test["status"], test["failures"] = "success", "fail", 1
    (runlog.folder / "run_results.json").write_text(json.dumps(build))
    runlog("append", outside_data("cases/dbt/manifest.json"), "run_results.json")
    runlog("monitor")
    [incident] = runlog.sql(f"SELECT incident_id FROM incidents WHERE resource_id = '{test['unique_id']}'")
    page.goto(f"{runlog.serve()[1]}/#/incident?id={incident['incident_id']}")
    settled(page)
    assert set(page.locator(".graph a title").all_text_contents()) > {"model/fct_orders, blocked", "model/revenue_daily, blocked"}


def test_a_muted_root_is_not_a_muted_incident_and_a_rules_incident_can_be_muted(runlog, page):
    outage(runlog, "[[alert]]\nname = 'always'\nsql = 'SELECT 1 AS one'\n")
    runlog("mute", "sync/load", "--destination", "acme", "--for", "1h")
    open_as(page, runlog, "platform")
    follow(page, "load is failing")
    expect(page.get_by_role("button", name="Mute", exact=True)).to_be_visible()
    assert "That is muted, and not the incident" in standing(page)["Muted"]
    visit(page, "#/incidents")
    follow(page, "always is")
    press(page, "Mute")
    assert runlog.sql("SELECT resource_id FROM incidents WHERE muted_until > now()") == [{"resource_id": "always"}]


def test_a_button_shows_that_it_works_and_takes_one_order_and_pause_and_retire_ask_first(runlog, page, reader):
    outage(runlog)
    open_as(page, runlog, reader, "#/resource?type=sync&id=load&destination=acme")
    asked, held = [], []
    page.on("dialog", lambda dialog: (asked.append(dialog.message.split("?")[0]), dialog.dismiss()))
    for button in ["Pause", "Retire"]:
        press(page, button)
    assert asked == ["Pause load", "Retire load"]

    page.route("**/v1/control", lambda route: held.append(route))
    mute, pause = page.locator("#mute"), page.locator("#pause").bounding_box()
    with page.expect_request("**/v1/control"):
        mute.dblclick()
    expect(mute).to_have_attribute("aria-busy", "true")
    [order] = held
    order.continue_()
    expect(mute).to_have_text("Unmute")
    settled(page)
    assert page.locator("#pause").bounding_box()["x"] == pause["x"]
    assert runlog.sql("SELECT action FROM user_actions") == [{"action": "resource.muted"}]


def test_incidents_are_found_by_id_and_from_their_resources_and_events(runlog, page, reader):
    outage(runlog)
    record(runlog, load(10, "the certificate has expired"))
    [incident] = runlog.sql("SELECT incident_id FROM incidents WHERE resource_id = 'load'")
    open_as(page, runlog, reader, f"#/search?q={incident['incident_id']}")
    assert re.fullmatch(r"3\d ?m.*", *column(page, "Incidents", "Lasted"))
    for address, link in [
        (None, "load is failing"),
        ("#/resource?type=model&id=revenue&destination=acme", "load is failing"),
        ("#/log?text=load", "incident.updated"),
    ]:
        if address:
            visit(page, address)
        follow(page, link)
        assert incident["incident_id"] in page.url and title(page) == "load is failing"
    timeline = dict(zip(column(page, "Timeline", "Event"), column(page, "Timeline", "Text"), strict=True))
    assert "certificate has expired" in timeline["incident.updated"]


def test_a_table_is_found_by_its_name_and_its_page_agrees_with_check(runlog, page, reader):
    deadline = f"{account.NOW + timedelta(hours=3):%M %H} * * *"
    outage(runlog, f"[resource.'model/revenue']\nready_by = '{deadline}'\n")
    open_as(page, runlog, reader, "#/search?q=revenue")
    assert column(page, "Tables", "Table") == ["marts.revenue\nin acme", "marts.revenue\nin globex"][: 2 if reader == "platform" else 1]
    follow(page, "marts.revenue")

    def checked():
        return runlog(*page.locator(".command pre").inner_text().split()[1:], check=False).returncode

    assert (page.locator("h1 .badge").inner_text(), checked()) == ("in doubt", 3)
    assert names(page, "Trouble in it, its tests and all upstream") == ["load", "revenue"]
    assert tile(page, "Last built")[1] == f"{account.NOW - timedelta(minutes=80):%Y-%m-%d %H:%M:%S}"
    assert f"{deadline} (UTC)" in tile(page, "Next deadline")[1]
    inspect(page, "table")
    record(runlog, load(5), revenue(1))
    page.reload()
    settled(page)
    assert (page.locator("h1 .badge").inner_text(), checked()) == ("well", 0)
    visit(page, "#/table?name=marts.revenue&destination=globex")
    assert title(page) == ("marts.revenue" if reader == "platform" else "No such table")


def test_the_review_has_the_reports_content_for_any_range(runlog, page, reader):
    outage(runlog)
    open_as(page, runlog, reader, "#/review")
    scope = [] if reader == "platform" else ["--destination", "acme"]
    report = runlog("report", *scope).stdout
    assert page.locator(".lead").inner_text() in " ".join(report.split())
    assert ("only globex" in page.locator("main").inner_text()) == (reader == "platform")
    inspect(page, "review")
    follow(page, "load")
    assert title(page) == "load is failing"
    visit(page, "#/review?since=2020-01-01&until=2020-02-01")
    assert "load" not in page.locator("main").inner_text()


def test_a_banner_and_a_page_say_what_of_runlog_itself_is_failing(runlog, page, receiver, reader):
    receiver.decide = lambda _: (500, {})
    runlog.configure(account.SETTINGS + receiver.sink("webhook", name="chat") + "[[alert]]\nname = 'broken'\nsql = 'SELECT 1 / 0'\n", account.TOKENS)
    runlog("append", input="".join(json.dumps(event) + "\n" for event in load(30, "the vendor is down")))
    runlog("monitor", check=False)
    open_as(page, runlog, reader)
    if reader == "acme":
        follow(page, "State")
        assert page.locator(".own-state").count() == 0 and "broken" not in page.locator("main").inner_text()
        expect(page.get_by_text("Only an admin sees")).to_be_visible()
        return
    expect(page.locator(".own-state")).to_contain_text("The rule broken is failing.")
    follow(page, "See runlog's own state")
    parts = "Sinks, rules, pulls and passes"
    assert list(zip(column(page, parts, "Name"), column(page, parts, "State"), strict=True)) == [("broken\nrule", "failing"), ("chat\nsink", "not failing")]
    assert "zero" in column(page, parts, "Error")[0]
    inspect(page, "state")


def test_a_banner_tells_every_reader_that_the_monitor_has_never_run(runlog, page, reader):
    runlog.configure(account.SETTINGS, account.TOKENS)
    runlog("append", input="".join(json.dumps(event) + "\n" for event in load(30)))
    open_as(page, runlog, reader, "#/log")
    expect(page.locator(".own-state")).to_contain_text("monitor")
    runlog("monitor")
    page.reload()
    settled(page)
    assert page.locator(".own-state").count() == 0


@pytest.mark.parametrize("case", ["one-test-three-pages", "known-failure-worsens", "unrelated-dags-merged", "backfill-resolves-today", "dev-heals-prod"])
def test_every_page_holds_on_what_real_tools_wrote(runlog, page, case):
    runlog("append", *sorted(outside_data(f"cases/trial/{case}").iterdir()))
    runlog("monitor")
    tour(page, runlog)
