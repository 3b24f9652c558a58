"""What a task's attempts and sub-tasks may ask of its `TaskRunner`."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Protocol, TypeVar

from taskyard.journal.state import State
from taskyard_planner.engine.inputs import Input
from taskyard_planner.runtime.context import PlannerContext

T = TypeVar("T")


class RunningTask(Protocol):
    context: PlannerContext
    state: State
    """Read it again after each await, since it may be replaced when another planner has appended."""
    on_change: list[Callable[[], None]]
    """Each is called when the journal has been written or read."""

    @property
    def stored(self) -> int:
        """How many of the facts in `state` are stored."""

    async def offer(self, given: Input) -> None:
        """Give the engine an input, and return once all that follows from it at once is stored."""

    def post(self, given: Input) -> None:
        """Give the engine an input."""

    async def store(self, given: Input) -> None:
        """Give the engine an input, and return once the facts that follow from it are stored."""

    async def confirm_held(self) -> None:
        """Return once this planner is known to have held the task a moment ago. After a freeze, it may not."""

    async def changed(self) -> None:
        """Return once the journal has next been written or read."""

    def start(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> "asyncio.Task[T | None]":
        """Run something until the task ends or parks, unless work with this key is under way."""
