"""The latest note of progress of each running tool. Every planner hears them all, so any can answer `get`."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec
from cachetools import TTLCache
from nats.aio.msg import Msg

from taskyard.bus.connection import Bus
from taskyard.contract import subjects
from taskyard.contract.messages.attempts import NOTE_CHARS, AttemptNote
from taskyard.contract.result import ProgressNote
from taskyard.journal.state import State
from taskyard.journal.step_state import LocalStep, StepState, ToolStep
from taskyard.telemetry.masking import scrub

_MOST_KEPT = 20_000
_KEPT_SECONDS = 60
"""An agent repeats a note for as long as it holds."""
_decode = msgspec.json.Decoder(AttemptNote).decode


class _Source(NamedTuple):
    """An attempt. The agent's name is from the subject, so no agent can speak for another's step."""

    agent: str
    run: str
    step: str
    attempt: int


class HeardNotes:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._latest: TTLCache[tuple[_Source, str], AttemptNote] = TTLCache(_MOST_KEPT, _KEPT_SECONDS, time.monotonic)
        self._listeners: dict[_Source, Callable[[AttemptNote], None]] = {}

    async def start(self) -> None:
        await self._bus.subscribe(subjects.notes("*"), self._receive)

    def of_task(self, state: State) -> dict[str, ProgressNote]:
        """By step, for those that are running."""
        found = {}
        for step in state.active.values() if self._latest else ():
            sender, key = (step.workflow, step.key) if isinstance(step, LocalStep) else (step, "")
            if step.is_running and (source := _source(state, sender)) and (note := self._latest.get((source, key))):
                found[step.id] = masked(state, note)
        return found

    @contextlib.contextmanager
    def listen(
        self, agent: str, run: str, step: str, attempt: int, hear: Callable[[AttemptNote], None]
    ) -> Iterator[None]:
        self._listeners[source := _Source(agent, run, step, attempt)] = hear
        try:
            yield
        finally:
            if self._listeners.get(source) is hear:  # A later runner of the same task may have replaced it.
                del self._listeners[source]

    def _receive(self, message: Msg) -> None:
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            note = _decode(message.data)
            source = _Source(message.subject.split(".")[2], note.run, note.step, note.attempt)
            self._latest[source, note.key] = note
            if hear := self._listeners.get(source):
                hear(note)


def masked(state: State, note: AttemptNote) -> ProgressNote:
    """An agent masks only the secrets in its own step's input."""
    return ProgressNote(scrub(note.text, state.known_secrets)[:NOTE_CHARS], note.fraction)


def _source(state: State, step: StepState | None) -> _Source | None:
    if isinstance(step, ToolStep) and step.tool:
        return _Source(step.tool.agent, state.run, step.id, step.attempt)
    return None
