"""Tools that a task's own caller runs: their limits, how the mesh sees them, and the form of their results."""

from typing import Any, NoReturn

import msgspec
from msgspec import UNSET, Struct

from taskyard.contract.errors import CODES, Error, TaskyardError
from taskyard.contract.manifest import CALLER_AGENT, Manifest
from taskyard.contract.spelling import normalize_name
from taskyard.contract.steps.needs import steps_in
from taskyard.contract.task import CallerTool, Task

MAX_TOOLS_BYTES = 256 * 1024
MAX_INPUT_BYTES = 256 * 1024
_MESSAGE_CHARS = 4000


class ToolResult(Struct, forbid_unknown_fields=True):
    """What came of a call: an output, which may be null, or an error. It is the data of a `tool-result` signal."""

    output: Any = UNSET
    error: Error | None = None


def read_result(data: Any) -> ToolResult:
    form = 'Send {"output": ...}, or {"error": {"code": "tool_failed", "message": "..."}}.'
    try:
        result = msgspec.convert(data, ToolResult)
    except msgspec.ValidationError as error:
        raise TaskyardError("invalid_input", f"data: {str(error)[:200]}. {form}") from None
    if (result.output is UNSET) == (result.error is None):
        raise TaskyardError("invalid_input", f"data: a tool's result has either an output or an error. {form}")
    if result.error and (result.error.code not in CODES or result.error.code == "skipped"):
        raise TaskyardError("invalid_input", f"data: {result.error.code[:100]!r} is not a tool's error code. {form}")
    if result.error:
        result.error = Error(result.error.code, result.error.message[:_MESSAGE_CHARS])
    return result


def manifest_of(tool: CallerTool) -> Manifest:
    """The tool as if the catalog had it, so that it is planned, scoped and approved like any other."""
    return Manifest(
        name=tool.name,
        agent=CALLER_AGENT,
        capabilities=[tool.name],
        scope=f"caller:{tool.name}",
        risk="low" if tool.read_only else "medium",
        idempotent=tool.read_only,
        retries=0,
        timeout=tool.timeout,
        description=tool.description,
        input_schema=tool.input_schema,
        lenient_inputs=[],
    )


def check_tools(task: Task, place: str, depth: int) -> None:
    if depth:
        _refuse(f"{place}tools: a sub-task takes no tools. Only the task that a caller sends can have it run one.")
    if task.retry_of:
        _refuse("tools: a retry has the tools of the task that it retries, and takes no others.")
    if (size := len(msgspec.json.encode(task.tools))) > MAX_TOOLS_BYTES:
        raise TaskyardError("too_large", f"tools: they have {size:,} bytes, and the limit is {MAX_TOOLS_BYTES:,}.")
    names: dict[str, str] = {}
    for index, tool in enumerate(task.tools):
        if (key := normalize_name(tool.name)) in names:
            _refuse(f"tools[{index}].name: {tool.name!r} repeats {names[key]!r}. Case and separators do not count.")
        names[key] = tool.name
    for index, step in enumerate(task.steps or ()):
        for inner, _ in steps_in(step.task.steps if step.task else None):
            if name := next((name for name in inner.capabilities if normalize_name(name) in names), None):
                _refuse(f"steps[{index}].task: a sub-task cannot call {name!r}, a tool that the caller runs.")


def _refuse(message: str) -> NoReturn:
    raise TaskyardError("invalid_task", message)
