"""Seeded text of any size, with nothing sensitive in it."""

import json
import random

_WORDS = "the backup of host finished late and queue token key report while disk service restarted"
_FOREIGN = "größer naïve “quoted” résumé отчёт сервер 夜間 報告 — données"


def _sentence(rng, words=_WORDS):
    return " ".join(rng.choices(words.split(), k=12))


def _log(rng):
    time = f"2027-01-02T03:{rng.randrange(60):02}:{rng.randrange(60):02}Z"
    return f"{time} app[{rng.randrange(9999)}] id={rng.getrandbits(128):032x} {_sentence(rng)}"


KINDS = {
    "prose": lambda rng: f"{_sentence(rng).capitalize()}.",
    "logs": _log,
    "JSON": lambda rng: json.dumps({"ms": 1798 * 10**9 + rng.randrange(10**9), "é": _log(rng)}),
    "non-ASCII prose": lambda rng: _sentence(rng, f"{_WORDS} {_FOREIGN}"),
}


def text(kind, size, seed=0):
    """Whole lines, at most `size` bytes of them."""
    rng, lines = random.Random(size + seed), []
    while True:
        line = KINDS[kind](rng) + "\n"
        if (size := size - len(line.encode())) < 0:
            return "".join(lines)
        lines.append(line)


def markdown(kind, words, seed):
    """A heading and a list, with this many words and marks between white space."""
    rng, said = random.Random(seed), ["##", "Summary\n"]
    while len(said) < words:
        first, *rest = KINDS[kind](rng).split()
        said += "\n-", f"**{first}**", *rest
    return " ".join(said[:words]).replace(" \n", "\n")
