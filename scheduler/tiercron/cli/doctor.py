"""`tiercron doctor`."""

import sys
from typing import TYPE_CHECKING

import click

from tiercron.alerts.sending import Content, NotSent, notify
from tiercron.cli.common import (
    home_root,
    json_option,
    print_json,
    print_table,
    progress,
    say,
    tally,
)
from tiercron.cli.tables import Cell
from tiercron.cli.work import with_engine
from tiercron.config.catalog import Catalog, Watcher
from tiercron.config.home import Home
from tiercron.core.outcomes import Outcome
from tiercron.daemon.lock import running_daemons
from tiercron.engine.assembly import Engine
from tiercron.llm.probes import ProbeResult, examine
from tiercron.routing.plan import plan_route
from tiercron.store.database import Database

if TYPE_CHECKING:
    from tiercron.runs.tools.mcp.survey import ServerReport


@click.command()
@click.option("--notify", "test_alert", is_flag=True, help="Also send a test alert.")
@json_option
def doctor(test_alert: bool, as_json: bool) -> None:
    """Make one tiny live call for each key and model in use, and say what to mend.

    A cooling key that answers is put back to work. Each MCP server is asked for its tools.
    Exits with 1 if anything is wrong.
    """
    catalog = Watcher(home_root()).catalog
    home = catalog.home

    async def work(engine: Engine) -> tuple[list[ProbeResult], list["ServerReport"]]:
        hops = [hop for _, hop in home.settings.uses() if hop]
        keyed = engine.gateway.keyed_providers()
        for job in catalog.jobs.values():
            if job.enabled:
                hops += plan_route(home.settings, job).models_needed(keyed)
        return await examine(engine.gateway, hops), await _try_servers(engine)

    findings, servers = with_engine(home, "Trying each key and model", work)
    warnings = _keys_the_daemon_lacks(home, findings)
    if not findings:
        warnings.append("There is no model to try; set `model` in tiercron.yaml.")
    sent = _send_test_alert(catalog) if test_alert else {}
    if test_alert and not sent:
        warnings.append("There is no alert target; add one under `targets` in tiercron.yaml.")
    if as_json:
        checks = [
            {"provider": f.hop.provider, "model": f.hop.model, "key": f.key and f.key.label}
            | {"outcome": f.outcome or "blocked", "http_status": f.http_status}
            | {"cause": f.cause or None, "fix": f.fix or None, "healed": f.healed}
            for f in findings
        ]
        tried = [
            {"name": s.name, "ok": not s.fault, "revision": s.revision, "tools": len(s.tools)}
            | {"cause": s.fault and s.fault.why, "fix": (s.fault and s.fault.fix) or None}
            for s in servers
        ]
        print_json({"checks": checks, "servers": tried, "warnings": warnings, "notified": sent})
    else:
        _print(findings, servers, warnings, sent)
    well = all(f.outcome is Outcome.OK for f in findings) and set(sent.values()) <= {"sent"}
    sys.exit(0 if well and not warnings and not any(s.fault for s in servers) else 1)


async def _try_servers(engine: Engine) -> list["ServerReport"]:
    if not (names := engine.runtime.home.settings.mcp_servers):
        return []
    from tiercron.runs.tools.mcp.survey import survey

    return await survey(engine.runtime, names)


def _server_row(server: "ServerReport") -> tuple[Cell, ...]:
    if server.fault:
        return server.name, ("failed", "red"), f"It {server.fault.why}."
    return server.name, ("ok", "green"), f"{tally(tool=len(server.tools))}, MCP {server.revision}"


def _print(
    findings: list[ProbeResult],
    servers: list["ServerReport"],
    warnings: list[str],
    sent: dict[str, str],
) -> None:
    rows = []
    for f in findings:
        if f.outcome is Outcome.OK:
            verdict, cause = ("ok", "green"), "its cooldown is lifted" if f.healed else ""
        else:
            verdict, cause = (f"{f.outcome or 'blocked'} {f.http_status or ''}", "red"), f.cause
        rows.append((str(f.hop), f.key.label if f.key else "", verdict, cause))
    if rows:
        print_table(("Model", "Key", "Result", "Cause"), rows)
    if servers:
        print_table(("MCP server", "Result", "Detail"), map(_server_row, servers))
    fixes = [f"Fix {f.key.label if f.key else f.hop.provider}: {f.fix}." for f in findings if f.fix]
    fixes += [f"Fix {s.name}: {s.fault.fix}." for s in servers if s.fault and s.fault.fix]
    for line in (*dict.fromkeys(fixes), *warnings):
        say(line, "yellow")
    for target, state in sent.items():
        say(f"Test alert to {target}: {state}", "green" if state == "sent" else "red")


def _keys_the_daemon_lacks(home: Home, findings: list[ProbeResult]) -> list[str]:
    with Database.of(home) as database:
        daemons = running_daemons(home, database, database.now())
    own = {f.key for f in findings if f.key and f.key.secret and not f.key.stored}
    return [
        f"The daemon (pid {daemon.pid} on {daemon.host}) lacks {key.label} as this shell has it; "
        "put the key in the home's .env."
        for daemon in daemons
        for key in sorted(own, key=lambda key: key.label)
        if not key.borrowed and key.fingerprint not in daemon.fingerprints.split()
    ]


def _send_test_alert(catalog: Catalog) -> dict[str, str]:
    home = catalog.home
    of_jobs = (name for job in catalog.jobs.values() for name in job.alerts.to or ())
    results, alert = {}, Content("tiercron: test alert", "Alerts reach you.")
    with progress("Sending a test alert"):
        for name in dict.fromkeys((*home.settings.alert_targets, *of_jobs)):
            try:
                notify(home.settings.targets[name], alert, home.env)
                results[name] = "sent"
            except NotSent as error:
                results[name] = str(error)
    return results
