"""REST: tasks as `/job`, templates, and what the console asks about the mesh."""

from urllib.parse import quote

from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from taskyard_gateway.gateway import Gateway
from taskyard_gateway.protocols.rest import jobs, mesh, openapi


async def install(app: FastAPI, gateway: Gateway) -> None:
    jobs.install(app, gateway)
    mesh.install(app, gateway)
    openapi.install(app)
    app.add_middleware(_keeping_ids_whole)


def _keeping_ids_whole(app: ASGIApp) -> ASGIApp:
    """An id may hold a slash, so `/job/` is routed before its escapes are read."""

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["raw_path"].startswith(b"/job/"):
            scope["path"] = quote(scope["raw_path"], safe="/%")
        await app(scope, receive, send)

    return route
