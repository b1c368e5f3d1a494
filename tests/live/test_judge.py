"""The judge on a real model, which is too small to be trusted with the task."""

import asyncio

from tiercron.core.messages import Hop
from tiercron.engine.assembly import open_engine
from tiercron.failover.call import Caller
from tiercron.llm.judge import Judge

TASK = "Report what happened."
ALIKE = [
    ("Sales rose by 4% in May.", "In May, sales were up 4%."),
    ("The build failed on a missing header.", "A missing header broke the build."),
    ("No errors were logged overnight.", "The night's log has no errors."),
    ("Ana approved the refund on Monday.", "The refund was approved by Ana on Monday."),
    ("The meeting has moved to 15:00.", "The new time of the meeting is 3 pm."),
]


def test_a_small_model_fails_the_known_pairs(folder, llama):
    folder.write(".env", f"A1={llama.key}\n")
    folder.settings(providers={"a": {"base_url": llama.base_url, "key_env": "A1"}})
    unlike = [(one, other) for (one, _), (_, other) in zip(ALIKE, ALIKE[1:] + ALIKE, strict=False)]

    async def main():
        async with open_engine(folder.load()) as engine:
            judge = Judge(engine.runtime.home.settings, Hop("a", "m"), None, engine.gateway.call)
            for name, pairs in ("alike", ALIKE), ("unlike", unlike):
                print(name, [await judge.both_orders(Caller(), TASK, *pair) for pair in pairs])
            return await judge.passes_known_pairs(Caller())

    assert not asyncio.run(main())
