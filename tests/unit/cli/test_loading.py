import sys

import pytest

from taskyard import TaskyardError, ToolError
from taskyard.agent.loading import load_agents
from taskyard.testing import call_tool
from tests.mesh import ROOT

MANIFEST = "name: double\nrequired_scope: math:run\nhandler: handlers:double\n"
AGENT = "from taskyard import Agent\nagent = Agent('a')\n"
TOOL = "@agent.tool(scope='a:b')\ndef answer() -> int:\n    return ANSWER\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    folder = tmp_path / "My Maths"
    folder.mkdir()
    (folder / "handlers.py").write_text('def double(number: int):\n    """Twice it."""\n    return number * 2\n')
    yield folder
    sys.modules.pop("handlers", None)


async def test_the_example_manifest_declares_a_working_tool(folder):
    (agent,) = load_agents(ROOT / "examples" / "inventory")
    assert agent.name == "inventory"
    assert await call_tool(agent, "stock-level", {"sku": "BOLT-8"}) == {"sku": "BOLT-8", "units": 1200}
    with pytest.raises(ToolError, match="'sku' is a required property"):
        await call_tool(agent, "stock-level", {})


def test_the_example_agent_is_under_20_lines():
    assert len((ROOT / "examples" / "agent.py").read_text().splitlines()) < 20


def test_a_manifest_has_the_safe_defaults(folder):
    (folder / "double.yaml").write_text(MANIFEST)
    (folder / "._double.yaml").write_bytes(b"\0\5\26\7")
    (agent,) = load_agents(folder)
    tool = agent.tools["double"].manifest
    assert (tool.agent, tool.capabilities, tool.description) == ("My-Maths", ["double"], "Twice it.")
    assert (tool.risk, tool.idempotent, tool.input_schema["required"]) == ("medium", False, ["number"])


def test_keys_may_be_in_any_case(folder):
    text = (
        "Name: double\nRequiredScope: m:r\nHANDLER: handlers:double\nCapability-Tags: twice\nRisk: Low\nidempotent: yes"
    )
    (folder / "double.YML").write_text(text, encoding="utf-16")
    tool = load_agents(folder / "double.YML")[0].tools["double"].manifest
    assert (tool.scope, tool.capabilities, tool.risk, tool.idempotent) == ("m:r", ["twice"], "low", True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MANIFEST + "priorty: 1", "priorty: unknown key. Did you mean 'priority'?"),
        (MANIFEST + "priority: high", "priority: Input should be a valid integer"),
        (MANIFEST + "scope: other", "required_scope is given twice"),
        (MANIFEST + "timeout: -1", "timeout"),
        (MANIFEST + "input_schema: {type: thing}", "not a JSON Schema"),
        (MANIFEST.replace(":double", ":doubel"), "no function 'doubel'. Did you mean 'double'?"),
        (MANIFEST.replace(":double", ".double"), "must be module:function"),
        (MANIFEST.replace("handlers:", "absent:"), "No module named 'absent'"),
        ("name: double", "handler: Field required"),
        ("", "is not a manifest"),
    ],
)
def test_a_wrong_manifest_is_refused_with_its_name_and_the_cause(folder, text, cause):
    (folder / "double.yaml").write_text(text)
    with pytest.raises(TaskyardError) as refusal:
        load_agents(folder)
    assert "double.yaml" in refusal.value.message
    assert cause in refusal.value.message


async def test_an_agent_imports_its_neighbours_and_hides_no_module(folder):
    (folder / "neighbour_of_json.py").write_text("ANSWER = 42")
    (folder / "json.py").write_text(f"from neighbour_of_json import ANSWER\n{AGENT}alias = agent\n{TOOL}")
    (agent,) = load_agents(folder / "json.py")
    assert await call_tool(agent, "answer") == 42
    assert hasattr(sys.modules["json"], "loads")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("x = (", "broken.py, line 1"),
        ("\nimport absent", "broken.py, line 2: ModuleNotFoundError"),
        (AGENT.replace("'a'", "'a b'"), "broken.py, line 2: 'a b' cannot name an agent"),
        (AGENT, "a has no tools"),
        ("x = 1", "has no Agent"),
    ],
)
def test_a_broken_python_file_is_refused_with_the_place(folder, code, cause):
    (folder / "broken.py").write_text(code)
    with pytest.raises(TaskyardError, match=cause):
        load_agents(folder / "broken.py")
