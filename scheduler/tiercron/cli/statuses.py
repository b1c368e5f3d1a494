"""A status as a table shows it."""

from tiercron.core.outcomes import LOST
from tiercron.store.tables import Run
from tiercron.store.wording import status_notes

COLOURS = {"ok": "green", "done": "green", "waiting": "yellow", "partial": "yellow"}
COLOURS |= dict.fromkeys(LOST, "red")


def status_cell(run: Run) -> tuple[str, str]:
    colour = "yellow" if run.degraded else COLOURS.get(run.status, "")
    return ", ".join([run.status, *status_notes(run)]), colour
