"""The interfaces through which the runtime reaches other processes. `service.py` supplies an adapter for each.

A call waits out an outage of NATS or of the service that it asks, unless its docstring says otherwise.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, NamedTuple, Protocol

from taskyard.contract.errors import Error
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.attempts import Attempt, AttemptReply, SubTaskReply, SubTaskRequest, Words
from taskyard.contract.messages.erasure import ToolErasure, ToolErasureReply
from taskyard.contract.messages.routing import PreviousTask, RouteReply
from taskyard.contract.messages.scoping import PolicyDecision
from taskyard.contract.messages.workflows import WorkflowReply, WorkflowRequest
from taskyard.contract.result import Result, StepNote
from taskyard.contract.task import Step
from taskyard.journal.facts import Park
from taskyard.journal.state import State
from taskyard.journal.store import Journal
from taskyard_planner.adapters.wakes import Wake
from taskyard_planner.engine.commands import Authorize


class Delivery(Protocol):
    """A message from the task queue or the wake queue. It comes again until it is acknowledged."""

    id: str
    """The same at every delivery of the message."""
    body: bytes
    count: int
    sequence: int
    stored_at: float
    received: float
    """When this planner got it, by its monotonic clock."""

    @property
    def headers(self) -> dict[str, str] | None: ...

    def header(self, name: str) -> str | None: ...

    async def ack(self) -> None: ...

    async def nak(self, delay: float = 0) -> None: ...


class TaskMessage(Delivery, Protocol):
    """A message of the task queue that was read ahead of its turn. Acknowledging it deletes it."""

    caller: str

    @property
    def task_id(self) -> str: ...


class Journals(Protocol):
    """Tasks' journals, and the nudges by which planners tell each other to read one."""

    def open(self, caller: str, task_id: str) -> Journal:
        """A cursor at the start. It raises `NewerReleaseError` at an event that this release does not know."""

    def on_append(self, journal: Journal, callback: Callable[[], None]) -> AbstractAsyncContextManager[None]: ...

    async def nudge(self, journal: Journal) -> None:
        """Tell whichever planner has the task to read its journal, or to start it ahead of its turn. It may be lost."""

    def nudge_here(self, subject: str) -> None:
        """The same for this planner alone, by the journal's subject."""

    def on_nudge(self, journal: Journal, callback: Callable[[], None]) -> AbstractContextManager[None]: ...

    def is_held(self, journal: Journal) -> bool:
        """Whether this planner listens for the task's nudges, because it runs the task or is about to."""


FindUnheld = Callable[[str, list[int]], Awaitable[list[int]]]
"""Takes a stream and sequences in it, and gives those that no planner holds."""


class Queues(Protocol):
    """The task queue, the wake queue and the dead letters."""

    async def send_wake(self, caller: str, wake: Wake) -> int:
        """Queue a wake, and give its sequence."""

    async def has_wake(self, delivery: Delivery) -> bool:
        """Whether a wake that was delivered is still in its queue."""

    async def withdraw_timer(self, caller: str, task_id: str, park: Park) -> None:
        """Delete the timer of a task that has gone on before its time. It tries once, as one left is harmless."""

    async def find_task(self, caller: str, task_id: str) -> Delivery | None:
        """A task's message, ahead of its turn."""

    def find_related(
        self, caller: str | None, labels: Mapping[str, str], tasks: Iterable[tuple[str, str]]
    ) -> AsyncIterator[TaskMessage]:
        """The messages in the task queue that have these labels, or that repeat or retry one of these tasks."""

    async def has_subtask(self, caller: str, task_id: str) -> bool:
        """Whether the wake that starts this sub-task is queued."""

    async def hand_back_orphans(self, find_unheld: FindUnheld, *, timers_until: float) -> None:
        """Hand back each task and wake that is out and that nobody holds, but for later timers. It tries once."""

    async def dead_letter(self, reason: str, caller: str, task_id: str = "", body: object = None) -> None: ...


STEP_ENDED = Error("skipped", "The step has ended, so it can start no sub-task.")


class AttemptId(NamedTuple):
    agent: str
    run: str
    key: str
    """`<the step's index>-<the attempt's number>`."""


FromAgent = AttemptReply | SubTaskRequest | ToolErasure | WorkflowRequest | Words
Listener = Callable[[FromAgent, str], None]
"""Takes a message about an attempt, and the inbox for an answer to it."""


class Agents(Protocol):
    """Agents' queues of attempts, and what agents send back."""

    async def send(self, which: AttemptId, attempt: Attempt, headers: dict[str, str]) -> bool:
        """Try once to queue an attempt. False if it is not in the queue afterwards."""

    async def is_queued(self, which: AttemptId) -> bool:
        """An attempt stays queued while it runs, until its agent has replied."""

    async def withdraw(self, which: AttemptId) -> None: ...

    async def cancel_run(self, run: str, agents: Sequence[str]) -> None:
        """Stop all of a run's attempts: those that are running, and those still queued."""

    def listen(self, which: AttemptId, listener: Listener) -> AbstractContextManager[None]: ...

    def overhear(self, which: AttemptId, listener: Listener) -> AbstractAsyncContextManager[None]:
        """Listen to what is sent to other planners about the attempt."""

    async def answer(self, inbox: str, reply: SubTaskReply | ToolErasureReply | WorkflowReply) -> None: ...

    async def is_removed(self, agent: str) -> bool:
        """Whether an agent has neither tools in the catalog nor a replica. False during an outage."""

    async def close_claim(self, agent: str, key: str, unstarted: AttemptReply, unknown: AttemptReply) -> AttemptReply:
        """Keep any replica from starting an attempt. If one has, give its reply, or `unknown` if it has died."""


class Router(Protocol):
    async def route_steps(self, state: State, steps: Sequence[Step], *, semantic: bool = False) -> RouteReply:
        """The tools for each capability that the steps name."""

    async def route_text(self, state: State, text: str | None, earlier: PreviousTask | None) -> RouteReply:
        """A plan for a text. If the rules have none, the reply holds an error, since a model may do better."""

    async def rank(self, state: State, text: str) -> list[str]:
        """Capabilities, nearest to the text first."""


class Scoper(Protocol):
    async def authorize(self, state: State, wave: Sequence[Authorize]) -> list[PolicyDecision]:
        """A policy decision for each step."""

    async def allowed(self, state: State, tools: Sequence[Manifest]) -> list[tuple[Manifest, bool]]:
        """The tools that the policy lets this task use, and whether each would wait for an operator."""


class Callers(Protocol):
    """Answers to callers."""

    async def reply(
        self, caller: str, inbox: str | None, correlation_id: str | None, answer: Any, about: State | None = None
    ) -> None: ...

    async def send_words(self, state: State, words: Words) -> None:
        """Pass on a piece of an answer that a model is writing."""

    async def send_note(self, state: State, note: StepNote) -> None:
        """Pass on a running tool's note of progress."""

    async def keep_rejection(self, caller: str, result: Result) -> None:
        """Store a rejection under its task's id, for a caller who left no inbox."""

    async def find_rejection(self, caller: str, task_id: str) -> Result | None: ...

    def rejections(self, caller: str | None) -> AsyncIterator[tuple[str, Result, float]]:
        """Each rejection, with its caller and when it was kept. With no caller, everyone's."""
