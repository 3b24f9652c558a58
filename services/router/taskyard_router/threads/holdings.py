"""Follows up a plan that prices things: so many of each, in a currency, and their total."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from taskyard.contract.messages.routing import Choice
from taskyard.contract.references import paths_in
from taskyard_router.catalog.index import Index, Profile
from taskyard_router.inputs.currency import Conversion
from taskyard_router.inputs.formulas import Formula
from taskyard_router.inputs.holdings import TOTALS, total_of
from taskyard_router.inputs.reader import Operation
from taskyard_router.plans.builder import PlanBuilder
from taskyard_router.plans.filling import Filled
from taskyard_router.plans.reading import Match, Part
from taskyard_router.text.features import Features
from taskyard_router.threads.replanning import PreviousStep, tools_of
from taskyard_router.threads.values import Values, read_values
from taskyard_router.threads.wording import Link

_TERM = r"\(?\$\{[^{}]+\}\)?"
_TIMES = re.compile(rf"(?:{_TERM}|\{{\}}) ?\* ?(\d+(?:\.\d+)?)|(\d+(?:\.\d+)?) ?\* ?{_TERM}")
_SUM = re.compile(rf"{_TERM}(?: ?\+ ?{_TERM})+")


@dataclass(frozen=True)
class _Holding:
    input: dict[str, Any]
    count: float | None = None
    currency: str = ""


def follow_up(
    index: Index,
    steps: Sequence[PreviousStep],
    earlier: Sequence[PreviousStep],
    features: Features,
    link: Link | None,
    *,
    loosely: bool,
    is_a_request: bool = False,
) -> PlanBuilder | None:
    """The plan with other things, counts or currency. None unless it is such a plan, and the words give those.

    Words that could be a request of their own follow up only with a count or a total: "and 5 shares of AMD".
    """
    profile, held = steps[0].profile, _read(steps)
    if not (held and profile.unit_field and profile.is_harmless):
        return None
    is_counted = all(each.count is not None for each in held)
    wants_total = bool(features.content) and features.content <= TOTALS and is_counted
    values = Values([]) if wants_total else _values(index, steps[0], features, is_counted=is_counted, loosely=loosely)
    if values is None or (len(steps) == len(held) and not values.operations):
        return None
    has_count = any(isinstance(each, Formula) for row in values.operations for each in row)
    if is_a_request and not (wants_total or (has_count and not values.doubts and (link or not values.rows[0]))):
        return None
    if link in ("add", "remove") or wants_total:
        before = {repr(each.input): each for each in [*(_read(earlier) or ()), *held]}
        held = [replace(each, currency=held[-1].currency) for each in before.values()]
    builder = PlanBuilder(index)
    builder.doubts += values.doubts
    if (changed := _changed(builder, held, values, link)) is None:
        return None
    has_total = wants_total or bool(TOTALS & features.stems) or any(_SUM.fullmatch(_formula(each)) for each in steps)
    _build(builder, index, profile, changed, features, has_total=has_total)
    return builder


def _read(steps: Sequence[PreviousStep]) -> list[_Holding] | None:
    """What these steps price. None if any of them does something else."""
    held: list[_Holding] = []
    owners: dict[str, int] = {}
    for each in steps:
        read = {path[0] for path in paths_in(each.step.input)}
        own, formula = {owners.get(name) for name in read}, _formula(each)
        if set(each.needs) != read or each.to_ask or None in own or (not read and each.profile is not steps[0].profile):
            return None
        at = min((owner for owner in own if owner is not None), default=len(held))
        targets = [s for s in each.profile.slots if s.kind == "currency" and not each.profile.is_source(s)]
        if not read:
            held.append(_Holding(each.values))
        elif (times := _TIMES.fullmatch(formula)) and held[at].count is None:
            held[at] = replace(held[at], count=float(times[1] or times[2]))
        elif len(targets) == 1 and targets[0].name in each.values:
            wanted, owned = each.values[targets[0].name], _behind(steps, each, owners)
            held = [replace(one, currency=wanted) if n in owned else one for n, one in enumerate(held)]
        elif not (_SUM.fullmatch(formula) or (targets and len(own) > 1)):  # The last brings a total to one currency.
            return None
        owners[each.step.id] = at if read else len(held) - 1
    return held


def _behind(steps: Sequence[PreviousStep], last: PreviousStep, owners: dict[str, int]) -> set[int]:
    """The holdings whose amounts go into a step. For a conversion of the total, that is all of them."""
    is_of_total = any(_SUM.fullmatch(_formula(each)) and each.step.id in last.needs for each in steps)
    return set(owners.values()) if is_of_total else {owners[name] for name in last.needs}


def _formula(step: PreviousStep) -> str:
    return next((str(step.step.input.get(s.name, "")) for s in step.profile.slots if s.kind == "expression"), "")


def _values(index: Index, first: PreviousStep, features: Features, *, is_counted: bool, loosely: bool) -> Values | None:
    def read(words: Features) -> list[Values]:
        # With no slots, the words can give only a count and a currency.
        found = (read_values(index, first.profile, slots, words, loosely=loosely) for slots in (first.slots, []))
        return [each for each in found if each]

    found, sentence = read(features), features.sentence
    # After "25 shares of Apple", a number is a count: "50", "10 Microsoft", "50 in yen".
    if is_counted and len(features.numbers) == 1 and (number := features.numbers[0]).start == 0:
        rest = Features(
            sentence.cut(number.end + (sentence.at(number.end) == "of"), len(sentence.words)),
            index.encoder,
            features.today,
        )
        is_a_count = (
            number.value and number.value > 0 and not (isinstance(number.value, int) and 1900 <= number.value <= 2100)
        )
        for each in (read(rest) if rest.text else [Values([{}])]) if is_a_count else ():
            if len(each.rows) == 1:
                operations = [Formula(f"{{}} * {number.value}"), *next(iter(each.operations), [])]
                found.append(Values(each.rows, [operations], each.doubts))
    return min(found, key=lambda each: len(each.doubts), default=None)


def _changed(builder: PlanBuilder, held: list[_Holding], values: Values, link: Link | None) -> list[_Holding] | None:
    named: list[_Holding] = []
    currency = held[-1].currency
    for row, operations in zip(values.rows, values.operations or [[]] * len(values.rows), strict=True):
        formulas = [each.expression for each in operations if isinstance(each, Formula)]
        counts = [float(times[1]) for times in map(_TIMES.fullmatch, formulas) if times]
        currencies = [each.currency for each in operations if isinstance(each, Conversion)]
        if len(currencies) > 1:
            builder.doubts.append("I can give that in one currency at a time.")
        currency = next(iter(currencies), currency)
        if row:
            named.append(_Holding(held[-1].input | row, next(iter(counts), None)))
        elif counts:
            if len(held) > 1 and link != "swap":
                builder.doubts.append("I am not sure whose count that is.")
            named += [replace(each, count=counts[0]) for each in held]
    old = {repr(each.input): each for each in held}
    if link == "remove":
        held = _less(old, named)
        return [replace(each, currency=currency) for each in held] if held else None
    is_an_update = all(repr(each.input) in old and each.count is not None for each in named)
    kept = dict(old) if link == "add" or is_an_update or (link == "join" and len(held) > 1) else {}
    for each in named:
        before = old.get(key := repr(each.input))
        if each.count is None and before is None and len({one.count for one in held}) > 1:
            builder.doubts.append("I am not sure how many of that you mean.")
        count = (before or held[-1]).count if each.count is None else each.count
        if link == "add" and before and before.count and each.count:
            count = before.count + each.count
        kept[key] = replace(each, count=count)
    return [replace(each, currency=currency) for each in (kept.values() if named else held)]


def _less(old: dict[str, _Holding], named: list[_Holding]) -> list[_Holding]:
    """What is left of the holdings. Nothing, if what is to be taken away is not among them."""
    left = dict(old)
    for each in named:
        before = left.pop(key := repr(each.input), None)
        if before is None or (each.count or 0) > (before.count or 0):
            return []
        if each.count and before.count and each.count < before.count:
            left[key] = replace(before, count=before.count - each.count)
    return list(left.values()) if named else []


def _build(
    builder: PlanBuilder, index: Index, profile: Profile, held: list[_Holding], wording: Features, *, has_total: bool
) -> None:
    operations: list[list[Operation]] = []
    for each in held:
        operations.append([] if each.count is None else [Formula(f"{{}} * {each.count:.15g}")])
        operations[-1] += [Conversion(each.currency)] if each.currency else []
    match = Match(profile, tuple(tools_of(index, profile)), Choice(reason="The text changes the thread's last task."))
    total = total_of(operations, is_asked=has_total)
    filled = Filled([each.input for each in held], operations=operations, combine=total)
    builder.add_part(Part(wording, match, filled), profile, [])
