"""A job's templates: prompts, conditions and file names. Values are never rendered again."""

import json
import os
import re
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tiercron.config.home import SETTINGS_FILES
from tiercron.config.job import (
    CommandInput,
    FileDelivery,
    FileInput,
    HttpDelivery,
    ImageInput,
    Input,
    Job,
    UrlInput,
)
from tiercron.config.problems import closest
from tiercron.config.safeguards import file_key
from tiercron.core.errors import Failed
from tiercron.llm.blocks import labelled
from tiercron.llm.structured import json_check

if TYPE_CHECKING:
    from tiercron.runs.template_sandbox import Compiled

_TAG = re.compile(r"\{[{%#]")
_BEFORE_THE_CALL = frozenset({"inputs", "slot", "job", "previous", "last_ok"})
_TIMES = frozenset({"slot", "last_ok"})
_AFTER_THE_CALL = _BEFORE_THE_CALL | {"output"}
_OF_AN_ITEM = frozenset({"item", "key"})
_TAG_WITH_ITEM = re.compile(r"\{[{%][^{}]*(?<![.\w])(?:item|key)\b")
_LONG_INPUTS = 3000
"""Characters: about as much as providers begin to cache."""
_NOT_THE_USERS = ("output", "inputs", "previous", *_OF_AN_ITEM)
_NAMES_A_TIME = re.compile(r"\{[{%][^{}]*\b(?:slot|last_ok)\b")
_TIME_IN_A_COMMAND = re.compile(r"\{\{-?\s*(slot|last_ok)\b")
_ADDRESS = {FileInput: "file", UrlInput: "url", ImageInput: "image"}
_ANY_HOME = Path("/nonexistent")
_SCRIPT_OR_SETTINGS = re.compile(
    r"(?i)[^.]+|requirements.*\.txt|.*\.(?:(?:ba|z|k|fi)?sh|py[cw]?|[cm]?[jt]s|rb|pl|php|lua|r|go"
    r"|awk|sed|jq|sql|ps1|mk|j2|jinja2?|ya?ml|toml|json|ini|cfg|conf|env|properties|service|tf)"
)
_readable_json = json.JSONEncoder(ensure_ascii=False, default=str).encode
_OUR_OWN = ("state", "jobs", "plugins", ".env", *SETTINGS_FILES)


def has_tags(source: str) -> bool:
    return bool(_TAG.search(source))


@lru_cache(maxsize=4096)
def _compiled(source: str, place: Literal["text", "url"] = "text") -> "Compiled | None":
    if not has_tags(source):
        return None
    from tiercron.runs.template_sandbox import compiled

    return compiled(source, place)


def render(source: str, values: Mapping[str, Any], place: Literal["text", "url"] = "text") -> str:
    """In a URL, each value is percent-encoded."""
    template = _compiled(source, place)
    return template.render(values) if template else source


def value_of(source: str, values: Mapping[str, Any]) -> Any:
    """Like `render`, but a lone `{{ expression }}` keeps its type."""
    template = _compiled(source)
    return template.value(values) if template else source


def column(expression: str) -> str:
    """A column's expression, with or without braces, as a template."""
    return expression if has_tags(expression) else "{{ " + expression + " }}"


def mentions(source: str, name: str) -> bool:
    """Whether the template uses this variable. For `deliver_if`, pass `condition(expression)`."""
    template = _compiled(source)
    return template is not None and name in template.variables


def looks_back_at(job: Job) -> frozenset[str]:
    """Which of `previous` and `last_ok` the job's templates use."""
    sources = [source for _, source, _ in _templates(job)]
    return frozenset(
        name
        for name in ("previous", "last_ok")
        if any(name in source and mentions(source, name) for source in sources)
    )


def _addresses(spec: Input) -> list[str]:
    """An input's path or URLs that are templates. One that names no time may hold any braces."""
    written = getattr(spec, _ADDRESS.get(type(spec), ""), "")
    return list(filter(_NAMES_A_TIME.search, [written] if isinstance(written, str) else written))


def with_times(spec: Input, variables: Mapping[str, Any]) -> Input:
    """The input with `slot` and `last_ok` filled in."""
    if not (templates := _addresses(spec)):
        return spec
    from tiercron.runs.template_sandbox import compiled

    def fill(source: str) -> str:
        if source not in templates:
            return source
        template = compiled(source, "url" if re.match("(?i)https?://", source) else "path")
        return template.render({name: variables[name] for name in _TIMES})

    written = getattr(spec, setting := _ADDRESS[type(spec)])
    filled = fill(written) if isinstance(written, str) else tuple(map(fill, written))
    return spec.model_copy(update={setting: filled})


