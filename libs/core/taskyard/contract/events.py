"""The types of the events that a caller reads. At run time an event is a plain dict.

Each `*Data` lists the public fields of one fact in `journal/facts.py`, and a test keeps the two alike. The AsyncAPI
document takes its fields and their descriptions from here. A field that has its default is left out, and one that is
too large for an event is None.
"""

from typing import Any, Generic, Literal, NotRequired, Required, TypedDict, TypeVar

from taskyard.contract.errors import ErrorCode
from taskyard.contract.result import Status

TypeT = TypeVar("TypeT")
DataT = TypeVar("DataT")


class CloudEvent(TypedDict, Generic[TypeT, DataT]):
    specversion: str
    id: str
    source: str
    type: TypeT
    time: str
    subject: str
    caller: str
    seq: int
    format: int
    salt: NotRequired[str]
    data: DataT


class ErrorData(TypedDict):
    code: ErrorCode
    message: str


class Data(TypedDict, total=False):
    refs: dict[str, dict[str, Any]]
    """For each field that was too large, the reference to pass to `Client.read`."""


class StartData(Data):
    text: NotRequired[str | None]
    correlation_id: str
    traceparent: str
    tracestate: NotRequired[str]
    baggage: NotRequired[str]
    budget: dict[str, Any]
    scopes: NotRequired[list[list[str]]]
    parent: NotRequired[dict[str, Any]]
    thread_id: NotRequired[str]
    retry_of: NotRequired[str]
    rerun: NotRequired[dict[str, Any] | None]
    labels: NotRequired[dict[str, str]]
    template: NotRequired[str]
    priority: NotRequired[int]
    tools: NotRequired[list[dict[str, Any]] | None]


class PlanData(Data, total=False):
    steps: Required[list[dict[str, Any]] | None]
    parallel: bool
    routes: dict[str, Any] | None
    by_model: bool
    """The steps are a model's choices. A task that a model plans has several plans, each of which adds steps."""
    role: str
    """For steps that serve the planner: `fill`, `context`, `plan`, `review`, `escalate` or `answer`."""
    rejected: str
    undoes: bool
    workflow: str
    calls: list[dict[str, Any]] | None
    """With `workflow`: its new calls. They may add no steps, as for `flow.now`."""


class BudgetData(Data):
    budget: dict[str, Any]
    policy: str


class StepData(Data):
    step: str


class RouteData(StepData):
    capability: str
    tools: list[str]
    reason: str
    candidates: NotRequired[list[dict[str, Any]]]


class LargeInputData(StepData):
    size: int
    """It is over 64 KiB."""


class GrantData(StepData):
    attempt: int
    tool: str
    scope: str
    policy: str
    approved_by: NotRequired[str]


class FailureData(StepData):
    error: ErrorData


class DenyData(FailureData):
    tool: str
    scope: str
    policy: str


class DispatchData(StepData, total=False):
    attempt: Required[int]
    tool: str
    agent: str
    """It is `the caller` for a tool that the caller runs."""
    input: dict[str, Any] | None
    unfilled: bool
    """The input keeps its references, since it is large and other steps read the same output. The value is in that
    output's `observe`.
    """
    subtask: str
    reserved: dict[str, Any]
    expires_at: float


class ObserveData(StepData, total=False):
    attempt: Required[int]
    success: Required[bool]
    tool: str
    output: Any
    error: ErrorData
    replica: str
    signal_id: str


class ReviewData(StepData):
    accepted: bool
    unmet: NotRequired[list[str]]


class ReviseData(StepData):
    action: str
    """`retry`, `wait`, `amend`, `fallback` or `redeclare`."""
    tool: str
    reason: str
    changes: NotRequired[dict[str, Any] | None]


class QueuedData(StepData):
    tool: str
    agent: str
    reason: str
    returned: NotRequired[int]


class DequeuedData(StepData):
    tool: str
    agent: str
    reason: str
    seconds: float


class ApprovalRequiredData(StepData):
    approvals: list[dict[str, Any]] | None
    subtask: NotRequired[str]


class ApprovalDecidedData(StepData, total=False):
    approved: Required[bool | None]
    by: str
    reason: str
    subtask: str


class SubTaskData(StepData):
    subtask: str
    spent: NotRequired[dict[str, Any]]
    status: NotRequired[Status]
    error: NotRequired[ErrorData]
    tools: NotRequired[list[str]]
    """Up to ten of the tools that it ran."""


class SubTaskReusedData(StepData):
    subtask: str


class NotTakenData(StepData):
    reason: str
    values: NotRequired[dict[str, Any]]


