import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.listing import ExpiredRequest, ListRequest
from taskyard.contract.result import Approval, Pause, TaskSummary
from taskyard.journal import facts
from taskyard_auditor.chain.records import read_message
from taskyard_auditor.query import tasks
from taskyard_auditor.query.approvals import ApprovalGauges
from taskyard_auditor.storage.summary import Summary
from tests.unit.auditor.journal import NOON, TRACE_ID, Run, message


def listed(store, **request):
    return [task.task_id for task in tasks.list_tasks(store.engine, ListRequest(**request)).tasks]


def expired(store, minute=60, deleted=()):
    request = ExpiredRequest(before=NOON.timestamp() + minute * 60, deleted=list(deleted))
    return tasks.expired(store.engine, store.folder, request).tasks


@given(st.lists(st.tuples(st.sampled_from("ab"), st.booleans()), max_size=6), st.booleans(), st.data())
def test_a_summary_is_the_same_in_any_order_of_arrival(approvals, finishes, data):
    run = Run("a")
    events = run.start()
    for step, required in approvals:
        events += run.require(step) if required else run.decide(step)
    events += run.finish("partial") if finishes else []
    summary = Summary(run.run, "alice", "a")
    for record in data.draw(st.permutations(read_message(message(events)))):
        assert not summary.sealed
        summary.add(record)
        summary = Summary.from_row(summary.to_row())
    unfinished = "waiting" if any(dict(approvals).values()) else "running"
    assert (summary.status, summary.sealed) == ("partial" if finishes else unfinished, finishes)


def test_a_task_waits_until_every_sub_task_of_its_tool_is_decided():
    run = Run("a")
    summary, statuses = Summary(run.run, "alice", "a"), []
    asked = [facts.ApprovalRequired(step="flow", subtask=name, approvals=[]) for name in ("one", "two")]
    decided = [facts.ApprovalDecided(step="flow", subtask=name, approved=None) for name in ("one", "two")]

    for fact in (*asked, *decided):
        summary.add(*read_message(message(run.add(fact))))
        statuses.append(summary.status)

    assert statuses == ["waiting", "waiting", "waiting", "running"]


def pause(**details):
    return Pause(task_id="child", step="inner", expires_at=0, **details)


def asks(step, task_id="a", subtask=None):
    approval = Approval(task_id, step, "refund", "billing", "billing:write", "high", {}, 0)
    return facts.ApprovalRequired(step=step, approvals=[approval], subtask=subtask)


STOP = facts.Stop(by="alice", settle_until=0, seconds=1)
QUESTION = {"signal": "ok", "question": "Go on?"}
LATE = Error("timeout", "Too late.")
STORIES = {
    "a sleep, a signal and a question": [
        (facts.WaitBegan(step="nap", expires_at=0), "running"),
        (facts.WaitBegan(step="parcel", expires_at=0, signal="shipped"), "running"),
        (facts.WaitBegan(step="ask", expires_at=0, **QUESTION), "waiting"),
        (facts.WaitEnded(step="nap"), "waiting"),
        (facts.WaitEnded(step="ask", signal_id="1"), "running"),
        (facts.WaitBegan(step="again", expires_at=0, **QUESTION), "waiting"),
        (facts.Fail(step="again", error=LATE), "running"),
    ],
    "a sub-task's question and approval": [
        (facts.SubTaskPaused(step="sub", subtask="child", pauses=[pause()]), "running"),
        (facts.SubTaskPaused(step="sub", subtask="child", pauses=[pause(), pause(**QUESTION)]), "waiting"),
        (asks("sub", "child"), "waiting"),
        (facts.ApprovalDecided(step="sub", approved=None), "waiting"),
        (facts.SubTaskPaused(step="sub", subtask="child", pauses=[pause()]), "running"),
    ],
    "a step that ends before its tool's sub-task": [
        (asks("flow", "child", "child"), "waiting"),
        (facts.Observe(step="flow", attempt=1, success=False, error=LATE), "waiting"),
        (facts.Observe(step="flow", attempt=2, success=True), "running"),
    ],
    "a tool that the caller runs": [
        (facts.Dispatch(step="plain", attempt=1, tool="t"), "running"),
        (facts.Dispatch(step="own", attempt=1, tool="t", expires_at=1), "waiting"),
        (facts.Observe(step="own", attempt=1, success=False, error=LATE), "running"),
        (facts.Dispatch(step="next", attempt=1, tool="t", expires_at=1), "waiting"),
        (STOP, "running"),
    ],
    "a stop and its undos": [
        (asks("pay[1]"), "waiting"),
        (facts.WaitBegan(step="ask", expires_at=0, **QUESTION), "waiting"),
        (STOP, "running"),
        (asks("pay[0].undo"), "waiting"),
        (facts.Fail(step="pay[0].undo", error=LATE), "running"),
    ],
    "a stop while a sub-task's undo awaits approval": [
        (asks("sub", "child"), "waiting"),
        (STOP, "waiting"),
        (facts.ApprovalDecided(step="sub", approved=None), "running"),
    ],
}


