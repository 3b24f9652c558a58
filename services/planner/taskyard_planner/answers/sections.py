"""Groups a task's steps as its answer shows them: alone, or side by side in a comparison."""

from typing import Any, NamedTuple, assert_never

from taskyard.contract.manifest import View
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, PauseStep, Phase, StepState, SubTaskStep, ToolStep
from taskyard_planner.answers import provenance
from taskyard_planner.answers.tables import MAX_COLUMNS, Cell, Table, cell


class Shown(NamedTuple):
    """A finished step, with what the answer needs to show it."""

    step: StepState
    view: View | None
    output: Any
    """With its secrets masked."""

    @property
    def asked_at(self) -> float | None:
        """When its last attempt began. None for a step that a retry took over from an earlier task."""
        return self.step.attempts[-1][0] if self.step.attempts else None


Section = list[Shown]


def sections(state: State) -> list[Section]:
    """The steps that are done, in order. A comparison stands where its first step does."""
    found: dict[str | tuple[str, ...], Section] = {}
    for step in state.work:
        if step.phase is Phase.DONE:
            shown = Shown(step, _view(step) if step.succeeded else None, state.shown_outputs.get(step.id))
            # Steps are grouped by their views' headings, so that tools whose fields have other names can be compared.
            headings = tuple(shown.view.compare) if shown.view and isinstance(shown.output, dict) else ()
            found.setdefault(headings or step.id, []).append(shown)
    return list(found.values())


def comparison(section: Section) -> Table:
    """A row a step, with its source and time. A column that no step fills is left out."""
    rows = [_row(shown) for shown in section]
    columns = [name for name in rows[0] if any(row[name].text for row in rows)]
    return Table(columns, [[row[name] for name in columns] for row in rows])


def _view(step: StepState) -> View | None:
    match step:
        case ToolStep():
            return next((tool.view for tool in step.route.tools if tool.name == step.ran_on), None)
        case SubTaskStep() | EachStep() | PauseStep():
            return None
        case _:
            assert_never(step)


def _row(shown: Shown) -> dict[str, Cell]:
    declared = list(shown.view.compare.items())[:MAX_COLUMNS] if shown.view else []
    row = {heading: cell(pattern, shown.output) for heading, pattern in declared}
    source = provenance.source(shown.output)
    when = shown.output.get("as_of") or (provenance.retrieved(shown.output, shown.asked_at) if source else None)
    row.setdefault("As of", cell("{at:time}", {"at": when}))
    row.setdefault("Source", Cell(source, source or None))
    row.setdefault("Cached", cell("{age}", {"age": provenance.age(shown.output) or None}))
    return row
