"""What a running tool knows about its step."""

import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from taskyard.agent.notes import Noted, checked_fraction
from taskyard.contract.erasure import Erasure
from taskyard.contract.result import Result, Spent


@dataclass(kw_only=True, slots=True)
class Context:
    """A tool gets one by taking an argument of this type."""

    state: Any
    """What the agent's lifespan yielded."""
    caller: str
    task_id: str
    step: str
    attempt: int
    """Counts from 1, over retries and fallbacks."""
    idempotency_key: str
    """The same for every attempt at this step and every retry of its task, unless its input is revised."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Set when the step is cancelled or out of time. A plain function cannot be interrupted, so it can check this."""
    reserved: Spent | None = None
    """For a tool with a `meter`: the `usd` and `tokens` that the budget has set aside for this attempt."""
    _run: Callable[[str | Mapping[str, Any]], Awaitable[Result]] = field(repr=False)
    _charge: Callable[[float, int], None] | None = field(default=None, repr=False)
    _stream: Callable[[str], Awaitable[None]] | None = field(default=None, repr=False)
    _warn: Callable[[str], None] | None = field(default=None, repr=False)
    _note: Callable[[str, float | None], Noted] | None = field(default=None, repr=False)
    _erase: Callable[[Sequence[str], str | None], Awaitable[Erasure]] | None = field(default=None, repr=False)

    async def run(self, task: str | Mapping[str, Any]) -> Result:
        """Run a sub-task for the same caller, within this task's scopes and budget, and give its Result."""
        return await self._run(task)

    async def erase_tasks(self, tools: Sequence[str], *, holding: str | None = None) -> Erasure:
        """Erase this caller's tasks that ran these tools of this agent, and this task once it has ended.

        With `holding`, an id of 8 to 128 letters, digits, `-` and `_`, only those that have it in an event.
        The caller must be one who may erase.
        """
        return await self._erase(tools, holding) if self._erase else Erasure(status="erased")

    def charge(self, *, usd: float = 0.0, tokens: int = 0) -> None:
        """Say what this attempt has cost, in place of the tool's `cost_usd` and `cost_tokens`. Calls add up."""
        if not (0 <= usd <= 1e6 and 0 <= tokens <= 1e9):
            raise ValueError(f"Cannot charge {usd} USD and {tokens} tokens.")
        if self._charge:
            self._charge(usd, int(tokens))

    def warn(self, message: str) -> None:
        """Add to the Result's `warnings`, if this attempt succeeds. The first ten are kept, to 500 characters each."""
        if self._warn:
            self._warn(message)

    def progress(self, text: str, fraction: float | None = None) -> Awaitable[None]:
        """Say how far this step has come, in up to 500 characters, and from 0 to 1. Call it as often as you like.

        An `async` tool awaits it. A plain one only calls it, from any thread.
        """
        fraction = checked_fraction(fraction)
        return self._note(str(text), fraction) if self._note else Noted()

    async def stream(self, text: str) -> None:
        """Send the next piece of the task's answer to its followers. The planner drops it unless this step answers."""
        if self._stream:
            await self._stream(text)
