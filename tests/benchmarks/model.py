"""What the mesh adds to a model's call, and model-agent's idle memory: python -m tests.benchmarks.model [CALLS]

The model is scripted, and answers at once. A call through the mesh is one more step in a chain, so it is routed,
scoped, budgeted, claimed and journaled. The same call is also made with no mesh, and as a bare HTTP request.
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil

from taskyard.testing import ScriptedModel, open_agent
from taskyard_model.agent import build
from tests.mesh import Mesh

CHAIN = 11
INPUT = {"brief": {"request": "What is 6 * 7?"}}
PROVIDERS = ("openai", "azure", "anthropic", "google", "groq", "openrouter", "ollama")


async def median_ms(call, count):
    times = []
    for _ in range(count + 1):
        start = time.perf_counter()
        await call()
        times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times[1:])


async def through_mesh(client, length):
    steps = [
        {"id": f"s{n}", "capability": "model-plan", "input": INPUT, "needs": [f"s{n - 1}"] if n else []}
        for n in range(length)
    ]
    result = await client.ask({"steps": steps})
    assert result.spent.tokens == 120 * length, result.error


async def measure(mesh, model, calls):
    async with open_agent(build()) as call, httpx.AsyncClient() as http, mesh.client() as client:
        alone = await median_ms(lambda: call("model-plan", INPUT), calls)
        bare = await median_ms(lambda: http.post(f"{model.url}/chat/completions", json=model.requests[0]), calls)
        one = await median_ms(lambda: through_mesh(client, 1), calls)
        chain = await median_ms(lambda: through_mesh(client, CHAIN), calls // CHAIN + 1)
    step = (chain - one) / (CHAIN - 1)
    print(f"A bare HTTP request: {bare:.1f} ms. model-plan with no mesh: {alone:.1f} ms. As a step: {step:.1f} ms.")
    print(f"The mesh adds {step - alone:.1f} ms (target: under 10). A whole task of one call takes {one:.1f} ms.")


def main(calls):
    with tempfile.TemporaryDirectory() as folder, ScriptedModel(otherwise={"steps": []}) as model:
        env = model.env | {"TASKYARD_MODEL": "openai:gpt-4o", "TASKYARD_MODEL_API_VERSION": "2024-10-21"}
        os.environ.update(env)
        with Mesh(Path(folder), env) as mesh:
            mesh.serve_each("planner", "router", "scoper", "auditor", "model-agent")
            asyncio.run(measure(mesh, model, calls))
            for provider in PROVIDERS:
                mesh.services["model-agent"].terminate()
                name = "openai/gpt-4o" if provider == "openrouter" else "any"
                agent = mesh.serve("model-agent", env={"TASKYARD_MODEL": f"{provider}:{name}"})
                megabytes = psutil.Process(agent.pid).memory_info().rss / 1e6
                print(f"Idle with {provider}: {megabytes:.0f} MB (target: under 200).")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 300)
