"""The scoper's role and explain, on FastStream's test broker."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from faststream.nats import NatsBroker, TestNatsBroker

from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.contract.messages.scoping import ExplainRequest, RoleRequest
from taskyard.runtime.requests import respond
from taskyard.runtime.service import Node
from taskyard_scoper.service import Scoper


@pytest.fixture
async def scoper(tmp_path):
    replies = asyncio.Queue()

    async def publish(subject, body, headers):
        replies.put_nowait((json.loads(body), headers))

    async def ask(subject, body, headers=None):
        await broker.publish(body, subject, reply_to="inbox", headers=headers)
        return await replies.get()

    (policy := tmp_path / "policy.yaml").write_text("callers: {ann: {scopes: 'web:*'}}\noperators: ops\n")
    broker = NatsBroker(logger=None, apply_types=False, serializer=None)
    node = Node("scoper", "one", Settings(data=tmp_path, policy=policy), broker, SimpleNamespace(publish=publish))
    async with TestNatsBroker(broker):
        handlers = Scoper(node)
        await respond(node, subjects.ROLE, RoleRequest, handlers.role)
        await respond(node, subjects.EXPLAIN, ExplainRequest, handlers.explain)
        yield SimpleNamespace(ask=ask, node=node)


async def test_role_says_who_is_an_operator_and_echoes_the_correlation_id(scoper):
    headers = {subjects.CORRELATION_ID: "mine"}

    assert await scoper.ask(subjects.ROLE, {"caller": "ops"}, headers) == ({"operator": True}, headers)
    assert await scoper.ask(subjects.ROLE, {"caller": "ann", "from_a_later_release": 1}) == ({}, None)


async def test_explain_gives_an_outcome_for_each_tool(scoper):
    tools = [{"name": "search", "scope": "web:read", "risk": "low"}, {"name": "pay", "scope": "bank:write"}]

    reply, _ = await scoper.ask(subjects.EXPLAIN, {"caller": "ann", "tools": tools})

    assert [each["outcome"] for each in reply["tools"]] == ["runs", "denied"]


@pytest.mark.parametrize("body", [b"", b"{", b'{"caller": 1}'])
async def test_a_body_that_cannot_be_read_gets_an_error_and_is_counted(scoper, body):
    reply, _ = await scoper.ask(subjects.ROLE, body)

    assert reply["error"]["code"] == "invalid_input"
    assert (scoper.node.handled, scoper.node.errors) == (1, 1)
