import os

import pytest

from tiercron.config.document import as_json, parse_document, read_document
from tiercron.config.problems import ConfigError

SECRET = "sk-" + "a1b2c3d4e5f6a7b8c9d0"


def parse(text):
    return parse_document("f.yaml", text if isinstance(text, bytes) else text.encode()).data


def test_scalars_stay_as_written():
    assert parse("a: [12:30, no, 1.10, 2027-02-30, 007, ~, 'null']") == {
        "a": ["12:30", "no", "1.10", "2027-02-30", "007", None, "null"]
    }


def test_json_types():
    value = as_json(parse("a: [1, -2.5, 1e3, .5, True, '1', no, 12:30, 007, null, .inf, 1e999]"))
    expected = [1, -2.5, 1000.0, 0.5, True, "1", "no", "12:30", "007", None, ".inf", "1e999"]
    assert [(type(v), v) for v in value["a"]] == [(type(v), v) for v in expected]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_however_it_was_saved(encoding, newline):
    text = "a: |\n  é\tb\n  \tc\n".replace("\n", newline)
    assert parse(text.encode(encoding)) == {"a": "é\tb\n\tc\n"}


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n", "---\n...\n"])
def test_empty(text):
    assert parse(text) == {}


def test_anchors_and_merges():
    assert parse("a: &x {k: 1, j: 2}\nb: {<<: *x, k: 3}\n---\n")["b"] == {"k": "3", "j": "2"}


BOMB = "a0: &a0 [x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 20)
)
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 99))


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("a: 1\nb: */5 * * * *", 2, "in quotes if it starts with *"),
        ("a: 1\nb: * * * * *", 2, "in quotes if it starts with *"),
        ("a: @daily", 1, "in quotes if it starts with @"),
        ("a: {{ x }}", 1, "in quotes if it starts with {{"),
        ("a: {{ x }} and more", 1, "in quotes if it starts with {{"),
        ("a: {url: ${URL}}", 1, "in quotes if it has ${VAR}"),
        (f"a: Note: {SECRET}", 1, "in quotes if it has ': '"),
        (f'a: "{SECRET}\nb: 2\n', 1, "close the quotes"),
        ('a: "\\d+"', 1, "single quotes"),
        ("a:\n\tb: 1", 2, "spaces, not tabs"),
        ("a:\n  b: 1\n c: 2", 3, "indentation"),
        ("a: 1\nb: 2\na: 3", 3, "duplicate key 'a'"),
        (f"{SECRET}: 1\n{SECRET}: 3", 2, "duplicate key"),
        ("a: 1\n---\nb: 2", 2, "second document"),
        ("a: !!python/name:os.getcwd", 1, "tags"),
        ("a: &x [*x]", 1, "no such anchor"),
        ("# note\na:\u00a0b # note\nc: d", 2, "no-break space"),
        ("a:\u00a0b", 1, "no-break space"),
        ("```yaml\na: b\n```", 1, "code fence"),
        ("- a", 1, "name: value"),
        (b"a: 1\nb: caf\xe9 x", 2, "save it as UTF-8"),
        pytest.param("a: " + "[" * 100_000, 1, "50 levels", id="deep"),
        pytest.param(TOWER, 50, "50 levels", id="tower"),
        pytest.param(BOMB, 7, "aliases expanded", id="bomb"),
    ],
)
def test_refusals(text, line, cause):
    with pytest.raises(ConfigError) as caught:
        parse(text)
    assert str(caught.value).startswith(f"f.yaml:{line}: ")
    assert cause in str(caught.value)
    assert SECRET not in str(caught.value)


def test_a_large_file_and_a_pipe_are_refused(tmp_path, write):
    write("big.yaml", "#" * (2**20 + 1))
    os.mkfifo(tmp_path / "pipe.yaml")
    with pytest.raises(ConfigError, match="1 MiB"):
        read_document(tmp_path, "big.yaml")
    with pytest.raises(ConfigError, match="not an ordinary file"):
        read_document(tmp_path, "pipe.yaml")
