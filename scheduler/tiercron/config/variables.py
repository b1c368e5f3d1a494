"""`.env`, and `${VAR}` in values."""

import io
import re
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tiercron.config.document import Plain
from tiercron.config.files import read_text
from tiercron.config.problems import ConfigError, Expanded, Fault, Place, Problem
from tiercron.config.secret_names import NameKind, kind_of
from tiercron.config.secrets import remember_value

ENV_FILE = ".env"
NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_REFERENCE = re.compile(rf"\$\$\{{|\$\{{(?:({NAME})\}})?")
_UNSET = "to .env, or export it"


class _ExpandedPlain(Expanded, Plain):
    __slots__ = ()


class Expansion:
    """Fills in `${VAR}` after parsing, so that no value can change the file's structure."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self.used: set[str] = set()
        self.faults: list[Fault] = []

    def apply(self, value: Any, place: Place = ()) -> Any:
        """A copy of `value` with its variables filled in."""
        if isinstance(value, dict):
            return {key: self.apply(item, (*place, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.apply(item, (*place, index)) for index, item in enumerate(value)]
        if not isinstance(value, str) or "${" not in value:
            return value
        text = _REFERENCE.sub(lambda found: self._fill(found, place), value)
        return _ExpandedPlain(text) if isinstance(value, Plain) else Expanded(text)

    def _fill(self, found: re.Match[str], place: Place) -> str:
        name = found[1]
        if found[0] == "$${":
            return "${"
        if name is None:
            fault = "write a variable as ${NAME}, or $${ for these two characters themselves"
        elif "key_env" in place:
            fault = f"takes a variable's name, not its value; write {name} without ${{}}"
        elif value := self._env.get(name, "").strip():
            self.used.add(name)
            remember_value(name, value, kind=_kind_at(name, place))
            return value
        else:
            state = "empty" if name in self._env else "not set"
            fault = f"the variable {name} is {state}; add {name}=... {_UNSET}"
        self.faults.append((place, fault))
        return found[0]


def only_unset(error: ConfigError) -> bool:
    """Whether a process with other variables might load the file."""
    return all(problem.message.endswith(_UNSET) for problem in error.problems)


def _kind_at(name: str, place: Place) -> NameKind:
    """Where a variable is used may say more about it than its name does."""
    kind = kind_of(name)
    if {"headers", "env"}.intersection(place[-2:-1]):
        used_as = kind_of(str(place[-1]))
        if used_as >= NameKind.SECRET:
            return max(kind, used_as)
        guarded = "headers" in place and used_as is not NameKind.ORDINARY and kind != NameKind.HINT
    else:
        guarded = not {"targets", "heartbeat"}.isdisjoint(place)
    # A target's URL also holds hosts, users and channels, which their names tell apart.
    return max(kind, NameKind.SECRET) if guarded and kind is not NameKind.ORDINARY else kind


def read_env_file(root: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """The variables of `.env`. A value may use earlier ones, and those of `environ`."""
    path = root / ENV_FILE
    if not path.exists() or path.is_dir():  # A folder of this name is a virtual environment.
        return {}
    from dotenv.parser import parse_stream

    values: dict[str, str] = {}
    problems = []
    for name, value, (text, line), error in parse_stream(io.StringIO(read_text(root, ENV_FILE))):
        line += text.count("\n", 0, len(text) - len(text.lstrip()))
        if error or (name is not None and value is None):
            problems.append(Problem(ENV_FILE, line, "write NAME=value, and close any quotes"))
        elif name is not None and value is not None:
            expansion = Expansion(ChainMap(dict(environ), values))
            literal = text.partition("=")[2].lstrip().startswith("'")
            values[name] = value if literal else str(expansion.apply(value))
            problems += [Problem(ENV_FILE, line, fault) for _, fault in expansion.faults]
    if problems:
        raise ConfigError(*problems)
    return values
