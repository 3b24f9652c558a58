"""A task's events as the frames of an Orka turn.

Each try of a tool gives ToolCallRequested and ToolResultReceived, and an event with no frame of its own is a
RuntimeLog. RuntimeOutput has the whole answer. A partial or failed task ends in TurnFailed, and one that needs input
in TurnCompleted.
"""

from collections.abc import Iterator
from typing import Any

from taskyard import Event
from taskyard.client.admin import AdminClient
from taskyard.contract.result import Result
from taskyard_gateway.protocols.caller_tools import is_call, whole_field

_WITH_CONTENT = ("wait", "subtask_paused", "not_taken", "loop", "stop")
"""Events whose data tells why a turn is quiet, or goes another way."""


async def frame_of(client: AdminClient, event: Event, *, is_brokered: bool) -> dict[str, Any]:
    kind, step = event["type"].removeprefix("taskyard."), event["data"].get("step")
    frame: dict[str, Any] = {"type": "RuntimeLog", "summary": f"{kind} {step}" if step else kind}
    if error := event["data"].get("error"):
        frame |= {"severity": "warning", "error": error}
    if event["type"] == "taskyard.start":
        return frame | {"type": "TurnStarted", "content": {"task_id": event["subject"]}}
    if event["type"] == "taskyard.approval_required":
        asked = {"approvalID": f"{step}:{event['seq']}", "content": {"approvals": event["data"]["approvals"]}}
        return frame | {"type": "ApprovalRequested", "severity": "warning"} | asked
    if kind in _WITH_CONTENT:
        frame["content"] = {name: value for name, value in event["data"].items() if name != "refs"}
        question = event["data"].get("question")
        return frame | ({"severity": "warning", "contentText": question} if question else {})
    if (event["type"] == "taskyard.dispatch" or event["type"] == "taskyard.observe") and event["data"].get("tool"):
        frame |= {"toolName": event["data"]["tool"], "toolCallID": f"{step}:{event['data']['attempt']}"}
        if is_call(event):
            return frame | {"type": "ToolCallRequested", "content": await whole_field(client, event, "input")}
        field, shown_as = ("input", "ToolCallRequested") if kind == "dispatch" else ("output", "ToolResultReceived")
        # In brokered mode Orka runs every call that is requested, so those of the mesh's own tools are only logged.
        is_logged = is_brokered and "signal_id" not in event["data"]
        return frame | {"content": event["data"].get(field)} | ({} if is_logged else {"type": shown_as})
    return frame


def step_of(tool_call_id: str) -> str | None:
    """The step of a call that Orka was asked to run, which has only one attempt."""
    step, _, attempt = tool_call_id.strip().rpartition(":")
    return step if step and attempt == "1" else None


def last_frames(result: Result, last: int) -> Iterator[dict[str, Any]]:
    about = {"status": result.status, "warnings": result.warnings, "trace_id": result.trace_id, "demo": result.demo}
    yield {"type": "RuntimeOutput", "summary": "answer", "contentText": result.answer, "content": about}
    if result.status == "cancelled":
        yield {"type": "TurnCancelled", "summary": result.status}
    elif result.status in ("partial", "failed") and result.error:
        failed = {"reason": result.error.code, "message": result.error.message}
        yield {"type": "TurnFailed", "summary": result.status, "severity": "error", "failed": failed}
    else:
        completed = {"result": result.answer, "finalEventSeq": last}
        yield {"type": "TurnCompleted", "summary": result.status, "completed": completed}
