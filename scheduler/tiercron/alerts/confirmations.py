"""The message that asks a person to agree to an agent's tool calls."""

from collections.abc import Sequence

from tiercron.config.job import Job
from tiercron.config.settings import Settings
from tiercron.core.clock import wall
from tiercron.core.redaction import printable
from tiercron.store.outbox import NewMessage
from tiercron.store.tables import Confirmation, Run

_MOST_CALLS = 10
_LONGEST = 3000
"""Characters of all the calls together."""


def question_title(job: str, what: str = "") -> str:
    return f"job {job} asks to {what}"


def asked_targets(settings: Settings, job: Job | None) -> Sequence[str]:
    """A job that alerts nobody still needs its answer, so it asks the home's targets."""
    own = [name for name in (job and job.alerts.to) or () if name in settings.targets]
    return list(dict.fromkeys(own)) or settings.alert_targets


def questions(
    settings: Settings, job: Job | None, run: Run, calls: Sequence[Confirmation]
) -> list[NewMessage]:
    if not calls:
        return []
    what = f"call {calls[0].tool}" if len(calls) == 1 else f"make {len(calls):,} tool calls"
    title, messages = question_title(run.job, what), []
    for name in asked_targets(settings, job):
        trusted = settings.targets[name].trusted
        lines = [
            f"Agree with `tiercron approve {run.id}`, or refuse with `tiercron deny {run.id}`.",
            f"With no answer by {wall(run.deadline, settings.timezone)}, nothing is called, "
            "and the run fails.\n",
            *_listed(run, calls, trusted=trusted),
        ]
        sensitive = trusted and any(call.sensitive for call in calls)
        about = name, title, "\n".join(lines), run.id, run.job
        messages.append(NewMessage(*about, sensitive=sensitive, question=True))
    return messages


def _listed(run: Run, calls: Sequence[Confirmation], *, trusted: bool) -> list[str]:
    first = calls[:_MOST_CALLS]
    lines, whole, room = [], len(first) == len(calls), _LONGEST // len(first)
    for call in first:
        shown = printable(call.arguments)
        if call.sensitive and not trusted:
            shown, whole = "(its arguments are sensitive)", False
        elif len(shown) > room:
            shown, whole = f"{shown[:room]}… ({len(shown) - room:,} more characters)", False
        lines.append(f"{call.tool} {shown}")
        if call.why and (trusted or not call.sensitive):
            lines.append(f"A hook asks about it: {printable(call.why)}")
    if not whole:
        lines.append(f"\nThat is not all. Read `tiercron show {run.id}` before you agree.")
    return lines
