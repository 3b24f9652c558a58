"""The routes by which the console signs in, and learns who it is."""

import asyncio
from typing import Annotated

from fastapi import FastAPI, Request, Response
from msgspec import Meta, Struct

from taskyard.contract.errors import TaskyardError
from taskyard_gateway.auth.code_flow import CodeFlow
from taskyard_gateway.auth.login import Login
from taskyard_gateway.auth.resource_metadata import base_url
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http.bodies import json_of, json_response
from taskyard_gateway.http.rate_limit import RateLimiter
from taskyard_gateway.settings import host_name

_ROLE_SECONDS = 5
_GRANTS_A_SECOND = 5
"""From one address. Each is a request to the issuer, and needs no login."""
_Text = Annotated[str, Meta(min_length=1, max_length=16_384)]


class _Code(Struct, tag="code"):
    code: _Text
    verifier: _Text
    nonce: _Text


class _Renewal(Struct, tag="renewal"):
    refresh_token: _Text


class _Asked(Struct):
    grant: _Code | _Renewal


def install(app: FastAPI, gateway: Gateway, login: Login) -> None:
    settings, grants = gateway.settings, RateLimiter(_GRANTS_A_SECOND)

    def flow() -> CodeFlow:
        if login.code_flow is None:
            raise TaskyardError("not_found", "Signing in at an issuer needs TASKYARD_OIDC_CONSOLE_CLIENT_ID.")
        return login.code_flow

    def home(request: Request) -> str:
        return f"{base_url(settings, request.headers.get('host', ''))}/"

    @app.get("/console/sign-in", include_in_schema=False)
    async def ways_in() -> Response:
        return json_response({"provider": login.code_flow and host_name(str(settings.oidc_issuer))})

    @app.get("/console/sign-in/begin", include_in_schema=False)
    async def begin(request: Request) -> Response:
        return json_response(await flow().begin(home(request)))

    @app.post("/console/sign-in/token", include_in_schema=False)
    async def token(request: Request) -> Response:
        grant, address = (await json_of(request, _Asked)).grant, request.client.host[:64] if request.client else ""
        if grants.take(address):
            raise TaskyardError("rate_limited", "Too many sign-ins have come from this address. Try again shortly.")
        if isinstance(grant, _Renewal):
            return json_response(await flow().renew(grant.refresh_token, home(request), address))
        return json_response(await flow().finish(grant.code, grant.verifier, grant.nonce, home(request), address))

    @app.get("/console-api/me", include_in_schema=False)
    async def me(request: Request) -> Response:
        """As `GET /me`, but it answers while the mesh cannot tell the role, so that the console can show why."""
        operator, problem = None, None
        try:
            async with asyncio.timeout(_ROLE_SECONDS), gateway.client(request.state.caller) as client:
                operator = await client.is_operator()
        except TimeoutError:
            problem = "No planner or no scoper answered."
        except TaskyardError as error:
            problem = error.message
        return json_response({"caller": request.state.caller, "operator": operator, "problem": problem})
