"""A home: its folder, its environment and its settings."""

import os
from collections.abc import Mapping
from dataclasses import field
from pathlib import Path

from tiercron.config.document import Document, read_document
from tiercron.config.files import only_file
from tiercron.config.presets import PRESETS
from tiercron.config.problems import ConfigError, Problem
from tiercron.config.secrets import remember_key_file, remember_value
from tiercron.config.settings import Settings
from tiercron.config.settings_file import build_settings
from tiercron.config.variables import Expansion, read_env_file
from tiercron.core.frozen import frozen
from tiercron.core.redaction import remember

SETTINGS_FILES = ("tiercron.yaml", "tiercron.yml")

# No command works without these, and they hold no secret.
_BASICS = frozenset({"PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR"})


@frozen
class Home:
    root: Path
    settings: Settings = field(repr=False)
    env: Mapping[str, str] = field(repr=False)
    """The process's variables laid over `.env`."""
    command_env: Mapping[str, str] = field(repr=False)
    """What commands and plugins inherit: no provider key, nothing from `.env`, no variable
    that the settings expand."""

    @property
    def state(self) -> Path:
        return self.root / "state"


def is_home(folder: Path) -> bool:
    return any(os.path.exists(folder / file) for file in SETTINGS_FILES)


def find_home(chosen: Path | None = None) -> Path:
    """`chosen`, else TIERCRON_HOME, else this folder if it is a home, else the platform's."""
    if named := chosen or os.environ.get("TIERCRON_HOME"):
        return Path(os.path.expanduser(named)).absolute()
    if is_home(Path()):
        return Path.cwd()
    from platformdirs import user_config_path

    return user_config_path("tiercron")


def settings_file(root: Path) -> str:
    """The name of the home's settings file. Raises ConfigError if it has none, or two."""
    files = [file for file in SETTINGS_FILES if os.path.lexists(root / file)]
    # The shell tool keeps a command from creating the other file by a folder of its name.
    files = [file for file in files if not os.path.isdir(root / file)] or files
    if not files:
        why = f"not found in {root}; run `tiercron init`, or choose a home with --home"
        raise ConfigError(Problem(SETTINGS_FILES[0], None, why))
    return only_file(files)


def load_home(root: Path, environ: Mapping[str, str] | None = None) -> Home:
    """Read `.env` and `tiercron.yaml`, but no job. Raises ConfigError (a UsageError)."""
    return build_home(root, read_document(root, settings_file(root)), environ)


def build_home(root: Path, document: Document, environ: Mapping[str, str] | None = None) -> Home:
    """The home that `root` would be with this settings document."""
    root = root.absolute()
    environ = dict(os.environ if environ is None else environ)
    from_file = read_env_file(root, environ)
    env = from_file | environ
    expansion = Expansion(env)
    settings = build_settings(document, root, expansion)

    key_names = {name for preset in PRESETS.values() for name in preset.key_env}
    key_names |= {name for provider in settings.providers.values() for name in provider.key_env}
    env |= {name: env[name].strip() for name in key_names & env.keys()}
    keys = {
        values[name].strip(): name
        for values in (from_file, environ)
        for name in key_names & values.keys()
    }
    for secret, name in keys.items():
        remember(secret, name)
    for name, value in (*from_file.items(), *environ.items()):
        # The process has many variables that are nothing to us, so there the name must say it.
        if name != "PWD" or name in from_file:  # The shell's is a folder, not a password.
            remember_value(name, value, by_shape=name in from_file)
    _remember_secrets(settings)

    withheld = key_names | from_file.keys() | expansion.used
    command_env = {
        name: value
        for name, value in environ.items()
        if name in _BASICS or (name not in withheld and not (value and value.strip() in keys))
    }
    return Home(root, settings, env, command_env)


def _remember_secrets(settings: Settings) -> None:
    urls = {f"targets.{name}": target.url for name, target in settings.targets.items()}
    urls |= {"heartbeat.url": settings.heartbeat.url} if settings.heartbeat else {}
    for setting, url in urls.items():
        remember(url, setting)
        remember_value("", url, setting)
    remember((settings.web and settings.web.token) or "", "web.token")
    remember_value("", settings.database or "", "database", by_shape=False)
    for provider in settings.providers.values():
        setting = f"providers.{provider.name}"
        remember_value("", provider.base_url, f"{setting}.base_url", by_shape=False)
        for name, value in provider.headers.items():
            remember_value(name, value, f"{setting}.headers.{name}", by_shape=False)
        if provider.key_file:
            remember_key_file(provider.key_file.path)
    for name, server in settings.mcp_servers.items():
        setting = f"mcp_servers.{name}"
        remember_value("", server.url or "", f"{setting}.url")
        line = " ".join((server.command or "", *server.args))
        remember_value("", line, f"{setting}.args", by_shape=False)
        for section, values in ("env", server.env), ("headers", server.headers):
            for key, value in values.items():
                remember_value(key, value, f"{setting}.{section}.{key}", by_shape=False)
