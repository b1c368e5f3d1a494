"""A job for each feature, at a small and a large size. `interfaces.py` times them."""

import csv
import io
import json
from collections.abc import Callable
from dataclasses import dataclass

from tests.benchmarks.texts import markdown, text
from tests.support.agents import tool_call
from tests.support.documents import pdf, word, workbook

PLUGIN = """
def register(ctx):
    schema = {"description": "Look.", "parameters": {"type": "object"}}
    ctx.register_tool(name="look", toolset="own", schema=schema, handler=lambda args, **_: args)
    ctx.register_hook("pre_tool_call", lambda **_: None)
"""
SITE = "<the simulator's origin>"
_LABEL = {"type": "object", "properties": {"label": {"enum": ["bug"]}}, "required": ["label"]}
_CALLS, _TREE, _ROWS = (1, 100), (10, 60_000), (10, 20_000)


@dataclass(frozen=True)
class Case:
    """The functions take the size. In the job, `{n}` stands for it."""

    name: str
    sizes: tuple[int, int]
    job: dict
    files: Callable[[int], dict] = lambda n: {}
    turns: Callable[[int], list] = lambda n: []
    """What the model says, turn by turn. After that, it gives the usual answer."""
    by_hand: bool = True
    """False if only the daemon has the feature."""


def _rows(count):
    lines = text("logs", 200 * count).splitlines()
    return [{"id": f"T-{n}", "body": lines[n]} for n in range(count)]


def _csv(rows):
    csv.writer(out := io.StringIO()).writerows([rows[0], *(row.values() for row in rows)])
    return out.getvalue()


def _feed(rows):
    entry = "<item><guid>{id}</guid><title>{id}</title><description>{body}</description></item>"
    return f'<rss version="2.0"><channel>{"".join(map(entry.format_map, rows))}</channel></rss>'


_FORMATS = {
    "csv": _csv,
    "xlsx": lambda rows: workbook(rows=[rows[0], *(row.values() for row in rows)]),
    "json": json.dumps,
    "jsonl": lambda rows: "\n".join(map(json.dumps, rows)),
    "lines": lambda rows: "\n".join(row["body"] for row in rows),
    "feed": _feed,
}


def _list(form, sizes):
    job = {"inputs": {"rows": {"file": f"{{n}}.{form}", "format": form}}, "max_items": sizes[1]}
    files = lambda n: {f"{n}.{form}": _FORMATS[form](_rows(n))}  # noqa: E731
    return Case(f"A list as {form}, rows", sizes, job, files)


def _input(name, sizes, ending, make, **job):
    job["inputs"] = {"text": {"file": f"{{n}}.{ending}"}}
    return Case(name, sizes, job, lambda n: {f"{n}.{ending}": make(n)})


def _each(name, sizes, turns=lambda n: [], by_hand=True, **job):
    job |= {"inputs": {"rows": {"file": "each-{n}.csv", "key": "id"}}, "for_each": "rows"}
    files = lambda n: {f"each-{n}.csv": _csv(_rows(n))}  # noqa: E731
    return Case(f"{name}, items", sizes, job | {"max_items": sizes[1]}, files, turns, by_hand)


def _calls(name, job, tool, **arguments):
    """One call a turn, each with its number in its arguments."""

    def turns(count):
        each = ({k: v.format(n) for k, v in arguments.items()} for n in range(count))
        return [tool_call(tool, **given) for given in each]

    return Case(f"{name}, calls", _CALLS, job | {"max_turns": 250}, turns=turns)


def _in_tree(name, tools, call):
    def files(count):
        paths = (f"tree-{count}/{n // 400}/{n // 10 % 40}/{n}.txt" for n in range(count))
        return {path: f"This is {path}.\n" for path in paths}

    return Case(f"{name}, files", _TREE, {"tools": tools}, files, lambda n: [call])


def _answer(name, make, **job):
    return Case(f"{name}, characters", (1000, 100_000), job, turns=lambda n: [make(n)[:n]])


def _pages(count):
    return pdf(*(text("prose", 3000, seed) for seed in range(count)))


def _contacts(count):
    said = text("prose", 100 * count).splitlines()
    return "".join(f"{said[n]} password: w{n * 7919:09}Zq!\n" for n in range(count))


def _skills(count):
    body = "---\ndescription: Use it for reports.\n---\n" + text("prose", 2000)
    return {f"skills/of-{count}/{count}-{n}/SKILL.md": body for n in range(count)}


_NOTES, _READ = {"tools": {"files": "notes"}}, tool_call("read_file", path="0.txt")
_LS = tool_call("shell", command="ls")
_TO_OPS = {"deliver": ["ops"]}
CASES = [
    *(_list(form, (10, 2000) if form == "feed" else _ROWS) for form in _FORMATS),
    _input("PDF, pages", (1, 200), "pdf", _pages),
    _input("DOCX, lines", (10, 5000), "docx", lambda n: word(*(r["body"] for r in _rows(n)))),
    _input("`redact`, secrets", _ROWS, "txt", _contacts, sensitive="redact"),
    _answer("`expect`", lambda n: text("prose", 2 * n), expect=["output | length > 200"]),
    _answer("Markdown to a target", lambda n: markdown("prose", n // 4, 1), **_TO_OPS),
    _answer("A table to a target", lambda n: "a|b\n-|-\n" + "1|2\n" * n, **_TO_OPS),
    _answer("Odd Markdown to a target", lambda n: "_a" * n, **_TO_OPS),
    _each(
        "`append`",
        (10, 10_000),
        json_schema=_LABEL,
        deliver=[{"file": "{n}.out.csv", "append": True}],
    ),
    _each(
        "`http`", (10, 1000), deliver_each=[{"http": f"{SITE}/page", "json": {"k": "{{ key }}"}}]
    ),
    _each("`ready_by`", (10, 2000), by_hand=False, ready_by="1m"),
    _each("`for_each` with tools", (10, 1000), lambda n: [_READ], **_NOTES),
    _in_tree("`list_files`", {"files": "tree-{n}"}, tool_call("list_files", glob="*7.txt")),
    _in_tree(
        "`search_files`", {"files": "tree-{n}"}, tool_call("search_files", pattern="/777.txt")
    ),
    _in_tree("`shell`", {"shell": "tree-{n}"}, _LS),
    _in_tree("`shell` that writes", {"shell": {"dir": "tree-{n}", "write": True}}, _LS),
    _calls("`shell`", {"tools": {"shell": "notes"}}, "shell", command="echo {}"),
    _calls("`fetch`", {"tools": {"fetch": ["127.0.0.1"]}}, "fetch", url=f"{SITE}/page?{{}}"),
    _calls("MCP", {"tools": {"mcp": {"s": "all"}}}, "s__look", at="{}"),
    _calls("A plugin's tool", {"tools": {"plugins": ["look"]}}, "look", at="{}"),
    _calls("`hooks`", _NOTES | {"hooks": ["own"]}, "read_file", path="{}.txt"),
    _calls("`delegate`", {"tools": {"delegate": True}}, "delegate", task="Count to {}."),
    _calls(
        "`approve_tools`",
        {"tools": {"plugins": ["look"]}, "approve_tools": "Fine."},
        "look",
        at="{}",
    ),
    Case("`skills: auto`, skills", (3, 300), {"skills": "auto"}, _skills),
]
