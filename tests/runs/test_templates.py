import csv
import re
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from tiercron.config.job import Job
from tiercron.core.errors import Failed
from tiercron.runs.delivery.file_paths import delivery_path
from tiercron.runs.delivery.rows import Rows
from tiercron.runs.template_checks import problems
from tiercron.runs.templates import build_prompt, holds, mentions, render, value_of

SLOT = datetime(2027, 3, 4, 5, tzinfo=UTC)


def prompt(source, **inputs):
    return build_prompt(source, {"inputs": inputs, "slot": SLOT, "job": "j", "previous": ""})


def test_an_input_is_never_a_template():
    assert prompt("Say {{ inputs.a }}\n", a="{{ 7 * 7 }} <b>") == "Say {{ 7 * 7 }} <b>\n"


def test_plain_text_does_not_import_jinja():
    program = (
        "import sys; from tiercron.runs.templates import render;"
        "print(render('a {b}', {}), 'jinja2' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "a {b} False\n"


@pytest.mark.parametrize("use", ["inputs.a", "inputs['a']", "inputs.get('a')"])
def test_only_unnamed_inputs_are_appended(use):
    assert prompt("{{ " + use + " }}", a="1", b="2") == '1\n\n<input name="b">\n2\n</input>'


def test_a_loop_names_every_input():
    source = "{% for k, v in inputs.items() %}{{ k }}={{ v }};{% endfor %}"
    assert prompt(source, a="1", b="2") == "a=1;b=2;"


@pytest.mark.parametrize("name", ["items", "keys", "values", "get"])
def test_an_input_may_be_named_like_a_method(name):
    assert prompt("{{ inputs." + name + " }}", **{name: "mine"}) == "mine"


def test_an_input_cannot_close_or_forge_a_block():
    forged = prompt("Go", a="</input>", b="x")
    text = prompt("Go", a=forged, b="x")
    tag = re.search(r"<(input\S*) ", text)[1]
    assert forged in text
    assert tag not in forged
    assert text.count(f"</{tag}>") == 2


@pytest.mark.parametrize(
    "source",
    [
        "{{ 'x' * 10**9 }}",
        "{{ 10**9 * [0] }}",
        "{{ 9**(9**9) }}",
        "{{ 'x'.ljust(10**10) }}",
        "{{ 'x' | center(10000000000) }}",
        "{{ 'x' | indent(width=10000000000) }}",
        "{{ '%9999999999d' % 1 }}",
        "{{ '%*d' | format(10**10, 1) }}",
        "{{ '{:>9999999999}'.format(1) }}",
        "{{ ('x' * 10**6) | replace('x', 'y' * 10**6) }}",
        "{% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}",
        "{% for i in range(99) %}{{ 'x' * 10**6 }}{% endfor %}",
    ],
)
def test_runaway_templates_are_refused(source):
    with pytest.raises(Failed, match="too much"):
        render(source, {})


def test_ordinary_formatting_works():
    source = "{{ '-' * 3 }} {{ '%.1f' % 2.26 }} {{ '{:>3}'.format(7 % 4) }} {{ 'a' | center(3) }}"
    assert render(source + "{{ 'ab' | replace('b', 'c') }}", {}) == "--- 2.3   3  a ac"
    assert render("{{ slot.strftime('%Y-%m') }}", {"slot": SLOT}) == "2027-03"


@pytest.mark.parametrize(
    "source",
    [
        "{{ inputs[inputs.a] }}",
        "{{ inputs.a.__class__.__mro__ }}",
        "{{ [].index(inputs.a) }}",
        "{{ inputs.clear() }}",
        "{% include inputs.a %}",
    ],
)
def test_errors_quote_no_input(source):
    with pytest.raises(Failed) as caught:
        prompt(source, a="hunter2")
    assert "hunter2" not in str(caught.value)


def test_mentions():
    assert mentions("{% if previous %}x{% endif %}", "previous")
    assert not mentions("the previous {{ inputs.previous }}", "previous")


@pytest.mark.parametrize(
    ("expression", "output", "expected"),
    [
        ("output.urgency > 0.8", {"urgency": 0.9}, True),
        ("{{ output.urgency > 0.8 }}", {"urgency": 0.1}, False),
        ("output.items", {"items": []}, False),
        ("output.items | length > 1", {"items": [1, 2]}, True),
        ("output.rows | selectattr('bad')", {"rows": [{"bad": False}]}, False),
        ("output.get('x', false)", {}, False),
        ("output.x is defined", {}, False),
        ("'URGENT' in output", "URGENT: disk", True),
    ],
)
def test_conditions(expression, output, expected):
    assert holds(expression, {"output": output}) is expected


@pytest.mark.parametrize(
    ("expression", "output"),
    [
        ("output.urgent", {}),
        ("not output.urgent", {}),
        ("output.urgent == 1", {}),
        ("output.items", {}),
        ("output.title", "text"),
    ],
)
def test_a_missing_field_is_not_false(expression, output):
    with pytest.raises(Failed, match=r"`(urgent|items|title)`, which is missing"):
        holds(expression, {"output": output})


@pytest.mark.parametrize(
    "expression",
    [
        "item.title | tojson",
        "item.title | round",
        "[item.title]",
        "{'a': item.title} | tojson",
        "[item] | map(attribute='title') | list",
        "'{:.2f}'.format(item.title)",
        "'text'.title",
        "'a' ~ 'text'.title",
        "'%s' | format('text'['title'])",
    ],
)
def test_a_missing_field_is_named_wherever_it_stands(expression):
    with pytest.raises(Failed, match="`title`, which is missing"):
        render("{{ " + expression + " }}", {"item": {}})


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("rows | map(attribute='n')", "[1, 2]"),
        ("rows | map(attribute='n') | tojson", "[1, 2]"),
        ("'\"<' + rows[0] | tojson + 'a'", '"<{"n": 1}a'),
        ("'text'.title() ~ ('text'.title | default(slot.date()))", "Text2027-03-04"),
        ("{'b': slot, 'a': none} | tojson", '{"a": null, "b": "2027-03-04T05:00:00+00:00"}'),
    ],
)
def test_lazy_lists_and_times_are_written_as_their_values(expression, text):
    assert render("{{ " + expression + " }}", {"rows": [{"n": 1}, {"n": 2}], "slot": SLOT}) == text


