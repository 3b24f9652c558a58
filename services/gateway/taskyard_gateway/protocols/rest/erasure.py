"""The routes that erase finished tasks."""

from typing import Annotated

from fastapi import FastAPI, Query, Request, Response

from taskyard.contract.messages.erasure import Erasure
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http.bodies import json_of, json_response
from taskyard_gateway.protocols.rest.jobs import Owner, TaskId
from taskyard_gateway.protocols.rest.openapi import EraseByLabels, EraseOne, content, documented

_ERASURE = {
    200: ("What was erased, or in a dry run, would be", content(Erasure)),
    202: ("The request is stored, and is not complete", content(Erasure)),
}
_Owners = Annotated[str, Query(description="For an operator: a caller, or `*` for everyone.")]


def install(app: FastAPI, gateway: Gateway) -> None:
    @app.post("/job/{id}/erase", **documented(_ERASURE, content(EraseOne), required=False))
    async def erase_task(request: Request, id: TaskId, owner: Owner = "") -> Response:
        """Erase a finished task's content, with that of its sub-tasks and retries."""
        asked = await json_of(request, EraseOne)
        # A denial does not depend on whether the task exists, so it need not pass for a 404 as on other routes.
        async with gateway.client(request.state.caller) as client:
            return _response(await client.erase(id, owner=owner or None, dry_run=asked.dry_run))

    @app.post("/bulk/erase", **documented(_ERASURE, content(EraseByLabels)))
    async def erase_tasks(request: Request, owner: _Owners = "") -> Response:
        """Erase every finished task that has all these labels."""
        asked = await json_of(request, EraseByLabels)
        async with gateway.client(request.state.caller) as client:
            return _response(
                await client.erase(labels=asked.labels, owner=owner or None, dry_run=asked.dry_run, before=asked.before)
            )


def _response(erasure: Erasure) -> Response:
    return json_response(erasure, 202 if erasure.status == "pending" else 200)