def build_prompt(source: str, values: Mapping[str, Any]) -> str:
    """The rendered prompt, then a labelled block for each input or item that it does not name."""
    prompt, rest = render(source, values), _unnamed_inputs(source, values)
    before = ""
    if "item" in values and _inputs_go_first(source, rest):
        before, rest = f"{labelled(rest, beside=prompt)}\n\n", {}
    if "item" in values and not mentions(source, "item"):
        rest = {**rest, "this item" if "item" in rest else "item": _item_text(values["item"])}
    return before + (f"{prompt.rstrip()}\n\n{labelled(rest, beside=prompt)}" if rest else prompt)


def shared_start(source: str, values: Mapping[str, Any]) -> str:
    """What `build_prompt` begins with for any item. `values` has none."""
    if not names_item(source):
        return build_prompt(source, values)
    rest = _unnamed_inputs(source, values)
    before = f"{labelled(rest)}\n\n" if _inputs_go_first(source, rest) else ""
    try:
        return before + render(_before_the_item(source), values)
    except Failed:
        return before


def names_item(source: str) -> bool:
    return any(mentions(source, name) for name in _OF_AN_ITEM)


def _unnamed_inputs(source: str, values: Mapping[str, Any]) -> Mapping[str, str]:
    rest: Mapping[str, str] = values["inputs"]
    if rest and (template := _compiled(source)):
        return {k: v for k, v in rest.items() if not (template.all_inputs or k in template.inputs)}
    return rest


def _inputs_go_first(source: str, unnamed: Mapping[str, str]) -> bool:
    """A provider can cache a long input only if it comes before the item."""
    return sum(map(len, unnamed.values())) > _LONG_INPUTS and names_item(source)


@lru_cache(maxsize=256)
def _before_the_item(source: str) -> str:
    """The template as far as the first tag with the item, or the block that this tag is in."""
    end = first.start() if (first := _TAG_WITH_ITEM.search(source)) else len(source)
    for cut in reversed([tag.start() for tag in _TAG.finditer(source, 0, end + 2)]):
        with suppress(Failed):
            if not names_item(source[:cut]):
                return source[:cut]
    return ""


def _item_text(item: Any) -> str:
    match item:
        case str():
            return item
        case {"path": str(path), "text": str(text)} if len(item) == 2:
            return f"{path}\n\n{text}"
    return _readable_json(item)


def condition(expression: str) -> str:
    """An expression, with or without braces, as a template that renders `True` or `False`."""
    expression = expression.strip()
    if expression.startswith("{{") and expression.endswith("}}"):
        expression = expression[2:-2]
    return "{{ (" + expression + ") | verdict }}"


def holds(expression: str, values: Mapping[str, Any]) -> bool:
    """Whether `deliver_if` is true. A missing field raises Failed."""
    try:
        return render(condition(expression), values) == "True"
    except Failed as error:
        raise Failed(f"deliver_if: {error}; compare it with the output") from None


def delivery_path(
    root: Path, source: str, values: Mapping[str, Any], loaded: Container[str] = ()
) -> Path:
    """Where a file delivery goes: always inside the folder that `source` names before any tag.

    `loaded` has the `file_key` of each file that the home loads or runs.
    """
    literal = _TAG.split(source, maxsplit=1)[0]
    cut = literal.rfind("/") + 1
    name = render(source[cut:], values)
    parts = name.split("/")
    if not name.isprintable() or not parts[-1] or any(len(p.encode()) > 255 for p in parts):
        raise Failed("the delivery's file name is empty, too long or has control characters")
    folder = Path(os.path.realpath(root / os.path.expanduser(literal[:cut])))
    path = Path(os.path.realpath(folder / name))
    # A value may not reach a hidden place such as .git/hooks or .bashrc, or climb with `..`.
    dotted = sum(p.startswith(".") for p in parts) > f"/{source[cut:]}".count("/.")
    if literal != source and (dotted or folder not in path.parents):
        raise Failed("the delivery's file name would leave its folder, or be hidden")
    _refuse_our_own(root, path)
    if file_key(path) in loaded or (literal != source and _is_program(path)):
        why = f"a delivery may not replace {name}, which this home loads or runs"
        raise Failed(why, quotes=(name,))
    return path


def needs_own_file(source: str, path: Path) -> bool:
    """Whether this file may be replaced only if an earlier delivery wrote it.

    That holds when text that the user did not write has named what may be a script or settings.
    """
    if not any(mentions(source, name) for name in _NOT_THE_USERS):
        return False
    # In `out/{{ output.id }}.json` the user has chosen a folder for such files.
    if source.endswith(".json") and os.path.dirname(_TAG.split(source)[0]).strip("./~"):
        return False
    return bool(_SCRIPT_OR_SETTINGS.fullmatch(path.name)) and path.is_file()


