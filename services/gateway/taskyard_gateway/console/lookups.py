"""What the catalog and the inbox look up beyond REST."""

from typing import Any

from fastapi import FastAPI, Request, Response

from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http.bodies import json_response


async def install(app: FastAPI, gateway: Gateway) -> None:
    @app.get("/console-api/catalog", include_in_schema=False)
    async def catalog(request: Request) -> Response:
        async with gateway.client(request.state.caller) as client:
            return json_response(await client.connection.request("catalog"))

    @app.get("/console-api/step", include_in_schema=False)
    async def step_history(request: Request, task_id: str, step: str, owner: str = "", after: int = 0) -> Response:
        """What one step still asks of a person, and its events above `after`, with the task's signals."""
        async with gateway.client_for_task(request.state.caller, task_id, owner) as client:
            found = await client.connection.request(
                "get", task_id=task_id, owner=owner or None, events=True, after=after
            )
        asked = [*found["approvals"], *found["questions"]]
        events = found.get("events", [])
        return json_response(
            {
                "status": found["status"],
                "asked": [each for each in asked if (each["task_id"], each["step"]) == (task_id, step)],
                "events": [event for event in events if _is_about(event, step)],
                "last": events[-1]["seq"] if events else after,
            }
        )


def _is_about(event: dict[str, Any], step: str) -> bool:
    return bool(event["type"] == "taskyard.signal" or event["data"].get("step") == step)
