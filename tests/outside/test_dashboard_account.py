"""The dashboard's pages on a large account. No test here changes the store."""

import re
from datetime import timedelta
from decimal import Decimal

import account
import pytest
from account import CAUSE, LONG_NAME, MONTH, NOW
from browser import chart, column, follow, inspect, panel, position, settled, sign_in, tile, title, type_in, visit
from harness import Runlog
from playwright.sync_api import expect

ORDERS = "#/resource?type=sync&id=orders&destination=acme"
STEADY = "#/resource?type=sync&id=steady&destination=acme"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("account")
    runlog = Runlog(folder, str(folder / "store"))
    account.fill(runlog)
    runlog.url = runlog.serve()[1]
    yield runlog
    runlog.stop_all()


@pytest.fixture
def admin(page, served):
    page.goto(f"{served.url}/#/search")
    sign_in(page, "platform")
    return page


def number(served, sql):
    [row] = served.sql(sql)
    return f"{next(iter(row.values())):,}"


def test_the_overviews_totals_are_those_of_sql_in_any_range(admin, served):
    since, until = (f"{NOW - timedelta(days=days):%Y-%m-%dT%H:%M}" for days in (720, 400))
    for address, condition in [("#/?range=all", "true"), (f"#/?since={since}&until={until}", f"ended_at >= '{since}:00' AND ended_at < '{until}:00'")]:
        visit(admin, address)
        ended = f"FROM runs WHERE status IS NOT NULL AND NOT retried AND NOT skipped AND {condition}"
        assert tile(admin, "Runs") == [number(served, f"SELECT count(*) {ended}")]
        assert tile(admin, "Rows moved") == [number(served, f"SELECT sum(row_count) {ended}")]
        labels, series = chart(admin, "Runs by outcome")
        assert [f"{sum(map(sum, series.values())):,}"] == tile(admin, "Runs") and all(re.match(r"20\d\d-", label) for label in labels)
    assert column(admin, "Latest errors", "Error") == ["the licence ran out long ago"]
    assert position(admin, "Resources") == f"1–15 of {number(served, 'SELECT count(*) FROM resource_health')}"

    admin.get_by_label("From", exact=True).fill(f"{NOW:%Y-%m-%dT%H:%M}")
    admin.get_by_role("button", name="Apply").click()
    expect(admin.get_by_role("alert").first).to_contain_text("must end after it begins")


def test_a_table_sorts_filters_and_pages_from_the_url(admin, served):
    visit(admin, "#/")
    type_in(admin, "Filter: Resources", " JOB-19 ")
    follow(admin, "Resource", panel(admin, "Resources"))
    follow(admin, "Resource", panel(admin, "Resources"))
    follow(admin, "Next", panel(admin, "Resources"))
    expect(admin.locator(":focus")).to_have_text("Next")
    admin.reload()
    settled(admin)
    assert position(admin, "Resources") == "16–30 of 100"
    assert [text.split("\n")[0] for text in column(admin, "Resources", "Resource")] == [f"job-{n}" for n in range(1984, 1969, -1)]

    # Rows that tie in the sort are each on exactly one page.
    visit(admin, "#/?resources.text=export&resources.sort=rank")
    names = column(admin, "Resources", "Resource")
    for _ in range(2):
        follow(admin, "Next", panel(admin, "Resources"))
        names += column(admin, "Resources", "Resource")
    assert len(set(names)) == 45
    visit(admin, "#/?resources.sort=1;DROP&resources.health=x'&resources.page=999")
    expect(panel(admin, "Resources")).to_contain_text("past the end")


def test_an_incident_leads_to_its_cause_and_all_that_it_affects(admin):
    visit(admin, "#/")
    expect(admin.locator("h2").first).to_have_text("Open incidents")
    inspect(admin, "overview")
    visit(admin, "#/incidents?text=vault-7")
    inspect(admin, "incidents")
    follow(admin, "orders is failing")
    assert admin.title() == "orders is failing · runlog"
    expect(panel(admin, "Cause").locator(".cause")).to_have_text(CAUSE)
    assert tile(admin, "Owners") == ["@data-platform"]
    assert {text.split("\n")[0] for text in column(admin, "Also affected, and their health now", "Resource")} >= {LONG_NAME, "report"}
    assert sorted(column(admin, "Timeline", "Event")) == ["incident.opened", "run.failed", "run.failed", "run.failed"]
    inspect(admin, "incident")
    follow(admin, "Its latest failed run")
    assert title(admin) == "Run orders-1"
    expect(admin.get_by_role("link", name="Open in tool.example.com")).to_have_attribute("href", "https://tool.example.com/runs/1")
    visit(admin, "#/incident?id=nothing")
    assert title(admin) == "No such incident"