def _is_program(path: Path) -> bool:
    # Not by its mode: on some mounts every file is executable.
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(3) in (b"#!/", b"#! ", b"\x7fEL")
    return False


def _refuse_our_own(root: Path, path: Path) -> None:
    for name in _OUR_OWN:
        # In any letter case, since macOS ignores it.
        if Path(str(path).casefold()).is_relative_to(os.path.realpath(root / name).casefold()):
            raise Failed(f"a delivery may not write to tiercron's own {name}")


def problems(job: Job) -> list[tuple[str, str]]:
    """What `check` should say of a job's templates and schema, as (setting, message)."""
    found = [
        (setting, message)
        for setting, source, variables in _templates(job)
        for message in _faults(source, variables, job)
    ]
    commands = [("inputs", s.command) for s in job.inputs.values() if isinstance(s, CommandInput)]
    for setting, command in ("command", job.command or ""), *commands:
        if time := _TIME_IN_A_COMMAND.search(command):
            fix = f'write "$TIERCRON_{time[1].upper()}" instead of `{{{{ {time[1]} }}}}`'
            found.append((setting, f"a command is not a template; {fix}"))
    for (setting, _), to in job.deliveries:
        try:
            if isinstance(to, FileDelivery):
                _refuse_our_own(_ANY_HOME, Path(os.path.normpath(_ANY_HOME / to.file)))
        except Failed as error:
            found.append((setting, str(error)))
    try:
        json_check(job.json_schema)
    except ValueError as error:
        found.append(("json_schema", str(error)))
    return found


def require_sound(job: Job, setting: str) -> None:
    """Raises Failed with the first thing that `check` would say of this setting's templates."""
    for its_setting, source, variables in _templates(job):
        for message in _faults(source, variables, job) if its_setting == setting else ():
            raise Failed(f"{setting}: {message}")


def _templates(job: Job) -> list[tuple[str, str, frozenset[str]]]:
    """Each template's setting, its source, and the variables that it may use."""
    item = _OF_AN_ITEM if job.for_each else frozenset()
    found = [
        ("prompt", job.prompt, _BEFORE_THE_CALL | item),
        ("system", job.system, _BEFORE_THE_CALL | item),
        ("args", job.args, _BEFORE_THE_CALL),
        ("title", job.title, _AFTER_THE_CALL),
        ("deliver_if", job.deliver_if and condition(job.deliver_if), _AFTER_THE_CALL | item),
        *(("expect", condition(each), _AFTER_THE_CALL | item) for each in job.expect),
        *(("inputs", at, _TIMES) for spec in job.inputs.values() for at in _addresses(spec)),
    ]
    for (setting, _), to in job.deliveries:
        variables = _AFTER_THE_CALL | item if setting == "deliver_each" else _AFTER_THE_CALL
        if isinstance(to, FileDelivery):
            found.append((setting, to.file, variables))
            found += ((setting, column(c), variables | item) for c in (to.columns or {}).values())
        elif isinstance(to, HttpDelivery):
            found += ((setting, source, variables) for source in (to.http, *to.body_templates))
    return [(setting, source, variables) for setting, source, variables in found if source]


def _faults(source: str, variables: frozenset[str], job: Job) -> Iterator[str]:
    inputs = frozenset(job.input_names)
    try:
        template = _compiled(source)
    except Failed as error:
        yield str(error)
        return
    if template is None:
        return
    for name in sorted(template.variables - variables):
        hint = f"write `inputs.{name}`" if name in inputs else _hint(name, variables)
        if name == job.for_each and "item" in variables:
            hint = "write `item`"
        elif name in _OF_AN_ITEM and job.for_each:
            hint = "it exists only in prompt, system, expect, deliver_if, columns and deliver_each"
        elif name in _OF_AN_ITEM and name not in inputs:
            hint = "it needs `for_each`"
        yield f"unknown variable `{name}`; {hint}"
    if job.for_each in template.inputs:
        fix = "write `item`" if "item" in variables else "the results are in `output`"
        yield f"`for_each` takes `inputs.{job.for_each}` one item at a time; {fix}"
    for name in sorted(template.inputs - inputs):
        yield f"unknown input `{name}`; {_hint(name, inputs)}"


def _hint(name: str, known: frozenset[str]) -> str:
    if dashed := sorted(k for k in known if k.startswith(f"{name}-")):
        return f'write `inputs["{dashed[0]}"]`'
    if close := closest(name, sorted(known)):
        return f"did you mean `{close}`?"
    return f"this job has {', '.join(sorted(known)) or 'none'}"
