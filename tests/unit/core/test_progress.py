"""The statuses that a follower gets from a task's published events."""

import json

import msgspec
import pytest

from taskyard import Result
from taskyard.journal.progress import Progress
from tests.events import APPROVAL, START, event

STEPS = [{"id": name, "capability": "echo", "input": {}, "needs": []} for name in "ab"]
ROUTES = {"echo": {"tools": [{"name": "echo", "scope": "a:b"}]}}
PLAN = event("plan", steps=STEPS, routes=ROUTES, parallel=True)
DISPATCH = event("dispatch", step="a", attempt=1, tool="echo")
ASKS = event("approval_required", step="a", approvals=[APPROVAL])
CHILD_ASKS = event("approval_required", step="a", subtask="s", approvals=[APPROVAL | {"task_id": "s"}])
FAULT = {"code": "unavailable", "message": "Down."}


def finish(status):
    return event("finish", status=status, answer="", spent={})


async def follow(*events, stored=None):
    async def read(ref):
        return json.dumps(stored[ref["subject"]]).encode()

    progress, statuses = Progress(read), {}
    for each in events:
        statuses |= {step.shown.id: step.status for step in await progress.add(each)}
    return progress, statuses


@pytest.mark.parametrize(
    ("events", "status"),
    [
        ([], "pending"),
        ([DISPATCH], "running"),
        ([DISPATCH, event("observe", step="a", attempt=1, success=True)], "completed"),
        ([DISPATCH, event("observe", step="a", attempt=1, success=False, error=FAULT)], "running"),
        ([DISPATCH, event("revise", step="a", action="retry", tool="echo", reason="", not_before=9e9)], "running"),
        ([event("error", step="a", error=FAULT)], "failed"),
        ([event("error", step="a", error=FAULT | {"code": "skipped"})], "skipped"),
        ([event("error", step="a", error=FAULT | {"code": "brand_new"})], "failed"),
        ([ASKS], "waiting"),
        ([ASKS, event("approval_decided", step="a", approved=True)], "running"),
        ([DISPATCH, event("subtask", step="a", subtask="s"), CHILD_ASKS], "waiting"),
        ([DISPATCH, finish("cancelled")], "cancelled"),
        ([event("error", step="a", error=FAULT), finish("failed")], "failed"),
        ([finish("cancelled")], "skipped"),
        ([finish("planned")], "planned"),
        ([event("brand_new", step="a"), event("dispatch", step="unplanned", attempt=1), finish("unheard")], "pending"),
    ],
)
async def test_a_step_s_status_follows_from_its_events(events, status):
    assert (await follow(START, PLAN, *events))[1]["a"] == status


async def test_a_step_that_a_retry_keeps_is_reused():
    plan = event("plan", steps=STEPS, reused={"a": {"tool": "echo", "output": 1}})

    assert (await follow(START, plan, finish("cancelled")))[1] == {"a": "reused", "b": "skipped"}


async def test_a_large_plan_is_fetched_and_no_output_or_secret_is():
    refs = {name: {"subject": name} for name in ("steps", "routes", "output", "secrets")}
    plan = event("plan", steps=None, routes=None, refs={name: refs[name] for name in ("steps", "routes", "secrets")})
    done = event("observe", step="a", attempt=1, success=True, output=None, refs={"output": refs["output"]})
    denied = event("deny", step="b", tool="echo", scope="a:b", policy="", error=FAULT)

    _, statuses = await follow(START, plan, DISPATCH, done, denied, stored={"steps": STEPS, "routes": ROUTES})

    assert statuses == {"a": "completed", "b": "pending"}


async def test_events_without_their_start_say_nothing():
    assert (await follow(PLAN, DISPATCH))[1] == {}


async def test_a_task_is_paused_only_once_the_events_have_caught_up_with_its_result():
    done = {"b": {"success": True, "tool": "echo", "output": 1, "error": None}}
    result = msgspec.convert({"task_id": "t", "status": "waiting", "approvals": [APPROVAL], "results": done}, Result)
    progress, _ = await follow(START, PLAN, ASKS, event("dispatch", step="b", attempt=1, tool="echo"))
    assert (progress.waits_for_a_person, progress.is_paused_at(result)) == (False, False)

    await progress.add(event("observe", step="b", attempt=1, success=True))

    assert (progress.waits_for_a_person, progress.is_paused_at(result)) == (True, True)
