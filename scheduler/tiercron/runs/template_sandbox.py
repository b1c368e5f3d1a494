"""Jinja, held to limits. Only text that has tags needs this module, which is slow to import."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, datetime, timedelta
from functools import lru_cache, wraps
from inspect import isroutine
from typing import Any, Literal
from urllib.parse import quote

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, UndefinedError, meta, nodes
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context, Undefined
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import htmlsafe_json_dumps, missing, pass_eval_context

from tiercron.core.errors import Failed
from tiercron.core.frozen import frozen
from tiercron.runs.silence import is_asleep, is_silent

_MAX_TEXT = 64 * 2**20
_MAX_MADE = 2**20  # What repeating or padding may make from nothing.
_MAX_STEPS = 100_000
_DICT_METHODS = frozenset({"get", "items", "keys", "values"})
_PADDING = frozenset({"center", "ljust", "rjust", "zfill", "expandtabs", "to_bytes"})
_WIDE_FIELD = re.compile(r"[%:][^\s%:{}]{0,8}\d{7}|%[-+ #0.]*\*|:[^\s{}]{0,8}\{")


class _TooBig(Exception):
    pass


class _Missing(UndefinedError):
    """Carries the bare name: Jinja's own message may quote data."""


class _NotCalled(UndefinedError):
    """Carries the name of a time's method."""


class _NotAMethod(TypeError):
    pass


class _Undefined(StrictUndefined):
    __slots__ = ()
    # Jinja would write `[Undefined]` for a list that holds it, and give a TypeError for the rest.
    __repr__ = __format__ = __index__ = __abs__ = __round__ = Undefined._fail_with_undefined_error

    @property
    def _undefined_message(self) -> str:
        return str(self._undefined_name)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.setdefault("exc", _Missing)
        super().__init__(*args, **kwargs)


def _limit(size: float, most: int = _MAX_MADE) -> None:
    if size > most:
        raise _TooBig


