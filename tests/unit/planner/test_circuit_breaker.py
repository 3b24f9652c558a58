"""The rules for cooling off, and what a planner keeps in memory for them."""

from random import Random

import pytest

from taskyard.bus import jetstream
from taskyard.contract.errors import Error
from taskyard.contract.messages.attempts import AttemptReply
from taskyard_planner.adapters.stores.health import HealthStore
from taskyard_planner.engine import circuit_breaker
from tests.unit.planner.planner import EPOCH, tool

FAULTS = [AttemptReply(error=Error(code, ""), transient=True, retry_after=1000) for code in ("timeout", "rate_limited")]
ANSWERS = [AttemptReply(), AttemptReply(error=Error("no_data", ""))]
NEITHER = [
    AttemptReply(error=Error("timeout", "")),
    AttemptReply(error=Error("tool_failed", ""), transient=True),
    AttemptReply(error=Error("unavailable", ""), transient=True, ran=False),
]


@pytest.mark.parametrize("seed", range(10))
def test_a_tool_is_held_exactly_after_three_faults_with_no_answer_between(seed):
    random, health, in_a_row = Random(seed), circuit_breaker.Health(), 0
    for now in (EPOCH + second for second in range(200)):
        outcome = random.choice(FAULTS * 3 + ANSWERS + NEITHER)
        in_a_row = 0 if outcome in ANSWERS else in_a_row + (outcome in FAULTS)

        health = circuit_breaker.after_reply(health, outcome, now, 5)

        refusal = circuit_breaker.refusal(health, "tool")
        assert (refusal is not None) == (in_a_row >= 3)
        assert refusal is None or now < refusal.until <= now + 300


async def test_ever_more_callers_take_no_more_memory(monkeypatch):
    async def nothing_stored(*_):
        return None

    monkeypatch.setattr(jetstream, "get_last", nothing_stored)
    kept = HealthStore(None, 5)

    for number in range(10_000):
        assert await kept.refusal(f"caller-{number}", tool()) is None

    assert len(kept._copies) + len(kept._locks) <= 4096