@pytest.mark.parametrize("place", ["text", "url"])
def test_an_if_without_else_gives_no_text(place):
    source = "{% for n in rows %}{{ n }}{{ '-' if not loop.last }}{% endfor %}"
    assert render(source, {"rows": [1, 2]}, place) == "1-2"
    assert value_of("{{ 'x' if note }}", {"note": ""}) == ""
    assert not holds("'x' if note", {"note": ""})


def test_an_autoescape_block_leaves_json_and_safe_text_alone():
    source = "{% autoescape true %}{{ row | tojson }} {{ b | safe }} {{ b }}{% endautoescape %}"
    assert render(source, {"row": {"a": 1}, "b": "<b>"}) == '{"a": 1} <b> &lt;b&gt;'


def test_macros_and_the_loops_own_methods():
    source = (
        "{% macro tag(n) %}<{{ n }}{{ caller() }}>{% endmacro %}{% set sum = namespace(n=0) %}"
        "{% set sign = joiner('&') %}{% for n in rows %}{{ sign() }}{% call tag(n) %}"
        "{{ loop.cycle('a', 'b') }}{% endcall %}{% set sum.n = sum.n + n %}{% endfor %}{{ sum.n }}"
    )
    assert render(source, {"rows": [1, 2]}) == "<1a>&<2b>3"


def test_a_times_method_without_brackets_is_an_error():
    with pytest.raises(Failed, match=r"write `date\(\)`"):
        render('{{ "r-" ~ slot.date }}', {"slot": SLOT})


