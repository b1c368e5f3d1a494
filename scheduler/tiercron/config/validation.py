"""Check written values against a model, and say what is wrong in the file's own terms."""

from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tiercron.config.fields import KnownNames, Model
from tiercron.config.problems import MOST_SHOWN, Fault, Place, suggest

M = TypeVar("M", bound=Model)

_MAPPING = "must be a mapping; write `name: value` lines, indented below it"
_WHOLE = "must be a whole number"
_NUMBER = "must be a number, such as 5 or 0.25"
_FLAG = "must be true or false"
_MESSAGES = {
    "missing": "is required",
    "model_type": _MAPPING,
    "dict_type": _MAPPING,
    "string_type": "must be text; put it in quotes if it starts with { or [, or has ': ' in it",
    "int_type": _WHOLE,
    "int_parsing": _WHOLE,
    "float_type": _NUMBER,
    "float_parsing": _NUMBER,
    "finite_number": _NUMBER,
    "bool_type": _FLAG,
    "bool_parsing": _FLAG,
    "greater_than_equal": "must be at least {ge:g}",
    "less_than_equal": "must be at most {le:,}",
    "value_error": "{error}",
}
# Settings that people expect, and where those things are.
_ELSEWHERE = {
    "api_key": "put the key in .env and name its variable in `key_env`, or use `tiercron auth add`",
    **dict.fromkeys(["trigger", "triggers"], "a job starts by `schedule`, `after` or `webhook`"),
    "disabled": "a job is turned off by `enabled: false`",
    "paused": "a job is paused by `tiercron pause JOB`, or turned off by `enabled: false`",
    "jobs": "each job is a file of its own: jobs/NAME.yaml",
    "max_tokens": "it belongs under `params`",
    "temperature": "it belongs under `params`",
}
# What other tools call a setting. It is offered only in a place that has that setting.
_OTHER_NAMES = {
    "schedule": "cron time timer at interval every",
    "timezone": "tz zone",
    "command": "run cmd script",
    "after": "needs depends_on",
    "deliver": "output outputs",
    "alerts": "notify notifications on_failure",
    "budget": "max_cost cost",
    "max_turns": "max_steps max_iterations",
    "fallback_providers": "fallback_model",
    "retry": "retries max_retries",
    "database": "db",
    "web": "dashboard",
}


def _message(error: ErrorDetails) -> str:
    kind = error["type"]
    if kind == "extra_forbidden":
        name = str(error["loc"][-1])
        if name in _ELSEWHERE:
            return f"unknown setting; {_ELSEWHERE[name]}"
        if ":" in name:
            return "unknown setting; put a space after the colon"
        choices = error["input"].choices
        meant = (it for it in choices if name.lower() in _OTHER_NAMES.get(it, "").split())
        return "unknown setting" + suggest(next(meant, name), choices)
    if error["input"] is None:
        return "is empty; give it a value or remove it"
    if kind == "value_error" or "ctx" in error:
        return _MESSAGES.get(kind, error["msg"]).format_map(error["ctx"])
    return _MESSAGES.get(kind, error["msg"])


def validate(
    model: type[M], data: Any, scope: KnownNames, faults: list[Fault], place: Place = ()
) -> M | None:
    """The model, or None after adding to `faults`. A value already at fault is not blamed again."""
    try:
        return model.model_validate(data, context=scope)
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
    blamed = {at for at, _ in faults}
    for error in errors:
        if len(faults) >= MOST_SHOWN:
            break
        at = (*place, *(step for step in error["loc"] if step != "[key]"))
        if error["type"] != "default_factory_not_called" and not _within(at, blamed):
            faults.append((at, _message(error)))
    return None


def _within(place: Sequence[str | int], blamed: set[Place]) -> bool:
    return any(tuple(place[:length]) in blamed for length in range(1, len(place) + 1))
