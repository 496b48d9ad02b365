"""The dashboard finds what is on the screen, and shows what was asked for."""

import json
from datetime import timedelta

import account
import pytest
from browser import chart, column, follow, panel, settled, sign_in, tile, type_in, visit
from harness import SAMPLES, Runlog
from playwright.sync_api import expect

DAY = 24 * 60
WIDE = [f"a_very_long_prefix_that_all_share_{middle}_and_a_suffix_that_all_share" for middle in ["north", "south"]]


def events():
    for number in range(60):
        yield from account.run(f"job/a_orders_{number:02}", 300, f"child-{number}", reads=["raw.orders"], writes=[f"marts.t{number}"])
    yield from account.run("job/orders", 40, "orders-1", "\x1b[31mthe red error\x1b[0m", writes=["raw.orders"])
    yield account.event("log", "job/orders", 40.5, run_id="orders-1", message="said on the way", error_message="and an error too")
    for name in WIDE:
        yield from account.run(f"job/{name}", 30, name, "nothing to read", reads=["marts.t59"])
    yield from account.run("job/forgotten", 200 * DAY, "ancient", "the licence ran out")
    for hours in range(60, 42, -1):
        yield from account.run("job/hourly", hours * 60, f"hourly-{hours}")
    for hours in range(45 * 24, 0, -1):
        yield from account.run("sync/dry", hours * 60, f"dry-{hours}", rows=0 if hours <= 30 else 10_000 + hours % 7)
    yield account.event("note", "job/notes", 5, author="dana", event_id="note-4711", attributes={"table": "page_views"})
    yield account.event("schema.changed", "sync/dry", 6, attributes={"streams": [], "cursor": None})


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("details")
    runlog = Runlog(folder, str(folder / "store"))
    runlog.configure(account.SETTINGS + "[resource.'job/hourly']\nevery = '1h'\n", account.TOKENS)
    runlog("append", input="".join(json.dumps(event) + "\n" for event in events()))
    month = f"{account.NOW:%Y-%m}"
    rows = "".join(f"acme,orders,raw,t{number},{day},PAID,1\n" for number, day in enumerate([f"{month}-01"] * 3 + ["2099-01-01"]))
    (folder / "mar.csv").write_text(f"destination_id,connector_name,schema_name,table_name,measured_date,free_type,incremental_rows\n{rows}")
    (folder / "cost.csv").write_text(f"destination_id,measured_month,amount\nacme,{month},6.026205\nglobex,{month},1.007\n")
    runlog("import", "incremental_mar", "mar.csv")
    runlog("import", "usage_cost", "cost.csv")
    runlog("monitor")
    runlog.url = runlog.serve()[1]
    yield runlog
    runlog.stop_all()


@pytest.fixture(params=["platform", "acme"])
def reader(request, page, served):
    """An admin's page, and a tenant's."""
    page.goto(f"{served.url}/#/search")
    sign_in(page, request.param)
    return page


def test_usage_opens_on_this_month_and_gives_every_reader_one_cost(reader):
    visit(reader, "#/usage?connectors.text=acme")
    expect(reader.get_by_label("Month", exact=True)).to_have_value(f"{account.NOW:%Y-%m}")
    assert column(reader, "By connector, with cost shared by paid rows", "Cost") == ["6.03"]


def test_a_filter_finds_whatever_a_row_shows_in_any_order(reader):
    visit(reader, "#/log")
    for text in ["table: page_views", "dana", "note-4711", "page_views acme"]:
        type_in(reader, "Filter: Events", text)
        assert column(reader, "Events", "Event") == ["note\nby dana"], text
    visit(reader, "#/audit")
    assert column(reader, "Schema changes", "Details") == ["streams: [] · cursor: null"]


def test_an_exact_name_comes_first_and_a_search_can_be_repeated(reader):
    type_in(reader, "Search for a table", "orders")
    assert column(reader, "Resources", "Resource")[0].split("\n")[0] == "orders"
    with reader.expect_request("**/v1/sql"):
        type_in(reader, "Search for a table", "orders")
    type_in(reader, "Search for a table", "out licence")
    assert column(reader, "Errors", "Error") == ["the licence ran out"]


def test_the_graph_keeps_trouble_behind_many_healthy_nodes_and_tells_long_names_apart(reader):
    visit(reader, "#/resource?type=job&id=orders&destination=acme")
    failing = panel(reader, "Lineage").locator("svg a[data-state=failing] text:not(.state)").all_text_contents()
    assert len(failing) == 3 and any("north" in name for name in failing) and any("south" in name for name in failing)


