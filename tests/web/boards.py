"""A daemon with its dashboard in this process, and histories to show on it."""

import random
import shutil
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from html.parser import HTMLParser

import httpx

from tests.support.night import run_now
from tiercron.config.catalog import Watcher
from tiercron.config.job import Job
from tiercron.core.messages import Hop, Usage
from tiercron.core.outcomes import Outcome
from tiercron.daemon.service import Daemon, open_daemon
from tiercron.engine.assembly import World, open_engine
from tiercron.store import runs, spending
from tiercron.store.sql import insert_one, upsert
from tiercron.web.server import Dashboard

HOUR, DAY = 3600, 86400
MIDNIGHT = datetime(2027, 3, 9, tzinfo=UTC).timestamp()
BREAKFAST = MIDNIGHT + 7 * HOUR + 42 * 60
PAGES = ("/", "/jobs", "/pools", "/incidents", "/costs", "/costs?by=job", "/costs?by=key")
HOSTILE = "</pre><script>document.title='run'</script><img src=x> \x1b[31mred \u202egnp {{ 7*7 }}"


@dataclass
class Board:
    daemon: Daemon
    url: str
    client: httpx.AsyncClient

    def write(self, query, *args):
        return self.daemon.engine.runtime.store.database.write(query, *args)

    def run(self, job, slot, status="ok", **values):
        """Store a run that has ended, unless `values` say otherwise."""
        return self.write(lambda conn: store_run(conn, job, slot, status, **values))

    async def html(self, path, status=200):
        reply = await self.client.get(path)
        assert reply.status_code == status, reply.text
        return reply.text

    async def text(self, path, status=200):
        """What a reader sees, on one line."""
        pieces, parser = [], HTMLParser()
        parser.handle_data = pieces.append
        parser.handle_starttag = lambda tag, _: pieces.append(" " * (tag in ("dd", "small")))
        parser.feed(await self.html(path, status))
        return " ".join("".join(pieces).split())


@asynccontextmanager
async def open_board(folder, clock=lambda: BREAKFAST, **web):
    folder.settings(web={"listen": "127.0.0.1:0", **web})
    watcher = Watcher(folder.root, folder.environ)
    with Dashboard(watcher.catalog.home.settings.web) as dashboard:
        async with (
            open_daemon(watcher, (), World(clock)) as daemon,
            httpx.AsyncClient(base_url=dashboard.url, trust_env=False, verify=False) as client,
        ):
            dashboard.start(daemon)
            # A daemon's first look wakes all waiting runs, so it must come before a test adds one.
            await daemon.dispatcher._review_held_runs()
            yield Board(daemon, dashboard.url, client)


async def run_job(folder, name="job"):
    """Make a real run, before the board is opened."""
    async with open_engine(folder.load(), World()) as engine:
        await run_now(engine, name)


def store_run(conn, job, slot, status="ok", **values):
    times = {"started_at": slot, "finished_at": slot + 12}
    row = runs.new_run(
        Job.model_construct(name=job), slot, key=None, status=status, **times | values
    )
    run_id = insert_one(conn, "runs", row)
    if status == "ok":
        upsert(conn, "jobs", [{"name": job, "last_ok": run_id}], key="name")
    return run_id


def store_call(conn, run_id, job, at, model="a/m", outcome="ok", usd=0.01, key="A1", **values):
    ok, day = outcome == "ok", datetime.fromtimestamp(at, UTC).date().isoformat()
    values = (
        {"usage": Usage(4200, 310, cost_usd=usd), "assumed_usd": None if usd else 0} | values
        if ok
        else values
    )
    hop, seconds = Hop(*model.split("/", 1)), 11.4 if ok else 0.21
    sent = spending.AttemptRecord(
        run_id, job, "", at, seconds, day, hop, Outcome(outcome), key, **values
    )
    spending.record(conn, [sent])


JOBS = {
    # name: schedule, its hours, description, model, dollars a run
    "backup-check": ("0 2 * * *", [2], "Are last night's dumps complete?", "a/m", 0.02),
    "inbox-triage": ("0 * * * *", range(24), "Sort new support mail", "b/small", 0.004),
    "log-review": ("0 */4 * * *", range(0, 24, 4), "Errors worth a look", "a/m", 0.06),
    "morning-brief": ("0 6 * * *", [6], "News and calendar, in ten lines", "a/m", 0.11),
    "price-watch": ("0 */2 * * *", range(0, 24, 2), "", "b/small", 0.003),
    "repo-digest": ("0 3 * * *", [3], "What was merged yesterday", "a/m", 0.31),
}


def add_jobs(folder):
    for name, (schedule, _, description, model, _) in JOBS.items():
        folder.job(name, schedule=schedule, description=description, model=model)


def store_history(conn, days, endings=()):
    """The runs of `JOBS` up to breakfast. `endings` has other values by job and hour of today."""
    rng, ids = random.Random(1), {}
    for hour in range(-24 * days, 8):
        for job, (_, hours, _, model, usd) in JOBS.items():
            if hour % 24 in hours:
                slot = MIDNIGHT + hour * HOUR
                ok = {"model": model, "tier": "balanced", "output": "Nothing to report."}
                values = dict(endings).get((job, hour), ok)
                ids[job, hour] = run_id = store_run(conn, job, slot, **values)
                if values is ok:
                    cost = usd * rng.uniform(0.4, 1.8)
                    store_call(conn, run_id, job, slot, model, usd=cost, http_status=200)
    return ids


def find_chromium():
    names = "chromium", "chromium-browser", "google-chrome"
    return next(filter(None, map(shutil.which, names)), None)


FLAGS = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]
FLAGS.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")


@asynccontextmanager
async def open_browser(loopback_name=None):
    from playwright.async_api import async_playwright

    mapped = f"MAP {loopback_name} 127.0.0.1, " if loopback_name else ""
    flags = [flag.replace("MAP *", f"{mapped}MAP *") for flag in FLAGS]
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=find_chromium(), args=flags)
        try:
            yield browser
        finally:
            await browser.close()
