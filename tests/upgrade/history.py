"""What a user did on a release before the upgrade. A later release's new kinds of state are added here."""

import json
from dataclasses import dataclass
from pathlib import Path

from tests.mesh import eventually_sync
from tests.probing import plan, step
from tests.upgrade.installation import CALLER, Installation
from tests.upgrade.releases import Release

PASSWORD = "correct horse battery"
TOKEN = PASSWORD[::-1]
NOTE = "The safe is behind the picture of the lighthouse"
LINES = 150_000
"""A statement of this length is larger than one NATS message."""

_UNHURRIED = {"budget": {"seconds": 3600}}
_LOG_IN = step("login", "log-in", password=PASSWORD)
_STATEMENT = step("statement", "statement", lines=LINES)

FINISHED = {
    "paid": plan(step("pay", "pay", mark="paid"), _LOG_IN, _STATEMENT),
    "failed": plan(
        step("first", "pay", mark="failed/first"),
        step("check", "check", ["first"], mark="failed", trouble="fail"),
        step("second", "pay", ["check"], mark="failed/second", after="${first.paid}"),
    ),
    "failed-in-a-flow": plan(step("flow", "settle", mark="failed-in-a-flow", capabilities=["pay"], trouble="fail")),
    "raised": plan(step("pay", "pay", mark="raised", trouble="fail")),
}
PARKED = plan(
    step("first", "pay", mark="parked/first"),
    _LOG_IN,
    _STATEMENT,
    step("wire", "wire", ["first", "login", "statement"], mark="parked/wire", after="${first.paid}"),
    step("token", "show-token", ["wire"], token="${login.token}"),
    step("last", "last-line", ["wire"], text="${statement.text}"),
    **_UNHURRIED,
)
RUNNING = {
    "running": plan(
        step("first", "pay", mark="running/first"),
        step("check", "check", ["first"], mark="running", trouble="stall"),
        step("second", "pay", ["check"], mark="running/second", after="${first.paid}"),
        **_UNHURRIED,
    ),
    "cut-off": plan(step("pay", "pay", mark="cut-off", trouble="stall"), **_UNHURRIED),
    "parked-in-a-flow": plan(
        step("flow", "settle", mark="parked-in-a-flow", capabilities=["pay", "wire"]), **_UNHURRIED
    ),
}
TEMPLATE = {
    "name": "rent",
    "parameters": {"month": "string"},
    "steps": [step("pay", "pay", mark="rent/${params.month}")],
}


@dataclass
class History:
    release: Release
    secure: bool
    data: Path
    backup: Path
    bank: Path
    results: dict[str, dict]
    """Of the finished tasks and the parked one, as the release showed them."""
    flow_child: str
    """The sub-task of `parked-in-a-flow` that awaits approval."""
    api_key: str
    audit: list[dict]
    """The audit just before the backup."""
    audit_key: Path
    """A copy of the public key, kept outside the data folder."""


def write_history(folder, release, *, secure):
    with Installation(folder, folder / "data", secure=secure, release=release) as old:
        if secure:
            old.do("init")
            old.do("caller", "add", CALLER)
            old.do("agent", "add", "bank")
        api_key = old.do("api-key", "add", CALLER).strip()
        up = old.up_in_full()
        bank = old.serve_bank()
        results = _finish_tasks(old)
        flow_child = _leave_tasks_running(old)
        audit = old.audit()
        old.do("backup", folder / "backup.zip")
        # A drain could wait for the payment that stalls, for as long as its timeout.
        bank.kill()
        assert up.terminate() == 0, up.log()
    audit_key = folder / "audit.pub"
    audit_key.write_bytes((old.data / "keys" / "audit.pub").read_bytes())
    return History(
        release, secure, old.data, folder / "backup.zip", old.bank, results, flow_child, api_key, audit, audit_key
    )


def _finish_tasks(old):
    tasks = FINISHED | {"parked": PARKED, "note": plan(step("note", "remember", note=NOTE))}
    results = {task_id: old.run(task | {"task_id": task_id}) for task_id, task in tasks.items()}
    results["thread"] = old.ask("run", "--task-id", "thread", "--thread", "accounts", "What is my savings balance?")
    assert {task_id: result["status"] for task_id, result in results.items()} == {
        "paid": "completed",
        "failed": "partial",
        "failed-in-a-flow": "failed",
        "raised": "failed",
        "parked": "waiting",
        "note": "completed",
        "thread": "completed",
    }
    old.do("template", "register", "-", "--caller", CALLER, input=json.dumps(TEMPLATE))
    return results


def _leave_tasks_running(old):
    senders = [old.start(task | {"task_id": task_id}) for task_id, task in RUNNING.items()]
    eventually_sync(lambda: old.ledger("running", "began") and old.ledger("cut-off"), 60)
    (asked,) = eventually_sync(
        lambda: [event for event in old.audit("--type", "approval_required") if "parked-in-a-flow" in str(event)], 60
    )[:1]
    for sender in senders:
        sender.kill()  # A gentler signal would cancel its task.
    return asked["subject"]
