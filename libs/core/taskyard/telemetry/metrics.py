"""The mesh's Prometheus metrics. It is imported only by a process that can be scraped.

Planners report them, except where a help text names another service. The label `component` is a service's name. The
gateway adds `taskyard_http_*`, and bridge-agent adds `taskyard_bridge_calls`, which the dashboard does not show.
`/metrics` also has the usual `process_*` series, and any that an agent registers with prometheus-client.

Gauges are read at each scrape, and left out if that takes over 2 s. A task that sleeps, or waits for a signal or an
answer, is in none of them, so it raises no alert.
"""

from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from typing import Any, get_args

from prometheus_client import Counter, Histogram, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily, Metric

from taskyard.contract.messages.schedules import SkipReason
from taskyard.contract.result import UNFINISHED, Status

Readings = Mapping[str, float | Mapping[str, float]]
"""Gauges by name. One that has a label gives a number for each of the label's values."""

_MOST_AGENTS = 100
_OTHER_AGENTS = "_other"
"""No agent can have this name."""
_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
_DAY = 86400
_WAIT_SECONDS = (1, 10, 60, 300, 1800, 3600, 4 * 3600, _DAY, 3 * _DAY, 7 * _DAY, 30 * _DAY, 366 * _DAY)
_WAIT_OUTCOMES = {
    "sleep": ("elapsed", "stopped"),
    "signal": ("received", "timed_out", "stopped"),
    "question": ("received", "timed_out", "stopped"),
    "tool": ("received", "timed_out", "stopped"),
    "queue": ("served", "stopped"),
    "approval": ("approved", "refused", "timed_out", "stopped"),
}
_GAUGES = {
    "live": ("", "1 unless the process's event loop is stuck."),
    "ready": ("component", "1 while this replica serves, and is connected to NATS."),
    "warning": ("component", "1 while this replica has a warning, which `taskyard doctor` shows."),
    "task_backlog": ("", "Unfinished tasks that are not parked. Mesh-wide: take the max."),
    "step_backlog": ("agent", "Steps that are held back, queued or running. Mesh-wide: take the max."),
    "queued_steps": ("agent", "Steps that wait for a rate, a key or a resume. Mesh-wide: take the max."),
    "paused": (
        "agent",
        "How many of the agent's tools are paused. The whole agent counts as one. Mesh-wide: take the max.",
    ),
    "audit_backlog": ("", "Appends to the journal that are not yet sealed. Mesh-wide: take the max."),
    "audit_lag_seconds": ("", "The age of the oldest append that is not yet sealed. Mesh-wide: take the max."),
    "approvals_waiting": ("", "Steps that wait for an operator, as the auditor knows them. Mesh-wide: take the max."),
    "approval_age_seconds": ("", "The longest wait for an operator, as the auditor knows it. Mesh-wide: take the max."),
    "erasures_pending": (
        "",
        "Erasures that are not complete. The planner logs what they wait for. Mesh-wide: take the max.",
    ),
    "tasks_waiting_for_code": (
        "",
        "Tasks with a workflow whose code no replica has, as the auditor knows them. Mesh-wide: take the max.",
    ),
}


