"""What takes the place of an erased task's journal: a `start` and a `finish` with no content, in one message.

It keeps the task's id taken until the task would have expired, and every reader takes it for a finished task. Its
events have the ids of the task's first two, so the auditor does not seal a second start and finish.
"""

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.messages import encode
from taskyard.contract.result import Erased
from taskyard.contract.task import Budget
from taskyard.journal import facts
from taskyard.journal.event import Event

_FINISH = facts.EVENT_TYPES[facts.Finish]


class _Ending(msgspec.Struct):
    erased: Erased | None = None


def is_erased(last: Event) -> bool:
    """Whether a journal's last event is that of a tombstone."""
    return last.seq == 2 and last.type == _FINISH and msgspec.json.decode(last.data, type=_Ending).erased is not None


def notice(task_id: str, erased: Erased) -> str:
    return f"Task {task_id!r} was erased by {erased.by} at {erased.at}."


def tombstone(first: Event, last: Event, erased: Erased) -> bytes:
    """The message for a finished task with this first and last event."""
    began, ended, said = msgspec.json.decode(first.data), msgspec.json.decode(last.data), notice(first.subject, erased)
    parent = began.get("parent") and msgspec.convert(began["parent"], facts.Parent)
    start = facts.Start(
        run=first.run,
        digest="",
        correlation_id="",
        traceparent=began["traceparent"],
        queued_at=began["queued_at"],
        driver="",
        holder="",
        budget=Budget(),
        parent=parent and facts.Parent(task_id=parent.task_id, step=parent.step.partition(".")[0], depth=parent.depth),
    )
    finish = facts.Finish(
        status=ended["status"],
        answer=said,
        error=Error(ended["error"]["code"], said) if ended.get("error") else None,
        warnings=[said],
        spent=ended["spent"],
        erased=erased,
    )
    replace = msgspec.structs.replace
    return encode(
        [
            replace(first, format=1, data=msgspec.Raw(encode(start)), salt=msgspec.UNSET),
            replace(last, id=f"{first.run}-2", seq=2, data=msgspec.Raw(encode(finish)), salt=msgspec.UNSET),
        ]
    )
