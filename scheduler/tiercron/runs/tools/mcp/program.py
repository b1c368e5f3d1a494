"""The program that a server's `command` starts, and the variables that it gets."""

import os
import re
import shlex
import shutil
from contextlib import suppress

from tiercron.config.home import Home
from tiercron.config.mcp import McpServer
from tiercron.config.problems import quoted
from tiercron.runs.tools.mcp.faults import Misconfigured

# Fewer than a job's command gets: a server is a stranger's code, and may show them to the model.
_INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|TERM|LANG|LC_\w+|TZ|TMPDIR|XDG_\w+"
    r"|(?i:(?:https?|all|no)_proxy)|SSL_CERT_(?:FILE|DIR)|NODE_EXTRA_CA_CERTS"
)


def environment(home: Home, server: McpServer) -> dict[str, str]:
    inherited = {k: v for k, v in home.command_env.items() if _INHERITED.fullmatch(k)}
    return inherited | server.env


def command_line(home: Home, name: str, server: McpServer) -> list[str]:
    """Raises Misconfigured if there is no such program."""
    path = environment(home, server).get("PATH", os.defpath)
    path = os.pathsep.join(str(home.root / folder) for folder in path.split(os.pathsep))

    def find(program: str) -> str | None:
        program = os.path.expanduser(program)
        return shutil.which(home.root / program if "/" in program else program, path=path)

    words = [(server.command or "").strip()]
    if not find(words[0]):
        with suppress(ValueError):  # People also write the arguments into `command`.
            words = shlex.split(words[0]) or words
    if program := find(words[0]):
        return [os.fspath(program), *words[1:], *server.args]
    if (home.root / words[0]).is_file():
        fix = "make the file executable, and write its path with a slash, as in ./server.py"
    else:
        fix = f"install it, or give its full path in mcp_servers.{name}.command"
    raise Misconfigured(f"cannot start: there is no program {quoted(words[0])}", fix)
