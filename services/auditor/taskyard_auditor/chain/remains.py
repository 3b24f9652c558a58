"""What is kept of an erased event: the evidence of what ran, and none of the task's content.

Fields are kept by name, so one that a later release adds is erased until it is listed here.
"""

import re
from typing import Any

import msgspec

from taskyard_auditor.chain.records import UNREADABLE_ERRORS

_ENVELOPE = ("specversion", "id", "source", "type", "time", "subject", "caller", "seq", "format")
_NAMES = ("step", "tool", "agent", "scope", "policy", "risk", "run", "task_id", "subtask", "retry_of", "traceparent")
_OUTCOMES = ("attempt", "status", "success", "ran", "accepted", "action", "code", "count", "dry_run", "replica")
_PEOPLE = ("approved", "approved_by", "by")
_COSTS = ("usd", "seconds", "steps", "tokens")
_VALUES = frozenset((*_NAMES, *_OUTCOMES, *_PEOPLE))
_NESTED = ("error", "parent", "approvals")
_VALUES_BY_TYPE = {"taskyard.signal": {"name"}, "taskyard.signal_passed": {"name"}, "taskyard.wait": {"signal"}}
_CALL = re.compile(r"([^.]*)\.(?!undo\Z)(.*?)(\.undo)?", re.DOTALL)


class Remains:
    """Reduces the events of one run."""

    def __init__(self) -> None:
        self._calls: dict[str, int] = {}

    def of(self, body: str) -> str:
        event = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        try:
            data = msgspec.json.decode(event.get("data", b"null"))
        except UNREADABLE_ERRORS:
            data = None
        also = _VALUES_BY_TYPE.get(msgspec.json.decode(event["type"]), set())
        kept = self._kept(data, _VALUES | also, _NESTED)
        if isinstance(data, dict) and isinstance(data.get("spent"), dict):
            kept["spent"] = self._kept(data["spent"], frozenset(_COSTS))
        return msgspec.json.encode({name: event[name] for name in _ENVELOPE if name in event} | {"data": kept}).decode()

    def _kept(self, data: object, values: frozenset[str], nested: tuple[str, ...] = ()) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        for name, value in data.items() if isinstance(data, dict) else ():
            if name in values and isinstance(value, str | int | float):
                kept[name] = self._step(value) if name == "step" and isinstance(value, str) else value
            elif name in nested and isinstance(value, list):
                kept[name] = [self._kept(each, _VALUES) for each in value]
            elif name in nested and isinstance(value, dict):
                kept[name] = self._kept(value, _VALUES)
        return kept

    def _step(self, step: str) -> str:
        """A workflow's call is named by its key, which is often an input. It gets a number in place of that."""
        if not (call := _CALL.fullmatch(step)):
            return step
        return f"{call[1]}.#{self._calls.setdefault(f'{call[1]}.{call[2]}', len(self._calls) + 1)}{call[3] or ''}"
