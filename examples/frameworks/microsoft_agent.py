"""A Microsoft Agent Framework agent on the mesh. See docs/frameworks.md."""

import agent_framework
from agent_framework.openai import OpenAIChatCompletionClient

from taskyard import Agent, Context

analyst = agent_framework.Agent(OpenAIChatCompletionClient(function_invocation_configuration={"max_iterations": 9}))
agent = Agent("microsoft-agent")


@agent.tool(scope="analyst:ask", cost_tokens=20_000, text="never")
async def ask_microsoft(question: str, ctx: Context) -> dict[str, str]:
    """Ask an analyst about stock prices."""

    async def stock_quote(symbol: str) -> str:
        """The latest price of a stock."""
        return (await ctx.run({"steps": [{"capability": "stock-quote", "input": {"symbol": symbol}}]})).answer

    response = await analyst.run(question, tools=[stock_quote])
    ctx.charge(tokens=(response.usage_details or {}).get("total_token_count") or 0)
    return {"answer": response.text}
