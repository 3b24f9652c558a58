"""Writes an attempt's replies, masked and within their limits, with what the attempt has cost."""

from typing import Any

import pydantic_core

from taskyard.agent.attempts.secrets import Secrets
from taskyard.agent.attempts.subtasks import SubTasks
from taskyard.agent.outputs import Output
from taskyard.agent.planner_line import PlannerLine
from taskyard.contract.errors import Error, ErrorCode, TaskyardError, ToolError
from taskyard.contract.limits import QueueReason
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import AttemptReply
from taskyard.runtime.service import Node
from taskyard.security import tokens

_TRANSIENT = ("timeout", "unavailable", "rate_limited")
_MESSAGE_CHARS = 2000


class Replies:
    def __init__(self, node: Node, line: PlannerLine, secrets: Secrets, subtasks: SubTasks) -> None:
        self.execution = ""
        """For a workflow: the id of this run of its function."""
        self.failed_call = ""
        """For a workflow: the key of the call whose failure ended it."""
        self._node = node
        self._line = line
        self._secrets = secrets
        self._subtasks = subtasks
        self._charged: tuple[float, int] | None = None

    def charge(self, usd: float, tokens: int) -> None:
        so_far = self._charged or (0.0, 0)
        self._charged = (so_far[0] + usd, so_far[1] + tokens)

    async def success(self, output: Output, name: str) -> AttemptReply:
        """The reply for what a function returned."""
        if len(output.json) > (limit := self._node.settings.max_value_bytes):
            message = f"{name} returned {len(output.json):,} bytes, and the limit is {limit:,}"
            return self.failure("too_large", f"{message} (TASKYARD_MAX_VALUE_BYTES).")
        warnings = list(map(self._secrets.mask_text, output.warnings))
        return self.new(output=await self._line.pack(output.json), secret_paths=output.secret_paths, warnings=warnings)

    def failure_for(self, error: BaseException, name: str) -> AttemptReply:
        """The reply for what a function raised."""
        if isinstance(error, ToolError):
            wait = None if error.retry_after is None else max(0.0, float(error.retry_after))
            instead = pydantic_core.to_jsonable_python(error.instead, fallback=str)
            instead = instead if len(encode(instead)) <= _MESSAGE_CHARS else None
            transient = error.code in _TRANSIENT
            return self.failure(error.code, error.message, transient=transient, retry_after=wait, instead=instead)
        if isinstance(error, TaskyardError):
            return self.failure(error.code, error.message)
        self._secrets.log_failure(name, error)
        return self.failure("tool_failed", f"{name} raised {self._secrets.describe(error)}", transient=True)

    def refusal_for(self, error: Exception) -> AttemptReply:
        """The reply for what `admit` raised."""
        if isinstance(error, TaskyardError):
            transient = error.code in _TRANSIENT or isinstance(error, tokens.UnknownKeyError)
            return self.failure(error.code, error.message, ran=False, transient=transient)
        return self.failure("invalid_input", self._secrets.describe(error), ran=False)

    def handed_back(self, name: str, reason: QueueReason, seconds: float, *, ran: bool) -> AttemptReply:
        """The reply that has the step queue again. `ran` says that an earlier delivery may have run the tool."""
        message = f"{name} is paused." if reason == "paused" else f"{name} is at its limit."
        return self.failure("rate_limited", message, ran=ran, transient=True, retry_after=seconds, returned=reason)

    def failure(self, code: ErrorCode, message: str, **details: Any) -> AttemptReply:
        message = self._secrets.mask_text(message)
        if len(message) > _MESSAGE_CHARS:
            message = f"{message[:_MESSAGE_CHARS]}… ({len(message) - _MESSAGE_CHARS:,} more characters)"
        return self.new(error=Error(code, message), **details)

    def new(self, **fields: Any) -> AttemptReply:
        """A reply with these fields, and those that every reply has."""
        usd, spent_tokens = self._charged or (None, 0)
        return AttemptReply(
            replica=self._node.replica,
            instance=self._node.instance,
            execution=self.execution or self._subtasks.execution,
            failed_call=self.failed_call,
            usd=usd,
            tokens=spent_tokens,
            **fields,
        )
