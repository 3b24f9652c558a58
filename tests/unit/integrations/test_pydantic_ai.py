"""A pydantic-ai agent in a workflow, on the real planner."""

import asyncio
import itertools
import json

import pydantic_ai
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.capabilities import Instrumentation, ModelFallback
from pydantic_ai.exceptions import ModelHTTPError, ModelRateLimitError
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.usage import RequestUsage

from taskyard import Agent, Flow, TaskyardError, testing
from taskyard.integrations.pydantic_ai import TaskyardDurability
from tests.probing import all_events, codes, plan, step

ASK = plan(step("it", "ask", question="Go"))


class Shop:
    """An agent whose model makes the calls of each of `turns`, and then repeats what its tools last said."""

    def __init__(self, *turns, capabilities=(), risk="low"):
        self.turns, self.done, self.stop_at, self.reached = turns, [], None, asyncio.Event()
        self.agent = Agent("shop")
        self.clerk = pydantic_ai.Agent(
            FunctionModel(self.respond),
            name="clerk",
            deps_type=Flow,
            capabilities=[*capabilities, TaskyardDurability()],
        )

        @self.clerk.tool_plain
        async def pay(n: int) -> str:
            return await self.do(f"pay {n}")

        @self.clerk.tool_plain(metadata={"taskyard": {"idempotent": True}})
        async def look(n: int) -> str:
            return await self.do(f"look {n}")

        @self.clerk.tool(durable=False)
        async def order(run: pydantic_ai.RunContext[Flow], n: int) -> str:
            return await run.deps.call("ship", {"n": n})

        self.depot = Agent("depot")

        @self.depot.tool(scope="depot:write", risk=risk)
        async def ship(n: int) -> str:
            """Ship a parcel."""
            return await self.do(f"ship {n}")

        @self.agent.workflow(scope="shop:ask")
        async def ask(question: str, flow: Flow) -> str:
            """Ask the clerk."""
            return await self.run(question, flow)

    async def run(self, question, flow):
        limits = pydantic_ai.UsageLimits(request_limit=None)
        return (await self.clerk.run(question, deps=flow, usage_limits=limits)).output

    async def do(self, what):
        self.done.append(what)
        if what == self.stop_at:
            self.stop_at = None
            self.reached.set()
            await asyncio.Event().wait()
        return f"did {what}"

    async def respond(self, messages, _):
        turn = len(messages) // 2
        await self.do(f"model {turn}")
        if turn < len(self.turns):
            # Some servers number the calls of each reply from 0.
            parts = [ToolCallPart(name, {"n": n}, f"call_{at}") for at, (name, n) in enumerate(self.turns[turn])]
        else:
            parts = [TextPart("; ".join(sorted(str(part.content) for part in messages[-1].parts)))]
        return ModelResponse(parts, usage=RequestUsage(input_tokens=100, output_tokens=20))

    async def crashed_at(self, what):
        self.stop_at = what
        async with testing.mesh(self.agent, self.depot) as mesh:
            task_id = await mesh.client.submit(ASK)
            await self.reached.wait()
            await mesh.crash(self.agent)
            await mesh.advance(60)
            return await mesh.client.wait(task_id)

    async def asked(self, task=ASK):
        async with testing.mesh(self.agent, self.depot) as mesh:
            return await mesh.client.ask(task)


TURNS = [("pay", 1), ("pay", 2), ("order", 3), ("order", 4)], [("look", 5)], [("order", 6), ("pay", 7)]
EFFECTS = [*(f"model {turn}" for turn in range(4)), "pay 1", "pay 2", "ship 3", "ship 4", "look 5", "ship 6", "pay 7"]


@pytest.mark.parametrize("under_way", ["model 0", "model 1", "look 5", "model 2", "model 3"])
async def test_after_a_crash_only_the_call_that_was_under_way_is_made_again(under_way):
    shop = Shop(*TURNS)

    result = await shop.crashed_at(under_way)

    assert (result.status, result.results["it"].output) == ("completed", "did pay 7; did ship 6")
    assert sorted(shop.done) == sorted([*EFFECTS, under_way])
    assert result.spent.tokens == 4 * 120


async def test_a_tool_that_may_have_taken_effect_is_not_run_again_though_the_model_asks():
    shop = Shop([("pay", 1)], [("pay", 1)])

    result = await shop.crashed_at("pay 1")

    assert shop.done == ["model 0", "pay 1", "model 1", "model 2"]
    assert "may have taken effect" in result.results["it"].output
    assert list(codes(result).values()).count("outcome_unknown") == 1


async def test_a_replay_that_asks_the_model_something_else_runs_nothing():
    shop = Shop([("pay", 1)])
    run = shop.run

    async def run_by_newer_code(question, flow):
        return await run("Stop" if shop.done else question, flow)

    shop.run = run_by_newer_code

    with pytest.raises(TaskyardError, match=r"waits for code .* other arguments"):
        await shop.crashed_at("model 1")

    assert shop.done == ["model 0", "pay 1", "model 1"]


