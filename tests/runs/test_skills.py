import json

import pytest

from tests.support.agents import results, tool_call
from tests.support.night import run_now, virtual
from tiercron.config.catalog import load_job
from tiercron.config.problems import ConfigError
from tiercron.config.skills import Skill, Skills
from tiercron.runs.check import examine

NOTES = "---\nname: notes\ndescription: Use when: a release is due.\n---\n\nBe brief.\n"


def skill(folder, path, about="Something.", body="Do it."):
    folder.write(f"skills/{path}/SKILL.md", f"---\ndescription: {about}\n---\n{body}\n")


async def run(night, **options):
    async with night.engine() as engine:
        return await run_now(engine, **options)


@pytest.mark.parametrize(
    "source",
    [
        NOTES.encode(),
        NOTES.replace("\n", "\r\n").encode("utf-8-sig"),
        NOTES.encode("utf-16"),
        ("\n" + NOTES.replace("\n", "  \n")).encode(),
        NOTES.replace("name: notes", "name: notes # short\nmetadata:\n  name: other").encode(),
        NOTES.replace(" Use when: a", " >-\n  Use when:\n  a").encode(),
        NOTES.replace(" Use when: a", "\n  Use when:\n  a").encode(),
        NOTES.replace("Use", '"Use').replace("due.", 'due." # why').encode(),
        NOTES.replace("name: notes", "tags: [a, {b\nallowed-tools: Bash(git:*)").encode(),
    ],
)
def test_a_skill_as_people_write_it(tmp_path, source):
    (tmp_path / "skills/notes").mkdir(parents=True)
    (tmp_path / "skills/notes/SKILL.md").write_bytes(source)
    expected = Skill("notes", "notes", "Use when: a release is due.", "Be brief.")
    assert Skills(tmp_path).find("notes") == expected


def test_finding_a_skill(folder):
    for path in "ops/deploy", "web/deploy", "ops/backup", ".archive/old", "ops/backup/assets/x":
        skill(folder, path)
    folder.write("skills/rn/skill.md", NOTES)
    folder.write("skills/bare/SKILL.md", "# Just text\n---\nmore")
    folder.write("skills/open/SKILL.md", "---\nname: open\nText.")
    (folder.root / "skills/ops/circle").symlink_to("..")
    skills = Skills(folder.root)
    assert list(skills.files) == ["bare", "open", "ops/backup", "ops/deploy", "rn", "web/deploy"]
    found = [skills.find(name).path for name in ("Backup", "web/deploy", "ops:deploy", "notes")]
    assert found == ["ops/backup", "web/deploy", "ops/deploy", "rn"]
    assert skills.find("bare").body == "# Just text\n---\nmore"
    with pytest.raises(LookupError, match="write ops/deploy or web/deploy"):
        skills.find("deploy")
    with pytest.raises(LookupError, match="there is no"):
        skills.find("../skills/rn")
    with pytest.raises(ConfigError, match=r"open/SKILL\.md:1: the header has no end"):
        skills.find("open")


@virtual
async def test_a_skill_is_in_the_system_prompt_and_grants_nothing(night):
    night.write("skills/notes/SKILL.md", NOTES.replace("name:", "allowed-tools: shell\nname:"))
    night.job(skills=["notes"])
    assert (await run(night)).status == "ok"
    (got,) = night.sim.requests
    assert "Be brief." in got.conversation.system
    assert "read_skill_file" not in json.dumps(got.body)
    assert "shell" not in json.dumps(got.body)


@virtual
async def test_a_missing_skill_fails_check_and_the_run(night):
    skill(night, "notes")
    night.job(skills=["note"])
    result = await run(night)
    assert (result.status, night.sim.requests) == ("failed", [])
    assert "there is no skills/note/SKILL.md; did you mean 'notes'?" in result.reason


def test_check_reports_skills_that_cannot_be_used(folder):
    skill(folder, "mute", about="")
    folder.job(skills=["auto", "gone"])
    report = examine(folder.root)
    assert [(p.setting, "skills/gone/SKILL.md" in p.message) for p in report.errors] == [
        ("skills[1]", True)
    ]
    assert any("mute/SKILL.md: has no `description`" in p.message for p in report.warnings)


