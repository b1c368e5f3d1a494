"""A home with many jobs is not looked at while it is quiet, and still misses no edit."""

import os
import shutil
from contextlib import closing

import pytest

from tiercron.config import catalog, file_events
from tiercron.config.catalog import Watcher


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def relink(link, target):
    link.with_name("new-link").symlink_to(target)
    link.with_name("new-link").replace(link)


@pytest.fixture
def home(tmp_path):
    try:
        file_events.FileEvents(tmp_path, ".", ()).close()
    except OSError:
        pytest.skip("the temporary folder is not known to be on a disk that has file events")
    put(tmp_path / "v1/tiercron.yaml", "")
    for number in range(catalog._FEW_FILES):
        put(tmp_path / f"v1/jobs/other-{number}.yaml", "command: x")
    (tmp_path / "my home").symlink_to("v1")
    return tmp_path / "my home"


# Each makes the job `a`, whose prompt is "old", and then changes that to "new".


def written_in_place(home):
    put(home / "jobs/a.yaml", "prompt: old")
    yield
    put(home / "jobs/a.yaml", "prompt: new")


def replaced_by_an_editor(home):
    put(home / "jobs/a.yaml", "prompt: old")
    yield
    put(home / "draft", "prompt: new")
    (home / "draft").replace(home / "jobs/a.yaml")


def at_the_end_of_two_links(home):
    put(home / "far/a", "prompt: old")
    (home / "between").symlink_to("far/a")
    (home / "jobs/a.yaml").symlink_to("../between")
    yield
    put(home / "far/a", "prompt: new")


def a_link_on_the_way_changes(home):
    put(home / "far/old", "prompt: old")
    put(home / "far/new", "prompt: new")
    (home / "between").symlink_to("far/old")
    (home / "jobs/a.yaml").symlink_to("../between")
    yield
    relink(home / "between", "far/new")


def through_a_hard_link(home):
    put(home / "jobs/a.yaml", "prompt: old")
    os.link(home / "jobs/a.yaml", home / "../elsewhere")
    yield
    put(home / "../elsewhere", "prompt: new")


def as_kubernetes_does(home):
    put(home / "jobs/a.yaml", "prompt_file: prompts/a.md")
    put(home / "prompts/..1/a.md", "old")
    (home / "prompts/..data").symlink_to("..1")
    (home / "prompts/a.md").symlink_to("..data/a.md")
    yield
    put(home / "prompts/..2/a.md", "new")
    relink(home / "prompts/..data", "..2")


def the_whole_home_is_swapped(home):
    put(home / "jobs/a.yaml", "prompt: old")
    shutil.copytree(home, home.with_name("v2"))
    put(home.with_name("v2") / "jobs/a.yaml", "prompt: new")
    yield
    relink(home, "v2")


def an_included_files_folder_is_made_again(home):
    put(home / "jobs/a.yaml", "prompt_file: prompts/a.md")
    put(home / "prompts/a.md", "old")
    yield
    shutil.rmtree(home / "prompts")
    put(home / "prompts/a.md", "new")


@pytest.mark.parametrize(
    "way",
    [
        written_in_place,
        replaced_by_an_editor,
        at_the_end_of_two_links,
        a_link_on_the_way_changes,
        through_a_hard_link,
        as_kubernetes_does,
        the_whole_home_is_swapped,
        an_included_files_folder_is_made_again,
    ],
)
def test_an_edit_is_taken_in_by_the_next_poll(home, way, monkeypatch):
    next(steps := way(home))
    with closing(Watcher(home, {}, sleep=lambda _: None)) as watcher:
        assert not watcher.poll()
        put(home / "daemon.log", "Other files do not matter.")
        with monkeypatch.context() as quiet:
            quiet.setattr(watcher, "_survey", None)
            assert not watcher.poll()
        next(steps, None)
        assert watcher.poll()
        assert watcher.catalog.jobs["a"].prompt == "new"


def test_a_newly_included_file_is_watched(home):
    put(home / "prompts/a.md", "0")
    with closing(Watcher(home, {}, sleep=lambda _: None)) as watcher:
        assert not watcher.poll()
        put(home / "jobs/a.yaml", "prompt_file: prompts/a.md")
        assert watcher.poll()
        for idle_polls in 1, 2, 0, 3:
            assert not any(watcher.poll() for _ in range(idle_polls))
            put(home / "prompts/a.md", "x" * (idle_polls + 2))
            assert watcher.poll()


def test_events_are_not_trusted_where_they_may_not_come(tmp_path, monkeypatch):
    root, files = tmp_path / "my home", ["jobs/a.yaml", "jobs/mounted.yaml", "shared/x/p.md"]
    for file in files:
        put(root / file, "")
    at = str(root.resolve()).replace(" ", r"\040")
    table = f"a / ext4 rw\nb {at}/shared nfs4 rw\nc {at}/jobs/mounted.yaml ext4 rw\n"
    put(tmp_path / "mounts", table)
    monkeypatch.setattr(file_events, "_MOUNTS", tmp_path / "mounts")
    with closing(file_events.FileEvents(root, "jobs", files)) as events:
        assert events.unwatched == files[1:]
    with pytest.raises(OSError, match="cannot be watched"):
        file_events.FileEvents(root, "shared", files)
