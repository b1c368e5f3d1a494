import shutil

import pytest

from tiercron.config import catalog
from tiercron.config.catalog import Watcher


@pytest.fixture
def meanwhile():
    """What other programs do while the watcher waits for files to settle."""
    return []


@pytest.fixture(params=["by looking", "by events"])
def watcher(tmp_path, write, meanwhile, request, monkeypatch):
    write("jobs/a.yaml", "prompt: one")
    write("jobs/b.yaml", "prompt: two")
    watcher = Watcher(tmp_path, {}, sleep=lambda _: meanwhile and meanwhile.pop(0)())
    if request.param == "by events":
        monkeypatch.setattr(catalog, "_FEW_FILES", 0)
        watcher.poll()
    yield watcher
    watcher.close()


def test_only_an_edited_file_is_read_again(watcher, write):
    before, written = watcher.catalog, watcher.documents["b"]
    assert not watcher.poll()
    write("jobs/a.yaml", "prompt: edited")
    assert watcher.poll()
    assert watcher.catalog.jobs["a"].prompt == "edited"
    assert watcher.catalog.jobs["b"] is before.jobs["b"]
    assert watcher.catalog.home is before.home
    assert watcher.documents["b"] is written


def test_a_comment_changes_nothing(watcher, write):
    before = watcher.catalog
    write("jobs/a.yaml", "prompt: one # note")
    write("tiercron.yaml", "# note")
    assert not watcher.poll()
    assert watcher.catalog is before


def test_editors_files_are_ignored(watcher, write):
    for name in ".a.yaml.swp", "a.yaml~", "#a.yaml#", ".#a.yaml", "a.yaml.bak", "._a.yaml", "4913":
        write(f"jobs/{name}", b"\0")
    assert not watcher.poll()


def test_adding_and_removing(watcher, write, tmp_path):
    write("jobs/c.YML", "command: x")
    (tmp_path / "jobs/a.yaml").unlink()
    assert watcher.poll()
    assert watcher.catalog.names == watcher.catalog.jobs.keys() == {"b", "c"}


def test_a_broken_job_keeps_its_last_good_version(watcher, write, tmp_path):
    write("jobs/a.yaml", "promt: edited")
    assert watcher.poll()
    assert watcher.catalog.jobs["a"].prompt == "one"
    assert "did you mean 'prompt'" in watcher.catalog.broken["jobs/a.yaml"]

    fresh = Watcher(tmp_path, {}).catalog
    assert (set(fresh.jobs), fresh.names) == ({"b"}, {"a", "b"})

    write("jobs/a.yaml", "prompt: mended")
    assert watcher.poll()
    assert (watcher.catalog.jobs["a"].prompt, watcher.catalog.broken) == ("mended", {})


def test_two_files_of_one_name(watcher, write):
    twin = write("jobs/a.yml", "prompt: twin")
    assert watcher.poll()
    assert "keep one" in watcher.catalog.broken["jobs/a.yaml"]
    twin.unlink()
    assert watcher.poll()
    assert not watcher.catalog.broken


def test_a_name_that_would_drive_a_terminal(watcher, write):
    write("jobs/x\x1b[2J\n.yaml", "prompt: x")
    assert watcher.poll()
    (error,) = watcher.catalog.broken.values()
    assert error.isprintable() and "rename the file" in error
    assert set(watcher.catalog.jobs) == {"a", "b"}


@pytest.mark.parametrize(("file", "text"), [("tiercron.yaml", "modle: x"), (".env", "no value")])
def test_broken_settings_keep_the_last_good_home(watcher, write, file, text):
    home = watcher.catalog.home
    write(file, text)
    write("jobs/a.yaml", "prompt: edited")
    assert watcher.poll()
    assert (watcher.catalog.home, list(watcher.catalog.broken)) == (home, [file])
    assert watcher.catalog.jobs["a"].prompt == "edited"
    write(file, "")
    assert watcher.poll()
    assert not watcher.catalog.broken


