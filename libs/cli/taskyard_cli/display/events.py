"""Describes an event in one line, for `taskyard tail`."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, cast

from taskyard import Event
from taskyard.client.following import notes_in
from taskyard.contract.errors import some_of
from taskyard.contract.limits import describe_queue
from taskyard.contract.messages.prompt import MODEL_AGENT
from taskyard.contract.result import ProgressNote, StepNote
from taskyard.journal.progress import is_given_up
from taskyard_cli.display.text import counted, one_line
from taskyard_cli.display.waits import clock_time

ROLES = {
    "fill": "the model chooses a tool",
    "context": "gathering context",
    "plan": "the model plans",
    "review": "the model reviews",
    "escalate": "an operator reviews",
    "answer": "the model answers",
}
_MOST_CALLS = 5
_SUSPENSIONS = {
    "wait": "lets go of its worker while it waits",
    "handover": "is handed over to another worker",
    "crash": "its worker was lost, so it goes on at another",
    "continue": "starts afresh with a new input",
}


def event_line(event: Event, *, with_task: bool) -> str:
    kind, data = event["type"].removeprefix("taskyard."), cast(dict[str, Any], event["data"])
    at, task_id = datetime.fromisoformat(event["time"]), event["subject"] if with_task else None
    notes = notes_in(event)
    lines = [note_line(note, task_id, at) for note in notes]
    if not notes or len(notes) < len(data["calls"]):
        step = data.get("step") or data.get("workflow")
        if kind == "error" and data.get("error") and is_given_up(data["error"]["code"], data["error"]["message"]):
            kind = "dropped"
        lines.append(_line(at, task_id, kind, f"{step}: " * bool(step) + _detail(kind, data)))
    return "\n".join(lines)


def note_line(note: StepNote, task_id: str | None = None, at: datetime | None = None) -> str:
    return _line(at or datetime.now(UTC), task_id, "progress", f"{note.step}: {describe_note(note)}")


def describe_note(note: StepNote | ProgressNote) -> str:
    """The share comes first, since a long text is cut."""
    return note.text if note.fraction is None else f"{note.fraction:.0%} {note.text}".rstrip()


def _line(at: datetime, task_id: str | None, kind: str, words: str) -> str:
    task = "" if task_id is None else f"{one_line(task_id)}  "
    return f"{at.astimezone().strftime('%H:%M:%S.%f')[:-3]}  {task}{kind:<9} {one_line(words, 400)}".rstrip()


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
        case "start" if rerun := data.get("rerun"):
            changed = [f"{step}.{name}" for step, names in rerun["set"].items() for name in names]
            start = f" from {rerun['from']}" if rerun["from"] else ""
            return f"a rerun of {data['retry_of']}{start}" + (f", with a new {', '.join(changed)}" if changed else "")
        case "start":
            return _start(data)
        case "plan" if data.get("workflow"):
            return _calls(data)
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
            return f"{data['tool']} {describe_input(data.get('input'))}" if data.get("tool") else _subtask(data)
        case "observe" if (
            not data.get("tool") and isinstance(output := data.get("output"), dict) and _is_result(output)
        ):
            tools = [each["tool"] for each in output.get("results", {}).values() if each.get("tool")]
            return _subtask_end(output.get("task_id"), output.get("status"), tools, error)
        case "observe":
            return error or "done"
        case "subtask" if data.get("status"):
            return _subtask_end(data.get("subtask"), data["status"], data.get("tools") or [], error)
        case "subtask":
            return f"{data.get('subtask')} {'ended' if data.get('spent') else 'started'}"
        case "subtask_reused":
            return f"{data.get('subtask')} was asked for again, and is not repeated"
        case "review":
            return "meets its criteria" if data.get("accepted") else f"unmet: {'; '.join(data.get('unmet') or ())}"
        case "revise" if data.get("action") == "replay":
            return f"is replayed. {data.get('reason')}"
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
        case "finish" if erased := data.get("erased"):
            return f"{data.get('status')}, and erased by {erased['by']} at {erased['at']}"
        case "finish":
            return f"{data.get('status')} {error}"
    return _flow_detail(kind, data, error)


def _start(data: dict[str, Any]) -> str:
    what = data.get("text") or (f"a retry of {data['retry_of']}" if data.get("retry_of") else "")
    what = what or (f"the template {data['template']}" if data.get("template") else "given as steps")
    return f"a sub-task of {data['parent']['task_id']}: {what}" if data.get("parent") else what


def _is_result(output: dict[str, Any]) -> bool:
    """Whether an output is a sub-task's. A workflow's local step has no tool either."""
    return output.keys() >= {"task_id", "status", "plan", "trace_id"} and isinstance(output.get("results"), dict)


def _subtask(dispatch: dict[str, Any]) -> str:
    return f"a sub-task, {dispatch['subtask']}" if dispatch.get("subtask") else "a sub-task"


def _subtask_end(task_id: str | None, status: str | None, tools: list[str], error: str) -> str:
    ran = f" ({some_of(list(dict.fromkeys(tools)), _MOST_CALLS)})" if tools else ""
    cause = error.replace(f"The sub-task {task_id} ended {status}: ", "")
    return f"{task_id}{ran} ended {status}" + (f". {cause}" if cause else "")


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
        case "queued":
            return describe_queue(data["reason"], data["tool"])
        case "dequeued":
            return f"has its turn at {data['tool']}, after {data['seconds']:.1f} s"
        case "wait_ended":
            return (
                f"took the signal with the id {data['signal_id']}{_signal_data(data)}"
                if data.get("signal_id")
                else "its time is up"
            )
        case "signal":
            return f"{data.get('name')} from {data.get('by')}, with the id {data.get('signal_id')}{_signal_data(data)}"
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
    return _workflow_detail(kind, data, error)


def _workflow_detail(kind: str, data: dict[str, Any], error: str) -> str:
    match kind:
        case "execution":
            what = f"replays {counted(data['replayed'], 'recorded call')}" if data.get("replayed") else "begins"
            return f"{what}, with version {data.get('version')} on {data.get('replica') or 'a replica'}"
        case "suspend" if data.get("reason") == "code":
            return f"waits for other code. {data.get('differs') or ''}"
        case "suspend":
            return _SUSPENSIONS.get(data.get("reason", ""), data.get("reason", ""))
        case "drop":
            return f"no longer waits for {data.get('key')}"
        case "dropped":
            return "ends, since its workflow no longer waits for it"
    return error


def _calls(plan: dict[str, Any]) -> str:
    """What a workflow adds to its history. A value, such as the time or a race's winner, is no step."""
    if (calls := plan.get("calls")) is None:
        return "adds too many calls to list"
    keys = {
        "adds": [call["key"] for call in calls if call.get("step")],
        "records": [call["key"] for call in calls if call["kind"] == "value"],
    }
    said = "; ".join(f"{verb} {some_of(some, _MOST_CALLS)}" for verb, some in keys.items() if some)
    return f"from the task that this one retries, {said}" if plan.get("end_order") else said


def _decision(data: dict[str, Any]) -> str:
    if data.get("approved") is None:
        return "its sub-task waits no more"
    if data.get("by") is None:
        return "nobody decided in time"
    return f"{'approved' if data['approved'] else 'refused'} by {data['by']}. {data.get('reason') or ''}"


def _signal_data(data: Mapping[str, Any]) -> str:
    return "" if data.get("data") is None else f": {json.dumps(data['data'], ensure_ascii=False)}"
