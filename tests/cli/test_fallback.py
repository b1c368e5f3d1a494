import json

import pytest
from click.testing import CliRunner

from tiercron.cli.main import cli
from tiercron.core.errors import UsageError

FILE = """\
# My home
model:    {provider: openai,  default: gpt-5}   # main
fallback_providers:   # in order
    # cheap, für später ✅
    - provider: groq
      model: llama   # goes with its entry
    - xai/grok

# Who hears
targets: {ops: "${OPS}"}
"""
NEW = "{provider: mistral, model: m}"


@pytest.fixture
def settings(tmp_path):
    return tmp_path / "tiercron.yaml"


@pytest.fixture
def run(tmp_path):
    def run(*words):
        words = ["--home", str(tmp_path), "fallback", *words]
        return (
            CliRunner().invoke(cli, words, env={"OPS": "json://h"}, catch_exceptions=False).stdout
        )

    return run


def chain(run):
    return [f"{hop['provider']}/{hop['model']}" for hop in json.loads(run("list", "--json"))]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_the_entry_changes(run, settings, encoding, newline):
    def saved(text):
        return text.replace("\n", newline).encode(encoding)

    settings.write_bytes(saved(FILE))
    settings.chmod(0o640)
    run("add", "Mistral", "m")
    assert settings.read_bytes() == saved(FILE.replace("grok\n", f"grok\n    - {NEW}\n"))
    run("remove", "mistral/m")
    assert settings.read_bytes() == saved(FILE)
    assert settings.stat().st_mode & 0o777 == 0o640


def test_clear_keeps_the_comments_around(run, settings):
    settings.write_text(FILE)
    run("clear")
    assert settings.read_text() == FILE[: FILE.index("    - prov")] + FILE[FILE.index("\n# Who") :]
    assert chain(run) == []


@pytest.mark.parametrize(
    ("text", "old"),
    [
        ("", []),
        ("# only a comment", []),
        ("{}", []),
        ("concurrency: 2", []),
        ("fallback_providers:\nconcurrency: 2", []),
        ("fallback_providers: []  # none yet\nconcurrency: 2", []),
        ("fallback_providers: xai/g", ["xai/g"]),
        ("fallback_providers:\n  provider: xai\n  model: g\nconcurrency: 2", ["xai/g"]),
        ("fallback_providers:\n- xai/g", ["xai/g"]),
        ("fallback_providers:\n  -\n    provider: xai\n    model: g\n", ["xai/g"]),
        ("model: &m xai/g\nfallback_providers:\n- *m\n", ["xai/g"]),
        ("fallback_providers: [\n  xai/g, # one\n  groq/l # two\n]", ["xai/g", "groq/l"]),
        ('{"fallback_providers": ["xai/g"], "concurrency": 2}', ["xai/g"]),
    ],
)
def test_every_way_to_write_the_list(run, settings, text, old):
    settings.write_text(text)
    run("add", "openrouter/a/b:free")
    assert chain(run) == [*old, "openrouter/a/b:free"]
    run("remove", "1")
    assert chain(run) == [*old, "openrouter/a/b:free"][1:]
    run("clear")
    assert chain(run) == []
    assert settings.read_text().count("#") == text.count("#")


def test_an_address_of_its_own(run, settings):
    settings.write_text("")
    run("add", "custom/a", "--base-url", "http://127.0.0.1:9/v1", "--key-env", "LAB_KEY")
    assert chain(run) == ["custom/a"]
    assert "No provider is called custom now" in run("add", "custom/b", "--base-url", "http://h")


def test_a_link_stays_a_link_and_a_repeat_is_not_added(run, settings, tmp_path):
    (tmp_path / "real.yaml").write_text(FILE)
    settings.symlink_to("real.yaml")
    assert "already" in run("add", "xai/grok")
    run("remove", "groq")
    assert settings.is_symlink()
    assert chain(run) == ["xai/grok"]


def test_a_position_removes_an_entry_that_breaks_the_file(run, settings):
    settings.write_text("fallback_providers: [nope/x, xai/g]")
    run("remove", "1")
    assert settings.read_text() == "fallback_providers: [xai/g]\n"


@pytest.mark.parametrize(
    ("text", "words", "cause"),
    [
        (FILE, ["add", "opnai/x"], "did you mean 'openai'"),
        (FILE, ["add", "openai"], "a provider and a model"),
        (FILE, ["add", "openai/x", "--key-env", "K"], "needs --base-url"),
        (FILE, ["add", "custom/x", "--base-url", "nowhere"], "must be an address"),
        (FILE, ["remove", "3"], "1 to 2"),
        (FILE, ["remove", "xai/grk"], "did you mean 'xai/grok'"),
        ("fallback_providers: [xai/a, xai/b]", ["remove", "xai"], "by its position"),
        ("fallback_providers: &c [xai/a]\ntiers: {fast: {fallback: *c}}", ["clear"], "yourself"),
    ],
)
def test_a_refusal_leaves_the_file_alone(run, settings, text, words, cause):
    settings.write_text(text)
    with pytest.raises(UsageError, match=cause):
        run(*words)
    assert settings.read_text() == text
