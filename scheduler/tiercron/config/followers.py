"""Which job a file names in `after`, even when the file cannot be loaded."""

import re
from collections.abc import Collection
from contextlib import suppress

from tiercron.config.catalog import Catalog, job_names, load_job
from tiercron.config.files import read_bytes
from tiercron.config.home import Home
from tiercron.config.problems import ConfigError

_AFTER = re.compile(rb"""(?m)^(?:\xef\xbb\xbf)?after:[ \t]*["']?([\w.-]+)""")
_DISABLED = re.compile(rb"(?mi)^enabled:[ \t]*(?:false|no|off)\b")


def _written_after(home: Home, file: str) -> str | None:
    with suppress(ConfigError):
        source = read_bytes(home.root, file)
        if (found := _AFTER.search(source)) and not _DISABLED.search(source):
            return found[1].decode()
    return None


def followed(catalog: Catalog) -> dict[str, str | None]:
    """By job, the job that it follows. A broken file that does not say is left out."""
    found = {name: job.after if job.enabled else None for name, job in catalog.jobs.items()}
    for file in catalog.broken:
        name = file.removeprefix("jobs/").rpartition(".")[0]
        unloaded = name in catalog.names and name not in found
        if unloaded and (after := _written_after(catalog.home, file)):
            found[name] = after
    return found


def unloaded_followers(
    home: Home, job: str, known: Collection[str], loaded: Collection[str]
) -> dict[str, str | None]:
    """For a process with no catalog: `job` for each broken file that follows it, and None for
    each of its `known` followers that no longer does."""
    found: dict[str, str | None] = {}
    for name, (file, *_) in job_names(home).items():
        if name not in loaded and (name in known or _written_after(home, file) == job):
            try:
                load_job(home, name)
                found[name] = None
            except ConfigError:
                found[name] = job
    return found
