"""A sensitive run's mark follows its output, and its errors quote nothing of it."""

import asyncio
import json
import shlex
import subprocess

import pytest

from tiercron.runs.inputs.file_marks import writer_of
from tiercron.store import marks
from tiercron.store.database import Database
from tiercron.store.writer import Writer

NOTE = "The test results of patient Zebracorn came back positive on Tuesday."
CARD = "4111 1111 " + "1111 1111"


@pytest.fixture
def diary(folder):
    folder.write("note.txt", NOTE)
    folder.job("diary", command="cat note.txt", sensitive=True, deliver={"file": "out/day.md"})
    folder.cli("run", "diary")
    return folder


@pytest.mark.parametrize(
    ("before", "source"),
    [
        ("true", {"file": "out/*.md"}),
        ("ln -s out linked", {"file": "linked/day.md"}),
        ("mv out/day.md old.md", {"file": "old.md"}),
        ("true", {"command": "head -c 40 out/*.md"}),
        ("true", {"command": "grep -rho Zebracorn ./out"}),
        ("echo 'cat out/*' > s.sh", {"command": "sh s.sh"}),
        (f"echo '{json.dumps([{'text': NOTE}])}' > copy.json", {"file": "copy.json"}),
    ],
)
def test_the_mark_follows_a_file_that_we_wrote(diary, sim, before, source):
    subprocess.run(before, shell=True, cwd=diary.root, check=True)
    diary.job(inputs={"notes": source}, sensitive=False)
    assert "the sensitive job diary wrote" in diary.json("run", "job", code=3)["reason"]
    assert sim.requests == []


@pytest.mark.parametrize(
    "source",
    [
        {"command": "cat out/day.md; exit 1"},
        {"command": "cat out/day.md >&2; exit 1", "format": "lines"},
        {"file": "out/day.md", "format": "json"},
    ],
)
def test_an_input_that_fails_on_such_a_file_marks_its_run(diary, source):
    diary.job(inputs={"notes": source})
    run = diary.json("run", "job", code=1)
    assert "Zebracorn" not in run["reason"]
    assert run["sensitive"] or "Zebracorn" not in json.dumps(run)
    assert run["sensitive"] or "file" in source


@pytest.mark.parametrize("as_list", [{}, {"format": "lines"}])
@pytest.mark.parametrize(
    ("arguments", "code"), [("runs --json", 3), ("show 1 --output", 3), ("runs", 0)]
)
def test_a_command_that_has_tiercron_print_a_sensitive_run(folder, sim, arguments, code, as_list):
    folder.job("diary", command="echo Ann is ill", sensitive=True)
    folder.cli("run", "diary")
    folder.job(inputs={"night": {"command": shlex.join(folder.argv(*arguments.split()))} | as_list})
    assert folder.json("run", "job", code=code)["sensitive"] == bool(code)
    assert ["Ann" in got.text for got in sim.requests] == ([] if code else [False])


@pytest.mark.parametrize(("key", "says_so"), [("Ann", True), (CARD, None), ("Ann", None)])
def test_a_command_that_lists_sensitive_items(folder, key, says_so):
    folder.write("rows.csv", f"id,n\n{key},1\n")
    rows = {"rows": {"file": "rows.csv", "key": "id", "only_new": True}}
    folder.job("each", inputs=rows, command="true", sensitive=says_so)
    folder.cli("run", "each")
    folder.job(command=shlex.join(folder.argv("items", "each")) + " | tr -d 1")
    assert folder.json("run", "job")["sensitive"] == (says_so or key == CARD)


REPORT = """\
This is the nightly summary of the clinic's inbox, with two findings.
- Zebracorn: the biopsy is positive, call her.
- Call Ann.
Nothing to report.
"""
FILES = {
    "out/2027-01-02.md": REPORT,
    "backup/p.txt": "backup ok, but Ann is ill\nShe stays at home.",
    "out/public.md": "Sunny.",
    "app.log": "a timed out\nbackup ok\nNothing to report.\n",
    "count.sh": "# Ann's script\ngrep -c Ann out/2*.md",
    "tools/outer.sh": 'cd "$(dirname "$0")"\n./inner',
    "tools/inner": "#!/bin/sh\nwc -l < ../out/2027-01-02.md",
    "tools/count.py": "import glob\nprint(len(open(glob.glob('out/2*')[0]).read()))",
    "log.sh": "# not out/*.md\ngrep 'timed out' app.log | tee out/today.log",
}


