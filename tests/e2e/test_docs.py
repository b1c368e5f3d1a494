"""The manual's examples run as its pages say, and its links lead somewhere."""

import json
import re
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import click
import pytest

from tests.support.agents import tool_call
from tests.support.documents import pdf
from tests.support.manual import Reader, assert_shown, command_lines, examples
from tiercron.cli.main import cli
from tiercron.drill.simulator import ANSWER

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("d[oe]*/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# Examples that need a daemon, a login or another service: a pattern, and the test that runs them.
RUN_ELSEWHERE = {
    "tiercron serve --label": "postgres/test_sharing.py::test_labels_route_and_one_that_nobody",
    "tiercron serve": "e2e/test_daemon.py::test_kills_at_random_moments_lose_and_double_nothing",
    "tiercron auth login corp": "providers/test_oauth.py::test_the_device_flow_keeps_the_servers",
    "tiercron auth login openrouter": "providers/test_oauth.py::test_openrouter_login",
    "tiercron auth (login|remove) desk": "tools/test_mcp_logins.py::test_login_list_and_remove",
    "tiercron copy-state": "postgres/test_database.py::test_copy_state_moves_a_home_whole",
    "# tiercron.yaml.*\ndatabase:": "postgres/test_sharing.py::test_labels_route_and_one_that",
    "curl .*/(hooks|healthz)": "web/test_deployed.py::test_beyond_loopback_everything_needs",
    "server {": "web/test_deployed.py::test_behind_nginx_as_the_manual_sets_it_up",
    "make demo": "e2e/test_demo.py::test_it_tells_the_whole_night_on_one_screen",
}
# Commands that install or set up other programs. Tests check only the files that they are given.
NOT_OURS = re.compile(
    r"make (test|bench)|python3 -m venv|pipx |/opt/tiercron/bin/pip |useradd |install -d |sudo "
    r"|cp deploy/|systemctl |journalctl |launchctl |tail |export |docker |kubectl |create(user|db) "
    r"|python3? (-m )?tests"
)


@dataclass
class Given:
    """What a page takes for granted, and what it promises besides that each job ends ok."""

    files: dict = field(default_factory=dict)
    routes: dict = field(default_factory=dict)
    turns: list = field(default_factory=list)
    """The model's, in a conversation with tools."""
    answer: str | None = None
    before: tuple = ()
    """Commands that the reader has run already."""
    exits: dict = field(default_factory=dict)
    writes: dict = field(default_factory=dict)
    """By file, a text that it must have in the end."""
    messages: int | None = None
    sandbox: bool = False


FEED = '<rss version="2.0"><channel><item><title>News</title></item></channel></rss>'
TICKETS = [{"id": n, "subject": f"Ticket {n}", "body": "It is broken."} for n in (16, 17)]
DESK = {"/desk.example/api/tickets": {"data": {"tickets": TICKETS}}}
NOTES = {"notes/monday.md": "Use `print`."}
LABEL = "{type: object, properties: {label: {enum: [bug, other]}}, required: [label]}"
ROW = {"seller": "Corner Shop", "date": "2026-05-30", "total": 12.5, "currency": "EUR"}
HERMES_JOB = {"id": "1", "name": "hello", "prompt": "Say hello.", "schedule": "0 6 * * *"}
GIVEN = {
    "README.md": Given(
        files={"tickets.csv": "id,subject\n1,Crash\n2,Refund\n", "repo/a.py": ""},
        routes={"/a.example/rss": FEED, "/b.example/atom": FEED},
        turns=[tool_call("shell", command="ls"), "Fine."],
        writes={"../out/digest.md": ANSWER, "../out/labels.csv": "2,", "out/capital.md": ANSWER},
        sandbox=True,
    ),
    "quick-start.md": Given(
        answer='{"urgency": 0.9, "why": "A disk is failing."}',
        exits={"tiercron status": 1},  # No daemon runs here.
        messages=2,
    ),
    "act-after-asking.md": Given(
        turns=[
            tool_call("git__git_commit", repo_path="../wiki", message="Add the page on backups"),
            "Committed.",
        ],
        exits={"tiercron run commit-wiki": 1, "tiercron status": 1},
        messages=2,
    ),
    "add-keys-and-fallbacks.md": Given(
        files={"~/.config/other-tool/auth.json": '{"tokens": {"access_token": "fake-0123456789"}}'}
    ),
    "back-up-and-restore.md": Given(before=("tiercron ask Hello",)),
    "label-new-tickets.md": Given(
        routes=DESK | {f"/desk.example/api/tickets/{n}/labels": "" for n in (16, 17)},
        writes={"out/tickets.csv": "key,label\n16,bug\n17,bug"},
        messages=1,
    ),
    "mail-a-digest-of-feeds.md": Given(routes={"/lobste.rs/rss": FEED}, messages=1),
    "move-from-hermes.md": Given(
        files={
            "~/.hermes/config.yaml": "model: {provider: anthropic, default: claude-sonnet-5-6}",
            "~/.hermes/cron/jobs.json": json.dumps({"jobs": [HERMES_JOB]}),
        },
        writes={"../tiercron/jobs/hello.yaml": "Say hello."},
    ),
    "rehearse-a-night.md": Given(files=NOTES, messages=0),
    "review-yesterdays-commits.md": Given(
        files={
            "../repo/report.py": "from stats import *\n\nprint(mean([]))\n",
            "../repo/stats.py": "def mean(values):\n    return sum(values) / len(values)\n",
        },
        turns=[
            tool_call("search_files", pattern="mean"),
            "stats.py:2 divides by zero when report.py:3 passes an empty list.",
        ],
        messages=2,
        sandbox=True,
    ),
    "run-past-slots.md": Given(
        routes={"/shop.example/orders": "Three hats."},
        writes={f"out/sales-2026-06-0{day}.md": ANSWER for day in (1, 7)},
    ),
    "spend-less.md": Given(
        files={
            "tiercron.yaml": "model: anthropic/claude-sonnet-5-6\n"
            "tiers: {fast: {model: groq/openai/gpt-oss-120b}}\n",
            "jobs/triage.yaml": f"tier: balanced\nprompt: Label this.\njson_schema: {LABEL}",
        },
        before=("tiercron run triage",),
        exits={"tiercron status": 1},
    ),
    "start-a-job-by-webhook.md": Given(files={"ticket.txt": "The checkout page is down."}),
    "start-one-job-after-another.md": Given(writes={"out/disks.md": ANSWER}),
    "try-a-new-prompt.md": Given(
        files={
            "jobs/digest.yaml": "prompt: Sum up.\ninputs: {news: {file: news.txt}}",
            "news.txt": "Rain.",
            "sample.txt": "Sun.",
        },
        before=("tiercron run digest",),
    ),
    "turn-pdfs-into-rows.md": Given(
        files={"~/Downloads/invoice.pdf": pdf("Corner Shop, 30 May 2026, 12.50 EUR")},
        answer=json.dumps(ROW),
        writes={"out/invoices.csv": "Corner Shop"},
    ),
    "upgrade.md": Given(before=("tiercron ask Hello",)),
    "write-a-plugin.md": Given(turns=[tool_call("lookup", name="Acme"), "Enterprise."]),
    "agents.md": Given(files=NOTES, turns=[tool_call("read_file", path="monday.md"), "Fine."]),
    "deliveries.md": Given(
        routes={"/desk.example/api/reports": ""},
        answer='{"score": 7}',
        writes={"out/scores.csv": "day,score"},
    ),
    "items.md": Given(routes=DESK, writes={"out/tickets.csv": "17,bug"}),
    "jobs.md": Given(messages=1),
    "mcp.md": Given(turns=[tool_call("git__git_status"), tool_call("desk__get_issue"), "None."]),
    "python.md": Given(files={"chart.png": b"\x89PNG\r\n\x1a\n" + bytes(32)}),
    "tools.md": Given(
        files=NOTES,
        turns=[tool_call("shell", command="echo Checked. >> monday.md"), "Done."],
        writes={"notes/monday.md": "Checked."},
        sandbox=True,
    ),
}


def runs_elsewhere(text):
    return any(re.match(pattern, text, re.DOTALL) for pattern in RUN_ELSEWHERE)


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.name)
def test_the_examples_run(page, sim, tmp_path, monkeypatch):
    given = GIVEN.get(page.name, Given())
    if given.sandbox and not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    reader = Reader(tmp_path, sim, monkeypatch)
    for name, content in given.files.items():
        reader.write(name, content)
    for path, body in given.routes.items():
        sim.route(path, body)
    sim.agent(given.turns) if given.turns else sim.answer(given.answer)
    for line in given.before:
        reader.type(line)

    for example in examples(page):
        if example.language in ("sh", "console"):
            for line, shown in command_lines(example):
                if not (runs_elsewhere(line) or NOT_OURS.match(line)):
                    reader.type(line, given.exits.get(line, 0))
                    assert_shown(shown, reader.printed)
        elif example.language == "text":
            files = "".join(Path(name).read_text("utf-8-sig") for name in given.writes)
            assert_shown(example.text, reader.printed + files)
        elif runs_elsewhere(example.text):
            continue
        elif example.file:
            reader.save(example)
        else:
            assert example.language == "python", f"no test runs:\n{example.text}"
            reader.execute(example)
    reader.run_jobs()

    assert reader.endings == dict.fromkeys(reader.endings, "ok")
    for name, text in given.writes.items():
        assert text in Path(name).read_text()
    assert given.messages in (None, len(sim.messages)), sim.messages
    if given.turns:
        *_, results = filter(None, (got.conversation.results for got in sim.requests))
        assert not any(result.is_error for result in results), results


def test_the_named_tests_exist():
    for test in RUN_ELSEWHERE.values():
        file, _, name = test.partition("::")
        assert f"def {name}" in (ROOT / "tests" / file).read_text()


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


@each_page
def test_the_commands_in_the_text_parse(page):
    for line in re.findall(r"`tiercron ([a-z][^`|<>]*)", page.read_text()):
        parse(cli, shlex.split(line))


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
