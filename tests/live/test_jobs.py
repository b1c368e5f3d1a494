"""Jobs through the real command, against a real model server."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support.homes import KEYS, until

CITIES = ["Berlin", "Paris", "Rome"]  # So small a model keeps to a schema, but may pick wrongly.
STEADY = {"temperature": 0, "max_tokens": 200}


@pytest.fixture
def home(folder, llama):
    """The server refuses the pool's first key, A1, and accepts its second."""
    folder.write(".env", f"A1={KEYS['A1']}\nA2={llama.key}\n")
    return folder.settings(providers={"a": {"base_url": llama.base_url}})


def test_the_second_key_answers_when_the_server_refuses_the_first(home, sim):
    home.job(prompt="What is the capital of France?", params=STEADY, deliver=["ops"])
    run = home.json("run", "job")
    tried = [(each["key"], each["outcome"], each["http_status"]) for each in run["attempts"]]
    assert tried == [("A1", "auth", 401), ("A2", "ok", 200)]
    assert "Paris" in run["output"] and run["usage"]["output_tokens"] > 0
    told = {message.title: message.body for message in sim.messages}
    assert told.keys() == {"job", "tiercron: key A1 of a is refused as invalid"}
    assert "Paris" in told["job"]
    assert [each["key"] for each in home.json("run", "job")["attempts"]] == ["A2"]


def test_a_structured_job_gives_json_that_fits(home):
    fields = {"city": {"enum": CITIES}, "is_capital": {"type": "boolean"}}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    home.write("note.txt", "I live in Paris.")
    home.job(
        prompt="Which city does this note name?",
        inputs={"note": {"file": "note.txt"}},
        json_schema=schema | {"additionalProperties": False},
        params=STEADY,
        deliver=[{"file": "out/{{ output.city }}.json"}],
    )
    home.cli("run", "job")
    [delivered] = home.root.glob("out/*.json")
    answer = json.loads(delivered.read_text())
    assert answer["city"] == delivered.stem and delivered.stem in CITIES
    assert isinstance(answer["is_capital"], bool)


def test_a_plugin_gets_text_and_json(home):
    home.write(
        "plugins/quiz.py",
        """
def register(ctx):
    def quiz(question):
        steady = {"temperature": 0, "max_tokens": 200}
        said = ctx.llm.complete([{"role": "user", "content": question}], **steady)
        city = {"enum": ["Berlin", "Paris", "Rome"]}
        picked = ctx.llm.complete_structured(
            instructions="Which city does this name?",
            input=[{"type": "text", "text": said.text}],
            json_schema={
                "type": "object",
                "properties": {"city": city},
                "required": ["city"],
                "additionalProperties": False,
            },
            **steady,
        )
        return f"{said.text}|{picked.parsed['city']}"

    ctx.register_command(name="quiz", handler=quiz, description="Ask", args_hint="<question>")
""",
    )
    home.job(plugin="quiz", args="What is the capital of France?")
    run = home.json("run", "job")
    said, picked = run["output"].split("|")
    assert "Paris" in said and picked in CITIES
    assert [each["outcome"] for each in run["attempts"]] == ["auth", "ok", "ok"]


def test_the_readme_leads_to_a_delivered_scheduled_run(folder, llama):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    options = re.search(r"tiercron init myhome (.*)", readme)[1]
    options = options.replace("http://127.0.0.1:8080/v1", llama.base_url).split()
    shutil.rmtree(folder.root)
    folder.environ["LLAMA_KEY"] = llama.key
    folder.cli("init", folder.root, *options, "--key-env", "LLAMA_KEY")
    folder.write(
        *re.search(r"```yaml\n# (jobs/capital.yaml)\n(.*?)```", readme, re.DOTALL).groups()
    )
    folder.cli("check")
    delivered = folder.root / "out/capital.md"
    with folder.daemon():
        until(delivered.exists, 120)
    run = folder.runs("status = 'ok'")[0]
    assert (run["manual"], run["model"]) == (0, "local/smol")
    assert delivered.read_text() == run["output"]
    assert "Paris" in run["output"]