@pytest.mark.parametrize(
    ("command", "marked"),
    [
        ("sh count.sh", True),
        ("cd tools && sh outer.sh", True),
        ("python3 tools/count.py", True),
        ("python3 -m tools.count", True),
        ("sh -c 'wc -l out/2*.md'", True),
        ('echo "lines: $(wc -l < out/2027-01-02.md)"', True),
        ('d=2027-01-02; wc -l "$PWD/out/${d}.md"', True),
        ("for f in out/*.md; do wc -l $f; done", True),
        ("cd out; wc -l *.md", True),
        ("grep -rho Zebracorn out", True),
        ("ls backup", True),
        ("find . -name '2*.md' | xargs cat", True),
        ("find . -name '2*.md' | xargs cut -c 3-41 | head -2", True),
        ("grep -rh 'Call Ann' .", True),
        ("grep -rn 'Call Ann'", True),
        ("d=$(echo tuo | rev); grep -h biopsy $d/$(ls $d | head -1)", True),
        ("d=$(echo pukcab | rev); cat $d/$(ls $d)", True),
        ("grep 'timed out' app.log", False),
        ("grep -A 1 backup app.log", False),
        ("grep -e timed -e out app.log", False),
        ("awk '/timed out/ { print $2 }' app.log", False),
        ("echo checking out; df -h .; du -s backup/", False),
        ("find . -name '*.log' | xargs grep -h timed", False),
        ("cd out && cat public.md", False),
        ("cat app.log out/public.md", False),
        ("sh log.sh", False),
        ("echo Nothing to report.", False),
    ],
)
def test_which_commands_inherit_the_mark(tmp_path, command, marked):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o700)
    printed = subprocess.check_output(command, shell=True, cwd=tmp_path, text=True)
    ours = [(name, "s", marks.distinctive_lines(FILES[name])) for name in list(FILES)[:2]]
    with Database(tmp_path / "state/tiercron.db") as database:
        database.write(marks.add_files, ours)
        job = asyncio.run(writer_of(Writer(database), tmp_path, printed, (), command))
    assert bool(job) is marked


def test_a_quoted_line_marks_no_other_reader_of_its_source(folder, sim):
    line = "The council has voted to close the old bridge in spring."
    folder.write("news.txt", f"{line}\nRain.")
    sources = {"inputs": {"news": {"file": "news.txt"}}}
    quoting = {"command": f"echo {NOTE}; head -1", "sensitive": True}
    folder.job("diary", **quoting, **sources, deliver={"file": "out/day.md"})
    folder.job(**sources)
    assert [folder.json("run", name)["sensitive"] for name in ("diary", "job")] == [True, False]


def test_a_line_that_a_public_job_delivers_too_marks_nothing(folder, sim):
    line = "The council has voted to close the old bridge in spring."
    folder.job("news", command=f"echo {line}", deliver={"file": "news.md"})
    folder.job("diary", command=f"echo {NOTE}; cat news.md", sensitive=True, deliver={"file": "d"})
    folder.job(inputs={"news": {"file": "news.md"}})
    marked = [folder.json("run", name)["sensitive"] for name in ("news", "diary", "job", "news")]
    assert marked == [False, True, False, False]


def test_the_earlier_runs_of_its_readers_are_marked_too(folder, sim):
    folder.job("a", command="echo Zebracorn")
    folder.job("b", command="cat", inputs={"x": {"job": "a"}}, deliver={"file": "out/b.md"})
    folder.job("c", command="cat", inputs={"x": {"file": "out/*.md"}})
    folder.write("other.md", "Sunny.")
    folder.job("other", command="cat", inputs={"x": {"file": "*.md"}})
    folder.job(inputs={"x": {"job": "c"}})
    first = {name: folder.json("run", name)["id"] for name in ("a", "b", "c", "other", "job")}
    sim.requests.clear()
    folder.job("a", command="echo Zebracorn", sensitive=True)
    folder.cli("run", "job", code=3)
    folder.cli("replay", first["job"], code=3)
    assert [run["job"] for run in folder.json("runs") if not run["sensitive"]] == ["other"]
    assert sim.requests == []


def test_a_file_name_from_a_sensitive_output_is_only_in_show(folder):
    folder.write("p", "A file, so that the folder cannot be made.")
    folder.job(command="printf zebracorn", sensitive=True, deliver={"file": "p/{{ output }}.md"})
    subprocess.run(folder.argv("run", "job"), env=folder.environ, capture_output=True)
    for command in ["alerts"], ["status"], ["status", "--json"], ["runs", "--json"], ["show", "1"]:
        shown = subprocess.run(folder.argv(*command), env=folder.environ, capture_output=True)
        assert (b"zebracorn.md" in shown.stdout) is (command[0] == "show")


def test_a_name_from_the_output_replaces_only_scripts_that_it_delivered(folder):
    theirs = "tools/y.sh", "mod.py", "Makefile", "compose.yml"
    for name in *theirs, "notes.md":
        folder.write(name, "original")
    folder.job(command="cat name", deliver={"file": "{{ output }}"})
    for name in *theirs, "notes.md", "new.py", "new.py":
        folder.write("name", name)
        folder.cli("run", "job", code=int(name in theirs))
        assert (folder.root / name).read_text() == ("original" if name in theirs else name)


def test_a_command_that_prints_such_a_file_is_not_delivered_to_all(diary, sim):
    diary.job(command="cat out/day.md", deliver="ops")
    diary.cli("run", "job")
    assert "Zebracorn" not in sim.messages[0].body


def test_other_files_and_a_replaced_one_are_not_marked(diary):
    diary.job("public", command="echo Sunny.", deliver={"file": "out/weather.md"})
    diary.job("again", command="echo Nothing private.", deliver={"file": "out/day.md"})
    diary.job("one", inputs={"a": {"file": "out/weather.md"}, "b": {"command": "cat out/w*"}})
    diary.job("all", inputs={"a": {"file": "out/*.md"}})
    for name in "public", "one", "again", "all":
        assert not diary.json("run", name)["sensitive"]


