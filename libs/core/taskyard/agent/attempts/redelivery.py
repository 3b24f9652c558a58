"""Keeps an attempt that is delivered again from doing harm.

A claim keeps a tool that is not idempotent from running twice. A quarantine finds the step that crashes its workers.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from taskyard.agent.attempts.replies import Replies
from taskyard.agent.attempts.shared import Shared
from taskyard.agent.attempts.slot import Slot
from taskyard.agent.limits.gate import TooSoonError
from taskyard.bus import dead_letters
from taskyard.bus.claims import Claim
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import Attempt

FREE_DELIVERIES = 2
"""A step that is delivered more often than this is suspected of crashing its workers."""

Work = Callable[[], Awaitable[bytes]]
"""Gives the encoded reply."""


class RedeliveryGuard:
    def __init__(self, shared: Shared, attempt: Attempt, key: str, replies: Replies, slot: Slot) -> None:
        """`key` stands for this attempt in all its deliveries."""
        self.shown_input: Any = None
        """The input as a dead letter may show it."""
        self._node = shared.node
        self._quarantine = shared.quarantine
        self._attempt = attempt
        self._key = key
        self._replies = replies
        self._slot = slot

    async def run_once(self, work: Work, on_claim_lost: Callable[[], None]) -> bytes:
        """Do the work if this delivery gets the attempt's claim. Otherwise give the reply of the one that has it."""
        claim = self._claim(self._key)
        if await claim.take():
            renewal = asyncio.create_task(claim.renew(on_claim_lost))
            try:
                reply = await work()
            finally:
                renewal.cancel()
            if await claim.store(reply):
                return reply
        reason = (
            f"The worker that ran {self._attempt.tool} stopped before it reported. The tool is not idempotent, "
            "so it was not run again. Check whether it took effect."
        )
        lapsed = encode(self._replies.failure("outcome_unknown", reason))
        with self._slot.lent():
            reply = await claim.wait(lapsed)
        if reply is lapsed:
            await self._dead_letter(reason)
        return reply

    async def run_in_quarantine(self, work: Work) -> bytes:
        """Run a tool that may be crashing its workers, or give it up."""
        most = self._node.settings.max_crashes
        count = self._claim(f"{self._key}-tries")
        async with self.alone():
            if FREE_DELIVERIES + await count.count_try(1) > most:
                reason = (
                    f"{self._node.name} stopped {most} times while it ran {self._attempt.tool}, "
                    "so the step was given up (TASKYARD_MAX_CRASHES). `taskyard dead-letters` shows it."
                )
                await self._dead_letter(reason)
                return encode(self._replies.failure("tool_failed", reason))
            try:
                return await work()
            except (asyncio.CancelledError, TooSoonError):
                await count.count_try(-1)  # Neither an orderly stop nor a wait is a crash.
                raise

    @contextlib.asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """Start the steps that may be crashing their workers one at a time, to show which one it is."""
        with contextlib.ExitStack() as alone:
            with self._slot.lent():
                await self._quarantine.acquire()
            alone.callback(self._quarantine.release)
            # After one lease it leaves the quarantine, or long steps would hold up one another.
            alone.callback(asyncio.get_running_loop().call_later(self._node.settings.lease_seconds, alone.close).cancel)
            yield

    def _claim(self, key: str) -> Claim:
        return Claim(self._node.bus, self._node.name, key, self._node.settings.claim_seconds)

    async def _dead_letter(self, reason: str) -> None:
        attempt = self._attempt
        body = {"tool": attempt.tool, "input": self.shown_input}
        await dead_letters.keep(
            self._node.bus, self._node.name, reason, attempt.caller, attempt.task_id, attempt.step, body
        )
