"""The pydantic-ai example, on a real mesh, with its process killed in the middle of a run."""

import threading

from taskyard.testing import ScriptedModel, ToolCall
from tests.mesh import ROOT, Mesh, eventually
from tests.probing import QUICK, all_events, plan, step

EXAMPLE = ROOT / "examples" / "frameworks" / "pydantic_ai_agent.py"


async def test_after_kill_9_it_goes_on_and_repeats_no_finished_model_call_and_no_tool(tmp_path):
    killed = threading.Event()
    quotes = [ToolCall("stock_quote", {"symbol": symbol}) for symbol in ("AAPL", "MSFT")]
    with ScriptedModel(*quotes, lambda _: str(killed.wait(60)), "Both rose.") as model, Mesh(tmp_path, QUICK) as mesh:
        env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "key", "OPENAI_MODEL": "gpt-4o"}
        first = mesh.serve(EXAMPLE, env=env, wait=False)
        mesh.serve("planner", "router", "scoper", "finance-agent")
        first.wait_ready()
        async with mesh.client() as client:
            task_id = await client.submit(plan(step("ask", "ask-pydantic-ai", question="Apple and Microsoft?")))
            await eventually(lambda: len(model.requests) == 3)
            so_far = (await client.get(task_id)).spent

            first.kill()
            killed.set()
            mesh.serve(EXAMPLE, env=env)
            result = await client.wait(task_id)
            events = await all_events(client, task_id)

    assert (result.status, result.results["ask"].output) == ("completed", {"answer": "Both rose."})
    # Only the call that was under way is made again, and with the same conversation.
    assert [len(request["messages"]) for request in model.requests] == [1, 3, 5, 5]
    assert model.requests[2] == model.requests[3]
    sent = [event["data"] for event in events if event["type"].endswith("dispatch")]
    assert [each["input"]["symbol"] for each in sent if each["agent"] == "finance-agent"] == ["AAPL", "MSFT"]
    assert (so_far.tokens, result.spent.tokens, round(result.spent.usd, 5)) == (240, 360, 0.00135)
