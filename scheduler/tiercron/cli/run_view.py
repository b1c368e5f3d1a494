"""One run for `show`. However big it is, it takes about a screen, and says where the rest is."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import tzinfo
from math import ceil

from tiercron.cli.common import print_table, say
from tiercron.cli.item_names import item_of, name_of
from tiercron.cli.records import delivery_lines, question_lines
from tiercron.cli.statuses import COLOURS, status_cell
from tiercron.cli.transcript_view import print_awaiting, print_transcript
from tiercron.core.clock import span, wall
from tiercron.core.outcomes import ITEM_STEPS, OPENING, OUTPUT, TURNS, Trigger
from tiercron.store.followers import cause_of
from tiercron.store.run_details import RunDetails
from tiercron.store.tables import Attempt, Run, Step
from tiercron.store.transcript import Transcript
from tiercron.store.wording import (
    batch_state,
    counts_in_words,
    item_counts,
    money,
    outcome_words,
    short_time,
    with_mode,
)

_MOST_STEPS = 6
_MOST_ATTEMPTS = 6
_LAST_FAILURES = 2
_MOST_KINDS = 4
_MOST_NOT_DONE = 5
_MOST_ALIKE = 4
"""Of the lines about batches, about questions and about deliveries."""
_ITEM_OUTPUTS = 5
_WHOLE_OUTPUT, _OUTPUT_START = 24, 10
"""In lines: an output up to the first is shown whole, and a longer one is cut to the second."""
_REASON_LINES = 6
_LINE = 100
"""The characters that count as a line."""


def print_run(record: RunDetails, zone: tzinfo, talk: Transcript | None = None) -> None:
    """What a transcript tells is left out of the tables."""
    run, made, done = record.run, record.requests.own, record.steps
    _print_facts(record, zone)
    if talk:
        told = {attempt.id for turn in talk.all_turns() for attempt in turn.attempts}
        made = [attempt for attempt in made if attempt.id not in told]
        done = [s for s in done if s.key not in (OPENING, OUTPUT) and not s.key.startswith(TURNS)]
    _print_steps(done)
    _print_attempts(made, zone)
    _print_items(record)
    if talk:
        say()
        print_transcript(talk, record, zone, run.output)
    _print_output(run)
    if record.awaiting:
        say()
        print_awaiting(record, zone)


def _print_facts(record: RunDetails, zone: tzinfo) -> None:
    run = record.run
    text, colour = status_cell(run)
    say(f"Run {run.id} of {run.job}: {text}", colour or None)
    usage, ended = record.requests.usage, run.started_at and run.finished_at
    last = f" to {wall(run.last_slot, zone)}" if run.slots > 1 else ""
    cached = f" ({usage.cache_read_tokens} cached)" if usage.cache_read_tokens else ""
    used = f"{usage.input_tokens} in{cached}, {usage.output_tokens} out"
    unknown = run.waits_for == "batch" or (record.awaiting and run.wake_at == run.deadline)
    facts = {
        "reason": _cut(run.reason or "", _REASON_LINES, "… `--json` has the rest."),
        "slot": wall(run.slot, zone) + last + _origin(run),
        "took": ended and span((run.finished_at or 0) - (run.started_at or 0)),
        "resumes": not unknown and run.wake_at and wall(run.wake_at, zone),
        "model": run.model and f"{run.model} ({run.tier} tier)",
        "items": counts_in_words(item_counts(run) or {}),
        "sensitive": run.sensitive_reason,
        "usage": usage.total_tokens and f"{used}, cost {money(usage.cost_usd)}",
        "title": run.title,
    }
    for name, value in facts.items():
        if value:
            say(f"  {name:<10} {value}")
    for name, lines in (
        ("batch", [batch_state(batch, zone) for batch in record.batches]),
        ("question", question_lines(record, zone)),
        ("delivery", _deliveries(record, zone)),
    ):
        for line in lines[:_MOST_ALIKE]:
            say(f"  {name:<10} {line}")
        if len(lines) > _MOST_ALIKE:
            say(f"  {'':<10} and {len(lines) - _MOST_ALIKE:,} more, which `--json` lists")


def _deliveries(record: RunDetails, zone: tzinfo) -> list[str]:
    """If some must be left out, those that went wrong come first."""
    if len(record.deliveries) > _MOST_ALIKE:
        ordered = sorted(record.deliveries, key=lambda it: (not it[0].error, bool(it[0].sent_at)))
        record = replace(record, deliveries=ordered)
    return delivery_lines(record, zone)


def _cut(text: str, lines: int = 1, ending: str = "…") -> str:
    most = lines * _LINE
    return text if len(text) <= most else text[: most - len(ending)] + ending


def _print_output(run: Run) -> None:
    if not (text := (run.output or "").rstrip()):
        return
    whole = f"`tiercron show {run.id} --output` prints"
    if run.items_ok:
        # The list has a line for each item.
        lines = text.split("\n", _ITEM_OUTPUTS + 2)[: _ITEM_OUTPUTS + 2]
        if (more := run.items_ok - _ITEM_OUTPUTS) > 0:
            say("\n".join(["", *map(_cut, lines[1:-1])]))
            say(f"And {more:,} more: {whole} them all.")
            return
    if _first_lines(text, _WHOLE_OUTPUT) == text:
        say(f"\n{text}")
    else:
        say(f"\n{_first_lines(text, _OUTPUT_START)}")
        say(f"… {len(text):,} characters in all: {whole} them.")


def _first_lines(text: str, room: int) -> str:
    shown = []
    for line in text.split("\n", room)[:room]:
        if room > 0:
            shown.append(line[: room * _LINE])
            room -= max(1, ceil(len(line) / _LINE))
    return "\n".join(shown)


def _print_steps(done: Sequence[Step]) -> None:
    if not done:
        return
    # If some are left out, those that went wrong and the last ones stay.
    shown = sorted(done, key=lambda step: step.status != "ok")[-_MOST_STEPS:]
    keys = {step.key for step in shown}
    say()
    print_table(
        ("Step", "Kind", "Status", "Took"),
        (
            (s.key, s.kind, (s.status, COLOURS.get(s.status, "yellow")), span(s.seconds))
            for s in done
            if s.key in keys
        ),
    )
    if len(done) > _MOST_STEPS:
        say(f"And {len(done) - _MOST_STEPS:,} more steps: `--json` lists them all.")


def _asked(attempt: Attempt) -> str:
    return with_mode(attempt.provider, attempt.model, attempt.mode) + (
        f" ({attempt.task})" if attempt.task else ""
    )


def _print_attempts(made: Sequence[Attempt], zone: tzinfo) -> None:
    many = len(made) > _MOST_ATTEMPTS
    if many:
        _print_counts("Requests", Counter((_asked(a), outcome_words(a)[0]) for a in made))
        made = [attempt for attempt in made if attempt.outcome != "ok"][-_LAST_FAILURES:]
    if made:
        say()
        print_table(
            ("At", "Model", "Key", "Outcome", "Took", "Detail"),
            (
                (
                    short_time(a.at, zone)[11:],
                    _asked(a),
                    a.key or "",
                    (
                        " ".join(str(word) for word in outcome_words(a) if word),
                        COLOURS.get(a.outcome, "red"),
                    ),
                    span(a.seconds),
                    _cut(a.detail) if many else a.detail,
                )
                for a in made
            ),
        )
        if many:
            say("These are the last that failed: `--json` lists them all.")


def _print_counts(heading: str, counts: Counter[tuple[str, str]]) -> None:
    kinds = sorted(counts.most_common(), key=lambda kind: kind[0][1] != "ok")
    if kinds:
        say()
        print_table(
            (heading, "Model", "Outcome"),
            (
                (f"{count:,}", model, (outcome, COLOURS.get(outcome, "red")))
                for (model, outcome), count in kinds[:_MOST_KINDS]
            ),
        )
        if rest := sum(count for _, count in kinds[_MOST_KINDS:]):
            say(f"And {rest:,} more, of other kinds.")


def example_step(record: RunDetails) -> str:
    """The key of the item's step that `print_run` offers to show."""
    steps = sorted(record.item_steps, key=lambda step: step.status != "failed")
    return steps[0].key if steps else ""


