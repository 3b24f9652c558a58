"""The FastAPI application: every adapter, behind one door."""

from importlib import metadata

from fastapi import FastAPI
from starlette.types import ASGIApp

from taskyard_gateway import a2a, agui, console, foundry, mcp, orka, rest
from taskyard_gateway.door import Door
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.login import Login
from taskyard_gateway.problems import answer_with_problems
from taskyard_gateway.telemetry import Telemetry


async def build(gateway: Gateway, login: Login) -> ASGIApp:
    app = FastAPI(
        title="Taskyard",
        version=metadata.version("taskyard"),
        docs_url=None,  # These two pages load scripts from outside.
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},  # We have our own.
    )
    answer_with_problems(app)
    for adapter in (rest, a2a, agui, mcp, foundry, orka, console):
        await adapter.install(app, gateway)
    return Telemetry(Door(app, gateway.settings, login))
