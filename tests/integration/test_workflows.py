"""What a workflow can do, on the mesh that runs in one process."""

import asyncio
import uuid

import pydantic
import pytest

from taskyard import Agent, Flow, TaskyardError, ToolError, testing


class Shop:
    """An agent whose tools note each of their effects."""

    def __init__(self):
        self.agent, self.effects, self.broken = Agent("shop"), [], set()

        @self.agent.tool(scope="shop:write")
        async def write(value: str | int, note: str = "") -> dict:
            if value in self.broken:
                raise ToolError("invalid_input", f"{value} is broken.")
            self.effects.append(value)
            return {"value": value, "note": note}

        @self.agent.tool(scope="shop:read", risk="low", idempotent=True)
        async def fail() -> None:
            raise ToolError("no_data", "Nothing there.")

        @self.agent.tool(scope="shop:write", risk="high")
        async def wire(value: str) -> str:
            self.effects.append(value)
            return value


@pytest.fixture
def shop():
    return Shop()


def agent_of(function, **options):
    agent = Agent("flows")
    agent.workflow(scope="flows:run", name="job", **options)(function)
    return agent


def job(**input):
    return {"steps": [{"id": "w", "capability": "job", "input": input}]}


async def until(mesh, task_id, waiting_for, *, parked=True):
    """The Result once the task waits for this. It has then let go of its worker, unless `parked` is false."""
    async with asyncio.timeout(20):
        while True:
            events = (await mesh.client.history(task_id))["events"]
            result = await mesh.client.get(task_id)
            assert not result.finished, result
            is_parked = events and events[-1]["type"] == "taskyard.park"
            if (result.waiting_for or "").startswith(waiting_for) and (is_parked or not parked):
                return result
            await asyncio.sleep(0.005)


async def test_calls_are_steps_and_are_undone_when_a_wait_times_out(shop):
    async def function(flow: Flow) -> None:
        for name in "ab":
            await flow.call("write", {"value": name}, key=name, undo=("write", {"value": "back ${output.value}"}))
        await flow.wait("shipped", timeout=3 * 86400)

    async with testing.mesh(shop.agent, agent_of(function)) as mesh:
        task_id = await mesh.client.submit(job())
        await until(mesh, task_id, "signal:shipped")
        await mesh.advance(seconds=3 * 86400 + 1)
        result = await mesh.client.wait(task_id)

    assert (result.status, result.error.code) == ("failed", "timeout")
    assert shop.effects == ["a", "b", "back b", "back a"]
    assert list(result.results) == ["w", "w.write[a]", "w.write[b]", "w.shipped"]
    assert list(result.undone) == ["w.write[b]", "w.write[a]"]


async def test_every_kind_of_call_gives_the_same_in_a_replay(shop):
    runs, seen = [], []

    class Parcel(pydantic.BaseModel):
        weight: int

    def weigh(grams: int) -> Parcel:
        runs.append(grams)
        return Parcel(weight=grams)

    async def function(flow: Flow) -> list:
        got = [await flow.step("weigh", weigh, 5), await flow.now(), await flow.uuid(), await flow.random()]
        try:
            await flow.call("fail")
        except ToolError as error:
            got.append((error.code, error.message))
        got.append(await flow.map(lambda n: flow.call("write", {"value": n}), range(5), max_parallel=2))
        got.append(await flow.race(flow.sleep(3600), flow.call("write", {"value": "fast"})))
        seen.append(got)
        await flow.progress("Half way", 0.5)
        return [await flow.ask("Go on?", bool), (await flow.wait("parcel", output=Parcel)).weight]

    async with testing.mesh(shop.agent, agent_of(function)) as mesh:
        task_id = await mesh.client.submit(job())
        asked = await until(mesh, task_id, "signal:answer:")
        await mesh.client.signal(task_id, asked.questions[0].signal, True)
        await until(mesh, task_id, "signal:parcel")
        await mesh.client.signal(task_id, "parcel", {"weight": 7})
        result = await mesh.client.wait(task_id)

    assert (asked.status, asked.progress["w"].text) == ("waiting", "Half way")
    assert (result.status, result.results["w"].output, result.warnings) == ("completed", [True, 7], [])
    assert seen == [seen[0]] * 3
    assert (seen[0][0], seen[0][4]) == (Parcel(weight=5), ("no_data", "Nothing there."))
    assert (runs, shop.effects) == ([5], [0, 1, 2, 3, 4, "fast"])


