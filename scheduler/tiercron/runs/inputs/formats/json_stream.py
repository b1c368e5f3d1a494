"""JSON read one value at a time, so that a long list is never in memory as a whole."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any, TextIO

from tiercron.core.errors import Failed
from tiercron.runs.inputs.formats.quoting import quoted

MAX_DEPTH = 100
_CHUNK = 2**16
_NOT_SPACE = re.compile(r"[^ \t\n]")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"


class Cursor:
    """A place in JSON text. The standard decoder reads the values; this reads what is between."""

    def __init__(self, text: TextIO) -> None:
        self._text, self._buffer, self._at = text, "", 0
        self._line, self._counted = 1, 0
        self._decode = json.JSONDecoder(
            object_pairs_hook=self._object, parse_float=self._float, parse_constant=self._constant
        ).raw_decode

    @property
    def line(self) -> int:
        self._line += self._buffer.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while not (found := _NOT_SPACE.search(self._buffer, self._at)):
            self._at = len(self._buffer)
            if not self._fill():
                return ""
        self._at = found.start()
        return found[0]

    def value(self) -> Any:
        self.peek()
        value, end = self._decoded()
        source = self._buffer[self._at : end]
        if source.count("[") + source.count("{") > MAX_DEPTH and _is_too_deep(value):
            raise self._refusal(_TOO_DEEP)
        if _ESCAPED_SURROGATE.search(source):  # Half of an emoji cannot be stored or sent.
            value = json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
        self._at = end
        return value

    def members(self) -> Iterator[str]:
        """The names in an object or indexes in a list. The caller reads the value of each."""
        closing = "}" if self._take("{[") == "{" else "]"
        if self.peek() == closing:
            self._take(closing)
            return
        index = 0
        while True:
            if closing == "]":
                yield str(index)
            elif self.peek() != '"':
                raise self.invalid("expecting a name in double quotes")
            else:
                name = self.value()
                self._take(":")
                yield name
            if self._take("," + closing) == closing:
                return
            index += 1

    def invalid(self, cause: str) -> Failed:
        line = self.line
        if not self.peek():
            cause = "it ends too soon, and may have been cut off"
        return Failed(f"line {line} is not valid JSON: {cause}")

    def repeated(self, name: str) -> Failed:
        return self._refusal(f"has the field {quoted(name)} twice", quoted(name))

    def _decoded(self) -> tuple[Any, int]:
        while True:
            try:
                value, end = self._decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                if self._fill():
                    continue
                start, self._at = self.line, error.pos
                cause = re.sub(r"(?: starting)? at$", "", error.msg.lower())
                if self.line != start:
                    cause += f", in the value that starts on line {start}"
                raise self.invalid(cause) from None
            except RecursionError:
                raise self._refusal(_TOO_DEEP) from None
            except ValueError:
                raise self._refusal("has a number with too many digits") from None
            # A number near the end of the buffer may go on, as `1e+` does.
            if len(self._buffer) - end > 2 or not self._fill():
                return value, end

    def _fill(self) -> bool:
        """Doubles what is unread, so that a long value is decoded only a few times."""
        if more := self._text.read(max(_CHUNK, len(self._buffer) - self._at)):
            self._line = self.line
            self._buffer, self._at, self._counted = self._buffer[self._at :] + more, 0, 0
        return bool(more)

    def _take(self, allowed: str) -> str:
        if not (found := self.peek()) or found not in allowed:
            raise self.invalid(f"expecting {' or '.join(map(repr, allowed))}")
        self._at += 1
        return found

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        if len(fields) < len(pairs):
            for name, value in pairs:
                if fields[name] != value:
                    raise self.repeated(name)
        return fields

    def _float(self, digits: str) -> float:
        if math.isinf(number := float(digits)):
            raise self._refusal("has an infinite number")
        return number

    def _constant(self, name: str) -> float | None:
        """NaN is how Python and pandas write a missing number."""
        return None if name == "NaN" else self._float(name)

    def _refusal(self, fault: str, *quotes: str) -> Failed:
        return Failed(f"the JSON value that starts on line {self.line} {fault}", quotes=quotes)


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        inside = (v.values() if isinstance(v, dict) else v for v in level)
        level = [v for members in inside for v in members if isinstance(v, dict | list)]
    return bool(level)
