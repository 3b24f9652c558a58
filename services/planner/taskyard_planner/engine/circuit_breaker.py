"""The circuit breaker: after a run of faults a tool cools off for that caller, until one trial step succeeds.

All planners share the pause, and other callers' successes do not end it. It lasts for the provider's `Retry-After` if
there is one, up to five minutes. Bad input, `no_data` and a tool's own exception never count as faults. A step that
goes to a fallback meanwhile gets a warning.
"""

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.messages.attempts import AttemptReply
from taskyard_planner.engine.inputs import Refusal

_FAULTS_TO_COOL = 3
_PROVIDER_FAULTS = ("timeout", "unavailable", "rate_limited")
_LONGEST_SECONDS = 300.0
_MEMORY_SECONDS = 24 * 3600


class Health(msgspec.Struct, frozen=True):
    """How one tool has fared for one caller. It holds no message, since an error may quote a secret input."""

    format: int = 1
    faults: int = 0
    code: str = ""
    until: float = 0.0
    cool_offs: int = 0
    """With `cooled_at` and `code`, these outlast a recovery, so that later plans know."""
    cooled_at: float = 0.0

    @property
    def is_cooling(self) -> bool:
        return self.faults >= _FAULTS_TO_COOL


def is_answer(reply: AttemptReply) -> bool:
    """Whether the reply shows that the provider is up."""
    return reply.ran and (reply.error is None or reply.error.code == "no_data")


def is_fault(reply: AttemptReply) -> bool:
    """Whether it shows that the provider is down. A timeout that the caller's budget caused is not transient."""
    return reply.ran and reply.transient and reply.error is not None and reply.error.code in _PROVIDER_FAULTS


def after_reply(health: Health, reply: AttemptReply, now: float, pause: float) -> Health:
    """The health once an attempt has ended. `pause` is the time between probes."""
    if is_answer(reply):
        return msgspec.structs.replace(health, faults=0, until=0.0)
    if reply.error is None or not is_fault(reply):
        return health
    if health.faults + 1 < _FAULTS_TO_COOL:
        return msgspec.structs.replace(health, faults=health.faults + 1, code=reply.error.code)
    until = now + min(max(pause, reply.retry_after or 0), _LONGEST_SECONDS)
    # Steps that were already out fail in a burst. One write serves them all.
    if health.is_cooling and until < health.until + pause / 5:
        return health
    earlier = health.cool_offs if now - health.cooled_at < _MEMORY_SECONDS else 0
    times = max(earlier + (not health.is_cooling), 1)
    return Health(faults=_FAULTS_TO_COOL, code=reply.error.code, until=until, cool_offs=times, cooled_at=now)


def after_probe(health: Health, now: float, pause: float) -> Health:
    """Start the next pause if this one is over. The step that makes this change is let through as the probe."""
    return msgspec.structs.replace(health, until=now + pause) if health.is_cooling and now >= health.until else health


def refusal(health: Health, tool: str) -> Refusal | None:
    """Why a step that is not the probe must not use the tool."""
    if not health.is_cooling:
        return None
    cause = f"{tool} is cooling off, after {_FAULTS_TO_COOL} faults in a row ({health.code.replace('_', ' ')})."
    return Refusal(Error("rate_limited" if health.code == "rate_limited" else "unavailable", cause), health.until)


def pattern(health: Health, now: float) -> str | None:
    """How the tool has failed lately, for a model that plans."""
    if (ago := now - health.cooled_at) >= _MEMORY_SECONDS:
        return None
    when = "It is cooling off now" if health.is_cooling else f"It cooled off {ago / 60:.0f} min ago"
    return f"{when} ({health.code.replace('_', ' ')}). Recent cool-offs: {health.cool_offs}."
