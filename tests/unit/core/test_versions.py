"""Versions of one agent side by side, on a mesh in this process."""

import asyncio
import contextlib
from collections import Counter

import pytest
from pydantic import BaseModel, Field, field_validator

from taskyard import Agent, Flow, TaskyardError, Tool, testing
from taskyard.bus import catalog, catalog_entries, jetstream, streams
from taskyard.client.admin import AdminClient
from taskyard.contract import subjects
from taskyard_cli.client.mesh_status import mesh_status
from tests.mesh import eventually
from tests.probing import all_events, kinds, plan, step

LEASE = 0.25


@pytest.fixture
async def mesh(monkeypatch):
    monkeypatch.setenv("TASKYARD_LEASE_SECONDS", str(LEASE))
    monkeypatch.setenv("TASKYARD_EMBEDDINGS", "off")
    async with testing.mesh(settings={"lease_seconds": LEASE}) as running:
        yield running


@pytest.fixture
async def up(mesh):
    """Starts a replica, and gives a function that stops it."""
    async with contextlib.AsyncExitStack() as every:

        async def start(agent):
            own = await every.enter_async_context(contextlib.AsyncExitStack())
            await own.enter_async_context(agent.serving(mesh.url))
            return own.aclose

        yield start


def shop(release, *more, function=None, version=None, concurrency=8, **options):
    """An agent with the tool `pay`, and one for each of `more`. By default each gives its release."""

    async def which():
        return release

    agent = Agent("shop", version=version, concurrency=concurrency)
    agent.tool(**{"name": "pay", "scope": "shop:write", "description": f"Release {release}."} | options)(
        function or which
    )
    for name in more:
        agent.tool(name=name, scope="shop:write")(which)
    return agent


async def call(mesh, capability="pay", **input):
    return (await mesh.client.ask(plan(step("a", capability, **input)), timeout=20)).results["a"]


async def outputs(mesh, capability="pay", **input):
    results = [await call(mesh, capability, **input) for _ in range(6)]
    assert [each.error for each in results] == [None] * 6
    return {each.output for each in results}


async def tools(mesh):
    return {tool["name"]: tool for tool in await mesh.client.tools()}


async def until_offered(mesh, *names):
    async def are_offered():
        return (await tools(mesh)).keys() == set(names)

    await eventually(are_offered)


async def held_back(mesh, *steps):
    """Plan these steps now, and give a function that lets them run and gives the Result."""
    first, *rest = steps
    task = await mesh.client.submit(plan({"id": "w", "wait": {"signal": "go"}}, first | {"needs": ["w"]}, *rest))
    await mesh.advance()

    async def go():
        await mesh.client.signal(task, "go")
        return await mesh.client.wait(task, timeout=20)

    return task, go


async def test_the_catalog_offers_what_the_live_versions_do_and_outlives_the_last(mesh, up):
    stop_old, stop_new = await up(shop(1, "old")), await up(shop(2, "new"))
    assert [await outputs(mesh, name) for name in ("pay", "old", "new")] == [{1, 2}, {1}, {2}]

    await stop_old()
    await until_offered(mesh, "pay", "new")
    await up(shop(1, "old"))
    assert (await tools(mesh))["pay"]["description"] == "Release 2."

    await stop_new()
    await until_offered(mesh, "pay", "old")
    assert (await tools(mesh))["pay"]["description"] == "Release 1."


async def test_a_version_that_starts_after_another_has_stopped_replaces_it_at_once(mesh, up):
    for release in (1, 2, 1, *range(3, 12)):
        stop = await up(shop(release, f"only-{release}"))
        assert (await tools(mesh)).keys() == {"pay", f"only-{release}"}
        await stop()
    async with AdminClient(mesh.url) as admin:
        stream = streams.bucket_stream(streams.CATALOG)
        info = await jetstream.call(
            admin.bus, f"STREAM.INFO.{stream}", {"subjects_filter": f"{catalog_entries.SLOTS}>"}
        )
        assert len(info["state"]["subjects"]) == 5
        await catalog.forget(admin.bus, "shop")
    await until_offered(mesh)


async def test_replicas_that_start_at_once_lose_no_entry_and_numbers_give_their_order(mesh, up):
    await asyncio.gather(*(up(shop(n, f"only-{n}", version=f"1.{n}")) for n in (10, 9, 2, 3)))
    found = await tools(mesh)
    assert found.keys() == {"pay", "only-10", "only-9", "only-2", "only-3"}
    assert found["pay"]["description"] == "Release 10."
    await up(shop(9, "only-9", version="1.9"))
    (service,) = (each for each in (await mesh_status(mesh.client)).services if each.name == "shop")
    assert service.versions == "1.10 (1), 1.2 (1), 1.3 (1), 1.9 (2)"


