"""NATS's own JavaScript client needs nothing of Taskyard's, as a caller or as an agent."""

import json
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from taskyard import Client
from tests.mesh import ROOT, Mesh, eventually, exported_url

EXAMPLE = ROOT / "examples" / "javascript"

pytestmark = [
    pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed."),
    pytest.mark.skipif(
        not (EXAMPLE / "node_modules/@nats-io/services").is_dir(), reason="Run `npm install` in examples/javascript."
    ),
]


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    env = {"DEMO_MODE": None, "TASKYARD_MCP_CONFIG": str(EXAMPLE / "bridge.json")}
    with Mesh(tmp_path_factory.mktemp("javascript"), env, nats=False) as machine:
        unneeded = [f"--scale={name}=0" for name in ("auditor", "finance-agent", "websearch-agent")]
        url = machine.env["NATS_URL"] = exported_url(machine.start_command("up", "--port", "0", *unneeded))
        yield SimpleNamespace(machine=machine, url=url)


def test_the_javascript_client_gets_a_result_from_up(up):
    command = ["node", EXAMPLE / "ask.mjs", "What is 6 * 7?"]
    result = json.loads(subprocess.check_output(command, env=up.machine.env, timeout=60))

    assert result["status"] == "completed"
    assert [step["output"]["result"] for step in result["results"].values()] == [42]


async def test_a_javascript_service_that_starts_after_the_mesh_is_an_agent(up):
    up.machine.start_program("shipping", "node", str(EXAMPLE / "agent.mjs")).wait_for_log("serving shipping")
    async with Client(up.url, caller="alice") as client:

        async def quote(**given):
            result = await client.ask({"steps": [{"id": "q", "capability": "shipping-quote", "input": given}]})
            return result.results.get("q")

        async def priced():
            return (step := await quote(country="NO", kilos=2)) and step.output

        assert await eventually(priced) == {"euros": 14, "quoted_for": "alice"}
        refused = (await quote(country="AQ", kilos=2)).error
        assert (refused.code, refused.message) == ("no_data", "shipping failed with 404: We do not ship there.")
        listed = next(tool for tool in await client.tools() if tool["name"] == "shipping-quote")
        assert (listed["description"], listed["risk"]) == ("The price of sending a parcel to a country.", "low")