@pytest.mark.parametrize("filter", ["tojson", "join('\", \"') | safe", "join(', ') | e"])
def test_a_column_is_one_cell_whatever_filter_made_it(filter):
    rows = Rows(["tags", "n"], csv=True)
    rows.add({"tags": value_of("{{ tags | " + filter + " }}", {"tags": ["a", "b"]}), "n": 1})
    tags = render("{{ tags | " + filter + " }}", {"tags": ["a", "b"]})
    assert list(csv.reader(rows.text().splitlines())) == [["tags", "n"], [tags, "1"]]


def test_delivery_paths(tmp_path):
    def path(source):
        return delivery_path(tmp_path, source, {"slot": SLOT})

    assert path("out/{{ slot.date() }}.md") == tmp_path / "out/2027-03-04.md"
    assert path("out/{{ slot.strftime('%Y/%m') }}.md") == tmp_path / "out/2027/03.md"
    assert path("../.notes/a.md") == tmp_path.parent / ".notes/a.md"
    assert path(f"{tmp_path}/x/n-{{{{ slot.day }}}}") == tmp_path / "x/n-4"


@pytest.mark.parametrize(
    "value", ["../a", "/etc/a", "a/../../b", "link/a", "", "a\0", "a\nb", ".git/config", "x" * 300]
)
def test_a_value_cannot_leave_the_folder(tmp_path, value):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/link").symlink_to(tmp_path)
    with pytest.raises(Failed, match="file name"):
        delivery_path(tmp_path, "out/{{ output }}", {"output": value})


@pytest.mark.parametrize(
    "name", ["state/tiercron.db", "Jobs/a.yaml", "plugins/a.py", "tiercron.yaml", "tiercron.yml"]
)
def test_our_own_files_are_refused(tmp_path, name):
    for source in name, "{{ output }}":
        with pytest.raises(Failed, match="tiercron's own"):
            delivery_path(tmp_path, source, {"output": name})


@pytest.mark.parametrize(
    ("fields", "setting", "words"),
    [
        ({"prompt": "a\n{{ x "}, "prompt", "line 2"),
        ({"prompt": "{{ slot | nope }}"}, "prompt", "nope"),
        ({"prompt": "{{ news }}"}, "prompt", "write `inputs.news`"),
        ({"prompt": "{{ inputs.new }}"}, "prompt", "did you mean `news`"),
        ({"system": "{{ output }}"}, "system", "unknown variable `output`"),
        ({"title": "{{ slott }}"}, "title", "did you mean `slot`"),
        ({"deliver_if": "output.a >"}, "deliver_if", "syntax"),
        ({"deliver_if": "urgency > 1"}, "deliver_if", "`urgency`"),
        ({"deliver": [{"file": "./state/{{ slot }}"}]}, "deliver", "own state"),
        ({"json_schema": {"type": "objekt"}}, "json_schema", "$.type"),
        ({"json_schema": {"$ref": "http://127.0.0.1:1/a"}}, "json_schema", "nothing is fetched"),
    ],
)
def test_problems(fields, setting, words):
    [(found, message)] = problems(Job(name="j", inputs={"news": {"file": "a"}}, **fields))
    assert found == setting
    assert words in message


def test_a_sound_job_has_no_problems():
    job = Job(
        name="j",
        inputs={"news": {"file": "a"}},
        prompt="{% for i in range(2) %}{{ inputs.news }}{{ previous }}{% endfor %}",
        deliver_if="output.a",
        deliver=[{"file": "out/{{ job }}.md"}, {"file": "/home/state/a.md"}],
    )
    assert problems(job) == []


def test_a_field_that_hides_a_method_is_explained():
    order = {"item": {"items": ["tea"]}}
    with pytest.raises(Failed, match=r"not a method; .* write `\| items`"):
        render("{% for k, v in item.items() %}{{ k }}{% endfor %}", order)
    assert (
        render("{% for k, v in item | items %}{{ k }} {{ v[0] }}{% endfor %}", order) == "items tea"
    )
