"""The checker passes a sound run, and names each way in which one can be unsound."""

import copy

import pytest

from tests.chaos.check import Evidence, check
from tests.chaos.faults import draw_faults
from tests.chaos.workload import draw_jobs


def event(seq, kind, **data):
    return {"id": f"run-{seq}", "subject": "t", "seq": seq, "type": f"taskyard.{kind}", "data": data}


def failed(code, tool="pay"):
    return {"success": False, "tool": tool, "output": None, "error": {"code": code, "message": ""}}


@pytest.fixture
def sound():
    """`a` paid, `b` took effect on an agent that was then killed, and `c` needed `b`."""
    events = [
        event(1, "start"),
        event(2, "grant", step="a", attempt=1, tool="pay"),
        event(3, "grant", step="b", attempt=1, tool="pay"),
        event(4, "finish", status="partial"),
    ]
    paid = {"success": True, "tool": "pay", "output": {"receipt": "r-a"}, "error": None}
    result = {
        "status": "partial",
        "plan": [{"id": "a", "needs": []}, {"id": "b", "needs": []}, {"id": "c", "needs": ["b"]}],
        "results": {"a": paid, "b": failed("outcome_unknown"), "c": failed("skipped", None)},
    }
    effects = [
        {"mark": f"t/{name}", "receipt": f"r-{name}", "task": "t", "step": name, "attempt": 1, "pid": 7}
        for name in "ab"
    ]
    return Evidence({"t": [result]}, effects, events, copy.deepcopy(events), True, [7])


def steps(evidence):
    return evidence.answers["t"][0]["results"]


def in_both(evidence, added):
    evidence.journal.append(added)
    evidence.audit.append(added)


def test_a_sound_run_passes(sound):
    assert check(sound) == []


@pytest.mark.parametrize(
    ("rule", "spoil"),
    [
        ("lost", lambda e: e.answers.update(other=[])),
        ("lost", lambda e: e.answers["t"][0].update(status="running")),
        ("two results", lambda e: e.answers["t"].append({"status": "completed"})),
        ("not one finish", lambda e: in_both(e, event(5, "finish", status="partial"))),
        ("not one finish", lambda e: in_both(e, event(5, "observe"))),
        ("forked journal", lambda e: e.journal.insert(1, e.journal[1])),
        ("effect twice", lambda e: e.effects.append(e.effects[0] | {"receipt": "again"})),
        ("not in the ledger", lambda e: e.effects.pop(0)),
        ("not in the ledger", lambda e: e.effects[0].update(receipt="another")),
        ("no grant", lambda e: e.effects[0].update(attempt=2)),
        ("untold effect", lambda e: e.effects.append(e.effects[0] | {"mark": "t/c"})),
        ("failure", lambda e: steps(e).update(c=failed("timeout"))),
        ("failure", lambda e: steps(e).update(c=failed("outcome_unknown", "look"))),
        ("failure", lambda e: e.answers["t"][0]["plan"][2].update(needs=["a"])),
        ("unexplained", lambda e: e.effects[1].update(pid=8)),
        ("unexplained", lambda e: steps(e).update(c=failed("outcome_unknown"))),
        ("audit", lambda e: e.audit.pop(0)),
        ("audit", lambda e: e.audit.append(e.audit[0])),
        ("audit", lambda e: e.audit[0]["data"].update(text="changed")),
        ("audit", lambda e: setattr(e, "verified", False)),
        ("mishap", lambda e: e.mishaps.append("planner died")),
    ],
)
def test_each_flaw_breaks_its_own_rule(sound, rule, spoil):
    spoil(sound)

    assert {violation.rule for violation in check(sound)} == {rule}


def test_a_sub_task_s_steps_are_checked_too(sound):
    child = {"status": "failed", "plan": [], "results": {"inner": failed("denied")}}
    steps(sound)["c"] = failed("denied", None) | {"output": child}

    assert [violation.detail.split()[0] for violation in check(sound)] == ["t/c/inner"]


def test_a_seed_fixes_the_tasks_and_the_faults():
    assert (draw_jobs(5, 50), draw_faults(5, 100)) == (draw_jobs(5, 50), draw_faults(5, 100))
    assert draw_faults(5, 100) != draw_faults(6, 100)
    assert {fault.kind for fault in draw_faults(5, 100)} == {"kill", "freeze", "roll", "down", "delete"}
