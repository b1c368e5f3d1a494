"""`tiercron show`: one run, one of its steps, or what its model was asked."""

import json
import re
from base64 import b64encode
from dataclasses import replace
from datetime import tzinfo
from typing import Any

import click

from tiercron.cli import records
from tiercron.cli.common import current_home, json_option, print_json, run_argument, say
from tiercron.cli.item_names import read_names
from tiercron.cli.run_view import example_step, print_run
from tiercron.cli.transcript_view import print_transcript, transcript_json
from tiercron.config.problems import suggest
from tiercron.core.errors import Failed, UsageError
from tiercron.core.message_forms import describe, message_from_json
from tiercron.core.messages import Image, Message
from tiercron.core.outcomes import ITEM_STEPS, OUTPUT, TURNS, StepKind
from tiercron.store import run_details, runs, steps, transcript
from tiercron.store.blobs import Document
from tiercron.store.database import Database
from tiercron.store.run_details import RunDetails
from tiercron.store.tables import Step
from tiercron.store.transcript import Transcript

_FIRST_TURN = rf"({ITEM_STEPS}[0-9]+/)?{TURNS}1"
_INTERNAL = {
    "usage",
    "redacted",
    "masked",
    "redacted_items",
    "marked_items",
    "flags",
    "extracted",
    "wasted",
    "cut_at",
    "rejected",
}


@click.command()
@run_argument
@click.option("--step", "key", metavar="KEY", help="Show one step whole, such as turn/3.")
@click.option("--request", is_flag=True, help="Show what the model was asked.")
@click.option("--job", "job_file", is_flag=True, help="Show the job's file as it was.")
@click.option("--output", is_flag=True, help="Print only the output, whole.")
@json_option
def show(
    run_id: int, key: str | None, request: bool, job_file: bool, output: bool, as_json: bool
) -> None:
    """Show one run with its steps, attempts, deliveries and output, or its transcript."""
    home = current_home()
    [record], zone = records.read_runs(home, [run_id]), home.settings.timezone
    if output:
        if key or request or job_file:
            raise UsageError("--output does not go with --step, --request or --job")
        text = record.run.output
        print_json({"output": text}) if as_json else say((text or "").rstrip("\n"))
        return
    with Database.of(home) as database:
        if job_file:
            if (source := database.read(runs.job_source, record.run)) is None:
                raise UsageError(f"the job's file was not stored with run {run_id}")
            print_json({"job_file": source}) if as_json else say(source.rstrip())
        elif key or request:
            try:
                _show_steps(database, record, key, request, as_json, zone)
            except ValueError as error:
                raise Failed(f"the step cannot be read: {error}") from None
        else:
            _show_run(database, record, as_json, zone)


def _show_run(database: Database, record: RunDetails, as_json: bool, zone: tzinfo) -> None:
    try:
        talk = database.read(transcript.read, record.run.id)
    except ValueError as error:
        talk = None
        say(f"warning: the conversation cannot be read: {error}", "yellow", err=True)
    if as_json:
        told = {"transcript": transcript_json(talk, zone)} if talk else {}
        print_json(records.whole_run_json(record, zone) | told)
    else:
        names = database.read(read_names, record, [example_step(record)])
        print_run(replace(record, item_names={**record.item_names, **names}), zone, talk)


def _show_steps(
    database: Database,
    record: RunDetails,
    key: str | None,
    request: bool,
    as_json: bool,
    zone: tzinfo,
) -> None:
    _require_steps(record)
    run_id, key = record.run.id, key and key.rstrip("/")
    is_item = re.fullmatch(rf"{ITEM_STEPS}[0-9]+", key or "")
    if key and is_item and (talk := database.read(transcript.read, run_id, f"{key}/")):
        if not request:
            _show_item(database, record, key, talk, as_json, zone)
            return
        key = talk.turns[0].key if talk.turns else talk.key
    chosen = [_named(database, record, key)] if key else _asking(record)
    found = [(step, *_whole(database, step, with_turns=request or as_json)) for step in chosen]
    if as_json:
        each = [
            records.step_json(step, zone) | _plain({"request": asked, "result": result})
            for step, asked, result in found
        ]
        print_json(each[0] if len(each) == 1 else each)
        return
    for step, asked, result in found:
        about = _about(database, record, step.key)
        say(f"Step {step.key} of run {run_id}{about}: {step.kind}, {step.status}", "cyan")
        _print(asked, "text")
        if not request or "tools" in result:  # An agent's opening is what its model was asked.
            _print(result, "stdout" if "command" in asked and "error" not in result else "result")


