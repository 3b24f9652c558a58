"""Races between signals, timeouts, stops and sub-tasks, each played out by hand on the engine."""

from taskyard.contract.errors import Error
from taskyard.contract.messages.routing import Route
from taskyard.contract.messages.scoping import PolicyDecision
from taskyard.contract.result import Pause, Spent
from taskyard.journal import facts
from taskyard_planner.engine import inputs
from taskyard_planner.engine.commands import CancelSubTask, WatchSpawned
from taskyard_planner.engine.planning.inheritance import inherit
from taskyard_planner.engine.planning.reruns import Scope
from taskyard_planner.engine.steps import signals
from tests.unit.planner.planner import EPOCH, Planner, Shadowed, parse, tool

WAIT = {"id": "inner", "wait": {"signal": "go", "timeout": 5, "optional": True}}
SUB = {"id": "sub", "task": {"steps": [WAIT, {"id": "nap", "sleep": 60}]}}
FIRST, SECOND = (inputs.Signalled("go", name, "ann", name, None) for name in ("first", "second"))


def passed_on(*later_steps):
    """A task that has passed its first signal on to a sub-task."""
    planner = Planner([SUB, *later_steps], {}, parallel=False)
    child = planner.state.steps["sub"].subtask
    pause = Pause(task_id=child, step="inner", expires_at=EPOCH + 5, signal="go")
    planner.react(inputs.SubTaskWaits("sub", child, [], [pause]))
    planner.react(FIRST)
    assert planner.facts(facts.SignalPassed)
    return planner


def end_inner_wait(planner, **how):
    child = planner.state.steps["sub"].subtask
    ended = facts.EndedWait(task_id=child, step="inner", signal="go", **how)
    planner.react(inputs.SubTaskWaits("sub", child, [], [], [ended]))


def unread(planner):
    return [signal_id for _, signal_id in planner.state.mailbox.unread]


def test_a_signal_that_a_sub_task_took_stays_taken():
    end_inner_wait(planner := passed_on(), signal_id="first")

    assert unread(planner) == []


def test_a_signal_that_misses_a_sub_task_s_wait_comes_back_ahead_of_later_ones():
    planner = passed_on(WAIT | {"id": "later"})
    planner.react(SECOND)

    end_inner_wait(planner, timed_out=True)

    assert unread(planner) == ["first", "second"]
    assert signals.too_late(planner.state, FIRST) is None


def test_a_signal_to_a_parent_is_refused_once_the_only_wait_below_has_timed_out():
    end_inner_wait(planner := passed_on(), timed_out=True)
    planner.react(SECOND)

    assert signals.too_late(planner.state, FIRST).code == "conflict"
    assert unread(planner) == ["first"]


def test_a_retry_does_not_take_over_a_signal_that_came_too_late():
    end_inner_wait(planner := passed_on(), timed_out=True)
    planner.react(inputs.Cancelled("me"))

    _, inherited = inherit(parse({"retry_of": "task"}), planner.state, {}, Scope())

    assert inherited.signals == []


def test_a_signal_that_was_stored_just_before_a_crash_beats_the_timeout():
    planner = Planner([WAIT], {})
    planner.react(FIRST)
    while not isinstance(planner.journal[-1].fact, facts.Signal):
        planner.journal.pop()
    planner.state, planner.now = Shadowed(planner.journal), EPOCH + 10

    planner.react(inputs.Tick())

    assert planner.state.outputs["inner"]["data"] == "first"


def test_a_cancel_waits_for_a_tool_s_sub_task_and_runs_the_undos_that_it_hands_over():
    planner = Planner([{"id": "flow", "capability": "flow"}], {"flow": [tool("flow", idempotent=True)]})
    planner.rule("flow")
    planner.react(inputs.SpawnRequested("flow", 1, "execution", "key", "key", has_undo=True))
    (child,) = planner.state.steps["flow"].subtasks

    commands = planner.react(inputs.Cancelled("me"))

    assert {CancelSubTask(child), WatchSpawned("flow", child)} <= set(commands)
    assert planner.state.finish is None

    routes = {"refund": Route(tools=[tool("refund")])}
    owed = facts.UndosAdopted(step="flow", subtask=child, undos={"pay": "refund"}, routes=routes)
    planner.react(inputs.SpawnedFinished("flow", child, Spent(), undos=owed))
    planner.succeed(f"flow.{child}.pay.undo")

    assert (planner.state.finish.status, planner.state.finish.warnings) == ("cancelled", [])


def test_a_write_that_failed_is_named_though_its_next_try_was_denied():
    steps = [{"id": "put", "capability": "put", "undo": {"capability": "put"}}]
    planner = Planner(steps, {"put": [tool(name, risk="medium", idempotent=True) for name in ("first", "spare")]})
    planner.fail("put", "no_data", transient=False)

    denial = PolicyDecision(denials=[Error("denied", "No.")])
    planner.react(inputs.Authorization("put", planner.state.steps["put"].version, denial))

    assert planner.state.finish.warnings[-1].endswith("so check them: put.")


def test_a_token_that_comes_after_a_stop_starts_nothing_whatever_its_version():
    steps = [{"id": name, "capability": "pay", "undo": {"capability": "pay"}} for name in ("first", "second")]
    planner = Planner(steps, {"pay": [tool("pay")]})
    planner.succeed("first")
    planner.react(inputs.Cancelled("me"))

    planner.rule("second")

    assert [fact.step for fact in planner.facts(facts.Dispatch)] == ["first"]
