import configparser
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.homes import until
from tiercron.daemon.service import DRAIN

UNIT = Path(__file__).parents[2] / "deploy/systemd/tiercron.service"

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="no systemd here")


@needs_systemd
def test_systemd_accepts_the_unit():
    done = subprocess.run(["systemd-analyze", "verify", UNIT], capture_output=True, text=True)
    # An unknown setting is only a warning.
    assert (done.returncode, UNIT.name in done.stdout + done.stderr) == (0, False), done.stderr


@needs_systemd
def test_systemd_accepts_the_drop_in_for_the_shell_tool(tmp_path):
    unit = Path(shutil.copy(UNIT, tmp_path))
    (drop_ins := tmp_path / f"{UNIT.name}.d").mkdir()
    shutil.copy(UNIT.with_name("shell.conf"), drop_ins)
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (done.returncode, UNIT.name in done.stdout + done.stderr) == (0, False), done.stderr


@needs_systemd
def test_the_unit_is_hardened():
    command = ["systemd-analyze", "security", "--offline=true", "--threshold=25", UNIT]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_unit_leaves_time_to_drain():
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(UNIT)
    service = unit["Service"]
    assert (service["Type"], service["KillMode"]) == ("notify", "mixed")
    assert int(service["TimeoutStopSec"]) >= DRAIN + 10
    # The watchdog is fed three times a period, and not during the drain.
    assert int(service["WatchdogSec"]) * 2 / 3 > DRAIN


@contextmanager
def manager(kind):
    """A socket that stands where systemd's would, and the value of NOTIFY_SOCKET for it."""
    # Not in tmp_path: a socket's path is at most about a hundred bytes.
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link,
    ):
        address = f"{folder}/notify" if kind == "path" else f"@tiercron-test-{uuid.uuid4()}"
        link.bind(address if kind == "path" else "\0" + address[1:])
        link.settimeout(40)
        yield link, address


def heard(link, wanted):
    messages = [link.recv(4096).decode()]
    while messages[-1] != wanted:
        messages.append(link.recv(4096).decode())
    return messages


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="abstract sockets are Linux's")


@pytest.mark.parametrize("kind", ["path", pytest.param("abstract", marks=linux_only)])
def test_the_daemon_reports_ready_alive_and_stopping(folder, kind):
    command = "touch started; until [ -e finish ]; do sleep 0.05; done; echo drained"
    folder.job("slow", schedule="every 1s", command=command)
    with manager(kind) as (link, address):
        folder.environ |= {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "600000"}
        with folder.daemon() as daemon:
            assert set(heard(link, "READY=1")) <= {"READY=1", "WATCHDOG=1"}
            assert [link.recv(4096) for _ in range(3)] == [b"WATCHDOG=1"] * 3
            until((folder.root / "started").exists)

            daemon.send_signal(signal.SIGTERM)  # To the daemon alone, as KillMode=mixed does.
            heard(link, "STOPPING=1")
            assert daemon.poll() is None
            folder.write("finish", "")
            assert daemon.wait(40) == 0
    assert folder.runs("status = 'ok'")[0]["output"].strip() == "drained"


def test_a_daemon_that_cannot_start_is_never_ready(folder):
    folder.write("tiercron.yaml", "modle: a/m\n")
    with manager("path") as (link, address):
        folder.environ["NOTIFY_SOCKET"] = address
        folder.cli("serve", code=2)
        link.setblocking(False)
        with pytest.raises(BlockingIOError):
            link.recv(4096)
