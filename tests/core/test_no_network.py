"""The guard of the tests. It is told to refuse the test's own server, so no other host is tried."""

import socket
import subprocess
import sys

import httpx
import pytest

from tests.support.guard import loopback_only
from tests.support.no_network import take_refused
from tiercron.core import http

CHILD = """
import loopback_only
loopback_only.is_allowed = lambda host: False
import runpy
runpy.run_module("tiercron", run_name="__main__")
"""


def test_only_loopback_is_allowed():
    assert all(map(loopback_only.is_allowed, ["localhost", "127.0.0.2", "::1", "::ffff:127.0.0.1"]))
    assert not any(map(loopback_only.is_allowed, ["simulator.invalid", "192.0.2.1", "2001:db8::1"]))


async def test_sockets_and_the_transport_are_stopped(sim, monkeypatch):
    url = httpx.URL(sim.route("/x", "Hi"))
    monkeypatch.setattr(loopback_only, "is_allowed", lambda host: False)
    with pytest.raises(OSError, match="may not reach"):
        socket.getaddrinfo("localhost", url.port)
    with socket.socket() as client, pytest.raises(OSError, match="may not reach"):
        client.connect((url.host, url.port))
    with pytest.raises(httpx.ConnectError, match="may not reach"):
        await http.Transport({}).handle_async_request(httpx.Request("GET", url))
    assert take_refused() == ["127.0.0.1", "localhost"] and sim.visits == []


def test_the_command_is_guarded_too(folder, sim):
    folder.job(inputs={"page": {"url": sim.route("/x", "Hi")}})
    argv = [sys.executable, "-c", CHILD, "--home", folder.root, "run", "job", "--dry-run"]
    assert subprocess.run(argv, env=folder.environ, capture_output=True).returncode == 1
    assert take_refused() == ["127.0.0.1"] and sim.visits == []
