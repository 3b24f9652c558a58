"""The manual names what the code has, and its examples run."""

import re
import subprocess
import sys

import pytest

from taskyard.errors import CODES
from taskyard.journal.facts import EVENT_TYPES
from taskyard.settings import Settings, variable
from taskyard.tasks import parse_task
from tests.mesh import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize("field", Settings.model_fields)
def test_every_setting_is_documented_with_its_default(field):
    (row,) = re.findall(rf"^\| `{variable(field)}` \| (.*?) \|", page("settings.md"), re.MULTILINE)

    default = getattr(Settings(), field)
    assert type(default) not in (int, float) or row == f"{default:,}"


def test_the_contract_names_every_code_and_event_type():
    names = [*CODES, *(name.removeprefix("taskyard.") for name in EVENT_TYPES.values())]

    assert [name for name in names if f"`{name}`" not in page("contract.md")] == []


def test_the_contract_s_task_is_valid():
    assert len(parse_task(blocks(page("contract.md"), "json")[0].encode(), Settings()).steps) == 2


def test_the_agent_in_the_manual_passes_its_own_test():
    program = "\n".join(blocks(page("agents.md"), "python"))

    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr == ""


def test_the_agent_in_the_readme_is_the_example():
    (shown,) = blocks(PAGES[0].read_text(), "python")

    assert (ROOT / "examples" / "agent.py").read_text().endswith(shown)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", path.read_text())

    assert [target for target in targets if not (path.parent / target).exists()] == []
