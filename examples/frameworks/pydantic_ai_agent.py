"""A pydantic-ai agent on the mesh. See docs/frameworks.md."""

import os

import pydantic_ai

from taskyard import Agent, Context

pydantic_ai.BANNER_ENABLED = False  # With its banner comes a daily check for updates.
analyst = pydantic_ai.Agent(f"openai-chat:{os.environ['OPENAI_MODEL']}", deps_type=Context)
agent = Agent("pydantic-ai-agent")


@analyst.tool
async def stock_quote(run: pydantic_ai.RunContext[Context], symbol: str) -> str:
    """The latest price of a stock."""
    return (await run.deps.run({"steps": [{"capability": "stock-quote", "input": {"symbol": symbol}}]})).answer


@agent.tool(scope="analyst:ask", cost_tokens=20_000, text="never")
async def ask_pydantic_ai(question: str, ctx: Context) -> dict[str, str]:
    """Ask an analyst about stock prices."""
    result = await analyst.run(question, deps=ctx, usage_limits=pydantic_ai.UsageLimits(request_limit=10))
    ctx.charge(tokens=result.usage.total_tokens)
    return {"answer": result.output}
