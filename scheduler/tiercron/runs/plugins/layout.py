"""Find a home's plugins without importing them: single files, and folders as Hermes has them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import field
from pathlib import Path
from typing import Any

from tiercron.config.document import read_document
from tiercron.config.problems import ConfigError
from tiercron.core.frozen import frozen
from tiercron.runs.plugins.context import variable_names

_NOT_ITS_CODE = frozenset({"__pycache__", "node_modules", "venv", "site-packages", "tests"})


@frozen
class Plugin:
    id: str
    """Its path under `plugins/`, without `.py`."""
    label: str
    """Its file or folder, from the home."""
    path: Path
    """The file that has `register`."""
    stamp: tuple[tuple[int, ...], ...] = field(compare=False)
    """Changes when its code does."""
    source: bytes = field(repr=False, compare=False)
    manifest: dict[str, Any] | None = field(repr=False, compare=False)

    @property
    def names(self) -> list[str]:
        declared = (self.manifest or {}).get("name")
        return [self.id, self.id.rpartition("/")[2], *([str(declared)] if declared else [])]

    @property
    def requires_env(self) -> list[str]:
        return variable_names((self.manifest or {}).get("requires_env"))

    def quotes(self, word: str) -> bool:
        """Whether its code has this word as a string."""
        return any(f"{quote}{word}{quote}".encode() in self.source for quote in "\"'")


def plugins_of(root: Path) -> list[Plugin]:
    root = root.absolute()
    found = [_read(root, path, [path], None) for path in root.glob("plugins/[!._]*.py")]
    # A folder without a manifest is a category, or a package of helpers.
    for folder in root.glob("plugins/[!._]*/"):
        for each in [folder] if _manifest_file(folder) else folder.glob("[!._]*/"):
            if file := _manifest_file(each):
                manifest = {}
                with suppress(ConfigError):  # Nothing in it is needed to run the plugin.
                    manifest = read_document(each, file).data
                found.append(_read(root, each, sorted(_code_files(each)), manifest))
    return sorted(found, key=lambda plugin: plugin.label)


def _manifest_file(folder: Path) -> str | None:
    return next((f for f in ("plugin.yaml", "plugin.yml") if os.path.isfile(folder / f)), None)


def _code_files(top: Path) -> Iterator[Path]:
    for folder, inner, files in os.walk(top):
        inner[:] = [name for name in inner if name[0] != "." and name not in _NOT_ITS_CODE]
        yield from (Path(folder, name) for name in files if name.endswith(".py"))


def _read(root: Path, path: Path, code: list[Path], manifest: dict[str, Any] | None) -> Plugin:
    stamps, sources = [], []
    for file in code:
        with suppress(OSError):  # The child will say what is wrong with it.
            stat = file.stat()
            stamps.append((stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size))
            sources.append(file.read_bytes() if file.is_file() else b"")
    label = path.relative_to(root).as_posix()
    name = label.removeprefix("plugins/").removesuffix(".py")
    entry = path if manifest is None else path / "__init__.py"
    return Plugin(name, label, entry, tuple(stamps), b"\n".join(sources), manifest)