@virtual
async def test_only_the_skills_own_files_can_be_read(night):
    skill(night, "docs/notes")
    skill(night, "other", body="HIDDEN")
    night.write("skills/docs/notes/references/style.md", "No adverbs.")
    night.write("skills/docs/notes/.env", "HIDDEN")
    outside = night.write("outside.txt", "HIDDEN")
    (night.root / "skills/docs/notes/link").symlink_to(outside)
    good = "references/style.md", "${HERMES_SKILL_DIR}/references/style.md"
    bad = "../../other/SKILL.md", str(outside), "link", ".env", "references", "none"
    calls = [tool_call("read_skill_file", skill="docs/notes", path=path) for path in good + bad]
    night.sim.agent([[*calls, tool_call("read_skill_file", skill="other", path="SKILL.md")], "Ok."])
    night.job(skills=["notes"])
    assert (await run(night)).status == "ok"
    seen = night.sim.requests[-1].conversation
    assert "references/style.md" in seen.system
    assert results(night.sim)[:2] == ["No adverbs."] * 2
    assert "HIDDEN" not in night.sim.requests[-1].raw.decode()
    assert len(seen.results) == 9


@virtual
async def test_skills_hub_chooses_once_on_its_own_model_from_the_prompt_as_written(night):
    skill(night, "notes", "For releases.", "Be brief.")
    skill(night, "tax", "For taxes.", "Add VAT.")
    night.write("list.txt", "one\ntwo\n")
    night.settings(auxiliary={"skills_hub": {"provider": "b", "model": "small"}})
    inputs = {"all": {"file": "list.txt", "format": "lines"}}
    night.job(skills="auto", prompt="Announce {{ item }}.", inputs=inputs, for_each="all")
    night.sim.answer('{"skills": ["notes"]}', provider="b")
    night.sim.fail("rate_limit", provider="a", reset_after=900, times=2)
    assert (await run(night, wait=3600)).status == "ok"
    (choice,) = (got for got in night.sim.requests if got.body["model"] == "small")
    assert all(words in choice.text for words in ("Announce {{ item }}.", "tax: For taxes."))
    assert "Be brief." not in choice.text
    system = night.sim.requests[-1].conversation.system
    assert ("Be brief." in system, "Add VAT." in system) == (True, False)


@virtual
async def test_a_choice_that_names_no_real_skill_fails_the_run(night):
    skill(night, "notes")
    night.job(skills="auto")
    night.sim.answer('{"skills": ["../secret"]}')
    result = await run(night)
    assert (result.status, result.reason.partition(":")[0]) == ("failed", "skills_hub")
    assert not result.output
    assert "../secret" in str(night.rows("SELECT result FROM steps WHERE key = 'skills'"))


@pytest.mark.parametrize("name", ["w/rn", "rn", "notes"])
@virtual
async def test_a_model_may_call_a_nested_skill_by_any_of_its_names(night, name):
    night.write("skills/w/rn/SKILL.md", NOTES)
    night.write("skills/w/rn/style.md", "No adverbs.")
    for path in "ops/deploy", "web/deploy":
        skill(night, path)
    night.settings(auxiliary={"skills_hub": {"provider": "b", "model": "small"}})
    night.job(skills="auto")
    night.sim.answer(json.dumps({"skills": [name]}), provider="b")
    read = tool_call("read_skill_file", skill=name, path="style.md")
    night.sim.agent([read, "Ok."], provider="a")
    assert (await run(night)).status == "ok"
    assert results(night.sim) == ["No adverbs."]
    choice = night.sim.requests[0]
    assert "Its name is notes." in choice.text and '"deploy"' not in choice.raw.decode()


def test_names_may_be_listed_without_brackets(folder):
    skill(folder, "notes")
    tools = {"files": "skills", "fetch": "a.example, b.example"}
    folder.job(skills="notes, Auto", tools=tools, confirm="read_file,fetch")
    job = load_job(folder.load(), "job")
    assert (job.skills, job.confirm) == (("notes", "auto"), ("read_file", "fetch"))
    assert [host.host for host in job.tools.fetch] == ["a.example", "b.example"]
    assert not examine(folder.root).errors
