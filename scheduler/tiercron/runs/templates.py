"""A job's templates: prompts, conditions and addresses. Values are never rendered again."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

from tiercron.config.job import (
    FileDelivery,
    FileInput,
    HttpDelivery,
    ImageInput,
    Input,
    Job,
    UrlInput,
)
from tiercron.core.errors import Failed
from tiercron.llm.blocks import labelled

if TYPE_CHECKING:
    from tiercron.runs.template_sandbox import Compiled

TAG = re.compile(r"\{[{%#]")
_BEFORE_THE_CALL = frozenset({"inputs", "slot", "job", "previous", "last_ok"})
_TIMES = frozenset({"slot", "last_ok"})
_AFTER_THE_CALL = _BEFORE_THE_CALL | {"output"}
OF_AN_ITEM = frozenset({"item", "key"})
_TAG_WITH_ITEM = re.compile(r"\{[{%][^{}]*(?<![.\w])(?:item|key)\b")
_LONG_INPUTS = 3000
"""Characters: about as much as providers begin to cache."""
_NAMES_A_TIME = re.compile(r"\{[{%][^{}]*\b(?:slot|last_ok)\b")
_ADDRESS = {FileInput: "file", UrlInput: "url", ImageInput: "image"}
_readable_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def has_tags(source: str) -> bool:
    return bool(TAG.search(source))


@lru_cache(maxsize=4096)
def compile_if_tagged(source: str, place: Literal["text", "url"] = "text") -> "Compiled | None":
    if not has_tags(source):
        return None
    from tiercron.runs.template_sandbox import compiled

    return compiled(source, place)


def render(source: str, values: Mapping[str, Any], place: Literal["text", "url"] = "text") -> str:
    """In a URL, each value is percent-encoded."""
    template = compile_if_tagged(source, place)
    return template.render(values) if template else source


def render_setting(setting: str, source: str, values: Mapping[str, Any]) -> str:
    """Like `render`, with the setting's name in any error."""
    try:
        return render(source, values)
    except Failed as error:
        raise Failed(f"{setting}: {error}") from None


def value_of(source: str, values: Mapping[str, Any]) -> Any:
    """Like `render`, but a lone `{{ expression }}` keeps its type."""
    template = compile_if_tagged(source)
    return template.value(values) if template else source


def column(expression: str) -> str:
    """A column's expression, with or without braces, as a template."""
    return expression if has_tags(expression) else "{{ " + expression + " }}"


def mentions(source: str, name: str) -> bool:
    """Whether the template uses this variable. For `deliver_if`, pass `condition(expression)`."""
    template = compile_if_tagged(source)
    return template is not None and name in template.variables


def looks_back_at(job: Job) -> tuple[str, ...]:
    """Which of `previous` and `last_ok` the job's templates use."""
    sources = [source for _, source, _ in all_of(job) if "{" in source]
    return tuple(
        name
        for name in ("previous", "last_ok")
        if any(name in source and mentions(source, name) for source in sources)
    )


def address_of(spec: Input) -> str | tuple[str, ...]:
    """An input's path or URLs. Empty for a command or a job."""
    return getattr(spec, _ADDRESS.get(type(spec), ""), "")


def _addresses(spec: Input) -> list[str]:
    """An input's path or URLs that are templates. One that names no time may hold any braces."""
    written = address_of(spec)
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
    return any(mentions(source, name) for name in OF_AN_ITEM)


def _unnamed_inputs(source: str, values: Mapping[str, Any]) -> Mapping[str, str]:
    rest: Mapping[str, str] = values["inputs"]
    if rest and (template := compile_if_tagged(source)):
        return {k: v for k, v in rest.items() if not (template.all_inputs or k in template.inputs)}
    return rest


def _inputs_go_first(source: str, unnamed: Mapping[str, str]) -> bool:
    """A provider can cache a long input only if it comes before the item."""
    return sum(map(len, unnamed.values())) > _LONG_INPUTS and names_item(source)


@lru_cache(maxsize=256)
def _before_the_item(source: str) -> str:
    """The template as far as the first tag with the item, or the block that this tag is in."""
    end = first.start() if (first := _TAG_WITH_ITEM.search(source)) else len(source)
    for cut in reversed([tag.start() for tag in TAG.finditer(source, 0, end + 2)]):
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


def all_of(job: Job) -> list[tuple[str, str, frozenset[str]]]:
    """Each template's setting, its source, and the variables that it may use."""
    item = OF_AN_ITEM if job.for_each else frozenset()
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
