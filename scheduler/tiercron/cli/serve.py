"""`tiercron serve`."""

import asyncio
import gc
import logging
import os
import resource
import signal
from contextlib import AsyncExitStack, ExitStack, suppress
from importlib import import_module
from typing import TYPE_CHECKING

import click

from tiercron.cli.common import home_root
from tiercron.core.errors import UsageError
from tiercron.core.logs import log, log_to_stderr
from tiercron.core.signals import on_signal

if TYPE_CHECKING:
    from tiercron.config.catalog import Watcher
    from tiercron.web.server import Dashboard

_OPEN_FILES = 10_240
_COLLECT_EVERY = 20
_COLLECT_AFTER = 500_000
"""New objects. A thousand runs under way have half as many, and none of them is garbage."""


@click.command()
@click.option("--label", "labels", multiple=True, help="Also run jobs that say `runs_on: LABEL`.")
@click.option("--json", "as_json", is_flag=True, help="Log in JSON lines.")
def serve(labels: tuple[str, ...], as_json: bool) -> None:
    """Run the daemon in the foreground, logging to stderr.

    SIGTERM or Ctrl-C lets running jobs finish for up to 30s; a second one stops them at once.
    """
    from tiercron.config.catalog import Watcher
    from tiercron.daemon.lock import sole_daemon
    from tiercron.store.database import Database

    if any(label.split() != [label] for label in labels):
        raise UsageError("a label is one word; give --label once for each")
    log_to_stderr(logging.INFO, as_json=as_json)
    _allow_many_connections()
    # One thread of the HTTP transport keeps up with Python, and more would only wake each other.
    # `putenv` leaves `os.environ` alone, from which the variables of jobs are taken.
    os.putenv("TOKIO_WORKER_THREADS", "1")
    import_module("pyqwest.httpx")  # Now, and not when the first jobs are due.
    watcher = Watcher(home_root())
    home, dashboard = watcher.catalog.home, None
    # Before the daemon's lock, which an upgrade takes to know that no older daemon is running.
    Database.of(home, show=_log_upgrade).close()
    with sole_daemon(home), ExitStack() as stack:
        if home.settings.web:
            from tiercron.web.server import Dashboard

            dashboard = stack.enter_context(Dashboard(home.settings.web))
        asyncio.run(_serve(watcher, labels, dashboard))
    log("stopped")


async def _serve(
    watcher: "Watcher", labels: tuple[str, ...], dashboard: "Dashboard | None"
) -> None:
    from tiercron.daemon.service import open_daemon
    from tiercron.daemon.systemd import tell_systemd

    home, stop = watcher.catalog.home, asyncio.Event()
    async with AsyncExitStack() as until_drained, open_daemon(watcher, labels) as daemon:
        for number in signal.SIGTERM, signal.SIGINT:
            until_drained.enter_context(
                on_signal(number, lambda: (daemon.hurry if stop.is_set() else stop).set())
            )
        if not home.settings.alert_targets:
            log("no_alert_target", logging.WARNING, fix="add one under `targets`")
        if dashboard:
            dashboard.start(daemon)
            log("dashboard", url=dashboard.url)
        log("ready", home=str(home.root), jobs=len(daemon.catalog.jobs))
        tell_systemd("READY=1")
        gc.collect()
        gc.freeze()
        gc.set_threshold(_COLLECT_AFTER)
        daemon.timer.every("collect garbage", _COLLECT_EVERY, _collect_garbage)
        await daemon.until(stop)
        tell_systemd("STOPPING=1")


def _log_upgrade(doing: str) -> None:
    from tiercron.daemon.systemd import tell_systemd

    log("database.upgrade", progress=doing)
    tell_systemd("EXTEND_TIMEOUT_USEC=90000000")


def _allow_many_connections() -> None:
    """The usual soft limit, 1,024 files or on macOS 256, is less than `concurrency` may need."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


async def _collect_garbage() -> None:
    """The collector seldom starts by itself here, and a little garbage can hold a large input."""
    gc.collect()
