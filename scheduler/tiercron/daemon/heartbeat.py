"""Call the heartbeat URL while all is well. Its monitor notices silence when alerts cannot."""

import logging

from tiercron.core.errors import Failed
from tiercron.core.logs import log
from tiercron.store import outbox
from tiercron.store.runtime import Runtime


async def send_heartbeat(runtime: Runtime, faults: list[str]) -> None:
    from tiercron.runs.inputs.fetch import fetch

    if not (heartbeat := runtime.home.settings.heartbeat):
        return
    oldest = None if faults else await runtime.store.read(outbox.oldest_alert)
    if oldest and runtime.clock() - oldest > heartbeat.every:
        faults = ["an alert cannot be sent"]
    if faults:
        log("heartbeat.withheld", logging.WARNING, cause="; ".join(faults))
        return
    try:
        await fetch(heartbeat.url, {}, 30, runtime.clock(), runtime.home.env)
    except Failed as error:
        log("heartbeat.failed", logging.WARNING, cause=str(error))
