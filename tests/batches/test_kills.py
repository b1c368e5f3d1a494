"""Kill the daemon before and after each call of a batch API, and lose the replies of each."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import replace
from unittest.mock import PropertyMock, patch

import httpx
import pytest

from tests.support.batches import (
    LONG,
    answers,
    assert_nothing_left,
    both_apis,
    modes,
    nightly,
    one_night,
    outputs,
    with_discounts,
)
from tests.support.homes import KEYS
from tests.support.night import HOUR, Night, virtual
from tiercron.core.messages import Message, Request
from tiercron.drill.simulator.batches import BatchScript
from tiercron.providers import batches


class Killer(httpx.AsyncBaseTransport):
    """Copies the database at one call. From then on, nothing of that daemon gets out."""

    def __init__(self, night, call, acts):
        self._night, self._call, self._acts = night, call, acts
        self._inner, self.killed = night.sim.transport(), asyncio.Event()
        self._copy = sqlite3.connect(":memory:")
        if not acts:
            night.sim.batches.fail(call, "server", times=1)

    def _database(self):
        return closing(sqlite3.connect(self._night.root / "state/tiercron.db"))

    async def handle_async_request(self, request):
        if not self.killed.is_set():
            response = await self._inner.handle_async_request(request)
            if self._call not in [call for call, _ in self._night.sim.batches.calls]:
                return response
            with self._database() as database:
                database.backup(self._copy)
            self.killed.set()
        return await asyncio.Future()

    async def live_and_die(self):
        world = replace(self._night.world, transport=self)
        with patch.object(Night, "world", PropertyMock(return_value=world)):
            async with self._night.daemon(), asyncio.timeout(5 * HOUR):
                await self.killed.wait()
        with self._database() as database, closing(self._copy):
            self._copy.backup(database)


CALLS = ["upload", "create", "status", "cancel", "results", "delete"]
KILLS = [
    (api, call, acts)
    for api, calls in (("chat", CALLS), ("anthropic", CALLS[1:]))
    for call in calls
    for acts in (False, True)
    if LONG or call == "create" or (api == "chat" and acts)
]


@pytest.mark.parametrize(("api", "call", "acts"), KILLS)
@virtual
async def test_a_kill_loses_no_batch_and_makes_none_twice(night, api, call, acts):
    with_discounts(night, api, budget={"daily_usd": 1})
    nightly(night, items=4, ready_by="2h")
    if stalls := call == "cancel":
        night.sim.batches.script = BatchScript(stalls_after=0.5)
    await Killer(night, call, acts).live_and_die()
    run = await one_night(night, 3 if stalls else 1.8)
    assert outputs(run) == answers(4) and len(night.sim.batches.made) == 1
    assert modes(night) == ({"batch": 2, "live": 2} if stalls else {"batch": 4})
    assert not night.rows("SELECT * FROM attempts WHERE outcome != 'ok'")
    assert_nothing_left(night)


@both_apis
@virtual
async def test_a_lost_reply_to_each_call_changes_nothing(night, api):
    with_discounts(night, api)
    nightly(night, items=4)
    for call in *CALLS, "list":
        night.sim.batches.lose_reply(call)
    run = await one_night(night, 3)
    assert outputs(run) == answers(4) and modes(night) == {"batch": 4} and not run["reason"]
    assert_nothing_left(night)


@pytest.mark.parametrize("ends", [True, False])
@virtual
async def test_a_batch_that_only_looks_like_ours_is_not_taken_cancelled_or_deleted(night, ends):
    with_discounts(night, "anthropic")
    nightly(night)
    night.sim.batches.next(BatchScript(stalls_after=None if ends else 0))
    async with night.daemon() as daemon:
        await night.until(HOUR - 10)
        provider = daemon.catalog.home.settings.provider("a")
        line = batches.line(provider, "m", "theirs", Request((Message("user", ("Not ours",)),)))
        await batches.Batches(daemon.engine.client, provider, KEYS["A1"]).create([line], "", "t")
        night.sim.batches.fail("create", "server", times=1)
        await night.until((2 if ends else 5) * HOUR)
    theirs, *ours = night.sim.batches.made
    assert not (theirs.cancelled_at or theirs.deleted) and len(ours) == ends
    assert night.runs()[0]["output"] == "About job"
