"""What must hold of any run. It is read from the journal and the scenario, and never from the engine's own state."""

from collections import Counter

from taskyard.journal import facts
from taskyard.journal.step_state import Phase
from taskyard.journal.waits import Reason
from taskyard_planner.engine import inputs, rules
from tests.unit.planner.planner import LIMITS, public
from tests.unit.planner.scenarios import SECRET, SETTINGS

_LONGEST_PAUSE = 10


def check_attempt(attempt, journal):
    """Nothing leaves for an agent before its record is stored."""
    story = [fact for _, fact in journal]
    sent = [
        (fact.attempt, fact.tool) for fact in story if isinstance(fact, facts.Dispatch) and fact.step == attempt.step
    ]
    # A planner that was frozen as it sent an attempt may wake after its successor has dispatched the next.
    allowed = sent if any(isinstance(fact, facts.Takeover) for fact in story) else sent[-1:]
    assert (attempt.attempt, attempt.tool) in allowed, "an attempt has no dispatch"
    assert attempt.token == f"{attempt.step}/{attempt.attempt}/{attempt.tool}", "a token is another's"


def check_subtask(wake, journal):
    """A step has one sub-task, and any sub-task is on record before it is queued."""
    mine = [fact for _, fact in journal if getattr(fact, "step", None) == wake.parent.step]
    dispatched = [fact.subtask for fact in mine if isinstance(fact, facts.Dispatch)]
    spawned = [fact.subtask for fact in mine if isinstance(fact, facts.SubTask)]
    assert dispatched == [wake.task_id] or wake.task_id in spawned, "a sub-task has no dispatch"


def check_at_rest(states, timers):
    """With nothing queued but timers that are not due, no task has anything to do, whatever has crashed."""
    for state in (state for state in states.values() if state.finish is None):
        assert state.holder is None, "a task is held, and no message keeps it alive"
        assert state.task_id in timers, "a parked task has no timer"
        for (step, spawned), wait in state.waits.items():
            if wait.reason is Reason.SUBTASK:
                child = states[spawned or state.steps[step].subtask]
                awaited = list(wait.approvals), list(wait.pauses)
                assert (child.approvals, child.pauses) == awaited, "a parent sleeps on though its sub-task has gone on"


def check_is_final(state, late_inputs):
    """Nothing changes a task that has finished."""
    later = state.started_at + 10**6
    reactions = [
        rules.react(state, late, later, LIMITS) for late in (*late_inputs, inputs.Cancelled("me"), inputs.Tick())
    ]
    for reaction in (*reactions, rules.resume(state, later, LIMITS)):
        assert (reaction.entries, reaction.commands) == ([], [])
    assert state.phases[Phase.DONE] == len(state.steps)


def check_journal(journal):
    story = [fact for _, fact in journal]
    assert [fact for fact in story if isinstance(fact, facts.Finish)] == story[-1:], "there is not one finish, last"
    assert [fact for fact in story if isinstance(fact, facts.Start)] == story[:1], "there is not one start, first"
    for fact in story:
        assert SECRET not in public(fact), f"a secret is in {fact}"


def check_steps(journal, scenario):
    """For a plan of tools and sub-tasks alone. `flow_promises` has those for the other kinds of step."""
    _check_order([fact for _, fact in journal], scenario)
    _check_permission(journal, scenario)


def _may_write(tools):
    """`tools` is None for a sub-task."""
    return tools is None or any(tool.risk != "low" or not tool.idempotent for tool in tools)


def _is_about_spawned(fact):
    """A sub-task that a tool started can outlast the tool's step."""
    return not isinstance(fact, facts.Dispatch) and getattr(fact, "subtask", None) is not None


