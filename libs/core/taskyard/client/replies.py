"""The types of the Client's replies that are plain dicts at run time. A test holds them to what the planner sends."""

from typing import Any, TypedDict

from taskyard.contract.events import ErrorData, Event
from taskyard.contract.result import Status


class ToolInfo(TypedDict):
    """The main fields of a tool's manifest."""

    name: str
    agent: str
    capabilities: list[str]
    description: str
    examples: list[str]
    scope: str
    risk: str
    idempotent: bool
    priority: int
    cost_usd: float
    cost_tokens: int
    timeout: float
    retries: int
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    text: str
    skill: dict[str, Any] | None
    workflow: bool


class CapabilityInfo(TypedDict):
    name: str
    needs_approval: bool
    tools: list[ToolInfo]


class ServiceInfo(TypedDict):
    name: str
    replicas: list[dict[str, Any]]
    backlog: int | None


class MeshInfo(TypedDict):
    services: list[ServiceInfo]
    demo: bool
    kept_out: list[dict[str, Any]]


class TemplateInfo(TypedDict):
    name: str
    description: str
    parameters: dict[str, Any]
    steps: list[Any]
    parallel: bool
    on_failure: str | None
    shared: bool


class History(TypedDict):
    """The JSON form of a `Result`, with the task's events."""

    task_id: str
    status: Status
    answer: str
    plan: list[dict[str, Any]]
    results: dict[str, dict[str, Any]]
    error: ErrorData | None
    warnings: list[str]
    trace_id: str
    trace_url: str | None
    demo: bool
    waiting_for: str | None
    approvals: list[dict[str, Any]]
    spent: dict[str, Any]
    artifacts: list[dict[str, Any]]
    questions: list[dict[str, Any]]
    pauses: list[dict[str, Any]]
    undone: dict[str, dict[str, Any]]
    labels: dict[str, str]
    parent: str | None
    tool_calls: list[dict[str, Any]]
    progress: dict[str, dict[str, Any]]
    retry_of: str | None
    rerun: dict[str, Any] | None
    erased: dict[str, str] | None
    events: list[Event]
