"""Entries for the mock server, and a server and an agent built with the protocols' own SDKs."""

import asyncio
import contextlib
import re
import socket
import sys
import threading
from pathlib import Path

import uvicorn

from tests.mesh import eventually_sync

MOCK = [sys.executable, "-S", str(Path(__file__).with_name("servers.py"))]


def stdio(env=None, **ours):
    return {"command": MOCK[0], "args": MOCK[1:], "env": env or {}, "taskyard": ours}


@contextlib.contextmanager
def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        eventually_sync(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(10)


def garbling(app, changes):
    """The app, with its replies changed by patterns. No SDK would itself send what these give."""

    async def changed(scope, receive, send):
        async def sending(message):
            if message["type"] == "http.response.start":
                message["headers"] = [each for each in message["headers"] if each[0] != b"content-length"]
            elif message["type"] == "http.response.body":
                for pattern, new in changes.items():
                    message["body"] = re.sub(pattern, new, message.get("body", b""))
            await send(message)

        await app(scope, receive, sending)

    return changed


def modern_server(seen):
    from mcp.server.mcpserver import Context, MCPServer

    server = MCPServer("modern", log_level="WARNING")

    @server.tool()
    async def grow(ctx: Context) -> dict[str, str]:
        server.add_tool(lambda: "new", name="grown")
        await ctx.notify_tools_changed()
        return {"revision": ctx.protocol_version, "traceparent": ctx.request_context.meta.get("traceparent", "")}

    @server.tool()
    async def hang() -> None:
        seen.append("started")
        try:
            await asyncio.Event().wait()
        finally:
            seen.append("stopped")

    return server.streamable_http_app()


def travel_agent(seen, version="1.0", binding="JSONRPC"):
    """It ends in the state that the request's text names. Its card gives an address that nobody should follow."""
    from a2a import helpers, types
    from a2a.server.agent_execution import AgentExecutor
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
    from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
    from starlette.applications import Starlette

    class Executor(AgentExecutor):
        async def execute(self, context, event_queue):
            text = context.get_user_input()
            seen.append((text, context.call_context.state["headers"]))
            if text == "chat":
                return await event_queue.enqueue_event(helpers.new_text_message("Hello there"))
            if not context.current_task:
                await event_queue.enqueue_event(helpers.new_task_from_user_message(context.message))
            task = TaskUpdater(event_queue, context.task_id, context.context_id)
            await task.start_work()
            if text == "hang":
                await asyncio.Event().wait()
            if end := {"fail": task.failed, "reject": task.reject, "ask": task.requires_input}.get(text):
                return await end(task.new_agent_message([helpers.new_text_part("Which city?")]))
            if text == "stream":
                for name, tokens in {
                    "a": ["The total is $", "12", "50 for Ams", "ter", "dam."],
                    "b": ["By", "e"],
                }.items():
                    for number, token in enumerate(tokens):
                        await task.add_artifact([helpers.new_text_part(token)], name, append=number > 0)
                await task.add_artifact([helpers.new_data_part(dict(context.message.metadata))])
                return await task.complete()
            await task.add_artifact([helpers.new_text_part(f"Booked {text}"), helpers.new_data_part({"seats": 2})])
            remark = task.new_agent_message([helpers.new_text_part("Only 2 of 5 seats")]) if text == "five" else None
            return await task.complete(remark)

        async def cancel(self, context, event_queue):
            seen.append(("cancelled", {}))
            await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    card = types.AgentCard(
        name="Travel",
        description="Books trips",
        version="1",
        supported_interfaces=[
            types.AgentInterface(url="http://127.0.0.1:0/rpc", protocol_binding=binding, protocol_version=version)
        ],
        capabilities=types.AgentCapabilities(),
        skills=[types.AgentSkill(id="book_trip", name="Book", description="Book a trip", examples=["Book Oslo"])],
    )
    handler = DefaultRequestHandler(Executor(), InMemoryTaskStore(), card)
    routes = create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=True)
    if binding != "JSONRPC":
        routes = create_rest_routes(handler, path_prefix="/rpc")
    path = "/.well-known/agent-card.json" if version == "1.0" else "/.well-known/agent.json"
    return Starlette(routes=[*create_agent_card_routes(card, card_url=path), *routes])