def _check_order(story, scenario):
    plan = next((fact for fact in story if isinstance(fact, facts.Plan)), None)
    if plan is None:
        assert story[-1].status == "cancelled" or story[-1].error.code == "timeout", "a task ended with no plan"
        return
    task = scenario.task_with(plan.steps[0].id)
    order = [step["id"] for step in task["steps"]]
    ended, doomed = {}, False
    for fact in story:
        if isinstance(fact, facts.Plan):
            ended = dict.fromkeys(fact.reused, True)
            left = [scenario.tools.get(name) for name in order if name not in ended]
            doomed = [] in left and any(map(_may_write, left)) and not task.get("on_failure")
        if not isinstance(fact, facts.StepFact) or _is_about_spawned(fact):
            continue
        assert fact.step not in ended, "a step went on after its end"
        needs_met = all(ended.get(name) for name in scenario.needs.get(fact.step, ()))
        halted = not (task["parallel"] or task.get("on_failure") or all(ended.values()))
        must_stop = doomed or (halted and _may_write(scenario.tools.get(fact.step)))
        if isinstance(fact, facts.Dispatch | facts.ApprovalRequired):
            assert not must_stop, "a plan went on to write after a failure, or before a certain one"
        if isinstance(fact, facts.Dispatch):
            assert needs_met, "a step ran before its needs"
            before = [] if task["parallel"] else order[: order.index(fact.step)]
            assert all(name in ended for name in before), "a step ran out of order"
        elif isinstance(fact, facts.Fail):
            if fact.error.code == "skipped" and fact.step in scenario.tools:
                assert must_stop or not needs_met, "a step was skipped for no reason"
            ended[fact.step] = False
        elif isinstance(fact, facts.Observe) and fact.success:
            ended[fact.step] = True
    finish, succeeded = story[-1], sum(ended.values())
    if finish.status != "cancelled":
        assert finish.status == ("completed" if succeeded == len(order) else "partial" if succeeded else "failed")
        assert (finish.error is None) == (finish.status == "completed")
        assert len(ended) == len(order) or finish.error.code == "timeout", "a step was forgotten"


def _check_permission(journal, scenario):
    tools = scenario.tools_by_name
    asked, approved, granted, closed, out, tries = {}, set(), set(), set(), {}, Counter()
    seen, waited = {}, Counter()
    for at, fact in journal:
        match fact:
            case facts.ApprovalRequired(subtask=None):
                asked[fact.step] = (fact.approvals[0].tool, at)
            case facts.ApprovalDecided(approved=True):
                name, since = asked.pop(fact.step)
                assert at <= since + SETTINGS.approval_seconds, "an approval came after it expired"
                approved.add(name)
            case facts.ApprovalDecided(approved=False):
                closed.add(fact.step)
            case facts.Grant():
                granted.add((fact.step, fact.attempt, fact.tool))
            case facts.Dispatch(subtask=None):
                assert (fact.step, fact.attempt, fact.tool) in granted, "a dispatch has no grant"
                assert tools[fact.tool].risk != "high" or fact.tool in approved, "a risky step has no approval"
                assert fact.step not in closed, "a step that must not be tried again was"
                assert fact.step not in out, "two attempts were out at once"
                out[fact.step] = fact.attempt
                tries[fact.tool] += 1
                if tries[fact.tool] > 1 + tools[fact.tool].retries:
                    last = seen[fact.step]
                    refused = not last.ran and tries[fact.tool] <= 3
                    limited = last.error.code == "rate_limited" and fact.tool == scenario.tools[fact.step][-1].name
                    assert refused or limited, "a tool was retried too often"
            case facts.Revise(action="retry" | "wait"):
                waited[fact.tool] += fact.not_before - at
                assert waited[fact.tool] <= SETTINGS.retry_wait_seconds + _LONGEST_PAUSE, "a step waited too long"
            case facts.Observe(tool=str()):
                assert out.pop(fact.step) == fact.attempt
                assert fact.replica in ("", f"{fact.step}/{fact.attempt}"), "a reply was taken for another attempt's"
                seen[fact.step] = fact
                if (fact.ran and not tools[fact.tool].idempotent) or (
                    fact.error and fact.error.code == "invalid_input"
                ):
                    closed.add(fact.step)
