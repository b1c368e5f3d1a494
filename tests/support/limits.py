"""A provider that enforces rate limits, and a job of many items to run against it."""

import asyncio
import math
import random
from collections import deque
from dataclasses import replace
from datetime import UTC, datetime

from tests.support.night import call
from tiercron.core.errors import Failed
from tiercron.core.messages import Usage
from tiercron.core.outcomes import Outcome
from tiercron.drill.simulator import answers, errors
from tiercron.failover.call import Caller


class Bucket:
    def __init__(self, size, window=60):
        self.size, self.window, self.level, self.at = size, window, size, 0

    def remaining(self, now):
        self.level = min(self.size, self.level + (now - self.at) * self.size / self.window)
        self.at = now
        return self.level

    def take(self, cost, now):
        self.level -= cost

    def wait(self, cost, now):
        return (cost - self.level) * self.window / self.size

    def reset(self, now):
        return self.wait(self.size, now)


class Fixed:
    def __init__(self, size, window=60):
        self.size, self.window, self.used, self.end = size, window, 0, 0

    def remaining(self, now):
        if now >= self.end:
            self.used, self.end = 0, (now // self.window + 1) * self.window
        return self.size - self.used

    def take(self, cost, now):
        self.used += cost

    def wait(self, cost, now):
        return self.end - now

    def reset(self, now):
        return self.end - now


class Sliding:
    """Its reset is when the window is empty again."""

    def __init__(self, size, window=60):
        self.size, self.window, self.used, self.log = size, window, 0, deque()

    def remaining(self, now):
        while self.log and self.log[0][0] <= now:
            self.used -= self.log.popleft()[1]
        return self.size - self.used

    def take(self, cost, now):
        self.used += cost
        self.log.append((now + self.window, cost))

    def wait(self, cost, now):
        free = self.size - self.used
        return next(end for end, each in self.log if (free := free + each) >= cost) - now

    def reset(self, now):
        return self.log[-1][0] - now if self.log else 0


class SlidingToOldest(Sliding):
    """Its reset is when the oldest request leaves the window."""

    def reset(self, now):
        return self.log[0][0] - now if self.log else 0


class Limited:
    """Answers for provider `a`. `headers` is `openai`, `anthropic`, `retry-after` or None."""

    def __init__(self, sim, make, headers, *, shared=False, latency=1.0, hidden=(), cap=False):
        """`make` gives an account's limits by unit; `cap` counts `max_tokens` as the output."""
        self.make, self.headers, self.shared, self.latency = make, headers, shared, latency
        self.hidden, self.cap = hidden, cap
        self.accounts, self.accepted, self.refused = {}, [], []
        self.random = random.Random(1)
        sim.answer(self.respond, provider="a")

    def respond(self, got):
        name, now = None if self.shared else got.key, got.time
        limits = self.accounts.get(name) or self.accounts.setdefault(name, self.make())
        usage = Usage(len(got.text) // 4 + 10, self.random.randint(20, 60))
        output = got.max_tokens if self.cap else usage.output_tokens
        costs = {"requests": 1, "rpm": 1, "tokens": usage.input_tokens + output}
        short = [unit for unit, limit in limits.items() if limit.remaining(now) < costs[unit]]
        if short:
            self.refused.append(got)
            wait = math.ceil(max(limits[unit].wait(costs[unit], now) for unit in short))
            wait = wait if self.headers else None
            response = errors.error(got, Outcome.RATE_LIMIT, wait, self.latency / 20)
        else:
            self.accepted.append((got, costs))
            for unit, limit in limits.items():
                limit.take(costs[unit], now)
            delay = self.latency * self.random.uniform(0.5, 1.5)
            response = answers.answer(got, "Done.", usage, "stop", delay)
        return replace(response, headers={**response.headers, **self._stated(limits, now)})

    def _stated(self, limits, now):
        stated = {}
        for unit, limit in limits.items():
            left, reset = int(limit.remaining(now)), limit.reset(now)
            if self.headers == "openai" and unit not in self.hidden:
                name, reset = "x-ratelimit-{}-" + unit, f"{int(reset // 60)}m{reset % 60:.3f}s"
            elif self.headers == "anthropic":
                name = f"anthropic-ratelimit-{unit}-{{}}"
                reset = datetime.fromtimestamp(math.ceil(now + reset), UTC).isoformat()
                left = round(left, -3) if unit == "tokens" else left
            else:
                continue
            parts = {"limit": limit.size, "remaining": left, "reset": reset}
            stated |= {name.format(part): str(value) for part, value in parts.items()}
        return stated

    def utilisation(self, unit):
        """Of the steady rate, leaving out the first window, in which a bucket gives double."""
        limits = [account[unit] for account in self.accounts.values()]
        window, first = limits[0].window, self.accepted[0][0].time
        windows = (self.accepted[-1][0].time - first) // window - 1
        start, end = first + window, first + window * (windows + 1)
        used = sum(costs[unit] for got, costs in self.accepted if start <= got.time < end)
        return used / (windows * sum(limit.size for limit in limits))

    def share_of_the_run(self, unit):
        """What was accepted, over the limit's rate times the time from the first to the last."""
        rate = sum(account[unit].size / account[unit].window for account in self.accounts.values())
        seconds = self.accepted[-1][0].time - self.accepted[0][0].time
        return sum(costs[unit] for _, costs in self.accepted) / (rate * seconds)

    @property
    def refusals(self):
        return len(self.refused) / (len(self.refused) + len(self.accepted))


async def big_job(engine, count, *chain, text=None, params=None, **caller):
    """Each item's answer or error, with 64 in flight."""
    numbers, results = iter(range(count)), [None] * count

    async def work():
        for number in numbers:
            said = text(number) if text else f"Item {number}. " + "word " * (100 + number % 7 * 20)
            bulk = Caller("big", bulk=True, **caller)
            try:
                results[number] = await call(engine, *chain, text=said, caller=bulk, params=params)
            except Failed as error:
                results[number] = error

    await asyncio.gather(*(work() for _ in range(64)))
    return results
