"""A cap is never passed, and loses no place, whoever gives up waiting."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st

from taskyard_planner.adapters.caps import Caps


@given(st.integers(1, 3), st.lists(st.tuples(st.sampled_from(["join", "cancel", "turn"]), st.integers(0, 9))))
def test_all_who_wait_get_a_place(cap, moves):
    caps, inside, served, users = Caps(cap), set(), [], []

    async def use(number):
        await caps.acquire("key")
        try:
            inside.add(number)
            served.append(number)
            assert len(inside) <= cap
            for _ in range(3):
                await asyncio.sleep(0)
        finally:
            inside.remove(number)
            caps.release("key")

    async def play():
        for move, number in moves:
            if move == "join":
                users.append(asyncio.create_task(use(len(users))))
            elif move == "cancel" and users:
                users[-1 - number % len(users)].cancel()
            else:
                await asyncio.sleep(0)
        async with asyncio.timeout(10):
            return await asyncio.gather(*users, return_exceptions=True)

    assert not any(isinstance(outcome, Exception) for outcome in asyncio.run(play()))
    assert {number for number, user in enumerate(users) if not user.cancelled()} <= set(served)
    assert (caps._out, caps._waiters) == ({}, {})
