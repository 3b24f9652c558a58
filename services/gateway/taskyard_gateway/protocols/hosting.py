"""What the routes for the hosting platforms, Foundry and Orka, share."""

import asyncio
import re
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from taskyard import TaskyardError
from taskyard.client.admin import AdminClient

_START_SECONDS = 20
_REQUEST_ID = re.compile(r"[!-~]{1,256}")


def router_with_errors(error_response: Callable[[TaskyardError], Response]) -> APIRouter:
    """A router whose routes give errors in their protocol's own form, and not as problem+json.

    They send back a request's `x-request-id`, by which a platform pairs its logs.
    """

    class Route(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def handled(request: Request) -> Response:
                try:
                    response = await handle(request)
                except TaskyardError as error:
                    response = error_response(error)
                if _REQUEST_ID.fullmatch(request_id := request.headers.get("x-request-id", "")):
                    response.headers["x-request-id"] = request_id
                return response

            return handled

    return APIRouter(route_class=Route, include_in_schema=False)


async def start_data(client: AdminClient, task_id: str) -> dict[str, Any]:
    """The data of a task's `start` event, which holds its thread and its correlation id."""
    try:
        async with asyncio.timeout(_START_SECONDS), client.connection.follow(task_id) as updates:
            async for item in updates:
                if isinstance(item, dict):
                    return dict(item["data"])
    except TimeoutError:
        raise TaskyardError("unavailable", f"No planner has started task {task_id!r} yet.") from None
    raise TaskyardError("not_found", f"Task {task_id!r} was rejected, and never started.")
