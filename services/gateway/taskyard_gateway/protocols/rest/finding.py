"""The routes that find tasks by filters: `GET /job`, and those under `/bulk`, which cancel or retry many."""

import json
import re
from functools import reduce
from typing import Annotated, Literal

import msgspec
from fastapi import Depends, FastAPI, Query, Request, Response

from taskyard.client import bulk
from taskyard.contract.errors import TaskyardError
from taskyard.contract.labels import joined, with_label
from taskyard.contract.result import Selection, Status, TaskPage
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http.bodies import json_of, json_response
from taskyard_gateway.protocols.rest.openapi import (
    MOST_CHOSEN,
    Chosen,
    ChosenTask,
    ChosenToRetry,
    Outcomes,
    content,
    documented,
)
from taskyard_gateway.protocols.rest.starting import Wait

_TIME = "A date, an RFC 3339 time, or an age such as `15m`, `2h` or `7d`."
_LOST_PLUS = re.compile(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)\Z")
"""The space that the `+` of a time's offset becomes, in a query where it was not escaped."""
_PREVIEW = {200: ("The tasks that it would touch, oldest first. Post them to act on them", content(Selection))}
_OUTCOMES = {200: ("What became of each, in their order", content(Outcomes))}


async def _filters(
    labels: Annotated[list[str], Query(default_factory=list, description="`NAME=VALUE`, or a JSON object. Repeat it.")],
    text: Annotated[str | None, Query(description="Words, or an id.")] = None,
    capability: Annotated[str | None, Query(description="That of a step, or its tool.")] = None,
    status: Annotated[Status | None, Query()] = None,
    parent: Annotated[str | None, Query(description="Keeps the sub-tasks of this task.")] = None,
    since: Annotated[str | None, Query(description=f"Started then or later. {_TIME}")] = None,
    until: Annotated[str | None, Query(description="Started before then.")] = None,
    owner: Annotated[str, Query(description="For an operator: a caller, or `*` for everyone.")] = "",
) -> bulk.Filters:
    found: dict[str, str] = {}
    for label in labels:
        found = joined(found, _object(label)) if label.startswith("{") else with_label(found, label)
    return bulk.Filters(
        labels=found or None,
        text=text,
        capability=capability,
        status=status,
        parent=parent,
        since=_with_plus(since),
        until=_with_plus(until),
        owner=owner or None,
    )


def _object(text: str) -> dict[str, str]:
    try:
        msgspec.json.decode(text, type=dict[str, str])
    except (msgspec.DecodeError, RecursionError) as error:
        raise TaskyardError("invalid_input", f"labels was read as a JSON object of texts: {error}.") from None
    # msgspec keeps the last value of a name that comes twice.
    return reduce(joined, ({name: value} for name, value in json.loads(text, object_pairs_hook=list)), {})


def _with_plus(time: str | None) -> str | None:
    return time and _LOST_PLUS.sub(r"\1+\2", time)


_Filters = Annotated[bulk.Filters, Depends(_filters)]
_Oldest = Annotated[int | None, Query(ge=1, le=MOST_CHOSEN, description="Take only the oldest so many.")]


def install(app: FastAPI, gateway: Gateway) -> None:
    @app.get("/job", **documented({200: ("One page", content(TaskPage))}))
    async def list_tasks(
        request: Request,
        filters: _Filters,
        order: Literal["newest", "oldest"] | None = None,
        cursor: Annotated[str, Query(description="From the page before.")] = "",
        limit: Annotated[int, Query(ge=1, le=500)] = 100,
        count: Annotated[bool, Query(description="Also give the `total` of all pages, up to 10,000.")] = False,
    ) -> Response:
        """List the tasks that pass every filter, newest first unless `order` says otherwise."""
        async with gateway.client(request.state.caller) as client:
            page = await client.list(**filters, order=order, cursor=cursor or None, limit=limit, count=count)
        return json_response(page)

    async def preview(request: Request, action: bulk.Action, filters: bulk.Filters, limit: int | None) -> Response:
        async with gateway.client(request.state.caller) as client:
            return json_response(await bulk.Chooser(client.connection, MOST_CHOSEN).choose(action, filters, limit))

    @app.get("/bulk/cancel", **documented(_PREVIEW))
    async def preview_cancel(request: Request, filters: _Filters, limit: _Oldest = None) -> Response:
        """The tasks that match and have not ended, queued ones too. It changes nothing."""
        return await preview(request, "cancel", filters, limit)

    @app.get("/bulk/retry", **documented(_PREVIEW))
    async def preview_retry(request: Request, filters: _Filters, limit: _Oldest = None) -> Response:
        """The tasks that match, failed in whole or in part, and have not been retried. It changes nothing."""
        return await preview(request, "retry", filters, limit)

    @app.post("/bulk/cancel", **documented(_OUTCOMES, content(Chosen)))
    async def cancel_tasks(request: Request) -> Response:
        """Cancel exactly these tasks."""
        chosen = await json_of(request, Chosen)
        async with gateway.client(request.state.caller) as client:
            return json_response(Outcomes(await client.cancel_all(_with_caller(chosen, client.caller))))

    @app.post("/bulk/retry", **documented(_OUTCOMES, content(ChosenToRetry)))
    async def retry_tasks(request: Request, wait: Wait = 0) -> Response:
        """Retry exactly these tasks. Only their own caller can."""
        chosen = await json_of(request, ChosenToRetry)
        async with gateway.client(request.state.caller) as client:
            tasks = _with_caller(chosen, client.caller)
            return json_response(Outcomes(await client.retry_all(tasks, force=chosen.force, wait=wait)))


def _with_caller(chosen: Chosen, caller: str) -> list[ChosenTask]:
    return [msgspec.structs.replace(task, caller=task.caller or caller) for task in chosen.tasks]
