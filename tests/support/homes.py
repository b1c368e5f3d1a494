"""A home on disk, and the real command run against it."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import yaml

from tests.support.guard import loopback_only
from tiercron.config.home import load_home

KEYS = {name: "fake-" + name.lower() + "-0123456789" for name in ("A1", "A2", "A3", "B1")}
_KEPT = ("PATH", "HOME", "LANG", "TMPDIR")


def merged(base, changes):
    """`changes` laid over `base`, at any depth. None removes."""
    result = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(result.get(key), dict):
            value = merged(result[key], value)
        result[key] = value
    return {key: value for key, value in result.items() if value is not None}


def until(condition, timeout=40):
    """Wait for another process to bring something about, and return it."""
    end = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.05)
    return result


class HomeFolder:
    """Starts with the main model a/m (keys A1 and A2), provider b (key B1), and no fallback."""

    def __init__(self, root, sim):
        self.root, self.sim = root, sim
        self.environ = {name: os.environ[name] for name in _KEPT if name in os.environ}
        if log := os.environ.get(loopback_only.LOG):
            guard = os.path.dirname(loopback_only.__file__)
            self.environ |= {loopback_only.LOG: log, "PYTHONPATH": guard}
        (root / "jobs").mkdir(parents=True)
        self.write(".env", "".join(f"{name}={key}\n" for name, key in KEYS.items()))
        self._settings = {
            "timezone": "UTC",
            "model": "a/m",
            "providers": {
                "a": {"base_url": sim.url("a"), "key_env": ["A1", "A2"]},
                "b": {"base_url": sim.url("b"), "key_env": "B1"},
            },
            "retry": {"backoff": "10ms"},
            "targets": {"ops": sim.target("ops")},
        }
        self.settings()

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def settings(self, **changes):
        self._settings = merged(self._settings, changes)
        self.write("tiercron.yaml", yaml.safe_dump(self._settings))
        return self

    def job(self, name="job", **fields):
        if not {"prompt", "prompt_file", "command", "plugin"} & fields.keys():
            fields["prompt"] = "Say something."
        self.write(f"jobs/{name}.yaml", yaml.safe_dump(fields, sort_keys=False))

    def load(self):
        return load_home(self.root, self.environ)

    def argv(self, *args):
        return [sys.executable, "-m", "tiercron", "--home", str(self.root), *map(str, args)]

    def cli(self, *args, code=0, stdin=""):
        """Run the command as a process, and check its exit code and that it leaks no key."""
        done = subprocess.run(
            self.argv(*args), env=self.environ, input=stdin, capture_output=True, text=True
        )
        said = done.stdout + done.stderr
        assert done.returncode == code, said
        assert "Traceback" not in said, said
        assert not any(key in said for key in KEYS.values()), said
        return done

    def json(self, *args, code=0):
        return json.loads(self.cli(*args, "--json", code=code).stdout)

    def rows(self, sql, *values):
        with closing(sqlite3.connect(self.root / "state/tiercron.db", timeout=30)) as db, db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(sql, values)]

    def runs(self, where="1"):
        return self.rows(f"SELECT * FROM runs WHERE {where} ORDER BY slot, id")

    @property
    def log(self):
        return (self.root / "daemon.log").read_text()

    @contextmanager
    def daemon(self, *args):
        """`serve` as a process, once it is ready. Its log goes to `self.log`."""
        with open(self.root / "daemon.log", "a") as log:
            before = len(self.log)
            process = subprocess.Popen(self.argv("serve", *args), env=self.environ, stderr=log)
        try:
            until(lambda: " ready" in self.log[before:] or process.poll() is not None)
            assert process.poll() is None, self.log
            yield process
        finally:
            process.send_signal(signal.SIGTERM)
            try:
                process.wait(45)
            finally:
                process.kill()
        assert "Traceback" not in self.log, self.log
        assert not any(key in self.log for key in KEYS.values())