def _show_item(
    database: Database, record: RunDetails, key: str, talk: Transcript, as_json: bool, zone: tzinfo
) -> None:
    run_id = record.run.id
    step = database.read(steps.named, run_id, f"{key}/{OUTPUT}")
    result = database.read(steps.whole, run_id, step.key)[1] if step else {}
    if as_json:
        about = records.step_json(step, zone) if step else {"key": key}
        told = {"request": {}, "result": _plain(result), "transcript": transcript_json(talk, zone)}
        print_json(about | told)
        return
    status = step.status if step else "not finished"
    say(f"Step {key} of run {run_id}{_about(database, record, key)}: {status}\n", "cyan")
    print_transcript(talk, record, zone, result.get("text"))
    shown = {name: result[name] for name in ("error", "troubles", "text") if result.get(name)}
    _print(shown, "result")


def _about(database: Database, record: RunDetails, key: str) -> str:
    return "".join(f", for {name}" for name in database.read(read_names, record, [key]).values())


def _whole(database: Database, step: Step, *, with_turns: bool) -> tuple[Document, Document]:
    """An agent's turns and calls store no request, since the steps before them hold it."""
    asked, result = database.read(steps.whole, step.run_id, step.key)
    if not asked and TURNS in step.key and (with_turns or step.kind == StepKind.TOOL):
        from tiercron.runs.agent.requests import request_of

        asked = database.read(request_of, step.run_id, step.key)
    return asked, result


def _require_steps(record: RunDetails) -> None:
    if not record.steps:
        why = "it did not start, or they are past `keep_inputs` or `input_storage`"
        raise UsageError(f"run {record.run.id} has no stored steps: {why}")


def _named(database: Database, record: RunDetails, key: str) -> Step:
    by_key = {step.key: step for step in record.steps}
    if step := by_key.get(key) or by_key.get(f"input/{key}"):
        return step
    for each in (key, f"{key}/{OUTPUT}") if key.isprintable() else ():
        if step := database.read(steps.named, record.run.id, each):
            return step
    # A call may be named without its tool.
    if calls := [
        k for k in by_key if re.fullmatch(rf"{re.escape(key)}-[\w-]+", k) and TURNS in key
    ]:
        return by_key[calls[0]]
    known = [*by_key, *([f"{ITEM_STEPS}NUMBER"] if record.item_steps else [])]
    raise UsageError(f"run {record.run.id} has no step {key!r}{suggest(key, known)}")


def _asking(record: RunDetails) -> list[Step]:
    """The step that asked for the output; a plugin's calls; the first item or turn."""
    every = (*record.steps, *record.item_steps)
    if turn := next((s for s in every if re.fullmatch(_FIRST_TURN, s.key)), None):
        return [turn]
    if first := run_details.first_asking(record):
        return first
    models = [step for step in record.steps if step.kind == StepKind.MODEL]
    if not models:
        raise UsageError(f"run {record.run.id} asked no model; `--step KEY` shows its other steps")
    return [step for step in models if step.key.startswith(OUTPUT)] or models


def _print(document: Document, text_is: str) -> None:
    for name, value in document.items():
        if name in ("messages", "message"):
            for message in map(message_from_json, value if name == "messages" else [value]):
                print_message(message)
        elif name == "tools":
            for tool, description, schema in json.loads(value):
                print_section(
                    f"tool {tool}", f"{description}\n{json.dumps(schema, ensure_ascii=False)}"
                )
        elif name == "images":
            print_section(name, "\n".join(describe(Image(*image)) for image in value))
        elif name == "items":
            print_section(name, value.decode(errors="replace"))
        elif isinstance(value, bytes):
            print_section(name, f"{len(value):,} bytes")
        elif (value or name == "text") and name not in _INTERNAL:
            shown = "\n".join(map(str, value)) if isinstance(value, list) else str(value)
            print_section(text_is if name == "text" else name, shown)


def print_message(message: Message) -> None:
    print_section(message.role, "\n\n".join(map(describe, message.parts)))


def print_section(name: str, text: str) -> None:
    say(f"\n[{name}]", "cyan")
    say(text.rstrip("\n"))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        if isinstance(lines := value.get("items"), bytes):
            value = value | {"items": lines.decode(errors="replace")}
        return {name: _plain(item) for name, item in value.items() if name not in _INTERNAL}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return b64encode(value).decode() if isinstance(value, bytes) else value
