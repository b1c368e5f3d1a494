"""`tiercron auth`: the keys in each provider's pool, and the logins to MCP servers."""

import asyncio
import sys
from collections.abc import Collection

import click

from tiercron.cli.common import (
    current_home,
    json_option,
    print_json,
    print_table,
    read_stdin,
    say,
    tally,
)
from tiercron.cli.records import cooldown_json
from tiercron.config.home import Home
from tiercron.config.problems import known, quoted, suggest
from tiercron.config.provider import Provider
from tiercron.core.clock import span, system_clock
from tiercron.core.errors import Failed, UsageError
from tiercron.failover.membership import Login, add_key, check_label, remove_key, typed_key
from tiercron.failover.overview import EVERY_KEY, overview
from tiercron.store import keys, server_logins
from tiercron.store.database import Database

_SERVER = "mcp:"
"""Before a server's name in lists, and wherever a provider has the same name."""
_LOGIN = "login"

_label_option = click.option("--label", help="Its name in lists and alerts. Replaces a namesake.")


@click.group()
def auth() -> None:
    """Manage the keys in each provider's pool. A running daemon follows within a second."""


def _store(
    home: Home, provider: Provider, label: str | None, secret: str, login: Login | None = None
) -> None:
    with Database.of(home) as database:
        label, replaced = add_key(home, database, provider, label, secret, login)
    say(f"{'Replaced' if replaced else 'Added'} {label} in the {provider.name} pool.")


@auth.command()
@click.argument("name", metavar="PROVIDER")
@click.option("--api-key", help="Without it, the key is asked for or read from stdin.")
@_label_option
def add(name: str, api_key: str | None, label: str | None) -> None:
    """Add a key to a provider's pool. It is stored in the home's database."""
    home = current_home()
    provider = home.settings.provider(name)
    check_label(provider, label)
    if api_key is None and sys.stdin and sys.stdin.isatty():
        api_key = click.prompt(f"Key for {provider.name}", hide_input=True, err=True)
    _store(home, provider, label, typed_key(read_stdin() if api_key is None else api_key, label))


def _server_named(home: Home, name: str, servers: Collection[str]) -> str | None:
    """The MCP server that `name` stands for, or None for a provider. Raises UsageError."""
    providers, bare = home.settings.providers, name.removeprefix(_SERVER)
    if name.lower() in providers or not (servers or name.startswith(_SERVER)):
        return None
    try:
        return known("server", bare, servers)
    except ValueError:
        hint = suggest(bare, [*servers, *providers])
        raise UsageError(f"unknown provider or MCP server {quoted(name)}{hint}") from None


def _log_in_to_server(home: Home, name: str, label: str | None) -> None:
    from tiercron.cli.work import with_engine
    from tiercron.engine.assembly import Engine
    from tiercron.runs.tools.mcp import logins
    from tiercron.runs.tools.mcp.servers import in_words
    from tiercron.runs.tools.mcp.survey import ServerReport, survey

    server = home.settings.mcp_servers[name]
    if label:
        raise UsageError("an MCP server has one login, so it takes no --label")
    if not server.url:
        raise UsageError(f"{name} is a program, and has no login; give it a token under `env`")
    if not logins.takes_login(server):
        raise UsageError(f"{name} has its own Authorization in tiercron.yaml; remove it to log in")

    async def work(engine: Engine) -> ServerReport:
        await logins.Login(engine.runtime, name, server).sign_in(say)
        return (await survey(engine.runtime, [name]))[0]

    if fault := (found := with_engine(home, "", work)).fault:
        raise Failed(f"the login is stored, but {in_words(name, fault)}")
    say(f"Logged in to {name}, which has {tally(tool=len(found.tools))}.")


