"""A home whose provider `a` has discounts, and a job that is due at 01:00 and needed at 05:00."""

import json
import os

import pytest

from tests.support.night import HOUR, START

PRICE = {"price": {"input": 1, "output": 5}}
"""As the simulator bills."""
both_apis = pytest.mark.parametrize("api", ["chat", "anthropic"])
LONG = bool(os.environ.get("TIERCRON_LONG"))


def with_discounts(home, api="chat", batch=0.5, flex=0, **settings):
    discounts = {"batch": batch, "flex": flex}
    home.poll, home.offset = 200, START + 0.98 * HOUR
    home.settings(
        providers={"a": {"api": api, "discounts": discounts}},
        models={"a/m": PRICE, "b/m": PRICE},
        **settings,
    )
    home.sim.answer(lambda got: f"About {asked(got)}")


def asked(got):
    """The last word of the request's first user message."""
    content = next(m for m in got.body["messages"] if m["role"] == "user")["content"]
    return (content if isinstance(content, str) else content[-1]["text"]).split()[-1]


def nightly(home, name="job", items=None, **fields):
    fields = {"schedule": "0 1 * * *", "ready_by": "4h", "prompt": f"Describe {name}"} | fields
    if items:
        lines = [f"thing{n}" for n in range(items)] if isinstance(items, int) else items
        home.write(f"{name}.txt", "\n".join(lines))
        inputs = {"things": {"file": f"{name}.txt", "format": "lines"}}
        fields |= {"inputs": inputs, "for_each": "things", "prompt": "Describe {{ item }}"}
    home.job(name, **fields)


async def one_night(night, until=5):
    async with night.daemon():
        await night.until(until * HOUR)
    return next(reversed(night.runs()), None)


def hour(instant):
    return (instant - START) / HOUR


def outputs(run):
    return [each["output"] for each in json.loads(run["output"])]


def answers(count):
    return [f"About thing{n}" for n in range(count)]


def modes(night):
    """How many requests the provider has worked on in each way."""
    sent = [got.mode for got in night.sim.sent()]
    return {str(mode): sent.count(mode) for mode in set(sent)}


def booked(night, column="cost_usd"):
    return (
        night.rows(f"SELECT sum({column}) usd FROM spend WHERE dimension = 'home'")[0]["usd"] or 0
    )


def assert_nothing_left(night):
    """At the provider or in the store; and our books agree with the provider's bill."""
    made = night.sim.batches.made
    assert not night.sim.batches.files
    assert all(batch.ending and (batch.deleted or "messages" not in batch.path) for batch in made)
    assert not night.rows("SELECT * FROM batches WHERE next_at IS NOT NULL OR held_usd != 0")
    assert not night.rows("SELECT * FROM batch_lines WHERE request IS NOT NULL")
    assert not night.rows("SELECT * FROM reservations")
    assert booked(night) == pytest.approx(night.sim.bill())
