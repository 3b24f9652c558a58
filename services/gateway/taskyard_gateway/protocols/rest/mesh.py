"""The routes about templates, the catalog and the mesh."""

from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import generate_latest

from taskyard.contract.messages import encode
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http.bodies import json_of, json_response
from taskyard_gateway.protocols.rest.jobs import STARTED
from taskyard_gateway.protocols.rest.openapi import (
    Me,
    Services,
    Template,
    TemplateRun,
    Templates,
    Tools,
    content,
    documented,
)
from taskyard_gateway.protocols.rest.starting import IdempotencyKey, Wait, start


def install(app: FastAPI, gateway: Gateway) -> None:
    @app.get("/template", **documented({200: ("The caller's, and the shared ones", content(Templates))}))
    async def list_templates(request: Request) -> Response:
        async with gateway.client(request.state.caller) as client:
            return json_response({"templates": await client.templates()})

    @app.post("/template", **documented({201: ("The template as stored", content(Template))}, content(Template)))
    async def register_template(request: Request) -> Response:
        """Check and keep a named plan, in place of any of that name."""
        template = await json_of(request, dict[str, Any])
        async with gateway.client(request.state.caller) as client:
            return json_response(await client.register_template(template), 201)

    @app.post("/template/{id}/run", **documented(STARTED, content(TemplateRun), required=False))
    async def run_template(request: Request, id: str, wait: Wait = 0, idempotency_key: IdempotencyKey = "") -> Response:
        """Start the task that the template of this name gives."""
        run = await json_of(request, TemplateRun)
        async with gateway.client(request.state.caller) as client:
            task = await client.fill_template(id, run.parameters)
        task |= {"task_id": run.task_id, "dry_run": run.dry_run, "labels": task.get("labels", {}) | run.labels}
        if run.priority is not None:
            task["priority"] = run.priority
        return await start(gateway, request, encode(task).decode(), wait, idempotency_key)

    @app.get("/tool", **documented({200: ("Every manifest in the catalog", content(Tools))}))
    async def list_tools(request: Request) -> Response:
        async with gateway.client(request.state.caller) as client:
            return json_response({"tools": await client.tools()})

    @app.get("/status", **documented({200: ("Each service's replicas and backlog", content(Services))}))
    async def mesh_status(request: Request) -> Response:
        async with gateway.client(request.state.caller) as client:
            return json_response(await client.status())

    @app.get("/me", **documented({200: ("Who is calling", content(Me))}))
    async def who_is_calling(request: Request) -> Response:
        async with gateway.client(request.state.caller) as client:
            return json_response(Me(client.caller, await client.is_operator(), request.state.login_needed))

    @app.get("/metrics", response_class=Response, **documented({200: ("For Prometheus", {"text/plain": {}})}))
    async def metrics() -> Response:
        return Response(generate_latest(), media_type="text/plain; version=0.0.4")

    with_no_login = documented({200: ("This replica can take requests", {})})
    del with_no_login["openapi_extra"]

    @app.head("/health", include_in_schema=False)
    @app.get("/health", **with_no_login)
    async def health() -> Response:
        gateway.check_ready()
        return json_response({"status": "ok"})
