"""The protocol, against a real llama-server. The model is tiny, so nothing here depends on what it says."""

import contextlib
import json
import os
import re
import subprocess

import httpx
import pytest

from taskyard_model.replies import AnswerText
from tests.collector import Collector
from tests.mesh import ROOT, Mesh, eventually, eventually_sync
from tests.ports import free_port

pytestmark = [pytest.mark.model, pytest.mark.timeout(400)]

FOLDER = ROOT / ".outside" / "model"
ONE_THREAD = {"PATH": os.defpath, "MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
KEY = "a-key-for-llama"
MOST_TOKENS = 48
CALCULATOR = {"capability": "calculator", "input_schema": {"properties": {"expression": {"type": "string"}}}}
RESULT = {"id": "a", "capability": "calculator", "input": '{"expression":"6*7"}', "output": '{"result":42}'}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    assert (FOLDER / "model.gguf").exists(), "Run `make test-model`, which fetches the model."
    port, log = free_port(), tmp_path_factory.mktemp("llama") / "log"
    options = f"--host 127.0.0.1 --port {port} --api-key {KEY} --jinja --metrics --temp 0"
    # conda-forge's build has no AVX, so its flash attention is slow.
    options += " -c 4096 -np 1 -t 1 -fa off"
    command = [FOLDER / "llama/bin/llama-server", "--model", FOLDER / "model.gguf", *options.split()]
    with log.open("wb") as out, subprocess.Popen(command, stdout=out, stderr=out, env=ONE_THREAD) as server:

        def healthy():
            assert server.poll() is None, log.read_text()
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"http://127.0.0.1:{port}/health").is_success

        try:
            eventually_sync(healthy, 60)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="module")
def mesh(tmp_path_factory, llama, collector):
    env = {
        "TASKYARD_MODEL": "openai:smollm2",
        "TASKYARD_MODEL_BASE_URL": f"{llama}/v1",
        "TASKYARD_MODEL_API_KEY": KEY,
        "TASKYARD_MODEL_MAX_TOKENS": str(MOST_TOKENS),
        "TASKYARD_MAX_MODEL_ROUNDS": "1",
        "TASKYARD_MODEL_WAIT_SECONDS": "300",
        "TASKYARD_TRACE_CONTENT": "1",
        "TASKYARD_EMBEDDINGS": "off",
    }
    with Mesh(tmp_path_factory.mktemp("mesh"), env | collector.env["http/protobuf"]) as running:
        running.serve("planner", "router", "scoper", "auditor", "utility-agent")
        running.serve("model-agent")
        yield running


def written_by(llama):
    lines = httpx.get(f"{llama}/metrics", headers={"Authorization": f"Bearer {KEY}"}).text.splitlines()
    return next(int(float(line.split()[1])) for line in lines if line.startswith("llamacpp:tokens_predicted_total"))


async def chats(collector, result):
    def found():
        return [span for span in collector.trace(result.trace_id) if span.name == "chat smollm2"]

    def counted(span):
        return span.attributes["gen_ai.usage.input_tokens"] + span.attributes["gen_ai.usage.output_tokens"]

    await eventually(lambda: sum(map(counted, found())) == result.spent.tokens > 0)
    return found()


def said(span):
    return json.loads(span.attributes["gen_ai.output.messages"])[0]["parts"][0]["content"].strip()


def call(role, **brief):
    return {"steps": [{"id": "it", "capability": f"model-{role}", "input": {"brief": brief}}]}


async def test_the_server_holds_the_model_to_the_schema_of_a_plan(mesh, collector):
    async with mesh.client() as client:
        result = await client.ask(call("plan", request="What is 6 * 7?", tools=[CALCULATOR]))

    (span,) = await chats(collector, result)
    assert re.match(r'(```json\s*)?\{\s*"steps"\s*:\s*\[', said(span))
    invalid = result.results["it"].output.get("invalid")
    if span.attributes["gen_ai.usage.output_tokens"] < MOST_TOKENS:
        assert invalid is None
    else:
        assert "was cut" in invalid


async def test_the_server_holds_the_model_to_the_schema_of_a_review(mesh, collector):
    async with mesh.client() as client:
        result = await client.ask(call("review", request="What is 6 * 7?", observations=[RESULT]))

    (span,) = await chats(collector, result)
    assert re.match(r'(```json\s*)?\{\s*"reason"\s*:', said(span))
    if span.attributes["gen_ai.usage.output_tokens"] < MOST_TOKENS:
        assert result.results["it"].output["verdict"] in ("accept", "retry", "escalate")
    else:
        assert "was cut" in result.results["it"].error.message


async def test_a_streamed_answer_is_charged_what_the_server_counted(mesh, llama, collector):
    before = written_by(llama)
    async with mesh.client() as client:
        result = await client.ask(call("answer", request="What is 6 * 7?", observations=[RESULT]))

    (span,) = await chats(collector, result)
    assert result.results["it"].output["text"].startswith(AnswerText().add(said(span)))
    assert span.attributes["gen_ai.usage.output_tokens"] == written_by(llama) - before
    assert result.spent.usd == 0


async def test_a_task_ends_whatever_the_model_plans(mesh, collector):
    async with mesh.client() as client:
        result = await client.ask({"text": "What is 6 * 7?", "planner": "model"})

    assert result.answer
    assert [span.error for span in await chats(collector, result) if span.error] == []


async def test_with_a_wrong_key_rules_make_the_plan(mesh):
    mesh.services["model-agent"].terminate()
    mesh.serve("model-agent", env={"TASKYARD_MODEL_API_KEY": "not-the-right-key"})
    async with mesh.client() as client:
        result = await client.ask({"text": "What is 6 * 7?", "planner": "model"})

    assert result.results["calculator"].output["result"] == 42
    assert "rules made the plan" in result.warnings[0]
    assert "HTTP 401" in result.warnings[0]
    assert result.spent.tokens == 0
