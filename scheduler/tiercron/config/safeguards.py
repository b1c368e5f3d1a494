"""What one job's file means for the safety of all the others' runs."""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tiercron.config.document import Document
from tiercron.config.home import Home
from tiercron.config.job_file import included_files
from tiercron.config.secrets import remember_urls, remember_value
from tiercron.config.variables import Expansion
from tiercron.core.frozen import frozen

MAY_MATTER = re.compile(rb"env|inputs|webhook|sensitive|prompt_file|json_schema|command|\$\{|\0")
"""A job's file without any of these has no safeguards, and need not be parsed for them."""

_SCRIPT = re.compile(
    r"(?:^|[;&|(]\s*)([\w.~-]*/[\w./-]+)|[\w./~-]+\.(?:sh|bash|py|[cm]?js|rb|pl)\b"
)


@frozen
class Reader:
    """A job's input that is another job's output, or files that another job may have written."""

    job: str
    source_job: str
    pattern: str
    """In the form of `stored_path`."""

    def reads(self, job: str, paths: Iterable[str]) -> bool:
        if not self.pattern:
            return self.source_job.casefold() == job.casefold()
        if "**" not in self.pattern:  # For `fnmatch`, a star matches slashes too.
            paths = (path for path in paths if path.count("/") == self.pattern.count("/"))
        return bool(fnmatch.filter(paths, self.pattern.replace("**/", "*")))


@frozen
class Safeguards:
    sensitive_jobs: frozenset[str] = frozenset()
    files: frozenset[str] = frozenset()
    """Those that the home loads or runs, which no delivery may replace. See `file_key`."""
    readers: frozenset[Reader] = frozenset()
    paths: frozenset[str] = frozenset()
    """The same `files` as the home names them, with their links and their letter case."""


NONE = Safeguards()


def stored_path(root: Path, path: Path) -> str:
    """How the database names a resolved path, so that the home can be moved."""
    root = root.resolve()
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def file_key(path: str | os.PathLike[str]) -> str:
    """The same for every name of a file: through links, and in any letter case as on macOS."""
    return os.path.realpath(path).casefold()


def of_job(home: Home, name: str, document: Document) -> Safeguards:
    """Read from the file as written, so that it holds even if the job has an error.

    The job's secrets are remembered too.
    """
    data = document.data
    inputs = {key: each for key, each in _items(data.get("inputs")) if isinstance(each, dict)}
    _remember_secrets(home, document, inputs)
    sources = inputs.values()
    files = [*included_files(document), *_scripts(each.get("command") for each in (data, *sources))]
    if os.path.islink(home.root / document.file):
        files.append(document.file)
    sensitive = str(data.get("sensitive")).lower() in ("true", "yes", "on", "y", "t", "1")
    reads = frozenset(Reader(name, *read) for each in sources for read in _reads(home, each))
    names, paths = frozenset([name] if sensitive else ()), _paths(home, files)
    if not (names or reads or paths):
        return NONE
    return Safeguards(names, frozenset(map(file_key, paths)), reads, paths)


def _remember_secrets(home: Home, document: Document, inputs: Mapping[str, Any]) -> None:
    data, expansion = document.data, Expansion(home.env)
    # Each is the name that judges a value, its place in the file, and the value.
    named: list[tuple[str, tuple[str, ...], Any]]
    named = [(key, ("env", key), value) for key, value in _items(data.get("env"))]
    named += [("token", ("webhook", key), value) for key, value in _items(data.get("webhook"))]
    for name, each in inputs.items():
        named += [(k, ("inputs", name, "headers", k), v) for k, v in _items(each.get("headers"))]
        named += [("", ("inputs", name, key), each.get(key)) for key in ("url", "image")]
    for setting in "deliver", "deliver_each":
        given = data.get(setting)
        for to in given if isinstance(given, list) else [given]:
            if isinstance(to, dict):
                named += [(k, (setting, "headers", k), v) for k, v in _items(to.get("headers"))]
                named.append(("", (setting, "http"), to.get("http")))
    for label, place, value in named:
        source = f"{'.'.join(map(str, place))} in {document.file}"
        for text in value if isinstance(value, list) else [value]:
            if isinstance(text, str):
                remember_value(str(label), expansion.apply(text, place), source, by_shape=False)
    for each in data, *inputs.values():
        if isinstance(command := each.get("command"), str):
            remember_urls(command, f"a command in {document.file}")


def _reads(home: Home, source: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if isinstance(job := source.get("job"), str):
        yield job, ""
    if isinstance(file := source.get("file"), str):
        pattern = os.path.expanduser(re.sub(r"\{\{.*?\}\}", "*", Expansion(home.env).apply(file)))
        with suppress(ValueError):  # A path with a NUL in it.
            yield "", stored_path(home.root, Path(os.path.realpath(home.root / pattern)))


def of_home(home: Home, jobs: Iterable[Safeguards]) -> Safeguards:
    providers = home.settings.providers.values()
    own = [str(p.key_file.path) for p in providers if p.key_file]
    own += [str(p.ca_bundle) for p in providers if p.ca_bundle]
    own += [*_scripts(p.key_command for p in providers), *map(str, home.root.glob("plugins/*.py"))]
    own += map(str, home.root.glob("skills/**/SKILL.md"))
    servers = home.settings.mcp_servers.values()
    own += _scripts(" ".join([server.command or "", *server.args]) for server in servers)
    paths = set(_paths(home, own))
    names, files, readers = set[str](), set(map(file_key, paths)), set[Reader]()
    for job in jobs:
        names |= job.sensitive_jobs
        files |= job.files
        readers |= job.readers
        paths |= job.paths
    return Safeguards(frozenset(names), frozenset(files), frozenset(readers), frozenset(paths))


def _items(mapping: Any) -> Iterable[tuple[str, Any]]:
    return mapping.items() if isinstance(mapping, dict) else ()


def _scripts(commands: Iterable[Any]) -> Iterator[str]:
    for command in commands:
        if isinstance(command, str):
            yield from (found[1] or found[0] for found in _SCRIPT.finditer(command[:4096]))


def _paths(home: Home, files: Iterable[str]) -> frozenset[str]:
    return frozenset(str(home.root / os.path.expanduser(file)) for file in files)
