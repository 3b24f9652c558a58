"""The control verbs' routing and replies, on FastStream's test broker."""

import asyncio
import json

import msgspec
import pytest
from faststream.nats import NatsBroker, TestNatsBroker

from taskyard.bus import streams
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.contract.messages import encode
from taskyard.contract.messages.scoping import Role
from taskyard.runtime import requests
from taskyard.runtime.service import Node
from taskyard_planner.adapters.memory.bus import MemoryBus, MemoryNats
from taskyard_planner.api import control
from taskyard_planner.api.request import Request
from taskyard_planner.service import connect
from tools import asyncapi


class Planner:
    def __init__(self, node):
        self.node = node
        self.replies = asyncio.Queue()

    async def send(self, address, body=b"", inbox="_INBOX.ann.1", headers=None):
        await self.node.broker.publish(body, f"taskyard.control.{address}", reply_to=inbox, headers=headers)

    async def ask(self, address, body=b"", **options):
        await self.send(address, body, **options)
        return json.loads((await self.replies.get()).data)


@pytest.fixture
async def start():
    """Gives a call that starts a planner's verbs, so that a test can first add one."""
    broker = NatsBroker(logger=None, apply_types=False, serializer=None)
    node = Node("planner", "one", Settings(), broker, MemoryBus(MemoryNats()))
    await node.bus.start()
    await streams.create_streams(node.bus, node.settings)

    async def start():
        planner = Planner(node)
        await node.bus.subscribe("_INBOX.ann.*", planner.replies.put_nowait)
        await node.bus.subscribe("_INBOX.bob.*", planner.replies.put_nowait)
        await requests.serve(node, control.router(await connect(node)))
        return planner

    async with TestNatsBroker(broker):
        yield start
        await node.cancel_tasks()


@pytest.fixture
async def planner(start):
    return await start()


@pytest.mark.parametrize(
    ("address", "body", "code", "cause"),
    [
        ("ann.gte", b"{}", "not_found", "with one of: get, list, cancel, approve, signal, tools,"),
        ("ann.get.more", b"{}", "not_found", "There is no control subject 'taskyard.control.ann.get.more'"),
        ("ann", b"{", "not_found", "There is no control subject"),
        (f"{'a' * 129}.tools", b"", "not_found", "There is no control subject"),
        ("ann.get", b"{", "invalid_input", "The request cannot be read"),
        ("ann.get", b"\xff", "invalid_input", "The request cannot be read"),
        ("ann.get", b"[]", "invalid_input", "Expected `object`"),
        ("ann.get", b"", "invalid_input", "missing required field `task_id`"),
        ("ann.get", b'{"taskid": "a"}', "invalid_input", "unknown field 'taskid'. Did you mean 'task_id'?"),
        ("ann.get", b'{"task_id": "a", "owner": "a b"}', "invalid_input", "cannot name a caller"),
        ("ann.template-register", b"[]", "invalid_input", "Expected `object`"),
        ("ann.list", b"", "unavailable", "No auditor answered"),
    ],
)
async def test_a_request_that_fails_gets_an_error(planner, address, body, code, cause):
    error = (await planner.ask(address, body))["error"]

    assert error["code"] == code
    assert cause in error["message"]


@pytest.mark.parametrize("body", [b"", b"\xef\xbb\xbf {}\r\n", b'{"name": null}'])
async def test_a_body_may_be_empty_or_have_a_byte_order_mark_or_nulls(planner, body):
    assert await planner.ask("ann.template-list", body) == {"templates": []}


async def test_a_verb_that_takes_nothing_ignores_its_body(planner):
    assert await planner.ask("ann.tools", b"not JSON") == {"tools": []}


@pytest.mark.parametrize(("sent", "echoed"), [({}, "17"), ({"correlation-id": "mine"}, "mine")])
async def test_a_reply_has_one_header_which_is_the_correlation_id_or_else_the_tasks_id(planner, sent, echoed):
    await planner.send("ann.template-run", b'{"name": "absent", "task_id": 17}', headers=sent)

    assert (await planner.replies.get()).headers == {subjects.CORRELATION_ID: echoed}


@pytest.mark.parametrize(("operator", "code"), [(False, "denied"), (True, "not_found")])
async def test_the_scoper_says_who_may_use_an_operators_verb(planner, operator, code):
    async def answer(message):
        await planner.node.bus.publish(message.reply, encode(Role(operator=operator)))

    await planner.node.listen(subjects.ROLE, answer)

    assert (await planner.ask("ann.forget", b'{"agent": "absent"}'))["error"]["code"] == code


async def test_on_a_secure_mesh_no_reply_goes_to_another_callers_inbox(planner):
    planner.node.bus.secure = True

    await planner.send("ann.tools", inbox="_INBOX.bob.1")
    await planner.node.stop_listening()
    await planner.node.bus.publish("_INBOX.bob.2")

    assert (await planner.replies.get()).subject == "_INBOX.bob.2"


class Echo(msgspec.Struct):
    text: str


@pytest.fixture
def release(monkeypatch):
    """Adds the verb `echo`, which waits for this event."""
    event = asyncio.Event()

    async def echo(request: Request[Echo]):
        await event.wait()
        return {request.caller: request.body.text}

    monkeypatch.setitem(control.VERBS, "echo", echo)
    return event


async def test_a_slow_verb_holds_up_no_other_and_is_answered_before_the_planner_stops(release, start):
    planner = await start()
    await planner.send("ann.echo", b'{"text": "hello"}')
    assert await planner.ask("ann.tools") == {"tools": []}

    asyncio.get_running_loop().call_soon(release.set)
    await planner.node.stop_listening()
    await planner.node.cancel_tasks()

    assert json.loads((await planner.replies.get()).data) == {"ann": "hello"}


async def test_a_verb_that_takes_too_long_is_unavailable(release, start, monkeypatch):
    monkeypatch.setattr(control, "_REPLY_SECONDS", 0)
    planner = await start()

    error = (await planner.ask("ann.echo", b'{"text": "hello"}'))["error"]

    message = "The mesh did not see echo through in 0 s. `taskyard doctor` names a service that is down."
    assert error == {"code": "unavailable", "message": message}


@pytest.mark.parametrize("verb", asyncapi.VERBS)
def test_the_asyncapi_document_gives_the_body_that_a_verb_reads(verb):
    read = control.body_type(control.VERBS[verb])

    assert read is asyncapi.VERBS[verb][1] or verb in ("tools", "capabilities", "paused", "audit", "template-register")
