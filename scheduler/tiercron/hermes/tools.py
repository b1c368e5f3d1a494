"""Give a job the tools and skills that it had in Hermes, and never more.

A job that lists no toolsets had nearly all of them, and mostly used none. It stays a plain prompt
unless it has a `workdir`, a skill or a link to open, or speaks of an MCP server.
"""

import glob
import os
import re
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from tiercron.config.skills import AUTO
from tiercron.hermes.drafts import Draft
from tiercron.hermes.plugins import HermesPlugins
from tiercron.hermes.prompts import as_text
from tiercron.hermes.report import shown_name
from tiercron.hermes.servers import Servers
from tiercron.hermes.settings import Conversion
from tiercron.hermes.skills import HermesSkills
from tiercron.hermes.toolsets import JobToolsets, Toolsets

_OURS = frozenset({"file", "terminal", "web", "skills", "delegation"})
_PROJECT_FILES = (".hermes.md", "HERMES.md", "AGENTS.md", "agents.md", "CLAUDE.md", "claude.md")
_NOT_DESTRUCTIVE = (
    "It is no shell command that deletes a whole folder or many files, discards work in git, "
    "or wipes a database."
)
_LINK = re.compile(r"https?://[^\s<>\"'`)\]]+", re.I)
_SEARCHES = re.compile(r"\b(search|google|look up|research)\b", re.I)
_WRITES = re.compile(
    r"\b(save|append|edit|overwrite|write_file)\b"
    r"|\b(write|update|create|store)\b[^.\n]{0,60}(\bfiles?\b|\w\.[a-z]{2,4}\b)",
    re.I,
)
_LEAVES_SANDBOX = re.compile(
    r"\b(curl|wget|ssh|scp|rsync|gh|docker|kubectl|systemctl|journalctl|sudo"
    r"|git (pull|push|fetch|clone)|(pip|npm|apt) install)\b"
)
_COMMANDS = re.compile(r"```(bash|sh|shell|console)\b")
_OTHER_TOOLS = re.compile(
    r"\b(web_search|x_search|browser_[a-z]+|execute_code|vision_analyze|image_generate"
    r"|text_to_speech|session_search|(?i:search the web))\b"
)


