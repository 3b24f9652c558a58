"""The manual names what the code has, and its examples run."""

import re
import subprocess
import sys

import pytest
import yaml

from taskyard import providers
from taskyard.config.settings import Settings
from taskyard.contract.errors import CODES
from taskyard.contract.parsing import parse_task
from taskyard.journal.facts import EVENT_TYPES
from tests.mesh import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize("field", Settings.model_fields)
def test_every_setting_is_documented_with_its_default(field):
    (row,) = re.findall(rf"^\| `{Settings.variable(field)}` \| (.*?) \|", page("settings.md"), re.MULTILINE)

    default = getattr(Settings(), field)
    assert type(default) not in (int, float) or row == f"{default:,}"


def test_the_compose_page_names_the_file_s_own_services_and_profiles():
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    profiles = {profile for service in services.values() for profile in service.get("profiles", ())}
    run = re.findall(r"^docker compose run (?:--entrypoint \S+ |-\S+ )*(\S+)", page("compose.md"), re.MULTILINE)

    assert set(run) == {"demo", "admin"} <= services.keys()
    assert set(re.findall(r"^\| `(\w+)` \|", page("compose.md"), re.MULTILINE)) == profiles - {"commands"}


def test_every_make_target_in_the_manual_exists():
    targets = set(re.findall(r"^([a-z-]+):.*## ", (ROOT / "Makefile").read_text(), re.MULTILINE))
    named = {name for path in PAGES for name in re.findall(r"`make ([a-z-]+)", path.read_text())}
    named |= set(re.findall(r"^make ([a-z-]+)", blocks(page("development.md"), "sh")[0], re.MULTILINE))

    assert {"install", "chaos"} <= named <= targets


def test_the_contract_names_every_code_and_event_type():
    names = [*CODES, *(name.removeprefix("taskyard.") for name in EVENT_TYPES.values())]

    assert [name for name in names if f"`{name}`" not in page("contract.md")] == []


def test_the_contract_s_task_is_valid():
    assert len(parse_task(blocks(page("contract.md"), "json")[0].encode(), Settings()).steps) == 2


def test_the_agent_in_the_manual_passes_its_own_test():
    program = "\n".join(blocks(page("agents.md"), "python"))

    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr == ""


def test_the_help_of_providers_introduces_every_name():
    assert [name for name in providers.__all__ if f"`{name}`" not in providers.__doc__] == []


def test_the_first_agent_in_the_manual_is_the_example():
    assert (ROOT / "examples" / "agent.py").read_text().endswith(blocks(page("agents.md"), "python")[0])


def test_the_frameworks_page_shows_the_example():
    (shown,) = blocks(page("frameworks.md"), "python")

    assert (ROOT / "examples" / "frameworks" / "pydantic_ai_agent.py").read_text().endswith(shown)


def anchors(path):
    prose = re.sub(r"```.*?```", "", path.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    def leads(target, anchor):
        found = path.parent / target if target else path
        return found.exists() and (not anchor or anchor in anchors(found))

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text())

    assert [link for link in links if not leads(*link)] == []


def test_the_readme_lists_every_page():
    table = PAGES[0].read_text().partition("## Docs")[2]

    assert [path.name for path in PAGES[1:] if f"({path.relative_to(ROOT)})" not in table] == []


def test_the_architecture_names_only_files_that_exist():
    folders = [ROOT / name for name in ("libs", "services", "tests", "tools", "deploy")]
    paths = [f"{path}{'/' * path.is_dir()}" for folder in folders for path in (folder, *folder.rglob("*"))]
    named = set(re.findall(r"`([\w/-]+(?:\.py|/))`", page("architecture.md")))

    assert len(named) > 50
    assert [name for name in sorted(named) if not any(path.endswith(f"/{name}") for path in paths)] == []


def test_no_package_has_more_than_fifteen_entries_at_its_top():
    packages = [*ROOT.glob("libs/*/taskyard*"), *ROOT.glob("services/*/taskyard*")]
    # A folder that holds nothing but compiled files is left over from an earlier checkout.
    entries = {
        package.name: {
            path.relative_to(package).parts[0] for path in package.rglob("*.*") if "__pycache__" not in path.parts
        }
        for package in packages
    }

    assert "engine" in entries["taskyard_planner"]
    assert {name: len(found) for name, found in entries.items() if len(found) > 15} == {}


def test_the_orders_tutorial_shows_the_example_s_own_files():
    files = [(ROOT / "examples" / "orders" / name).read_text() for name in ("refund-late.yaml", "policy.yaml")]

    assert blocks(page("orders.md"), "yaml") == files
    (function,) = blocks(page("orders.md"), "python")
    assert (ROOT / "examples" / "orders" / "refunds.py").read_text().endswith(function)
    assert len(function.splitlines()) < 30
