"""Call a job's tools directly, with no model."""

from contextlib import AsyncExitStack

import pytest

from tiercron.config.catalog import load_job, read_safeguards
from tiercron.engine.assembly import open_engine
from tiercron.runs.job_run import JobRun
from tiercron.runs.tools.granted import toolsets
from tiercron.runs.tools.toolset import ToolUse


class Granted:
    def __init__(self, run):
        self.run, self.toolsets = run, toolsets(run)

    @property
    def mark(self):
        return self.run.caller.sensitive_reason

    async def offered(self):
        return {o.tool.name: o for each in self.toolsets.values() for o in await each.list()}

    async def __call__(self, name, **arguments):
        toolset = self.toolsets.get(name) or self.toolsets["files"]
        return await toolset.call(ToolUse(name, arguments, "id", "key", self.run))

    async def text(self, name, **arguments):
        output = await self(name, **arguments)
        assert not output.is_error, output.text
        return output.text

    async def refusal(self, name, **arguments):
        output = await self(name, **arguments)
        assert output.is_error, output.text
        return output.text


@pytest.fixture
async def grant(folder):
    """Gives the tools of a new run of a job with these `tools` and other settings."""
    async with AsyncExitStack() as stack:
        engines = []

        async def grant(tools, **settings):
            folder.job("agent", tools=tools, **settings)
            if not engines:
                engines.append(await stack.enter_async_context(open_engine(folder.load())))
            runtime = engines[0].runtime
            await engines[0].guard(read_safeguards(runtime.home))
            job = load_job(runtime.home, "agent")
            return Granted(JobRun(runtime, engines[0].gateway, job, runtime.clock()))

        yield grant