def _guard(name: str, subject: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
    """Refuse an operation on text whose result would be huge, before it takes the memory."""
    given = (*args, *kwargs.values())
    if name in _PADDING or name in ("indent", "batch", "slice"):
        lines = subject.count("\n") + 1 if name == "indent" and isinstance(subject, str) else 1
        for width in given:
            if isinstance(width, int):
                _limit(width)
                _limit(width * lines, _MAX_TEXT)
    elif name == "format" and _WIDE_FIELD.search(str(subject)):
        raise _TooBig
    elif name == "replace" and len(args) > 1 and isinstance(subject, str):
        _limit(subject.count(str(args[0])) * len(str(args[1])), _MAX_TEXT)


def _guarded(name: str, operation: Callable[..., Any]) -> Callable[..., Any]:
    at = int(hasattr(operation, "jinja_pass_arg"))

    @wraps(operation)
    def checked(*args: Any, **kwargs: Any) -> Any:
        _guard(name, args[at], args[at + 1 :], kwargs)
        return operation(*args, **kwargs)

    return checked


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "%"})

    def getattr(self, obj: Any, attribute: str) -> Any:
        # A field called `items` is that field, and when it is absent it is missing.
        if type(obj) is dict and attribute in obj:
            return obj[attribute]
        if isinstance(obj, Mapping):
            return self.getitem(obj, attribute)
        return self._unless_a_method(obj, attribute, super().getattr(obj, attribute))

    def getitem(self, obj: Any, argument: Any) -> Any:
        if not isinstance(obj, Mapping):
            return self._unless_a_method(obj, argument, super().getitem(obj, argument))
        return obj[argument] if argument in obj else self.undefined(obj=obj, name=argument)

    def _unless_a_method(self, obj: Any, name: Any, value: Any) -> Any:
        """`output.title` of plain text is missing, although `output.title()` can be called."""
        if not (isinstance(name, str) and callable(value) and isroutine(value)):
            return value
        return self.undefined(
            obj=obj, name=name, exc=_NotCalled if isinstance(obj, date) else _Missing
        )

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        if formatter := super().wrap_str_format(value):
            _guard("format", value.__self__, (), {})
        return formatter

    def call(self, context: Context, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(obj, Undefined):
            owner, name = obj._undefined_obj, str(obj._undefined_name)
            if isinstance(owner, Mapping):
                obj = getattr(owner, name) if name in _DICT_METHODS else obj
            elif owner is not missing:
                obj = super().getattr(owner, name)
        if isinstance(obj, Undefined):
            obj._fail_with_undefined_error()
        if not callable(obj):
            raise _NotAMethod
        if isinstance(subject := getattr(obj, "__self__", None), str | int):
            _guard(obj.__name__, subject, args, kwargs)
        return super().call(context, obj, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%":
            _guard("format", left if isinstance(left, str) else "", (), {})
        elif isinstance(left, int) and isinstance(right, int):
            _limit(left.bit_length() * (right if operator == "**" else 1), 10_000)
        elif operator == "*":
            for repeated, times in (left, right), (right, left):
                if isinstance(repeated, str | list | tuple) and isinstance(times, int):
                    _limit(len(str(repeated)) * times)
        return super().call_binop(context, operator, left, right)


def _verdict(value: Any) -> bool:
    """A filter's lazy result would be true even when it selects nothing."""
    return bool(_in_text(value))


def _as_data(value: Any) -> Any:
    """An expression's value as JSON data."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, str):
        return str(value)  # Jinja's own kind of text would escape whatever is added to it.
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Undefined):
        return str(value)  # Raises for a missing field. An `if` without `else` gives no text.
    if callable(value):
        raise _Missing(getattr(value, "__name__", ""))
    if isinstance(value, Mapping):
        return {str(name): _as_data(part) for name, part in value.items()}
    if isinstance(value, Iterable):
        return [_as_data(part) for part in value]
    return value.isoformat() if isinstance(value, date) else str(value)


@pass_eval_context
def _to_json(context: nodes.EvalContext, value: Any, indent: int | None = None) -> str:
    """Plain text, except in an `autoescape` block, which would escape that."""
    text = htmlsafe_json_dumps(value, indent=indent, sort_keys=True, default=_as_data)
    return text if context.autoescape else str(text)


def _in_text(value: Any) -> Any:
    """Python would write a function, or a filter's lazy result, as its address in memory."""
    if callable(value):
        return _as_data(value)  # Says which field is missing.
    return list(value) if isinstance(value, Iterator) else value


_JINJA = _Sandbox(undefined=_Undefined, keep_trailing_newline=True, finalize=_in_text)
del _JINJA.globals["lipsum"]
_JINJA.filters.update(verdict=_verdict, tojson=_to_json)
_JINJA.tests.update(silent=is_silent, asleep=is_asleep)
for _name in "center", "indent", "batch", "slice", "format", "replace":
    _JINJA.filters[_name] = _guarded(_name, _JINJA.filters[_name])
_JINJA.globals["timedelta"] = timedelta


class _Encoded(str):
    __slots__ = ()


def _in_path(value: Any) -> str:
    if isinstance(value, datetime):
        return value.isoformat()
    return "" if value is None else str(_in_text(value))


def _in_url(value: Any) -> str:
    return value if isinstance(value, _Encoded) else _Encoded(quote(_in_path(value), safe=""))


_FOR = {
    "text": _JINJA,
    "path": _JINJA.overlay(finalize=_in_path),
    "url": _JINJA.overlay(finalize=_in_url),
}
_FOR["url"].filters = _JINJA.filters | {"urlencode": _in_url}


@frozen
class Compiled:
    source: str
    template: Template
    variables: frozenset[str]
    inputs: frozenset[str]
    """Those that it names."""
    all_inputs: bool
    """It uses `inputs` as a whole, as a loop does."""
    expression: Template | None
    """If the source is one `{{ expression }}`: a template that sets `value` to it."""

    def render(self, context: Mapping[str, Any]) -> str:
        size, pieces = 0, []
        try:
            for piece in self.template.root_render_func(_context(self.template, context)):
                _limit(size := size + len(piece), _MAX_TEXT)
                pieces.append(piece)
        except Exception as error:
            raise _explained(error, self.source) from None
        return "".join(pieces)

    def value(self, context: Mapping[str, Any]) -> Any:
        """A lone expression keeps its type, as JSON data. Anything else is text."""
        if self.expression is None:
            return self.render(context)
        try:
            list(self.expression.root_render_func(filled := _context(self.expression, context)))
            return _as_data(filled.vars["value"])
        except Exception as error:
            raise _explained(error, self.source) from None


def _context(template: Template, values: Mapping[str, Any]) -> Context:
    """As `Template.new_context` makes it, which takes longer than rendering a short prompt."""
    steps = 0

    def counted_range(*args: int) -> range:
        nonlocal steps
        steps += len(numbers := range(*args))
        _limit(steps, _MAX_STEPS)
        return numbers

    names = {**_JINJA.globals, **values, "range": counted_range}
    return Context(template.environment, names, None, template.blocks)


@lru_cache(maxsize=4096)
def compiled(source: str, place: Literal["text", "path", "url"] = "text") -> Compiled:
    """Raises Failed. In a path or a URL, a time is in ISO 8601 and a missing one is empty."""
    try:
        tree = _JINJA.parse(source)
        named = [name for node in tree.find_all(nodes.Expr) if (name := _input_named(node))]
        listed = [
            call.node.attr
            for call in tree.find_all(nodes.Call)
            if isinstance(call.node, nodes.Getattr) and _input_named(call.node) in _DICT_METHODS
        ]
        for method in listed:
            named.remove(method)
        uses = sum(node.name == "inputs" for node in tree.find_all(nodes.Name))
        variables = frozenset(meta.find_undeclared_variables(tree))
        template = _FOR[place].from_string(tree)
        lone = _lone_expression(source)
    except Exception as error:
        raise _explained(error, source) from None
    return Compiled(source, template, variables, frozenset(named), uses > len(named), lone)


def _lone_expression(source: str) -> Template | None:
    source = source.strip()
    match _JINJA.parse(source).body if source.startswith("{{") else None:
        case [nodes.Output(nodes=[expression])]:
            assignment = nodes.Assign(nodes.Name("value", "store"), expression, lineno=1)
            return _JINJA.from_string(nodes.Template([assignment], lineno=1))
    return None


def _input_named(node: nodes.Node) -> str | None:
    match node:
        case (
            nodes.Getattr(node=nodes.Name(name="inputs"), attr=name)
            | nodes.Getitem(node=nodes.Name(name="inputs"), arg=nodes.Const(value=name))
            | nodes.Call(
                node=nodes.Getattr(node=nodes.Name(name="inputs"), attr="get"),
                args=[nodes.Const(value=name), *_],
            )
        ):
            return str(name)
    return None


def _explained(error: Exception, source: str) -> Failed:
    """Say what went wrong in the template's own words: Python's messages may quote data."""
    match error:
        case TemplateSyntaxError():
            return Failed(f"template syntax, line {error.lineno}: {error.message}")
        case _Missing():
            name = str(error)
            what = f"`{name}`" if name.isidentifier() and name in source else "a value"
            return Failed(f"the template uses {what}, which is missing")
        case _NotCalled():
            return Failed(f"the template uses `{error}` of a time; write `{error}()`")
        case _NotAMethod():
            how = "if a field hides `items()` or `get()`, write `| items` or `[NAME]`"
            return Failed(f"the template puts `()` after a value that is not a method; {how}")
        case _TooBig() | MemoryError():
            return Failed("the template would make too much text, or loop too often")
        case SecurityError():
            return Failed("the template does something that its sandbox forbids")
    return Failed(f"the template failed with {type(error).__name__}")