class Metrics:
    """The counters and histograms. A process has one, in prometheus-client's default registry."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.tasks = Counter("taskyard_tasks", "Tasks and sub-tasks that ended or were rejected.", ["status"])
        self.task_seconds = _histogram(
            "task_seconds", "From a task's arrival in the queue to its end, with any sleep or wait.", "status"
        )
        self.steps = Counter(
            "taskyard_steps",
            "Attempts that were answered. A workflow's local step counts for its agent.",
            ["agent", "outcome"],
        )
        self.step_seconds = _histogram(
            "step_seconds",
            "From an attempt's dispatch to its reply, with any time that a planner held it back.",
            "agent",
        )
        self.queue_wait = _histogram(
            "queue_wait_seconds", "How long a task or a step lay in NATS. A step's own agent reports it.", "component"
        )
        self.retries = Counter(
            "taskyard_retries",
            "Attempts after a step's first: retries, fallbacks and revised inputs, but not replays.",
            ["agent"],
        )
        self.yields = Counter("taskyard_yields", "Times that a queued step made way for a more urgent one.", ["agent"])
        self.denials = Counter(
            "taskyard_denials", "Times that the policy, a budget or an operator refused a step its tool.", ["reason"]
        )
        self.usd = Counter("taskyard_spent_usd", "What steps cost, in US dollars.", ["agent"])
        self.tokens = Counter("taskyard_spent_tokens", "What steps cost, in a model's tokens.", ["agent"])
        self.waits = Counter(
            "taskyard_waits",
            "Sleeps and waits that ended. One is `stopped` if its task ended or stopped first.",
            ["kind", "outcome"],
        )
        self.wait_seconds = _histogram("wait_seconds", "How long a sleep or a wait lasted.", "kind", _WAIT_SECONDS)
        self.signals = Counter("taskyard_signals", "Signals that a step took, or that a task left unread.", ["outcome"])
        self.undos = Counter(
            "taskyard_undos", "Undos that ended. One that was refused, or had no time left, has failed.", ["outcome"]
        )
        self.loop_items = Counter("taskyard_loop_items", "Items of loops that ended.", ["outcome"])
        self.steps_not_taken = Counter(
            "taskyard_steps_not_taken", "Steps that had no reason to run, other than a loop's items."
        )
        self.task_retries = Counter(
            "taskyard_task_retries", "Tasks that began as a retry or a rerun, other than sub-tasks.", ["kind"]
        )
        self.schedule_ticks = Counter(
            "taskyard_schedule_ticks", "Ticks of schedules, as `ran` or the reason for a skip.", ["outcome"]
        )
        self.search_seconds = Histogram(
            "taskyard_search_seconds", "How long the auditor's database took for a page of `list`.", buckets=_SECONDS
        )
        self.tasks_erased = Counter("taskyard_tasks_erased", "Tasks whose content was erased.")
        self.audit_events_cut = Counter("taskyard_audit_events_cut", "Events that the auditor's retention removed.")
        self.readers: list[Callable[[], Awaitable[Readings]]] = []
        """Functions that read gauges. They are called only at a scrape, since they query NATS or a database."""
        self.backlog_of: Callable[[str], Coroutine[Any, Any, int | None]] | None = None
        """Set by a planner. It gives one agent's backlog, or None for an agent that has no queue."""
        self._agents: set[str] = set()

    def expect_tasks(self) -> None:
        """Start the tasks' series at zero, since Prometheus sees no rise in a series that begins at one."""
        for status in get_args(Status):
            if status not in UNFINISHED:
                self.tasks.labels(status)
        self.task_seconds.labels("completed")
        self.queue_wait.labels("planner")
        for reason in ("denied", "blocked", "over_budget", "refused", "expired"):
            self.denials.labels(reason)
        for kind, outcomes in _WAIT_OUTCOMES.items():
            self.wait_seconds.labels(kind)
            for outcome in outcomes:
                self.waits.labels(kind, outcome)
        for counter, outcomes in (
            (self.signals, ("taken", "unread")),
            (self.undos, ("succeeded", "failed")),
            (self.loop_items, ("succeeded", "failed", "skipped", "not_taken")),
            (self.schedule_ticks, ("ran", *get_args(SkipReason))),
        ):
            for outcome in outcomes:
                counter.labels(outcome)

    def agent(self, name: str) -> str:
        """An agent's label. On an open mesh anyone can add agents, so those after the first 100 share `_other`."""
        if name not in self._agents and len(self._agents) >= _MOST_AGENTS:
            name = _OTHER_AGENTS
        if name not in self._agents:
            self._agents.add(name)
            for metric in (self.step_seconds, self.retries, self.usd, self.tokens):
                metric.labels(name)
            for outcome in ("ok", "error"):
                self.steps.labels(name, outcome)
        return name


class Gauges:
    """The readings of one scrape. A gauge that could not be read is left out, and never stale."""

    def __init__(self, readings: Readings) -> None:
        self._readings = readings

    def collect(self) -> Iterator[Metric]:
        for name, reading in self._readings.items():
            label, meaning = _GAUGES[name]
            gauge = GaugeMetricFamily(f"taskyard_{name}", meaning, labels=[label] if label else [])
            for value, number in reading.items() if isinstance(reading, Mapping) else [("", reading)]:
                gauge.add_metric([value], number)
            yield gauge


def _histogram(name: str, meaning: str, label: str, buckets: Sequence[float] = _SECONDS) -> Histogram:
    return Histogram(f"taskyard_{name}", meaning, [label], buckets=buckets)