async def test_it_lets_go_of_its_worker_while_a_call_waits_for_approval():
    shop = Shop([("order", 1)], risk="high")
    async with testing.mesh(shop.agent, shop.depot) as mesh:
        task_id = await mesh.client.submit(ASK)
        await mesh.advance(60)
        (approval,) = (await mesh.client.get(task_id)).approvals
        await mesh.client.approve(task_id, approval.step)
        result = await mesh.client.wait(task_id)
        events = await all_events(mesh.client, task_id)

    assert (result.results["it"].output, shop.done) == ("did ship 1", ["model 0", "ship 1", "model 1"])
    assert "wait" in [event["data"].get("reason") for event in events if event["type"].endswith("suspend")]


async def test_the_model_is_told_of_a_call_that_the_mesh_refused():
    shop = Shop([("order", 1)])

    result = await shop.asked(ASK | {"scopes": ["shop:ask"]})

    assert "denied: " in result.results["it"].output
    assert shop.done == ["model 0", "model 1"]


async def test_tokens_count_against_the_budget_as_it_goes():
    shop = Shop(*([("look", n)] for n in range(9)))

    result = await shop.asked(ASK | {"budget": {"tokens": 300}})

    assert (result.error.code, result.spent.tokens) == ("over_budget", 360)
    assert [each for each in shop.done if each.startswith("model")] == ["model 0", "model 1", "model 2"]


async def test_a_model_s_error_keeps_its_class_in_a_replay():
    refusals = []

    def refuse(*_):
        refusals.append(429)
        raise ModelHTTPError.for_category(ModelRateLimitError, status_code=429, model_name="first", body="Slow down")

    shop = Shop([("pay", 1)])
    durability = TaskyardDurability(models={"second": FunctionModel(shop.respond)})
    fallback = ModelFallback("second", fallback_on=[ModelRateLimitError])
    shop.clerk = pydantic_ai.Agent(FunctionModel(refuse), name="clerk", capabilities=[fallback, durability])

    @shop.clerk.tool_plain
    async def pay(n: int) -> str:
        return await shop.do(f"pay {n}")

    result = await shop.crashed_at("model 1")

    assert (result.results["it"].output, len(refusals)) == ("did pay 1", 2)
    assert list(codes(result).values()).count("rate_limited") == 2


async def test_a_retry_of_the_task_starts_at_the_model_call_that_failed():
    shop = Shop([("pay", 1)])
    do = shop.do

    async def down(what):
        if what == "model 1":
            raise ModelHTTPError(401, "first", "The key sk-abc… is wrong.")
        return await do(what)

    shop.do = down
    async with testing.mesh(shop.agent) as mesh:
        failed = await mesh.client.ask(ASK)
        shop.do = do
        result = await mesh.client.ask({"retry_of": failed.task_id})

    assert ("401" in failed.error.message, "sk-abc" in failed.answer) == (True, False)
    assert (result.status, shop.done) == ("completed", ["model 0", "pay 1", "model 1"])


async def test_runs_side_by_side_keep_their_own_results():
    shop = Shop()
    run = shop.run

    async def both(_, flow):
        return " ".join([*await asyncio.gather(run("a", flow), run("b", flow)), await run("c", flow)])

    async def echo(messages, _):
        return ModelResponse([TextPart(await shop.do(messages[0].parts[0].content))])

    shop.run, shop.clerk = both, pydantic_ai.Agent(FunctionModel(echo), name="e", capabilities=[TaskyardDurability()])

    result = await shop.crashed_at("c")

    assert (result.results["it"].output, sorted(shop.done)) == ("did a did b did c", ["a", "b", "c", "c"])


async def test_a_replay_sends_no_span_again():
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    shop = Shop(
        [("pay", 1)], capabilities=[Instrumentation(settings=InstrumentationSettings(tracer_provider=provider))]
    )

    await shop.crashed_at("model 1")

    assert len([span for span in spans.get_finished_spans() if span.name.endswith(" pay")]) == 1


async def test_tools_given_to_one_run_are_refused():
    shop = Shop()
    extra = pydantic_ai.FunctionToolset([pydantic_ai.Tool(lambda: 1, name="extra")])
    shop.run = lambda question, flow: shop.clerk.run(question, deps=flow, toolsets=[extra])

    assert ("UserError" in (await shop.asked()).error.message, shop.done) == (True, [])


async def test_outside_a_workflow_it_does_nothing():
    shop = Shop([("pay", 1)])

    assert await shop.run("Go", None) == "did pay 1"


async def test_fifty_model_calls_leave_a_journal_that_grows_linearly():
    shop = Shop(*([("look", n)] for n in range(49)))
    do = shop.do

    async def at_length(what):
        return await do(what) + "." * 2000

    shop.do = at_length
    async with testing.mesh(shop.agent) as mesh:
        result = await mesh.client.ask(ASK)
        events = await all_events(mesh.client, result.task_id)

    assert (result.status, result.spent.tokens) == ("completed", 50 * 120)
    # Each turn adds 2 kB to the conversation. A journal that held the prompts would grow by 2.4 MB in all.
    starts = [
        at for at, event in enumerate(events) if event["type"].endswith("dispatch") and "model" in event["data"]["step"]
    ]
    turns = [len(json.dumps(events[begin:end])) for begin, end in itertools.pairwise(starts)]
    assert len(turns) == 49
    assert 2000 < min(turns) <= max(turns) < 1.1 * min(turns)