async def test_too_many_versions_are_refused_by_name(mesh, up, monkeypatch):
    monkeypatch.setattr(catalog_entries, "MOST_VERSIONS", 2)
    await up(shop(1)), await up(shop(2))
    with pytest.raises(TaskyardError, match="2 versions of it are up, which is the limit"):
        await up(shop(3))


async def test_tools_that_the_catalog_cannot_hold_are_refused_with_the_limit_and_change_nothing(mesh, up):
    await up(agent := shop(1))
    many = [Tool(lambda: 0, name=f"t{n}", scope="a:b", description="x" * 30_000) for n in range(40)]
    with pytest.raises(TaskyardError, match=r"Its 40 tools take [\d,]+ bytes, and one agent's may take 1,048,0"):
        await agent.set_tools(many)
    assert await outputs(mesh) == {1}


class Line(BaseModel):
    price: int = Field(gt=0)


class LineWithCurrency(Line):
    currency: str = "USD"


@pytest.mark.parametrize("kind", ["nested", "kwargs", "relay"])
async def test_a_field_that_only_one_version_has_is_never_dropped_by_another(mesh, up, kind):
    def nested(lines: list[Line]):
        return "dropped"

    def open_ended(**_):
        return "dropped"

    def relay(whole):
        return "dropped"

    def new(lines: list[LineWithCurrency]):
        return lines[0].currency

    await up(shop(1, function={"nested": nested, "kwargs": open_ended, "relay": relay}[kind], relay=kind == "relay"))
    stop_new = await up(shop(2, "new", function=new, version="2"))
    assert await outputs(mesh, lines=[{"price": 1, "currency": "EUR"}]) == {"EUR"}

    _, go = await held_back(mesh, step("a", "pay", lines=[{"price": 1, "currency": "EUR"}]))
    await stop_new()
    error = (await go()).results["a"].error
    assert error.code == "invalid_input"
    assert "only another version has this field. Version 2, which could run it, has no replica." in error.message


async def test_an_input_goes_to_the_version_that_takes_it_and_a_wrong_one_fails_with_each_cause(mesh, up):
    class Cents(BaseModel):
        cents: int

        @field_validator("cents")
        @classmethod
        def is_whole(cls, cents):
            assert cents % 100 == 0, "whole dollars only"
            return cents

    def old(amount: Cents, memo: str = ""):
        return 1

    def new(amount: dict[str, int], note: str = ""):
        return 2

    await up(shop(1, function=old, version="1"))
    await up(
        shop(
            2,
            function=new,
            version="2",
            input_schema={
                "properties": {"amount": {"properties": {"cents": {"type": "integer"}}}, "note": {}},
                "additionalProperties": False,
            },
        )
    )
    assert await outputs(mesh, amount={"cents": 150}) == {2}
    assert await outputs(mesh, amount={"cents": 100}, memo="x") == {1}
    error = (await call(mesh, amount={"cents": 150}, memo="x")).error
    assert error.code == "invalid_input"
    assert "In version 2, pay cannot take this input. memo: unknown field." in error.message
    assert "In version 1, pay cannot take this input. amount.cents: Assertion failed, whole dollars" in error.message


async def test_a_step_whose_output_is_read_goes_to_a_version_that_has_every_field(mesh, up):
    def old() -> Line:
        return Line(price=1)

    def new() -> LineWithCurrency:
        return LineWithCurrency(price=1)

    for agent in (shop(1, function=old), shop(2, function=new)):
        agent.tool(name="echo", scope="shop:write")(lambda text: text)
        await up(agent)
    for _ in range(4):
        result = await mesh.client.ask(plan(step("a", "pay"), step("b", "echo", text="${a.currency}")))
        assert result.results["b"].output == "USD"


CHANGES = [{"scope": "money:write"}, {"risk": "low"}, {"idempotent": True}, {"secret": ["pin"]}, {"cost_usd": 0.01}]


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: next(iter(change)))
async def test_a_step_runs_only_under_the_declaration_that_it_was_authorized_under(mesh, up, change):
    stop_old = await up(shop(1, "old"))
    (_, early), (task, late) = await held_back(mesh, step("a", "pay")), await held_back(mesh, step("a", "pay"))
    await up(shop(2, **change))
    assert await outputs(mesh) == {2}
    assert (await early()).results["a"].output == 1

    await stop_old()
    assert (await late()).results["a"].output == 2
    events = await all_events(mesh.client, task)
    assert [each["data"]["action"] for each in events if each["type"] == "taskyard.revise"] == ["redeclare"]
    scopes = [each["data"]["scope"] for each in events if each["type"] == "taskyard.grant"]
    assert scopes == ["shop:write", change.get("scope", "shop:write")]


async def test_a_step_whose_tool_has_become_high_risk_waits_for_an_operator(mesh, up):
    stop_old = await up(shop(1))
    task, _ = await held_back(mesh, step("a", "pay"))
    await stop_old()
    await up(shop(2, risk="high"))
    await mesh.client.signal(task, "go")

    async def approvals():
        return (await mesh.client.get(task)).approvals

    assert [each.risk for each in await eventually(approvals)] == ["high"]
    await mesh.client.approve(task, "a")
    assert (await mesh.client.wait(task, timeout=20)).results["a"].output == 2


