"""Keep secrets and terminal escapes out of what people read."""

import re
import threading

REDACTED = "[redacted]"
_SHORTEST = 8  # Shorter values, such as a local server's "none", are ordinary words too.
_PLACEHOLDERS = {"changeme", "lm-studio", "not-needed", "password", "placeholder", "postgres"}
_MOST_TEMPORARY = 512
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

_lock = threading.Lock()
# Each secret, and the variable or setting that it came from.
_lasting: dict[str, str] = {}
_temporary: dict[str, str] = {}
_secrets: tuple[str, ...] | None = ()
"""Longest first; None when it must be sorted again."""


def remember(secret: str, source: str = "", *, temporary: bool = False) -> None:
    """Hide `secret` from now on. Whoever reads a key or a target's URL calls this.

    `source` names the variable or setting that holds it, for the reason of a sensitive run.
    Of `temporary` ones, tokens that are replaced all the time, only the latest read are kept.
    """
    global _secrets
    if len(secret) < _SHORTEST or secret in _PLACEHOLDERS or secret in _lasting:
        return
    with _lock:
        known = secret in _temporary
        source = _temporary.pop(secret, "") or source
        (_temporary if temporary else _lasting)[secret] = source
        if len(_temporary) > _MOST_TEMPORARY:
            del _temporary[next(iter(_temporary))]
        if not known:
            _secrets = None


def known_secrets() -> tuple[str, ...]:
    global _secrets
    if (known := _secrets) is not None:
        return known
    with _lock:
        if _secrets is None:
            _secrets = tuple(sorted((*_lasting, *_temporary), key=len, reverse=True))
        return _secrets


def describe(secret: str) -> str:
    """What a reason calls a known secret, so that a false alarm can be traced."""
    source = _lasting.get(secret) or _temporary.get(secret)
    return "one of this home's secrets" + (f" ({redact(source)})" if source else "")


def describe_first(text: str) -> str | None:
    """`describe` for a secret that the text holds, if there is one."""
    return next((describe(secret) for secret in known_secrets() if secret in text), None)


def redact(text: str) -> str:
    for secret in known_secrets():
        if secret in text:
            text = text.replace(secret, REDACTED)
    return text


def printable(text: str) -> str:
    """Redact, and spell out control characters so that a terminal or a page shows them."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], redact(text).replace("\r\n", "\n"))
