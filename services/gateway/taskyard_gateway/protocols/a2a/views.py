"""The A2A Task that a chain of Taskyard tasks stands for.

Its artifacts are `answer`, `table-N`, `chart-N`, `export-N`, `step-ID`, `undone`, and a dry run's `plan`. A loop or
a workflow is one step. The status message's data part lists the open `approvals`, `questions`, `tool_calls`,
`pauses` and `progress`. An approval is `input-required`, since `auth-required` makes clients look for credentials.
"""

from datetime import datetime
from typing import Any

import msgspec
from a2a.helpers import new_data_part
from a2a.types import Artifact, Message, Part, Role, Task, TaskState, TaskStatus

from taskyard import Event
from taskyard.contract.result import PendingCall, Result
from taskyard.contract.steps.timing import rfc3339
from taskyard_gateway.protocols.a2a.chain import ChainedTask, TaskChain, digest
from taskyard_gateway.protocols.pauses import describe_notes, describe_pauses
from taskyard_gateway.protocols.questions import describe_question
from taskyard_gateway.protocols.steps import without_calls

ANSWER = "answer"
DATA_DEPTH = 20
"""Protobuf refuses 100 levels, and each level of JSON costs it three."""
STATES = {
    "running": TaskState.TASK_STATE_WORKING,
    "waiting": TaskState.TASK_STATE_INPUT_REQUIRED,
    "needs_input": TaskState.TASK_STATE_INPUT_REQUIRED,
    "completed": TaskState.TASK_STATE_COMPLETED,
    "planned": TaskState.TASK_STATE_COMPLETED,
    "partial": TaskState.TASK_STATE_FAILED,
    "failed": TaskState.TASK_STATE_FAILED,
    "rejected": TaskState.TASK_STATE_REJECTED,
    "cancelled": TaskState.TASK_STATE_CANCELED,
}
_REPORTED = (
    "task_id",
    "status",
    "error",
    "warnings",
    "demo",
    "trace_id",
    "trace_url",
    "spent",
    "labels",
    "waiting_for",
)


def task_view(chain: TaskChain) -> Task:
    task = Task(id=chain.id, context_id=chain.context_id)
    for chained in chain.tasks[:-1] if chain.withdrawn else chain.tasks:
        if text := chained.start.get("text"):
            said = chained.message_id or chained.result.task_id
            task.history.append(message(chain, said, [Part(text=text)], Role.ROLE_USER))
        if chained is not chain.last:
            task.history.append(_status_message(chain, chained))
    result, events = chain.last.result, _changes(chain.last)
    status = TaskStatus(state=STATES[result.status] if events or result.finished else TaskState.TASK_STATE_SUBMITTED)
    if events:
        status.timestamp.FromDatetime(datetime.fromisoformat(events[-1]["time"]))
    if chain.withdrawn:
        status.state = TaskState.TASK_STATE_CANCELED
        task.status.CopyFrom(status)
        return task
    if result.status != "running" or result.pauses or result.progress or chain.is_stopping:
        status.message.CopyFrom(_status_message(chain, chain.last))
    task.status.CopyFrom(status)
    task.artifacts.extend(_artifacts(without_calls(result)))
    task.metadata.update({"taskyard": msgspec.to_builtins({name: getattr(result, name) for name in _REPORTED})})
    return task


def answer(text: str) -> Artifact:
    return Artifact(artifact_id=ANSWER, name=ANSWER, parts=[Part(text=text, media_type="text/markdown")])


def message(chain: TaskChain, message_id: str, parts: list[Part], role: Role = Role.ROLE_AGENT) -> Message:
    return Message(message_id=message_id, task_id=chain.id, context_id=chain.context_id, role=role, parts=parts)


def how_to_reply(call: PendingCall) -> str:
    return f'Reply {{"step": "{call.step}", "output": ITS OUTPUT}}, by {rfc3339(call.expires_at)}.'


def _changes(chained: ChainedTask) -> list[Event]:
    """The events that change the status. It keeps its time and id when the task only moves between planners."""
    return [event for event in chained.events if event["type"] not in ("taskyard.park", "taskyard.takeover")]


