"""A step's wait for its turn at a tool that has a rate or an exclusive input, or is paused."""

from taskyard.contract.limits import FIRST_CHECK_SECONDS, QueueReason
from taskyard.contract.messages.attempts import AttemptReply
from taskyard.journal import facts
from taskyard.journal.step_state import ToolStep
from taskyard_planner.engine.reaction import Reaction


def queue(reaction: Reaction, step: ToolStep, reason: QueueReason, returned: AttemptReply | None = None) -> None:
    """Have a step wait. It checks its place after twice as long each time, so that a long wait adds few facts."""
    assert step.tool is not None
    now, waited = reaction.now, reaction.now - step.place.began_at if step.place and step.is_queued else 0.0
    expires_at = now + max(FIRST_CHECK_SECONDS, waited)
    fact = facts.Queued(step=step.id, tool=step.tool.name, agent=step.tool.agent, reason=reason, expires_at=expires_at)
    if returned:
        fact.returned, fact.ran, fact.not_before = step.attempt, returned.ran, now + (returned.retry_after or 0.0)
    reaction.record(fact)


def may_queue_again(reaction: Reaction, step: ToolStep) -> bool:
    """Whether a step that a replica has handed back may go on. One that crashes its workers must not do so for ever."""
    is_stopped = reaction.state.stop is not None and not step.is_part_of_undo
    return not is_stopped and step.tool is not None and step.tries <= step.tool.retries + reaction.limits.max_crashes


def take_turn(reaction: Reaction, step: ToolStep, number: int) -> None:
    if step.is_queued and step.place and step.place.number == number:
        queued, seconds = step.place.queued, round(max(0.0, reaction.now - step.place.began_at), 6)
        reaction.record(
            facts.Dequeued(step=step.id, tool=queued.tool, agent=queued.agent, reason=queued.reason, seconds=seconds)
        )
        reaction.due.append(step)
