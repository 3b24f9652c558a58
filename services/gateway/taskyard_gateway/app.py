"""The FastAPI application: every adapter, behind one door."""

from importlib import import_module, metadata

from fastapi import FastAPI
from starlette.types import ASGIApp

from taskyard_gateway.door import Door
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.login import Login
from taskyard_gateway.problems import answer_with_problems
from taskyard_gateway.telemetry import Telemetry

_ADAPTERS = ("rest", "a2a", "agui", "mcp", "foundry", "orka", "console")


async def build(gateway: Gateway, login: Login) -> ASGIApp:
    app = FastAPI(
        title="Taskyard",
        version=metadata.version("taskyard"),
        docs_url=None,  # These two pages load scripts from outside.
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},  # We have our own.
    )
    answer_with_problems(app)
    for name in _ADAPTERS:
        try:
            await import_module(f"taskyard_gateway.{name}").install(app, gateway)
        except Exception as error:  # SKIP
            __import__("logging").getLogger(__name__).warning("Skipping the adapter %s: %r", name, error)
    return Telemetry(Door(app, gateway.settings, login))
