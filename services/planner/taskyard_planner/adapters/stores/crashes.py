"""Counts how often planners have died while they handled a message."""

import hashlib

from taskyard.bus.claims import Claim
from taskyard.bus.connection import Bus
from taskyard.bus.jetstream import NoRoomError


class CrashCounts:
    def __init__(self, bus: Bus, claim_seconds: float) -> None:
        self._bus = bus
        self._claim_seconds = claim_seconds

    async def get(self, message_id: str) -> int:
        return await self._claim(message_id).tries()

    async def set(self, message_id: str, count: int) -> bool:
        """False if the store is full."""
        try:
            await self._claim(message_id).set_tries(count, wait_for_room=False)
        except NoRoomError:
            return False
        return True

    def _claim(self, message_id: str) -> Claim:
        return Claim(self._bus, "planner", hashlib.sha256(message_id.encode()).hexdigest()[:32], self._claim_seconds)
