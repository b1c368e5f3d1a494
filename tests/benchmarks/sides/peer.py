"""APScheduler with a LiteLLM Router: `peer.py night|burst|dead|calls URL COUNT`.

It keeps no record. For the night, LOGS names the folder of inputs, and TARGET is an Apprise URL.
"""

import asyncio
import os
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import litellm
from workload import ANSWER, KEYS, MODEL, NIGHT_PROMPT, messages, report_burst, report_calls

mode, url, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
# This version's telemetry is opt-in, and part of its proxy alone.
router = litellm.Router(
    model_list=[
        {
            "model_name": MODEL,
            "litellm_params": {"model": f"openai/{MODEL}", "api_base": url, "api_key": key},
        }
        for key in list(KEYS.values())[: 2 if mode == "dead" else None]
    ]
)
if mode == "night":
    from apprise import Apprise

    target = Apprise(os.environ["TARGET"])


async def ask(number):
    return (await router.acompletion(MODEL, messages(number))).choices[0].message.content == ANSWER


async def summarise(number):
    logs = Path(os.environ["LOGS"], f"{number}.log").read_text()
    stream = await router.acompletion(
        MODEL,
        [{"role": "user", "content": f"{NIGHT_PROMPT}\n\n{logs}"}],
        stream=True,
        stream_options={"include_usage": True},  # Or LiteLLM would count the tokens itself.
    )
    pieces = [choice.delta.content or "" async for chunk in stream for choice in chunk.choices]
    return bool(await target.async_notify("".join(pieces), title=f"job-{number}"))


async def burst(work):
    from apscheduler.schedulers.asyncio import AsyncIOScheduler

    results = asyncio.Queue()

    async def job(number):
        done = False
        try:
            done = await work(number)
        finally:
            results.put_nowait(done)

    # The default grace of one second would drop jobs.
    scheduler = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})
    slot = time.time() + 1.5
    for number in range(count):
        scheduler.add_job(job, "date", [number], run_date=datetime.fromtimestamp(slot, UTC))
    scheduler.start()
    await report_burst(slot, count, results)


if mode != "calls":
    asyncio.run(burst(summarise if mode == "night" else ask))
else:
    report_calls(lambda n: router.completion(MODEL, messages(n)).choices[0].message.content, count)
