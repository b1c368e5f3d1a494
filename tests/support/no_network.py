"""A test that tries to reach a host other than loopback fails, even if it catches the error."""

import os
import tempfile
from pathlib import Path

import pytest

from tests.support.guard import loopback_only


def pytest_configure(config):
    descriptor, log = tempfile.mkstemp(prefix="tiercron-hosts-")
    os.close(descriptor)
    config.add_cleanup(lambda: os.unlink(log))
    os.environ[loopback_only.LOG] = log
    loopback_only.install()


def take_refused():
    """The hosts that were refused since the last call."""
    log = Path(os.environ[loopback_only.LOG])
    if hosts := log.read_text().split():
        log.write_text("")
    return sorted(set(hosts))


@pytest.fixture(autouse=True)
def only_loopback():
    yield
    if hosts := take_refused():
        pytest.fail(f"it tried to reach {', '.join(hosts)}; use a loopback server of its own")
