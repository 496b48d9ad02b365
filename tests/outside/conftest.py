"""Tests of the binary against other people's programs. `.ci/run` installs them and sets RUNLOG to the binary."""

import shutil
import signal
import threading

import pytest
from harness import Runlog, on_s3
from playwright.sync_api import sync_playwright
from receiver import Receiver


def pytest_configure():
    """`nohup` and a shell's `&` ignore these signals. Every job that a test starts would inherit that."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


@pytest.fixture
def runlog(tmp_path):
    started = Runlog(tmp_path, str(tmp_path / "store"))
    yield started
    started.stop_all()


@pytest.fixture(scope="module")
def module_runlog(tmp_path_factory):
    folder = tmp_path_factory.mktemp("module")
    started = Runlog(folder, str(folder / "store"))
    yield started
    started.stop_all()


@pytest.fixture(params=["disk", "s3"])
def anywhere(request, runlog):
    return on_s3(runlog) if request.param == "s3" else runlog


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic", "--disable-background-networking"])


@pytest.fixture
def page(chromium):
    """Fails the test if a script throws, or the page breaks its own content policy."""
    context = chromium.new_context(viewport={"width": 1280, "height": 900}, timezone_id="America/Los_Angeles")
    page, errors = context.new_page(), []
    page.set_default_timeout(60_000)
    page.on("console", lambda message: message.type == "error" and "Failed to load resource" not in message.text and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    yield page
    context.close()
    assert errors == []
