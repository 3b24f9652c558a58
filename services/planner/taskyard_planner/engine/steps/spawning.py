"""The rules for `ctx.run`: a tool that is called again gets its earlier sub-tasks back, and repeats no effect.

The journal records each `ctx.run` by what it asked for. If the tool now asks for something else, that could be an
earlier effect in other words. So the new sub-task may read, and is refused if it would write.
"""

from taskyard.contract.errors import Error
from taskyard.contract.result import Result
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import Phase, ToolStep
from taskyard_planner.engine import inputs
from taskyard_planner.engine.commands import CancelSubTask, Command, WatchSpawned
from taskyard_planner.engine.filling import origin_of, subtask_id

WOULD_WRITE = Error("conflict", "This step may change something, and the tool that asked for it may only read for now.")
_MOST_TOOLS = 10


def find(state: State, step: ToolStep, asked: inputs.SpawnRequested) -> str | None:
    """The id of the sub-task that is on record for what a tool asks."""
    if subtask := step.spawned_by_key.get(asked.key):
        return subtask
    # The first release stored no keys. It made each id from the task as the tool wrote it.
    ids = (subtask_id(origin_of(state).run, step.id, key) for key in (asked.written_key, asked.key))
    return next((subtask for subtask in ids if subtask in step.spawned and not step.spawned[subtask].key), None)


def on_request(state: State, step: ToolStep, asked: inputs.SpawnRequested) -> facts.StepFact | None:
    """What the journal must hold before a tool is given the sub-task that it asks for."""
    known = find(state, step, asked)
    if known is None or step.spawned[known].needs_retry:
        return facts.SubTask(
            step=step.id,
            subtask=subtask_id(state.start.run, step.id, asked.key),
            key=asked.key,
            execution=asked.execution,
            retry_of=known,
            read_only=asked.read_only,
            has_undo=asked.has_undo,
        )
    if step.spawned[known].key and asked.execution in step.spawned[known].executions:
        return None
    return facts.SubTaskReused(step=step.id, subtask=known, key=asked.key, execution=asked.execution)


def on_news(state: State, step: ToolStep, news: inputs.SubTaskWaits | inputs.SpawnedFinished) -> list[facts.StepFact]:
    """What the journal keeps when a tool's sub-task begins to wait, goes on, or ends."""
    spawned = step.spawned.get(news.subtask)
    if spawned is None or spawned.ended:
        return []
    found: list[facts.StepFact] = []
    is_open = isinstance(news, inputs.SubTaskWaits) and _is_awaited(state, step)
    approvals, pauses = (news.approvals, news.pauses) if isinstance(news, inputs.SubTaskWaits) and is_open else ([], [])
    ended = news.ended if isinstance(news, inputs.SubTaskWaits) else []
    wait = state.waits.get((step.id, news.subtask))
    if pauses != list(wait.pauses if wait else ()):
        found.append(facts.SubTaskPaused(step=step.id, subtask=news.subtask, pauses=pauses, ended=ended))
    if approvals != list(wait.approvals if wait else ()):
        if approvals:
            found.append(facts.ApprovalRequired(step=step.id, subtask=news.subtask, approvals=approvals))
        else:
            found.append(facts.ApprovalDecided(step=step.id, subtask=news.subtask, approved=None))
    if isinstance(news, inputs.SpawnedFinished):
        if news.undos and news.subtask not in state.adopted and not state.is_undoing:
            found.append(news.undos)
        found.append(_ended(step, news))
    return found


def _ended(step: ToolStep, news: inputs.SpawnedFinished) -> facts.SubTask:
    fact = facts.SubTask(
        step=step.id, subtask=news.subtask, spent=news.spent, read_only=news.read_only, unsure=news.unsure
    )
    if result := news.result:
        fact.status, fact.error = result.status, result.error
        fact.tools = list(dict.fromkeys(each.tool for each in result.results.values() if each.tool))[:_MOST_TOOLS]
    return fact


def commands_for(state: State, step: ToolStep) -> list[Command]:
    """A tool's running sub-tasks are cancelled once its step has ended, and watched for as long as they matter."""
    cancelled = step.running_subtasks if step.phase is Phase.DONE else []
    watched = step.running_subtasks if _is_awaited(state, step) else []
    return [*map(CancelSubTask, cancelled), *(WatchSpawned(step.id, subtask) for subtask in watched)]


def _is_awaited(state: State, step: ToolStep) -> bool:
    """Whether the task waits for the step's sub-tasks. One that has stopped does, since they are undone before it."""
    return step.phase is not Phase.DONE or (state.stop is not None and not state.is_undoing)


def unclaimed_effects(state: State, step: ToolStep, execution: str) -> list[str]:
    """The sub-tasks of earlier executions that may have had an effect, and that this one has not asked for.

    While there are any, a new effect could be one of them in other words, such as with a later timestamp.
    """
    forced = state.plans[0].force
    return [
        subtask
        for subtask, spawned in step.spawned.items()
        if not (spawned.read_only or execution in spawned.executions or (forced and spawned.inherited))
    ]


def other_effect(step: ToolStep, unclaimed: list[str]) -> Error:
    """The error for a tool that asks for a new effect in place of an earlier one."""
    return Error(
        "conflict",
        f"{step.ran_on} was called again, and asked for another effect than it did before, so that was not started. "
        f"Its earlier sub-task {unclaimed[0]} may have taken effect. A tool must pass the same to ctx.run each time "
        "that it runs: no clock, and no random value. Check, and then retry with --force.",
    )


def tried_to_write(result: Result) -> bool:
    """Whether a sub-task that could only read was stopped for that reason."""
    return any(step.error and step.error.code == WOULD_WRITE.code for step in result.results.values())
