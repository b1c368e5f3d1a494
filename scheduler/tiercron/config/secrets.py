"""Tell a home's secrets from its ordinary values, by name, by shape and by where they are used."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from tiercron.config.files import read_text
from tiercron.config.problems import ConfigError
from tiercron.config.secret_names import NameKind, kind_of
from tiercron.core.redaction import remember

_PATH = r"(?:~|\.\.?)?(?:/[\w.@ -]+){2,}/?|(?:~|\.\.?)/.*|/[a-z0-9._-]+/?"
_ORDINARY_VALUE = re.compile(
    rf"""(?x) {_PATH} | [\w.-]+(?:/[\w.-]+)+\.[a-z]{{2,8}}  # a path
    | (?:[\w.+-]+@)?(?:[a-z0-9-]+\.)+[a-z]{{2,10}}(?::\d+)?  # a host, a file or an e-mail address
    | [\d.]+\.\d+(?::\d+)? | \d{{4}}-\d\d-\d\d\S*  # an IP address, a version or a time
    | (?:i|ami|vol|snap|vpc|subnet|sg|eni)-[0-9a-f]{{8,17}} | arn:aws\S+  # a cloud resource
    | X(?:-[A-Z][A-Za-z]+)+ | Authorization  # a header's name"""
)
_WORD = re.compile(r"[A-Za-z]?[a-z]{1,11}")
_IDENTIFIER = re.compile(r"[A-Z]{1,12}(?:-\d{1,7})?|[a-z]+(?:_[a-z]+)?|[a-z]+(?:[:/.][a-z\d_-]+)+")
_PLACEHOLDER = re.compile(r"\$[A-Z_][A-Z\d_]*|\$[({].*|\{\{.*")
# What people do not write in a name: letters and digits in turn, odd capitals, a long number.
_GENERATED = re.compile(
    r"(?=[A-Za-z0-9]{8})[A-Za-z]*(?:\d+[A-Za-z]+){2}|(?:[a-z]{1,2}[A-Z]+){4}|[A-Za-z]{24}"
    r"|(?=[0-9a-f]*[a-f])[0-9a-f]{16}|[A-Za-z][-_]?\d{10}|(?:[a-z]{1,4}\d[a-z][a-z\d]*[-_]){2}"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-"
)
_LONG_RUN = re.compile(r"[A-Za-z\d]{16,}")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_SHORTEST_GENERATED = 10

_URL = re.compile(r"[A-Za-z][\w+.-]*://(?:([^/?#]*)@)?([^/?#]*)([^?#]*)[?#]?(.*)", re.DOTALL)
_URLS = re.compile(r"""\b[A-Za-z][\w+.-]{0,30}://(?:(?![,;]\w+://)[^\s"'])+""")
_PRIVATE_SEGMENT = re.compile(
    r"(?i)/(?:(?:private|secret|token|(?:api)?key)[-_=/]|(?:web)?hooks?/(?:\d+/)?|bot\d+:)([\w-]+)"
)
# `name=value`, `Name: value` and `--name value`. A lookahead lets one pair lie inside another.
_PAIR = re.compile(
    r"""(?x) (?<![\w.-]) (?= (?: ([\w.-]+)(?:\ ?=\ ?|:\ ) | --([\w-]+)\ +(?!-) )
    (?: "([^"]*)" | '([^']*)' | \{([^}]{0,256})\} | ([^\s;,&"']{1,512}) ) )"""
)
_CREDENTIAL = re.compile(
    r"""(?x) (?:^|[:=]\ ?)(?i:bearer|token|basic|bot|apikey)\ +([^\s"',;]+)(?:$|["',;])
    | (?:^|\s)[\w.-]+:(?!//)(\S+)@(?:tcp|unix)\( | ^\w+[:/](?!/)(\S+)@[\w.-]+(?::\d+)?(?:/\w*)?$
    | (?:^|\s)(?:-u|--user)[\ =]["']?[^\s:]+:([^\s"']+)"""
)
_LONGEST_WITH_PARTS = 16_384
_LONGEST_PARAMETER = 1024  # It may be a URL again, so this bounds the recursion.


def remember_value(
    name: str, value: str, source: str = "", *, by_shape: bool = True, kind: NameKind | None = None
) -> None:
    """Hide the secrets in a variable's, header's or URL's value, also as a URL would spell them.

    `source` is what a reason calls the value, if not `name`. `kind` overrides what the name says.
    Without `by_shape`, only a name says that something is a secret. That suits a URL written out
    in a job, where a long id names a document that may well mention it.
    """
    for secret in _secrets_in(kind_of(name) if kind is None else kind, value.strip(), by_shape):
        if not _PLACEHOLDER.fullmatch(secret):
            remember(secret, source or name)
            remember(quote(secret, safe="", errors="replace"), source or name)


def remember_urls(command: str, source: str) -> None:
    """Hide the secrets in the URLs that a command spells out."""
    for url in _URLS.findall(command[:_LONGEST_WITH_PARTS]):
        remember_value("", url, source, by_shape=False)


