"""The routes with which an operator pauses and resumes an agent or a tool."""

from fastapi import FastAPI, Request, Response
from msgspec import Struct

from taskyard.contract.limits import PausedList
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http.bodies import json_of, json_response
from taskyard_gateway.protocols.rest.openapi import content, documented


class ResumeRequest(Struct, forbid_unknown_fields=True):
    name: str
    """An agent, a tool, a capability, or `agent/tool`."""


class PauseRequest(ResumeRequest):
    reason: str = ""


def install(app: FastAPI, gateway: Gateway) -> None:
    listed = {200: ("All that is paused", content(PausedList))}

    @app.get("/paused", **documented(listed))
    async def list_paused(request: Request) -> Response:
        async with gateway.client(request.state.caller) as client:
            return json_response(PausedList(await client.paused()))

    @app.post("/pause", **documented(listed, content(PauseRequest)))
    async def pause(request: Request) -> Response:
        """For operators: have the steps of an agent or a tool wait. Calls that are running go on."""
        asked = await json_of(request, PauseRequest)
        async with gateway.client(request.state.caller) as client:
            return json_response(PausedList(await client.pause(asked.name, reason=asked.reason)))

    @app.post("/resume", **documented(listed, content(ResumeRequest)))
    async def resume(request: Request) -> Response:
        """For operators: end a pause."""
        asked = await json_of(request, ResumeRequest)
        async with gateway.client(request.state.caller) as client:
            return json_response(PausedList(await client.resume(asked.name)))
