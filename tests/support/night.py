"""The real engine and daemon in virtual time: when nothing can run, the clock jumps ahead."""

import asyncio
import functools
import inspect
import io
import json
import selectors
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from unittest.mock import patch

import requests

from tests.support.homes import HomeFolder
from tiercron.config.catalog import Watcher, load_job
from tiercron.core.messages import Hop, Message, Request
from tiercron.daemon.service import open_daemon
from tiercron.drill.simulator import Notification, Response, Simulator
from tiercron.engine.assembly import World, open_engine
from tiercron.failover.call import Call, Caller
from tiercron.runs.inputs import fetch
from tiercron.runs.runner import ByHand, Runner
from tiercron.store import database, manual_runs

MINUTE, HOUR, DAY = 60, 3600, 86400
START = datetime(2027, 6, 1, tzinfo=UTC).timestamp()


class _Selector(selectors.DefaultSelector):
    """Jumps ahead instead of waiting. Time is real while a child lives or a fetch is young."""

    def __init__(self):
        super().__init__()
        self.elapsed, self.children, self.on_wake = 0.0, [], lambda: None
        self.fetches = []

    def select(self, timeout=None):
        assert timeout is not None, "everything is waiting, and for nothing"
        if self.children:  # A transport drops its protocol once its process or pipe has ended.
            self.children = [child for child in self.children if child.get_protocol()]
        if not self.children and max(self.fetches, default=0) <= self.elapsed:
            self.elapsed += timeout
            return super().select(0)
        ready = super().select(min(timeout, 0.01))
        self.elapsed += 0 if ready else min(timeout, 0.01)
        self.on_wake()
        return ready


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.timer = _Selector()
        super().__init__(self.timer)
        self._clock_resolution = 1e-6
        self.blocked = 0
        """A function on a thread adds to this how long it would have blocked."""

    def time(self):
        return self.timer.elapsed

    async def subprocess_exec(self, *args, **options):
        transport, protocol = await super().subprocess_exec(*args, **options)
        self.timer.children.append(transport)
        return transport, protocol

    async def connect_read_pipe(self, *args):
        """A plugin's process is forked by another, so only its pipes show that it lives."""
        transport, protocol = await super().connect_read_pipe(*args)
        self.timer.children.append(transport)
        return transport, protocol

    def run_in_executor(self, executor, function, *args):
        """Threads would let time run on while they work."""
        future, self.blocked = self.create_future(), 0
        try:
            outcome = future.set_result, function(*args)
        except Exception as error:
            outcome = future.set_exception, error
        if self.blocked:
            self.call_later(self.blocked, _settle, future, *outcome)
        else:
            self.call_soon(_settle, future, *outcome)
        return future


def _settle(future, setter, value):
    if not future.done():
        setter(value)


class Night(HomeFolder):
    """A home, a simulator, a notifier and a clock that starts at midnight on 1 June 2027."""

    def __init__(self, root, loop):
        self._loop, self.offset, self.poll = loop, START, 120
        self.messages, self.down, self.refused = [], set(), []
        self.receiver = lambda notification: Response()
        """Answers each post to a target that is not down. After a 200 or a 504, it has arrived."""
        super().__init__(root, Simulator(clock=self.now))
        self.settings(retry={"backoff": "1s"})

    def now(self):
        return self._loop.time() + self.offset

    def _post(self, request, timeout, **_):
        """Stands in for the network under Apprise, for the simulator's `json://` targets."""
        payload = json.loads(request.body)
        got = Notification(request.url.rpartition("/")[2], payload["title"], payload["message"])
        down = {got.target, got.title} & self.down
        reply = Response(status=503) if down else self.receiver(got)
        if reply.status in (200, 504):
            self.messages.append(got)
        else:
            self.refused.append(got.target)
        self._loop.blocked += min(reply.delay, timeout[1])
        if reply.delay > timeout[1]:
            raise requests.ReadTimeout
        response = requests.Response()
        response.status_code, response.request, response.raw = reply.status, request, io.BytesIO()
        response.headers.update(reply.headers)
        return response

    @property
    def world(self):
        return World(self.now, self.sim.transport(), poll=self.poll)

    @property
    def titles(self):
        return [message.title for message in self.messages]

    async def until(self, seconds):
        """Sleep until this long after the first midnight."""
        await asyncio.sleep(START + seconds - self.now())

    def engine(self):
        return open_engine(self.load(), self.world)

    @asynccontextmanager
    async def daemon(self, *labels):
        """Stops as a crash would: without waiting for what is running."""
        watcher = Watcher(self.root, self.environ, sleep=lambda _: None)
        async with open_daemon(watcher, labels, self.world) as daemon:
            daemon.hurry.set()
            yield daemon
            assert not daemon.faults()


async def call(engine, *chain, job="job", text="Hello.", caller=None, params=None, **options):
    request = Request((Message("user", (text,)),), params or {})
    hops = tuple(Hop(*hop.split("/")) for hop in chain or ["a/m"])
    return await engine.gateway.call(caller or Caller(job), Call(request, hops, **options))


async def run_now(engine, name="job", wait=0):
    """As `tiercron run --wait` does."""
    runtime, job = engine.runtime, load_job(engine.runtime.home, name)
    run = await runtime.store.write(manual_runs.start, job, runtime.owner, runtime.clock())
    return await Runner(engine).perform(run, job, ByHand(wait, True, print))


_connect_sqlite, _follow = database._connect_sqlite, fetch._follow


async def _follow_in_real_time(*args):
    timer = asyncio.get_running_loop().timer
    timer.fetches.append(real_until := timer.elapsed + 5)
    try:
        return await _follow(*args)
    finally:
        timer.fetches.remove(real_until)


def _quick_sqlite(*args):
    """The real database, which waits for no disk."""
    driver = _connect_sqlite(*args)
    driver.execute("PRAGMA synchronous=OFF")
    return driver


def in_virtual_time(root, scenario):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        night = Night(root, runner.get_loop())

        class Now(datetime):
            @classmethod
            def now(cls, tz=None):
                return datetime.fromtimestamp(night.now(), tz)

        with (
            patch("apscheduler.schedulers.base.datetime", Now),
            patch("requests.adapters.HTTPAdapter.send", night._post),
            patch.object(database, "_connect_sqlite", _quick_sqlite),
            patch.object(fetch, "_follow", _follow_in_real_time),
        ):
            return runner.run(scenario(night))


def virtual(test):
    """Run an async test, whose first argument is a Night, in virtual time."""

    def run(tmp_path, **arguments):
        in_virtual_time(tmp_path / "home", functools.partial(test, **arguments))

    functools.update_wrapper(run, test)
    del run.__wrapped__
    first, *others = inspect.signature(test).parameters.values()
    run.__signature__ = inspect.Signature([first.replace(name="tmp_path"), *others])
    return run
