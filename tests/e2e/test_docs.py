"""The manual's YAML loads, its commands parse, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import click
import pytest

from tiercron.cli.main import cli
from tiercron.config.catalog import Watcher
from tiercron.runs.template_checks import problems

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("d[oe]*/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "yaml")], ids=lambda p: p.name)
def test_yaml_loads(page, tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "tiercron.yaml").touch()
    for text in blocks(page, "yaml"):
        with (tmp_path / re.match(r"# (\S+)", text)[1]).open("a") as file:
            file.write(text)
    environ = {
        name: "postgresql://db/x" if "DATABASE" in name else "https://example.org/placeholder"
        for name in re.findall(r"\$\{(\w+)\}", page.read_text())
    }
    catalog = Watcher(tmp_path, environ).catalog
    assert catalog.broken == {}
    assert [problem for job in catalog.jobs.values() for problem in problems(job)] == []


def parse(command, words, parent=None):
    """Raises on an unknown command or option, or a surplus argument."""
    context = click.Context(command, parent)
    _, rest, _ = command.make_parser(context).parse_args(words)
    if isinstance(command, click.Group) and rest:
        inner = command.get_command(context, rest[0])
        assert inner, rest[0]
        parse(inner, rest[1:], context)
    else:
        assert not rest


def test_commands_parse():
    lines = [
        line
        for page in PAGES
        for text in blocks(page, "(?:sh|console)")
        for line in re.findall(r"(?m)^(?:\$ )?tiercron ([^\n|<>&]*)", text.replace("\\\n", " "))
    ]
    assert len(lines) > 30
    for line in lines:
        parse(cli, shlex.split(line, comments=True))


def test_every_command_is_in_the_reference():
    text = (ROOT / "docs/reference/commands.md").read_text()
    assert [name for name in cli.list_commands(None) if f"`{name}" not in text] == []


@each_page
def test_links_lead_somewhere(page):
    for target, _, anchor in re.findall(r"\]\((?!http)([^)#]*)(#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
