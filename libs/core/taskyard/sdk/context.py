"""What a running tool knows about its step."""

import threading
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from taskyard.contract import Result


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
    """The same for every attempt at this step, and for no other step."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Set when the step is cancelled or out of time. A plain function cannot be interrupted, so it can check this."""
    _run: Callable[[str | Mapping[str, Any]], Awaitable[Result]] = field(repr=False)

    async def run(self, task: str | Mapping[str, Any]) -> Result:
        """Run a sub-task for the same caller, within this task's scopes and budget, and give its Result."""
        return await self._run(task)
