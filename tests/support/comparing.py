"""A home with stored cases, and `compare` on it in virtual time."""

import json
import re

from tests.support.hand import Hand
from tiercron.config.catalog import load_job
from tiercron.core.messages import Hop
from tiercron.runs.compare.advice import advise
from tiercron.runs.compare.plan import Question, make_plan
from tiercron.runs.compare.recording import record
from tiercron.runs.compare.replay import Replay

LABEL = {"type": "object", "properties": {"label": {"type": "string"}}, "required": ["label"]}


def priced(home, **more):
    """The job's own model is a/big. b/small and b/mid cost a tenth and a half of it."""
    prices = {"a/m": 10, "a/big": 10, "b/mid": 5, "b/small": 1}
    return home.settings(
        tiers={"fast": {"model": "b/small"}, "strong": {"model": "a/big"}},
        models={name: {"price": {"input": n, "output": n}} for name, n in prices.items()},
    ).settings(**more)


def item_job(home, texts, name="job", **fields):
    home.write(f"{name}.json", json.dumps([{"id": n, "text": t} for n, t in enumerate(texts)]))
    usual = {"tier": "strong", "prompt": "Label: {{ item.text }}", "json_schema": LABEL}
    job = usual | {"inputs": {"rows": {"file": f"{name}.json"}}, "for_each": "rows"} | fields
    home.job(name, **{key: value for key, value in job.items() if value is not None})


def tickets(count):
    return [f"ticket {number}" for number in range(count)]


def number_in(got):
    return int(re.search(r"ticket (\d+)", got.text)[1])


def label(text):
    return json.dumps({"label": text})


async def stored(night, name="job"):
    """Run the job, and forget the requests that this took."""
    async with night.engine() as engine:
        run = await Hand(engine).run(name)
    night.sim.requests.clear()
    return run


async def compare(night, *models, name="job", **options):
    """The plan and the finished replay, with the evidence stored as the command stores it."""
    question = Question(models=[Hop(*model.split("/")) for model in models], **options)
    async with night.engine() as engine:
        plan = await make_plan(engine, load_job(engine.runtime.home, name), question)
        replay = Replay(engine, plan, lambda *_: None)
        await replay.run()
        for score in replay.candidates:
            await engine.runtime.store.write(record, plan, score, night.now())
    return plan, replay


async def outcome(night, *models, **options):
    """The first candidate's verdict, agreements and cases."""
    plan, replay = await compare(night, *models, **options)
    score = replay.candidates[0]
    return score.verdict(plan), score.agreed, score.cases


async def advice(night, name="job"):
    async with night.engine() as engine:
        home = engine.runtime.home
        jobs = [load_job(home, name)]
        return (await engine.runtime.store.read(advise, home.settings, jobs, night.now()))[0]
