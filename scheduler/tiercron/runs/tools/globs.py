"""Globs as models write them: `*.py`, `src/**/*.{ts,tsx}`, `*.ts,*.js` and `!*.md`."""

import re
from collections.abc import Callable
from fnmatch import translate

from tiercron.core.errors import Failed

_INNERMOST_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MOST_GLOBS = 100


def glob_matcher(written: str) -> Callable[[str], bool]:
    """Raises Failed. A glob matches the end of a path, from the start of one of its names."""
    globs = [glob.strip() for each in _expanded(written) for glob in each.split(",")]
    unwanted = [glob[1:] for glob in globs if glob.startswith("!")]
    wanted = [glob for glob in globs if glob and not glob.startswith("!")] or ["*"]
    take = _compiled([*wanted, written])  # A name may itself have a comma or a brace.
    leave = _compiled(unwanted) if unwanted else None
    return lambda name: bool(take.match(f"/{name}")) and not (leave and leave.match(f"/{name}"))


def _expanded(glob: str) -> list[str]:
    todo, done = [glob], list[str]()
    while todo:
        if braces := _INNERMOST_BRACES.search(glob := todo.pop()):
            before, after = glob[: braces.start()], glob[braces.end() :]
            todo += (before + choice.strip() + after for choice in braces[1].split(","))
        else:
            done.append(glob)
        if len(todo) + len(done) > _MOST_GLOBS:
            raise Failed(f"the glob has over {_MOST_GLOBS} choices in its braces")
    return done


def _compiled(globs: list[str]) -> re.Pattern[str]:
    forms = {form.removeprefix("./") for glob in globs for form in (glob, glob.replace("**/", ""))}
    return re.compile("|".join(translate(f"*/{form}") for form in forms))
