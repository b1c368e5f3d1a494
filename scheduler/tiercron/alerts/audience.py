"""Which targets hear of an incident. Pure.

A job's `alerts.to` takes the home's place for the job's own trouble. Trouble of the home, such as
an exhausted pool, always goes to the home's targets, where someone can mend it. A job's targets
hear of it too if it has stopped a run of that job, since such a run gets no alert of its own.
"""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from tiercron.alerts.subjects import ABOUT_A_JOB, ABOUT_ITS_JOBS, Kind, split
from tiercron.config.settings import Settings
from tiercron.core.frozen import frozen
from tiercron.store.incidents import jobs_of, told_to
from tiercron.store.tables import Incident

_NOT_STOPPED = ("answered by ", "no answer for ", "due ", "ok")
"""How an incident's entry for a job begins if its run went on, or is yet to come."""


@frozen
class Audience:
    settings: Settings
    chosen: Mapping[str, Sequence[str]]
    """By job, its `alerts.to`."""

    def of(self, incident: Incident) -> list[str]:
        jobs = jobs_of(incident)
        if owner := _owner(incident):
            return list(self._of_job(owner))
        kind, name = split(incident.subject)
        if kind in ABOUT_ITS_JOBS and jobs:
            return list(dict.fromkeys(to for job in jobs for to in self._of_job(job)))
        stopped = [job for job, fate in jobs.items() if fate and not fate.startswith(_NOT_STOPPED)]
        if kind is Kind.FILE and name.startswith("jobs/"):
            stopped.append(PurePosixPath(name).stem)
        theirs = (to for job in stopped if job in self.chosen for to in self._of_job(job))
        return list(dict.fromkeys((*self.settings.alert_targets, *theirs)))

    def told(self, incident: Incident) -> list[str]:
        if incident.told_at is None:
            return []
        names = told_to(incident)
        return list(self.settings.alert_targets) if names is None else names

    def untold(self, incident: Incident) -> list[str]:
        told = self.told(incident)
        return [name for name in self.of(incident) if name not in told]

    def of_recovery(self, incident: Incident) -> list[str]:
        # A job's incident counts as told to those who heard of another job with the same cause.
        told = () if _owner(incident) else self.told(incident)
        names = dict.fromkeys((*self.of(incident), *told))
        return [name for name in names if name in self.settings.targets]

    def jobs_for(self, target: str, incident: Incident) -> dict[str, str]:
        """The incident's jobs that this target is told about."""
        kind = split(incident.subject)[0]
        if target in self.settings.alert_targets and kind not in ABOUT_ITS_JOBS:
            return jobs_of(incident)
        return {job: fate for job, fate in jobs_of(incident).items() if target in self._of_job(job)}

    def _of_job(self, job: str) -> Sequence[str]:
        """If all the targets that it names have been removed, the home's hear instead."""
        if (names := self.chosen.get(job)) is None:
            return self.settings.alert_targets
        existing = [name for name in names if name in self.settings.targets]
        return existing if existing or not names else self.settings.alert_targets


def _owner(incident: Incident) -> str:
    """The job whose own trouble this is, if there is one."""
    kind, name = split(incident.subject)
    if kind is Kind.BUDGET:
        return name.rpartition("/")[0]
    return name if kind in ABOUT_A_JOB else ""
