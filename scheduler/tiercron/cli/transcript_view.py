"""An agent's conversation, and the calls that wait for a person, as programs and people read them.

Each line of a model's or a tool's text stands behind a bar, so that it cannot pass for ours.
"""

import shutil
import sys
import textwrap
from collections import Counter
from dataclasses import asdict
from datetime import tzinfo
from typing import Any

from tiercron.cli.common import say
from tiercron.cli.item_names import item_of
from tiercron.core.clock import iso, span, system_clock, wall
from tiercron.core.counting import counted, some_of
from tiercron.core.frozen import field_names
from tiercron.core.outcomes import CallOutcome, Outcome, StepStatus
from tiercron.core.redaction import printable
from tiercron.store.reports import usage_of
from tiercron.store.run_details import RunDetails
from tiercron.store.transcript import CallRecord, Excerpt, Transcript, Turn
from tiercron.store.wording import money, outcome_words, short_time

_PROMPT_LINES, _SAID_LINES, _RESULT_LINES = 12, 8, 3
_LONGEST_CALL = 240
_MOST_TOOLS = 20
_WIDEST = 120
_OUTCOMES: dict[str | None, tuple[str, str]] = {
    CallOutcome.OK: ("ok", "green"),
    CallOutcome.ERROR: ("error", "red"),
    CallOutcome.REFUSED: ("refused", "red"),
    CallOutcome.DENIED: ("denied by a person", "red"),
    CallOutcome.NOT_RUN: ("not made in this trial", "yellow"),
    CallOutcome.UNKNOWN: ("its outcome is unknown", "red"),
    StepStatus.STARTED: ("started, and has not ended", "yellow"),
    StepStatus.WAITING: ("waiting", "yellow"),
    StepStatus.FAILED: ("failed", "red"),
    None: ("no result", "yellow"),
}


def transcript_json(talk: Transcript, zone: tzinfo) -> dict[str, Any]:
    def call_json(call: CallRecord) -> dict[str, Any]:
        return {name: getattr(call, name) for name in field_names(CallRecord)} | {
            "seconds": call.seconds and round(call.seconds, 3),
            "result": call.result and asdict(call.result),
            "delegate": call.delegate and transcript_json(call.delegate, zone),
        }

    def turn_json(turn: Turn) -> dict[str, Any]:
        return {name: getattr(turn, name) for name in field_names(Turn) if name != "attempts"} | {
            "at": iso(turn.at, zone),
            "seconds": turn.seconds and round(turn.seconds, 3),
            "cost_usd": usage_of(turn.attempts).cost_usd,
            "summaries": list(map(asdict, turn.summaries)),
            "reasoning": turn.reasoning and asdict(turn.reasoning),
            "calls": list(map(call_json, turn.calls)),
        }

    about = {"key": talk.key, "prompt": asdict(talk.prompt), "tools": talk.tools}
    return about | {"sensitive": talk.sensitive, "turns": list(map(turn_json, talk.turns))}


