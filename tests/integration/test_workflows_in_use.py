"""Workflows as teams write them, where a wrong result would go unnoticed."""

import asyncio
import dataclasses
import json
import uuid
from datetime import UTC, datetime

import pydantic
import pytest

from taskyard import Agent, Flow, testing
from tests.integration.test_workflows import Shop, agent_of, job, until


@pytest.fixture
def shop():
    return Shop()


def new_id() -> str:
    return uuid.uuid4().hex


@dataclasses.dataclass
class Line:
    id: str = dataclasses.field(default_factory=new_id)


class Order(pydantic.BaseModel):
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4, alias="orderId")
    at: datetime = pydantic.Field(default_factory=lambda: datetime.now(UTC))
    key: str = pydantic.Field(default_factory=lambda: "from-the-environment")
    lines: list[Line]
    gifts: dict[str, Line] = pydantic.Field(default_factory=dict)


async def events_of(mesh, task_id):
    return json.dumps((await mesh.client.history(task_id))["events"])


async def test_a_default_that_a_function_makes_is_the_same_in_each_replay(shop):
    seen = []

    async def function(order: Order, flow: Flow, batch: str = pydantic.Field(default_factory=new_id)) -> None:
        seen.append((order, batch))
        await flow.call("write", {"value": str(order.id)}, key=order.id)
        await flow.sleep(60)

    order = {"lines": [{}, {"id": "given"}, {}], "gifts": {"ann": {}}}
    async with testing.mesh(shop.agent, agent_of(function)) as mesh:
        task_id = await mesh.client.submit(job(order=order))
        await until(mesh, task_id, "timer")
        await mesh.advance(seconds=61)

        assert (await mesh.client.get(task_id)).status == "completed"
        assert "from-the-environment" not in await events_of(mesh, task_id)
    first, again = seen
    assert first == again
    assert shop.effects == [str(first[0].id)]
    assert first[0].lines[1].id == "given"
    assert len({line.id for line in first[0].lines}) == 3


async def test_so_is_one_in_the_type_of_an_output_or_a_signal(shop):
    seen = []

    async def function(flow: Flow) -> None:
        lines = await flow.map(lambda n: flow.call("write", {"value": n}, output=Line), range(2))
        order = await flow.race(flow.wait("order", output=Order), flow.wait("withdrawn"))
        seen.append((lines, order))
        await flow.sleep(60)

    async with testing.mesh(shop.agent, agent_of(function)) as mesh:
        task_id = await mesh.client.submit(job())
        await until(mesh, task_id, "signal:")
        await mesh.client.signal(task_id, "order", {"lines": [{}]})
        await until(mesh, task_id, "timer")
        await mesh.advance(seconds=61)

        assert (await mesh.client.get(task_id)).status == "completed"
    first, again = seen
    assert first == again
    assert first[0][0] != first[0][1]


async def test_newer_code_may_add_and_remove_a_default_that_a_function_makes(shop):
    async def old(order: Order, flow: Flow, trace: str = pydantic.Field(default_factory=new_id)) -> None:
        await flow.wait("go")

    async def new(order: Order, flow: Flow, batch: str = pydantic.Field(default_factory=new_id)) -> None:
        await flow.wait("go")
        await flow.call("write", {"value": batch})
        await flow.sleep(60)

    async with testing.mesh(shop.agent, agent := agent_of(old)) as mesh:
        task_id = await mesh.client.submit(job(order={"lines": []}))
        await until(mesh, task_id, "signal:go")
        await mesh.crash(agent, restart_as=agent_of(new))
        await mesh.client.signal(task_id, "go")
        await until(mesh, task_id, "timer")
        await mesh.advance(seconds=61)

        assert (await mesh.client.get(task_id)).status == "completed"
    assert len(shop.effects) == 1


async def test_a_secret_default_that_varies_is_refused():
    class Account(pydantic.BaseModel):
        password: pydantic.SecretStr = pydantic.Field(default_factory=lambda: pydantic.SecretStr(new_id()))

    async def function(account: Account, flow: Flow) -> None: ...

    async with testing.mesh(agent_of(function)) as mesh:
        result = await mesh.client.ask(job(account={}))

    assert "account.password is a secret that differs" in result.error.message


