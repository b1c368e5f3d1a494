"""Guess from its words which files a shell command reads. All of it blocks."""

import glob
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby, islice, pairwise
from pathlib import Path

_OPERATORS = "();|&`\n"
_BEFORE_A_PROGRAM = re.compile(r"\w+=.*|[!{]|do|then|else|if|while|sudo|env|exec|time|nice|xargs")
_SEARCHERS = {"grep", "egrep", "fgrep", "zgrep", "rg", "ag"}
_PATTERN_FIRST = _SEARCHERS | {"sed", "awk", "jq"}
_READS_FOLDERS = _SEARCHERS | {"find", "ls", "tar", "zip", "cp", "rsync"}
_READS_NOTHING = {"df", "du", "mkdir", "rm", "test", "["}
_ONLY_MENTIONS = {"cd", "pushd", "echo", "printf"}
_TAKES_A_PATTERN = {"-e", "--regexp", "-name", "-iname", "--include", "--exclude", "--exclude-dir"}
_SHELLS = {"sh", "bash", "zsh", "dash", ".", "source"}
_OTHER_SCRIPT = re.compile(r"\.(?:py|[cm]?js|ts|rb|pl|php)$")
_LOOKS_LIKE_A_PATH = re.compile(r"[/*?]|\w\.\w")
_PATH_IN_CODE = re.compile(r"""[\w.~*${}-]*[/.][\w.~*${}/-]*|(?<=["'])[\w-]+(?=["'])""")
_VARIABLE = re.compile(r"\$\w*(?:\{.*?\})?|\{.*?\}")
_LONGEST_SCRIPT, _MOST_SCRIPTS, _MOST_MATCHES, _MOST_FOLDERS = 100_000, 20, 2000, 8


@dataclass(slots=True)
class CommandPaths:
    """Real paths of files and folders that exist."""

    read: set[Path] = field(default_factory=set)
    mentioned: set[Path] = field(default_factory=set)
    """The command may read these, or may only have a word in common with them."""


def paths_of(command: str, root: Path) -> CommandPaths:
    search = _Search(root)
    search.shell(command)
    return search.found


class _Search:
    def __init__(self, root: Path) -> None:
        self.found = CommandPaths()
        self._folders = [root]
        """Each folder that a relative path may start from."""
        self._scripts: set[Path] = set()

    def shell(self, text: str) -> None:
        try:
            commands = list(_commands(text))
        except ValueError:  # An open quote, as in a here-document.
            self._code(text)
            return
        for words in commands:
            while len(words) > 1 and _BEFORE_A_PROGRAM.fullmatch(words[0]):
                self._code(words.pop(0))
            self._command(words)

    def _command(self, words: list[str]) -> None:
        program = os.path.basename(words[0])
        if program in _READS_NOTHING:
            return
        if "/" in words[0] or "=" in words[0]:
            self._code(words[0])
            self._script(words[0], shell=True)
        pattern_comes = program in _PATTERN_FIRST
        recursive = any(re.fullmatch(r"-\w*[rR]\w*|--recursive", word) for word in words)
        if program in ("rg", "ag", "find") or (program in _SEARCHERS and recursive):
            self._path(".", read=False)  # Where they search when no path is given.
        for before, word in pairwise(words):
            if word.startswith("-") or word.isdigit():
                self._code(word.partition("=")[2] if "/" in word else "")
            elif (pattern_comes or before in _TAKES_A_PATTERN) and not re.search(r"\$\(|`", word):
                pattern_comes = False
            elif re.search(r"\$\(|`", word) or (before == "-c" and program in _SHELLS):
                self.shell(word)
            elif re.search(r"""[\s"'(=]""", word) and not self._matches(word):
                self._code(word)
            else:
                self._operand(program, before, word)

    def _operand(self, program: str, before: str, word: str) -> None:
        is_path = program in _READS_FOLDERS or bool(_LOOKS_LIKE_A_PATH.search(word))
        self._path(word, read=is_path and program not in _ONLY_MENTIONS)
        if program in ("cd", "pushd"):
            self._enter(*filter(os.path.isdir, self._matches(word)))
        elif before == "-m" and program.startswith("python"):
            self._script(word.replace(".", "/") + ".py", shell=False)
        elif program in _SHELLS or word.endswith((".sh", ".bash")) or _OTHER_SCRIPT.search(word):
            self._script(word, shell=True)

    def _code(self, text: str) -> None:
        """For text that is not shell, where only a word's shape says that it is a path."""
        for word in set(_PATH_IN_CODE.findall(text)):
            if re.search(r"\w", word) or word == ".":
                self._path(word, read="/" in word)

    def _script(self, word: str, *, shell: bool) -> None:
        for path in self._matches(word):
            if path in self._scripts or len(self._scripts) >= _MOST_SCRIPTS:
                continue
            self._scripts.add(path)
            if (text := start_of(path, _LONGEST_SCRIPT)) and "\0" not in text:
                self._enter(path.parent)
                other = _OTHER_SCRIPT.search(path.name) or re.match(r"#!(?!.*sh\b)", text)
                (self.shell if shell and not other else self._code)(text)

    def _enter(self, *folders: Path) -> None:
        self._folders = list(dict.fromkeys([*self._folders, *folders]))[:_MOST_FOLDERS]

    def _path(self, word: str, *, read: bool) -> None:
        for path in self._matches(word):
            # `cat *` matches folders and reads none of them.
            sure = path.is_file() if "*" in word and read else read or path.is_file()
            (self.found.read if sure else self.found.mentioned).add(path)

    def _matches(self, word: str) -> list[Path]:
        word = re.sub(r"^\$\{?HOME\b\}?", "~", word)
        word = re.sub(r"^\$\{?\w+\}?/", "", word)  # A folder in a variable may well be the home.
        pattern = _VARIABLE.sub("*", os.path.expanduser(word))
        if not word or "\0" in word or ("$" in word and not pattern.strip("*/")):
            return []
        names = (f / name for f in self._folders for name in glob.iglob(pattern, root_dir=f))
        return [Path(os.path.realpath(name)) for name in islice(names, _MOST_MATCHES)]


def _commands(text: str) -> Iterator[list[str]]:
    """The words of each simple command. The file after `<` is a word; the one after `>` is not."""
    text = re.sub(r"(?m)(?:^|\s)#[^\"'\n]*$|^\s*#.*|\\\n", " ", text)
    lexer = shlex.shlex(text, posix=True, punctuation_chars=_OPERATORS + "<>")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    pairs = pairwise(["", *lexer])
    words = (word for before, word in pairs if word.strip("<>") and before not in (">", ">>"))
    for is_operator, group in groupby(words, lambda word: not word.strip(_OPERATORS + "<>")):
        if not is_operator:
            yield list(group)


def start_of(path: Path, size: int) -> str:
    """Empty unless it is a regular file that can be read."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(size).decode(errors="replace")
    return ""
