"""What Taskyard supports, and what each feature needs. `taskyard features` prints this table."""

import os
from dataclasses import dataclass
from importlib.util import find_spec

from taskyard.contract.errors import TaskyardError
from taskyard_cli.plugins import OPTIONAL, is_set
from taskyard_embeddings import local_model

EXTRAS = {
    "model": ("pydantic_ai", "genai_prices"),
    "local": ("llguidance", "onnx"),
    "bridge": ("mcp", "a2a"),
    "gateway": ("fastapi", "uvicorn", "a2a", "ag_ui", "mcp"),
    "postgres": ("psycopg",),
}
"""For each extra, the modules that show it is installed. They are looked for, and never imported."""


@dataclass(frozen=True)
class Feature:
    about: str
    extra: str | None = None
    setting: str | None = None
    service: str | None = None
    """The service that cannot start without the extra."""
    supported: bool = True

    def lacks(self) -> list[str]:
        """What the user must still install or set to use it."""
        install = [how_to_install(self.extra)] if self.extra and not is_installed(self.extra) else []
        if self.extra == "model" and _is_local_only():
            return [*install, f"set {self.setting} to a provider's model"]
        if self.extra == "local":
            return install + ([] if local_model.is_named_in(os.environ) else [f"set {self.setting}"])
        return install + ([f"set {self.setting}"] if self.setting and not is_set(self.setting) else [])


def is_installed(extra: str) -> bool:
    return all(find_spec(module) for module in EXTRAS[extra])


def how_to_install(extra: str) -> str:
    return f"pip install 'taskyard[{extra}]'"


def check_installed(service: str) -> None:
    extra = next((each.extra for each in FEATURES.values() if each.service == service), None)
    if extra == "model" and _is_local_only():
        extra = "local"
    if extra and not is_installed(extra):
        message = f"{service} needs the extra `{extra}`. Install it with: {how_to_install(extra)}"
        raise TaskyardError("unavailable", message)


def _is_local_only() -> bool:
    return local_model.is_local(os.environ.get("TASKYARD_MODEL", ""))


def _of_agent(service: str, extra: str | None, about: str) -> Feature:
    return Feature(about, extra, OPTIONAL[service], service)


def _of_gateway(about: str, setting: str | None = None) -> Feature:
    return Feature(about, "gateway", setting, "gateway")


def _unsupported(about: str) -> Feature:
    return Feature(about, supported=False)


FEATURES = {
    "tasks": Feature("Plain words or JSON steps over NATS, with retries, sub-tasks and cancels"),
    "loops": Feature("Conditions and loops in a plan"),
    "waits": Feature("Steps that sleep, wait for a signal or ask a person, for up to a year"),
    "undo": Feature("Steps that are taken back if their task does not complete"),
    "workflows": Feature("Python functions whose calls are steps, replayed after a crash or a wait"),
    "caller-tools": Feature("Tools that a task offers, and that its own caller runs"),
    "threads": Feature("Follow-ups to an earlier task"),
    "batches": Feature("One task a line, resumed when run again"),
    "templates": Feature("Named plans with typed parameters, written or saved from a task"),
    "schedules": Feature("Tasks at set times, by cron with a time zone or at an interval"),
    "limits": Feature("Rates, exclusive inputs, priorities and pauses, for which steps queue"),
    "search": Feature("Finding tasks by label, words, capability, status and time"),
    "reruns": Feature("Running a finished task again from a step, with a changed input"),
    "agents": Feature("Your own tools, in Python or YAML manifests"),
    "policy": Feature("Scopes, budgets and approvals"),
    "secure-mesh": Feature("A NATS account for each caller and agent, and TLS"),
    "audit": Feature("A signed hash chain of every event, in SQLite"),
    "backups": Feature("Copying and restoring a running mesh"),
    "audit-postgres": Feature("The audit in PostgreSQL", "postgres", "TASKYARD_AUDIT_DATABASE"),
    "traces": Feature("One OpenTelemetry trace a task, over OTLP", setting="OTEL_EXPORTER_OTLP_ENDPOINT"),
    "metrics": Feature("Health checks and Prometheus metrics", setting="TASKYARD_MONITOR_ADDRESS"),
    "model": _of_agent("model-agent", "model", "A language model plans, reviews and streams the answer"),
    "local-model": Feature(
        "A small model on the CPU chooses and fills one tool, with no key", "local", "TASKYARD_MODEL=local"
    ),
    "skills": _of_agent(
        "model-agent", "model", "Markdown instructions for the model, from the folder in TASKYARD_SKILLS"
    ),
    "memory": _of_agent("knowledge-agent", None, "Notes that are private to a caller"),
    "documents": _of_agent("knowledge-agent", None, "Search of an operator's PDF, Word, HTML and text files"),
    "tables": _of_agent("knowledge-agent", None, "Read-only queries of an operator's CSV, Excel and SQLite tables"),
    "mcp-tools": _of_agent("bridge-agent", "bridge", "The tools of MCP servers, over stdio or streamable HTTP"),
    "a2a-agents": _of_agent("bridge-agent", "bridge", "The skills of remote A2A agents, as tools"),
    "nats-tools": _of_agent("bridge-agent", "bridge", "NATS responders and micro services, as tools"),
    "gateway": _of_gateway("HTTP for those who do not speak NATS, with API keys"),
    "oidc": _of_gateway("Logging in to the gateway with an OpenID Connect token", "TASKYARD_OIDC_ISSUER"),
    "rest": _of_gateway("Tasks and templates over REST, with OpenAPI and resumable streams"),
    "a2a": _of_gateway("The mesh as an A2A agent, in versions 1.0 and 0.3"),
    "ag-ui": _of_gateway(
        "The mesh as an AG-UI agent, with the client's tools, and approvals and questions as interrupts"
    ),
    "mcp": _of_gateway("The mesh as an MCP server, over streamable HTTP or stdio"),
    "foundry": _of_gateway("Foundry's hosted-agent routes, for the openai client too"),
    "foundry-brokered": _of_gateway("Foundry's brokered mode, in which the client runs its own tools"),
    "orka": _of_gateway("Orka's harness protocol, in observed mode", "TASKYARD_ORKA"),
    "orka-brokered": _of_gateway("Orka's brokered mode, in which Orka runs its own tools", "TASKYARD_ORKA"),
    "console": _of_gateway("Tasks, approvals and the catalog in a browser"),
    "a2a-push-notifications": _unsupported("Webhooks for an A2A task. Follow its events, or poll it"),
    "a2a-grpc": _unsupported("A2A over gRPC"),
    "mcp-sampling": _unsupported("An MCP server calling the mesh's model"),
    "mcp-elicitation": _unsupported("A bridged MCP server asking the caller a question"),
    "sandbox": _unsupported("Isolating a tool's code. Run its agent in a container"),
    "media": _unsupported("Images, audio or files as a task's input"),
    "other-brokers": _unsupported("Kafka, RabbitMQ or Redis in place of NATS"),
    "windows": _unsupported("Running the command or a service on Windows"),
}
