"""MCP over HTTP, at `POST /mcp`."""

from fastapi import FastAPI
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from taskyard_gateway.gateway import Gateway
from taskyard_gateway.protocols.mcp.server import build_server


class _Route(Route):
    """A route that names itself for spans and metrics, as FastAPI's do. A mount would redirect `/mcp`."""

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["route"] = self
        await super().handle(scope, receive, send)


async def install(app: FastAPI, gateway: Gateway) -> None:
    # The gateway's middleware has checked the caller, Host and Origin, so the SDK's own checks stay off.
    server = build_server(lambda context: gateway.client(context.request.state.caller))
    manager = StreamableHTTPSessionManager(server, stateless=True)
    await gateway.exit_stack.enter_async_context(manager.run())
    app.router.routes.append(_Route("/mcp", StreamableHTTPASGIApp(manager), methods=["POST"]))
