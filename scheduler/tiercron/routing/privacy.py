"""Find sensitive text. Every pattern runs in RE2, so the time is linear on any input."""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

import re2

from tiercron.core.frozen import frozen
from tiercron.core.redaction import describe, known_secrets
from tiercron.routing import credentials, numbers


@frozen
class Finding:
    """What was found and where; never the text itself."""

    kind: str
    line: int

    def __str__(self) -> str:
        return f"{self.kind} on line {self.line}"


@frozen
class _Rule:
    kind: str
    pattern: str
    confirm: Callable[[bytes], bool] = bool


_LEVEL = r"(?:confidential|(?:highly )?restricted|(?:top )?secret)"
_LABEL = r"(?:classification|sensitivity|confidentiality)(?: level| label)?"
_TRIM = r"[ \t#*=_-]*"
_MARKINGS = (
    r"(?i:\b(?:highly|strictly)[\s_-]{1,4}confidential\b)",
    r"(?i:\b(?:privileged|proprietary|private) (?:and|&) confidential\b)",
    r"(?i:\bconfidential (?:and|&) (?:privileged|proprietary)\b|attorney.client privileged)",
    rf"""(?i:{_LABEL}["'*]*[ \t]*[:=-][ \t"'*]*{_LEVEL}\b)""",
    r"\b(?:Company Confidential|COMPANY CONFIDENTIAL|TOP SECRET|NOFORN|OFFICIAL-SENSITIVE)\b",
    r"\b(?:FOR OFFICIAL USE ONLY|For Official Use Only)\b",
    r"""(?i:\btlp["']?[ \t]*[:=_-][ \t"']*(?:red|amber)\b)""",
    r"(?i:\bconfidential[ .,:;-]+(?:do not|not for|(?:for )?internal use))",
    # A stamp: alone on its line, in brackets, or heading one.
    rf'(?m:(?:^|[\r"]){_TRIM}(?:CONFIDENTIAL|RESTRICTED|INTERNAL USE ONLY){_TRIM}(?:\r|$))',
    rf"(?m:^{_TRIM}(?:Confidential|Internal Use Only){_TRIM}\r?$)",
    r"(?m:(?:^|\r|Subject: )[ \t#*]*(?:CONFIDENTIAL\b|Confidential\**:))",
    r"(?i:\[confidential\]|internal use only[ .,:;-]+do not (?:distribute|share|forward))",
)

MARKING = "a confidentiality marking"
_RULES = (
    _Rule("a private key", credentials.PRIVATE_KEY),
    _Rule("an API key", credentials.KEY, credentials.is_key),
    _Rule("a bearer token", credentials.BEARER, credentials.is_bearer),
    _Rule("a URL with a password", credentials.URL_PASSWORD, credentials.is_url_password),
    _Rule("a password", credentials.PASSWORD, credentials.is_password),
    _Rule("a password", credentials.COMMAND_LINE),
    _Rule("a secret", credentials.SECRET, credentials.is_secret),
    _Rule("a secret", credentials.VAGUE_SECRET, credentials.is_vague_secret),
    _Rule("a password or secret", credentials.VARIABLE, credentials.is_variable),
    _Rule("a password or secret", credentials.LED_IN, credentials.is_led_in),
    _Rule("a Social Security number", f"{numbers.SSN}|{numbers.LABELLED_SSN}"),
    _Rule("a card number", numbers.CARD, numbers.is_card),
    _Rule("a card number", numbers.GROUPED_CARD, numbers.is_grouped_card),
    _Rule("an IBAN", numbers.IBAN, numbers.is_iban),
    _Rule(MARKING, "|".join(_MARKINGS)),
)

_INLINE = 8192
_LONGEST = 512  # This much of a match is enough to judge it, and bounds Python's share of the work.
_MOST_CLEARED = 4096
_PIECE = 65_536  # Python holds the GIL for a whole string operation; RE2 lets go of it.

# An escaped line break becomes a carriage return: a break, but no new line of the text as given.
_ESCAPES = (("\\n", "\r"), ("\\r", "\r"), ("\\t", "\t"), ('\\"', '"'), ("\\'", "'"), ("\\/", "/"))
_TYPOGRAPHY = {
    " ": "\u00a0\u2007\u2009\u202f\u3000",
    "-": "\u2010\u2011\u2012\u2013\u2014\u2212",
    '"': "\u201c\u201d",
    "'": "\u2018\u2019",
    ":": "\uff1a",
    "": "\u00ad\u200b\u2060\ufeff",
}
_SEARCHED_PLAINLY = 20_000
_TWO_WORDS = re.compile(rb"[\w\x80-\xff][^\w\x80-\xff]++[\w\x80-\xff]")
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,32}[mK]")


class Match(NamedTuple):
    kind: str
    pattern: str
    """The built-in rule's; empty for the home's secrets and the user's patterns."""
    start: int
    end: int


def find(text: str, patterns: tuple[str, ...] = ()) -> Finding | None:
    """Something sensitive in `text`, by the built-in rules, the home's keys or `patterns`."""
    data = _encode(text, plain)
    if patterns or known_secrets():
        # A key or a pattern may itself hold a backslash or a dash that `plain` rewrites.
        for view in (data,) if _is_plain(text) else (data, _encode(text, str)):
            for match in own_matches(view, patterns):
                return Finding(match.kind, _line(view, match.start))
    for match in rule_matches(data):
        return Finding(match.kind, _line(data, match.start) + data.startswith(b"\n", match.start))
    return None