async def test_code_that_differs_parks_until_matching_code_is_served(shop):
    def version(amount):
        async def function(flow: Flow) -> None:
            await flow.call("write", {"value": amount})
            await flow.wait("go")
            await flow.call("write", {"value": "last"})

        return agent_of(function)

    async with testing.mesh(shop.agent, first := version(5)) as mesh:
        task_id = await mesh.client.submit(job())
        await until(mesh, task_id, "signal:go")
        await mesh.crash(first, restart_as=(second := version(7)))
        await mesh.client.signal(task_id, "go")
        parked = await until(mesh, task_id, "code")
        await mesh.crash(second, restart_as=version(5))
        result = await mesh.client.wait(task_id)

    assert parked.warnings == [
        "Step w waits for other code. "
        "The code gives write another input than the history has: value was 5, and is now 7."
    ]
    assert (result.status, shop.effects) == ("completed", [5, "last"])


async def run(shop, function, *, policy=None, **options):
    async with testing.mesh(shop.agent, agent_of(function), policy=policy) as mesh:
        return await mesh.client.ask(job() | options)


def write(flow, value, **options):
    return flow.call("write", {"value": value}, **options)


async def deploy(shop, old, new, waiting_for, **options):
    """Run `old` up to its wait for `go`, and go on with `new`. It gives the Result at the end, or at `waiting_for`."""
    async with testing.mesh(shop.agent, first := agent_of(old), settings={"lease_seconds": 2}) as mesh:
        task_id = await mesh.client.submit(job())
        await until(mesh, task_id, "signal:go")
        await mesh.crash(first, restart_as=agent_of(new, **options))
        await mesh.client.signal(task_id, "go")
        return await (until(mesh, task_id, waiting_for) if waiting_for else mesh.client.wait(task_id))


async def original(flow: Flow) -> None:
    await flow.call("write", {"value": 1, "note": "n"})
    for name in "ab":
        await write(flow, name, key=name)
    await flow.wait("go")
    await write(flow, "last")


async def reordered(flow: Flow) -> None:
    await flow.call("write", {"note": "n", "value": 1.0})
    await write(flow, "new", key="new")
    for name in "ba":
        await write(flow, name, key=name)
    await flow.progress("Added")
    await flow.wait("go")
    await write(flow, "last")


async def test_reordering_and_a_new_call_with_a_key_repeat_nothing(shop):
    result = await deploy(shop, original, reordered, None)

    assert (result.status, shop.effects) == ("completed", [1, "a", "b", "new", "last"])


async def inserts(flow: Flow) -> None:
    await flow.call("wire", {"value": "new"})
    await original(flow)


async def leaves_out(flow: Flow) -> None:
    await flow.call("write", {"value": 1, "note": "n"})
    await flow.wait("go")
    await write(flow, "last")


async def rekeys(flow: Flow) -> None:
    await flow.call("write", {"value": 1, "note": "n"})
    await write(flow, "a", key="other")


async def swaps(flow: Flow) -> None:
    await flow.call("write", {"value": 1, "note": "n"})
    await flow.step("other", print, key="a")


async def raises(flow: Flow) -> None:
    raise KeyError("typo")


async def takes_more(customer: str, flow: Flow) -> None:
    await original(flow)


@pytest.mark.parametrize(
    ("new", "says"),
    [
        (inserts, "asks for wire, and has not asked for write,"),
        (leaves_out, "asks for write:2, and has not asked for write[a],"),
        (rekeys, "asks for write[other], and has not asked for write[a],"),
        (swaps, "asks for other[a], and has not asked for write[a],"),
        (raises, "raised KeyError: 'typo', and has not asked for write,"),
        (takes_more, "customer"),
    ],
)
async def test_code_that_asks_for_something_else_runs_nothing(shop, new, says):
    result = await deploy(shop, original, new, "code")

    assert says in result.pauses[0].code
    assert (result.status, shop.effects) == ("running", [1, "a", "b"])


async def test_a_run_keeps_the_version_that_it_began_under(shop):
    async def second(flow: Flow) -> int:
        if flow.version >= 2:
            await write(flow, "check")
        await original(flow)
        return flow.version

    result = await deploy(shop, original, second, None, version=2)

    assert (result.results["w"].output, shop.effects) == (1, [1, "a", "b", "last"])