def test_a_resource_shows_its_lineage_schedule_and_error_whatever_the_range(admin):
    visit(admin, f"{ORDERS}&since=2020-01-01&until=2020-01-02")
    expect(panel(admin, "Last error").locator(".cause")).to_have_text(CAUSE)
    assert tile(admin, "Next run expected")[1].endswith(f"-01 05:00:00\n{account.SCHEDULE} (Asia/Tokyo)")
    nodes = panel(admin, "Lineage").locator("svg a")
    states = nodes.evaluate_all("nodes => nodes.map(node => node.dataset.state)")
    assert sorted(states) == ["failing"] * 3 + ["healthy"] * 37
    assert nodes.evaluate_all("nodes => nodes.every(node => node.getBBox().width === node.querySelector('rect').getBBox().width)")
    expect(panel(admin, "Lineage")).to_contain_text("40 of 48")
    nodes.nth(1).press("Enter")
    settled(admin)
    assert admin.title() == f"{LONG_NAME} · runlog"
    assert position(admin, "Direct neighbours") == "1–10 of 47"
    inspect(admin, "resource-lineage")
    admin.get_by_label("Time range").select_option("7d")
    follow(admin, "model-1")
    assert admin.locator("a[href^=javascript]").count() == 0
    visit(admin, "#/resource?type=sync&id=odrers&destination=acme")
    expect(admin.get_by_text("No run of such a resource is known")).to_be_visible()


def test_rows_stand_against_the_usual_range_with_anomalies_marked(admin, served):
    visit(admin, STEADY)
    _, series = chart(admin, "Rows")
    assert [mark["y"] for mark in series["Anomaly"]] == [12]
    assert len(series["Rows"]) == len(series["Usual"]) > 160
    assert all(7_000 < low["y"] < high["y"] < 14_000 for low, high in zip(series[""], series["Usual"], strict=True))
    inspect(admin, "resource")
    admin.get_by_label("Time range").select_option("all")
    settled(admin)
    expect(panel(admin, "Rows")).to_contain_text("Each point is the mean")
    follow(admin, "Last", panel(admin, "Runs").locator(".pager"))
    assert position(admin, "Runs").endswith(number(served, "SELECT count(*) FROM runs WHERE resource_id = 'steady'"))
    assert column(admin, "Runs", "Run")[-1] == f"steady-{730 * 24}"


def test_a_run_shows_its_parent_attempts_and_children_on_one_axis(admin):
    visit(admin, "#/run?type=task&id=load&destination=acme&run=try-2")
    family = "Runs around it and inside it"
    assert [text.split("\n")[0] for text in column(admin, family, "Relation")] == ["Around it", "Attempt 1", "Attempt 2, this run", "Inside it"]
    assert column(admin, family, "Status") == ["completed", "retried", "completed", "completed"]
    starts = panel(admin, family).locator("rect").evaluate_all("bars => bars.map(bar => parseFloat(bar.getAttribute('x')))")
    assert [round(start * 60 / 99) for start in starts] == [0, 5, 30, 40]
    inspect(admin, "run")


def test_a_long_timeline_ends_with_its_failure_and_runs_without_ids_keep_their_own_events(admin):
    visit(admin, "#/run?type=job&id=chatty&destination=acme&run=chatty")
    follow(admin, "Last", panel(admin, "Timeline"))
    assert position(admin, "Timeline") == "1,201–1,202 of 1,202" and column(admin, "Timeline", "Text")[-1] == "it failed at the very end"
    for row, outcome in enumerate(["run.completed", "run.failed"]):
        visit(admin, "#/resource?type=cron&id=anonymous&destination=acme")
        assert column(admin, "Runs", "Status") == ["completed", "failed"]
        follow(admin, "(no id)", panel(admin, "Runs").locator("tbody tr").nth(row))
        assert column(admin, "Timeline", "Event") == ["run.started", outcome]


def test_the_search_box_finds_resources_run_ids_and_errors_of_any_age(admin):
    for keys, text, title_of, name, expected in [
        ("/", "job/job-1234", "Resources", "Resource", "job-1234"),
        ("Control+k", "job/notes", "Resources without runs", "Resource", "notes"),
        ("Control+k", "ancient", "Runs", "Run", "ancient"),
        ("Control+k", "VAULT-7 has", "Errors", "Error", CAUSE),
    ]:
        admin.keyboard.press(keys)
        admin.keyboard.type(text)
        admin.keyboard.press("Enter")
        settled(admin)
        assert [cell.split("\n")[0] for cell in column(admin, title_of, name)] == [expected]
    inspect(admin, "search")

    row = panel(admin, "Errors").locator("tbody tr")
    assert row.bounding_box()["height"] < 80
    row.locator("summary").press("Enter")
    assert row.locator("pre").inner_text() == account.TRACEBACK and row.bounding_box()["height"] < 420


def test_the_log_finds_text_however_it_is_stored_and_each_event_has_an_address(admin):
    visit(admin, "#/log")
    inspect(admin, "log")
    for text in ["läufe", "C:\\exports", "ops-4711 "]:
        type_in(admin, "Filter: Events", text)
        assert column(admin, "Events", "Event") == ["note"], text
    follow(admin, re.compile(r"^20\d\d"))
    admin.reload()
    expect(admin.locator(".payload")).to_contain_text('"ticket": "OPS-4711"')
    inspect(admin, "event")
    admin.go_back()
    expect(admin.get_by_label("Filter: Events")).to_have_value("ops-4711")


