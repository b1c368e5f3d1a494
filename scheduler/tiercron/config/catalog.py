"""The jobs of a home, kept up with their files."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING

from tiercron.config import safeguards
from tiercron.config.document import Document, parse_document, read_document
from tiercron.config.files import only_file, read_bytes
from tiercron.config.home import SETTINGS_FILES, Home, is_home, load_home
from tiercron.config.job import Job
from tiercron.config.job_file import (
    build_job,
    cycle_error,
    find_cycle,
    included_files,
    jobs_before,
)
from tiercron.config.problems import ConfigError, Problem, known
from tiercron.config.safeguards import Safeguards
from tiercron.config.variables import ENV_FILE
from tiercron.core.errors import UsageError
from tiercron.core.frozen import frozen

if TYPE_CHECKING:
    from tiercron.config.file_events import FileEvents

MAX_JOBS = 50_000
_JOBS = "jobs"
_HOME_FILES = (*SETTINGS_FILES, ENV_FILE)
_SETTLE = 0.2
_SETTLE_EMPTY = 0.6  # A missing or empty file is more likely to be a save under way.
_RETRY_POLLS = 30  # A failed read, unlike a typing error, may pass without the file changing.
_FEW_FILES = 100  # To look at so many costs next to nothing.

_Stamp = tuple[int, int, int, int] | None
"""Size, inode and times of change; None for a file that is not there."""

_LOOK_AGAIN: _Stamp = (-1, 0, 0, 0)


@frozen
class Catalog:
    home: Home
    jobs: Mapping[str, Job]
    """A job whose file did not change is the same object from one catalog to the next."""
    broken: Mapping[str, str]
    """Errors by path relative to the home. A broken file's last good version stays in use."""
    names: frozenset[str]
    """Every job that has a file, broken or not."""
    safeguards: Safeguards = safeguards.NONE
    followers: Mapping[str, list[Job]] = field(default_factory=dict, compare=False)
    """By job, the enabled jobs that say `after` it."""

    @property
    def broken_jobs(self) -> dict[str, str]:
        """The file of each job that is in `broken`."""
        files = (file for file in self.broken if file.startswith(f"{_JOBS}/"))
        return {name: its[0] for name, its in _by_name(files).items()}


@frozen
class _Survey:
    """The state of a home's files at one moment."""

    stamps: dict[str, _Stamp]
    job_files: list[str]
    folder_problems: tuple[Problem, ...] = ()


def _job_files(root: Path) -> list[str]:
    """Raises ConfigError if the folder cannot be listed. Editors' own files are left out."""
    try:
        entries = os.listdir(root / _JOBS)
    except OSError as error:
        # With the settings gone too, the disk is away; nobody removed the jobs.
        if isinstance(error, FileNotFoundError) and is_home(root):
            return []
        raise ConfigError(Problem(_JOBS, None, f"cannot be read: {error.strerror}")) from None
    files = [
        f"{_JOBS}/{entry}"
        for entry in entries
        if entry.lower().endswith((".yaml", ".yml")) and entry[0] not in ".#~"
    ]
    if len(files) > MAX_JOBS:
        raise ConfigError(Problem(_JOBS, None, f"has more than the limit of {MAX_JOBS:,} jobs"))
    return files


def _by_name(files: Iterable[str]) -> dict[str, list[str]]:
    named: dict[str, list[str]] = {}
    for file in sorted(files):
        named.setdefault(file[len(_JOBS) + 1 : file.rindex(".")], []).append(file)
    return named


def _stamp(path: str) -> _Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def _differing(old: Mapping[str, _Stamp], new: Mapping[str, _Stamp]) -> set[str]:
    return {file for file, _ in old.items() ^ new.items()}


