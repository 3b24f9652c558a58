"""What a model is shown of the steps that have ended. All of it is masked, and cut to a bound."""

from collections.abc import Iterator, Sequence

from taskyard.contract.errors import Error
from taskyard.contract.messages import encode
from taskyard.contract.messages.prompt import Observation, Role
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, StepState, ToolStep
from taskyard.telemetry.masking import conceal, scrub

_ALL_OUTPUTS_CHARS = 32_000
_LEAST_CHARS = 200
_MOST_CHARS = 8_000
_MOST_FAILURES = 10
_MOST_RANGES = 20


def observations(state: State, role: Role | None) -> list[Observation]:
    """With no role, the task's own steps. A loop is one of them, however many items it has."""
    steps = [step for step in state.tool_steps.values() if step.role == role and step.succeeded] if role else state.work
    room = min(max(_ALL_OUTPUTS_CHARS // max(len(steps), 1), _LEAST_CHARS), _MOST_CHARS)
    return [_observation(state, step, room) for step in steps]


def _observation(state: State, step: StepState, room: int) -> Observation:
    def json(value: object, room: int) -> str:
        # Again, since a later step may have shown that a value here is secret.
        return _cut(encode(conceal(value, (), state.known_secrets)).decode(), room)

    def words(text: str, room: int) -> str:
        return _cut(scrub(text, state.known_secrets), room)

    shown = step.shown
    seen = Observation(
        id=step.id,
        capability=shown.capability or "",
        input=json(shown.input | (step.changes if isinstance(step, ToolStep) else {}), room // 4),
        if_=shown.if_ and words(shown.if_, room // 4),
        for_each=None if shown.for_each is None else json(shown.for_each, room // 4),
    )
    if step.not_taken:
        values = f" It read: {json(step.not_taken.values, room // 4)}" if step.not_taken.values else ""
        seen.not_taken = words(step.not_taken.reason, room // 4) + values
    elif isinstance(step, EachStep) and step.items is not None:
        seen.items = words(" ".join(_about_items(step.items)), max(room // 2, _LEAST_CHARS))
        seen.output = json({"items": state.shown_outputs[step.id]["items"]}, room)
    elif step.succeeded:
        seen.output = json(state.shown_outputs[step.id], room)
    if step.error:
        seen.error = words(_told(step.error), room)
    return seen


def _about_items(items: Sequence[StepState]) -> Iterator[str]:
    """The counts come first, so that a cut leaves them."""
    by_ending: dict[str, list[int]] = {}
    for item in items:
        by_ending.setdefault(_ending(item), []).append(item.position)
    counts = ", ".join(f"{len(positions):,} {ending}" for ending, positions in by_ending.items())
    yield f"{len(items):,} in the list: {counts}." if items else "The list is empty."
    if len(by_ending) > 1:
        yield from (f"Index of those {ending}: {_ranges(positions)}." for ending, positions in by_ending.items())
    failures = [(item.id, item.error) for item in items if item.error and item.error.code != "skipped"]
    yield from (f"{name}: {_told(error)}" for name, error in failures[:_MOST_FAILURES])


def _ending(item: StepState) -> str:
    if item.error is None:
        return "succeeded" if item.succeeded else "not taken"
    return (
        "failed and may have taken effect" if item.unsure else "skipped" if item.error.code == "skipped" else "failed"
    )


def _ranges(positions: list[int]) -> str:
    runs: list[list[int]] = []
    for position in positions:
        if runs and runs[-1][1] == position - 1:
            runs[-1][1] = position
        else:
            runs.append([position, position])
    shown = [str(first) if first == last else f"{first}-{last}" for first, last in runs[:_MOST_RANGES]]
    return ", ".join([*shown, "and more"] if len(runs) > _MOST_RANGES else shown)


def _told(error: Error) -> str:
    return f"{error.code}: {error.message}"


def _cut(text: str, room: int) -> str:
    return text if len(text) <= room else f"{text[:room]}… (cut: {len(text) - room:,} more characters)"
