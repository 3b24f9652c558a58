"""What any replica may say or be told: its place in the roll call, its joining, and what it gave up on."""

from typing import Any

from msgspec import Raw, field

from taskyard.contract.errors import Error
from taskyard.contract.manifest import VersionId, VersionLabel
from taskyard.contract.messages import Message


class RollCall(Message):
    inbox: str
    key: str


class Replica(Message):
    service: str
    replica: str
    instance: str = ""
    """New at each start. A container that is restarted with other code keeps its `replica`."""
    notes: dict[str, Any] = field(default_factory=dict)
    """What `doctor` should know. A `warning` is shown as one."""
    handled: int = 0
    """Since the process started: a planner's tasks, an agent's steps, an auditor's events, or others' requests."""
    errors: int = 0
    """Those of them that failed. For an auditor, the tries at sealing that failed."""
    version: VersionLabel = ""
    version_id: VersionId = ""


class Joined(Message):
    """A planner's answer to a replica that offers its version."""

    error: Error | None = None


class DeadLetter(Message, kw_only=True):
    """A message that was given up on, kept for inspection."""

    format: int
    service: str
    caller: str
    task_id: str
    step: str | None = None
    reason: str
    body: Raw
