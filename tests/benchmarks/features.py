"""What each kind of job costs the daemon, few and small against many or large."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from threading import Event

import httpx
import trustme

from tests.benchmarks.bursts import our_burst
from tests.benchmarks.homes import Home, free_address
from tests.benchmarks.processes import require, scratch
from tests.benchmarks.report import duration, medians, megabytes, table
from tests.benchmarks.simulator import Provider, simulator
from tests.benchmarks.texts import text
from tiercron.drill.simulator import Simulator

PLUGIN = """
def register(ctx):
    def ask(times):
        return [ctx.llm.complete("Name three rivers.").text for _ in range(int(times))][-1]

    ctx.register_command("ask", ask, "Ask several times", "<times>")
"""
_TEMPLATE = "{{ job }} on {{ slot.date() }}: {% for n in range(LINES) %}{{ n }} {% endfor %}"


@dataclass(frozen=True)
class Case:
    name: str
    runs: int
    job: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    calls: int = 1
    """Requests a run."""


def _run(case, provider, files=None, **options):
    home = Home(provider.url, **case.settings)
    for name, content in (files or {}).items():
        home.write(name, content)
    label = "-".join(filter(str.isalnum, [*case.name.replace(",", "").split(), str(case.runs)]))
    burst = our_burst(home, provider, case.runs, case.job, name=label, calls=case.calls, **options)
    if "model" in case.settings or "models" in case.settings:
        require(home.count("attempts WHERE cost_usd > 0") == case.runs, "a call has no price")
    return burst


def _report(title, rounds, provider, cases, files=None):
    sides = {number: partial(_run, case, provider, files) for number, case in enumerate(cases)}
    rows = [
        (c.name, f"{c.runs:,}", duration(b.cpu / c.runs), duration(b.done), megabytes(b.memory))
        for c, b in zip(cases, medians(rounds, sides).values(), strict=True)
    ]
    table(title, ["job", "runs at once", "CPU per run", "all done after", "peak memory"], rows)


def _sizes(name, **more):
    return Case(name, 10, **more), Case(name, 1000, **more)


def prompts(rounds=1):
    """Prices, budgets, schemas and templates."""
    own = {"models": {"sim/bench-model": {"price": {"input": 1, "output": 5}}}}

    def schema(size):
        fields = {f"field_{n}": {"type": "string"} for n in range(size)}
        return {"json_schema": {"type": "object", "properties": fields, "required": [*fields]}}

    cases = [
        *_sizes("plain"),
        # The preset's address is replaced by the simulator's; only its prices are used.
        *_sizes("listed price", settings={"model": "openai/gpt-5-mini"}),
        *_sizes("under a budget", settings=own | {"budget": {"daily_usd": 10_000}}),
        Case("schema of 3 fields", 1000, schema(3)),
        Case("schema of 100 fields", 100, schema(100)),
        Case("template, 3 turns of a loop", 1000, {"prompt": _TEMPLATE.replace("LINES", "3")}),
        Case("template, 5,000 turns", 100, {"prompt": _TEMPLATE.replace("LINES", "5000")}),
    ]
    with simulator(0.2) as provider:
        _report("Prompt jobs, 200 ms replies", rounds, provider, cases)


def children(rounds=1):
    """Command and plugin jobs. Their processes' CPU is counted."""
    usual = {"concurrency": 64}
    cases = [
        Case("command, one line", 500, {"command": "echo done"}, usual, 0),
        Case("command, 5 MB of output", 5, {"command": "cat log.txt"}, usual, 0),
        Case("plugin, 1 call", 20, {"plugin": "ask", "args": "1"}, usual),
        Case("plugin, 500 calls", 1, {"plugin": "ask", "args": "500"}, usual, 500),
    ]
    files = {"plugins/ask.py": PLUGIN, "log.txt": text("logs", 5_000_000)}
    with simulator(0) as provider:
        _report("Commands and plugins, instant replies", rounds, provider, cases, files)


def streams(rounds=1):
    """Streamed replies in each format."""
    cases = [
        Case(f"{api}, {size}", runs, job, {"provider": {"api": api, "stream": True}})
        for api in ("chat", "anthropic", "responses")
        for size, runs, job in (
            ("2 words", 500, {}),
            ("100 kB", 10, {"prompt": "At length.", "params": {"max_tokens": 100_000}}),
        )
    ]
    long = text("prose", 100_000)
    with Simulator(record=False) as scripted:  # In this process, which is not the one measured.
        scripted.answer(lambda got: long if got.text == "At length." else None)
        _report("Streamed replies", rounds, Provider(scripted.origin), cases)


def tls(rounds=1):
    """A new TLS connection for each run."""
    authority, folder = trustme.CA(), scratch()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "pem")
    cases = _sizes("TLS", settings={"provider": {"ca_bundle": str(folder / "ca.pem")}})
    with simulator(0.2, "--cert", folder / "pem") as provider:
        _report("TLS, 200 ms replies", rounds, provider, cases)


def deliveries(rounds=1):
    """A burst of deliveries to a target and to files."""
    with simulator(0.2) as provider:
        target = provider.origin.replace("http", "json") + "/_targets/ops"
        cases = [
            *_sizes("to a target", job={"deliver": ["ops"]}, settings={"targets": {"ops": target}}),
            *_sizes("to a file", job={"deliver": [{"file": "out/{{ job }}.md"}]}),
        ]
        _report("Deliveries, 200 ms replies", rounds, provider, cases)


@contextmanager
def _probing(address, slowest):
    """Ask for /healthz again and again, and add its slowest answer to the list."""
    stop, url = Event(), f"http://{address}/healthz"

    def probe():
        longest = 0
        while not stop.wait(0.01):
            longest = max(longest, client.get(url).raise_for_status().elapsed.total_seconds())
        return longest

    with httpx.Client(trust_env=False, timeout=60) as client, ThreadPoolExecutor() as pool:
        client.get(url)
        probing = pool.submit(probe)
        try:
            yield
        finally:
            stop.set()
        slowest.append(probing.result())


def inputs(rounds=1):
    """A 20 MiB input, and how long it holds up the daemon."""

    def row(label, kind, size):
        address, slowest = free_address(), []
        job = {"inputs": {"text": {"file": "input.txt"}}}
        case = Case(f"input {kind} {size}", 1, job, {"web": {"listen": address}})
        files, during = {"input.txt": text(kind, size)}, partial(_probing, address, slowest)
        [burst] = medians(rounds, {0: partial(_run, case, provider, files, during=during)}).values()
        return label, *map(duration, (burst.cpu, burst.done, max(slowest))), megabytes(burst.memory)

    with simulator(0) as provider:
        rows = [
            row("10 kB of logs", "logs", 10_000),
            row("20 MiB of logs", "logs", 20 << 20),
            row("20 MiB of non-ASCII prose", "non-ASCII prose", 20 << 20),
        ]
    head = ["input", "CPU", "done after", "slowest `/healthz`", "peak memory"]
    table("One run with a file as input", head, rows)
