"""What every scenario is given, and gives back."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec

from taskyard import Result, TaskyardError
from taskyard.client.admin import AdminClient


@dataclass(frozen=True)
class Bench:
    client: AdminClient
    tasks: int | None
    """How many to run. With None, each scenario has its own number."""
    in_flight: int


class Figure(msgspec.Struct):
    name: str
    value: float
    unit: str


Scenario = Callable[[Bench], Awaitable[list[Figure]]]


def wrong_result(result: Result, expected: str = "echo its value") -> TaskyardError:
    """The error that ends a scenario whose task went wrong, since its figures would mean nothing."""
    problem = f"Task {result.task_id} did not {expected}, so nothing is reported. It is {result.status}"
    return TaskyardError("tool_failed", f"{problem}: {result.answer[:500]}")
