"""The FastAPI application: every protocol's routes, behind the middleware."""

from importlib import metadata

from fastapi import FastAPI
from starlette.types import ASGIApp

from taskyard_gateway.auth import resource_metadata
from taskyard_gateway.auth.login import Login
from taskyard_gateway.console import asking, lookups, sign_in
from taskyard_gateway.console import routes as console
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http.problems import add_error_handlers
from taskyard_gateway.middleware.admission import AdmissionMiddleware
from taskyard_gateway.middleware.proxies import ProxiesMiddleware
from taskyard_gateway.middleware.telemetry import Tally, TelemetryMiddleware
from taskyard_gateway.protocols.a2a import routes as a2a
from taskyard_gateway.protocols.agui import routes as agui
from taskyard_gateway.protocols.foundry import routes as foundry
from taskyard_gateway.protocols.mcp import routes as mcp
from taskyard_gateway.protocols.orka import routes as orka
from taskyard_gateway.protocols.rest import routes as rest


async def build(gateway: Gateway, login: Login, count: Tally) -> ASGIApp:
    app = FastAPI(
        title="Taskyard",
        version=metadata.version("taskyard"),
        docs_url=None,  # These two pages load scripts from outside.
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},  # We have our own.
    )
    add_error_handlers(app)
    sign_in.install(app, gateway, login)  # Before the console's files, which take the rest of /console/.
    for routes in (rest, a2a, agui, mcp, foundry, orka, asking, console, lookups):
        await routes.install(app, gateway)
    if login.issuer:
        resource_metadata.install(app, gateway.settings, login.issuer)
    admitted = TelemetryMiddleware(AdmissionMiddleware(app, gateway.settings, login), count)
    return ProxiesMiddleware(admitted, gateway.settings.trusted_proxies)
