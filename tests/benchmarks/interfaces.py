"""Each feature through each interface that has it, at a small and a large size."""

import json
import resource
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import httpx

from tests.benchmarks.homes import Home, free_address
from tests.benchmarks.interface_cases import CASES, PLUGIN, SITE
from tests.benchmarks.processes import require, timed
from tests.benchmarks.report import duration, table
from tests.benchmarks.texts import text
from tests.support.mcp_servers import raw
from tiercron.drill.simulator import BatchScript, Simulator
from tiercron.drill.simulator.conversation import turn_of

_PROMPT, _TOKEN = "Do the work.", "bench-" + "7f3a" * 8
_PRICES = {"sim/bench-model": {"price": {"input": 1, "output": 5}}}
_PRICES["sim/cheap"] = {"price": {"input": 0.1, "output": 0.5}}
_PYTHON = """
import sys, time, tiercron
given = sys.stdin.read()
with tiercron.LLM.open(sys.argv[1]) as llm:
    for _ in range(2):
        began = time.process_time()
        llm.{}
    print(time.process_time() - began)
"""


class _Bench:
    """One home, and what has been measured in it, by row and column."""

    def __init__(self, sim, client):
        self.sim, self.client, self.address = sim, client, free_address()
        self.cells, self.turns = defaultdict(lambda: defaultdict(list)), []
        self.home = Home(
            sim.url("sim"),
            {"discounts": {"batch": 0.5}},
            web={"listen": self.address},
            models=_PRICES,
            targets={"ops": sim.origin.replace("http", "json") + "/_targets/ops?format=html"},
            mcp_servers={"s": raw()},
        )
        self.write({"plugins/own.py": PLUGIN})
        self.write({f"notes/{n}.txt": text("prose", 1000, n) for n in range(100)})
        sim.route("/page", f"<html><body><p>{text('prose', 5000)}</p></body></html>")
        sim.batches.script = BatchScript(takes=0.1)
        sim.answer(self._say)

    def _say(self, got):
        seen = got.conversation
        if "Approve this text" in seen.system + seen.prompt:
            return '{"approved": true}'
        if _PROMPT in seen.prompt and seen.turn < len(self.turns):
            return turn_of(self.turns[seen.turn], False)
        return None

    def _filled(self, value, size):
        return json.loads(
            json.dumps(value).replace("{n}", str(size)).replace(SITE, self.sim.origin)
        )

    def write(self, files):
        for name, content in files.items():
            if not (path := self.home.root / name).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.encode() if isinstance(content, str) else content)

    def job(self, name, size=0, **fields):
        self.write(
            {f"jobs/{name}.yaml": json.dumps(self._filled({"prompt": _PROMPT} | fields, size))}
        )

    def play(self, case, size):
        self.turns = self._filled(case.turns(size), size)

    def newest(self, job):
        return self.home.rows(f"SELECT max(id) FROM runs WHERE job = '{job}'")[0][0]

    def command(self, row, column, *args, **options):
        def used():
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

        before = used()
        self.home.seconds(*map(str, args), **options)
        self.cells[row][column].append(used() - before)

    def post(self, daemon, job, body="Go.", count=1):
        """The daemon's CPU until the runs have ended and their deliveries have gone."""
        before, url = daemon.cpu(), f"http://{self.address}/hooks/{job}"
        for _ in range(count):
            self.client.post(url, content=body).raise_for_status()
        busy = "runs WHERE finished_at IS NULL", "outbox WHERE sent_at IS NULL"
        daemon.until(lambda: not any(map(self.home.count, busy)), timeout=300)
        return daemon.cpu() - before

    def page(self, daemon, row, column, path):
        before = daemon.cpu()
        self.client.get(f"http://{self.address}{path}").raise_for_status()
        self.cells[row][column].append(daemon.cpu() - before)

    def check(self, case, size, run):
        [ended] = self.home.rows(f"SELECT status, reason FROM runs WHERE id = {run}")
        require(ended[0] == "ok" and "not work" not in (ended[1] or ""), f"{case.name}: {ended}")
        made = self.home.count(f"steps WHERE run_id = {run} AND kind = 'tool' AND status = 'ok'")
        wanted = sum(isinstance(turn, dict) for turn in self.turns)
        wanted *= size if "for_each" in case.job else 1
        require(made >= wanted, f"{case.name}: {made} of {wanted} calls were made")


def _label(name, sizes):
    return f"{name}: {sizes[0]:,}; {sizes[1]:,}"


def _jobs(bench, cases):
    """Each job by `run`, and then by a webhook and on its run's page."""
    jobs = [
        (case, _label(case.name, case.sizes), f"job-{number}-{side}", size)
        for number, case in enumerate(cases)
        for side, size in enumerate(case.sizes)
    ]
    for case, row, name, size in jobs:
        bench.write(case.files(size))
        bench.job(name, size, webhook={"token": _TOKEN}, **case.job)
        bench.play(case, size)
        if case.by_hand:
            bench.command(row, "Command", "run", name, "--input", "payload=-", stdin="Go.")
            bench.check(case, size, bench.newest(name))
    with bench.home.serve() as daemon:
        for case, row, name, size in jobs:
            bench.play(case, size)
            if name.endswith("-0"):  # It does the imports, and compiles the page's templates.
                bench.post(daemon, name)
                bench.page(daemon, "", "", f"/runs/{bench.newest(name)}?raw=1")
            bench.cells[row]["Daemon"].append(bench.post(daemon, name))
            bench.check(case, size, run := bench.newest(name))
            bench.page(daemon, row, "Page", f"/runs/{run}")
            if case.name.startswith("`append`"):
                search = _label("A search that finds nothing, items", case.sizes)
                bench.page(daemon, search, "Page", f"/runs/{run}?q=absent")
    bench.turns = []


