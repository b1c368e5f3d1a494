"""The `fetch` tool: read a page on one of the job's hosts."""

import asyncio
from collections.abc import Sequence

import httpx

from tiercron.config.hosts import AllowedHost, port_of
from tiercron.config.job import UrlInput
from tiercron.core.clock import span
from tiercron.core.errors import Failed, OffLimits
from tiercron.core.messages import Tool
from tiercron.core.proxies import is_this_machine
from tiercron.core.threads import on_own_thread
from tiercron.runs.inputs.fetch import Download, fetch
from tiercron.runs.inputs.pages import page_text
from tiercron.runs.job_run import JobRun
from tiercron.runs.tools.pictures import picture_in
from tiercron.runs.tools.toolset import Effect, OfferedTool, ToolOutput, ToolUse

_LONGEST_WAIT = 60.0
_AS_AN_INPUT = UrlInput.model_construct(url="")
_URL = {"type": "string", "maxLength": 8000}
_SCHEMA = {"type": "object", "properties": {"url": _URL}, "required": ["url"]}


class Fetch:
    def __init__(self, run: JobRun, hosts: Sequence[AllowedHost]) -> None:
        self._run, self._hosts = run, hosts
        self._names = ", ".join(host.written for host in hosts)

    async def list(self) -> Sequence[OfferedTool]:
        description = f"Get a web page or document as text. Only these are allowed: {self._names}"
        return [OfferedTool(Tool("fetch", description, _SCHEMA), Effect.READS, leaves=True)]

    async def call(self, use: ToolUse) -> ToolOutput:
        runtime, job, url = self._run.runtime, self._run.job, use.arguments["url"].strip()
        url = url if "://" in url else f"https://{url}"
        wait = min(job.timeout, _LONGEST_WAIT)
        try:
            page = await fetch(url, {}, wait, runtime.clock(), runtime.home.env, check=self._check)
            async with asyncio.timeout(job.timeout):
                return await on_own_thread((job.name, url), lambda _: self._output(page))
        except TimeoutError:
            return ToolOutput(f"the page could not be read within {span(job.timeout)}", True)
        except Failed as error:  # A site that is down is for the model to work around.
            return ToolOutput.of_error(error)

    def _check(self, url: httpx.URL, redirected: bool) -> None:
        what = "the page redirects to an address that" if redirected else "the address"
        if url.scheme not in ("http", "https"):
            raise OffLimits(f"{what} is not http or https")
        if url.userinfo:
            raise OffLimits(f"{what} has a user name or password, which is not allowed")
        if not any(host.allows(url) for host in self._hosts):
            where = url.netloc.decode(errors="replace")[:300]
            raise OffLimits(f"{what} is not allowed ({where}); you may fetch only {self._names}")
        # It shows the outputs of sensitive runs.
        web = self._run.runtime.home.settings.web
        if web and is_this_machine(url.host) and port_of(url) == web.listen[1]:
            raise OffLimits(f"{what} is tiercron's own dashboard, which no tool may see")

    def _output(self, page: Download) -> ToolOutput:
        if picture := picture_in(page.body, "it"):
            return ToolOutput("The picture:", images=(picture,))
        try:
            return ToolOutput(page_text(page, self._run.job, _AS_AN_INPUT))
        except Failed as error:  # The rest is advice for the author of a job.
            raise Failed(str(error).partition("; ")[0]) from None