def remember_key_file(path: Path) -> None:
    """Hide all that another program's key file holds, its refresh token included."""
    try:
        text = read_text(path.parent, path.name).strip()
    except ConfigError:
        return  # The first call that needs the key says why.
    try:
        found = list(_in_json(NameKind.SECRET, json.loads(text), True))
    except (ValueError, RecursionError):
        found = text.split()[:1]
    for secret in found:
        remember(secret, f"the key file {path.name}", temporary=True)


def _secrets_in(kind: NameKind, value: str, by_shape: bool) -> Iterator[str]:
    if value.startswith(("{", "[")) and kind is not NameKind.PASSWORD:
        with suppress(ValueError, RecursionError):
            yield from _in_json(kind, json.loads(value), by_shape)
            return
    if url := _URL.fullmatch(value):
        yield from _in_url(url, by_shape)
    else:
        yield from _whole(kind, value, by_shape)
    yield from _parts(value[:_LONGEST_WITH_PARTS], kind, by_shape)


def _in_json(kind: NameKind, value: object, by_shape: bool) -> Iterator[str]:
    if isinstance(value, str):
        yield from _secrets_in(kind, value.strip(), by_shape)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _in_json(kind_of(key), item, by_shape)
    elif isinstance(value, list):
        for item in value:
            yield from _in_json(kind, item, by_shape)


def _whole(kind: NameKind, value: str, by_shape: bool) -> Iterator[str]:
    """The value itself if it is a secret, and each secret of a list."""
    if kind is NameKind.PASSWORD:
        if not re.fullmatch(_PATH, value):
            yield value
    elif kind is NameKind.ORDINARY or _is_ordinary(value):
        return
    elif kind is NameKind.SECRET or (kind is NameKind.KEY and not _IDENTIFIER.fullmatch(value)):
        # As in `first,second` and `user:password`.
        listed = re.split(r", ?|^[\w.@-]+:", value)
        yield from (p for p in (value, *listed) if not _WORD.fullmatch(p) and not _is_ordinary(p))
        yield from filter(_is_generated, re.split(r"[\s;:=,]+", value))
    elif by_shape or kind > NameKind.NEUTRAL:
        # `_parts` judges a pair by its own name.
        pieces = (p for p in re.split(r"[\s;,]+", value) if not re.match(r"[\w.-]+=[^=]", p))
        for piece in filter(_is_generated, pieces):
            yield from (piece, *filter(_is_generated, piece.split(":")))


def _parts(value: str, kind: NameKind, by_shape: bool) -> Iterator[str]:
    """Secrets inside a connection string, a header line, a list of options or the like."""
    by_shape = kind > NameKind.NEUTRAL or (by_shape and kind is not NameKind.ORDINARY)
    for found in _CREDENTIAL.finditer(value):
        if not _WORD.fullmatch(found[1] or ""):  # As in "Basic monitoring".
            yield "".join(found.groups(""))
    if not (url := _URL.fullmatch(value)) or re.search(r"[\s,;]", value):
        for each in _URLS.findall(value):
            if url := _URL.fullmatch(each):
                yield from _in_url(url, by_shape)
        for name, option, *spellings in _PAIR.findall(value):
            if "://" not in (text := "".join(spellings)):
                yield from _whole(kind_of(name or option), text, by_shape)


def _in_url(url: re.Match[str], by_shape: bool) -> Iterator[str]:
    login, host, path, query = (part or "" for part in url.groups())
    user, _, password = login.partition(":")
    yield from (password, unquote(password))
    for pair in query.split("&"):
        name, _, value = pair.partition("=")
        yield from _secrets_in(kind_of(name), unquote(value)[:_LONGEST_PARAMETER], by_shape)
    yield from filter(_is_generated, _PRIVATE_SEGMENT.findall(path))
    # Apprise puts tokens where a host or a user would stand.
    pieces = [user, *((host, *host.split(":"), *path.split("/")) if by_shape else ())]
    for piece in map(unquote, pieces):
        stem = re.sub(r"\.[a-z]{2,4}$", "", piece)
        if _is_generated(stem) and not ("." in host and piece in host):
            yield stem


def _is_ordinary(text: str) -> bool:
    # Base64 may start with a slash, and then looks like a path.
    base64 = re.fullmatch(r"[A-Za-z\d/]{40,}", text) and re.search(r"[a-z]\d*[A-Z]", text)
    return not base64 and bool(_ORDINARY_VALUE.fullmatch(text))


def _is_generated(text: str) -> bool:
    if len(text) < _SHORTEST_GENERATED or _is_ordinary(text):
        return False
    # A name such as `Web2PrintService` is made of longer pieces than random text is.
    choppy = (len(run) < 3 * len(_PIECE.findall(run)) for run in _LONG_RUN.findall(text[:512]))
    return bool(_GENERATED.search(text[:512])) or any(choppy)
