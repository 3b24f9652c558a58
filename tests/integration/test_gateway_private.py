"""The gateway, `taskyard api-key` and `taskyard mcp` beside a private mesh, whose token none of them is told."""

import httpx
import pytest
from mcp import Client, StdioServerParameters

from taskyard_cli.local.process_group import taskyard_command
from tests.gateway import RunningGateway
from tests.integration.test_runner import only
from tests.mesh import Mesh, ready_url


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    env = {"DEMO_MODE": None, "TASKYARD_DATA": None, "TASKYARD_EMBEDDINGS": "off"}
    with Mesh(tmp_path_factory.mktemp("private"), env, nats=False) as running:
        options = ("--port", str(running.port), "--http-port", "0", "--data", running.data)
        running.services["up"] = running.start_command(
            "up", *options, *only("planner", "router", "scoper", "utility-agent")
        )
        ready_url(running.services["up"])
        yield running


def me(url, key=None):
    response = httpx.get(f"{url}/me", headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=60)
    return (response.json()["caller"], response.json()["operator"]) if response.is_success else response.status_code


def test_a_key_that_is_added_with_no_data_folder_works_and_is_no_operator_s(mesh):
    log = mesh.services["up"].log()
    (url,) = [line.split()[1] for line in log.splitlines() if line.startswith("gateway http://")]
    key = mesh.command("api-key", "add", "alice").stdout.strip()

    assert (me(url), me(url, key)) == (401, ("alice", False))
    assert me(url, (mesh.data / "token").read_text().strip()) == ("local", True)
    assert not (mesh.folder / ".taskyard").exists()


def test_a_gateway_that_is_served_by_hand_is_private_too(mesh):
    token = (mesh.data / "token").read_text().strip()
    with RunningGateway(mesh, callers=()) as gateway:
        assert (me(gateway.url), me(gateway.url, token)) == (401, ("local", True))
        assert token not in gateway.process.log()


async def test_mcp_over_stdio_finds_the_token(mesh):
    program, *arguments = taskyard_command("mcp")
    server = StdioServerParameters(command=program, args=arguments, env={"NATS_URL": mesh.url}, cwd=mesh.folder)
    async with Client(server) as client:
        asked = await client.call_tool("calculator", {"expression": "6 * 7"})

    assert (asked.is_error, "42" in asked.content[0].text) == (False, True)