def test_settings_and_env_reach_jobs_without_parsing_them(watcher, write):
    write("jobs/a.yaml", "prompt: x\ndeliver: ops\nenv: {A: '${A}'}")
    watcher.poll()
    other, written = watcher.catalog.jobs["b"], watcher.documents["a"]
    write("tiercron.yaml", "targets: {ops: 'json://h'}")
    write(".env", "A=1")
    assert watcher.poll()
    assert (watcher.catalog.jobs["a"].env, watcher.catalog.broken) == ({"A": "1"}, {})
    assert watcher.catalog.jobs["b"] is other
    assert watcher.documents["a"] is written


def test_a_prompt_file_is_watched_even_before_it_exists(watcher, write):
    write("jobs/a.yaml", "prompt_file: jobs/a.md")
    assert watcher.poll()
    assert not watcher.poll()
    for text in "first", "the second":
        write("jobs/a.md", text)
        assert watcher.poll()
        assert (watcher.catalog.jobs["a"].prompt, watcher.catalog.broken) == (text, {})


def test_a_file_being_written_waits_and_others_do_not(watcher, write, meanwhile):
    write("jobs/a.yaml", "prompt: half")
    write("jobs/b.yaml", "prompt: done")
    meanwhile.append(lambda: write("jobs/a.yaml", "prompt: half and more"))
    watcher.poll()
    assert [job.prompt for job in watcher.catalog.jobs.values()] == ["one", "done"]
    assert watcher.poll()
    assert watcher.catalog.jobs["a"].prompt == "half and more"


def test_rename_and_create_is_no_removal(watcher, write, meanwhile, tmp_path):
    (tmp_path / "jobs/a.yaml").rename(tmp_path / "jobs/a.yaml~")
    meanwhile.append(lambda: write("jobs/a.yaml", "prompt: saved"))
    assert not watcher.poll()
    assert watcher.poll()
    assert watcher.catalog.jobs["a"].prompt == "saved"


def test_an_unreadable_folder_removes_no_job(watcher, write, tmp_path):
    (tmp_path / "jobs").rename(tmp_path / "away")
    obstacle = write("jobs", "")
    assert watcher.poll()
    assert (set(watcher.catalog.jobs), list(watcher.catalog.broken)) == ({"a", "b"}, ["jobs"])
    obstacle.unlink()
    (tmp_path / "away").rename(tmp_path / "jobs")
    assert watcher.poll()
    assert not watcher.catalog.broken


def test_a_home_that_is_away_removes_no_job(watcher, tmp_path):
    shutil.rmtree(tmp_path)
    assert watcher.poll()
    assert set(watcher.catalog.jobs) == {"a", "b"}


def test_too_many_jobs(watcher, write, monkeypatch):
    monkeypatch.setattr(catalog, "MAX_JOBS", 2)
    write("jobs/c.yaml", "prompt: x")
    assert watcher.poll()
    assert "limit of 2 jobs" in watcher.catalog.broken["jobs"]


def test_a_failed_read_is_tried_again(watcher, write, monkeypatch):
    def exhausted(*_):
        raise OSError(24, "Too many open files")

    write("jobs/a.yaml", "prompt: edited")
    with monkeypatch.context() as patch:
        patch.setattr("os.open", exhausted)
        watcher.poll()
    assert "Too many open files" in watcher.catalog.broken["jobs/a.yaml"]
    assert any(watcher.poll() for _ in range(30))
    assert (watcher.catalog.jobs["a"].prompt, watcher.catalog.broken) == ("edited", {})


def test_job_inputs_follow_other_files(watcher, write, tmp_path):
    write("jobs/a.yaml", "prompt: x\ninputs: {i: {job: b}}")
    watcher.poll()
    write("jobs/b.yaml", "prompt: x\ninputs: {i: {job: a}}")
    assert watcher.poll()
    assert "wait for each other" in watcher.catalog.broken["jobs/b.yaml"]
    assert watcher.catalog.jobs["b"].prompt == "two"
    (tmp_path / "jobs/b.yaml").unlink()
    assert watcher.poll()
    assert "unknown job 'b'" in watcher.catalog.broken["jobs/a.yaml"]


def test_emptying_an_agents_chain_is_a_change(watcher, write):
    for agent, chain in ("{}", (("xai", "g"),)), ("{fallback_providers: []}", ()):
        write("tiercron.yaml", f"fallback_providers: xai/g\nagents: {{a: {agent}}}")
        assert watcher.poll()
        assert watcher.catalog.home.settings.profile("a").fallback_providers == chain
