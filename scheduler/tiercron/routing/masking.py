"""Replace what the privacy scan finds with placeholders, for `sensitive: redact`.

The scan needs only the start of a secret to know it. Here its end is found too. A text is changed
only if the result passes the scan; otherwise it stays as it is, and so stays sensitive.
"""

import re
from array import array
from base64 import b64decode
from bisect import bisect_right
from collections.abc import Iterator

from tiercron.routing import credentials, numbers
from tiercron.routing.privacy import MARKING, Match, find, own_matches, plain, rule_matches

_PASSES = 3
"""A match may take the character that the next one needs before it."""
_DISGUISED = re.compile(
    rb"""\\+(?:u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[nrt"'/])?(?:(?<=001[bB])\[[0-9;]{0,32}[mK])?"""
    rb"|\x1b\[[0-9;]{0,32}[mK]|\xc2[\xa0\xad]|[\xe2\xe3][\x80\x81\x88].|\xef[\xbb\xbc]."
)
_DIGITS = re.compile(rb"\d(?:.*\d)?", re.DOTALL)
_BEFORE_A_KEY = re.compile(rb"_|%[0-9A-Fa-f]{2}|")
_REST_OF_A_TOKEN = re.compile(rb"(?:\.*[\w+/=~%-])*")
_KEY_END = re.compile(rb"END [A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)? ?-*|Private-MAC: *\w+")
_BASE64 = re.compile(rb"[A-Za-z0-9+/]+(?:\s+[A-Za-z0-9+/]{20,})*(?:\s+[A-Za-z0-9+/]*=)?=*")
_OPENING = re.compile(rb"""[bu]?(["'`])""")
_LINE = re.compile(rb"[^\r\n]*")
_WORD = re.compile(rb"""(?:(?!["'][,}\]]|</)\S)*""")
_JSON_VALUE = re.compile(rb"[^\s,}\]]*")
_STARTS_A_LINE = re.compile(rb"(?:^|[\r\n])[ \t*-]*(?:export )?[\w.-]*\Z")
_SECRET_NAME = re.compile("pass|pwd|secret|token|key", re.IGNORECASE)
_NUMBERS = (numbers.CARD, numbers.GROUPED_CARD, f"{numbers.SSN}|{numbers.LABELLED_SSN}")

_Span = tuple[int, int]


class _View:
    """A text as the scan sees it, and the way back to the places in the text as it was given."""

    def __init__(self, text: str) -> None:
        self.raw = text.encode(errors="surrogatepass")
        self._here, self._there = array("q", [0]), array("q", [0])
        self.data = _DISGUISED.sub(self._undo, self.raw)

    def _undo(self, found: re.Match[bytes]) -> bytes:
        usual = plain(found[0].decode()).encode(errors="replace")
        if len(usual) != len(found[0]):
            self._here.append(self._here[-1] + found.start() - self._there[-1] + len(usual))
            self._there.append(found.end())
        return usual

    def place(self, at: int) -> int:
        index = bisect_right(self._here, at) - 1
        return self._there[index] + at - self._here[index]

    def width(self, at: int) -> int:
        return self.place(at + 1) - self.place(at)


def mask(text: str, patterns: tuple[str, ...] = ()) -> tuple[str, int]:
    """The text with placeholders, and how many there are."""
    masked, count = text, 0
    for _ in range(_PASSES):
        if not find(masked, patterns):
            return masked, count
        view = _View(masked)
        if not (spans := _spans(view, patterns)):
            return text, 0
        parts, done = [], 0
        for start, end, kind in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= done:
                parts += [view.raw[done:start], _placeholder(kind).encode()]
                count += 1
            done = max(done, end)
        masked = b"".join([*parts, view.raw[done:]]).decode(errors="surrogatepass")
    return (text, 0) if find(masked, patterns) else (masked, count)


def is_passphrase(name: str, text: str) -> bool:
    """Whether a field is a secret of several words, which the scan tells from prose by quotes."""
    return " " in text and bool(_SECRET_NAME.search(name) and find(f'{name}: "{text[:200]}"'))


def mask_field(name: str, text: str, patterns: tuple[str, ...] = ()) -> tuple[str, int]:
    """Like `mask`. A value that is secret by its field's name is replaced whole."""
    label = f"{name}: "
    whole = f'{label}"{text}"' if is_passphrase(name, text) else label + text
    if name and find(whole, patterns):
        view = _View(whole)
        for match in _matches(view.data, patterns):
            start, end = view.place(match.start), view.place(match.end)
            if start < len(label.encode(errors="surrogatepass")) - 2 < end - 2:
                return (text, 0) if match.kind == MARKING else (_placeholder(match.kind), 1)
    return mask(text, patterns)


