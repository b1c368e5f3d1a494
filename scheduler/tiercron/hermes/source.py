"""Read a Hermes home's files. Nothing here writes."""

import io
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from tiercron.config.document import as_json, read_document
from tiercron.config.files import read_text
from tiercron.config.problems import ConfigError, Problem
from tiercron.config.variables import ENV_FILE, NAME
from tiercron.core.errors import UsageError
from tiercron.hermes.records import is_empty

CONFIG, AUTH, JOBS, SCRIPTS = "config.yaml", "auth.json", "cron/jobs.json", "scripts"
DIRECTORY, ALIASES = "channel_directory.json", "channel_aliases.json"


@dataclass(frozen=True, slots=True, repr=False)
class Source:
    root: Path
    config: dict[str, Any]
    """Whoever converts a section takes it out, so that what is left can be listed."""
    auth: dict[str, Any]
    jobs: list[Any]
    env: dict[str, str]
    """Its `.env`."""
    asked: set[str] = field(default_factory=set)

    def variable(self, *names: str) -> str:
        """The value of the first of these that its `.env` sets."""
        self.asked.update(names)
        return next((self.env[name] for name in names if name in self.env), "")

    def section(self, name: str) -> dict[str, Any]:
        """Take a mapping out of config.yaml. Anything else stays, and is listed."""
        return self.config.pop(name) if isinstance(self.config.get(name), dict) else {}

    def peek(self, section: str, name: str) -> Any:
        """One setting of a section of config.yaml, which stays there to be listed."""
        values = self.config.get(section)
        return values.get(name) if isinstance(values, dict) else None

    def take(self, section: str, name: str) -> Any:
        """Take one setting out of a section of config.yaml, and leave the rest to be listed."""
        rest = self.section(section)
        value = rest.pop(name, None)
        if rest:
            self.config[section] = rest
        return value

    def entries(self, name: str) -> list[Any]:
        value = self.config.pop(name, [])
        return value if isinstance(value, list) else [value]


def read_source(root: Path, environ: Mapping[str, str]) -> Source:
    """Raises UsageError, or ConfigError with the file and the line."""
    if not any((root / file).exists() for file in (CONFIG, AUTH, JOBS)):
        raise UsageError(
            f"{root} is not a Hermes home: it has no {CONFIG}, {AUTH} or {JOBS}. "
            "The usual place is ~/.hermes"
        )
    text = read_text(root, ENV_FILE) if (root / ENV_FILE).is_file() else ""
    env = {
        name: value.strip()
        for name, value in dotenv_values(stream=io.StringIO(text)).items()
        if value and value.strip() and re.fullmatch(NAME, name)
    }
    written = as_json(read_document(root, CONFIG).data) if (root / CONFIG).exists() else {}
    asked: set[str] = set()
    config = _expanded(written, {**environ, **env}, asked)
    auth, jobs = read_json(root, AUTH), _job_list(read_json(root, JOBS))
    if not isinstance(auth, dict) or not isinstance(auth.get("credential_pool") or {}, dict):
        raise ConfigError(Problem(AUTH, None, 'must be {"credential_pool": {...}}'))
    config = {name: value for name, value in config.items() if not is_empty(value)}
    return Source(root, config, auth, jobs, env, asked)


def _job_list(data: Any) -> list[Any]:
    if isinstance(data, dict) and ("jobs" in data or data.keys() <= {"updated_at", "version"}):
        data = data.get("jobs") or []
        if isinstance(data, dict):
            # Other tools file each job under its id.
            return [
                job | {"id": job.get("id") or key} if isinstance(job, dict) else job
                for key, job in data.items()
            ]
    if not isinstance(data, list):
        raise ConfigError(Problem(JOBS, None, 'must be {"jobs": [...]} or a list of jobs'))
    return data


def read_json(root: Path, file: str) -> Any:
    if not (root / file).exists():
        return {}
    if not (root / file).is_file():
        raise ConfigError(Problem(file, None, "is not an ordinary file"))
    try:
        # Hermes, too, takes raw line breaks in a string.
        return json.loads((root / file).read_bytes(), strict=False)
    except json.JSONDecodeError as error:
        raise ConfigError(Problem(file, error.lineno, f"not valid JSON ({error.msg})")) from None
    except UnicodeDecodeError:
        raise ConfigError(Problem(file, None, "is not UTF-8; save it as UTF-8")) from None
    except (RecursionError, ValueError):
        raise ConfigError(Problem(file, None, "is nested too deep, or has a huge number")) from None


def _expanded(value: Any, env: Mapping[str, str], asked: set[str], key: str = "") -> Any:
    """Fill in `${VAR}` as Hermes does. A key that is one variable stays that variable."""
    if isinstance(value, dict):
        return {name: _expanded(item, env, asked, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, env, asked) for item in value]
    if not isinstance(value, str) or (key == "api_key" and variable_in(value)):
        return value
    asked.update(re.findall(r"\$\{([^}]+)\}", value))
    return re.sub(r"\$\{([^}]+)\}", lambda found: env.get(found[1], found[0]), value)


def words(value: object) -> list[str]:
    """A setting that is one name, or a list of them."""
    items = value if isinstance(value, list) else [value]
    return [str(item).strip() for item in items if not is_empty(item)]


def variable_in(text: str) -> str | None:
    """NAME, if the text is `${NAME}`."""
    found = re.fullmatch(rf"\$\{{({NAME})\}}", text.strip())
    return found[1] if found else None
