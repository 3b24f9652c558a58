"""Follows up a plan with new values: in place of its own, beside them, or with some of them taken away."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from taskyard_router.catalog.index import Index
from taskyard_router.inputs.currency import lone_currency
from taskyard_router.inputs.formulas import Formula
from taskyard_router.inputs.reader import Answer
from taskyard_router.plans.builder import PlanBuilder
from taskyard_router.readers import split_operations
from taskyard_router.text.features import Features
from taskyard_router.text.word_lists import PREPOSITIONS
from taskyard_router.threads import holdings
from taskyard_router.threads.replanning import PreviousStep, affected, following, replan
from taskyard_router.threads.values import Rows, Values, has_harmless_tool, read_values
from taskyard_router.threads.wording import Link

_WHY = "The text gives a new value for the thread's last task."
_DIRECTED = ("currency", "place", "timezone", "path")
"""Two inputs of one of these kinds are a "from" and a "to"."""


@dataclass(frozen=True)
class Change:
    """A few words, read against the previous task's steps. To read `loosely` is to accept names that no list has."""

    index: Index
    steps: Sequence[PreviousStep]
    earlier: Sequence[PreviousStep]
    """Those of the tasks before it, which asked the same about other things."""
    features: Features
    link: Link | None
    has_run: bool = True
    """False if the steps are only a reading that was asked about."""

    def plan(self, *, loosely: bool) -> PlanBuilder | None:
        """The changed plan. Its `doubts` name the words that nothing took."""
        index, steps = self.index, self.steps
        if builder := holdings.follow_up(index, steps, self.earlier, self.features, self.link, loosely=loosely):
            return builder
        read = {each.step.id: found for each in steps if (found := self._values(each, loosely))}
        # Where one tool accounts for all the words, they are not meant for another that takes only some.
        read = {name: found for name, found in read.items() if not found.doubts} or read
        changes = {name: found.rows for name, found in read.items()}
        currency = "" if changes else lone_currency(self.features)
        changed = affected(steps, [each.step.id for each in steps if each.profile.unit_field] if currency else changes)
        if not changed:
            return None
        builder = PlanBuilder(index)
        builder.doubts += [doubt for found in read.values() for doubt in found.doubts]
        is_harmless = all(has_harmless_tool(each.profile) or each.profile.is_default for each in changed)
        if self.link == "remove":
            return builder if is_harmless and self._remove(builder, changes) else None
        # What a deed has done is never done again for the sake of a longer list.
        if is_harmless and changes and (self.link == "add" or (self.link == "join" and self._is_a_list(changes))):
            self._add_earlier(builder, changed, changes)
            replan(builder, index, changed, {}, _WHY)
            changes = self._into_lists(changes)
        replan(builder, index, changed, changes, _WHY, currency)
        if not is_harmless:
            builder.confirm(f"{self._again}: {builder.describe()}.")
        return builder

    def repeated(self) -> PlanBuilder:
        return self._with({})

    def reversed(self) -> PlanBuilder | None:
        """The plan with its "from" and its "to" exchanged. None unless each step has just one such pair."""
        changes = {}
        for each in self.steps:
            given = [slot for slot in each.slots if slot.name in each.values and slot.kind in _DIRECTED]
            if len(given) != 2 or given[0].kind != given[1].kind:
                return None
            one, other = (slot.name for slot in given)
            changes[each.step.id] = [{one: each.values[other], other: each.values[one]}]
        return self._with(changes)

    def replacing(self, old: Features) -> PlanBuilder | None:
        """The plan with these words' values in place of the `old` ones. None unless it has all of those."""
        changes, doubts, unwanted, replaced = {}, [], set(), set()
        for each in self.steps:
            # Alone, an input needs no label, so the old value says which one is meant.
            for slots in (each.slots, *([slot] for slot in each.slots if len(each.slots) > 1)):
                before, after = (
                    read_values(self.index, each.profile, slots, words, loosely=True) for words in (old, self.features)
                )
                if not (before and after and before.rows[0] and before.rows[0].keys() == after.rows[0].keys()):
                    continue
                if before.operations or after.operations:
                    continue
                if (own := _key({name: each.values.get(name) for name in before.rows[0]})) in map(_key, before.rows):
                    changes[each.step.id] = after.rows
                    doubts += [*before.doubts, *after.doubts]
                    unwanted |= set(map(_key, before.rows))
                    replaced.add(own)
                    break
        if not changes or unwanted != replaced:
            return None
        builder = self._with(changes)
        builder.doubts += doubts
        return builder

    def _with(self, changes: dict[str, Rows]) -> PlanBuilder:
        """All of the plan, with these changes."""
        replan(builder := PlanBuilder(self.index), self.index, self.steps, changes, _WHY)
        if not all(has_harmless_tool(each.profile) or each.profile.is_default for each in self.steps):
            builder.confirm(f"{self._again}: {builder.describe()}.")
        return builder

    @property
    def _again(self) -> str:
        return "That would run it again" if self.has_run else "My best reading is now"

    def arithmetic(self, words: str) -> PlanBuilder | None:
        """The plan and then a sum on its answer, if that is all that the words ask: "double that"."""
        rest, operations = split_operations(f"it {words}")
        is_sum = rest == "it" and all(isinstance(each, Formula) for each in operations)
        if not (is_sum and all(each.profile.is_harmless for each in self.steps)):
            return None
        copies = replan(builder := PlanBuilder(self.index), self.index, self.steps, {}, _WHY)
        needed = {name for each in self.steps for name in each.needs}
        for each in (each for each in self.steps if each.step.id not in needed):
            builder.add_operations(Answer.of(copies[each.step.id][0], each.profile), *operations)
        return builder

    def _is_a_list(self, changes: dict[str, Rows]) -> bool:
        """Whether the last task had several values for the input that changes, as a comparison has."""
        for each in (each for each in self.steps if each.step.id in changes):
            alike = [other.values for other in self.steps if other.profile is each.profile]
            names = [name for row in changes[each.step.id] for name in row]
            if any(len({repr(values.get(name)) for values in alike}) > 1 for name in names):
                return True
        return False

    def _into_lists(self, changes: dict[str, Rows]) -> dict[str, Rows]:
        """For an input that is a list, the new values go after its own."""
        old = {each.step.id: each.values for each in self.steps}
        return {
            step: [{n: _joined(old[step].get(n), value) for n, value in row.items()} for row in rows]
            for step, rows in changes.items()
        }

    def _earlier_rows(self, changes: dict[str, Rows]) -> dict[str, Rows]:
        """For each step that changes, the values that earlier tasks had for the same inputs."""
        found = {}
        for each in (each for each in self.steps if each.step.id in changes):
            names = changes[each.step.id][0].keys()
            alike = (other.values for other in self.earlier if other.profile is each.profile)
            found[each.step.id] = [{n: old[n] for n in names} for old in alike if names and names <= old.keys()]
        return found

    def _add_earlier(self, builder: PlanBuilder, steps: Sequence[PreviousStep], changes: dict[str, Rows]) -> None:
        if any((earlier := self._earlier_rows(changes)).values()):
            replan(builder, self.index, steps, earlier, _WHY)

    def _remove(self, builder: PlanBuilder, changes: dict[str, Rows]) -> bool:
        """Plan what is left without these values. False if one of them is not there, or nothing is left."""
        unwanted = {_key(row) for rows in changes.values() for row in rows}
        names = {name for rows in changes.values() for name in rows[0]}
        own = {each.step.id: _key({n: v for n, v in each.values.items() if n in names}) for each in self.steps}
        earlier = self._earlier_rows(changes)
        had = {*own.values(), *(_key(row) for rows in earlier.values() for row in rows)}
        earlier = {step: [row for row in rows if _key(row) not in unwanted] for step, rows in earlier.items()}
        gone = following(self.steps, [step for step, key in own.items() if key in unwanted])
        left = [each for each in self.steps if each.step.id not in gone]
        if not (names and unwanted <= had and (left or any(earlier.values()))):
            return False
        if any(earlier.values()):
            replan(builder, self.index, affected(self.steps, changes), earlier, _WHY)
        replan(builder, self.index, left, {}, _WHY)
        return True

    def _values(self, previous: PreviousStep, loosely: bool) -> Values | None:
        """New values for a step's inputs, or else a new topic for its query."""
        features, others = self.features, [slot for slot in previous.slots if slot.kind != "query"]
        found = read_values(self.index, previous.profile, others, features, loosely=loosely) if others else None
        if found and found.operations:  # Only a plan of holdings has a place for a count.
            said = f"I found no place for all of “{features.text[:120]}”."
            found = Values(found.rows, doubts=[*found.doubts, said]) if found.rows[0] else None
        query = next((slot.name for slot in previous.slots if slot.kind == "query"), "")
        old = previous.values.get(query)
        if found or not (loosely and features.content and isinstance(old, str)) or self.link == "remove":
            return found
        link = features.sentence.at(0)
        if link in PREPOSITIONS and (previous.profile.is_default or re.search(rf"(?i)\b{link}\b", old)):
            # "hotels in Rome", then "in Paris".
            kept = re.sub(rf"(?i)\s{link}\s(?!.*\s{link}\s).*", "", old).rstrip("?.! ")
            return Values([{query: f"{kept} {features.text}"}])
        topic = features.sentence.cut(int(link in PREPOSITIONS), len(features.sentence.words))
        return None if previous.profile.is_default else Values([{query: topic}])


def _joined(old: Any, new: Any) -> Any:
    return (
        [*old, *(each for each in new if each not in old)] if isinstance(old, list) and isinstance(new, list) else new
    )


def _key(row: dict[str, Any]) -> str:
    return repr(sorted(row.items())).casefold()
