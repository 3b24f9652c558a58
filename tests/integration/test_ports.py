"""The planner's ports behave the same on the in-memory NATS as on a real one, so the simulation tells the truth."""

import asyncio
import contextlib

import pytest

from taskyard.bus import catalog, streams
from taskyard.bus.connection import UnavailableError
from taskyard.bus.jetstream import store
from taskyard.bus.queue import Queue
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.contract.errors import Error
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import Payload, encode
from taskyard.contract.messages.attempts import Attempt, AttemptReply
from taskyard.contract.result import rejected
from taskyard.contract.task import Step
from taskyard.journal import facts
from taskyard.journal.state import Entry, fold
from taskyard.journal.store import StaleJournalError
from taskyard_planner.adapters.memory.bus import MemoryBus
from taskyard_planner.adapters.memory.services import MemoryRouter, MemoryScoper
from taskyard_planner.adapters.ports import AttemptId
from taskyard_planner.engine.commands import Authorize
from tests.mesh import Mesh, eventually
from tests.unit.planner.memory import new_mesh, planner_context
from tests.unit.planner.planner import EPOCH, first_entry

SETTINGS = Settings(lease_seconds=0.4)
TOOL = Manifest(name="read", agent="reader", capabilities=["read"], scope="test:run", risk="low", idempotent=True)
START = first_entry(run="a1b2")
STATE = fold("me", "task", [START])


@pytest.fixture(params=["memory", "nats"])
async def planners(request, tmp_path):
    """The contexts of two planners, and the real mesh if there is one."""
    async with contextlib.AsyncExitStack() as stack:
        if request.param == "memory":
            mesh, buses = None, [await new_mesh(SETTINGS)]
            buses.append(MemoryBus(buses[0].server))
            await buses[1].start()
            ports = {"router": MemoryRouter({"read": [TOOL.ref()]}), "scoper": MemoryScoper()}
        else:
            mesh, ports = stack.enter_context(Mesh(tmp_path)), {}
            buses = [(await stack.enter_async_context(mesh.client()))._bus for _ in range(2)]
            await streams.create_streams(buses[0], SETTINGS)
        contexts = [await planner_context(bus, SETTINGS, **ports) for bus in buses]
        for context in contexts:
            await context.catalog.tools()  # Once this is answered, the server has its subscriptions.
        yield *contexts, mesh


@contextlib.asynccontextmanager
async def pulling(bus, stream):
    """Yields a queue of deliveries. Their handlers end at once, so nothing renews their leases."""
    deliveries = asyncio.Queue()
    await streams.create_consumer(bus, SETTINGS, stream, "test")
    queue = Queue(bus, stream, "test", deliveries.put, slots=10, lease=SETTINGS.lease_seconds)
    queue.start()
    try:
        async with asyncio.timeout(30):
            yield deliveries
    finally:
        await queue.stop_pulling()
        await queue.drain(0)


async def test_only_a_writer_that_has_read_to_the_end_appends_and_others_are_told(planners):
    one, other, _ = planners
    mine, theirs, told = one.journals.open("me", "task"), other.journals.open("me", "task"), []
    secret = Entry(EPOCH, facts.Takeover(driver="d" * 100_000, holder="h", secrets=["hush"]))

    async with other.journals.on_append(theirs, lambda: told.append("append")):
        assert await theirs.last_event() is None
        await mine.append(START.fact, [START])
        await eventually(lambda: told == ["append"])
    with pytest.raises(StaleJournalError):
        await theirs.append(START.fact, [START, secret])
    await theirs.read()
    await theirs.append(START.fact, [secret])
    await mine.read()
    with other.journals.on_nudge(theirs, lambda: told.append("nudge")):
        assert (one.journals.is_held(mine), other.journals.is_held(theirs)) == (False, True)
        await one.journals.nudge(mine)
        await eventually(lambda: told == ["append", "nudge"])

    assert mine.entries == theirs.entries == [START, secret]
    assert (await mine.last_event()).seq == 2


