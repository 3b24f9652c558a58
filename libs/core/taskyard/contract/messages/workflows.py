"""What a running workflow and its planner say to each other, and how a workflow's calls are named.

A call's key is its branch, its name, and its own key or its count: `map@3.refund[o-17]`, or `refund:2`.
"""

import hashlib
import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from taskyard.contract.errors import Error
from taskyard.contract.messages import Message, Payload
from taskyard.contract.messages.attempts import AttemptReply, Execution
from taskyard.contract.task import Call, Id, SignalWait

CallKind = Literal["call", "step", "sleep", "wait", "value", "progress"]
"""A `step` runs in the workflow's own process. A `value` or a `progress` is only recorded, and is no step."""
Version = int | Annotated[str, Meta(max_length=64)]
Key = Annotated[str, Meta(pattern=r"\A[\w@:~.\[\]-]{1,2000}\Z")]

ANSWER_SIGNAL = "answer:"
"""With the id of its step, the signal that answers a workflow's question. So each question has its own."""
DEFAULT = "_default"
"""The name of a recorded value that a model's `default_factory` made. A replay need not ask for it."""
GIVEN_UP = "Its workflow no longer waits for it."
"""Begins the error of a call that was dropped, such as the loser of a race."""
POLL_SECONDS = 2.0
"""A planner answers within this time, so that a workflow can tell a slow call from a lost planner."""
MOST_ITEMS = 250
"""In one request."""

_PLAIN = re.compile(r"[A-Za-z0-9_-]{1,48}")
_ID_CHARS = 116
"""A step's id is at most 128 characters, and so is a signal's name. This leaves room for what is added to it."""


def as_name(text: str) -> str:
    """A text as one part of a key. Two texts never give the same."""
    if _PLAIN.fullmatch(text) and text != "undo":  # That would read as the undo of the workflow's own step.
        return text
    return "-".join(re.findall(r"[A-Za-z0-9_]+", text[:200]))[:24] + _mark(text)


def step_id(workflow: str, generation: int, key: str) -> str:
    """The id of a call's step. `generation` counts the times that the workflow has started afresh, from 1."""
    whole = f"{workflow}@{generation}.{key}" if generation > 1 else f"{workflow}.{key}"
    return whole if len(whole) <= _ID_CHARS else f"{whole[:70]}~{whole[-28:]}{_mark(whole)}"


def branch_of(key: str) -> str:
    """The branch of a call, with its last dot. It is empty for the workflow's own."""
    return key[: key.rfind(".") + 1]


def has_own_key(key: str) -> bool:
    return key.endswith("]")


def _mark(text: str) -> str:
    return "~" + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]


class Ask(Message, tag="ask", kw_only=True):
    """A call that the workflow's history lacks."""

    key: Key
    kind: CallKind
    name: Id
    digest: Annotated[str, Meta(max_length=64)] = ""
    """A hash of what is asked, by which a replay knows that it asks for the same."""
    input: dict[str, Any] = msgspec.field(default_factory=dict)
    undo: Call | None = None
    sleep: float | str | None = None
    wait: SignalWait | None = None
    idempotent: bool = False
    value: Any = None
    secrets: list[str] = msgspec.field(default_factory=list)
    """What the workflow gave as a `SecretStr` or the like."""


class Drop(Message, tag="drop"):
    """The workflow no longer waits for a call, such as one that lost a race."""

    key: Key


class Report(Message, tag="report"):
    """How a local step ended."""

    key: Key
    reply: AttemptReply


Item = Ask | Drop | Report


class WorkflowRequest(Message, tag="workflow", kw_only=True):
    """A workflow sends its news, and asks for the planner's. It may be sent again."""

    execution: Execution
    version: Version
    replica: Annotated[str, Meta(max_length=256)] = ""
    after: Annotated[int, Meta(ge=0)] = 0
    """How many records it has."""
    items: Payload | None = None
    """A list of `Item`s."""
    at_once: bool = False
    """It wants an answer as soon as they are stored, though there may be no news."""
    is_waiting: bool = False
    """As the last answer had it."""


class Record(Message, kw_only=True):
    """One entry of a workflow's history."""

    event: Literal["added", "started", "ended", "dropped"]
    """Only a local step is `started`, which tells the workflow to run it."""
    key: str
    digest: str = ""
    asked: dict[str, Any] | None = None
    """What was asked, with secrets masked, if that is short. It is only there to explain a difference."""
    optional: bool = False
    """A replay need not ask for it."""
    is_stray: bool = False
    """It was added by a replay that then turned out to differ from the history."""
    output: Any = None
    error: Error | None = None
    span: str = ""
    """With `started`, in a task that is traced: the id of the local step's span."""


class WorkflowReply(Message):
    """Says that the request's items are stored, unless it has an `error` or is `busy`."""

    records: Payload = msgspec.field(default_factory=lambda: Payload(json=msgspec.Raw(b"[]")))
    more: bool = False
    version: Version = 1
    """The workflow's, when this run began."""
    is_waiting: bool = False
    """Whether every open call waits for a timer, a signal or a person."""
    busy: bool = False
    """Another replica is still running one of its local steps, so it must ask again."""
    error: Error | None = None
