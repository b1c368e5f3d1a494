import logging
import os
import signal
from pathlib import Path

import pytest

from tests.support.homes import HomeFolder
from tiercron.core import redaction
from tiercron.drill.simulator import Simulator

pytest_plugins = [
    "tests.support.local_tools",
    "tests.support.mcp_servers",
    "tests.support.no_network",
    "tests.support.no_skips",
]


def pytest_configure():
    """A script's background job ignores SIGINT, and so would the processes that tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def conformance():
    """The folder of conformance samples, which is kept outside the project."""
    folder = os.environ.get("TIERCRON_CONFORMANCE")
    if not folder or not Path(folder).is_dir():
        pytest.skip("TIERCRON_CONFORMANCE does not name a folder of conformance samples")
    return Path(folder)


@pytest.fixture(autouse=True)
def no_remembered_secrets(monkeypatch):
    for name, empty in ("_lasting", {}), ("_temporary", {}), ("_secrets", ()):
        monkeypatch.setattr(redaction, name, empty)


@pytest.fixture(autouse=True)
def default_log_level():
    """A command that an earlier test ran in this process may have set it."""
    logging.getLogger("tiercron").setLevel(logging.NOTSET)


@pytest.fixture
def sim():
    with Simulator() as simulator:
        yield simulator


@pytest.fixture
def folder(tmp_path, sim):
    """A home on disk whose providers `a` and `b` and target `ops` are the simulator."""
    return HomeFolder(tmp_path / "home", sim)
