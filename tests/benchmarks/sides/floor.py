"""Bare httpx, with no scheduler and no record: `floor.py burst|calls URL COUNT`."""

import asyncio
import sys
import time

import httpx
from workload import ANSWER, KEYS, MODEL, messages, report_burst, report_calls

mode, url, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
keys = list(KEYS.values())


def post(client, number):
    return client.post(
        f"{url}/chat/completions",
        headers={"authorization": f"Bearer {keys[number % len(keys)]}"},
        json={"model": MODEL, "messages": messages(number)},
        timeout=600,
    )


def text(response):
    return response.json()["choices"][0]["message"]["content"]


async def burst():
    answers, trust = asyncio.Queue(), httpx.create_ssl_context()
    # One client each, made beforehand: a shared pool's cost grows with the square of its size.
    clients = [httpx.AsyncClient(verify=trust, trust_env=False) for _ in range(count)]
    slot = time.time() + 1

    async def job(number):
        await asyncio.sleep(slot - time.time())
        answers.put_nowait(text(await post(clients[number], number)) == ANSWER)

    await asyncio.gather(report_burst(slot, count, answers), *map(job, range(count)))


if mode == "burst":
    asyncio.run(burst())
else:
    with httpx.Client() as client:
        report_calls(lambda number: text(post(client, number)), count)
