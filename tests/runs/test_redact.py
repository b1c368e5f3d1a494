"""`sensitive: redact`: neither the provider nor an untrusted target gets a value."""

import json

import pytest

from tests.routing.test_masking import MASKABLE, PASSWORD, PEM, VALUES
from tests.routing.test_privacy import CARD
from tests.support.homes import KEYS


def seen_outside(sim):
    return [got.text for got in sim.requests if got.api] + [m.body for m in sim.messages]


def redacting(folder, source, **fields):
    folder.sim.answer(lambda got: got.text)
    folder.job(inputs={"t": source}, sensitive="redact", deliver="ops", **fields)


@pytest.mark.parametrize("shape", ["text", "list", "each"])
def test_no_value_leaves(folder, sim, shape):
    texts = [*MASKABLE, f"It is {KEYS['B1']}."]
    rows = [{"n": n, "body": text} for n, text in enumerate(texts)]
    rows.append({"n": -1, PASSWORD: "swordfish", "card": int(CARD.replace(" ", ""))})
    folder.write("in.txt", "\n\n".join(texts))
    folder.write("in.json", json.dumps(rows))
    source = {"file": "in.txt"} if shape == "text" else {"file": "in.json", "key": "n"}
    redacting(folder, source, **({"for_each": "t"} if shape == "each" else {}))
    run = folder.json("run", "job")
    assert (run["status"], run["model"], run["sensitive"]) == ("ok", "a/m", False)
    count = len(texts) + 2 * (shape != "text")
    assert run["reason"].startswith(f"{count} sensitive values were replaced in ")
    assert "[card number]" in sim.messages[0].body
    for text in seen_outside(sim):
        assert not VALUES.search(text) and KEYS["B1"] not in text, text


def test_templates_of_deliveries_see_no_value_and_each_item_is_done_once(folder, sim):
    rows = [{PASSWORD: word, "body": CARD} for word in ("swordfish", "hunter2")]
    folder.write("in.json", json.dumps(rows))
    each = [{"file": "out.jsonl", "append": True, "columns": {"k": "key", "all": "item"}}]
    source = {"file": "in.json", "key": PASSWORD, "only_new": True}
    redacting(folder, source, for_each="t", prompt="{{ key }} {{ item.body }}", deliver_each=each)
    output = json.loads(folder.json("run", "job")["output"])
    assert [entry["key"] for entry in output] == ["[password] #1", "[password] #2"]
    for text in *seen_outside(sim), (folder.root / "out.jsonl").read_text():
        assert "[card number]" in text and not VALUES.search(text)
    assert folder.json("run", "job")["status"] == "skipped"


def test_a_marking_keeps_a_run_or_one_item_local(folder, sim):
    folder.write("in.json", json.dumps([{"a": CARD}, {"a": CARD, "b": "CONFIDENTIAL"}]))
    redacting(folder, {"file": "in.json", "format": "json"})
    assert folder.json("run", "job", code=3)["status"] == "blocked"
    redacting(folder, {"file": "in.json"}, for_each="t")
    assert folder.json("run", "job", code=1)["items"] == {"ok": 1, "failed": 0, "blocked": 1}
    assert not any(VALUES.search(text) for text in seen_outside(sim))


def test_a_private_key_in_a_list_of_lines_and_in_a_given_input(folder, sim):
    file = folder.write("in.log", f"one\n{PEM}\ntwo")
    for source, options in ({"format": "lines"}, ()), ({}, ("--input", f"t={file}")):
        redacting(folder, {"file": "in.log"} | source)
        run = folder.json("run", "job", *options)
        assert "[private key]" in run["output"] and "two" in run["output"]
        assert run["reason"].endswith("1 sensitive value was replaced in input t")
    assert not any(VALUES.search(text) for text in seen_outside(sim))


@pytest.mark.parametrize("mode, status", [("redact", "ok"), ("auto", "partial")])
def test_a_password_field_of_several_words_is_found(folder, sim, mode, status):
    rows = [{PASSWORD: "correct horse battery"}, {PASSWORD: "", "keywords": "two words"}]
    folder.write("in.json", json.dumps(rows))
    prompt = "Rate {{ item." + PASSWORD + " }}"
    folder.job(inputs={"t": {"file": "in.json"}}, for_each="t", sensitive=mode, prompt=prompt)
    assert folder.json("run", "job", code=int(status != "ok"))["status"] == status
    assert not any("horse" in text for text in seen_outside(sim))
