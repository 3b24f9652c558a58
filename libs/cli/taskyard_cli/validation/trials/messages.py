"""What the command and its worker process say to each other, one line of JSON at a time."""

from typing import Any, Literal

from msgspec import Struct

from taskyard.contract.errors import Error
from taskyard.contract.messages.runs import RunHistory


class Loaded(Struct):
    """The worker's first line: the agents in the file, or why it cannot be loaded."""

    agents: list[str] = []
    error: Error | None = None


class Trial(Struct):
    caller: str
    task_id: str
    run: RunHistory
    served_schema: dict[str, Any] | None
    """The input schema of the run's workflow, as the catalog has it."""


class Verdict(Struct, frozen=True):
    kind: Literal["fits", "differs", "cannot_tell"]
    detail: str = ""
    has_hung: bool = False
