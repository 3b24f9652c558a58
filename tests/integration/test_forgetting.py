"""`agent forget`, and the tasks that wait for that agent."""

import asyncio

from taskyard.bus import jetstream, streams
from tests.mesh import eventually
from tests.probing import PROBE, QUICK, codes, ledger, open_gate, plan, step, until_step


async def test_a_running_agent_is_not_forgotten_and_a_stopped_one_s_steps_end(bare_mesh):
    mesh = bare_mesh
    mesh.serve("planner", "router", "scoper", env=QUICK)
    agent = mesh.serve(PROBE, env=QUICK)
    async with mesh.client() as client, mesh.client("local") as operator:
        begun = await client.submit(plan(step("w", "write", gate="open")))
        await until_step(mesh, begun, "w")
        parked = await client.ask(plan(step("l", "launch")))

        refused = await asyncio.to_thread(mesh.command, "agent", "forget", "probe")

        assert refused.returncode == 2
        assert "probe is running" in refused.stderr
        assert await client.tools()

        agent.kill()
        queued = await client.submit(plan(step("r", "read"), step("w", "write"), parallel=True))

        async def steps_queued():
            return (await jetstream.call(client._bus, f"STREAM.INFO.{streams.STEPS}"))["state"]["messages"]

        async def all_queued():
            return await steps_queued() == 3

        await eventually(all_queued)

        assert (await asyncio.to_thread(mesh.command, "agent", "forget", "probe")).returncode == 0
        await operator.approve(parked.task_id, "l", owner="tester")

        assert codes(await client.wait(queued, timeout=30)) == {"r": "no_tool", "w": "no_tool"}
        assert codes(await client.wait(parked.task_id, timeout=30)) == {"l": "no_tool"}
        assert codes(await client.wait(begun, timeout=30)) == {"w": "outcome_unknown"}
        assert await steps_queued() == 0

        open_gate(mesh, "open")
        await asyncio.to_thread(mesh.serve, PROBE, env=QUICK)
        back = await client.ask(plan(step("w", "write")))
        assert [line["task"] for line in ledger(mesh, what="began")] == [begun, back.task_id]
