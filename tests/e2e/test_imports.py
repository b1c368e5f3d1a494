"""A job or a command pays only for the imports that it uses."""

import re
from importlib.util import find_spec

import pytest

from tests.support.homes import until

_OTHER_FEATURES = {
    "agents": "tiercron.runs.agent tiercron.runs.tools tiercron.runs.plugins",
    "MCP": "tiercron.runs.tools.mcp mcp httpx2",
    "batches": "tiercron.failover.batches tiercron.providers.batches",
    "compare": "tiercron.runs.compare tiercron.cli.compare tiercron.llm.judge",
    "documents": "tiercron.runs.inputs.documents pypdfium2 python_calamine feedparser selectolax",
    "inputs and items": "tiercron.runs.inputs tiercron.runs.items.each_item",
    "migrations": "sqlalchemy alembic",
    "the web": "tiercron.web starlette uvicorn prometheus_client",
}


@pytest.fixture
def folder(folder):
    folder.job(schedule="every 1s")
    folder.environ["PYTHONPROFILEIMPORTTIME"] = "1"
    return folder


def imported(log, among):
    # A module that has been moved must not pass for one that is not imported.
    assert all(map(find_spec, among))
    found = set(re.findall(r"^import time:.*\| +(\S+)$", log, re.MULTILINE))
    assert "tiercron.store.tables" in found
    return found & set(among)


@pytest.mark.parametrize("way", ["run", "serve"])
def test_a_plain_prompt_job_imports_no_other_feature(folder, way):
    if way == "run":
        log = folder.cli("run", "job").stderr
    else:
        with folder.daemon():
            until(lambda: folder.runs("status = 'ok'"))
        log = folder.log
    assert not imported(log, " ".join(_OTHER_FEATURES.values()).split())


@pytest.mark.parametrize(("command", "code"), [("status", 1), ("jobs", 0), ("runs", 0)])
def test_a_listing_imports_nothing_that_runs_a_job(folder, command, code):
    folder.job(schedule="0 7 * * *")
    heavy = "tiercron.engine asyncio sqlalchemy alembic apscheduler httpx croniter jinja2 rich"
    assert not imported(folder.cli(command, code=code).stderr, heavy.split())