async def test_a_signal_that_loses_a_race_is_kept_and_the_oldest_wins(shop):
    async def function(flow: Flow) -> list:
        await flow.wait("go")
        return [await flow.race(flow.wait("a"), flow.wait("b"), flow.sleep(60)) for _ in range(3)]

    async with testing.mesh(agent_of(function)) as mesh:
        task_id = await mesh.client.submit(job())
        for name, data in (("b", 1), ("a", 2), ("b", 3), ("go", None)):
            await mesh.client.signal(task_id, name, data)
        result = await mesh.client.wait(task_id)

    assert (result.results["w"].output, result.warnings) == ([1, 2, 3], [])


async def test_it_stays_loaded_while_a_task_of_its_own_is_at_work(shop):
    async def function(flow: Flow) -> None:
        async def slow():
            await asyncio.sleep(0.3)
            await write(flow, "slow")

        async def limited():
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.6):
                    await flow.wait("never")
            await write(flow, "limited")

        await asyncio.gather(flow.wait("go"), slow(), limited())

    async with testing.mesh(shop.agent, agent_of(function)) as mesh:
        task_id = await mesh.client.submit(job())
        await until(mesh, task_id, "signal:go")
        assert shop.effects == ["slow", "limited"]
        await mesh.client.signal(task_id, "go")
        assert (await mesh.client.wait(task_id)).status == "completed"
    assert shop.effects == ["slow", "limited"]


async def test_unloading_is_no_cancel_and_cannot_be_acted_on(shop):
    caught = []

    async def function(flow: Flow) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(flow.wait("go"))
                group.create_task(flow.sleep(60))
        except (Exception, asyncio.CancelledError) as error:
            caught.append(error)
        finally:
            await write(flow, "finally")

    async with testing.mesh(shop.agent, agent_of(function)) as mesh:
        task_id = await mesh.client.submit(job())
        await until(mesh, task_id, "signal:go")
        await mesh.client.signal(task_id, "go")
        await until(mesh, task_id, "timer")
        assert (shop.effects, caught) == ([], [])
        await mesh.advance(seconds=60)
        assert (await mesh.client.wait(task_id)).status == "completed"
    assert (shop.effects, caught) == (["finally"], [])


async def test_each_call_meets_the_policy_and_the_budget(shop):
    async def function(flow: Flow) -> list:
        codes = []
        for _ in range(3):
            try:
                await write(flow, "a")
            except ToolError as error:
                codes.append(error.code)
        return codes

    denied = await run(shop, function, scopes=["flows:run"])
    limited = await run(shop, function, budget={"steps": 3})

    assert (denied.results["w"].output, limited.results["w"].output) == (["denied"] * 3, ["over_budget"])
    assert shop.effects == ["a", "a"]


async def test_what_local_steps_charge_counts_as_it_goes(shop):
    async def function(flow: Flow) -> None:
        for _ in range(10):
            await flow.step("think", lambda: flow.charge(tokens=40), idempotent=True)

    result = await run(shop, function, budget={"tokens": 100})

    assert (result.status, result.error.code, result.spent.tokens) == ("failed", "over_budget", 120)


async def test_text_stays_text(shop):
    async def function(flow: Flow) -> None:
        undo = ("write", {"value": "${w.x} ${output.value}", "note": "${output.x} $${y}"})
        await write(flow, "${output.x} $${y}", key="a/b c.${d}", undo=undo)
        await flow.ask("Is ${this} text?", bool, timeout=0)

    result = await run(shop, function)

    assert shop.effects == ["${output.x} $${y}", "${w.x} ${output.x} $${y}"]
    assert [undo.output["note"] for undo in result.undone.values()] == ["${output.x} $${y}"]
    assert result.error.code == "timeout"


async def test_secrets_reach_the_tool_and_no_event(shop):
    async def function(flow: Flow) -> None:
        def fetch() -> pydantic.SecretStr:
            return pydantic.SecretStr("first-marker-of-a-secret")

        await write(flow, (await flow.step("fetch", fetch)).get_secret_value())
        await write(flow, pydantic.SecretStr("second-marker-of-a-secret"))
        await flow.sleep(60)

    async with testing.mesh(shop.agent, agent_of(function)) as mesh:
        task_id = await mesh.client.submit(job())
        await mesh.advance(seconds=61)
        history = await mesh.client.history(task_id)

    assert (history["status"], shop.effects) == ("completed", ["first-marker-of-a-secret", "second-marker-of-a-secret"])
    assert "marker" not in str(history["events"])


