import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tiercron.config.durations import parse_duration
from tiercron.daemon.service import DRAIN

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "deploy/container"


def test_the_image_is_built_from_what_the_context_lets_through():
    dockerfile = (FOLDER / "Dockerfile").read_text()
    copied = {n for line in re.findall(r"(?m)^COPY (\w.*) \S+$", dockerfile) for n in line.split()}
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in rules
    assert copied == {rule[1:] for rule in rules if rule.startswith("!")}
    assert re.findall(r"(?m)^USER (.*)", dockerfile) == ["1000:1000"]


def compose(*files, **variables):
    for command in ["docker-compose"], ["docker", "compose"]:
        if (
            shutil.which(command[0])
            and not subprocess.run([*command, "version"], capture_output=True).returncode
        ):
            return subprocess.run(
                [
                    *command,
                    *(f"--file={FOLDER / file}" for file in files),
                    "config",
                    "--format",
                    "json",
                ],
                env={name: os.environ[name] for name in ("PATH", "HOME")} | variables,
                capture_output=True,
                text=True,
            )
    pytest.skip("Docker Compose is not installed")


@pytest.mark.parametrize(("file", "replicas"), [("compose.yaml", 1), ("compose.postgres.yaml", 2)])
def test_compose_accepts_the_file(tmp_path, file, replicas):
    done = compose(file, TIERCRON_HOME=str(tmp_path), POSTGRES_PASSWORD="abc123")
    assert done.returncode == 0, done.stderr
    daemon = json.loads(done.stdout)["services"]["tiercron"]
    assert daemon.get("deploy", {}).get("replicas", 1) == replicas
    assert Path(daemon["build"]["context"]) == ROOT
    assert parse_duration(daemon["stop_grace_period"]) >= DRAIN + 10
    assert [port["host_ip"] for port in daemon["ports"]] == ["127.0.0.1"]
    assert ("DATABASE_URL" in daemon.get("environment", {})) == (replicas > 1)


def test_the_shell_file_adds_to_the_other_options(tmp_path):
    done = compose("compose.yaml", "compose.shell.yaml", TIERCRON_HOME=str(tmp_path))
    daemon = json.loads(done.stdout)["services"]["tiercron"]
    assert {"no-new-privileges:true", "seccomp=unconfined"} <= set(daemon["security_opt"])
    assert daemon["cap_drop"] == ["ALL"]


def test_postgres_has_no_default_password(tmp_path):
    done = compose("compose.postgres.yaml", TIERCRON_HOME=str(tmp_path))
    assert done.returncode != 0
    assert "POSTGRES_PASSWORD" in done.stderr