@pytest.mark.parametrize("source", [{"job": "up"}, {"job": "up", "since": "1d"}, {"file": "out/*"}])
def test_a_job_that_becomes_sensitive_marks_its_earlier_outputs(folder, sim, source):
    up = {"command": "echo Zebracorn", "deliver": {"file": "out/up.md"}}
    folder.job("up", **up)
    first = folder.json("run", "up")
    folder.job("up", **up, sensitive=True)
    folder.job(inputs={"x": source})
    folder.cli("run", "job", code=3)
    assert folder.json("show", first["id"])["sensitive"]
    assert sim.requests == []


def test_a_sensitive_runs_error_names_no_file_but_in_show(folder, sim):
    (folder.write("inbox/zebracorn-results.txt", "")).write_bytes(b"\x89PNG\r\n" + bytes(99))
    folder.job(sensitive=True, inputs={"mail": {"file": "inbox/*"}})
    run = folder.json("run", "job", code=1)
    told = run["reason"] + sim.messages[0].body + folder.cli("alerts").stdout
    assert "input mail" in run["reason"]
    assert "zebracorn" not in told + folder.cli("runs").stdout
    assert "zebracorn-results.txt" in folder.cli("show", run["id"]).stdout


@pytest.mark.parametrize(("sensitive", "why"), [(True, "no chart for Zebracorn"), ("auto", CARD)])
def test_a_plugins_own_reason_stays_out_of_alerts(folder, sim, sensitive, why):
    plugin = f"""
import tiercron
def register(ctx):
    def fail(_):
        raise tiercron.Failed({why!r})
    ctx.register_command("fail", fail)
"""
    folder.write("plugins/fail.py", plugin)
    folder.job(plugin="fail", sensitive=sensitive)
    subprocess.run(folder.argv("run", "job"), env=folder.environ, capture_output=True)
    (run,) = folder.runs()
    assert why not in run["reason"] + sim.messages[0].body
    assert why in run["output"]


@pytest.mark.parametrize("calls", ["complete", "delegate"])
def test_a_refused_call_blocks_no_other(folder, sim, calls):
    plugin = f"""
import tiercron
def register(ctx):
    def classify(_):
        done = 0
        for text in ["first", "pay with {CARD}", "third", "fourth"]:
            try:
                done += bool(ctx.llm.{calls}(text))
            except tiercron.Blocked:
                pass
        return str(done)
    ctx.register_command("classify", classify)
"""
    folder.write("plugins/classify.py", plugin)
    folder.job(plugin="classify")
    run = folder.json("run", "job")
    assert (run["output"], run["sensitive"]) == ("3", False)
    assert [got.text for got in sim.requests] == ["first", "third", "fourth"]


@pytest.mark.parametrize(
    "victim", ["prompt.md", "PROMPT.md", "schema.json", "key.txt", "report.py", "tool", "real.yaml"]
)
def test_a_delivery_never_replaces_a_file_that_the_home_loads(folder, sim, victim):
    files = {"prompt.md": "Hi.", "schema.json": "{}", "key.txt": "k", "report.py": "print(1)"}
    for name, text in (files | {"tool": "#!/bin/sh\n", "real.yaml": "prompt: Hi."}).items():
        folder.write(name, text)
    (folder.root / "jobs/linked.yaml").symlink_to("../real.yaml")
    folder.settings(providers={"b": {"key_file": "key.txt"}})
    folder.job("other", prompt_file="prompt.md", json_schema="schema.json")
    folder.job("report", command="python3 report.py")
    folder.job(json_schema={"type": "object"}, deliver={"file": "{{ output.name }}"})
    sim.answer(f'{{"name": "{victim}"}}')
    assert "which this home loads or runs" in folder.json("run", "job", code=1)["reason"]
    assert {name: (folder.root / name).read_text() for name in files} == files


def test_check_finds_a_delivery_to_a_prompt_file(folder):
    folder.write("prompt.md", "Hi.")
    folder.job("other", prompt_file="prompt.md")
    folder.job(deliver={"file": "prompt.md"})
    (error,) = folder.json("check", code=2)["errors"]
    assert (error["file"], error["setting"]) == ("jobs/job.yaml", "deliver")


@pytest.mark.parametrize(
    "fields",
    [
        {"inputs": {"x": {"file": "smith/notes.txt"}}},
        {"inputs": {"x": {"file": "smith/*.pdf", "only_new": True}}, "for_each": "x"},
        {"tools": {"files": "smith"}},
    ],
)
def test_a_sensitive_runs_error_names_no_missing_path(folder, sim, fields):
    folder.settings(providers={"b": {"local": True}}, sensitivity={"local_only_model": "b/m"})
    folder.job(sensitive=True, **fields)
    run = folder.json("run", "job", code=1)
    assert "(not shown)" in run["reason"] and "smith" not in run["reason"] + sim.messages[0].body
    assert "smith" in folder.cli("show", "1").stdout