async def test_a_key_from_uuid4_does_not_run_again_on_every_new_replica(shop):
    runs = asyncio.Queue()

    async def function(flow: Flow) -> None:
        runs.put_nowait(key := new_id())
        await flow.call("write", {"value": key}, key=key)
        await flow.wait("go")

    async with testing.mesh(shop.agent, agent := agent_of(function)) as mesh, asyncio.timeout(30):
        task_id = await mesh.client.submit(job())
        await until(mesh, task_id, "signal:go")
        await mesh.client.signal(task_id, "go")
        await until(mesh, task_id, "code")
        before = list(shop.effects)
        while not runs.empty():
            runs.get_nowait()

        await mesh.crash(agent)
        await mesh.advance(seconds=60)
        await runs.get()
        await until(mesh, task_id, "code")

    assert shop.effects == before


async def test_values_with_keys_stay_with_their_items_in_any_order():
    names, seen = ["ann", "bob"], []

    async def function(flow: Flow) -> None:
        async def draw(name):
            return name, (await flow.uuid(key=name), await flow.random(key=name), await flow.now(key=name))

        names.reverse()
        seen.append(dict(await asyncio.gather(*map(draw, names))))
        await flow.sleep(60)

    async with testing.mesh(agent_of(function)) as mesh:
        await until(mesh, await mesh.client.submit(job()), "timer")
        await mesh.advance(seconds=61)

    first, again = seen
    assert first == again
    assert first["ann"] != first["bob"]


async def test_continue_as_holds_though_the_code_catches_it(shop):
    async def function(month: int, flow: Flow) -> int:
        async def renew():
            await flow.call("write", {"value": month})
            if month < 3:
                flow.continue_as({"month": month + 1})

        await asyncio.gather(renew(), return_exceptions=True)
        return month

    async with testing.mesh(shop.agent, agent_of(function)) as mesh:
        result = await mesh.client.ask(job(month=1))

    assert (result.results["w"].output, shop.effects) == (3, [1, 2, 3])


async def test_rounds_that_make_no_call_have_a_limit():
    async def function(flow: Flow) -> None:
        flow.continue_as({})

    async with testing.mesh(agent_of(function), settings={"max_items": 1}) as mesh:
        result = await mesh.client.ask(job(), timeout=20)

    assert result.error.code == "too_large"
    assert "10 rounds" in result.error.message


async def test_the_secret_of_a_local_step_reaches_its_tool_and_not_the_caller():
    bank, tokens = Agent("bank"), []

    @bank.tool(scope="bank:write", secret=["token"])
    async def pay(token: str) -> None:
        tokens.append(token)

    def read_vault() -> pydantic.SecretStr:
        return pydantic.SecretStr("the-agents-own-key")

    async def function(flow: Flow) -> None:
        token = await flow.step("vault", read_vault, idempotent=True)
        await flow.sleep(60)
        await flow.call("pay", {"token": token})

    async with testing.mesh(bank, agent_of(function)) as mesh:
        task_id = await mesh.client.submit(job())
        waiting = await until(mesh, task_id, "timer")
        await mesh.advance(seconds=61)

        assert "own-key" not in f"{waiting} {await mesh.client.wait(task_id)} {await mesh.client.history(task_id)}"
    assert tokens == ["the-agents-own-key"]


async def test_a_secret_signal_is_masked_between_two_waits_for_it():
    codes = []

    class Code(pydantic.BaseModel):
        code: pydantic.SecretStr

    async def function(flow: Flow) -> None:
        for _ in range(2):
            codes.append((await flow.wait("code", output=Code)).code.get_secret_value())
            await flow.sleep(60)

    async with testing.mesh(agent_of(function)) as mesh:
        task_id = await mesh.client.submit(job())
        await until(mesh, task_id, "signal:code")
        await mesh.client.signal(task_id, "code", {"code": "first-password"})
        await until(mesh, task_id, "timer")
        await mesh.client.signal(task_id, "code", {"code": "second-password"})
        await mesh.advance(seconds=200)

        assert "-password" not in await events_of(mesh, task_id)
    assert codes[-2:] == ["first-password", "second-password"]
