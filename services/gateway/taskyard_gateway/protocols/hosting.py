"""What the routes for the hosting platforms, Foundry and Orka, share."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from taskyard import TaskyardError
from taskyard.client.admin import AdminClient

_START_SECONDS = 20


def router_with_errors(error_response: Callable[[TaskyardError], Response]) -> APIRouter:
    """A router whose routes give errors in their protocol's own form, and not as problem+json."""

    class Route(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def handled(request: Request) -> Response:
                try:
                    return await handle(request)
                except TaskyardError as error:
                    return error_response(error)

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