def one_line(text: str) -> str:
    """Line breaks and characters that cannot be seen are spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in printable(text))


def print_awaiting(
    record: RunDetails, zone: tzinfo, most: int | None = None, *, err: bool = False
) -> None:
    run, calls = record.run, record.awaiting
    these = "This call waits" if len(calls) == 1 else f"These {len(calls):,} calls wait"
    say(f"{these} for a person:", "yellow", err=err)
    for call in calls[:most]:
        item = item_of(call.key)
        item = item and f"{one_line(record.item_names.get(item, item))}: "
        say(f"  {item}{call.tool} {one_line(call.arguments)}", err=err)
        if call.why:
            say(f"    A hook asks about it: {one_line(call.why)}", err=err)
    if most and len(calls) > most:
        say(f"  And {len(calls) - most:,} more: read `tiercron show {run.id}` first.", err=err)
    if run.deadline <= system_clock():
        again = f"`tiercron cancel {run.id}`, then `tiercron retry {run.id}`, asks again"
        say(f"The deadline has passed, so nothing is called. {again}.", "red", err=err)
        return
    say(
        f"Agree with `tiercron approve {run.id}`, or refuse with `tiercron deny {run.id}`.\n"
        f"With no answer by {wall(run.deadline, zone)}, nothing is called, and the run fails.",
        "yellow",
        err=err,
    )


def print_transcript(
    talk: Transcript, record: RunDetails, zone: tzinfo, output: str | None
) -> None:
    """The caller prints the `output` below, so an answer that is the same is left out."""
    _Printer(record, zone).transcript(talk, "", output)


class _Printer:
    def __init__(self, record: RunDetails, zone: tzinfo) -> None:
        self._run_id, self._zone = record.run.id, zone
        self._awaiting = {call.key for call in record.awaiting}
        self._width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDEST

    def transcript(self, talk: Transcript, indent: str, output: str | None) -> None:
        if not indent:  # A delegate's prompt is in its call's arguments.
            say("Prompt", "cyan")
            self._quote(talk.prompt, "  ", _PROMPT_LINES, talk.key)
            say(f"  Tools: {some_of(talk.tools, _MOST_TOOLS) or 'none'}")
        for turn in talk.turns:
            if not indent:
                say()
            self._turn(turn, indent, output, last=turn is talk.turns[-1])

    def _turn(self, turn: Turn, indent: str, output: str | None, *, last: bool) -> None:
        inner = f"{indent}  "
        for number, summary in enumerate(turn.summaries, 1):
            say(f"{indent}The context was full, so all before this was summed up", "yellow")
            self._quote(summary, inner, _SAID_LINES, f"{turn.key}/summary/{number}")
        facts = [turn.model or turn.status or "no answer yet"]
        if turn.at is not None and turn.seconds is not None:
            facts += short_time(turn.at, self._zone)[11:], span(turn.seconds)
        if (cost := usage_of(turn.attempts).cost_usd) is not None:
            facts.append(money(cost))
        answers = turn.model and not turn.calls
        role = "" if not answers else ": the answer" if last else ": an answer that did not fit"
        say(f"{indent}Turn {turn.number} ({', '.join(facts)}){role}", "cyan")
        self._failures(turn, inner)
        if turn.reasoning:
            self._quote(turn.reasoning, inner, 1, turn.key, "thinks: ")
        if not (answers and last and output and turn.text.strip() == output.strip()):
            self._quote(Excerpt(turn.text, len(turn.text)), inner, _SAID_LINES, turn.key)
        for call in turn.calls:
            self._call(call, turn.key, inner)

    def _failures(self, turn: Turn, indent: str) -> None:
        failed = Counter(
            (f"{a.provider}/{a.model}", a.key, *outcome_words(a))
            for a in turn.attempts
            if a.outcome != Outcome.OK
        )
        details = {
            (f"{a.provider}/{a.model}", a.key, outcome_words(a)[0]): a.detail for a in turn.attempts
        }
        for (model, key, outcome, status), count in failed.items():
            words = " ".join(str(word) for word in (model, key, outcome, status) if word)
            words += f", {count} times" if count > 1 else ""
            detail = details[model, key, outcome]
            say(f"{indent}! {one_line(f'{words}: {detail}' if detail else words)}", "red")

    def _call(self, call: CallRecord, turn: str, indent: str) -> None:
        asked = one_line(f"{call.tool} {call.arguments}")
        if len(asked) > _LONGEST_CALL:
            asked = f"{asked[:_LONGEST_CALL]}… {self._see(turn)}"
        say(f"{indent}> {asked}")
        inner = f"{indent}  "
        words, colour = _OUTCOMES.get(call.outcome, (call.outcome or "", "yellow"))
        if call.delegate:
            self.transcript(call.delegate, f"{inner}  ", None)
        if call.key in self._awaiting:
            words, colour = "waits for a person", "yellow"
        made = call.outcome in (CallOutcome.OK, CallOutcome.ERROR)
        words += f", {span(call.seconds)}" if made and call.seconds is not None else ""
        words += f", {counted(call.images, 'picture')}" if call.images else ""
        say(inner + words, colour)
        if call.result and not (call.delegate and call.outcome == CallOutcome.OK):
            self._quote(call.result, inner, _RESULT_LINES, call.key)

    def _quote(self, whole: Excerpt, indent: str, most: int, key: str, label: str = "") -> None:
        room = max(20, min(self._width, _WIDEST) - len(indent) - 2)
        text = label + printable(whole.text[: most * room * 4].strip("\n"))
        lines = [
            part
            for line in text.splitlines()
            for part in textwrap.wrap(line, room, tabsize=4, break_on_hyphens=False)
        ]
        for line in lines[:most]:
            say(f"{indent}| {line}")
        if len(lines) > most or whole.characters > min(len(whole.text), most * room * 4):
            say(f"{indent}… {whole.characters:,} characters; {self._see(key)}", "bright_black")

    def _see(self, key: str) -> str:
        return f"see `tiercron show {self._run_id} --step {key}`"
