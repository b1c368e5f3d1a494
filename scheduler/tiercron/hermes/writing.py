"""The names and the text of the files that an import writes."""

import re
import sys
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from tiercron.core.redaction import printable, remember
from tiercron.routing.privacy import find

_NAME_BYTES = 80
_CREDENTIAL_IN_URL = re.compile(r"//[^/]*@|[?&][^=&]*(key|token|secret|auth|pass|sig)[^=&]*=", re.I)


class Names:
    """Hands out names that differ even where letter case is ignored."""

    def __init__(self, taken: Iterable[str] = (), joiner: str = "-") -> None:
        self._counts, self._joiner = {name.casefold(): 1 for name in taken}, joiner

    def take(self, wanted: str) -> str:
        name, stem = wanted, wanted.casefold()
        while name.casefold() in self._counts:
            self._counts[stem] += 1
            name = f"{wanted}{self._joiner}{self._counts[stem]}"
        self._counts[name.casefold()] = 1
        return name


def slug(text: str) -> str:
    """Safe as a file's name and as a word of a command line. May be empty."""
    encoding = sys.getfilesystemencoding()
    text = unicodedata.normalize("NFC", text).lower().encode(encoding, "replace").decode(encoding)
    words = re.sub(r"\W+", "-", text).strip("-")
    return words.encode()[:_NAME_BYTES].decode(errors="ignore").strip("-")


def has_credential(text: str) -> bool:
    return bool(_CREDENTIAL_IN_URL.search(text) or find(text))


class EnvFile:
    """The new home's `.env`."""

    def __init__(self, hermes: Mapping[str, str]) -> None:
        self._hermes, self._names = hermes, Names(hermes, "_")
        self.values: dict[str, str] = {}

    def keep(self, name: str) -> str:
        """Carry one of Hermes's variables over, and return the reference to it."""
        self.values[name] = self._hermes[name]
        return f"${{{name}}}"

    def hide(self, about: str, secret: str) -> str:
        """Keep a secret out of tiercron.yaml, and return the reference that stands for it."""
        remember(secret)
        name = self._names.take(re.sub(r"[^A-Z0-9]+", "_", about.upper()))
        self.values[name] = secret
        return f"${{{name}}}"

    def text(self) -> str:
        # Single quotes keep a `${` in a value from being expanded.
        quoted = {name: re.sub(r"([\\'])", r"\\\1", value) for name, value in self.values.items()}
        return "".join(f"{name}='{value}'\n" for name, value in quoted.items())


class _Dumper(yaml.CSafeDumper if yaml.__with_libyaml__ else yaml.SafeDumper):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> Any:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _text)


def yaml_file(data: Mapping[str, Any], comments: Iterable[str]) -> bytes:
    """Raises UnicodeEncodeError for half of a surrogate pair."""
    lines = (" ".join(printable(comment).split()) for comment in comments)
    header = "".join(f"# {''.join(filter(str.isprintable, line))}\n" for line in lines)
    body = yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
    return (header + body).encode()
