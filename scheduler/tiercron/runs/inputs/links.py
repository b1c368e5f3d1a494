"""Cut other people's tokens out of fetched links, so that a public page stays public."""

import re

from tiercron.core.redaction import known_secrets
from tiercron.routing.privacy import find

_CUT = "REDACTED"
_CHARACTER = r"""[^\s"'`<>|\\,()\[\]{}]"""
# In JSON a link may have escapes. A comma ends it, as in CSV, unless more of a link follows.
_LINK = re.compile(
    rf"""https?:\\?/\\?/(?>(?:{_CHARACTER}++|\\/|\\u00(?:26|3d)|,(?=[\w,.=-]{{0,100}}[\\/&?])
    |\({_CHARACTER}*+\)|\[{_CHARACTER}*+\])+)""",
    re.IGNORECASE | re.VERBOSE,
)
_LOGIN = re.compile(r"(?<=/)[^/?#:]*:[^/?#]*@")
_SEPARATOR = re.compile(r"(\\?/|[?#]|&amp;|&#0?38;|\\u0026|[&;])")
_FIELD_SEPARATOR = re.compile(r"([?#]|&amp;|&#0?38;|\\u0026|[&;])")
_HOST = 4  # Its place among the pieces of a link: scheme, slash, nothing, slash, host.


def without_tokens(text: str) -> str:
    """Blocking. Only what the privacy scan would flag is cut, and only inside a link."""
    if not _LINK.search(text) or not find(text):
        return text
    return _LINK.sub(lambda link: _clean(link[0]), text)


def _clean(found: str) -> str:
    link = found.rstrip(".:;!")  # The end of a sentence.
    # A page that holds one of this home's secrets is no stranger's: the scan must see it.
    if not find(link) or any(secret in link for secret in known_secrets()):
        return found
    address, *fields = _FIELD_SEPARATOR.split(_LOGIN.sub("", link, 1))
    for index in range(1, len(fields), 2):
        if find(f"?{fields[index]}"):
            name, equals, _ = fields[index].partition("=")
            fields[index] = f"{name}={_CUT}" if equals and not find(name) else _CUT
    path = _SEPARATOR.split(address)
    for index in range(_HOST + 2, len(path), 2):
        if find(path[index]):
            path[index] = _CUT
    if find("".join(path)):  # Such as a webhook, whose last part is a secret only at that host.
        path[-1] = _CUT
    cleaned = "".join(path + fields)
    if find(cleaned):
        cleaned = "".join(path[: _HOST + 1]) + f"/{_CUT}"
    return cleaned + found[len(link) :]