def _triggers(bench):
    hook = {"webhook": {"token": _TOKEN}}
    bench.job("hook", **hook)
    for count in 1, 200:
        bench.job(f"lead-{count}", **hook)
        for number in range(count):
            bench.job(f"follower-{count}-{number}", after=f"lead-{count}")
    for count in 1, 200:
        args = "run", f"lead-{count}", "--input", "payload=-"
        bench.command("`after`, followers: 1; 200", "Command", *args, stdin="Go.")
    with bench.home.serve() as daemon:
        bench.post(daemon, "hook")
        for row, requests in {
            "`after`, followers: 1; 200": [("lead-1",), ("lead-200",)],
            "Webhooks, requests: 1; 500": [("hook",), ("hook", "Go.", 500)],
            "A webhook, bytes: 200; 1,000,000": [("hook", text("JSON", n)) for n in (200, 10**6)],
        }.items():
            bench.cells[row]["Daemon"] = [bench.post(daemon, *each) for each in requests]
    require(not bench.home.count("runs WHERE status != 'ok'"), "a triggered run is not ok")


def _commands(bench):
    """Commands on a run of few and of many items, and on all that the home holds by then."""
    for size in 10, 2000:
        name, rows = f"rows-{size}", [{"id": n, "body": f"Ticket {n}"} for n in range(size)]
        bench.write({f"{name}.json": json.dumps(rows)})
        source = {"rows": {"file": f"{name}.json", "key": "id", "only_new": True}}
        each = {"inputs": source, "for_each": "rows", "max_items": size}
        bench.job(name, **each)
        bench.job(f"asks-{size}", tools={"plugins": ["look"]}, confirm=["look"], **each)

        def time_of(row, *args, **options):
            bench.command(f"{row}, items: 10; 2,000", "Command", *args, **options)

        bench.sim.fail("content_policy", times=size // 200 + 1)
        bench.home.seconds("run", name, codes=(1,))
        run = bench.newest(name)
        time_of("`retry`", "retry", run)
        time_of("`show`", "show", run)
        time_of("`items`", "items", name)
        time_of("`compare`", "compare", name, "--model", "sim/cheap", codes=(0, 1))
        time_of("`replay`", "replay", run)
        bench.turns = [{"name": "look", "arguments": {}}]
        time_of("`run` until `confirm`", "run", f"asks-{size}", codes=(1,))
        time_of("`approve`", "approve", bench.newest(f"asks-{size}"))
        bench.turns = []
    for slots in 3, 500:
        bench.job(f"past-{slots}", schedule="0 * * * *")
        last = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(days=1)
        ends = "--from", (last - timedelta(hours=slots - 1)).isoformat(), "--to", last.isoformat()
        bench.command("`backfill`, slots: 3; 500", "Command", "backfill", f"past-{slots}", *ends)
        require(bench.home.count(f"runs WHERE job = 'past-{slots}'") == slots, "slots are missing")


def _reports(bench):
    for command in "check", "tools", "usage", "route --jobs":
        bench.command(f"`{command}`: a new home; the used one", "Command", *command.split())


def _python(bench):
    for call in "complete(given)", "complete_structured('Rate it.', given)", "delegate(given)":
        for size in 200, 1_000_000:
            argv = [bench.home.program.with_name("python"), "-c", _PYTHON.format(call)]
            said = timed([*argv, bench.home.root], stdin=text("logs", size))[1]
            row = f"`{call.partition('(')[0]}`, bytes: 200; 1,000,000"
            bench.cells[row]["Python"].append(float(said))


def interfaces(rounds=1, cases=CASES):
    """Each feature by command, daemon, webhook, page and Python, small and large."""
    headers = {"Authorization": f"Bearer {_TOKEN}"}
    limits = httpx.Limits(keepalive_expiry=1)  # Well before the daemon closes an idle connection.
    columns = ["Command", "Daemon", "Page", "Python"]
    for _ in range(rounds):
        with (
            Simulator(record=False) as sim,
            httpx.Client(trust_env=False, timeout=120, headers=headers, limits=limits) as client,
        ):
            bench = _Bench(sim, client)
            bench.job("first")
            bench.home.seconds("run", "first")
            try:
                _reports(bench)
                _jobs(bench, cases)
                _triggers(bench)
                _commands(bench)
                _python(bench)
                _reports(bench)
            finally:
                rows = (
                    (row, *("; ".join(map(duration, cells[column])) for column in columns))
                    for row, cells in bench.cells.items()
                    if row
                )
                table("CPU of each feature: small; large", ["", *columns], rows)
