"""A pydantic-ai agent on the mesh, which goes on after a crash. See docs/frameworks.md."""

import os

import pydantic_ai

from taskyard import Agent, Flow
from taskyard.integrations.pydantic_ai import TaskyardDurability

pydantic_ai.BANNER_ENABLED = False  # With its banner comes a daily check for updates.
model = f"openai-chat:{os.environ['OPENAI_MODEL']}"
analyst = pydantic_ai.Agent(model, name="analyst", deps_type=Flow, capabilities=[TaskyardDurability()])
agent = Agent("pydantic-ai-agent")


@analyst.tool(durable=False)  # It is no step itself, since its call is one.
async def stock_quote(run: pydantic_ai.RunContext[Flow], symbol: str) -> object:
    """The latest price of a stock."""
    return await run.deps.call("stock-quote", {"symbol": symbol})


@agent.workflow(scope="analyst:ask", text="never")
async def ask_pydantic_ai(question: str, flow: Flow) -> dict[str, str]:
    """Ask an analyst about stock prices."""
    result = await analyst.run(question, deps=flow, usage_limits=pydantic_ai.UsageLimits(request_limit=10))
    return {"answer": result.output}