async def test_continue_as_starts_afresh_with_the_unread_signals(shop):
    async def function(flow: Flow, seen: tuple[int, ...] = ()) -> tuple[int, ...]:
        if len(seen) < 3:
            await write(flow, number := await flow.wait("number"))
            flow.continue_as({"seen": [*seen, number]})
        return seen

    async with testing.mesh(shop.agent, agent_of(function)) as mesh:
        task_id = await mesh.client.submit(job())
        for number in (4, 5, 6):
            await mesh.client.signal(task_id, "number", number)
        result = await mesh.client.wait(task_id)

    assert (result.results["w"].output, list(result.results), shop.effects) == ([4, 5, 6], ["w"], [4, 5, 6])


async def test_a_workflow_calls_itself_and_parks_with_it(shop):
    async def function(flow: Flow, depth: int = 0) -> int:
        return await (flow.call("job", {"depth": depth + 1}) if depth < 2 else flow.wait("go"))

    async with testing.mesh(agent_of(function)) as mesh:
        task_id = await mesh.client.submit(job())
        await until(mesh, task_id, "signal:go")
        await mesh.client.signal(task_id, "go", 7)
        result = await mesh.client.wait(task_id)

    assert (result.results["w"].output, list(result.results)) == (7, ["w", "w.job", "w.job.job", "w.job.job.go"])


async def test_questions_side_by_side_have_a_signal_each_and_take_one_answer(shop):
    async def function(flow: Flow) -> list:
        answers = await flow.map(lambda name: flow.ask(f"How many {name}?", int), ["cats", "dogs"])
        await flow.wait("go")
        return answers

    async with testing.mesh(agent_of(function)) as mesh:
        task_id = await mesh.client.submit(job())
        cats, dogs = (await until(mesh, task_id, "signal:answer")).questions
        with pytest.raises(TaskyardError, match="does not fit"):
            await mesh.client.signal(task_id, dogs.signal, "many")
        await mesh.client.signal(task_id, dogs.signal, 2)
        with pytest.raises(TaskyardError, match="is over"):
            await mesh.client.signal(task_id, dogs.signal, 3)
        await mesh.client.signal(task_id, cats.signal, 1)
        await mesh.client.signal(task_id, "go")
        assert (await mesh.client.wait(task_id)).results["w"].output == [1, 2]


async def test_a_cancel_tells_the_calls_that_completed_from_those_that_were_under_way(shop):
    began = asyncio.Event()

    async def hang() -> None:
        began.set()
        await asyncio.Event().wait()

    async def function(flow: Flow) -> None:
        await write(flow, "a")
        await flow.step("hang", hang)

    async with testing.mesh(shop.agent, agent_of(function)) as mesh:
        task_id = await mesh.client.submit(job())
        await began.wait()

        assert (await mesh.client.cancel(task_id)).warnings == [
            "Step w did not complete, but these of its calls did, and stand: w.write.",
            "Step w did not complete, and these of its calls may have taken effect: w.hang.",
        ]


async def fail_and_retry(shop, function, **options):
    shop.broken.add("c")
    async with testing.mesh(shop.agent, agent_of(function)) as mesh:
        failed = await mesh.client.ask(job())
        assert failed.status == "failed"
        shop.broken.remove("c")
        return failed, await mesh.client.ask({"retry_of": failed.task_id, **options})


async def test_a_retry_reuses_the_calls_that_finished_and_the_failures_that_were_caught(shop):
    shop.broken.add("x")

    async def function(flow: Flow) -> None:
        await write(flow, str(await flow.uuid()))
        try:
            await write(flow, "x")
        except ToolError:
            shop.broken.discard("x")
            await write(flow, "instead")
        await write(flow, "c")

    failed, retried = await fail_and_retry(shop, function)

    assert failed.error.message == "w.write:4 failed: c is broken."
    assert failed.warnings == ["Step w did not complete, but these of its calls did, and stand: w.write, w.write:3."]
    assert (retried.status, shop.effects[1:]) == ("completed", ["instead", "c"])


async def test_a_retry_starts_again_from_the_first_call_that_was_undone(shop):
    async def function(flow: Flow) -> None:
        await write(flow, "a")
        await write(flow, "b", undo=("write", {"value": "back"}))
        await write(flow, "c")

    _, retried = await fail_and_retry(shop, function)

    assert (retried.status, shop.effects) == ("completed", ["a", "b", "back", "b", "c"])


