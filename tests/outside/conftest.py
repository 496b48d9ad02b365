"""Tests of the binary against other people's programs. `.ci/run` installs them and sets RUNLOG to the binary."""

import threading

import pytest
from harness import Runlog, on_s3
from receiver import Receiver


@pytest.fixture
def runlog(tmp_path):
    started = Runlog(tmp_path, str(tmp_path / "store"))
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