@pytest.mark.parametrize("story", STORIES)
def test_a_task_is_waiting_just_while_a_person_is_asked_in_any_order_of_arrival(story):
    run, records = Run("a"), []
    for fact, status in STORIES[story]:
        records += read_message(message(run.add(fact)))
        for order in itertools.islice(itertools.permutations(records), 0, None, 1 + len(records) // 6 * 13):
            summary = Summary(run.run, "alice", "a")
            for record in order:
                summary.add(record)
                summary = Summary.from_row(summary.to_row())
            assert summary.status == status


def test_a_row_does_not_grow_with_a_loop_s_items():
    run = Run("a")
    summary = Summary(run.run, "alice", "a")
    summary.add(*read_message(message(run.start() + run.require("other"))))
    for first in range(0, 2000, 100):
        names = [f"pay[{index}]" for index in range(first, first + 100)]
        events = [event for name in names for event in (*run.require(name), *run.decide(name), *run.step(name))]
        summary.add(*read_message(message(events)))
        assert (summary.status, len(summary.to_row()["progress"]) < 200) == ("waiting", True)


def test_a_row_of_an_earlier_release_still_waits_for_its_approvals():
    run = Run("a")
    run.seq, progress = 5, '{"through":5,"approvals":{"done":[3,false],"pay":[4,true],"flow.child":[5,true]}}'
    summary = Summary.from_row(Summary(run.run, "alice", "a", "waiting").to_row() | {"progress": progress})
    summary.add(*read_message(message(run.decide("pay"))))
    assert summary.status == "waiting"
    summary.add(*read_message(message(run.add(facts.ApprovalDecided(step="flow", subtask="child", approved=None)))))
    assert summary.status == "running"


def test_a_task_that_sleeps_asks_or_is_undone_never_expires_and_only_approvals_are_gauged(store, audit):
    events = {
        "sleeps": [facts.WaitBegan(step="nap", expires_at=0), facts.Park(until=0)],
        "asks": [facts.WaitBegan(step="ask", expires_at=0, **QUESTION), facts.Signal(name="n", signal_id="1", by="bo")],
        "a": [STOP, facts.Plan(steps=[], undoes=True), asks("pay.undo")],
    }
    for task_id, later in events.items():
        run = Run(task_id)
        store.seal([message(run.start() + [event for fact in later for event in run.add(fact)])])

    assert expired(store, minute=10**6) == []
    assert sorted(listed(store, status="waiting")) == ["a", "asks"]
    assert ApprovalGauges().read(store.engine)["approvals_waiting"] == 1
    assert json.loads(audit("export", "--type", "signal").out)["data"]["by"] == "bo"
    assert audit("verify").code == 0


def test_list_is_newest_first_and_filters(filled):
    run = Run("d", minute=3)
    filled.seal([message(run.start() + run.require("pay"))])
    assert listed(filled) == ["d", "c", "b", "a"]
    assert listed(filled, owner="alice", status="completed") == ["c", "a"]
    assert listed(filled, since="2026-03-01T12:01:30Z") == ["d", "c"]
    assert listed(filled, status="waiting") == ["d"]
    filled.seal([message(run.decide("pay"))])
    assert listed(filled, status="running") == ["d"]
    assert tasks.list_tasks(filled.engine, ListRequest(owner="bob")).tasks == [
        TaskSummary(
            task_id="b",
            caller="bob",
            status="completed",
            text="Refund $20",
            started_at="2026-03-01T12:01:00.001000Z",
            finished_at="2026-03-01T12:01:00.007000Z",
            trace_id=TRACE_ID,
            updated_at="2026-03-01T12:01:00.007000Z",
            correlation_id="b",
            title="Refund $20",
        )
    ]
    assert listed(filled, active_since="2026-03-01T12:01:00.007Z") == ["d", "c", "b"]
    assert listed(filled, active_since="2027-01-01") == ["d"]


def test_parking_is_no_update(store):
    run = Run("a")
    store.seal([message(run.start() + run.require("pay") + run.add(facts.Park(until=0)))])

    assert tasks.list_tasks(store.engine, ListRequest()).tasks[0].updated_at == "2026-03-01T12:00:00.003000Z"


def test_pages_fit_and_skip_nothing_while_tasks_arrive(store):
    names = ["\x01" * 120 + str(number) for number in range(600)]
    store.seal([message(Run(name).start("\x02" * 2000)) for name in names])
    seen, cursor = [], None
    while cursor or not seen:
        page = tasks.list_tasks(store.engine, ListRequest(limit=500, cursor=cursor))
        assert len(encode(page)) < 512 * 1024
        seen += [task.task_id for task in page.tasks]
        cursor = page.cursor
        store.seal([message(Run("new", minute=len(seen)).start())])
    assert sorted(seen) == sorted(names)


@pytest.mark.parametrize(
    ("field", "value", "advice"),
    [("status", "complete", "Did you mean 'completed'"), ("since", "soon", "2h"), ("cursor", "x", "start again")],
)
def test_a_bad_filter_says_what_to_give(store, field, value, advice):
    with pytest.raises(TaskyardError, match=advice):
        listed(store, **{field: value})


def test_a_task_expires_only_when_it_is_old_finished_and_wholly_sealed(store):
    events = Run("gap").whole()
    store.seal([message(Run("running").start()), message(Run("young", minute=90).whole())])
    store.seal([message(events[:3]), message(events[4:])])
    assert expired(store) == []
    store.seal([message(events[3:4])])
    assert [task.task_id for task in expired(store)] == ["gap"]


def test_a_deleted_task_leaves_the_list_and_its_id_can_be_used_again(filled, audit):
    [first] = expired(filled, minute=0.5)
    filled.seal([message(Run("a", minute=30).whole())])
    assert expired(filled, minute=0.5, deleted=[first]) == []
    filled.seal([message(Run("a").whole())])
    assert listed(filled) == ["a", "c", "b"]
    assert len(audit("export", "--task", "a").out.splitlines()) == 14
    assert audit("verify").code == 0