def test_the_audit_says_who_did_what_and_where(admin, served):
    visit(admin, "#/audit")
    assert position(admin, "User actions") == f"1–25 of {number(served, 'SELECT count(*) FROM user_actions')}"
    assert column(admin, "Schema changes", "Who") == ["", "admin@example.com"]
    details = ["ADD_COLUMN · properties.columnName: discount · properties.limit: 9007199254740993", "properties.ENABLED_TABLES: refunds"]
    assert column(admin, "Schema changes", "Details") == details
    type_in(admin, "Filter: User actions", "user-249@")
    assert column(admin, "User actions", "Details") == ["changed setting 249"]
    assert column(admin, "User actions", "Resource") == ["steady\nsync in acme"]
    inspect(admin, "audit")


def test_usage_adds_up_to_the_bill(admin, served):
    visit(admin, "#/usage")
    [bill] = served.sql("SELECT sum(amount)::text AS amount FROM fivetran_log.usage_cost")
    total = f"{Decimal(bill['amount']):,.2f} + unknown"
    assert tile(admin, "Cost") == column(admin, "By table", "Cost", "tfoot") == [total] == ["1,025.50 + unknown"]
    assert tile(admin, "Paid MAR") == [number(served, "SELECT sum(paid_mar) FROM usage_monthly")]
    assert column(admin, "By connector, with cost shared by paid rows", "Cost") == ["1,000.00", "unknown", "25.50"]
    inspect(admin, "usage")
    costs = column(admin, "By table", "Cost")
    for _ in range(10):
        follow(admin, "Next", panel(admin, "By table"))
        costs += column(admin, "By table", "Cost")
    assert len(costs) == 253 and sum(Decimal(cost) for cost in costs if cost != "unknown") == Decimal(bill["amount"])
    type_in(admin, "Filter: By table", "table_000")
    assert column(admin, "By table", "Destination") == ["acme", "globex"]
    visit(admin, "#/usage?month=2019-01")
    expect(admin.get_by_label("Month", exact=True)).to_have_value("2019-01")
    assert admin.get_by_label("Month", exact=True).locator("option").all_inner_texts() == [MONTH, "2019-01"]


def test_a_phone_shows_every_column(admin):
    admin.set_viewport_size({"width": 375, "height": 800})
    visit(admin, ORDERS)
    row = panel(admin, "Runs").locator("tbody tr")
    assert f"{NOW - timedelta(minutes=91):%Y-%m-%d %H:%M}" in row.inner_text() and row.locator("summary").bounding_box()["width"] > 200
    expect(admin.get_by_text("Times in UTC")).to_be_visible()


def test_back_and_the_minutes_refresh_keep_the_readers_place(page, served):
    page.clock.install()
    page.goto(served.url)
    sign_in(page, "platform")
    panel(page, "Latest errors").locator("summary").press("Enter")
    page.get_by_label("Filter: Resources").fill("half a wor")
    page.evaluate("scrollTo(0, 600)")
    page.evaluate("new MutationObserver(() => { window.blanked ||= !!document.querySelector('.loading') }).observe(document, {childList: true, subtree: true})")
    ages = column(page, "Resources", "Last success")
    with page.expect_request("**/v1/sql"):
        page.clock.fast_forward("02:00:00")
    settled(page)
    assert column(page, "Resources", "Last success") != ages
    expect(page.locator(":focus")).to_have_value("half a wor")
    assert page.evaluate("[scrollY, !!window.blanked]") == [600, False] and page.locator("details[open]").count() == 1

    page.route("**/v1/sql", lambda route: route.abort())
    page.clock.fast_forward("01:00")
    expect(page.get_by_role("status")).to_contain_text("may be out of date")
    assert len(column(page, "Resources", "Health")) == 15
    page.unroute("**/v1/sql")

    visit(page, "#/audit")
    page.go_back()
    settled(page)
    assert page.evaluate("scrollY") == 600


def test_a_tenant_sees_only_its_own_and_nothing_of_the_reader_before(admin, served):
    visit(admin, "#/sql")
    admin.get_by_role("textbox", name="SQL").fill("SELECT 'private'")
    admin.keyboard.press("Control+Enter")
    visit(admin, "#/usage")
    admin.get_by_role("button", name="Sign out").click()
    sign_in(admin, "globex")
    assert tile(admin, "Need attention now") == ["1 of 1,001"]
    assert column(admin, "Open incidents", "Cause") == ["only globex may read this"]
    admin.go_back()
    settled(admin)
    assert "private" not in admin.url
    visit(admin, "#/sql")
    assert "private" not in admin.get_by_role("textbox", name="SQL").input_value()
    visit(admin, "#/usage")
    assert column(admin, "By table", "Cost") == ["unknown"]
    visit(admin, "#/search?q=vault-7")
    assert admin.locator("tbody tr").count() == 0
    visit(admin, "#/resource?type=sync&id=orders&destination=globex")
    assert admin.locator("main").get_by_role("button").count() == 0
    visit(admin, ORDERS)
    expect(admin.get_by_text("No run of such a resource is known")).to_be_visible()
