"""Describes an event in one line, for `taskyard tail`."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, cast

from taskyard import Event
from taskyard.contract.prompt import MODEL_AGENT
from taskyard_cli.display.text import counted, one_line
from taskyard_cli.display.waits import clock_time

ROLES = {
    "context": "gathering context",
    "plan": "the model plans",
    "review": "the model reviews",
    "escalate": "an operator reviews",
    "answer": "the model answers",
}


def event_line(event: Event, *, with_task: bool) -> str:
    kind, data = event["type"].removeprefix("taskyard."), cast(dict[str, Any], event["data"])
    task = f"{one_line(event['subject'])}  " if with_task else ""
    step = f"{data['step']}: " if "step" in data else ""
    time = datetime.fromisoformat(event["time"]).astimezone().strftime("%H:%M:%S.%f")[:-3]
    return f"{time}  {task}{kind:<9} {one_line(step + _detail(kind, data), 400)}".rstrip()


def describe_input(input: dict[str, Any] | None) -> str:
    pairs = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in (input or {}).items())
    return one_line(" ".join(pairs), 80)


def why_not_taken(data: Mapping[str, Any]) -> str:
    """A `not_taken` event's reason, and the values that its condition read."""
    values = (
        f"{path} is {json.dumps(value, ensure_ascii=False)}" for path, value in (data.get("values") or {}).items()
    )
    return f"{data.get('reason') or ''} ({', '.join(values)})".removesuffix(" ()")


def _detail(kind: str, data: dict[str, Any]) -> str:
    """What the event says. Any field may be absent, since defaults are left out and large values are references."""
    error = f"{data['error']['code']}: {data['error']['message']}" if data.get("error") else ""
    match kind:
        case "start":
            return data.get("text") or (f"a retry of {data['retry_of']}" if data.get("retry_of") else "given as steps")
        case "plan" if data.get("question"):
            return f"asks: {data['question']}"
        case "plan" if data.get("undoes"):
            names = [step["id"].removesuffix(".undo") for step in data.get("steps") or ()]
            return f"to undo, in this order: {', '.join(names) or 'too many to list'}"
        case "plan":
            steps = ", ".join(step["id"] for step in data.get("steps") or ()) or "no steps listed"
            return f"{steps}. The last plan was sent back: {data['rejected']}" if data.get("rejected") else steps
        case "budget":
            return f"the policy lowered it to {describe_input(data.get('budget'))}"
        case "route":
            return f"{data.get('capability')} -> {', '.join(data.get('tools') or ())}"
        case "large_input":
            return f"references copy {data.get('size', 0):,} bytes into its input"
        case "grant":
            return f"{data.get('scope')} for {data.get('tool')}"
        case "dispatch" if "brief" in (data.get("input") or {}) and data.get("agent") == MODEL_AGENT:
            return str(data.get("tool"))
        case "dispatch":
            return f"{data['tool']} {describe_input(data.get('input'))}" if data.get("tool") else "a sub-task"
        case "observe":
            return error or "done"
        case "subtask":
            return f"{data.get('subtask')} {'ended' if data.get('spent') else 'started'}"
        case "subtask_reused":
            return f"{data.get('subtask')} was asked for again, and is not repeated"
        case "review":
            return "meets its criteria" if data.get("accepted") else f"unmet: {'; '.join(data.get('unmet') or ())}"
        case "revise":
            return f"{data.get('action')} with {data.get('tool')}. {data.get('reason')}"
        case "approval_required":
            return ", ".join(f"{each['tool']} {describe_input(each['input'])}" for each in data.get("approvals") or ())
        case "approval_decided":
            return _decision(data)
        case "takeover":
            return "a planner took the task up"
        case "park":
            return "no planner holds the task while it waits"
        case "finish":
            return f"{data.get('status')} {error}"
    return _flow_detail(kind, data, error)


def _flow_detail(kind: str, data: dict[str, Any], error: str) -> str:
    """The same for the events of conditions, loops, waits and undos."""
    match kind:
        case "not_taken":
            return why_not_taken(data)
        case "loop":
            left_out = len(data.get("not_taken") or ())
            said = f", {left_out:,} not taken" if left_out else ", some not taken" if data.get("refs") else ""
            return counted(data.get("count", 0), "item") + said
        case "loop_ended":
            return error or "done"
        case "wait":
            what = f"waits for the signal {data['signal']}" if data.get("signal") else "sleeps"
            asks = f", and asks: {data['question']}" if data.get("question") else ""
            return f"{what} until {clock_time(data['expires_at'])}{asks}"
        case "wait_ended":
            return f"took the signal with the id {data['signal_id']}" if data.get("signal_id") else "its time is up"
        case "signal":
            given = "" if data.get("data") is None else f": {json.dumps(data['data'], ensure_ascii=False)}"
            return f"{data.get('name')} from {data.get('by')}, with the id {data.get('signal_id')}{given}"
        case "signal_passed":
            return f"{data.get('name')} goes on to step {data.get('to_step')} of sub-task {data.get('to_task')}"
        case "subtask_paused" if data.get("pauses") == []:
            return "its sub-task goes on"
        case "subtask_paused":
            steps = ", ".join(pause["step"] for pause in data.get("pauses") or ())
            return f"its sub-task {data.get('subtask')} is paused at {steps or 'many steps'}"
        case "undos_adopted":
            undos = ", ".join(data.get("undos") or ()) or ("many steps" if "undos" in data.get("refs", ()) else "")
            return f"its sub-task leaves {f'the undos of {undos}' if undos else 'no undo'} to this task"
        case "stop":
            cause = f"cancelled by {data['by']}" if data.get("by") else error or f"{data.get('failed_step')} failed"
            return f"no more steps start, and the undos follow: {cause}"
    return error


def _decision(data: dict[str, Any]) -> str:
    if data.get("approved") is None:
        return "its sub-task waits no more"
    if data.get("by") is None:
        return "nobody decided in time"
    return f"{'approved' if data['approved'] else 'refused'} by {data['by']}. {data.get('reason') or ''}"
