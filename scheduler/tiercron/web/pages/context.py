"""What every page is given."""

import re
from http import HTTPStatus
from typing import Any
from zoneinfo import ZoneInfo

from starlette.exceptions import HTTPException
from starlette.responses import Response

from tiercron.config.catalog import Catalog
from tiercron.config.job import Job
from tiercron.config.schedule import Schedule
from tiercron.daemon.service import Daemon
from tiercron.web import render

PER_PAGE = 25
MOST_ROWS = 200


def number(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,15}(\.[0-9]{1,9})?", text):
        raise HTTPException(404, "This address needs a number.")
    return float(text)


class Context:
    """For one thread."""

    def __init__(self, daemon: Daemon) -> None:
        self.daemon, self.runtime = daemon, daemon.engine.runtime
        self.read = self.runtime.store.database.read
        self._coming: dict[tuple[Schedule | None, ZoneInfo], tuple[float, float | None]] = {}

    @property
    def catalog(self) -> Catalog:
        return self.daemon.catalog

    def now(self) -> float:
        return self.runtime.clock()

    def error(self, status: int, why: str) -> Response:
        response = self.page("error", heading=HTTPStatus(status).phrase, why=why)
        response.status_code = status
        return response

    def page(self, template: str, /, **values: Any) -> Response:
        zone = self.catalog.home.settings.timezone
        return render.page(template, self.now(), zone, values)

    def next_slot(self, job: Job, now: float) -> float | None:
        """Remembered until it comes: a home may have thousands of schedules."""
        if not job.enabled:
            return None
        zone = job.timezone or self.catalog.home.settings.timezone
        known = self._coming.get((job.schedule, zone))
        if not known or now < known[0] or (known[1] and now >= known[1]):
            known = self._coming[job.schedule, zone] = now, job.next_slot(now, zone)
        return known[1]
