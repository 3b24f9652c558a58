"""Two agents, each of which hands its work to the other."""

from taskyard import Agent, Context, ToolError


def player(name, other):
    agent = Agent(name, concurrency=1)

    @agent.tool(name=name, scope="rally:play", cost_usd=0.25, text="never")
    async def hit(ctx: Context):
        result = await ctx.run({"steps": [{"capability": other}]})
        raise ToolError(result.error.code, result.error.message)

    return agent


ping, pong = player("ping", "pong"), player("pong", "ping")
