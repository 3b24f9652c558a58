"""What the protocols share whose clients run tools of their own: AG-UI, the Responses API and Orka."""

import contextlib
import hashlib
from collections.abc import Sequence
from typing import Any

import msgspec

from taskyard import Event
from taskyard.client.admin import AdminClient
from taskyard.contract.caller_tools import ToolResult
from taskyard.contract.spelling import normalize_name
from taskyard.contract.steps.timing import RESULT_SIGNAL


def offering(task: dict[str, Any], tools: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The task with the client's tools after any that it lists itself. A retry keeps those of its first task."""
    own = task.get("tools") or []
    if not tools or not isinstance(own, list) or "retryof" in map(normalize_name, task):
        return task
    return task | {"tools": [*own, *tools]}


def is_call(event: Event) -> bool:
    """Whether this event asks the caller to run a tool."""
    return event["type"] == "taskyard.dispatch" and "expires_at" in event["data"]


async def whole_field(client: AdminClient, event: Event, name: str) -> Any:
    """A field of an event's data, fetched if it was too large for the event."""
    ref = event["data"].get("refs", {}).get(name)
    return msgspec.json.decode(await client.read(ref)) if ref else event["data"].get(name)


def output_in(text: str) -> Any:
    """A tool's output that came as text. An object or a list in JSON is read, so that later steps can refer into it."""
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text, type=dict[str, Any] | list[Any])
    return text


async def send_result(client: AdminClient, task_id: str, step: str, result: ToolResult) -> None:
    """Give a call its result. The same one again does nothing, and another raises `conflict`."""
    data = {"error": msgspec.to_builtins(result.error)} if result.error else {"output": result.output}
    signal_id = hashlib.sha256(msgspec.json.encode([step, data], order="sorted")).hexdigest()[:32]
    await client.signal(task_id, RESULT_SIGNAL, data, signal_id=signal_id, step=step)
