"""The real night: TLS, an input, a streamed answer and a delivery, for 1,000 jobs at once."""

import re
import ssl
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import trustme

from tests.benchmarks.bursts import our_burst, their_burst
from tests.benchmarks.homes import Home
from tests.benchmarks.processes import require, scratch
from tests.benchmarks.report import duration, lead, medians, megabytes, table
from tests.benchmarks.sides.workload import NIGHT_PROMPT
from tests.benchmarks.simulator import Provider
from tests.benchmarks.texts import markdown, text
from tests.benchmarks.versus import PEER_VARIABLES, peer_command
from tiercron.drill.simulator import Simulator


@dataclass(frozen=True)
class Night:
    jobs: int = 1000
    api: str = "chat"
    logs: str = "logs"
    answers: str = "prose"
    tokens: int = 500
    pace: float | None = 0.02
    """Seconds between tokens. With None, a whole stream comes in one piece."""
    secure_target: bool = False


@dataclass(frozen=True)
class _Stage:
    night: Night
    provider: Provider
    receiver: Simulator
    folder: Path
    """It has `ca.pem`, and the input of job N as `N.log`."""
    answers: list[str]

    def check_deliveries(self):
        got = sorted(message.body for message in self.receiver.messages)
        self.receiver.messages.clear()
        require(got == sorted(self.answers), f"{len(got)} deliveries, which are not the answers")


@contextmanager
def _stage(night):
    """A provider and a webhook, in this process, which is not the one measured."""
    folder, authority = scratch(), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    logs = [f"Service {n}:\n{text(night.logs, 20_000, seed=n)}" for n in range(night.jobs)]
    answers = [markdown(night.answers, night.tokens, seed=n) for n in range(night.jobs)]
    for number, log in enumerate(logs):
        (folder / f"{number}.log").write_text(log)

    def answer(got):
        number = int(re.search(r"Service (\d+):", got.text)[1])
        return answers[number] if logs[number].strip() in got.text else "The input is not whole."

    with (
        Simulator(tls=tls, delay=0.2, record=False) as provider,
        Simulator(tls=tls if night.secure_target else None) as receiver,
    ):
        provider.answer(answer, pace=night.pace)
        yield _Stage(night, Provider(provider.origin), receiver, folder, answers)


def _ours(stage):
    night, authority = stage.night, str(stage.folder / "ca.pem")
    provider = {"api": night.api, "stream": True, "ca_bundle": authority}
    home = Home(stage.provider.url, provider, targets={"ops": stage.receiver.target()})

    def job(number):
        inputs = {"logs": {"file": str(stage.folder / f"{number}.log")}}
        return {"prompt": NIGHT_PROMPT, "inputs": inputs, "deliver": ["ops"]}

    burst = our_burst(
        home, stage.provider, night.jobs, job, name="night", REQUESTS_CA_BUNDLE=authority
    )
    stage.check_deliveries()
    return burst


def _theirs(stage):
    own = {
        "SSL_CERT_FILE": str(stage.folder / "ca.pem"),
        "LOGS": str(stage.folder),
        "TARGET": stage.receiver.target(),
    }
    jobs, variables = stage.night.jobs, PEER_VARIABLES | own
    burst = their_burst(peer_command(), stage.provider, jobs, "night", **variables)
    stage.check_deliveries()
    return burst


def night(rounds=1):
    """1,000 jobs at once over TLS, each with an input, a streamed answer and a delivery."""
    peer_command()
    with _stage(Night()) as stage:
        ours, theirs = medians(rounds, {s: partial(s, stage) for s in (_ours, _theirs)}).values()
    rows = [
        ("CPU", duration(ours.cpu), duration(theirs.cpu), *lead(ours.cpu, theirs.cpu, 8, 20)),
        ("time until all are delivered", duration(ours.done), duration(theirs.done), "", "", ""),
        ("peak memory", megabytes(ours.memory), megabytes(theirs.memory), "", "", ""),
    ]
    head = ["", "tiercron", "APScheduler + LiteLLM + Apprise", "ahead", "must", "aim"]
    table("The real night: 1,000 jobs with 20 kB in, 500 tokens out and a delivery", head, rows)


def other_nights(rounds=1):
    """The real night with one thing changed, for 200 jobs and tiercron alone."""
    usual = Night(jobs=200)
    nights = {
        "as it is": usual,
        "Anthropic's format": replace(usual, api="anthropic"),
        "Responses": replace(usual, api="responses"),
        "other scripts": replace(usual, logs="non-ASCII prose", answers="non-ASCII prose"),
        "4,000 tokens, 2.5 ms apart": replace(usual, tokens=4000, pace=0.0025),
        "each stream in one piece": replace(usual, pace=None),
        "a webhook over TLS": replace(usual, secure_target=True),
    }

    def row(name, night):
        with _stage(night) as stage:
            [burst] = medians(rounds, {name: partial(_ours, stage)}).values()
        return name, duration(burst.cpu / night.jobs), megabytes(burst.memory)

    rows = [row(*each) for each in nights.items()]
    table("Other nights, 200 jobs", ["", "CPU per job", "peak memory"], rows)
