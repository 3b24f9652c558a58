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
        ("Compares shares.", "Use when: asked", "a.md, line 2: not valid YAML"),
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
    ("texts", "message"),
    [
        (["---\nid: same\ndescription: d\n---\n"] * 2, r"1\.md: .*0\.md has the id 'same' too"),
        (["---\ndescription: d\n---\n" + "x" * 40_000] * 2, "Set `defer_loading: true` in some"),
        (["---\ndescription: d\n---\n"] * 101, "may offer 100 skills"),
    ],
)
def test_limits_on_a_folder(tmp_path, texts, message):
    write(tmp_path, {f"{number}.md": text for number, text in enumerate(texts)})

    with pytest.raises(TaskyardError, match=message):
        offering.offer_folder(Agent("skilled"), tmp_path)


def test_validate_checks_skills(tmp_path, capsys):
    write(tmp_path, {"a.md": TEXT.replace("table", "tabel")})

    assert validate.main([str(ROOT / "examples" / "skills")]) == 0
    assert validate.main([str(tmp_path), str(tmp_path / "a.md")]) != 0
    assert capsys.readouterr().out.count("a.md, line 9") == 2
