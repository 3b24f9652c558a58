"""The checker notices each way in which a schedule could break its promise."""

import pytest

from tests.chaos.schedules import Seen, check_schedules


def rules(ran=(10, 12), skipped=(11,), chimed=None, *, at_once=False):
    totals = {"ran": 2, "missed": 1}
    seen = Seen("slow", 1, 10, 12, {tick: {"missed"} for tick in skipped}, totals, is_settled=True)
    events = [("start", {"labels": {"schedule": "slow"}}), ("finish", {"status": "completed"})]
    journal = [
        {"subject": seen.task_id(tick), "type": f"taskyard.{kind}", "data": data}
        for tick in ran
        for kind, data in events
    ]
    if at_once:
        journal.sort(key=lambda event: event["type"], reverse=True)
    ledger = [{"what": "chimed", "task": seen.task_id(tick)} for tick in chimed or ran]
    return {violation.rule for violation in check_schedules([seen], ledger, journal, [])}


def test_ticks_that_each_ran_or_were_skipped_pass():
    assert rules() == set()


@pytest.mark.parametrize(
    ("history", "rule"),
    [
        ({"skipped": ()}, "tick lost"),
        ({"skipped": (11, 12)}, "tick twice"),
        ({"ran": (10, 12, 12)}, "tick twice"),
        ({"chimed": (10, 12, 12)}, "effect twice"),
        ({"chimed": (10, 11, 12)}, "tick twice"),
        ({"chimed": (10,)}, "failure"),
        ({"ran": (9, 10, 12)}, "tick moved"),
        ({"at_once": True}, "overlap"),
    ],
)
def test_a_broken_promise_is_named(history, rule):
    assert rule in rules(**history)
