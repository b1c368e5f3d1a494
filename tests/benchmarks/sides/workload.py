"""What every side is given, and how each reports. It runs in the peer's environment too."""

import asyncio
import csv
import sqlite3
import time
from contextlib import closing

KEYS = {f"KEY_{n}": f"fake-bench-{n}-0123456789" for n in (1, 2, 3)}
MODEL = "bench-model"
ANSWER = "Simulated answer."
WARM_CALLS = 20
NIGHT_PROMPT = "Summarise these logs, and say what needs attention."


def prompt(number):
    return f"Summarise the night's events for service {number} in three short sentences."


def messages(number):
    return [{"role": "user", "content": prompt(number)}]


async def report_burst(slot, jobs, results):
    """`results` is a queue of whether each job did its work. The process stays, to be measured."""
    print("ready", slot, flush=True)
    print("done", sum([await results.get() for _ in range(jobs)]), flush=True)
    await asyncio.Event().wait()


def report_calls(call, calls, finish=lambda: None):
    """Print the CPU seconds of one call, over all threads, with any work that it put off."""
    for number in range(WARM_CALLS):
        call(number)
    began = time.process_time()
    for number in range(calls):
        assert call(number) == ANSWER
    finish()
    print("cpu", (time.process_time() - began) / calls)


LABELS = ("bug", "billing", "other")
TICKET_PROMPT = "Classify this ticket: {subject}\n{body}"


def write_tickets(path, count, first=0):
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "subject", "body"])
        for number in range(first, first + count):
            body = f"Since Monday the export of report {number} stops halfway. Please have a look."
            writer.writerow([f"T-{number}", f"Export {number} does not finish", body])


def write_notes(folder, count, size):
    """The files that an agent reads, one in each turn."""
    folder.mkdir(exist_ok=True)
    for number in range(count):
        lines = (
            f"Note {folder.name}-{number}, entry {n}: the backup ended without an error.\n"
            for n in range(size // 40)
        )
        (folder / f"{number}.txt").write_text("".join(lines)[:size])


def agent_prompt(number):
    return f"Read the notes about service {number}, and say what needs attention."


def database_bytes(path):
    """With what is still in its log."""
    with closing(sqlite3.connect(path, timeout=30)) as db:
        pages, size = (db.execute(f"PRAGMA page_{of}").fetchone()[0] for of in ("count", "size"))
    return pages * size


def peak_megabytes():
    """`ru_maxrss` would begin at the size of the process that started this one."""
    with open("/proc/self/status") as status:
        return int(status.read().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