def _matches(data: bytes, patterns: tuple[str, ...]) -> Iterator[Match]:
    yield from own_matches(data, patterns)
    yield from rule_matches(data)


def _placeholder(kind: str) -> str:
    if kind.startswith("a match"):
        return "[private text]"
    if kind.startswith("one of"):
        return "[secret]"
    return "[password]" if "password" in kind else f"[{kind.partition(' ')[2]}]"


def _spans(view: _View, patterns: tuple[str, ...]) -> list[tuple[int, int, str]] | None:
    """Places in the raw text. None if there is a marking, or a secret whose end is unknown."""
    spans = [(m.start, m.end, m.kind) for m in own_matches(view.raw, patterns)]
    last = Match("", "", 0, 0)
    for match in _matches(view.data, patterns):
        if match.pattern == last.pattern and last.start <= match.start and match.end <= last.end:
            continue  # To look for the same end again and again would take quadratic time.
        if match.kind == MARKING or not (span := _whole(view, match)):
            return None
        last = match._replace(end=span[1])
        spans.append((view.place(span[0]), view.place(span[1]), match.kind))
    return [(*_whole_characters(view.raw, start, end), kind) for start, end, kind in spans]


def _whole_characters(raw: bytes, start: int, end: int) -> _Span:
    while start < len(raw) and 0x80 <= raw[start] < 0xC0:
        start -= 1
    while end < len(raw) and 0x80 <= raw[end] < 0xC0:
        end += 1
    return start, end


def _end_of(pattern: re.Pattern[bytes], data: bytes, start: int) -> int:
    found = pattern.match(data, start)
    return found.end() if found else start


def _whole(view: _View, match: Match) -> _Span | None:
    """The secret that a match has found, without the name before it."""
    data, (_, pattern, start, end) = view.data, match
    if pattern in ("", numbers.IBAN):
        return (start, end) if start < end else None
    if pattern in _NUMBERS:
        digits = _DIGITS.search(data, start, end)
        return digits.span() if digits else None
    if pattern == credentials.PRIVATE_KEY:
        return _private_key(data, start, end)
    if pattern == credentials.KEY:
        return _end_of(_BEFORE_A_KEY, data, start), _end_of(_REST_OF_A_TOKEN, data, end)
    if pattern == credentials.BEARER:
        return end - len(data[start:end].split()[-1]), _end_of(_WORD, data, end)
    if pattern == credentials.URL_PASSWORD:
        return data.index(b":", start + 3) + 1, end - 2
    offset = credentials.value_start(pattern, data[start:end])
    return None if offset is None else _value(view, match, start + offset)


def _private_key(data: bytes, start: int, end: int) -> _Span | None:
    if data.startswith(b"AGE", start):
        return start, _end_of(_REST_OF_A_TOKEN, data, end)
    if data.startswith(b"LS0t", start):
        end = _end_of(_BASE64, data, start)
        letters = b"".join(data[start:end].split()).rstrip(b"=")
        return (start, end) if b"-END" in b64decode(letters[: len(letters) // 4 * 4]) else None
    last = _KEY_END.search(data, end)
    return (start - 5 * data.endswith(b"-----", 0, start), last.end()) if last else None


def _value(view: _View, match: Match, start: int) -> _Span | None:
    """A value ends at its closing quote, or with its line in a settings file, or with its word."""
    data = view.data
    if opening := _OPENING.match(data, start):
        at, width = opening.end(), view.width(opening.end() - 1)
        while (at := data.find(opening[1], at) + 1) > 0:
            escaped = view.width(at - 1) > width and view.raw[view.place(at - 1)] == ord("\\")
            if not escaped and at > opening.end() + 1 and not data[at : at + 1].isalnum():
                return opening.end(), at - 1
        return None
    name, before = data[match.start : start].rstrip(), data[max(0, match.start - 80) : match.start]
    if name.endswith(b'":'):
        rest = _JSON_VALUE
    elif name.endswith(b">") or (name[-1:] in b":=*" and _STARTS_A_LINE.search(before)):
        rest = _LINE
    else:
        rest = _WORD
    return start, _end_of(rest, data, start)
