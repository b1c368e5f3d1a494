"""A batch passes from one host to another."""

import pytest

from tests.support.batches import answers, booked, modes, nightly, outputs, with_discounts
from tests.support.homes import until
from tiercron.drill.simulator.batches import BatchScript


def test_another_host_cancels_and_collects_a_killed_daemons_batch(fleet, sim):
    schedule = fleet.soon(5)
    for home in fleet.homes:
        with_discounts(home, budget={"daily_usd": 1})
        nightly(home, items=4, schedule=schedule, ready_by="16s")
    sim.batches.script = BatchScript(takes=0, stalls_after=0.5)
    first = fleet.start(0)
    until(lambda: fleet.rows("SELECT 1 FROM batches WHERE state = 'out' AND owner IS NULL"))
    first.kill()
    fleet.rows("DELETE FROM owners RETURNING id")  # As when its lease has run out.
    fleet.start(1)
    (run,) = until(lambda: fleet.runs("finished_at IS NOT NULL"))
    until(lambda: fleet.rows("SELECT 1 FROM batches WHERE state = 'closed'"))
    assert outputs(run) == answers(4) and modes(fleet.homes[1]) == {"batch": 2, "live": 2}
    assert len(sim.batches.made) == 1 and not sim.batches.files
    assert booked(fleet, "cost_usd + assumed_usd") == pytest.approx(sim.bill())
    assert fleet.homes[1].json("show", run["id"])["batches"][0]["answered"] == 2
