"""The `status` command: how things stand."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from math import inf

import click

from tiercron.alerts.notices import in_brief
from tiercron.alerts.subjects import Kind
from tiercron.cli.common import home_root, json_option, listed_names, print_json, say
from tiercron.config.catalog import Catalog, Watcher
from tiercron.config.variables import only_unset
from tiercron.core.clock import iso, span, wall
from tiercron.health.timetables import slot_after
from tiercron.health.verdict import UNLISTED, State, Topic, foremost
from tiercron.store import batches, incidents, keys
from tiercron.store.database import Database
from tiercron.store.pauses import Pauses
from tiercron.store.wording import batch_state, destination

_MOST_LINES = 10
_UNLISTED = *UNLISTED, Topic.NO_DAEMON, Topic.BATCH
_COLOURS = {State.FAILING: "red", State.WARNING: "yellow", State.OK: "green"}


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Say whether all is well, and how the daemon, the last 24 hours and the alerts stand.

    Exits with 1 if no daemon is running, or if it is stuck.
    """
    from tiercron.daemon.lock import running_daemons
    from tiercron.failover.overview import overview
    from tiercron.health.home import read_health
    from tiercron.runs.template_checks import first_problems

    watcher = Watcher(home_root())
    home, zone = watcher.catalog.home, watcher.catalog.home.settings.timezone
    unsound = first_problems(watcher.catalog.jobs)
    with Database.of(home) as database:
        now = database.now()
        daemons = running_daemons(home, database, now)
        catalog = _as_daemons_see_it(watcher, database) if daemons else watcher.catalog
        health = database.read(read_health, catalog, daemons, now, unsound)
        pools = overview(home, database.read(keys.pool_state), now)
        out = database.read(batches.unfinished)
    found, unsent, paused, held = health.incidents, health.unsent, health.paused, health.pauses
    cooling = [(key, model, c) for key in pools for model, c in key.cooldowns]
    slots = (
        (slot_after(job.schedule, job.timezone or zone, after), job.name)
        for job in catalog.jobs.values()
        if job.schedule and job.enabled and (after := held.runs_after(job.name))
    )
    upcoming = min(((at, name) for at, name in slots if at), default=None)
    if as_json:
        from tiercron.cli import records

        print_json(
            {
                "verdict": health.verdict.state,
                "headline": health.verdict.headline,
                "concerns": [
                    {"state": c.topic.state, "label": c.label, "job": c.job, "run": c.run_id}
                    | {"at": iso(c.at, zone), "count": c.count, "cause": c.cause}
                    for c in health.concerns
                ],
                "running": bool(daemons),
                "daemons": [
                    {"host": d.host, "pid": d.pid, "labels": d.labels.split()}
                    | {"started_at": iso(d.started_at, zone), "responding": d.lease_until > now}
                    for d in daemons
                ],
                "jobs": len(catalog.jobs),
                "paused": paused,
                "paused_until": {name: iso(held.until(name), zone) for name in paused},
                "paused_all": held.holds(held.home),
                "broken": dict(catalog.broken),
                "last_24h": health.counts,
                "next": upcoming and {"job": upcoming[1], "slot": iso(upcoming[0], zone)},
                "awaiting": [
                    {"run": run.id, "job": run.job, "calls": n, "until": iso(run.deadline, zone)}
                    for run, n in health.asking
                ],
                "batches": [records.batch_json(batch, zone) for batch in out],
                "cooling": records.cooling_json(pools, zone),
                "incidents": [incident.title for incident in found],
                "unsent": [records.message_json(m, zone) | {"to": destination(m)} for m in unsent],
            }
        )
        sys.exit(0 if health.alive else 1)

    def line(name: str, text: str, colour: str | None = None) -> None:
        say(f"{name:<9} {text}", colour)

    line("verdict", health.verdict.headline, _COLOURS.get(health.verdict.state))
    if not daemons:
        line("daemon", "not running: no job will fire. Start it with `tiercron serve`.", "red")
    for d in daemons:
        about = f"pid {d.pid} on {d.host}, for {span(max(1, now - d.started_at))}"
        about += f", labels: {d.labels}" if d.labels else ""
        alive = d.lease_until > now
        line("daemon", f"{'running' if alive else 'stuck'} ({about})", "green" if alive else "red")
    soon = f"; next is {upcoming[1]}, {wall(upcoming[0], zone)}" if upcoming else ""
    line("jobs", f"{len(catalog.jobs)}" + (f", {len(paused)} paused" if paused else "") + soon)
    for whom, until in _by_end(paused, held)[:_MOST_LINES]:
        line("paused", f"{whom}, until {wall(until, zone) if until else 'resumed'}", "yellow")
    line("last 24h", health.in_words())
    listed = [c for c in health.concerns if c.topic not in _UNLISTED]
    shown = foremost(listed, _MOST_LINES)
    for it in shown:
        about = f"run {it.run_id} of {it.job}" if it.run_id else it.job or ""
        if about and it.at:
            about += f", {it.when(wall(it.at, zone))}"
        text = ": ".join(filter(None, (about, _on_one_line(it.cause))))
        line(it.label, text, _COLOURS.get(it.topic.state))
    if len(listed) > len(shown):
        line("", f"and {len(listed) - len(shown):,} more, which `--json` lists")
    for batch in out[:_MOST_LINES]:
        line("batch", f"run {batch.run} of {batch.job}: {batch_state(batch, zone)}")
    if len(out) > _MOST_LINES:
        line("batch", f"and {len(out) - _MOST_LINES:,} more, which `--json` lists")
    for key, model, cooldown in cooling:
        what = f"{key.provider} {key.label}" + (f" for {model}" if model else "")
        line("cooling", f"{what}: {cooldown.reason}, {span(cooldown.until - now)} left", "yellow")
    for incident in in_brief(found)[:_MOST_LINES]:
        if incident.healed_at:
            line("incident", f"{incident.title} (recovering)", "yellow")
        else:
            line("incident", incident.title, "red")
    if len(found) > _MOST_LINES or unsent:
        line("alerts", f"{len(found)} open, {len(unsent)} unsent; see `tiercron alerts`", "red")
    sys.exit(0 if health.alive else 1)


def _as_daemons_see_it(watcher: Watcher, database: Database) -> Catalog:
    """A daemon may have variables that this shell lacks. If it lacks them too, it has said so."""
    reported = {it.subject for it in database.read(incidents.open_incidents) if not it.healed_at}
    broken = {
        file: error
        for file, error in watcher.catalog.broken.items()
        if Kind.FILE.of(file) in reported or not only_unset(watcher.errors[file])
    }
    return replace(watcher.catalog, broken=broken)


def _on_one_line(text: str) -> str:
    lines = [" ".join(line.split()) for line in text.strip().splitlines()]
    ended = (line if line.endswith((".", "?", ":")) else f"{line}." for line in lines[:-1] if line)
    return " ".join((*ended, *lines[-1:]))


def _by_end(paused: Sequence[str], held: Pauses) -> list[tuple[str, float | None]]:
    """Who is paused, for each time at which pauses end."""
    names: dict[float | None, list[str]] = {}
    if held.holds(held.home):
        end = held.home.end if held.home.end < inf else None
        but = f" but {listed_names(held.exempt)}" if held.exempt else ""
        names[end] = [f"all jobs{but}"]
        paused = [name for name in paused if held.until(name) != end]
    for name in paused:
        names.setdefault(held.until(name), []).append(name)
    return [(listed_names(its), until) for until, its in names.items()]
