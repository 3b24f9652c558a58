"""The router as a process on a real NATS. The tests stand in for the planner and the agents."""

import contextlib
from collections.abc import AsyncIterator

import msgspec
import nats
import pytest

from taskyard.bus.catalog import register
from taskyard.bus.connection import Bus
from taskyard.contract import subjects
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import encode
from taskyard.contract.messages.routing import RouteReply, RouteRequest
from tests.mesh import Mesh, eventually

REFUND = Manifest(
    name="refund",
    scope="billing:write",
    risk="high",
    capabilities=["refund"],
    description="Refund part of an order.",
    examples=["Refund $20 on order A-17"],
    input_schema={
        "properties": {"order_id": {"type": "string"}, "amount": {"type": "number"}},
        "required": ["order_id", "amount"],
    },
)
TIDES = Manifest(name="tides", scope="sea:read", risk="low", idempotent=True, capabilities=["tide-table"])


@contextlib.asynccontextmanager
async def connected(mesh: Mesh) -> AsyncIterator[Bus]:
    bus = Bus(mesh.url, subjects.service_inbox("tester"))
    await bus.attach(await nats.connect(mesh.url))
    try:
        yield bus
    finally:
        await bus.nats.close()


async def route(bus: Bus, **fields) -> RouteReply:
    body = encode(RouteRequest(caller="tester", task_id="t", **fields))
    return msgspec.json.decode((await bus.nats.request(subjects.ROUTE, body, timeout=20)).data, type=RouteReply)


async def test_the_router_follows_the_catalog(bare_mesh: Mesh):
    bare_mesh.serve("router")
    async with connected(bare_mesh) as bus:
        assert (await route(bus, capabilities=["refund"])).error.code == "unavailable"

        await register(bus, "sea", [TIDES])
        await eventually(lambda: routes_for(bus, "Tide_Table"))
        reply = await route(bus, capabilities=["Tide_Table", "tide-tables"])
        assert [(tool.agent, tool.name) for tool in reply.routes["Tide_Table"].tools] == [("sea", "tides")]
        assert "The nearest are: tide-table" in reply.routes["tide-tables"].error.message

        await eventually(lambda: is_ready_for_text(bus))
        reply = await route(bus, capabilities=["tide-tables"], semantic=True)
        assert (reply.routes["tide-tables"].tools[0].name, len(reply.warnings)) == ("tides", 1)
        assert (await route(bus, text="refund $35 on order B-9")).error.code == "no_tool"

        await register(bus, "billing", [REFUND])
        await eventually(lambda: routes_for(bus, "refund"))
        reply = await route(bus, text="refund $35 on order B-9")
        assert [(step.capability, step.input) for step in reply.steps] == [
            ("refund", {"order_id": "B-9", "amount": 35})
        ]
        assert reply.routes["refund"].tools[0].risk == "high"


async def routes_for(bus: Bus, capability: str) -> bool:
    reply = await route(bus, capabilities=[capability])
    return bool(reply.routes and reply.routes[capability].tools)


async def is_ready_for_text(bus: Bus) -> bool:
    error = (await route(bus, text="hello")).error
    return not error or error.code != "unavailable"


@pytest.mark.parametrize("cause", ["Cannot download", "cannot be loaded"])
async def test_without_the_model_it_matches_words_and_says_so(bare_mesh: Mesh, tmp_path, cause):
    env = {"TASKYARD_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": None, "TASKYARD_EMBEDDINGS": None}
    if cause == "cannot be loaded":
        for name in ("model_quantized.onnx", "tokenizer.json"):
            (tmp_path / name).write_text("damaged")
        env["TASKYARD_EMBEDDINGS"] = str(tmp_path)
    router = bare_mesh.serve("router", env=env)
    router.wait_for_log(cause)
    async with connected(bare_mesh) as bus:
        await register(bus, "billing", [REFUND])
        await eventually(lambda: routes_for(bus, "refund"))
        reply = await route(bus, text="refund $35 on order B-9")
    assert reply.steps[0].input == {"order_id": "B-9", "amount": 35}
    assert "matched words" in reply.warnings[0]


def test_a_folder_without_the_model_stops_the_start(bare_mesh: Mesh, tmp_path):
    served = bare_mesh.command("serve", "router", env={"TASKYARD_EMBEDDINGS": str(tmp_path)})
    assert served.returncode != 0
    assert "has no model_quantized.onnx and no tokenizer.json" in served.stderr
    assert "Traceback" not in served.stderr