async def test_a_retry_is_refused_if_the_workflow_acted_on_its_failure(shop):
    async def function(flow: Flow) -> None:
        await write(flow, "reserve")
        try:
            await write(flow, "c")
        except ToolError:
            await write(flow, "release")
            raise

    _, retried = await fail_and_retry(shop, function)

    assert (retried.status, retried.error.code, shop.effects) == ("rejected", "conflict", ["reserve", "release"])


async def twice(flow):
    for value in (1, 2):
        await write(flow, value, key="same")


@pytest.mark.parametrize(
    ("misuse", "says"),
    [
        (lambda flow: flow.map(lambda _: twice(flow), [0]), "twice"),
        (lambda flow: flow.step("inner", lambda: flow.now()), "cannot use flow"),
        (lambda flow: write(flow, float("nan")), "JSON has no nan"),
        (lambda flow: flow.map(flow.sleep, {1, 2}), "Sort it first"),
        (lambda flow: flow.call("write", {"value": 1}, output=int), "is not a valid int"),
        (lambda flow: flow.call("wrte"), "write"),
    ],
)
async def test_a_mistake_fails_the_step_and_is_named(shop, misuse, says):
    async def function(flow: Flow) -> None:
        await misuse(flow)

    result = await run(shop, function)

    assert result.status == "failed"
    assert says in result.error.message


async def test_a_key_that_is_made_up_in_each_run_repeats_nothing(shop):
    async def function(flow: Flow) -> None:
        await write(flow, key := str(uuid.uuid4()), key=key)
        await flow.wait("go")

    result = await deploy(shop, function, function, "code")

    assert (len(shop.effects), "has not asked for write[" in result.pauses[0].code) == (1, True)


async def test_ids_from_a_result_may_be_keys_in_any_order(shop):
    def version(order):
        async def function(flow: Flow) -> None:
            ids = await flow.step("ids", lambda: [str(uuid.uuid4()) for _ in range(2)])
            for position in order:
                await (flow.wait("go") if position is None else write(flow, ids[position], key=ids[position]))

        return function

    result = await deploy(shop, version([0, None, 1]), version([1, 0, None]), None)

    assert (result.status, len(shop.effects), len(set(shop.effects))) == ("completed", 2, 2)


async def test_a_closure_does_not_get_the_result_of_another_item(shop):
    def version(items):
        async def function(flow: Flow) -> None:
            await flow.map(lambda item: flow.step("double", lambda: 2 * item), items)
            await flow.wait("go")

        return function

    result = await deploy(shop, version([1, 2]), version([2, 1]), "code")

    assert "gives map@0.double other arguments" in result.pauses[0].code


async def test_a_signal_that_comes_early_keeps_its_secrets_out_of_the_events():
    class Login(pydantic.BaseModel):
        user: str
        password: pydantic.SecretStr

    async def function(flow: Flow) -> int:
        await flow.wait("go")
        return len((await flow.wait("login", output=Login)).password.get_secret_value())

    async with testing.mesh(agent_of(function)) as mesh:
        task_id = await mesh.client.submit(job())
        await mesh.client.signal(task_id, "login", {"user": "ann", "password": "marker-of-a-secret"})
        await mesh.client.signal(task_id, "go")
        result = await mesh.client.wait(task_id)
        events = (await mesh.client.history(task_id))["events"]

    shown = [event["data"].get("data") for event in events if event["type"] == "taskyard.wait_ended"]
    assert (result.results["w"].output, shown) == (18, [None, {"user": "ann", "password": "[secret]"}])
    assert "marker" not in str(events)


async def test_a_loser_that_takes_effect_is_named(shop):
    async def function(flow: Flow) -> None:
        await flow.race(flow.now(), write(flow, "shipped"))

    result = await run(shop, function)

    assert (result.status, shop.effects) == ("completed", ["shipped"])
    assert result.warnings == ["Step w.write took effect, though its workflow had stopped waiting for it."]


async def test_code_that_kills_its_worker_beside_an_open_wait_is_given_up():
    reached = asyncio.Queue()

    async def function(flow: Flow) -> None:
        async def deadly():
            await flow.now()
            reached.put_nowait(None)
            await asyncio.sleep(60)

        await asyncio.gather(flow.wait("go"), deadly())

    async with testing.mesh(agent := agent_of(function), settings={"max_crashes": 3}) as mesh:
        task_id = await mesh.client.submit(job())
        for _ in range(15):
            await reached.get()
            await mesh.crash(agent)
        result = await mesh.client.wait(task_id)

    assert (result.status, "stopped 15 times in a row" in result.error.message) == ("failed", True)