def _print_items(record: RunDetails) -> None:
    _print_counts("Requests for items", record.requests.for_items)
    if shown := record.not_done[:_MOST_NOT_DONE]:
        more = record.more_not_done + len(record.not_done) - len(shown)
        say()
        print_table(
            ("Item", "Step", "Status", "Cause"),
            (
                (
                    name_of(item.number, item.key),
                    f"{ITEM_STEPS}{item.number}",
                    (item.status, "red"),
                    _cut(item.detail) if more else item.detail,
                )
                for item in shown
            ),
        )
        if more:
            say(f"And {more:,} more are not done: `--json` names the first {len(record.not_done)}.")
    if key := example_step(record):
        item, see = item_of(key), f"tiercron show {record.run.id} --step"
        name = record.item_names.get(item, "one item")
        say(f"\nSteps of items: {counts_in_words(record.item_step_counts)}.")
        if any(step.key.endswith(f"/{OPENING}") for step in record.item_steps):
            say(f"`{see} {item}` shows the conversation about {name}.")
        else:
            say(f"`{see} {key}` shows {name}; add `--request` for only what was asked.")


def _origin(run: Run) -> str:
    if run.trigger == Trigger.AFTER:
        return f" (after run {cause_of(run)})"
    if run.trigger in (Trigger.SCHEDULE, Trigger.MANUAL):
        return " (by hand)" if run.manual else ""
    return f" ({run.trigger})"
