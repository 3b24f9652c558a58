"""The lines in which steps queue, under random arrivals, cancels and ends."""

import math
from collections import defaultdict
from itertools import pairwise
from random import Random

import pytest
from msgspec.structs import replace

from taskyard.contract.limits import interval_of
from taskyard_planner.engine.lines import Lines, Ticket


def ticket(n, **fields):
    about = {"caller": "me", "task_id": f"t{n}", "step": "a", "agent": "shop", "tool": "pay", "number": 1}
    return Ticket(id=f"r{n}-0", waits=True, **{"arrived_at": n, **about, **fields})


def turns(lines, now, interval=0.0, *, is_paused=False):
    return lines.turns(now, lambda _: interval, lambda _: is_paused)


@pytest.mark.parametrize("seed", range(40))
def test_every_ticket_has_one_turn_within_the_rate_and_alone_with_its_key(seed):
    rng, lines, now = Random(seed), Lines(), 0.0
    interval, keys = rng.choice([0, 0.5]), rng.choice([[""], ["x"], ["x", "y", "z"]])
    waiting, running, served, times = {}, {}, defaultdict(list), []
    for n in range(10_000):
        if n >= 300 and not (waiting or running):
            break
        now += rng.random() / 4
        if n < 300 and rng.random() < 0.4:
            new = ticket(n, caller=rng.choice("ab"), key=rng.choice(keys), is_first=rng.random() < 0.5)
            lines.put(waiting.setdefault(new.id, new), now)
        if waiting and rng.random() < 0.1:  # A planner that takes over writes a ticket again, or the task is cancelled.
            again = rng.choice(list(waiting.values()))
            lines.put(again if rng.random() < 0.7 else replace(waiting.pop(again.id), waits=False), now)
        if running and rng.random() < 0.4:
            lines.put(replace(running.pop(rng.choice(list(running))), waits=False), now)
        is_paused = rng.random() < 0.1
        for given in turns(lines, now, interval, is_paused=is_paused).tickets:
            assert not is_paused
            assert not given.key or given.key not in {each.key for each in running.values()}
            running[given.id] = waiting.pop(given.id)
            served[given.key or given.caller].append(given.arrived_at)
            times.append(now)
            lines.put(replace(given, waits=False, holds_key=True), now)

    assert (waiting, lines.tickets, lines.served) == ({}, {}, {})
    assert all(arrivals == sorted(arrivals) for arrivals in served.values())
    assert all(later - earlier >= interval - 0.1 for earlier, later in pairwise(times))
    assert all(later - earlier >= 10 * interval for earlier, later in zip(times, times[10:], strict=False))


def test_a_caller_keeps_its_turn_when_its_steps_renew_their_tickets():
    lines, yours = Lines(), ticket(3, caller="you")
    for each in (ticket(1), ticket(2), yours):
        lines.put(each, 0)
    (first,) = turns(lines, 0, 60).tickets
    lines.put(replace(first, waits=False), 0)

    lines.put(renewed := replace(yours, number=2), 30)

    assert turns(lines, 70, 60).tickets == [renewed]


def test_a_priority_takes_only_its_own_caller_s_place_at_a_key():
    lines, order = Lines(), []
    for each in (ticket(1, key="x"), ticket(2, key="x", caller="you"), ticket(3, key="x", priority=9)):
        lines.put(each, 0)
    while given := turns(lines, 0).tickets:
        order += [each.task_id for each in given]
        lines.put(replace(given[0], waits=False), 0)

    assert order == ["t3", "t2", "t1"]


def test_a_resume_sends_a_caller_s_urgent_steps_before_its_others_and_holds_up_no_other_caller():
    lines = Lines()
    for each in (ticket(1), ticket(2, priority=3), ticket(3, priority=3), ticket(4, caller="you", priority=-5)):
        lines.put(each, 0)
    first = turns(lines, 0).tickets
    lines.put(replace(first[0], waits=False), 0)

    assert ([each.task_id for each in first], turns(lines, 0).tickets) == (["t2", "t4", "t3"], [])
    lines.put(replace(first[2], waits=False), 0)
    assert [each.task_id for each in turns(lines, 0).tickets] == ["t1"]


def test_a_free_key_goes_to_the_task_that_was_sent_first_though_its_ticket_came_second():
    lines = Lines()
    lines.put(ticket(2, key="x", is_first=True), 10)
    early = turns(lines, 10)
    lines.put(ticket(1, key="x", is_first=True), 10.01)

    assert early.tickets == []
    assert [each.task_id for each in turns(lines, early.next_at).tickets] == ["t1"]


def test_a_new_limiter_leaves_a_key_with_its_holder_and_waits_as_long_as_a_replica_asked():
    lines = Lines()
    lines.put(ticket(1, key="x"), 0)
    lines.put(replace(ticket(2, key="x", holds_key=True), waits=False), 0)
    assert turns(lines, 5, 60) == ([], math.inf)

    lines.put(ticket(3, key="y", not_before=50), 5)
    assert turns(lines, 5, 60) == ([], 50)


@pytest.mark.parametrize(
    ("rate", "seconds"), [("5/s", 0.2), ("300/min", 0.2), ("1/10s", 10), ("0.5 per second", 2), ("24/Day", 3600)]
)
def test_a_rate_is_read_as_people_write_it(rate, seconds):
    assert interval_of(rate) == pytest.approx(seconds)
