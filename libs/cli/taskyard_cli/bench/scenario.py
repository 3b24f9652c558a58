"""What every scenario is given, and gives back."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec

from taskyard.client.admin import AdminClient


@dataclass(frozen=True)
class Bench:
    client: AdminClient
    tasks: int | None
    """None leaves it to the scenario."""
    in_flight: int


class Figure(msgspec.Struct):
    name: str
    value: float
    unit: str


Scenario = Callable[[Bench], Awaitable[list[Figure]]]
