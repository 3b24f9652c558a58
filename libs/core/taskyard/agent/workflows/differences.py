"""Says how a workflow's code differs from its history."""

from typing import Any

from taskyard.agent.workflows.values import digest
from taskyard.contract.messages import encode
from taskyard.contract.messages.workflows import Ask
from taskyard.telemetry.masking import MASK, conceal

_VALUE_CHARS = 80
_MOST_FIELDS = 5


def in_input(ask: Ask, recorded: dict[str, Any] | None) -> str:
    """For a call that is on record, and that the code now gives something else."""
    what = (
        "other arguments"
        if ask.kind == "step"
        else "another number of branches"
        if ask.kind == "value"
        else "another input"
    )
    now = _shown(ask)
    changes = (
        [_change(name, recorded, now) for name in dict.fromkeys([*recorded, *now])] if recorded is not None else []
    )
    how = "; ".join([change for change in changes if change][:_MOST_FIELDS])
    return f"The code gives {ask.key} {what} than the history has{f': {how}' if how else ''}."


def in_calls(asked: str, recorded: str) -> str:
    return f"The code asks for {asked}, and has not asked for {recorded}, which the history has."


def at_end(recorded: str, error: str | None) -> str:
    how = f"raised {error}" if error else "ends"
    return f"The code {how}, and has not asked for {recorded}, which the history has."


def in_waiting(key: str) -> str:
    return f"The code waits for {key}, which it had given up in the history."


def in_version(began: int | str, own: int | str) -> str | None:
    """Code can allow for the runs of older versions, and knows nothing of newer ones."""
    if str(began).isdecimal() and str(own).isdecimal() and int(began) > int(own):
        return f"The run began under version {began} of the workflow, and this code is version {own}."
    return None


def _shown(ask: Ask) -> dict[str, Any]:
    if ask.wait:
        return {"question": ask.wait.question, "timeout": ask.wait.timeout}
    return {"seconds": ask.sleep} if ask.kind == "sleep" else dict(conceal(ask.input, (), ask.secrets))


def _change(name: str, before: dict[str, Any], now: dict[str, Any]) -> str | None:
    # Only the recorded input says which fields are secret, so a new field is shown without its value.
    if name not in before or name not in now:
        return f"{name[:_VALUE_CHARS]} is {'new' if name in now else 'gone'}"
    if MASK in encode(before[name]).decode() or digest(before[name]) == digest(now[name]):
        return None
    if isinstance(now[name], dict | list):
        return f"{name[:_VALUE_CHARS]} differs"
    was, has = (encode(each[name]).decode() for each in (before, now))
    return (
        f"{name[:_VALUE_CHARS]} was {was}, and is now {has}"
        if len(was + has) <= 2 * _VALUE_CHARS
        else f"{name[:_VALUE_CHARS]} differs"
    )
