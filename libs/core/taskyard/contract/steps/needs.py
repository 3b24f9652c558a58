"""What a step reads of other steps, through its references and its condition."""

from collections.abc import Collection, Iterable, Iterator
from itertools import starmap
from typing import NamedTuple, assert_never

from taskyard.contract.references import referred_paths
from taskyard.contract.steps import conditions
from taskyard.contract.task import Call, SignalWait, Sleep, Step, Task

LOOP_NAMES = ("item", "index")
UNDO_NAME = "output"


class Use(NamedTuple):
    """One place where a step reads a value."""

    path: list[str]
    """The name that it starts from, and then the fields."""
    place: str
    in_condition: bool = False
    own: bool = False
    """The name is the step's own `item`, `index` or `output`, and no other step."""


def needs_of(step: Step) -> list[str]:
    """The steps that this one needs or refers to. In a sub-task, some may be an ancestor's."""
    return list(dict.fromkeys([*step.needs, *(use.path[0] for use in references_in(step))]))


def references_in(step: Step, place: str = "") -> Iterator[Use]:
    """Each use of another step's output. A sub-task's uses of its own steps are left out."""
    return (use for use in uses_in(step, place) if not use.own)


def uses_in(step: Step, place: str = "") -> Iterator[Use]:
    """As `references_in`, and with the uses of the step's own `item`, `index` and `output` too."""
    in_loop = LOOP_NAMES if step.for_each is not None else ()
    if in_loop:
        yield from _uses(step.for_each, f"{place}.for_each")
    if step.if_ is not None:
        paths = conditions.step_paths(step.if_, f"{place}.if")
        yield from _owning((Use(path, f"{place}.if", in_condition=True) for path in paths), in_loop)
    yield from _owning(_uses_of_kind(step, place), in_loop)
    if step.undo:
        yield from _owning(_uses(step.undo.input, f"{place}.undo.input"), (*in_loop, UNDO_NAME))


def steps_in(steps: Iterable[Step] | None, place: str = "") -> Iterator[tuple[Step, str]]:
    """Every step at any depth, with its place."""
    for index, step in enumerate(steps or ()):
        yield step, f"{place}steps[{index}]"
        if step.task:
            yield from steps_in(step.task.steps, f"{place}steps[{index}].task.")


def _uses_of_kind(step: Step, place: str) -> Iterator[Use]:
    match step.kind:
        case Call(input=given):
            yield from _uses(given, f"{place}.input")
        case Task(text=text, steps=steps):
            yield from _uses(text, f"{place}.task.text")
            own = {inner.id for inner in steps or ()}
            for index, inner in enumerate(steps or ()):
                uses = references_in(inner, f"{place}.task.steps[{index}]")
                yield from (use for use in uses if use.path[0] not in own)
        case Sleep(when):
            yield from _uses(when, f"{place}.sleep")
        case SignalWait(signal=signal, timeout=timeout, question=question):
            yield from _uses({"signal": signal, "timeout": timeout, "question": question}, f"{place}.wait")
        case unknown:
            assert_never(unknown)


def _uses(unfilled: object, place: str) -> Iterator[Use]:
    return starmap(Use, referred_paths(unfilled, place))


def _owning(uses: Iterable[Use], names: Collection[str]) -> Iterator[Use]:
    return (use._replace(own=True) if use.path[0] in names else use for use in uses) if names else iter(uses)
