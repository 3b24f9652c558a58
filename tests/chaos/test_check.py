"""The checker passes a sound run, and names each way in which one can be unsound."""

import copy

import pytest

from tests.chaos.check import Evidence, Retry, check
from tests.chaos.faults import draw_faults
from tests.chaos.workload import draw_jobs


def event(seq, kind, task="t", **data):
    return {"id": f"{task}-{seq}", "subject": task, "seq": seq, "type": f"taskyard.{kind}", "data": data}


def failed(code, tool="pay"):
    return {"success": False, "tool": tool, "output": None, "error": {"code": code, "message": ""}}


def effect(name, task="t", **changes):
    line = {"mark": f"t/{name}", "receipt": f"r-{name}", "key": f"k-{name}", "raises": False}
    return line | {"task": task, "step": name, "attempt": 1, "pid": 7} | changes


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
        "task_id": "t",
        "status": "partial",
        "plan": [{"id": "a", "needs": []}, {"id": "b", "needs": []}, {"id": "c", "needs": ["b"]}],
        "results": {"a": paid, "b": failed("outcome_unknown"), "c": failed("skipped", None)},
    }
    effects = [effect("a"), effect("b")]
    return Evidence({"t": [result]}, effects, events, copy.deepcopy(events), True, [7])


def steps(evidence):
    return evidence.answers["t"][0]["results"]


def in_both(evidence, added):
    evidence.journal.append(added)
    evidence.audit.append(added)


def in_parallel(evidence):
    for events in (evidence.journal, evidence.audit):
        events[0].update(type="taskyard.plan", data={"parallel": True})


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
        ("untold effect", lambda e: e.effects.append(e.effects[0] | {"mark": "t/c", "key": "k-c"})),
        ("failure", lambda e: steps(e).update(c=failed("timeout", "look"))),
        ("failure", lambda e: steps(e).update(c=failed("outcome_unknown", "look"))),
        ("failure", lambda e: (in_parallel(e), e.answers["t"][0]["plan"][2].update(needs=["a"]))),
        ("unexplained", lambda e: e.effects[1].update(pid=8)),
        ("unexplained", lambda e: setattr(e, "concurrency", 0)),
        ("went on", lambda e: e.answers["t"][0]["plan"].insert(0, {"id": "b", "needs": []})),
        ("idempotency key", lambda e: e.effects[1].update(key="k-a")),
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


def refusal(code):
    return {"status": "rejected", "results": {}, "error": {"code": code}}


def add_retry(evidence, task, *paid, forced=True):
    """A retry of `t` that pays these steps, and completes."""
    grants = [event(n, "grant", task, step=name, attempt=1, tool="pay") for n, name in enumerate(paid, 2)]
    for added in (event(1, "start", task), *grants, event(len(paid) + 2, "finish", task, status="completed")):
        in_both(evidence, added)
    results = {
        name: {"success": True, "tool": "pay", "output": {"receipt": f"r-{name}"}, "error": None} for name in "abc"
    }
    evidence.answers[task] = [{"task_id": task, "status": "completed", "plan": [], "results": results}]
    evidence.retries[task] = Retry("t", "t", forced)
    evidence.effects += [effect(name, task, pid=8) for name in paid]


@pytest.fixture
def retried(sound):
    """A plain retry was refused. Of two with force, one paid `b` again and `c`, and the other was refused."""
    sound.answers |= {"plain": [refusal("outcome_unknown")], "twin": [refusal("conflict")]}
    sound.retries |= {"plain": Retry("t", "t", False), "twin": Retry("t", "t", True)}
    add_retry(sound, "forced", "b", "c")
    return sound


def test_force_may_repeat_what_is_in_doubt_whichever_effect_comes_first(retried):
    assert check(retried) == []
    retried.effects.reverse()
    assert check(retried) == []


@pytest.mark.parametrize(
    ("rule", "spoil"),
    [
        ("idempotency key", lambda e: e.effects[2].update(key="new")),
        ("effect twice", lambda e: e.effects.append(e.effects[2])),
        ("retried twice", lambda e: add_retry(e, "twin")),
        ("retry refused", lambda e: e.answers.update(plain=[refusal("conflict")])),
        ("retry refused", lambda e: e.answers.update(twin=[refusal("not_found")])),
        ("two results", lambda e: in_both(e, event(1, "finish", "twin", status="completed"))),
    ],
)
def test_each_flaw_of_a_retry_breaks_its_own_rule(retried, rule, spoil):
    spoil(retried)

    assert {violation.rule for violation in check(retried)} == {rule}


@pytest.mark.parametrize(("paid", "forced"), [("bc", False), ("abc", True)], ids=["no force", "it had succeeded"])
def test_a_retry_may_not_repeat_what_nobody_asked_for(sound, paid, forced):
    add_retry(sound, "retry", *paid, forced=forced)

    assert check(sound) == [("effect twice", f"t/{paid[0]} took effect in t, retry")]


def test_a_step_in_doubt_may_first_take_effect_in_its_retry(retried):
    del retried.effects[1]

    assert check(retried) == []


def test_a_retry_with_force_may_not_be_refused(sound):
    sound.answers["forced"], sound.retries["forced"] = [refusal("outcome_unknown")], Retry("t", "t", True)

    assert [violation.rule for violation in check(sound)] == ["retry refused"]


def test_a_sub_task_s_effect_counts_for_the_task_that_was_sent(retried):
    start = event(1, "start", "child", parent={"task_id": "forced"})
    grant = event(2, "grant", "child", step="b", attempt=1, tool="pay")
    for added in (start, grant, event(3, "finish", "child", status="completed")):
        in_both(retried, added)
    retried.effects[2].update(task="child", pid=7)
    assert check(retried) == []

    start["data"]["parent"]["task_id"] = "t"
    assert [violation.rule for violation in check(retried)] == ["effect twice"]


def test_a_sub_task_s_steps_are_checked_too(sound):
    child = {"status": "failed", "plan": [], "results": {"inner": failed("denied")}}
    steps(sound)["c"] = failed("denied", None) | {"output": child}

    assert [violation.detail.split()[0] for violation in check(sound)] == ["t/c/inner"]


def test_a_seed_fixes_the_tasks_and_the_faults():
    assert (draw_jobs(5, 50), draw_faults(5, 100)) == (draw_jobs(5, 50), draw_faults(5, 100))
    assert draw_faults(5, 100) != draw_faults(6, 100)
    kinds = {"kill", "freeze", "roll", "down", "delete", "deploy"}
    assert {fault.kind for fault in draw_faults(5, 100)} == kinds | {"fill"}
    assert {fault.kind for fault in draw_faults(5, 100, without=["fill disk"])} == kinds