def own_matches(data: bytes, patterns: tuple[str, ...]) -> Iterator[Match]:
    """Of the home's secrets and the user's patterns."""
    secrets = known_secrets()
    # A call of RE2 costs as much as a plain search through some kilobytes.
    if len(data) * len(secrets) < _SEARCHED_PLAINLY and not any(
        map(data.__contains__, _spellings(secrets))
    ):
        secrets = ()
    for kind, pattern in _own_rules(secrets, patterns):
        for match in pattern.finditer(data):
            named = kind or describe(_spellings(secrets).get(match.group(), ""))
            yield Match(named, "", *match.span())


def rule_matches(data: bytes) -> Iterator[Match]:
    """Of the built-in rules, in text that has been made `plain`."""
    for rule in _candidate_rules(data):
        cleared: set[bytes] = set()  # Logs repeat themselves.
        for match in _compiled(rule.pattern).finditer(data):
            start, end = match.span()
            found = data[start : min(end, start + _LONGEST)]
            if found in cleared:
                continue
            if rule.confirm(found):
                yield Match(rule.kind, rule.pattern, start, end)
            elif len(cleared) < _MOST_CLEARED:
                cleared.add(found)


def find_marking(text: str, patterns: tuple[str, ...] = (), *, alone: bool = False) -> str | None:
    """The kind of marking in a text that is never sent, so that a secret in it does not matter.

    With `alone`, the text may have only one word more, as "CONFIDENTIAL - do not share" has.
    """
    data = _encode(text, plain)
    views = (data,) if _is_plain(text) else (data, _encode(text, str))
    marking = (MARKING, _compiled("|".join(_MARKINGS)))
    for kind, pattern in *_own_rules((), patterns), marking:
        for view in views:
            if pattern.search(view) and not (alone and _TWO_WORDS.search(pattern.sub(b" ", view))):
                return kind
    return None


async def scan(text: str, patterns: tuple[str, ...] = ()) -> Finding | None:
    """`find`, without holding up the event loop."""
    if len(text) <= _INLINE:
        return find(text, patterns)
    from asyncio import to_thread  # Commands that only call `find` start sooner without it.

    return await to_thread(find, text, patterns)


def _is_plain(text: str) -> bool:
    return text.isascii() and "\\" not in text and "\x1b" not in text


def plain(text: str) -> str:
    """Undo what hides a secret from a pattern: JSON escapes, typography and colours."""
    if "\\" in text:
        text = text.replace("\\\\", "\\").replace("\\\\", "\\")  # JSON inside JSON
        if "\\u" in text:
            text = text.encode("raw_unicode_escape").decode("raw_unicode_escape", "ignore")
        for escape, character in _ESCAPES:
            text = text.replace(escape, character)
    if not text.isascii():
        for usual, fancy in _TYPOGRAPHY.items():
            for character in fancy:
                text = text.replace(character, usual)
    return _COLOUR.sub("", text) if "\x1b" in text else text


def _encode(text: str, prepare: Callable[[str], str]) -> bytes:
    if len(text) <= _PIECE:
        return prepare(text).encode(errors="replace")
    return b"".join([prepare(piece).encode(errors="replace") for piece in _pieces(text)])


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + _PIECE
        # Cut before an escape, never through one.
        if (escape := max(text.rfind(lead, end - 40, end) for lead in "\\\x1b")) >= 0:
            end = escape - 8 + len(text[escape - 8 : escape].rstrip("\\"))
        yield text[start:end]
        start = end


def _line(data: bytes, at: int) -> int:
    starts = range(0, at, _PIECE)
    return 1 + sum(data.count(b"\n", start, min(start + _PIECE, at)) for start in starts)


def _options(*, unicode: bool) -> Any:
    options = re2.Options()
    options.never_capture = True
    options.log_errors = False
    options.max_mem = 32 << 20
    if not unicode:
        options.encoding = re2.Options.Encoding.LATIN1
    return options


@cache
def _compiled(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _options(unicode=False))


@cache
def _rule_set() -> Any:
    rule_set = re2.Set.SearchSet(_options(unicode=False))
    for pattern in *(rule.pattern for rule in _RULES), r"\z":
        rule_set.Add(pattern.encode())
    rule_set.Compile()
    return rule_set


def _candidate_rules(data: bytes) -> list[_Rule]:
    """The rules whose pattern occurs, found in one pass."""
    hits = _rule_set().Match(data)
    # The last pattern always matches, so no hit at all means that RE2 gave up.
    return [_RULES[index] for index in sorted(hits)[:-1]] if hits else list(_RULES)


@lru_cache(maxsize=1)
def _spellings(secrets: tuple[str, ...]) -> dict[bytes, str]:
    forms = ((form, s) for s in secrets for form in (s, plain(json.dumps(s)[1:-1])) if form)
    return {form.encode(errors="replace"): secret for form, secret in forms}


@lru_cache(maxsize=64)
def _own_rules(secrets: tuple[str, ...], patterns: tuple[str, ...]) -> list[tuple[str, Any]]:
    """The rule for the secrets has no kind, since that depends on which of them it finds."""
    rules = [
        (f"a match of sensitivity pattern {number}", b"(?m)" + pattern.encode())
        for number, pattern in enumerate(patterns, 1)
    ]
    if secrets:
        rules.insert(0, ("", b"|".join(map(re2.escape, _spellings(secrets)))))
    return [(kind, re2.compile(pattern, _options(unicode=True))) for kind, pattern in rules]
