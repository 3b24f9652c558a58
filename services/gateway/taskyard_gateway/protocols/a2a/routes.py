"""A2A 1.0 and 0.3 at `POST /`, the agent card, and the REST paths of legacy clients."""

import os

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from taskyard_gateway.gateway import Gateway

# The SDK reads this when it is imported. The gateway records its own spans.
os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")


async def install(app: FastAPI, gateway: Gateway) -> None:
    from a2a.server.request_handlers.response_helpers import agent_card_to_dict
    from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher

    from taskyard_gateway.protocols.a2a import legacy
    from taskyard_gateway.protocols.a2a.card import card
    from taskyard_gateway.protocols.a2a.handler import ContextWithRequest, Handler

    handler = Handler(gateway)
    dispatcher = JsonRpcDispatcher(handler, ContextWithRequest(), enable_v0_3_compat=True)
    app.post("/", include_in_schema=False)(dispatcher.handle_requests)
    app.include_router(legacy.routes(handler))

    @app.get("/.well-known/agent-card.json", include_in_schema=False)
    @app.get("/.well-known/agent.json", include_in_schema=False)
    async def agent_card(request: Request) -> JSONResponse:
        async with gateway.client(gateway.settings.caller) as client:
            tools = await client.tools()
        shown = card(gateway.settings, app.version, tools, login=request.state.login_needed)
        return JSONResponse(agent_card_to_dict(shown))
