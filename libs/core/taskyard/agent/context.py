"""What a running tool knows about its step."""

import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from taskyard.agent.notes import Noted, checked_fraction
from taskyard.contract.messages.erasure import Erasure
from taskyard.contract.result import Result, Spent


@dataclass(kw_only=True, slots=True)
class Context:
    """What a running tool knows about its step. A parameter of this type or a subclass gets one, even if optional."""

    state: Any
    """What the agent's lifespan yielded."""
    caller: str
    task_id: str
    step: str
    attempt: int
    """Counts from 1, over retries and fallbacks."""
    idempotency_key: str
    """The same for every attempt at this step and every retry of its task, unless its input is revised. No other step
    has it, so pass it to APIs that take one.
    """
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Set on a cancel, a timeout or a hand-over. A plain function cannot be interrupted, so it should check this."""
    reserved: Spent | None = None
    """For a tool with a `meter`: the `usd` and `tokens` that the budget has set aside for this attempt."""
    _run: Callable[[str | Mapping[str, Any]], Awaitable[Result]] = field(repr=False)
    _charge: Callable[[float, int], None] | None = field(default=None, repr=False)
    _stream: Callable[[str], Awaitable[None]] | None = field(default=None, repr=False)
    _warn: Callable[[str], None] | None = field(default=None, repr=False)
    _note: Callable[[str, float | None], Noted] | None = field(default=None, repr=False)
    _erase: Callable[[Sequence[str], str | None], Awaitable[Erasure]] | None = field(default=None, repr=False)

    async def run(self, task: str | Mapping[str, Any]) -> Result:
        """Run a sub-task for the same caller, within this task's scopes and budget, and give its Result.

        The step lends out its slot meanwhile, and the tool's `timeout` keeps running, even while the sub-task waits for
        an approval. The task is then `waiting`, and lists that approval. Secret outputs in the Result are masked, since
        they are another agent's. A sub-task that is still running when its step ends is cancelled.

        If the tool is called again and asks for the same task, with its fields in any order, it gets the same sub-task.
        Until it has asked again for each earlier sub-task that may have changed something, a new one may use only
        low-risk, idempotent tools. Any other fails the step with `conflict`, unless the task is a retry with `force`.
        The Result has a warning if the tool returns without asking again for such a sub-task, or after one that may
        have taken effect has failed.

        Once the attempt is cancelled, out of time or being handed over, this raises `CancelledError` and starts
        nothing.
        """
        return await self._run(task)

    async def erase_tasks(self, tools: Sequence[str], *, holding: str | None = None) -> Erasure:
        """Erase this caller's tasks that ran or planned these tools of this agent, and this task once it has ended.

        With `holding`, an id of 8 to 128 letters, digits, `-` and `_`, only those that have it in an event.
        Others that did not complete are `left` as `unsure`. The caller must be one who may erase.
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

        Up to five notes a second are sent, and always the last, with secrets masked. Only the task's caller and
        operators see them, and a sub-task's notes are in its own Result. They are in no event and no audit. A fraction
        that is out of range raises `ValueError`.
        """
        fraction = checked_fraction(fraction)
        return self._note(str(text), fraction) if self._note else Noted()

    async def stream(self, text: str) -> None:
        """Send the next piece of the task's answer to its followers. The planner drops it unless this step answers."""
        if self._stream:
            await self._stream(text)
