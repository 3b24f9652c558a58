"""The route that takes a webhook, or the answer to a question, as a signal."""

from typing import Annotated, Any

import msgspec
from fastapi import FastAPI, Header, Path, Query, Request, Response

from taskyard.contract.errors import TaskyardError
from taskyard.contract.result import SignalReceipt
from taskyard.contract.task import MAX_ID_CHARS
from taskyard.security.api_keys import ApiKey
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http.bodies import json_response, text_of
from taskyard_gateway.http.problems import problem
from taskyard_gateway.protocols.rest.jobs import UNESCAPED, TaskId
from taskyard_gateway.protocols.rest.openapi import content, documented
from taskyard_gateway.protocols.rest.starting import unquoted

_REPEAT = "The same id again does nothing. The first given counts, of signal_id, Idempotency-Key and webhook-id."
_Name = Annotated[str, Path(description="The `signal` of a step's `wait`."), UNESCAPED]
_Owner = Annotated[str, Query(description="Whose task it is. Another's needs the scope `signal:NAME`, or an operator.")]
_Step = Annotated[str, Query(max_length=MAX_ID_CHARS, description="The one step that may take it.")]
_IdInQuery = Annotated[str, Query(max_length=MAX_ID_CHARS, description=_REPEAT)]
_IdInHeader = Annotated[str, Header(max_length=MAX_ID_CHARS, description=_REPEAT)]


class _NotJsonError(TaskyardError):
    def __init__(self, kind: str) -> None:
        super().__init__("invalid_input", f"A signal's body is JSON, or empty. This one is {kind[:100]}.")


def install(app: FastAPI, gateway: Gateway) -> None:
    any_json: dict[str, Any] = {"application/json": {"schema": {}}}
    about = documented({200: ("It is stored, now or before", content(SignalReceipt))}, any_json, required=False)
    about["openapi_extra"]["security"].append({"signalKey": []})

    @app.post("/job/{id}/signal/{name}", **about)
    async def signal_task(
        request: Request,
        id: TaskId,
        name: _Name,
        owner: _Owner = "",
        step: _Step = "",
        signal_id: _IdInQuery = "",
        idempotency_key: _IdInHeader = "",
        webhook_id: _IdInHeader = "",
        _key: Annotated[str, Query(alias="key", include_in_schema=False)] = "",  # The login has read it.
    ) -> Response:
        """Send a signal, or answer a question. The body is its data. It is kept until a step waits for it.

        The body is any JSON value of up to 256 KiB, and an empty one is null. A repeated id gives the same receipt,
        even with other data or after the task has ended. With no id, each request is a new signal.

        400: the JSON is broken, or misses the wait's `schema`. 403: the key or its caller may not send this signal.
        404: there is no such task, or no such step waits. 409: the task has ended, the wait has timed out, or several
        questions share the signal and no `step` is named. 413 and 415: the data is too large, or is not JSON.
        """
        if (key := request.state.api_key) and key.signals:
            _check_key(key, name, owner)
            owner = key.owner or owner
        try:
            data = await _data_of(request)
        except _NotJsonError as error:
            return problem(error, 415)
        signal_id = signal_id or unquoted(idempotency_key) or webhook_id
        # A denial does not depend on whether the task exists, so it need not pass for a 404 as on other routes.
        async with gateway.client(request.state.caller) as client:
            receipt = await client.signal(id, name, data, signal_id=signal_id, step=step or None, owner=owner or None)
        return json_response(receipt)


def _check_key(key: ApiKey, name: str, owner: str) -> None:
    if name not in (key.signals or ()):
        raise TaskyardError("denied", f"This key does not send the signal {name[:140]!r}.")
    if key.owner and owner not in ("", key.owner):
        raise TaskyardError("denied", f"This key does not reach the tasks of {owner[:140]!r}.")


async def _data_of(request: Request) -> Any:
    """JSON is read under any Content-Type, since curl and many senders name a wrong one."""
    declared = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if (coding := request.headers.get("content-encoding", "identity")).lower() != "identity":
        raise _NotJsonError(f"compressed with {coding}")
    if declared.startswith("multipart/"):
        raise _NotJsonError(declared)
    text = ""
    try:
        text = await text_of(request)
        return msgspec.json.decode(text) if text else None
    except (TaskyardError, msgspec.DecodeError, RecursionError) as error:
        if declared and not declared.endswith("json") and not text.startswith(("{", "[")):
            raise _NotJsonError(declared) from None
        cause = str(error)[:300].rstrip(".")
        raise TaskyardError("invalid_input", f"A signal's body is JSON, or empty. {cause}.") from None
