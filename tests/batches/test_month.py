"""Nights of single prompts and lists, against the simulator's own bill."""

import random

import pytest

from tests.support.batches import LONG, answers, booked, nightly, outputs, with_discounts
from tests.support.homes import KEYS
from tests.support.night import DAY, HOUR, in_virtual_time
from tiercron.drill.simulator.batches import BatchScript

NIGHTS = 30 if LONG else 2
JOBS = {"one": 0, "short": 5, "long": 41, "claude": 0, "claudes": 12}
TROUBLES = [
    {"stalls_after": 0},
    {"stalls_after": 0.6, "cancelling_takes": 600},
    {"stalls_after": 0.5, "cancelling_takes": 2 * HOUR},
    {"stalls_after": 0.3, "expires": 2 * HOUR},
    {"invalid": "invalid_request"},
    {"reversed": True, "twice": True},
    {"failed": (0, 3)},
    {"missing": (0,)},
    {},
]


def month(root, ready_by, troubled=False):
    """Checks every run and our books, and gives the bill."""
    rng = random.Random(16)

    async def nights(night):
        with_discounts(night, budget={"daily_usd": 10})
        anthropic = {"api": "anthropic", "discounts": {"batch": 0.5}}
        night.settings(providers={"b": anthropic})
        for name, items in JOBS.items():
            model = "b/m" if name.startswith("claude") else "a/m"
            nightly(night, name, items, model=model, ready_by=ready_by)
        service, in_doubt = night.sim.batches, 0
        for day in range(NIGHTS):
            troubles = [rng.choice(TROUBLES) if troubled else {} for _ in JOBS]
            service.next(*(BatchScript(rng.uniform(60, 2 * HOUR), **each) for each in troubles))
            loses_key, before = troubled and day % 5 == 1, len(service.made)
            await night.until(day * DAY + 0.9 * HOUR)
            async with night.daemon():
                await night.until(day * DAY + 1.1 * HOUR)
                night.sim.revoked = {KEYS["A1"]} if loses_key else set()
                await night.until(day * DAY + (7 if troubled else 3.5) * HOUR)
            night.sim.revoked = set()
            night.sim.bill()
            for batch in service.made[before:]:
                lost = loses_key and batch.created.provider == "a"
                slow = batch.cancelled_at and batch.script.cancelling_takes > HOUR
                if not batch.script.invalid:
                    in_doubt += len(batch.replies) if lost or slow else len(batch.script.missing)
        made = night.runs()
        assert len(made) == NIGHTS * len(JOBS)
        for run in made:
            assert run["status"] == "ok" and run["finished_at"] <= run["slot"] + 4 * HOUR, run
            count = JOBS[run["job"]]
            assert outputs(run) == answers(count) if count else run["output"].endswith(run["job"])
        paid_for = sum(got.outcome == "ok" for got in night.sim.sent())
        twice = paid_for - NIGHTS * sum(max(1, count) for count in JOBS.values())
        assert 0 <= twice <= in_doubt
        held = night.rows("SELECT sum(held_usd) usd FROM batches")[0]["usd"] or 0
        bill = night.sim.bill()
        assert booked(night) - 1e-9 <= bill <= booked(night, "cost_usd + assumed_usd") + held + 1e-9
        print(f"${bill:.5f} for {paid_for} answers; {twice} paid twice, {in_doubt} in doubt")
        return bill

    return in_virtual_time(root, nights)


def test_providers_that_finish_on_time_cost_half(tmp_path):
    live = month(tmp_path / "live", None)
    assert month(tmp_path / "batch", "4h") == pytest.approx(0.5 * live, rel=0.04)


def test_with_trouble_every_run_is_on_time_and_only_lines_in_doubt_are_paid_twice(tmp_path):
    assert month(tmp_path / "home", "4h", troubled=True)
