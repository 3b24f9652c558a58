"""Groups a task's steps as its answer shows them: alone, or side by side in a comparison.

A comparison has the columns of the views' `compare`, or the start, end and change of their series. Failing those, it
has the inputs and the fields that the view's text names, or with no view, the output's short fields.
"""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from taskyard.contract.references import paths_in
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, Phase, ToolStep
from taskyard_planner.answers import provenance, series
from taskyard_planner.answers.placeholders import placeholders, words_of
from taskyard_planner.answers.shown import Shown, is_short, show
from taskyard_planner.answers.tables import MAX_COLUMNS, Cell, Table, cell

_MOST_ITEMS = 1_000
"""A longer loop is shown as a list, since its table could not be read."""
_PROVENANCE = ("source", "as_of", "cached_seconds", "sample")

Section = list[Shown]


def sections(state: State) -> list[Section]:
    """The steps that are done, in order. A comparison stands where its first step does."""
    return grouped(done(state))


def done(state: State) -> Iterator[Shown]:
    """The steps that are done. The items of a loop come before it, if they make a comparison."""
    for step in state.work:
        if step.phase is Phase.DONE:
            if isinstance(step, EachStep) and not feeds_a_loop(state, step):
                yield from compared_items(state, step)
            yield show(state, step)


def feeds_a_loop(state: State, loop: EachStep) -> bool:
    """Whether another loop went through this one's items, so that it is that one's which were asked for."""
    later = (step for step in state.work if isinstance(step, EachStep) and step.succeeded)
    return any(path == [loop.id, "items"] for step in later for path in paths_in(step.shown.for_each))


def is_comparison(section: Section) -> bool:
    """A loop's table stays one when only one item is taken."""
    return len(section) > 1 or section[0].step.loop is not None


def compared_items(state: State, loop: EachStep) -> Section:
    """A loop's items that succeeded, if they all go in one table."""
    items = [item for item in loop.items or () if item.succeeded]
    if not 0 < len(items) <= _MOST_ITEMS or (key := kind_of(show(state, items[0]))) is None:
        return []
    section = [show(state, item) for item in items]
    if len(section) == 1 and not (section[0].view and section[0].view.compare):
        return []
    return section if all(kind_of(each) == key for each in section) else []


def grouped(steps: Iterable[Shown]) -> list[Section]:
    steps = list(steps)
    found: dict[Hashable, Section] = {}
    for position, shown in enumerate(steps):
        found.setdefault((len(steps) > 1 and kind_of(shown)) or position, []).append(shown)
    return list(found.values())


def kind_of(shown: Shown) -> Hashable | None:
    """What the steps of one comparison have in common. None for a step that is always shown alone."""
    step, view = shown.step, shown.view
    if not (isinstance(step, ToolStep) and step.succeeded and isinstance(shown.output, dict)):
        return None
    # Headings, and not the capability, so that tools whose fields have other names can be compared.
    if view and view.compare:
        return "compare", *view.compare
    if series.of(shown):
        return "series", step.capability
    if (view and (view.rows or view.link or view.chart)) or _is_a_deed(shown):
        return None
    if not step.loop and any(paths_in(step.shown.input)):
        return None
    fields = _fields(shown)
    return (
        ("fields", step.capability) if fields and 1 < len(fields.keys() | shown.given.keys()) <= MAX_COLUMNS else None
    )


def _is_a_deed(shown: Shown) -> bool:
    """Deeds are told one by one. The view of a tool that may write says what it did, which a table would not."""
    tool = shown.tool
    return tool is not None and tool.writes and bool(shown.view or tool.risk == "high" or tool.scope.endswith(":write"))


def comparison(section: Section) -> Table:
    """A row a step, with its source and time. A column that no step fills is left out."""
    lines = series.lines_of(section)
    rows = [_figures(shown, lines[position] if lines else None) for position, shown in enumerate(section)]
    names = list(dict.fromkeys(name for row in rows for name in row))[:MAX_COLUMNS]
    rows = [_provenance(shown) | row for shown, row in zip(section, rows, strict=True)]
    empty = Cell("", None)
    names = list(dict.fromkeys([*names, "As of", "Source", "Cached"]))
    columns = [name for name in names if any(row.get(name, empty).text for row in rows)]
    return Table(columns, [[row.get(name, empty) for name in columns] for row in rows])


def _figures(shown: Shown, line: series.Line | None) -> dict[str, Cell]:
    if shown.view and shown.view.compare:
        declared = list(shown.view.compare.items())[:MAX_COLUMNS]
        return {heading: cell(pattern, shown.output) for heading, pattern in declared}
    if line:
        return series.summary(line)
    given, fields = shown.given, _fields(shown)
    row = {name: cell("{value}", {"value": value}) for name, value in given.items()}
    for name, pattern in fields.items():
        # An output may give an input's name to something else: the stock that is left, for the stock that was taken.
        is_other = name in given and not isinstance(given[name], str) and given[name] != shown.output.get(name)
        row[f"{name} (output)" if is_other else name] = cell(pattern, {"value": shown.output.get(name)})
    return {_heading(name): each for name, each in row.items()}


def _heading(name: str) -> str:
    words = " ".join(words_of(name)) if name.isidentifier() else name
    return words[:1].upper() + words[1:]


def _fields(shown: Shown) -> dict[str, str]:
    """A template for each field that the step would show alone. Empty if one of them does not fit a cell."""
    output: dict[str, Any] = shown.output
    forms = dict.fromkeys(output, "")
    if shown.view and shown.view.text:
        forms = dict(each for pattern in shown.view.text[:100] for each in placeholders(pattern))
    fields = {name: f"{{value:{form}}}" for name, form in forms.items() if name not in _PROVENANCE}
    return fields if all(output.get(name) is None or is_short(output[name]) for name in fields) else {}


def _provenance(shown: Shown) -> dict[str, Cell]:
    source = provenance.source(shown.output)
    when = shown.output.get("as_of") or (provenance.retrieved(shown.output, shown.asked_at) if source else None)
    return {
        "As of": cell("{at:time}", {"at": when}),
        "Source": Cell(source, source or None),
        "Cached": cell("{age}", {"age": provenance.age(shown.output) or None}),
    }
