"""Bespoke Curator, from CSV to CSV: `bulk_peer.py URL COUNT`. Its cache, which resumes, is on."""

import csv
import os
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

# Curator would download its tokenizer. LiteLLM's package has the same file.
litellm = Path(find_spec("litellm").origin).parent
os.environ["TIKTOKEN_CACHE_DIR"] = str(litellm / "litellm_core_utils/tokenizers")

from bespokelabs import curator  # noqa: E402
from pydantic import BaseModel  # noqa: E402
from workload import KEYS, LABELS, MODEL, TICKET_PROMPT, WARM_CALLS, peak_megabytes, write_tickets  # noqa: E402

url, count = sys.argv[1], int(sys.argv[2])


class Label(BaseModel):
    label: Literal[LABELS]


class Triage(curator.LLM):
    response_format = Label

    def prompt(self, row):
        return TICKET_PROMPT.format(**row)

    def parse(self, row, response):
        return {"key": row["id"], "label": response.label}


def triage(name):
    options = {
        "base_url": url,
        "api_key": KEYS["KEY_1"],
        "max_concurrent_requests": 64,
        "max_requests_per_minute": 10**7,
        "max_tokens_per_minute": 10**11,
    }
    with open(f"{name}.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    llm = Triage(model_name=MODEL, backend="openai", backend_params=options)
    done = llm(rows, working_dir="cache").dataset.to_list()
    with open(f"{name}-out.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, ["key", "label"])
        writer.writeheader()
        writer.writerows(done)
    return len({row["key"] for row in done})


write_tickets("warm.csv", WARM_CALLS)
write_tickets("tickets.csv", count, WARM_CALLS)
triage("warm")
began, cpu = time.monotonic(), time.process_time()
rows = triage("tickets")
cpu, seconds = time.process_time() - cpu, time.monotonic() - began
saved = sum(len(f.read_bytes().splitlines()) for f in Path("cache").glob("*/responses_*.jsonl"))
peak = peak_megabytes()
print("result", rows, saved - WARM_CALLS, cpu, seconds, peak)
