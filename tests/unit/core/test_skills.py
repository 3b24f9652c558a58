"""Skill files, as people write and save them."""

import pytest

from taskyard import Agent, TaskyardError
from taskyard.contract.manifest import Skill
from taskyard.testing import call_tool
from taskyard_cli.commands.tasks import validate
from taskyard_skills import offering, skill_files
from tests.mesh import ROOT

BODY = "# Steps\n\n  Keep ${this}, {that} and *stars*.  \n\n---\nnot: front matter"
TEXT = f"""---
description: Compares shares.
tags: [money, shares]
examples:
  - Compare AAPL, MSFT
tools:
  - stock-quote  # not stock-history
  - stock-history
artifact: table
defer_loading: true
---

{BODY}
"""
SKILL = Skill(
    id="a", body=BODY, tags=["money", "shares"], tools=["stock-quote", "stock-history"], artifact="table", deferred=True
)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize(
    "raw",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("defer_loading: true", "Defer-Loading: Yes").replace("table", "Table").encode(),
        TEXT.replace("[money, shares]", "money, shares").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, raw):
    (tmp_path / "a.md").write_bytes(raw)

    parsed = skill_files.read(tmp_path / "a.md")

    assert (parsed.skill, parsed.examples) == (SKILL, ["Compare AAPL, MSFT"])
    assert parsed.lines == {"stock-quote": 7, "stock-history": 8}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("artifact: table", "artifact: tabel", "a.md, line 9: there is no artifact 'tabel'. Did you mean 'table'"),
        ("defer_loading", "defer_loadnig", "a.md, line 10: unknown key 'defer_loadnig'. Did you mean 'defer_loading'"),
        ("true", "maybe", "a.md, line 10: defer_loading is 'maybe'"),
        ("[money, shares]", "[money, shares", "a.md, line 4: not valid YAML"),
        ("Compares shares.", "", "a.md, line 2: a skill needs a description"),
        ("tags:", "id: a b\ntags:", "a.md, line 3: 'a b' cannot be an id"),
        ("---\ndesc", "\n\n---\ncolour: red\ndesc", "a.md, line 4: unknown key 'colour'"),
        ("---\ndesc", "desc", "a.md, line 1: a skill starts with front matter"),
        ("# Steps", "x" * 70_000, "a skill may have 65,536"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named_with_its_line(old, new, message):
    with pytest.raises(TaskyardError, match=message):
        skill_files.parse(TEXT.replace(old, new, 1), "a.md", "a")


async def test_a_folder_gives_its_files_and_its_skill_folders(tmp_path):
    foreign = "---\nname: pdf\ndescription: PDFs.\nlicense: MIT\nallowed-tools: Bash(git:*)\nmetadata: {a: 1}\n"
    ignored = dict.fromkeys(["_draft.md", "README.md", ".a.md", "a.txt", "tools/forms.md", "_old/SKILL.md"], "no")
    write(tmp_path, {"a.md": TEXT, "tools/SKILL.md": f"{foreign}version: 2\nmodel: x\n---\nRead it.", **ignored})
    agent = Agent("skilled")

    found = offering.offer_folder(agent, tmp_path)

    assert [each.skill for each in found] == [SKILL, Skill(id="pdf", body="Read it.", deferred=True)]
    offered = agent.tools["skill-a"].manifest
    assert (offered.scope, offered.risk, offered.text, offered.skill) == ("skill:a", "low", "never", SKILL)
    assert await call_tool(agent, "skill-a") == {"body": BODY}
    with pytest.raises(TaskyardError, match="line 7: unknown key 'tols'"):
        skill_files.parse(f"{foreign}tols: [a]\n---\n", "skill://pdf/SKILL.md", "pdf")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"b.md": TEXT + "x" * 70_000}, "b.md has 70,"),
        ({"b/SKILL.md": TEXT + "x" * 70_000}, "a skill may have 65,536"),
        ({"b/SKILL.md": "---\nname: b\n---\n"}, "needs a description"),
        ({"b/SKILL.md": "---\nname: a\ndescription: d\n---\n"}, "has the id 'a' too"),
        ({"b/SKILL.md": "---\ndescription: d\ndisable-model-invocation: true\n---\n"}, "only a model loads"),
        ({"CHANGELOG.md": "# Changes"}, "starts with front matter"),
        (dict.fromkeys(["b.md", "c.md"], "---\ndescription: d\n---\n" + "x" * 40_000), "`defer_loading: true` in some"),
        ({f"b{number}.md": "---\ndescription: d\n---\n" for number in range(100)}, "may offer 100 skills"),
    ],
)
def test_a_skill_that_cannot_be_offered_is_skipped(tmp_path, caplog, files, message):
    found = offering.offer_folder(Agent("skilled"), write(tmp_path, {"a.md": TEXT} | files))

    assert (found[0].skill, len(found)) == (SKILL, len(files))
    assert message in caplog.text


def test_a_mistake_in_a_file_of_our_own_format_stops_the_folder(tmp_path):
    write(tmp_path, dict.fromkeys(["0.md", "1.md"], "---\nid: same\ndescription: d\n---\n"))

    with pytest.raises(TaskyardError, match=r"1\.md: .*0\.md has the id 'same' too"):
        offering.offer_folder(Agent("skilled"), tmp_path)


@pytest.mark.parametrize("prose", ["Use when: asked", "Fix issue #12", '"a" and b', "[beta]", "\n  Use when:\n  asked"])
def test_another_program_s_front_matter(prose):
    others = "argument-hint: [a] [b]\ndescription_zh: c\nexamples: [{input: a}]\nmetadata:\n  a: b: c"

    parsed = skill_files.parse(f"---\ndescription: {prose}\n{others}\ntools: Read\n---\n", "SKILL.md", "My skill (2)")

    assert (parsed.skill.id, parsed.description) == ("My-skill-2", " ".join(prose.split()))
    assert parsed.lines == {"Read": 8 + prose.count("\n")}
    assert ["examples is not read" in warning for warning in parsed.warnings] == [True]


async def test_another_program_s_tools_are_only_a_warning(tmp_path, monkeypatch, caplog):
    async def catalog_names(_):
        return {"stock-quote"}

    monkeypatch.setattr(Agent, "catalog_names", catalog_names)
    write(tmp_path, {"b/SKILL.md": "---\ndescription: d\ntools: Read, Glob, stock-quote\n---\n"})
    offering.offer_folder(agent := Agent("skilled"), tmp_path)

    await offering.check_tools(agent)

    assert [record.getMessage().split("'")[1] for record in caplog.records] == ["Read", "Glob"]


def test_validate_checks_skills(tmp_path, capsys):
    write(tmp_path, {"a.md": TEXT.replace("table", "tabel")})

    assert validate.main([str(ROOT / "examples" / "skills")]) == 0
    assert validate.main([str(tmp_path), str(tmp_path / "a.md")]) != 0
    assert capsys.readouterr().out.count("a.md, line 9") == 2