class LoopData(StepData):
    count: int
    """Until `loop_ended`, each item has a step's events, as `step[index]`."""
    not_taken: NotRequired[list[int] | None]


class LoopEndedData(StepData):
    error: NotRequired[ErrorData]


class WaitData(StepData, total=False):
    expires_at: Required[float]
    signal: str
    question: str
    schema: dict[str, Any] | None


class WaitEndedData(StepData):
    signal_id: NotRequired[str]
    data: NotRequired[Any]


class SignalData(Data):
    name: str
    signal_id: str
    by: str
    data: NotRequired[Any]
    to_step: NotRequired[str]
    withheld: NotRequired[bool]


class SignalPassedData(Data):
    name: str
    signal_id: str
    to_task: str
    to_step: str


class SubTaskPausedData(StepData):
    subtask: str
    pauses: list[dict[str, Any]] | None
    ended: NotRequired[list[dict[str, Any]] | None]


class UndosAdoptedData(StepData):
    subtask: str
    undos: NotRequired[dict[str, str] | None]


class RunData(StepData):
    agent: NotRequired[str]
    tool: NotRequired[str]
    run_version: NotRequired[int | str]


class ExecutionData(RunData):
    attempt: int
    version: int | str
    replica: NotRequired[str]
    replayed: NotRequired[int]


class SuspendData(RunData):
    attempt: int
    reason: Literal["wait", "handover", "crash", "code", "continue"]
    differs: NotRequired[str]
    """With the reason `code`: how the code differs from the history."""
    input: NotRequired[dict[str, Any] | None]


class DropData(StepData):
    key: str


class StopData(Data, total=False):
    error: ErrorData
    by: str


class FinishData(Data):
    status: Status
    answer: str | None
    error: NotRequired[ErrorData]
    warnings: NotRequired[list[str] | None]
    artifacts: NotRequired[list[dict[str, Any]] | None]
    spent: dict[str, Any]
    erased: NotRequired[dict[str, str]]


Event = (
    CloudEvent[Literal["taskyard.start"], StartData]
    | CloudEvent[Literal["taskyard.plan"], PlanData]
    | CloudEvent[Literal["taskyard.budget"], BudgetData]
    | CloudEvent[Literal["taskyard.route"], RouteData]
    | CloudEvent[Literal["taskyard.large_input"], LargeInputData]
    | CloudEvent[Literal["taskyard.grant"], GrantData]
    | CloudEvent[Literal["taskyard.deny"], DenyData]
    | CloudEvent[Literal["taskyard.dispatch"], DispatchData]
    | CloudEvent[Literal["taskyard.observe"], ObserveData]
    | CloudEvent[Literal["taskyard.review"], ReviewData]
    | CloudEvent[Literal["taskyard.revise"], ReviseData]
    | CloudEvent[Literal["taskyard.approval_required"], ApprovalRequiredData]
    | CloudEvent[Literal["taskyard.approval_decided"], ApprovalDecidedData]
    | CloudEvent[Literal["taskyard.subtask"], SubTaskData]
    | CloudEvent[Literal["taskyard.subtask_reused"], SubTaskReusedData]
    | CloudEvent[Literal["taskyard.not_taken"], NotTakenData]
    | CloudEvent[Literal["taskyard.loop"], LoopData]
    | CloudEvent[Literal["taskyard.loop_ended"], LoopEndedData]
    | CloudEvent[Literal["taskyard.queued"], QueuedData]
    | CloudEvent[Literal["taskyard.dequeued"], DequeuedData]
    | CloudEvent[Literal["taskyard.wait"], WaitData]
    | CloudEvent[Literal["taskyard.wait_ended"], WaitEndedData]
    | CloudEvent[Literal["taskyard.signal"], SignalData]
    | CloudEvent[Literal["taskyard.signal_passed"], SignalPassedData]
    | CloudEvent[Literal["taskyard.subtask_paused"], SubTaskPausedData]
    | CloudEvent[Literal["taskyard.undos_adopted"], UndosAdoptedData]
    | CloudEvent[Literal["taskyard.execution"], ExecutionData]
    | CloudEvent[Literal["taskyard.suspend"], SuspendData]
    | CloudEvent[Literal["taskyard.drop"], DropData]
    | CloudEvent[Literal["taskyard.stop"], StopData]
    | CloudEvent[Literal["taskyard.error"], FailureData]
    | CloudEvent[Literal["taskyard.takeover", "taskyard.park"], Data]
    | CloudEvent[Literal["taskyard.finish"], FinishData]
)
"""Compare `event["type"]`, and a type checker knows the fields of `event["data"]`. A newer mesh may add types."""
