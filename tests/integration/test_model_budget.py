"""No call to a model passes the budget, with a provider that counts the prompt and writes all that it may."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.mesh import Mesh
from tests.probing import all_events, plan, step

SUM = {"text": "What is 6 * 7?", "planner": "model"}
PLAN = {"steps": [step("a", "calculator", expression="6*7")], "last": True}
LONGEST = 1000


class Wordy(BaseHTTPRequestHandler):
    """A reply that is given fewer than `server.needs` tokens is cut."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        sent = len(json.dumps([body["messages"], body.get("response_format")])) // 4
        written = body.get("max_completion_tokens") or body["max_tokens"]
        self.server.calls.append((sent, written))
        role = body.get("response_format", {}).get("json_schema", {}).get("name")
        text = json.dumps({"plan": self.server.plan, "review": {"verdict": "accept"}}[role]) if role else "It is 42."
        words = {"role": "assistant", "content": text}
        end = "length" if written < self.server.needs else self.server.ends.get(role, "stop")
        reply = json.dumps(
            {
                "id": "c",
                "created": 1,
                "model": body["model"],
                "object": "chat.completion" if role else "chat.completion.chunk",
                "choices": [{"index": 0, "message" if role else "delta": words, "finish_reason": end}],
                "usage": {"prompt_tokens": sent, "completion_tokens": written, "total_tokens": sent + written},
            }
        )
        self.send_response(200)
        self.send_header("Content-Type", "application/json" if role else "text/event-stream")
        self.end_headers()
        self.wfile.write((reply if role else f"data: {reply}\n\ndata: [DONE]\n\n").encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Wordy) as running:
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture(scope="module")
def mesh(tmp_path_factory, server):
    env = {
        "TASKYARD_MODEL": "openai:gpt-4o",
        "TASKYARD_MODEL_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1",
        "TASKYARD_MODEL_MAX_TOKENS": str(LONGEST),
        "TASKYARD_EMBEDDINGS": "off",
    }
    with Mesh(tmp_path_factory.mktemp("model-budget"), env) as running:
        running.serve("planner", "router", "scoper", "utility-agent", wait=False)
        running.serve("model-agent")
        running.services["utility-agent"].wait_ready()
        yield running


@pytest.fixture
async def client(mesh, server):
    server.calls, server.plan, server.needs, server.ends = [], PLAN, 0, {}
    async with mesh.client() as connected:
        yield connected


def billed(server, usd_in=2.5, usd_out=10):
    usd = sum(sent * usd_in + written * usd_out for sent, written in server.calls) / 1e6
    return {"usd": usd, "tokens": sum(map(sum, server.calls))}


@pytest.mark.parametrize("proposal", [PLAN, {"steps": [{"capability": "nonsense"}]}], ids=["valid", "sent back"])
@pytest.mark.parametrize("budget", [{"usd": 0.01}, {"usd": 0.022}, {"usd": 0.033}, {"tokens": 2800}, {"tokens": 5200}])
async def test_the_calls_of_a_task_keep_within_its_budget(client, server, budget, proposal):
    server.plan = proposal

    result = await client.ask(SUM | {"budget": budget})

    ((name, most),) = budget.items()
    assert 0 < billed(server)[name] == pytest.approx(getattr(result.spent, name))
    assert billed(server)[name] <= most
    assert "42" in result.answer


async def test_a_reply_is_capped_only_when_the_budget_is_short(client, server):
    ample = await client.ask(SUM)
    await client.ask(SUM | {"budget": {"usd": 0.01}})

    assert [written for _, written in server.calls[:3]] == [LONGEST] * 3
    assert 64 <= server.calls[3][1] < LONGEST
    dispatches = [each["data"] for each in await all_events(client, ample.task_id) if each["type"].endswith("dispatch")]
    reserved = [each["reserved"]["tokens"] for each in dispatches if each["tool"].startswith("model-")]
    assert all(sum(call) <= tokens < 2 * sum(call) for call, tokens in zip(server.calls, reserved, strict=False))


async def test_a_prompt_that_the_budget_cannot_pay_for_is_not_sent(client, server):
    result = await client.ask(SUM | {"budget": {"usd": 0.001}})

    assert (server.calls, result.spent.usd, result.status) == ([], 0, "completed")
    assert "budget.usd" in result.warnings[0]


async def test_a_plan_that_the_budget_cut_is_not_asked_for_again(client, server):
    server.needs = LONGEST

    result = await client.ask(SUM | {"budget": {"usd": 0.01}})

    assert len(server.calls) == 1
    assert "all that the budget had left" in result.warnings[0]


async def test_a_plan_that_was_filtered_is_not_asked_for_again(client, server):
    server.ends = {"plan": "content_filter"}

    result = await client.ask(SUM)

    assert (len(server.calls), result.spent.tokens) == (1, billed(server)["tokens"])
    assert "content filter" in result.warnings[0]


async def test_an_answer_that_broke_off_is_left_out_with_a_warning(client, server):
    server.ends = {None: None}

    result = await client.ask(SUM)

    assert (result.status, "It is" in result.answer) == ("completed", False)
    assert result.warnings == [
        "The model did not write the answer. The model openai:gpt-4o broke off before the end of its reply."
    ]


async def test_parallel_sub_tasks_share_the_budget_for_their_calls(client, server):
    await client.ask(plan(*({"id": f"s{n}", "task": SUM} for n in range(6)), parallel=True, budget={"usd": 0.04}))

    assert 0 < billed(server)["usd"] <= 0.04


@pytest.mark.parametrize(
    ("env", "rate"),
    [
        ({"TASKYARD_MODEL": "ollama:unlisted:cloud"}, (150, 600)),
        ({"TASKYARD_MODEL": "ollama:unlisted:cloud", "TASKYARD_MODEL_PRICES": "unlisted:cloud=1/2"}, (1, 2)),
        ({"TASKYARD_MODEL": "ollama:unlisted"}, (0, 0)),
    ],
    ids=["hosted", "priced by the setting", "on this machine"],
)
async def test_a_model_that_the_table_lacks_is_free_only_on_this_machine(mesh, client, server, env, rate):
    mesh.services["model-agent"].terminate()
    mesh.serve("model-agent", env=env)

    await client.ask(SUM | {"budget": {"usd": 0}})
    for_nothing, server.calls = server.calls, []
    result = await client.ask(SUM)

    assert (len(for_nothing), len(server.calls)) == (0 if any(rate) else 3, 3)
    assert result.spent.usd == pytest.approx(billed(server, *rate)["usd"])
