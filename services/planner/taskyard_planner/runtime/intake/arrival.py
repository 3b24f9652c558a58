"""A queued task as it arrives, from a caller or from a parent, and the `start` that it is given.

`start` holds a hash of the body, to tell a copy of the task from another one. If the body may hold a secret, the hash
has a secret salt, so that nobody can test guesses against it.
"""

import hashlib
import os
from dataclasses import dataclass

import msgspec

import taskyard_conditions
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.parsing import named_id, parse_task
from taskyard.contract.result import Rerun
from taskyard.contract.task import Budget, Task
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.telemetry import propagation, tracing
from taskyard.telemetry.masking import conceal, scrub
from taskyard_planner.adapters.ports import Delivery
from taskyard_planner.adapters.queues import default_id
from taskyard_planner.adapters.wakes import NewSubTask
from taskyard_planner.engine.planning.preflight import ToolIndex, may_hold_secret

DEFAULT_BUDGET = Budget(usd=5, seconds=3600)
_CORRELATION_CHARS = 1024
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


@dataclass(slots=True)
class Arrival:
    delivery: Delivery
    caller: str
    subtask: NewSubTask | None = None

    @property
    def body(self) -> bytes:
        return bytes(self.subtask.body) if self.subtask else self.delivery.body

    @property
    def reply_to(self) -> str | None:
        return self.delivery.header(subjects.REPLY_TO)

    @property
    def is_ask(self) -> bool:
        return self.delivery.header(subjects.ASK_ID) is not None

    def parse(self, settings: Settings) -> Task:
        if not subjects.is_caller(self.caller):
            raise TaskyardError("invalid_task", f"{self.caller[:140]!r} cannot name a caller.")
        if len(self.delivery.header(subjects.CORRELATION_ID) or "") > _CORRELATION_CHARS:
            raise TaskyardError("too_large", f"The Correlation-Id is over {_CORRELATION_CHARS:,} characters.")
        task = parse_task(
            self.body, settings, self.subtask.parent.depth if self.subtask else 0, taskyard_conditions.check
        )
        if self.subtask and self.subtask.retry_of:
            return msgspec.structs.replace(task, retry_of=self.subtask.retry_of, force=self.subtask.force)
        return task

    def task_id(self, task: Task | None) -> str:
        """The same at every delivery, even if the caller gave none."""
        if self.subtask:
            return self.subtask.task_id
        named = task.task_id if task else named_id(self.body)
        return named or default_id(self.delivery)

    def correlation_id(self, task_id: str) -> str:
        if self.subtask:
            return self.subtask.correlation_id
        given = self.delivery.header(subjects.CORRELATION_ID)
        # An id may hold line breaks or outer spaces, and a header cannot.
        plain = task_id.isprintable() and task_id == task_id.strip()
        return given[:_CORRELATION_CHARS] if given else task_id if plain else subjects.encode_id(task_id)

    def caller_context(self) -> propagation.Incoming:
        if sub := self.subtask:
            return propagation.Incoming(tracing.parse_trace(sub.traceparent, sub.tracestate), sub.baggage)
        return propagation.extract_from_message(self.delivery.headers)

    def trace(self, parent: tracing.Trace | None) -> tracing.Trace:
        """Derived from the message, so that spans from a planner that died before its first append have a parent."""
        run, exporter = self._hash("run")[:16], tracing.exporter.get()
        own = parent.at(run) if parent else tracing.Trace(self._hash("trace")[:32], run)
        return own._replace(sampled=exporter.samples(own.trace_id, parent)) if exporter else own

    def start(
        self, task: Task, holder: str, settings: Settings, retried: facts.Start | None, tools: ToolIndex
    ) -> facts.Start:
        parent, baggage = self.caller_context()
        trace, sub = self.trace(parent), self.subtask
        scopes = sub.scopes if sub else retried.scopes if retried else []
        budget = _with_defaults(task.budget, sub.budget if sub else retried.budget if retried else DEFAULT_BUDGET)
        if sub and budget.seconds and sub.budget.seconds:
            budget = msgspec.structs.replace(budget, seconds=min(budget.seconds, sub.budget.seconds))
        text = task.text or (retried.text if retried else None)
        inherited_priority = sub.priority if sub else retried.priority if retried else 0
        secrets = sub.secrets if sub else []
        own_labels = conceal(task.labels, (), secrets)  # A reference may have put a secret into one.
        salt = os.urandom(16).hex() if secrets or task.set_ or may_hold_secret(task, tools) else ""
        names = {step: list(inputs) for step, inputs in task.set_.items()}
        return facts.Start(
            run=trace.span_id,
            text=scrub(text, sub.secrets) if sub and text else text,
            digest=_digest(task, trace.span_id + salt),
            salted=bool(salt),
            correlation_id=self.correlation_id(self.task_id(task)),
            traceparent=trace.header,
            tracestate=trace.state,
            baggage=baggage,
            live_seconds=settings.trace_live_seconds if trace.sampled and tracing.exporter.get() else 0.0,
            parent_span=parent.span_id if parent else None,
            queued_at=self.delivery.stored_at,
            driver=self.delivery.id,
            holder=holder,
            reply_to=(self.reply_to or "")[:1024] or None,
            is_ask=self.is_ask,
            budget=budget,
            scopes=scopes if task.scopes is None else [*scopes, task.scopes],
            parent=sub.parent if sub else None,
            thread_id=task.thread_id or (retried.thread_id if retried and not retried.parent else None),
            retry_of=task.retry_of,
            rerun=Rerun(from_step=task.from_, inputs=names) if task.is_rerun else None,
            dry_run=task.dry_run,
            demo=settings.demo,
            labels=(sub.labels if sub else retried.labels if retried else {}) | own_labels,
            template=task.template or (retried.template if retried else None),
            priority=inherited_priority if task.priority is None else task.priority,
            tools=retried.tools if retried else task.tools,
            secrets=[*secrets, salt] if salt else None,
        )

    def _hash(self, purpose: str) -> str:
        return hashlib.sha256(f"{purpose}/{self.delivery.id}".encode()).hexdigest()


def is_same_task(task: Task, start: facts.Start) -> bool:
    """Whether this is the body that a task was started with."""
    return _digest(task, start.run + (start.secrets[-1] if start.salted else "")) == start.digest


def if_erased(state: State, advice: str = "Its id stays taken, so that it is not run twice.") -> Error | None:
    """The refusal of a request that needs an erased task's content."""
    return Error("conflict", f"{state.finish.answer} {advice}") if state.finish and state.finish.erased else None


def _digest(task: Task, salt: str) -> str:
    """The same for two bodies that differ only in spacing, key order or spelt-out defaults."""
    unnamed = msgspec.structs.replace(task, task_id=None, template=None)
    return hashlib.sha256(salt.encode() + _encode_sorted(unnamed)).hexdigest()


def _with_defaults(asked: Budget | None, default: Budget) -> Budget:
    return msgspec.structs.replace(default, **msgspec.to_builtins(asked)) if asked else default
