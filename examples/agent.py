"""An agent with one tool. Run it with `taskyard serve examples/agent.py`."""

from taskyard import Agent

agent = Agent("text-agent")


@agent.tool(scope="text:read", risk="low", idempotent=True, examples=["Count the words in 'to be or not to be'"])
async def count_words(text: str) -> dict[str, int]:
    """Count the words in a text."""
    return {"words": len(text.split())}
