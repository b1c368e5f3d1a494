"""Token counts without a tokenizer."""

import re
from functools import lru_cache
from typing import assert_never

from tiercron.core.messages import (
    Image,
    JsonFormat,
    Part,
    Reasoning,
    Request,
    Tool,
    ToolCall,
    ToolResult,
)

_PROSE = b"abcdefghijklmnopqrstuvwxyz "
_PER_IMAGE = 5000
_PER_REQUEST = 32
_PER_TOOL_PART = 48
"""For the id and the markup that a provider puts around a call or a result."""
_FOR_TOOLS = 800
"""For the instructions that a provider adds to a request with tools."""

_ASCII_PIECE = re.compile(r"[A-Z]*[a-z]+|[A-Z]+|[0-9]{1,3}|[!-/:-@\[-`{-~]++(?![A-Za-z])|[\"{]\W")
"""What tokenizers do not join to a neighbour: a word, three digits, a run of punctuation."""
_UNSPACED = (
    (re.compile(r"[\u3400-\u9fff]+"), 0.4),  # Chinese characters
    (re.compile(r"[\uac00-\ud7af]+"), 0.4),  # Korean
    (re.compile(r"[\u3040-\u30ff]+"), 0.25),  # Japanese kana
    (re.compile(r"[\u0e00-\u109f\u1780-\u17ff]+"), 0.18),  # Thai, Lao, Tibetan, Burmese, Khmer
)
"""Scripts in which words cannot be counted, with the fewest tokens that a character takes."""
_OTHER_WORD = re.compile(r"(?<![A-Za-z])[A-Za-z]*+[\u00c0-\u1fff][A-Za-z\u00c0-\u1fff]*")


def _split(text: str) -> tuple[int, int]:
    data = text.encode(errors="replace")
    dense = len(data.translate(None, _PROSE))
    return len(data) - dense, dense


def likely_tokens(text: str) -> int:
    """A fair guess. Digits, capitals, punctuation and other scripts pack worse than prose."""
    prose, dense = _split(text)
    return round(prose * 0.22 + dense * 0.7) + 1


def token_range(text: str) -> tuple[int, int]:
    """The fewest tokens that a tokenizer is likely to make of the text, and a usual number."""
    other = 0.0
    if not text.isascii():
        for script, weight in _UNSPACED:
            other += weight * sum(map(len, script.findall(text)))
            text = script.sub(" ", text)
        text, words = _OTHER_WORD.subn(" ", text)
        other += words
    pieces = _ASCII_PIECE.subn("", text)[1]
    # Tokenizers differ far more on other scripts than they do on English, code and data.
    return round(pieces * 0.9 + other), round(pieces * 1.15 + other * 2)


def most_tokens(request: Request) -> int:
    """A count that the request's input is very unlikely to exceed, for reserving money."""
    texts = [*request.texts(), repr(request.params), _stated(request.json)]
    text_tokens = sum(prose // 2 + dense for prose, dense in map(_split, texts))
    beyond = sum(_beyond_text(part) for message in request.messages for part in message.parts)
    tools = _most_for_tools(request.tools) if request.tools else 0
    return text_tokens + beyond + tools + _PER_REQUEST


@lru_cache(64)
def _stated(wanted: JsonFormat | None) -> str:
    return repr(wanted or "")


@lru_cache(64)
def _most_for_tools(tools: tuple[Tool, ...]) -> int:
    prose, dense = _split(repr(tools))
    return prose // 2 + dense + _FOR_TOOLS


def _beyond_text(part: Part) -> int:
    match part:
        case str():
            return 0
        case Image():
            return _PER_IMAGE
        case ToolCall():
            return _PER_TOOL_PART
        case ToolResult():
            return _PER_TOOL_PART + sum(map(_beyond_text, part.content))
        case Reasoning():
            # Encrypted thinking is billed as the tokens that it hides, at several characters each.
            return max(len(part.opaque) - len(part.text), 0) // 2
        case _:
            assert_never(part)
