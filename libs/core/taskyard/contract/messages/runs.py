"""The runs of workflows that have not ended, as the verbs `workflows` and `workflow-history` give them."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from taskyard.contract.messages import Message
from taskyard.contract.messages.workflows import Record, Version
from taskyard.contract.task import Id


class RunsRequest(Message):
    owner: str | None = None
    """Left out, it is everyone for an operator, and the caller for anyone else."""
    agent: Id | None = None
    waiting_for_code: bool = False
    """List only those. The counts are still of all."""
    cursor: str | None = None
    limit: Annotated[int, Meta(ge=1, le=500)] = 100


class RunCount(Struct, kw_only=True):
    """The open runs of one workflow that began under one version."""

    agent: str
    workflow: str
    version: str
    open: int
    waiting_for_code: int


class OpenRun(Struct, kw_only=True):
    caller: str
    task_id: str
    step: str
    agent: str
    workflow: str
    version: str
    differs: str | None
    """Set if it waits for code."""


class RunsPage(Struct, kw_only=True):
    owner: str | None = None
    """Whose runs these are. None for everyone's."""
    counts: list[RunCount] = []
    """On the first page."""
    runs: list[OpenRun] = []
    cursor: str | None = None
    is_behind: bool = False
    """The auditor has yet to read a part of the journal, so runs may be missing."""


class RunHistory(Struct, kw_only=True):
    """All that a replica is given to replay one run."""

    step: str
    agent: str
    workflow: str
    capabilities: list[str]
    """A workflow must offer one of these to go on with the run."""
    version: Version | None
    """None if it has started afresh, and no replica has taken it up yet."""
    is_open: bool
    input: dict[str, Any] = {}
    records: list[Record] = []
    waits: list[str] = []
    """The keys of the calls that wait for a signal."""
    secrets: list[str] = []
    """The values to keep out of messages."""
    is_withheld: bool = False
    """Its task holds secrets, so the input and the records are left out."""


class RunHistories(Struct):
    runs: list[RunHistory]