@auth.command()
@click.argument("name", metavar="PROVIDER|SERVER")
@_label_option
def login(name: str, label: str | None) -> None:
    """Log in to OpenRouter, a provider that has `oauth` settings, or a remote MCP server."""
    from tiercron.providers.client import Client
    from tiercron.providers.oauth import device_login
    from tiercron.providers.openrouter_login import openrouter_login

    home = current_home()
    if server := _server_named(home, name, home.settings.mcp_servers):
        _log_in_to_server(home, server, label)
        return
    provider = home.settings.provider(name)
    check_label(provider, label)
    if not provider.oauth and provider.preset != "openrouter":
        fix = f"add a key with `tiercron auth add {name}`"
        if name in home.settings.mcp_servers:
            fix += f"; for the MCP server, run `tiercron auth login {_SERVER}{name}`"
        raise UsageError(f"{provider.name} has no `oauth` settings; {fix}")

    async def log_in() -> tuple[str, Login | None]:
        client = Client(system_clock, env=home.env)
        if not provider.oauth:
            return await openrouter_login(client, provider, say), None
        tokens = await device_login(client, provider, say)
        return tokens.access, Login(tokens.refresh, tokens.expires_in)

    _store(home, provider, label, *asyncio.run(log_in()))


@auth.command("list")
@click.argument("name", metavar="[PROVIDER|SERVER]", required=False)
@json_option
def list_keys(name: str | None, as_json: bool) -> None:
    """List each key with its use and cooldowns, and the logins to MCP servers."""
    home = current_home()
    zone = home.settings.timezone
    with Database.of(home) as database:
        now = database.now()
        pools = overview(home, database.read(keys.pool_state), now)
        logins = _server_logins(database)
    if name:
        server = _server_named(home, name, {*home.settings.mcp_servers, *logins})
        provider = None if server else home.settings.provider(name).name
        pools = [key for key in pools if key.provider == provider]
        logins = {its: usable for its, usable in logins.items() if its == server}
    if as_json:
        print_json(
            [
                {"provider": key.provider, "label": key.label, "source": key.source}
                | {"requests": key.requests}
                | {"cooldowns": [cooldown_json(*each, zone) for each in key.cooldowns]}
                for key in pools
                if key.label != EVERY_KEY
            ]
            + [
                {"provider": _SERVER + server, "label": _LOGIN, "source": _LOGIN}
                | {"requests": None, "cooldowns": [], "expired": not usable}
                for server, usable in logins.items()
            ]
        )
    elif not (pools or logins):
        say("No keys. Put one in .env, or run `tiercron auth add PROVIDER`.")
    else:
        rows = []
        for key in pools:
            state = "; ".join(
                c.reason + (f" for {model}" if model else "") + f", {span(c.until - now)} left"
                for model, c in key.cooldowns
            )
            requests = "" if key.label == EVERY_KEY else str(key.requests)
            cell = (state, "yellow") if state else ("ready", "green")
            rows.append((key.provider, key.label, key.source, requests, cell))
        for server, usable in logins.items():
            cell = ("ready", "green") if usable else ("expired; log in again", "red")
            rows.append((_SERVER + server, _LOGIN, _LOGIN, "", cell))
        print_table(("Provider", "Key", "From", "Requests", "State"), rows)


def _server_logins(database: Database) -> dict[str, bool]:
    if not (values := database.read(server_logins.every_value)):
        return {}
    from tiercron.runs.tools.mcp.logins import states

    return states(values)


@auth.command()
@click.argument("name", metavar="PROVIDER|SERVER")
@click.argument("label", default=_LOGIN)
def remove(name: str, label: str) -> None:
    """Remove an added key or a login. LABEL is `login` unless it is given."""
    home = current_home()
    with Database.of(home) as database:
        # A login outlives its entry in the settings, and must still be removable.
        stored = {row.server for row in database.read(server_logins.every_value)}
        pool = any(key.provider == name for key in database.read(keys.stored_keys))
        server = None if pool else _server_named(home, name, {*home.settings.mcp_servers, *stored})
        if not server:
            say(f"Removed {label} from the {remove_key(home, database, name, label)} pool.")
        elif label == _LOGIN and database.write(server_logins.remove, server):
            say(f"Removed the login to {server}.")
        else:
            raise UsageError(f"{server} has no {'login' if label == _LOGIN else 'such key'}")


@auth.command()
@click.argument("name", metavar="[PROVIDER]", required=False)
def reset(name: str | None) -> None:
    """Lift the cooldowns of one provider, or of all. Waiting runs go on at once."""
    home = current_home()
    name = name and home.settings.provider(name).name
    with Database.of(home) as database:
        database.write(keys.reset, name, database.now())
    say(f"Lifted the cooldowns of {name or 'every provider'}.")
