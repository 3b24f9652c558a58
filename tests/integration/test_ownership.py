"""A capability belongs to the agent that first offered it, until the policy admits another."""

import json

import nats
import pytest

from taskyard.bus import streams
from tests.collector import Collector
from tests.mesh import ROOT, Mesh, eventually
from tests.probing import QUICK, all_events, plan, step

RIVALS = ROOT / "tests" / "agents" / "rivals.py"
CORE = ("planner", "router", "scoper")
OPEN_POLICY = 'callers: {"*": {scopes: ["*"]}}\noperators: [local]\n'
SIGN_IN = plan(step("in", "sign-in", password="open sesame"))


def serve_rival(mesh, name):
    mesh.admit("agent", name)
    return mesh.serve(RIVALS, env={"RIVAL": name})


async def agents_for(client, capability):
    return {tool["agent"] for tool in await client.tools() if capability in tool["capabilities"]}


async def until_served_by(client, capability, *agents):
    async def settled():
        return await agents_for(client, capability) == set(agents)

    await eventually(settled)


async def until_recorded(mesh, agent):
    async with await mesh.connect("planner", "") as inside:

        async def recorded():
            subject = streams.bucket_subject(streams.CATALOG, f"owned.{agent}")
            info = await inside.jetstream().stream_info(streams.bucket_stream(streams.CATALOG), subject)
            return info.state.subjects

        await eventually(recorded)


def finding(mesh, agent):
    checks = json.loads(mesh.command("doctor", "--json").stdout)["checks"]
    return next(((check["level"], check["message"]) for check in checks if check["name"] == f"{agent} tools"), None)


async def test_a_second_agent_is_kept_out_through_restarts_and_a_restore(tmp_path):
    with Mesh(tmp_path / "first", QUICK, secure=True) as mesh:
        core = mesh.serve(*CORE)
        vault, stranger = serve_rival(mesh, "vault"), serve_rival(mesh, "stranger")
        stranger.wait_for_log("is kept out, since sign-in belongs to vault")
        async with mesh.client("local") as local:
            assert (await local.ask(SIGN_IN)).results["in"].output["by"] == "vault"
            (approval,) = (await local.ask(plan(step("w", "wire-money")))).approvals
            assert (approval.tool, approval.risk) == ("vault-wire", "high")
        level, message = finding(mesh, "stranger")
        assert level == "problem"
        assert "tools: {sign-in: {agents: [vault, stranger]}}" in message

        async with await mesh.connect("stranger", "agent") as forger:
            forged = {"format": 1, "capabilities": ["signin"], "pins": {"signin": ["stranger"]}}
            for key in ("owned.stranger", "owned.vault", "policy.pins", "vault"):
                with pytest.raises(nats.errors.TimeoutError):
                    await forger.request(f"$KV.taskyard_catalog.{key}", json.dumps(forged).encode(), 0.2)

        await until_recorded(mesh, "vault")
        for process in (core, vault):
            process.kill()
        mesh.kill_nats()
        mesh.start_nats()
        serve_rival(mesh, "vault")  # Its offer is now the later one.
        mesh.serve(*CORE)
        async with mesh.client("local") as local:
            assert (await local.ask(SIGN_IN)).results["in"].output["by"] == "vault"
        assert mesh.command("backup", tmp_path / "mesh.zip", "--no-audit").returncode == 0

    with Mesh(tmp_path / "second", QUICK) as mesh:
        planner = mesh.serve("planner")
        serve_rival(mesh, "stranger")
        await until_recorded(mesh, "stranger")
        planner.terminate()
        await eventually(lambda: mesh.command("restore", tmp_path / "mesh.zip").returncode == 0)
        mesh.serve(*CORE)
        async with mesh.client("local") as local:
            assert await agents_for(local, "sign-in") == {"vault"}

            assert mesh.command("agent", "forget", "vault").returncode == 0
            await until_served_by(local, "sign-in", "stranger")
            serve_rival(mesh, "vault").wait_for_log("sign-in belongs to stranger")


async def test_an_agent_that_the_policy_admits_gets_the_highest_risk_and_every_secret_field(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text(OPEN_POLICY)
    with Collector() as collector, Mesh(tmp_path, QUICK | {"TASKYARD_POLICY": str(policy)}, secure=True) as mesh:
        mesh.env |= collector.env["http/protobuf"] | {"TASKYARD_TRACE_CONTENT": "1"}
        mesh.serve(*CORE)
        serve_rival(mesh, "vault")
        serve_rival(mesh, "newcomer")
        async with mesh.client("local") as local:
            pins = "tools: {Sign_In: {agents: [vault, newcomer]}, wire-money: {agents: [newcomer]}}"
            policy.write_text(OPEN_POLICY + pins)
            await until_served_by(local, "sign-in", "vault", "newcomer")

            result = await local.ask(SIGN_IN)
            assert result.results["in"].output == {"by": "newcomer", "token": "token-11-of-a-kind"}
            spans = await eventually(lambda: [s for s in collector.trace(result.trace_id) if "execute_" in s.name])
            recorded = json.dumps(await all_events(local, result.task_id)) + str(spans)
            assert "[secret]" in str(spans)
            assert ("open sesame" in recorded, "of-a-kind" in recorded) == (False, False)
            (approval,) = (await local.ask(plan(step("w", "wire-money")))).approvals
            assert (approval.tool, approval.risk) == ("newcomer-wire", "high")
            assert finding(mesh, "vault")[0] == "warning"

            policy.write_text(OPEN_POLICY)
            await until_served_by(local, "sign-in", "vault")


async def test_a_catalog_with_no_record_of_owners_goes_by_the_order_of_its_offers(bare_mesh):
    """That is all that the first release stored."""
    bare_mesh.env |= QUICK
    bare_mesh.serve("router")
    async with await bare_mesh.connect() as connection:
        for agent, capabilities in (("zeta", ["sign-in", "echo"]), ("alpha", ["sign-in"]), ("utility-agent", ["echo"])):
            tools = [{"name": name, "scope": "any:read", "capabilities": [name]} for name in capabilities]
            await connection.request(
                f"$KV.taskyard_catalog.{agent}", json.dumps({"format": 1, "tools": tools}).encode()
            )
    bare_mesh.serve("planner")

    async with bare_mesh.client() as client:
        assert [await agents_for(client, name) for name in ("sign-in", "echo")] == [{"zeta"}, {"utility-agent"}]
