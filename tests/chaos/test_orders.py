"""The checker of orders passes a sound run, and names each way in which one can be unsound."""

from types import SimpleNamespace

import pytest

from tests.chaos.orders import Order, Told, check_orders


def line(what, name, **changes):
    about = {"what": what, "order": "t", "name": name, "receipt": f"r-{name}", "key": f"{what}-{name}"}
    return about | {"task": "t", "at": 0, "pid": 7} | changes


def took(signal_id):
    return {"success": True, "output": {"received": signal_id is not None, "data": signal_id}}


@pytest.fixture
def sound():
    """A cancelled order, whose last booking is in doubt, and whose other two were undone."""
    result = {
        "status": "cancelled",
        "results": {"raced": took(None), "first": took("t/note-1"), "second": took("t/note-2")},
        "undone": {"sub.inner": {"success": True}, "each[0]": {"success": True}},
        "warnings": ["These steps may have taken effect, and were not undone, so check them: z."],
    }
    told = Told(Order("t", {}, False, 1.0, 0.0, False), "t", result)
    told.signals.update({"t/race": ["conflict"], "t/note-1": ["stored", "stored"], "t/note-2": ["stored"]})
    ledger = [line("booked", name) for name in ("each[0]", "sub.inner", "z")]
    return SimpleNamespace(
        told=told, result=result, ledger=ledger + [line("unbooked", name) for name in result["undone"]]
    )


def rules(run):
    finish = {"subject": "t", "type": "taskyard.finish", "time": "2026-01-01T00:00:00Z"}
    return {violation.rule for violation in check_orders([run.told], run.ledger, [finish], [])}


def test_a_sound_run_passes(sound):
    assert rules(sound) == set()


@pytest.mark.parametrize(
    ("rule", "spoil"),
    [
        ("lost", lambda run: setattr(run.told, "result", None)),
        (
            "failure",
            lambda run: (
                setattr(run.told, "order", run.told.order._replace(cancel_after=None)),
                run.result.update(error=None),
            ),
        ),
        ("wrong steps", lambda run: run.result.update(status="completed")),
        ("not undone", lambda run: run.result.update(warnings=[])),
        ("not undone", lambda run: run.result["undone"].update(z={"success": True})),
        ("effect twice", lambda run: run.ledger.append(line("unbooked", "each[0]", key="another"))),
        ("effect twice", lambda run: run.ledger.append(line("booked", "z", key="another"))),
        ("wrong undo", lambda run: run.ledger.reverse()),
        ("wrong undo", lambda run: run.ledger.append(line("unbooked", "each[2]"))),
        ("wrong undo", lambda run: run.ledger[-1].update(at=9e9)),
        ("idempotency key", lambda run: run.ledger[0].update(key="booked-z")),
        ("signal", lambda run: run.result["results"].update(second=took("t/note-1"))),
        ("signal", lambda run: run.told.signals["t/note-1"].append("conflict")),
        ("signal", lambda run: run.told.signals.update({"t/race": ["stored"]})),
    ],
)
def test_each_flaw_breaks_its_own_rule(sound, rule, spoil):
    spoil(sound)

    assert rules(sound) == {rule}
