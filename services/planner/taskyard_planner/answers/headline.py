"""An answer's first sentences, which give what was asked for: the end of each chain, or a figure by its name."""

import re
from dataclasses import replace

from taskyard.contract.references import whole_reference
from taskyard.journal.state import State
from taskyard.journal.step_state import ToolStep
from taskyard_planner.answers import charts, formulas
from taskyard_planner.answers.amounts import Amount, amount_at, label, main_field
from taskyard_planner.answers.placeholders import fill, placeholders, plain, shorten
from taskyard_planner.answers.shown import Shown, read_by, show

_MOST_SENTENCES = 8
_MOST_STEPS = 200
_MAX_DEPTH = 12
_MAX_NAME_CHARS = 300
_CURRENCY = re.compile(r"[A-Z]{3}")
_DAY = re.compile(r"\d{4}-\d\d|(?:to|yester)day$")
_WORD = re.compile(r"[^\W_]+(?:/[^\W_]+)?")


def workings(state: State) -> set[str]:
    """The steps whose outputs went into other tools, if all went well. A failure is told in the order of the plan."""
    if any(step.error for step in state.work):
        return set()
    return {path[0] for step in state.work if step.succeeded for path in read_by(step)}


def sentences(state: State) -> list[str]:
    """Plain text. Empty if the steps' own views begin with the answer."""
    if len(state.work) > _MOST_STEPS:
        return []
    read = {path[0] for step in state.work if step.error or step.succeeded for path in read_by(step)}
    chains, found = _Chains(state), []
    for step in state.work:
        if isinstance(step, ToolStep) and step.succeeded and step.id not in read:
            shown = show(state, step)
            if unit := next((plan.units[step.id] for plan in state.plans if step.id in plan.units), None):
                amount = amount_at(shown, [main_field(shown.output) or ""])
                found += [replace(amount, name="that", unit=unit)] if amount else []
            elif any(read_by(step)):
                found += chains.ending_in(shown)
            elif state.start.text:
                found += _asked_for(shown, " ".join([state.start.text, *(state.plan.cues if state.plan else ())]))
    said = list(dict.fromkeys(amount.sentence for amount in found))
    return said if len(said) <= _MOST_SENTENCES else [each.sentence for each in found if each.parts][:1]


class _Chains:
    """Follows a number back through the steps that it was worked out from."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._known: dict[tuple[str, ...], Amount | None] = {}

    def ending_in(self, shown: Shown) -> list[Amount]:
        """What the last step of a chain comes to, and then the parts of that, if it is a total."""
        field = main_field(shown.output)
        # The answer of a tool that writes is what it did. A view's own sentence comes first in any case.
        if not shown.tool or (shown.tool.writes and not shown.tool.expressions):
            return []
        path = [field] if field else []
        amount = self._derived(shown, path, 0)
        if amount is None and shown.view is None and (field or not isinstance(shown.output, dict)):
            amount = amount_at(shown, path)
            if amount and not shown.subject and (source := self._source(shown)):
                amount = replace(amount, name=f"{amount.name} {source}")
        if amount is None:
            return []
        return [amount, *(part for part in amount.parts if part.value and part.unit == amount.unit)]

    def _source(self, shown: Shown) -> str:
        """The subject of the steps that a step reads, if they have just one."""
        steps = (self._state.steps.get(path[0]) for path in read_by(shown.step))
        subjects = {show(self._state, step).subject for step in steps if step}
        return f"for {subjects.pop().partition(' ')[2]}" if len(subjects) == 1 and all(subjects) else ""

    def _at(self, path: list[str], depth: int) -> Amount | None:
        if (key := tuple(path)) not in self._known:
            step = self._state.steps.get(path[0])
            if step is None or not step.succeeded or depth > _MAX_DEPTH:
                return None
            shown = show(self._state, step)
            self._known[key] = self._derived(shown, path[1:], depth) or amount_at(shown, path[1:])
        return self._known[key]

    def _derived(self, shown: Shown, path: list[str], depth: int) -> Amount | None:
        """The step's number, if it is a formula of other steps' numbers, or one of those in another unit."""
        if not (shown.tool and (own := amount_at(shown, path))) or path not in ([], [main_field(shown.output)]):
            return None
        written = {name: value for name, value in shown.step.shown.input.items() if isinstance(value, str)}
        if expressions := [written[name] for name in shown.tool.expressions if name in written]:
            said = formulas.describe(expressions[0], own.value, lambda path: self._at(path, depth + 1))
            said = replace(said, unit=own.unit) if own.unit else said
            return said if len(said.name) <= _MAX_NAME_CHARS else Amount(own.value, "the result", said.unit)
        if path != ["converted"] and "convert" not in (shown.step.shown.capability or ""):
            return None
        paths = filter(None, map(whole_reference, written.values()))
        sources = list(filter(None, (self._at(each, depth + 1) for each in paths)))
        if len(sources) != 1 or not own.unit:
            return None
        # A price that was converted from another currency than its own is no longer that price.
        if sources[0].is_money and path and shown.output.get("base", sources[0].unit) != sources[0].unit:
            return None
        return replace(sources[0], value=own.value, unit=own.unit, form=own.form)


def _asked_for(shown: Shown, request: str) -> list[Amount]:
    """The figures that the request names, and that the view's first sentence does not give."""
    if not (shown.view and isinstance(shown.output, dict)):
        return []
    if shown.view.chart:
        return _only_point(shown)
    first = re.split(r"(?<=\.)\s", " ".join(shown.view.text[:100]))[0]
    said, asked = {name for name, _ in placeholders(first)}, _words(request)
    found = []
    for field in dict(placeholders(" ".join(shown.view.text[:100]))):
        words = _words(label(shown, field)) - {"ratio", "yield"}
        is_named = (words and words <= asked) or _words(field) <= asked
        if is_named and field not in said and (amount := amount_at(shown, [field])):
            found.append(replace(amount, name=f"{amount.name} {_day(shown, amount)}".strip()))
    return found


def _only_point(shown: Shown) -> list[Amount]:
    """A series of one point is that figure. Its view would tell of a start, an end and no change."""
    chart = shown.view.chart if shown.view else None
    if chart is None or len(points := charts.points_of(chart, shown.output)) != 1:
        return []
    (at, value), unit = points[0], shorten(fill(chart.unit, shown.output), 25)
    about = [each for each in shown.given.values() if isinstance(each, str) and not _DAY.match(each)]
    subject = f"of {about[0]}" if about else ""
    name = " ".join(filter(None, ["the", label(shown, chart.y), subject, "for", plain(at)[:40]]))
    return [Amount(value, name, unit, form="price" if _CURRENCY.fullmatch(unit) else "")]


def _day(shown: Shown, amount: Amount) -> str:
    """The day that a step was asked about, unless the amount's name has it. Without it, a forecast reads as today's."""
    days = [str(value) for name, value in shown.given.items() if name in ("date", "day")]
    if not days or days[0] in amount.name:
        return ""
    return f"on {days[0]}" if days[0][:1].isdigit() else days[0]


def _words(text: str) -> set[str]:
    return {word.replace("/", "").removesuffix("s") for word in _WORD.findall(text.casefold())}