def _status_message(chain: TaskChain, chained: ChainedTask) -> Message:
    """The status message. It says all that a user must know, since some clients show nothing else."""
    result, data = without_calls(chained.result), list[Part]()
    if not result.finished:
        lines, data = _waits(chain)
        lines += describe_notes(result)
    elif result.status == "partial":
        failures = (f"{step}: {each.error.message}" for step, each in result.results.items() if each.error)
        lines = ["Only some steps succeeded. The artifacts have what they gave.", *failures]
    else:
        summaries = {"completed": "Completed.", "planned": "This was a dry run, and no tool was called."}
        lines = [summaries.get(result.status) or result.answer or result.status]
    said = tuple(pause.code for pause in result.pauses if pause.code)
    lines += [f"Warning: {warning}" for warning in result.warnings if not warning.endswith(said)]
    message_id = f"{result.task_id}-{len(_changes(chained))}"
    if result.progress:
        message_id += f"-{digest(result.progress)[:8]}"
    if chain.refusal and chained is chain.last:
        lines, message_id = [chain.refusal, *lines], f"{message_id}-{digest(chain.refusal)[:8]}"
    return message(chain, message_id, [Part(text="\n\n".join(lines)), *data])


def _waits(chain: TaskChain) -> tuple[list[str], list[Part]]:
    """What an unfinished task waits for, in words and as data."""
    result, approvals, questions = chain.last.result, chain.approvals, chain.questions
    calls = result.tool_calls
    lines = ["The task has stopped, and what it did is being undone."] if chain.is_stopping else []
    for name, question in questions.items():
        lines.append(f'{describe_question(question)} Reply "answer {name}: YOUR ANSWER".')
    lines += [
        f"An operator must approve {each.tool}, with {msgspec.json.encode(each.input).decode()}. "
        f'Reply "approve {name}" or "deny {name}".'
        for name, each in approvals.items()
    ]
    lines += [
        f"Run {each.tool} with {msgspec.json.encode(each.input).decode()}. {how_to_reply(each)}" for each in calls
    ]
    listed = {
        "approvals": [msgspec.to_builtins(each) | {"name": name} for name, each in approvals.items()],
        "questions": [msgspec.to_builtins(each) | {"name": name} for name, each in questions.items()],
        "tool_calls": calls,
        "pauses": [each for each in result.pauses if not each.question],
        "progress": result.progress,
    }
    others = msgspec.structs.replace(result, pauses=[each for each in result.pauses if not each.tool])
    return lines + describe_pauses(others), [_data({kind: each for kind, each in listed.items() if each})]


def _artifacts(result: Result) -> list[Artifact]:
    artifacts = [answer(result.answer)] if result.status in ("completed", "partial", "planned") else []
    for number, each in enumerate(result.artifacts, 1):
        about = {"kind": each.kind, "steps": each.steps, "sample": each.sample, "omitted": each.omitted}
        file = Part(raw=each.content.encode(), filename=each.filename, media_type=each.media_type)
        part = file if each.kind == "export" else _data(each)
        artifacts.append(Artifact(artifact_id=f"{each.kind}-{number}", name=each.title, parts=[part], metadata=about))
    if result.status == "planned":
        artifacts.append(Artifact(artifact_id="plan", name="plan", parts=[_data({"steps": result.plan})]))
    if result.undone and result.finished:
        artifacts.append(Artifact(artifact_id="undone", name="undone", parts=[_data(result.undone)]))
    steps = result.results.items()
    return artifacts + [Artifact(artifact_id=f"step-{step}", name=step, parts=[_data(each)]) for step, each in steps]


def _data(value: object) -> Part:
    """A data part, or JSON as text if a data part would not hold the value exactly."""
    plain = msgspec.to_builtins(value)
    if _fits(plain, DATA_DEPTH):
        return new_data_part(plain, media_type="application/json")
    return Part(text=msgspec.json.encode(plain).decode(), media_type="application/json")


def _fits(value: Any, depth: int) -> bool:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return depth > 0 and all(_fits(item, depth - 1) for item in items)
    return not isinstance(value, int) or abs(value) <= 2**53
