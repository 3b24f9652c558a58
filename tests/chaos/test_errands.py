"""The checker of workflows passes a sound run, and names each way in which one can be unsound."""

from types import SimpleNamespace

import pytest

from tests.chaos.errands import BOOKINGS, STAMPS, Errand, check_errands
from tests.chaos.orders import Told
from tests.probing import plan, step

STRUCK = 9
WAITED_FOR_CODE = {"subject": "t", "type": "taskyard.suspend", "data": {"reason": "code"}}


def line(what, name, **changes):
    return {"what": what, "order": "t", "name": name, "receipt": f"r-{name}", "task": "t", "pid": 7} | changes


def run_of(result, ledger):
    errand = Errand("t", plan(step("w", "errand", job={"stamps": STAMPS})), False, None, 0.0, False)
    return SimpleNamespace(told=Told(errand, "t", result), result=result, ledger=ledger, journal=[])


@pytest.fixture
def completed():
    """Its idempotent local step ran twice."""
    output = {"winner": "t/race", "squares": [0, 1, 4], "echoes": ["t/race", True], "shipped": "t/shipped"}
    output |= {"notes": ["t/note-1", "t/note-2"], "receipts": {name: f"r-{name}" for name in (*BOOKINGS, *STAMPS)}}
    ledger = [line("booked", name) for name in BOOKINGS] + [line("stamped", name) for name in STAMPS]
    ledger += [line("squared", 0, key="k")] * 2
    run = run_of({"status": "completed", "results": {"w": {"output": output}}}, ledger)
    run.output = output
    return run


@pytest.fixture
def failed():
    """Its worker was killed in a local step, and its two bookings were undone."""
    error = {"code": "outcome_unknown"}
    result = {"status": "failed", "error": error, "warnings": [], "results": {"w.last": {"error": error}}}
    ledger = [line("stamped", "last", pid=STRUCK), line("booked", "a"), line("booked", "inner")]
    ledger += [line("unbooked", "inner"), line("unbooked", "a")]
    return run_of(result | {"plan": [{"id": "w.last", "local": "last"}]}, ledger)


def rules(run):
    return {violation.rule for violation in check_errands([run.told], run.ledger, run.journal, [STRUCK])}


def test_sound_runs_pass(completed, failed):
    assert rules(completed) == rules(failed) == set()


@pytest.mark.parametrize(
    ("rule", "spoil"),
    [
        ("lost", lambda run: setattr(run.told, "result", None)),
        ("waited for code", lambda run: run.journal.append(WAITED_FOR_CODE)),
        ("effect twice", lambda run: run.ledger.append(line("stamped", "last"))),
        ("effect twice", lambda run: run.ledger.append(line("stamped", "first", task="t-retry"))),
        ("idempotency key", lambda run: run.ledger.append(line("squared", 0, key="another"))),
        ("idempotency key", lambda run: run.ledger.append(line("squared", 1, key="k"))),
        ("acted on a handover", lambda run: run.ledger.append(line("cancelled", None))),
        ("wrong steps", lambda run: run.ledger.append(line("unbooked", "z"))),
        ("wrong steps", lambda run: run.output["receipts"].update(a="another")),
        ("wrong output", lambda run: run.output["notes"].reverse()),
        ("wrong output", lambda run: run.output.update(winner=None)),
        ("signal", lambda run: run.told.signals["t/race"].append("conflict")),
    ],
)
def test_each_flaw_of_a_completed_run_breaks_its_own_rule(completed, rule, spoil):
    spoil(completed)

    assert rules(completed) == {rule}


@pytest.mark.parametrize(
    ("rule", "spoil"),
    [
        ("failure", lambda run: run.result.update(error={"code": "tool_failed"})),
        ("unexplained", lambda run: run.ledger[0].update(pid=7)),
        ("not undone", lambda run: run.ledger.pop()),
        ("wrong undo", lambda run: run.ledger.reverse()),
        ("wrong undo", lambda run: run.ledger.append(line("unbooked", "a", receipt="another"))),
    ],
)
def test_each_flaw_of_a_failed_run_breaks_its_own_rule(failed, rule, spoil):
    spoil(failed)

    assert rules(failed) == {rule}