class Watcher:
    """Reads a home, and later only what changed. Blocking: the daemon calls it from a thread."""

    def __init__(
        self,
        root: Path,
        environ: Mapping[str, str] | None = None,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        """Raises ConfigError if the settings are broken; a broken job is only listed."""
        self._root = root.absolute()
        self._environ = environ
        self._sleep = sleep
        self._polls = 0
        self._events: FileEvents | None = None
        self._files: dict[str, list[str]] = {}
        self._includes: dict[str, list[str]] = {}
        self._built: dict[str, Job | ConfigError] = {}
        self._safeguards: dict[str, Safeguards] = {}
        self._home_error: ConfigError | None = None
        self.documents: dict[str, Document] = {}
        """Each readable job as written, by name."""
        self.errors: dict[str, ConfigError] = {}
        """What `catalog.broken` says, problem by problem."""
        self._seen = self._survey()
        self.catalog = Catalog(load_home(self._root, environ), {}, {}, frozenset())
        self._load(self._seen, set(self._seen.job_files), set())

    def poll(self) -> bool:
        """Replace `catalog` if a file changed, and say whether one did."""
        self._polls += 1
        if self._polls % _RETRY_POLLS == 0:
            self._seen.stamps.update(dict.fromkeys(self.errors, _LOOK_AGAIN))
        if self._quiet() and self._polls % _RETRY_POLLS:
            return False
        first = self._survey()
        if first == self._seen:
            return False
        self.close()  # The files to watch may have changed too.
        changed = _differing(self._seen.stamps, first.stamps)
        hollow = any((first.stamps.get(file) or (0,))[0] == 0 for file in changed)
        self._sleep(_SETTLE_EMPTY if hollow else _SETTLE)
        second = self._survey()
        before = self.catalog
        self._load(
            second,
            changed=_differing(self._seen.stamps, second.stamps),
            moving=_differing(first.stamps, second.stamps),
        )
        if self.catalog == before:
            self.catalog = before
        return self.catalog is not before

    def close(self) -> None:
        if events := self._events:
            self._events = None
            events.close()

    def _quiet(self) -> bool:
        """Whether file events show that nothing has changed since the last survey."""
        if events := self._events:
            if not events.any() and not self._moved(events.unwatched, self._seen):
                return True
            self.close()
        elif sys.platform == "linux" and len(self._seen.stamps) > _FEW_FILES:
            from tiercron.config.file_events import FileEvents

            # The survey that follows finds whatever changed before the watches began.
            with suppress(OSError):
                self._events = FileEvents(self._root, _JOBS, self._seen.stamps)
        return False

    def _survey(self) -> _Survey:
        problems: tuple[Problem, ...] = ()
        try:
            job_files = _job_files(self._root)
        except ConfigError as error:
            job_files, problems = [], error.problems
        included = {file for files in self._includes.values() for file in files}
        root = f"{self._root}/"
        stamps = {file: _stamp(root + file) for file in (*_HOME_FILES, *job_files)}
        stamps |= {file: _stamp(os.path.join(root, file)) for file in included}
        return _Survey(stamps, job_files, problems)

    def _load(self, survey: _Survey, changed: set[str], moving: set[str]) -> None:
        """Take in the changed files. Those still being written wait for the next poll."""
        home = self.catalog.home
        if not changed.isdisjoint(_HOME_FILES) and moving.isdisjoint(_HOME_FILES):
            home = self._read_home(survey, moving)
        if not survey.folder_problems:
            self._read_jobs(home, survey, changed, moving)
        survey.stamps.update(dict.fromkeys(moving, _LOOK_AGAIN))
        self._seen = survey
        self._publish(home, survey)

    def _moved(self, files: Iterable[str], survey: _Survey) -> set[str]:
        return {f for f in files if _stamp(os.path.join(self._root, f)) != survey.stamps.get(f)}

    def _read_home(self, survey: _Survey, moving: set[str]) -> Home:
        home, error = self.catalog.home, None
        try:
            home = load_home(self._root, self._environ)
        except ConfigError as broken:
            error = broken.with_traceback(None)
        if moved := self._moved(_HOME_FILES, survey):
            moving |= moved
            return self.catalog.home
        self._home_error = error
        return self.catalog.home if home == self.catalog.home else home

    def _read_jobs(self, home: Home, survey: _Survey, changed: set[str], moving: set[str]) -> None:
        old, new = self._files, _by_name(survey.job_files)
        unsettled = {
            name for table in (old, new) for name in table if not moving.isdisjoint(table[name])
        }
        for name in unsettled:
            moving.update(new.get(name, ()))
            if name in old:
                new[name] = old[name]
            else:
                del new[name]
        for name in old.keys() - new.keys():
            for table in self.documents, self._includes, self._built, self._safeguards:
                table.pop(name, None)
        renamed, self._files = old.keys() != new.keys(), new
        for name, files in new.items():
            if name not in unsettled and (files != old.get(name) or files[0] in changed):
                self._read_job(home, name, survey, moving)
            elif (document := self.documents.get(name)) and (
                home is not self.catalog.home
                or (renamed and document.data.keys() & {"inputs", "after"})
                or not changed.isdisjoint(self._includes.get(name, ()))
            ):
                self._build_job(home, name, survey, moving)

    def _read_job(self, home: Home, name: str, survey: _Survey, moving: set[str]) -> None:
        document: Document | ConfigError
        try:
            document = read_document(self._root, only_file(self._files[name]))
        except ConfigError as error:
            document = error.with_traceback(None)
        if self.catalog.names and (moved := self._moved(self._files[name], survey)):
            moving |= moved
        elif isinstance(document, ConfigError):
            self._built[name] = document
            self.documents.pop(name, None)
        else:
            self.documents[name] = document
            self._includes.pop(name, None)
            if included := included_files(document):
                self._includes[name] = included
            for file in included:
                survey.stamps.setdefault(file, _stamp(os.path.join(self._root, file)))
            self._build_job(home, name, survey, moving)

    def _build_job(self, home: Home, name: str, survey: _Survey, moving: set[str]) -> None:
        built: Job | ConfigError
        try:
            built = build_job(home, name, self.documents[name], self._files)
        except ConfigError as error:
            built = error.with_traceback(None)
        self._safeguards[name] = safeguards.of_job(home, name, self.documents[name])
        included = self._includes.get(name, ())
        moving |= self._moved(included, survey)
        if moving.isdisjoint(included):
            current = self.catalog.jobs.get(name)
            # An edit to a comment alone is no reason to reload anything.
            same = (
                current
                and isinstance(built, Job)
                and current.model_copy(update={"source": built.source}) == built
            )
            self._built[name] = current if current and same else built

    def _publish(self, home: Home, survey: _Survey) -> None:
        last_good = self.catalog.jobs
        jobs: dict[str, Job] = {}
        errors = {self._home_error.problems[0].file: self._home_error} if self._home_error else {}
        if survey.folder_problems:
            errors[_JOBS] = ConfigError(*survey.folder_problems)
        for name, files in self._files.items():
            built = self._built.get(name)
            if isinstance(built, ConfigError):
                errors[files[0]], built = built, last_good.get(name)
            if built:
                jobs[name] = built
        while cycle := find_cycle(jobs.values()):
            # The last catalog had no cycle, so an edited job closed this one.
            for name in (name for name in cycle if jobs[name] is not last_good.get(name)):
                errors[self._files[name][0]] = cycle_error(self.documents[name], cycle)
                if name in last_good:
                    jobs[name] = last_good[name]
                else:
                    del jobs[name]
        self.errors = errors
        broken = {file: str(error) for file, error in errors.items()}
        guards = safeguards.of_home(home, self._safeguards.values())
        names, followers = frozenset(self._files), _followers(jobs.values())
        self.catalog = Catalog(home, jobs, broken, names, guards, followers)


def _followers(jobs: Iterable[Job]) -> dict[str, list[Job]]:
    found: dict[str, list[Job]] = {}
    for job in jobs:
        if job.after and job.enabled:
            found.setdefault(job.after, []).append(job)
    return found


def _documents(home: Home, pattern: re.Pattern[bytes]) -> Iterator[tuple[str, Document]]:
    """For a process that has no catalog: the readable job files that match, or are links."""
    with suppress(ConfigError):
        for name, (file, *_) in _by_name(_job_files(home.root)).items():
            with suppress(ConfigError):
                source = read_bytes(home.root, file)
                if pattern.search(source) or os.path.islink(home.root / file):
                    yield name, parse_document(file, source)


def read_safeguards(home: Home) -> Safeguards:
    documents = _documents(home, safeguards.MAY_MATTER)
    return safeguards.of_home(home, [safeguards.of_job(home, *found) for found in documents])


def read_followers(home: Home) -> dict[str, list[Job]]:
    """As in a catalog. A job whose file has an error follows nothing."""
    jobs = []
    for name, document in _documents(home, re.compile(rb"after|\0")):
        if document.data.get("after"):
            with suppress(ConfigError):
                jobs.append(load_job(home, name))
    return _followers(jobs)


def job_names(home: Home) -> dict[str, list[str]]:
    """Every job that has a file, broken or not, with its files."""
    return _by_name(_job_files(home.root))


def job_name(home: Home, typed: str) -> str:
    """As its file spells it, even if that is broken. Raises UsageError with a suggestion."""
    return _spelled(typed, job_names(home))


def _spelled(typed: str, files: Mapping[str, list[str]]) -> str:
    try:
        return known("job", typed, files)
    except ValueError as error:
        raise UsageError(str(error)) from None


def load_job(home: Home, name: str) -> Job:
    """Read one job. Raises UsageError with a suggestion, or ConfigError."""
    files = job_names(home)
    name = _spelled(name, files)
    document = read_document(home.root, only_file(files[name]))
    job = build_job(home, name, document, files)
    upstream, waiting = {name: job}, jobs_before(job)
    while waiting:
        if (other := waiting.pop()) not in upstream:
            with suppress(ConfigError):  # That job's own fault, which stops only itself.
                source = read_document(home.root, only_file(files[other]))
                upstream[other] = build_job(home, other, source, files)
                waiting += jobs_before(upstream[other])
    if name in (cycle := find_cycle(upstream.values())):
        raise cycle_error(document, cycle)
    return job
