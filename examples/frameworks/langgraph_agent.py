"""A LangGraph graph on the mesh. See docs/frameworks.md."""

import os

from langchain_openai import ChatOpenAI
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from taskyard import Agent, Context

model = ChatOpenAI(model=os.environ["OPENAI_MODEL"])
agent = Agent("langgraph-agent")


@agent.tool(scope="analyst:ask", cost_tokens=20_000, text="never")
async def ask_langgraph(question: str, ctx: Context) -> dict[str, str]:
    """Ask an analyst about stock prices."""

    async def stock_quote(symbol: str) -> str:
        """The latest price of a stock."""
        return (await ctx.run({"steps": [{"capability": "stock-quote", "input": {"symbol": symbol}}]})).answer

    think = (lambda state: state["messages"]) | model.bind_tools([stock_quote]) | (lambda reply: {"messages": [reply]})
    graph = StateGraph(MessagesState).add_node("think", think).add_node("tools", ToolNode([stock_quote]))
    graph.set_entry_point("think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    said = (await graph.compile().ainvoke({"messages": [question]}, {"recursion_limit": 20}))["messages"]
    ctx.charge(tokens=sum(m.usage_metadata["total_tokens"] for m in said if m.type == "ai" and m.usage_metadata))
    return {"answer": said[-1].text}
