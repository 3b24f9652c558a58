"""A LangGraph graph on the mesh, which goes on after a crash. See docs/frameworks.md."""

import os

from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime, tools_condition

from taskyard import Agent, Flow, ToolError

agent = Agent("langgraph-workflow")


async def stock_quote(symbol: str, runtime: ToolRuntime[Flow]) -> object:
    """The latest price of a stock."""
    key = f"{len(runtime.state['messages'])}-{runtime.tool_call_id}"  # The calls of one turn run side by side.
    return await runtime.context.call("stock-quote", {"symbol": symbol}, key=key)


model = ChatOpenAI(model=os.environ["OPENAI_MODEL"]).bind_tools([stock_quote])


@agent.workflow(scope="analyst:ask", text="never")
async def ask_langgraph_workflow(question: str, flow: Flow) -> dict[str, str]:
    """Ask an analyst about stock prices."""

    async def think(state: MessagesState) -> MessagesState:
        async def ask_model() -> AIMessage:
            reply = await model.ainvoke(state["messages"])
            flow.charge(tokens=reply.usage_metadata["total_tokens"] if reply.usage_metadata else 0)
            return reply

        return {"messages": [await flow.step("think", ask_model, idempotent=True)]}

    graph = StateGraph(MessagesState).add_node(think).add_node(ToolNode([stock_quote], handle_tool_errors=ToolError))
    graph.set_entry_point("think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    state = await graph.compile().ainvoke({"messages": [question]}, {"recursion_limit": 20}, context=flow)
    return {"answer": state["messages"][-1].text}