def test_a_resource_shows_what_is_old_overdue_or_still_unusual(reader):
    visit(reader, "#/resource?type=job&id=forgotten&destination=acme")
    assert column(reader, "Runs", "Run") == ["ancient"]
    expect(panel(reader, "Last error")).to_contain_text(f"{account.NOW - timedelta(days=200):%Y-%m-%d}")
    follow(reader, "Open that run")
    expect(reader.locator("h1")).to_contain_text("ancient")
    visit(reader, "#/resource?type=job&id=hourly&destination=acme")
    assert f"{account.NOW - timedelta(hours=42):%Y-%m-%d}" in tile(reader, "Overdue by")[1]
    visit(reader, "#/resource?type=sync&id=dry&destination=acme&range=24h")
    assert chart(reader, "Rows")[1]["Anomaly"] != []


def test_a_run_shows_a_message_beside_an_error_and_no_colour_codes(reader):
    visit(reader, "#/run?type=job&id=orders&destination=acme&run=orders-1")
    expect(panel(reader, "Error").locator(".cause")).to_have_text("the red error")
    assert column(reader, "Timeline", "Text")[1:] == ["and an error too\nsaid on the way", "the red error"]


def test_back_during_a_load_shows_the_range_that_it_names(reader):
    visit(reader, "#/")
    week, held = tile(reader, "Runs"), []
    reader.route("**/v1/sql", lambda route: held.append(route))
    with reader.expect_request("**/v1/sql"):
        reader.get_by_label("Time range").select_option("all")
    reader.unroute_all(behavior="ignoreErrors")
    reader.go_back()
    settled(reader)
    expect(reader.get_by_label("Time range")).to_have_value("7d")
    assert tile(reader, "Runs") == week


def test_any_year_is_a_range_and_a_new_page_of_a_table_starts_at_its_top(reader):
    visit(reader, "#/?range=all")
    everything = tile(reader, "Runs")
    visit(reader, "#/?since=0025-01-01&until=9999-12-31")
    assert tile(reader, "Runs") == everything
    visit(reader, "#/log")
    follow(reader, "Next")
    expect(panel(reader, "Events").locator("tbody tr").first).to_be_in_viewport()


def test_a_server_that_hangs_is_reported_and_asked_again(page, served):
    page.clock.install()
    page.goto(served.url)
    sign_in(page, "platform")
    page.route("**/v1/sql", lambda route: None)
    with page.expect_request("**/v1/sql"):
        page.clock.fast_forward("01:00")
    page.clock.fast_forward("00:20")
    expect(page.locator("#out-of-date")).to_contain_text("slow to answer")
    page.unroute_all(behavior="ignoreErrors")
    page.clock.fast_forward("03:00")
    settled(page)
    expect(page.locator("#out-of-date")).to_be_empty()


def test_the_editor_builds_a_query_from_the_schema_and_never_stands_above_another_result(reader):
    visit(reader, "#/sql")
    editor = reader.get_by_role("textbox", name="SQL")
    editor.fill("SELECT")
    reader.get_by_text("audit_logs.user_actions").click()
    for name in ["author", "message"]:
        reader.get_by_role("button", name=name, exact=True).click()
    editor.press_sequentially(" FROM")
    reader.get_by_role("button", name="Insert the table's name").click()
    expect(editor).to_have_value("SELECT author, message FROM audit_logs.user_actions")
    reader.keyboard.press("Control+Enter")
    expect(reader.get_by_role("columnheader")).to_have_text(["author", "message"])
    editor.fill("SELECT 'x;=1+1' AS text")
    reader.reload()
    settled(reader)
    assert editor.input_value() == "SELECT 'x;=1+1' AS text" and reader.get_by_role("columnheader").count() == 0
    with reader.expect_download() as download:
        reader.get_by_role("button", name="Download CSV").click()
    assert download.value.path().read_text("utf-8-sig") == 'text\n"x;=1+1"\n'


def test_the_download_of_a_query_that_fails_late_says_why(reader):
    visit(reader, "#/sql")
    reader.get_by_role("textbox", name="SQL").fill("SELECT value, 1 / (400000 - value) AS ratio FROM range(500000)")
    reader.get_by_role("button", name="Download CSV").click()
    expect(reader.get_by_role("alert")).to_contain_text("zero")


def test_the_log_and_the_audit_name_a_fivetran_connection_for_its_tenant(runlog, page):
    runlog("append", SAMPLES / "fivetran_log.csv", SAMPLES / "fivetran.jsonl")
    runlog("import", "connection", SAMPLES / "connector.csv")
    runlog.configure(account.SETTINGS, [("tenant", ["read"], ["analytics"])])
    page.goto(f"{runlog.serve()[1]}/#/log?range=all&text=salesforce")
    sign_in(page, "tenant")
    assert column(page, "Events", "Resource") == ["salesforce\nsync in analytics"] * 7
    visit(page, "#/audit?range=all&actions.text=salesforce")
    assert column(page, "User actions", "Resource") == ["salesforce\nsync in analytics"]
