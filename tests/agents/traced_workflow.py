"""A workflow for the tests of traces. With CHANGED set, its code no longer matches its histories."""

import os

from opentelemetry import baggage, trace

from taskyard import Agent, Flow, ToolError

agent = Agent("orders")


def look_up():
    trace.get_tracer("a library").start_span("query").end()
    return baggage.get_baggage("tenant")


def break_down():
    raise RuntimeError("the pipe burst")


@agent.workflow(scope="orders:write", text="never")
async def ship(flow: Flow):
    """Ship an order."""
    await flow.call("read", {"value": os.environ.get("CHANGED", "")}, key="o-17")
    await flow.progress("Private words", 0.5)
    await flow.wait("shipped")
    try:
        await flow.step("break", break_down)
    except ToolError:
        return {"tenant": await flow.step("look", look_up)}
