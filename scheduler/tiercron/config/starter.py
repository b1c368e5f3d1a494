"""The files of a new home."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from tiercron.config.document import on_one_line
from tiercron.config.fields import KnownNames
from tiercron.config.models import CURRENT
from tiercron.config.presets import PRESETS
from tiercron.config.problems import Fault
from tiercron.config.provider import Provider
from tiercron.config.schemas import json_schema
from tiercron.config.validation import validate
from tiercron.core.errors import UsageError
from tiercron.core.frozen import frozen
from tiercron.core.outcomes import Tier

FIRST_JOB = "hello"
FIRST_JOB_FILE = f"jobs/{FIRST_JOB}.yaml"

_SETTINGS = """\
# yaml-language-server: $schema=schemas/settings.json
# A tiercron home. `tiercron check` validates it, and a running daemon picks up your edits.

{models}
# Alerts go to every target, and a job can `deliver` to one. Any Apprise URL works; keep it in .env.
# targets:
#   me: ${{ALERT_URL}}  # such as ntfys://your-topic, slack://... or mailtos://...

# Each evening, try the keys and models that the night needs, while you can still mend them.
preflight: "0 18 * * *"

# budget: {{daily_usd: 5}}
"""
_JOB = """\
# yaml-language-server: $schema=../schemas/job.json
description: A first job. Change it, copy it or delete it.
schedule: "0 7 * * *"  # to watch it fire, try: every 1m
tier: fast
prompt: "Today is {{ slot.strftime('%A %d %B %Y') }}. In one sentence, give a Unix shell tip."
deliver:
  - file: "out/hello-{{ slot.date() }}.md"
  # - me  # a target in tiercron.yaml
"""
_ENV = "# Keys and other secrets, one NAME=value a line. The daemon reads them from here.\n"
IGNORED = (".env", "state/", "out/")

_OLLAMA_PORT = 11434


@frozen
class OwnServer:
    """An OpenAI-compatible server of the user's own."""

    base_url: str
    model: str
    key_env: str | None


def keys_found(env: Mapping[str, str]) -> dict[str, str]:
    """The presets that have a key, each with the variable that holds it, the main one first."""
    return {
        name: variable
        for name in dict.fromkeys([*CURRENT, *PRESETS])
        for variable in reversed(PRESETS[name].key_env)
        if env.get(variable, "").strip()
    }


def hosted_settings(providers: Sequence[str]) -> str:
    """With the first provider's models on the tiers, and the second's as the fallback."""
    main, *others = providers
    tiers = _tiers([f"{main}/{model}" for model in CURRENT[main]])
    spare = others[0] if others else next(name for name in CURRENT if name != main)
    fallback = f"fallback_providers: [{spare}/{CURRENT[spare].balanced}]"
    about = "# Tried in order when a job's own model cannot answer."
    return _SETTINGS.format(models=f"{tiers}\n{about}\n{'' if others else '# '}{fallback}\n")


def server_settings(server: OwnServer) -> str:
    """Raises UsageError if the address or the variable's name cannot be used."""
    fields = {"name": "", "base_url": server.base_url, "key_env": server.key_env or ()}
    faults: list[Fault] = []
    provider = validate(Provider, fields, KnownNames(Path(), [], {}, {}), faults)
    if provider is None:
        (field, *_), why = faults[0]
        raise UsageError(f"--{str(field).replace('_', '-')}: {why}")
    local, name = provider.on_loopback, "local" if provider.on_loopback else "server"
    if urlsplit(provider.base_url).port == _OLLAMA_PORT:
        name = "ollama"  # Its preset knows that it cuts prompts, and may pass a model on.
    hop = f"{name}/{server.model}"
    lines = [
        "providers:",
        f"  {name}:",
        f"    base_url: {_scalar(provider.base_url)}",
        *([f"    key_env: {server.key_env}"] if server.key_env else []),
        f"    local: {json.dumps(local)}  # true is your word that text sent there stays with you",
        "",
        _tiers([hop] * len(Tier)),
    ]
    if local:
        about = "# Text that looks sensitive goes only to a local model."
        lines += [about, "sensitivity:", f"  local_only_model: {_scalar(hop)}", ""]
    return _SETTINGS.format(models="\n".join(lines))


def _tiers(hops: Sequence[str]) -> str:
    tiers = (f"  {tier}: {{model: {_scalar(hop)}}}" for tier, hop in zip(Tier, hops, strict=True))
    about = "# A job names a tier, or the router picks one from its prompt."
    return "\n".join([f"model: {_scalar(hops[1])}", "", about, "tiers:", *tiers, ""])


def _scalar(text: str) -> str:
    return on_one_line(text.replace("${", "$${"))


def files(settings: str) -> dict[str, str]:
    """By path. The settings come last, since they are what makes a folder a home."""
    return {
        ".gitignore": "".join(f"{path}\n" for path in IGNORED),
        ".env": _ENV,
        "schemas/settings.json": json.dumps(json_schema("settings"), indent=2) + "\n",
        "schemas/job.json": json.dumps(json_schema("job"), indent=2) + "\n",
        FIRST_JOB_FILE: _JOB,
        "tiercron.yaml": settings,
    }
