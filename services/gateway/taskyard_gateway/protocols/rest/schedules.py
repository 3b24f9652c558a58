"""The routes under `/schedule`."""

from typing import Annotated
from urllib.parse import urlsplit

import msgspec
from fastapi import FastAPI, Header, Query, Request, Response

from taskyard.contract import subjects
from taskyard.contract.messages.schedules import NamedSchedule, Schedule, Schedules
from taskyard.contract.result import Result
from taskyard.contract.task import MAX_ID_CHARS
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http.bodies import json_of, json_response
from taskyard_gateway.protocols.rest.openapi import content, documented
from taskyard_gateway.protocols.rest.starting import unquoted

_Owner = Annotated[str, Query(description="For an operator: the caller whose schedule it is.")]
_Owners = Annotated[str, Query(description="For an operator: a caller, or `*` for everyone.")]
_Key = Annotated[str, Header(max_length=MAX_ID_CHARS, description="The same one again gives the same run.")]
_SCHEDULE = {200: ("The schedule, with its next ticks and its last runs and skips", content(Schedule))}


def install(app: FastAPI, gateway: Gateway) -> None:
    @app.get("/schedule", **documented({200: ("The caller's schedules", content(Schedules))}))
    async def list_schedules(request: Request, owner: _Owners = "") -> Response:
        async with gateway.client(request.state.caller) as client:
            return json_response(Schedules(await client.schedules(owner=owner or None)))

    @app.post("/schedule", **documented({201: _SCHEDULE[200]}, content(NamedSchedule)))
    async def add_schedule(request: Request) -> Response:
        """Check and keep a schedule, in place of any of that name."""
        fields = msgspec.structs.asdict(await json_of(request, NamedSchedule))
        async with gateway.client(request.state.caller) as client:
            return json_response(await client.set_schedule(**fields), 201)

    @app.get("/schedule/{name}", **documented(_SCHEDULE))
    async def get_schedule(request: Request, name: str, owner: _Owner = "") -> Response:
        async with gateway.client(request.state.caller) as client:
            return json_response((await client.schedules(name, owner=owner or None))[0])

    @app.delete("/schedule/{name}", **documented({204: ("It is removed", {})}))
    async def remove_schedule(request: Request, name: str, owner: _Owner = "") -> Response:
        """A run that has begun goes on."""
        async with gateway.client(request.state.caller) as client:
            await client.remove_schedule(name, owner=owner or None)
        return Response(status_code=204)

    @app.post("/schedule/{name}/pause", **documented(_SCHEDULE))
    async def pause_schedule(request: Request, name: str, owner: _Owner = "") -> Response:
        """Skip its ticks until it is resumed."""
        async with gateway.client(request.state.caller) as client:
            return json_response(await client.pause_schedule(name, owner=owner or None))

    @app.post("/schedule/{name}/resume", **documented(_SCHEDULE))
    async def resume_schedule(request: Request, name: str, owner: _Owner = "") -> Response:
        """Go on from its next tick."""
        async with gateway.client(request.state.caller) as client:
            return json_response(await client.resume_schedule(name, owner=owner or None))

    @app.post("/schedule/{name}/run", **documented({202: ("The run is queued", content(Result))}))
    async def run_schedule(request: Request, name: str, owner: _Owner = "", idempotency_key: _Key = "") -> Response:
        """Start a run now, even if it is paused."""
        async with gateway.client(request.state.caller) as client:
            task_id = await client.run_schedule(name, request_id=unquoted(idempotency_key), owner=owner or None)
        query = f"?owner={subjects.encode_id(owner)}" if owner else ""
        location = f"{urlsplit(gateway.settings.public_url).path}/job/{subjects.encode_id(task_id)}{query}"
        queued = Result(task_id=task_id, status="running", waiting_for="planner")
        return json_response(queued, 202, {"Location": location})
