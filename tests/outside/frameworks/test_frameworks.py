"""The agents of examples/frameworks, on a real mesh with a scripted model."""

import select
import socket
import threading

import pytest

from taskyard.testing import ScriptedModel, ToolCall
from tests.mesh import ROOT, Mesh, eventually
from tests.probing import QUICK, all_events, codes, kinds, plan, step

pytestmark = [pytest.mark.outside, pytest.mark.timeout(300)]

PYTHON = ROOT / ".outside" / "frameworks" / "bin" / "python"
EXAMPLES = sorted((ROOT / "examples" / "frameworks").glob("*.py"))
QUOTE = ToolCall("stock_quote", {"symbol": "AAPL"})
as_tool = pytest.mark.parametrize("capability", ["ask-langgraph", "ask-microsoft"])
as_workflow = pytest.mark.parametrize("capability", ["ask-langgraph-workflow", "ask-pydantic-ai"])


def analyst(body):
    """Asks for a quote, and then repeats what the tool said."""
    last = body["messages"][-1]
    return last["content"] if last["role"] == "tool" and "for ever" not in str(body["messages"]) else QUOTE


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(otherwise=analyst) as running:
        yield running


@pytest.fixture(scope="module")
def frameworks(tmp_path_factory, model):
    assert PYTHON.exists(), "Run `make test-outside`, which installs the frameworks."
    folder = tmp_path_factory.mktemp("frameworks")
    with Mesh(folder, QUICK) as mesh, socket.create_server(("127.0.0.1", 0)) as proxy:
        env = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{proxy.getsockname()[1]}")
        env |= {"NO_PROXY": "127.0.0.1", "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "key", "OPENAI_MODEL": "any"}
        command = [PYTHON, "-m", "taskyard_cli", "serve", *EXAMPLES]

        def start():
            mesh.examples = mesh._start("examples", command, env, lambda log: log.count("serving ") >= len(EXAMPLES))
            return mesh.examples

        mesh.start_examples, examples = start, start()
        mesh.serve("planner", "router", "scoper", "finance-agent")
        examples.wait_ready()
        yield mesh
        assert not select.select([proxy], [], [], 0)[0], "A framework tried to reach another host."


@pytest.fixture
async def client(frameworks, model):
    model.requests.clear()
    async with frameworks.client() as connected:
        yield connected


async def sub_tasks(client, result):
    events = await all_events(client, result.task_id)
    ids = dict.fromkeys(event["data"]["subtask"] for event in events if event["data"].get("subtask"))
    return [await client.get(task_id) for task_id in ids]


@pytest.mark.parametrize("framework", ["langgraph", "microsoft", "pydantic_ai"])
def test_a_framework_joins_in_under_30_lines(framework):
    assert len((ROOT / "examples" / "frameworks" / f"{framework}_agent.py").read_text().splitlines()) < 30


@as_tool
async def test_a_tool_call_is_a_journaled_sub_task_in_the_same_trace_and_tokens_are_charged(client, model, capability):
    result = await client.ask(plan(step("ask", capability, question="How is Apple doing?")))

    assert result.status == "completed", result.answer
    (child,) = await sub_tasks(client, result)
    (quote,) = child.results.values()
    assert (quote.output["symbol"], child.trace_id) == ("AAPL", result.trace_id)
    assert {"grant", "dispatch", "observe", "finish"} <= set(kinds(await all_events(client, child.task_id)))
    assert result.results["ask"].output == {"answer": child.answer}
    (offered,) = model.requests[0]["tools"]
    assert (offered["function"]["name"], *offered["function"]["parameters"]["properties"]) == ("stock_quote", "symbol")
    assert (len(model.requests), result.spent.tokens) == (2, 240)


@as_tool
async def test_a_tool_outside_the_caller_s_scopes_is_denied_and_the_model_is_told(client, capability):
    result = await client.ask(plan(step("ask", capability, question="How is Apple doing?"), scopes=["analyst:ask"]))

    (child,) = await sub_tasks(client, result)
    happened = kinds(await all_events(client, child.task_id))
    assert (child.error.code, "deny" in happened, "dispatch" in happened) == ("denied", True, False)
    assert "finance:read" in result.results["ask"].output["answer"]


@as_tool
async def test_a_model_that_repeats_a_call_is_stopped(client, model, capability):
    result = await client.ask(plan(step("ask", capability, question="Quote for ever"), budget={"steps": 3}))

    outcomes = [child.error and child.error.code for child in await sub_tasks(client, result)]
    assert (outcomes[:2], set(outcomes[2:]), len(model.requests)) == ([None, None], {"over_budget"}, 10)
    assert "limit" in result.answer


@as_workflow
async def test_killed_in_the_middle_it_goes_on_and_repeats_no_finished_call(frameworks, client, model, capability):
    killed = threading.Event()
    model.add(QUOTE, QUOTE, lambda _: str(killed.wait(60)))
    task_id = await client.submit(plan(step("ask", capability, question="How is Apple doing?")))
    await eventually(lambda: len(model.requests) == 3)

    frameworks.examples.kill()
    killed.set()
    frameworks.start_examples().wait_ready()
    result = await client.wait(task_id)

    assert (result.status, "AAPL" in result.results["ask"].output["answer"]) == ("completed", True)
    assert [len(request["messages"]) for request in model.requests] == [1, 3, 5, 5]
    assert model.requests[2] == model.requests[3]
    sent = [event["data"]["tool"] for event in await all_events(client, task_id) if event["type"].endswith("dispatch")]
    assert (sum("quote" in tool for tool in sent), result.spent.tokens) == (2, 360)


@as_workflow
async def test_a_workflow_s_model_is_told_of_a_denied_call(client, capability):
    result = await client.ask(plan(step("ask", capability, question="How is Apple doing?"), scopes=["analyst:ask"]))

    assert "denied" in codes(result).values()
    assert "finance:read" in result.results["ask"].output["answer"]


@as_workflow
async def test_a_workflow_s_tokens_count_as_it_goes(client, model, capability):
    result = await client.ask(plan(step("ask", capability, question="Quote for ever"), budget={"tokens": 300}))

    assert (result.error.code, result.spent.tokens, len(model.requests)) == ("over_budget", 360, 3)


@as_workflow
async def test_a_workflow_s_model_that_repeats_a_call_is_stopped(client, model, capability):
    result = await client.ask(plan(step("ask", capability, question="Quote for ever")))

    assert (len(model.requests), "limit" in result.error.message) == (10, True)
