"""Run the official conformance suite's client scenarios against our own client.

The suite starts this module again for each scenario, with the URL of that scenario's server.
"""

import asyncio
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

from tests.support.homes import HomeFolder
from tests.support.mcp_servers import McpHome
from tiercron.core.errors import NotNow
from tiercron.drill.simulator import Simulator
from tiercron.runs.tools.mcp.logins import Login
from tiercron.runs.tools.mcp.survey import survey

_NO_CLIENT = "it needs a client that was registered beforehand, which has no setting"
NOT_PASSED = {
    "elicitation-sep1034-client-defaults": "it wants a question answered, and we decline them",
    "auth/basic-cimd": "tiercron has no metadata document on the web, and registers itself instead",
    "auth/2025-03-26-oauth-metadata-backcompat": "the SDK refuses its metadata's other issuer",
    "auth/pre-registration": _NO_CLIENT,
    "auth/client-credentials-jwt": _NO_CLIENT,
    "auth/client-credentials-basic": _NO_CLIENT,
    "auth/cross-app-access-complete-flow": _NO_CLIENT,
}
_MOST_LOGINS = 3


async def _log_in(home):
    """As `auth login` does, with a person who agrees at once."""

    def browse(said):
        httpx.get(said.split()[1], follow_redirects=True, trust_env=False)

    runtime, loop = home.engine.runtime, asyncio.get_running_loop()
    login = Login(runtime, "s", runtime.home.settings.mcp_servers["s"])
    await login.sign_in(lambda said: loop.run_in_executor(None, browse, said))


async def _call_every_tool(user):
    (found,) = await survey(user.run.runtime, ["s"])
    if not (found.fault or found.tools):
        return  # `doctor` is content with a server that has no tools, and a run is not.
    for name, offered in (await user.offered()).items():
        arguments = dict.fromkeys(offered.tool.schema.get("required", ()), 2)
        print((await user.call(name.removeprefix("s__"), **arguments)).text)


async def client(url):
    with tempfile.TemporaryDirectory() as root:
        home = await McpHome(HomeFolder(Path(root), Simulator())).serve({"url": url})
        try:
            for _ in range(_MOST_LOGINS):
                try:
                    return await _call_every_tool(home.run())
                except NotNow as error:
                    if "auth login" not in str(error):
                        raise
                    await _log_in(home)
        finally:
            await home.close()


def suite(chosen):
    live = Path(os.environ.get("TIERCRON_LIVE_DIR") or Path(__file__).parents[2] / ".live")
    program = live / "mcp/node_modules/.bin/conformance"
    env = os.environ | {"PATH": f"{live}/node/bin{os.pathsep}{os.environ['PATH']}"}

    def conformance(*args):
        return subprocess.run([program, *args], env=env, capture_output=True, text=True)

    surprises = 0
    for name in chosen or re.findall(r"(?m)^  - (\S+)", conformance("list", "--client").stdout):
        command = f"{sys.executable} -m {__spec__.name}"
        done = conformance("client", "--command", command, "--scenario", name)
        passed = done.returncode == 0
        print(name, "passed" if passed else f"did not pass: {NOT_PASSED.get(name)}", flush=True)
        if passed == (name in NOT_PASSED):
            surprises += 1
            print(done.stdout, done.stderr)
    return 1 if surprises else 0


if __name__ == "__main__":
    if "://" in sys.argv[-1]:
        asyncio.run(client(sys.argv[-1]))
    else:
        sys.exit(suite(sys.argv[1:]))
