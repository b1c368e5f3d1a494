"""Homes on disk, with three keys and default durability, and the real command run on them."""

import socket
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import yaml

from tests.benchmarks.processes import scratch, service, timed
from tests.benchmarks.sides.workload import KEYS, MODEL, prompt

TIERCRON = Path(sys.executable).with_name("tiercron")


class Home:
    def __init__(self, url, provider=None, program=TIERCRON, **settings):
        self.root, self.program = scratch(), program
        self.database = self.root / "state/tiercron.db"
        (self.root / "jobs").mkdir()
        self.write(".env", "".join(f"{name}={key}\n" for name, key in KEYS.items()))
        settings = {"timezone": "UTC", "model": f"sim/{MODEL}", "concurrency": 1000, **settings}
        name = settings["model"].partition("/")[0]
        settings["providers"] = {name: {"base_url": url, "key_env": [*KEYS], **(provider or {})}}
        settings["credential_pool_strategies"] = {name: "round_robin"}
        self.write("tiercron.yaml", yaml.safe_dump(settings))

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)

    def job(self, number, **fields):
        """Without a `schedule`, one of 1,000 that are all hours away."""
        hour = (time.gmtime().tm_hour + 3 + number % 1000 // 60) % 24
        fields.setdefault("schedule", f"{number % 1000 % 60} {hour} * * *")
        if not {"prompt", "command", "plugin"} & fields.keys():
            fields["prompt"] = prompt(number)
        self.write(f"jobs/job-{number}.yaml", yaml.dump(fields, Dumper=yaml.CSafeDumper))

    def jobs(self, count, **fields):
        for number in range(count):
            self.job(number, **fields)
        return self

    def argv(self, *args):
        return [self.program, "--home", self.root, *args]

    def seconds(self, *args, **options):
        return timed(self.argv(*args), **options)[0]

    def serve(self, **variables):
        return service(self.argv("serve"), ready=" ready ", **variables)

    def rows(self, sql):
        with closing(sqlite3.connect(f"file:{self.database}?mode=ro", uri=True, timeout=30)) as db:
            return db.execute(sql).fetchall()

    def count(self, source):
        return self.rows(f"SELECT count(*) FROM {source}")[0][0]

    def megabytes(self):
        """The database and its log."""
        return sum(file.stat().st_size for file in self.database.parent.glob("*.db*")) / 1e6


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"
