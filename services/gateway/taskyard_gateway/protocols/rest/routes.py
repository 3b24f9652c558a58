"""REST: tasks as `/job`, templates, schedules, and what the console asks about the mesh."""

from urllib.parse import quote

from fastapi import Depends, FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from taskyard_gateway.gateway import Gateway
from taskyard_gateway.protocols.rest import erasure, finding, jobs, mesh, openapi, paused, queries, schedules, signals


async def install(app: FastAPI, gateway: Gateway) -> None:
    # Routes take the router's dependencies as they are added. The other protocols have their own rules for queries.
    app.router.dependencies.append(strict := Depends(queries.refuse_unknown))
    jobs.install(app, gateway)
    finding.install(app, gateway)
    signals.install(app, gateway)
    schedules.install(app, gateway)
    erasure.install(app, gateway)
    mesh.install(app, gateway)
    paused.install(app, gateway)
    app.router.dependencies.remove(strict)
    openapi.install(app)
    app.add_middleware(_route_on_raw_ids)


def _route_on_raw_ids(app: ASGIApp) -> ASGIApp:
    """Middleware that routes `/job/` on the path as it was sent, since a task's id may hold an escaped slash."""

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["raw_path"].startswith(b"/job/"):
            scope["path"] = quote(scope["raw_path"], safe="/%")
        await app(scope, receive, send)

    return route
