"""Declaring tools, and calling them with no NATS."""

import datetime
import threading
from typing import Literal

import pytest
from pydantic import BaseModel, Field, SecretStr

from taskyard import Agent, Context, Result, Store, Tool, ToolError
from taskyard.providers import mask
from taskyard.testing import call_tool, open_agent


class Line(BaseModel):
    sku: str
    pin: SecretStr | None = None


@pytest.fixture
def billing():
    opened = []

    async def lifespan():
        opened.append("open")
        yield opened
        opened.append("closed")

    agent = Agent("billing", lifespan=lifespan)

    @agent.tool(scope="billing:write")
    async def refund_order(order_id: str, amount: float = Field(gt=0), json: Literal["a", "b"] = "a"):
        """Refund part of an order."""
        return {"order_id": order_id, "amount": amount, "json": json}

    @agent.tool(scope="billing:read", capability="stock")
    def count(line: Line, ctx: Context):
        on_main_thread = threading.current_thread() is threading.main_thread()
        return {"sku": line.sku, "state": list(ctx.state), "main": on_main_thread, "on": datetime.date(2030, 1, 2)}

    @agent.tool(scope="billing:read")
    async def ask_around(ctx: Context):
        return (await ctx.run("anyone?")).answer

    @agent.tool(scope="billing:read")
    async def opaque():
        return object()

    agent.opened = opened
    return agent


def test_a_signature_gives_a_manifest_with_safe_defaults(billing):
    refund, count = (billing.tools[name].manifest for name in ("refund-order", "count"))

    assert (refund.capabilities, refund.description) == (["refund-order"], "Refund part of an order.")
    assert (refund.risk, refund.idempotent) == ("medium", False)
    assert list(refund.input_schema["properties"]) == ["order_id", "amount", "json"]
    assert refund.input_schema["required"] == ["order_id", "amount"]
    assert (list(count.input_schema["properties"]), count.secret) == (["line"], ["pin"])


async def test_an_input_is_converted_to_the_signature_s_types(billing):
    output = await call_tool(billing, "refund-order", {"order_id": 17, "amount": "2.5"})

    assert output == {"order_id": "17", "amount": 2.5, "json": "a"}


async def test_bad_input_names_each_field_and_quotes_no_value(billing):
    with pytest.raises(ToolError) as raised:
        await call_tool(billing, "refund-order", {"orderid": "private", "amount": -1})

    assert raised.value.code == "invalid_input"
    assert "order_id: Field required. amount: Input should be greater than 0." in raised.value.message
    assert "Did you mean 'order_id'?" in raised.value.message
    assert "private" not in raised.value.message


async def test_a_plain_function_runs_in_a_thread_inside_one_lifespan(billing):
    async with open_agent(billing) as call:
        outputs = [await call("stock", {"line": {"sku": "x"}}) for _ in range(2)]

    assert outputs == [{"sku": "x", "state": ["open"], "main": False, "on": "2030-01-02"}] * 2
    assert billing.opened == ["open", "closed"]


async def test_a_test_can_stand_in_for_a_sub_task(billing):
    async def run(task):
        return Result(task_id="t", status="completed", answer=task.upper())

    assert await call_tool(billing, "ask-around", run=run) == "ANYONE?"


async def test_an_output_that_is_not_json_fails_the_step(billing):
    with pytest.raises(ToolError, match="not JSON"):
        await call_tool(billing, "opaque")


@pytest.mark.parametrize("options", [{"risk": "extreme"}, {"scope": "a:*"}, {"timeout": 0}, {"name": "count"}])
def test_a_bad_declaration_fails_at_once(billing, options):
    def tool():
        pass

    with pytest.raises(ValueError, match="billing"):
        billing.tool(**{"scope": "a:b"} | options)(tool)


async def test_a_relay_gets_its_input_as_it_came_and_only_the_input_is_checked():
    async def forward(input: dict, ctx: Context):
        return {"input": input, "caller": ctx.caller}

    agent = Agent("relay")
    schema = {"properties": {"ctx": {"type": "string"}, "n": {"default": 1}, "pin": {"writeOnly": True}}}
    agent.tool(scope="a:b", relay=True, input_schema=schema, output_schema={"type": "array"})(forward)

    assert await call_tool(agent, "forward", {"ctx": "x"}) == {"input": {"ctx": "x"}, "caller": "test"}
    assert agent.tools["forward"].manifest.secret == ["pin"]
    with pytest.raises(ToolError, match="ctx: must satisfy type 'string'"):
        await call_tool(agent, "forward", {"ctx": 1})


async def test_a_mistake_in_a_tool_or_a_list_of_them_changes_nothing(billing):
    with pytest.raises(TypeError, match="no option 'idempotnet'"):
        Tool(lambda: None, name="a", scope="a:b", idempotnet=True)
    with pytest.raises(TypeError, match="as one argument"):
        Tool(lambda a, b: None, name="a", scope="a:b", relay=True)
    with pytest.raises(ValueError, match="two tools of one name"):
        await billing.set_tools([billing.tools["count"]] * 2)

    assert len(billing.tools) == 4


async def test_a_store_needs_a_mesh_and_a_key():
    with pytest.raises(ToolError, match="not on a mesh"):
        await Store(int, 0).get("key")
    with pytest.raises(ToolError, match="from 1 to 128 characters"):
        await Store(int, 0).get("")


def test_mask_takes_keys_from_the_environment_only_if_asked(monkeypatch):
    monkeypatch.setenv("TIDES_API_KEY", "from-the-environment")
    said = {"url": "/?a=p%26q%20r&b=from-the-environment"}

    assert mask(said, ["p&q r"]) == {"url": "/?a=[secret]&b=from-the-environment"}
    assert mask(said["url"], environment=True) == "/?a=p%26q%20r&b=[secret]"


@pytest.mark.parametrize("name", ["", "two words", "a.b", "planner"])
def test_an_agent_s_name_must_fit_in_a_subject(name):
    with pytest.raises(ValueError, match="cannot name an agent"):
        Agent(name)