async def test_a_step_that_may_have_run_is_not_run_again_once_its_tool_is_not_idempotent(monkeypatch):
    began = asyncio.Event()

    async def hang():
        began.set()
        await asyncio.Event().wait()

    old = shop(1, function=hang, idempotent=True)
    async with testing.mesh(old, settings={"lease_seconds": LEASE}) as mesh:
        asked = asyncio.create_task(call(mesh))
        await began.wait()
        await mesh.crash(old, restart_as=shop(2))
        error = (await asked).error
    assert error.code == "outcome_unknown"
    assert "is not idempotent now" in error.message


async def test_a_renamed_tool_takes_the_steps_of_its_capability_and_a_dropped_one_ends_them(mesh, up):
    stop_old = await up(shop(1, "old", version="1"))
    (_, renamed), (_, dropped) = await held_back(mesh, step("a", "pay")), await held_back(mesh, step("a", "old"))
    await stop_old()
    await up(shop(2, name="pay-now", capability="pay", version="2"))
    assert (await renamed()).results["a"].output == 2
    error = (await dropped()).results["a"].error
    assert error.code == "no_tool"
    assert error.message == (
        "No version of shop that is up (2) offers old for old. Version 1, which could run it, has no replica."
    )


async def test_passing_on_is_no_try_no_crash_and_no_claim_and_slows_while_the_right_version_is_busy(mesh, up):
    gate, heard = asyncio.Event(), Counter()

    async def wait():
        await gate.wait()
        return 2

    async def are_both_in_the_backlog():
        return any(each.name == "shop" and each.backlog == 2 for each in (await mesh_status(mesh.client)).services)

    await up(shop(1, name="other"))
    await up(shop(2, function=wait, idempotent=True, concurrency=1))
    async with AdminClient(mesh.url) as admin:
        times = []
        await admin.bus.subscribe(subjects.step("shop", "*", "*"), lambda _: times.append(admin.bus.now()))
        await admin.bus.subscribe(streams.bucket_subject(streams.CLAIMS, ">"), lambda _: heard.update(["claim"]))
        asked = asyncio.create_task(mesh.client.ask(plan(step("a", "pay"), step("b", "pay"), parallel=True)))
        await eventually(lambda: len(times) >= 12)
        await eventually(are_both_in_the_backlog)
        gate.set()
        result = await asked
    assert times[11] - times[0] > 0.05  # Less than the least that its pauses add up to.
    assert [each.output for each in result.results.values()] == [2, 2]
    assert "revise" not in kinds(await all_events(mesh.client, result.task_id))
    assert not heard


async def test_an_entry_with_no_version_is_offered_until_no_replica_of_it_answers(mesh, up):
    async with AdminClient(mesh.url) as admin:
        await catalog.register(admin.bus, "shop", [tool.manifest for tool in shop(1, "old").tools.values()])
    _, go = await held_back(mesh, step("a", "pay"))
    await up(shop(2, "new"))
    assert await outputs(mesh, "new") == {2}
    assert (await go()).results["a"].output == 2
    await until_offered(mesh, "pay", "new")


@pytest.mark.parametrize("version", ["two words", "x" * 65, "é"])
def test_a_version_is_a_short_word(version):
    with pytest.raises(ValueError, match="cannot be the version of shop"):
        Agent("shop", version=version)


def with_workflow(first, scope="shop:write", name="order"):
    """An agent whose workflow calls a tool with `first`, and gives that once it has the signal `go`."""
    agent = shop(1, function=lambda text: text)

    @agent.workflow(name=name, scope=scope)
    async def order(flow: Flow):
        await flow.call("pay", {"text": first})
        await flow.wait("go")
        return first

    return agent


@pytest.mark.parametrize(
    "new",
    [{"first": "other"}, {"first": "other", "scope": "new:write"}, {"first": "pay", "name": "unrelated"}],
    ids=["other code", "other code and scope", "no such workflow"],
)
async def test_a_workflow_waits_for_code_that_matches_and_goes_on_beside_a_replica_that_does_not(mesh, up, new):
    async def waits_for(reason):
        return (await mesh.client.get(task)).waiting_for == reason

    stop_old = await up(with_workflow("pay"))
    task = await mesh.client.submit(plan(step("a", "order")))
    await eventually(lambda: waits_for("signal:go"))
    await stop_old()
    await up(with_workflow(**new))
    await mesh.client.signal(task, "go")
    await eventually(lambda: waits_for("code"))
    await up(with_workflow("pay"))
    assert (await mesh.client.wait(task, timeout=20)).results["a"].output == "pay"
    assert kinds(await all_events(mesh.client, task)).count("revise") <= 3
