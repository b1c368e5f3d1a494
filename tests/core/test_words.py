import json
import logging

import pytest

from tiercron.core.clock import span
from tiercron.core.logs import log, log_to_stderr
from tiercron.core.messages import Usage
from tiercron.core.redaction import known_secrets, redact, remember


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0s"), (0.85, "850ms"), (59.7, "1m"), (90, "1m30s"), (5400, "1h30m"), (90000, "1d1h")],
)
def test_span(seconds, text):
    assert span(seconds) == text


def test_a_sum_with_an_unknown_cost_is_unknown():
    priced, unpriced, refused = Usage(1, 1, cost_usd=0.5), Usage(1, 1), Usage()
    assert [(priced + other).cost_usd for other in (priced, refused, unpriced)] == [1, 0.5, None]


def test_rotating_tokens_do_not_pile_up_or_push_out_a_key():
    remember("lasting-key-1")
    remember("postgres")
    for number in range(2000):
        remember(f"token-{number:06}", temporary=True)
    assert len(known_secrets()) == 513
    assert redact("lasting-key-1 token-001999 postgres") == "[redacted] [redacted] postgres"


@pytest.mark.parametrize("as_json", [False, True])
def test_a_log_line_is_one_line_without_secrets(capsys, monkeypatch, as_json):
    monkeypatch.setattr(logging.root, "handlers", [])
    remember("lasting-key-1")
    log_to_stderr(logging.INFO, as_json=as_json)
    log("run.failed", reason="first\nlasting-key-1 \x1b[2J", model=None)
    (line,) = capsys.readouterr().err.splitlines()
    reason = json.loads(line)["reason"] if as_json else json.loads(line.partition("reason=")[2])
    assert reason == "first\n[redacted] \x1b[2J"
    assert "model" not in line
