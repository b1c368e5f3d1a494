"""From Hermes's jobs to job files.

A job arrives disabled if it would run more often than in Hermes, or without something it needs.
"""

import os
import re
from functools import cache, partial
from typing import Any

from tiercron.config.fields import http_url, parse_zone
from tiercron.hermes.drafts import Draft
from tiercron.hermes.models import Models
from tiercron.hermes.prompts import disable_readers, link, write_prompt
from tiercron.hermes.records import CronSettings, HermesJob
from tiercron.hermes.report import Notes, shown_name
from tiercron.hermes.schedules import convert_schedule
from tiercron.hermes.scripts import find_script
from tiercron.hermes.settings import Conversion
from tiercron.hermes.source import CONFIG, JOBS
from tiercron.hermes.targets import Targets
from tiercron.hermes.tools import HermesTools
from tiercron.hermes.writing import Names, has_credential, slug
from tiercron.routing.privacy import find

_HARMLESS = frozenset(
    {"attach_to_session", "failure_deliver", "wrap_response", "description", "notes", "tags"}
)
"""Fields that stay behind, and change neither when a job runs nor what it does."""


def _timeout(*choices: object) -> str:
    """The first choice that is a number of seconds, or Hermes's default."""
    numbers = (re.fullmatch(r"([1-9][0-9]{0,7})(\.[0-9]*)?", str(each)) for each in choices)
    seconds = next((int(number[1]) for number in numbers if number), 3600)
    return f"{seconds}s" if seconds % 60 else f"{seconds // 60}m"


class Jobs:
    def __init__(self, conversion: Conversion, targets: Targets, now: float) -> None:
        self._conversion, self._targets, self._now = conversion, targets, now
        self._script = cache(partial(find_script, conversion.source))
        cron = CronSettings.read(
            conversion.source.config.pop("cron", {}), f"{CONFIG}: cron", conversion.notes
        )
        self._cron, self.models = cron or CronSettings(), Models(conversion, cron)
        self.tools = HermesTools(conversion)
        self._timeout = _timeout(
            conversion.source.variable("HERMES_CRON_SCRIPT_TIMEOUT"),
            self._cron.script_timeout_seconds,
        )

    def convert(self) -> list[Draft]:
        drafts = [draft for draft in self._named() if self._has_work(draft)]
        link(drafts)
        for draft in drafts:
            self._schedule(draft)
            self._deliver(draft)
            self._monitor(draft)
            if not draft.hermes.no_agent:
                self.models.choose(draft)
                self.tools.grant(draft)
                write_prompt(draft)
        disable_readers(drafts)
        return drafts

    def _named(self) -> list[Draft]:
        drafts, names = [], Names()
        for index, entry in enumerate(self._conversion.source.jobs):
            own = Notes()
            if not (job := HermesJob.read(entry, f"{JOBS}: jobs[{index}]", own)):
                self._conversion.notes += own
                continue
            # Hermes names a job after the start of its prompt, and a name is shown in alerts.
            title = "" if find(job.name) else job.name
            name = names.take(slug(title) or slug(f"job {job.id}"))
            described = {"description": title} if title and title != name else {}
            drafts.append(Draft(name, job, described, [note.message for note in own]))
            if unknown := [shown_name(n) for n in job.unknown() if n not in _HARMLESS]:
                why = "may limit when it runs or what it costs"
                drafts[-1].disable(f"a field that is not known here ({', '.join(unknown)}) {why}")
        return drafts

    def _has_work(self, draft: Draft) -> bool:
        job, fault = draft.hermes, "it has no script" if draft.hermes.no_agent else "it is empty"
        try:
            if job.script and job.no_agent:
                draft.fields |= self._command(draft, job.script)
            elif job.script:
                draft.add("inputs", {"script": self._command(draft, job.script) | {"gate": True}})
        except ValueError as error:
            draft.disable(fault := str(error))
        asks = job.prompt or job.context_from or job.skills or job.skill or job.has_monitor
        if {"command", "inputs"} & draft.fields.keys() or (asks and not job.no_agent):
            return True
        self._conversion.notes.add(f"job {draft.name}", f"not carried over: {fault}")
        return False

    def _command(self, draft: Draft, name: str) -> dict[str, Any]:
        """The settings that run a script. Raises ValueError if Hermes would refuse to."""
        job = draft.hermes
        script = self._script(name, job.workdir, job.interpreter)
        if not script.exists:
            draft.disable("its script is not in scripts/, or cannot be read")
        for setting, path in ("workdir", job.workdir), ("interpreter", job.interpreter):
            path = os.path.expanduser(path)
            if path and not (os.path.isabs(path) and os.path.exists(path)):
                draft.disable(f"its `{setting}` is not a full path that exists on this machine")
        if script.names_hermes:
            draft.notes.append("its script mentions Hermes's home; check that it works without")
        draft.add("env", self._conversion.variables_for_code(script.variables))
        return {"command": script.command, "timeout": self._timeout}

    def _monitor(self, draft: Draft) -> None:
        job = draft.hermes
        if not job.has_monitor:
            return
        if job.no_agent:
            draft.disable("it has a monitor and `no_agent`, which Hermes does not allow together")
            return
        try:
            if job.monitor_script:
                source = self._command(draft, job.monitor_script)
            else:
                source = {"url": self._monitor_url(draft), "timeout": "30s"}
        except ValueError as error:
            draft.disable(f"its monitor cannot be used: {error}")
            return
        draft.add("inputs", {"monitor": source})
        draft.fields["when"] = "changed"
        draft.notes.append("the model gets the watched source and its own last answer, but no diff")
        if job.script or set(draft.reads) - {draft.name}:
            draft.disable(
                "`when: changed` looks at all of its inputs, not the monitor alone, "
                "so it could call the model more often than in Hermes"
            )

    def _monitor_url(self, draft: Draft) -> str:
        url = http_url(draft.hermes.monitor_url)
        if has_credential(url):
            return self._conversion.env.hide(f"monitor {draft.name} url", url)
        return url.replace("${", "$${")

    def _schedule(self, draft: Draft) -> None:
        job, zone = draft.hermes, self._conversion.zone
        if not self._cron.catch_up_missed:
            draft.fields["catch_up"] = "none"
        try:
            if job.timezone:
                zone = parse_zone(job.timezone)
                draft.fields["timezone"] = zone.key
            text, change = convert_schedule(job, self._now, zone)
        except ValueError as error:
            draft.disable(str(error))
            return
        draft.fields["schedule"] = text
        if not job.enabled or job.paused_at or job.state in ("paused", "completed"):
            draft.disable("it is paused in Hermes")
        if job.repeat.left and not text.startswith("at "):
            draft.disable(f"Hermes would stop after {job.repeat.left} more runs; tiercron will not")
        draft.notes += filter(None, [change])

    def _deliver(self, draft: Draft) -> None:
        found = self._targets.of(draft.hermes)
        draft.notes += found.notes
        if found.names:
            draft.fields["deliver"] = found.names
        elif found.lost:
            draft.disable("none of its destinations is carried over, so nobody would hear from it")
        if found.names or found.notes:
            awake = " and output is not asleep" if draft.hermes.no_agent else ""
            draft.fields["deliver_if"] = f"output is not silent{awake}"