async def test_a_message_comes_again_until_it_is_acknowledged(planners):
    context, bus = planners[0], planners[0].node.bus
    await store(bus, subjects.submit("me"), b'{"task_id": "task"}', {subjects.REPLY_TO: "inbox"})
    ahead = await context.queues.find_task("me", "task")

    async with pulling(bus, streams.TASKS) as deliveries:
        first, after_its_lease = await deliveries.get(), await deliveries.get()
        await after_its_lease.nak(0.05)
        after_a_nak = await deliveries.get()
        await after_a_nak.ack()

        async def is_gone():
            return await context.queues.find_task("me", "task") is None

        await eventually(is_gone)

    copies = ahead, first, after_its_lease, after_a_nak
    assert [each.count for each in copies] == [1, 1, 2, 3]
    assert {(each.id, each.body, each.header(subjects.REPLY_TO)) for each in copies} == {
        (first.id, first.body, "inbox")
    }
    assert first.message.subject == subjects.submit("me")
    assert await context.queues.find_task("other", "task") is None


async def test_an_attempt_is_queued_until_it_is_withdrawn_and_any_planner_hears_its_reply(planners):
    one, other, _ = planners
    first, second, heard = AttemptId("reader", "a1b2", "0-1"), AttemptId("reader", "a1b2", "1-1"), []
    names = dict.fromkeys(("caller", "task_id", "run", "step", "tool", "token"), "x")
    attempt = Attempt(format=1, attempt=1, input=Payload(), **names)

    with one.agents.listen(first, lambda reply, _: heard.append(reply)):
        async with other.agents.overhear(first, lambda reply, _: heard.append(reply)):
            assert not await other.agents.is_queued(first)
            assert [await one.agents.send(which, attempt, {}) for which in (first, second)] == [True, True]
            async with pulling(one.node.bus, streams.STEPS) as deliveries:
                await one.node.bus.publish((await deliveries.get()).header(subjects.REPLY_TO), encode(AttemptReply()))
            await eventually(lambda: heard == [AttemptReply()] * 2)
    await other.agents.withdraw(first)
    assert [await one.agents.is_queued(which) for which in (first, second)] == [False, True]
    await other.agents.cancel_run("a1b2", ["reader"])
    assert not await one.agents.is_queued(second)


async def test_planners_share_their_stores(planners):
    one, other, _ = planners
    large, rejection = encode("x" * 700_000), rejected("task", Error("invalid_task", "No."))
    unstarted, unknown = AttemptReply(ran=False), AttemptReply()

    packed = await one.blobs.pack("reader", "a1b2", large)
    assert await other.blobs.unpack_output("reader", "a1b2", packed, 10**6) == large
    assert [await each.retries.record(STATE, "again", 0, wait_for_room=True) for each in (one, other)] == [True, False]
    assert (await other.retries.find(STATE))[0] == "again"
    await other.blobs.erase_run("a1b2")
    assert await one.retries.find(STATE) == (None, 0)
    assert await one.crashes.set("message", 2)
    assert [await other.crashes.get(name) for name in ("message", "other")] == [2, 0]
    assert await one.agents.close_claim("reader", "key", unstarted, unknown) == unstarted
    assert await other.agents.close_claim("reader", "key", unknown, unknown) == unstarted
    await one.callers.keep_rejection("me", rejection)
    assert [await other.callers.find_rejection(caller, "task") for caller in ("me", "other")] == [rejection, None]


async def test_a_request_that_nobody_listens_for_fails_at_once(planners):
    with pytest.raises(UnavailableError) as failure:
        await planners[0].node.bus.request("nobody.here")

    assert failure.value.no_responders


async def test_a_new_tool_is_found_routed_and_authorized(planners):
    context, other, mesh = planners
    await catalog.register(other.node.bus, "reader", [TOOL])
    if mesh:
        await asyncio.to_thread(mesh.serve, "router", "scoper", env={"TASKYARD_EMBEDDINGS": "off"})
    await eventually(context.catalog.tools)

    routing = await context.router.route_steps(STATE, [Step(capability="read")])
    (decision,) = await context.scoper.authorize(STATE, [Authorize("step", 0, 1, "read", [TOOL.ref()], b"{}", False)])

    assert await context.catalog.tools() == [TOOL]
    assert routing.routes["read"].tools == [TOOL.ref()]
    assert (decision.token is not None, decision.denials) == (True, [])
    assert await context.scoper.allowed(STATE, [TOOL]) == [(TOOL, False)]