class HermesTools:
    def __init__(self, conversion: Conversion) -> None:
        source = self._source = conversion.source
        self.servers, self.plugins = Servers(conversion), HermesPlugins(conversion)
        self.skills = HermesSkills(source, conversion.notes)
        self._toolsets = Toolsets(source, self.servers.enabled)
        turns = source.take("agent", "max_turns") or source.config.pop("max_turns", None)
        self._max_turns = min(turns, 1000) if type(turns) is int and turns > 0 else 90
        backend = source.peek("terminal", "backend") or source.peek("terminal", "env_type")
        self._backend = str(backend or source.variable("TERMINAL_ENV") or "local")

    def grant(self, draft: Draft) -> None:
        job = draft.hermes
        had = self._toolsets.of(job.enabled_toolsets)
        text = "\n".join([job.prompt, *self._skills(draft, had)])
        self._folder(draft, had, text)
        self._web(draft, had, text)
        self._mcp(draft, had, text)
        if "delegation" in had.named:
            draft.add("tools", {"delegate": True})
        others = [name for name in had.toolsets if name in had.named and name not in _OURS]
        if lacking := [name for name in others if not self.plugins.give_toolset(draft, name)]:
            names = ", ".join(map(shown_name, lacking))
            draft.disable(f"it expects toolsets that tiercron does not have ({names})")
        if "tools" in draft.fields or "skills" in draft.fields:
            self._as_agent(draft, text)

    def _as_agent(self, draft: Draft, text: str) -> None:
        self.plugins.give_hooks(draft)
        tools = draft.fields.get("tools", {})
        if tools:
            draft.fields["max_turns"] = self._max_turns
        else:
            draft.notes.append("it has its skills but no `tools`; add any that they call for")
        if tools and self._source.peek("hooks", "pre_tool_call"):
            draft.disable("a shell hook in Hermes checks its tool calls; make that a plugin's hook")
        if tool := _OTHER_TOOLS.search(text):
            draft.disable(f"its prompt or skill asks for a tool that is not here ({tool[0]})")
        if "shell" in tools and (command := _LEAVES_SANDBOX.search(text)):
            why = "`shell` has no network and sees one folder; use a `command` input"
            draft.disable(f"its prompt or skill runs `{command[0]}`, but {why}")
        if "shell" not in tools and _COMMANDS.search(text):
            draft.disable("its prompt or skill has commands to run, and it has no `tools.shell`")

    def _skills(self, draft: Draft, had: JobToolsets) -> list[str]:
        """Returns their instructions."""
        job, paths, bodies = draft.hermes, [], []
        for name in job.skills or filter(None, [job.skill]):
            try:
                skill, has_scripts = self.skills.find(name)
            except ValueError as error:
                draft.disable(str(error))
                continue
            paths.append(skill.path)
            bodies.append(skill.body)
            if has_scripts:
                why = "which a model here cannot run; make them `command` inputs"
                draft.disable(f"its skill {shown_name(name)} has scripts, {why}")
        if not (job.skills or job.skill) and "skills" in had.named and self.skills.folders:
            paths.append(AUTO)
        if paths:
            draft.fields["skills"] = list(dict.fromkeys(paths))
        return bodies

    def _folder(self, draft: Draft, had: JobToolsets, text: str) -> None:
        workdir, wanted = draft.hermes.workdir, {"file", "terminal"}.intersection(had.toolsets)
        if not workdir and not wanted & had.named:
            return
        folder = os.path.expanduser(workdir or str(self._source.peek("terminal", "cwd") or ""))
        if not (os.path.isabs(folder) and os.path.isdir(folder)):
            draft.disable(
                "its `workdir` is not a full path that exists on this machine"
                if workdir
                else "`tools.files` and `tools.shell` work in one folder, and it has no `workdir`"
            )
            return
        paths = (os.path.join(folder, name) for name in _PROJECT_FILES)
        if workdir and (path := next(filter(os.path.isfile, paths), None)):
            draft.add("inputs", {"project": {"file": as_text(glob.escape(path))}})
        if not wanted:
            return
        if self._backend != "local":
            place = f"Hermes's {shown_name(self._backend)} backend"
            draft.disable(f"its files and commands were in {place}, not on this machine")
        elif self._source.root.resolve().is_relative_to(Path(folder).resolve()):
            draft.disable("its folder holds Hermes's keys; give `tools.files` a smaller one")
        else:
            self._local_tools(draft, folder, wanted, text)

    def _local_tools(self, draft: Draft, folder: str, wanted: set[str], text: str) -> None:
        if "file" in wanted:
            draft.add("tools", {"files": folder})
        if "terminal" in wanted:
            draft.add("tools", {"shell": {"dir": folder, "write": True}})
            draft.notes.append(
                "its `shell` has no network, and sees only its folder and the system"
            )
            # Hermes refuses destructive commands to a scheduled job, unless it is told not to.
            if self._source.peek("approvals", "cron_mode") != "approve":
                draft.fields["approve_tools"] = _NOT_DESTRUCTIVE
        elif _WRITES.search(text):
            draft.disable(
                "it seems to write files, and `tools.files` only reads; deliver to a file"
            )
        else:
            draft.notes.append("it can read the files in its folder, but not change them")

    def _web(self, draft: Draft, had: JobToolsets, text: str) -> None:
        job, links = draft.hermes, _LINK.findall(text)
        has_data = job.script or job.has_monitor or set(draft.reads) - {draft.name}
        if "web" not in had.named and (has_data or not links):
            if "skills" in draft.fields and "web_extract" in text:
                draft.disable("its prompt or skill opens pages; list their hosts in `tools.fetch`")
            return
        hosts = list(dict.fromkeys(map(_public_host, links)))
        blocklist = self._source.peek("security", "website_blocklist")
        restricted = isinstance(blocklist, dict) and blocklist.get("enabled")
        if links and ("web" not in had.toolsets or restricted or None in hosts):
            draft.disable(
                "it cannot open a link in its prompt or skill; add a `url` input if it must"
            )
            return
        if links:
            draft.add("tools", {"fetch": hosts})
            draft.notes.append("it can open pages on the hosts in `tools.fetch`, but not search")
        if not links or _SEARCHES.search(_LINK.sub("", job.prompt)):
            fix = "give it an MCP server that searches, or hosts in `tools.fetch`"
            draft.disable(f"it expects the `web` toolset, and there is no web search here; {fix}")

    def _mcp(self, draft: Draft, had: JobToolsets, text: str) -> None:
        granted = {}
        for name in had.servers:
            access, shown = self.servers.enabled[name], shown_name(name)
            word = r"[\W_]".join(map(re.escape, re.split(r"[\W_]", name)))
            spoken_of = rf"\bmcp[\W_]+(server\W+)?{word}(\b|_)|\b{word}\W+(mcp|tools?)\b"
            needed = name in had.named or re.search(spoken_of, text, re.I)
            if not (needed or draft.hermes.enabled_toolsets):
                if re.search(rf"\b{word}\b", text, re.I):
                    draft.notes.append(f"if it uses the MCP server {shown}, add it to `tools.mcp`")
            elif not access.fault:
                granted[access.name] = access.grant
            elif needed:
                draft.disable(f"it needs the MCP server {shown}, but {access.fault}")
            else:
                draft.notes.append(f"it does not get the MCP server {shown}, since {access.fault}")
        if granted:
            draft.add("tools", {"mcp": granted})


def _public_host(link: str) -> str | None:
    """None for an address on a private network, which Hermes's `web` toolset refuses."""
    try:
        parts = urlsplit(link.rstrip(".,;:!?"))
        host, port = parts.hostname or "", parts.port
    except ValueError:
        return None
    with suppress(ValueError):
        return host if ip_address(host).is_global and not port else None
    private = host.endswith((".local", ".localhost", ".lan", ".internal", ".home.arpa"))
    return host if re.fullmatch(r"[\w-]+(\.[\w-]+)+", host) and not (private or port) else None
