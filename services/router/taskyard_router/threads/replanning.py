"""Plans the steps of a thread's previous task again, with some inputs changed."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

from taskyard.contract import references
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.routing import Choice, Pending
from taskyard.contract.spelling import normalize_name
from taskyard.contract.steps.needs import needs_of
from taskyard.contract.task import Step
from taskyard_router.catalog.index import Index, Profile, is_harmless
from taskyard_router.inputs.currency import Conversion
from taskyard_router.inputs.dates import is_timed
from taskyard_router.inputs.reader import Answer, Slot
from taskyard_router.plans.builder import PlanBuilder
from taskyard_router.plans.filling import MAX_STEPS
from taskyard_router.threads.values import Rows


@dataclass(frozen=True)
class PreviousStep:
    """A step of an earlier task on the thread."""

    step: Step
    profile: Profile
    needs: list[str]
    to_ask: list[Slot]

    @property
    def slots(self) -> list[Slot]:
        """The inputs that a follow-up may change: those that no other step's output fills."""
        given = self.step.input
        return [slot for slot in self.profile.slots if not any(references.referred_paths(given.get(slot.name), ""))]

    @property
    def values(self) -> dict[str, Any]:
        """Those of these inputs that it has, as the caller gave them."""
        given = {slot.name: self.step.input[slot.name] for slot in self.slots if slot.name in self.step.input}
        return dict(references.map_strings(given, lambda text: text.replace("$${", "${")))


def previous_steps(index: Index, earlier: Sequence[Step], pending: Sequence[Pending] = ()) -> list[PreviousStep]:
    """Earlier steps. Empty, unless text can reach them all and each comes after those that it needs."""
    profiles = {normalize_name(profile.name): profile for profile in index.profiles}
    steps: list[PreviousStep] = []
    for step in earlier[: 4 * MAX_STEPS]:
        profile, needs = profiles.get(normalize_name(step.capability or "")), needs_of(step)
        profile = profile or (index.chosen_by_a_model(step.capability or "") if pending else None)
        if profile is None or not {each.step.id for each in steps}.issuperset(needs):
            return []
        names = {each.input for each in pending if each.kind == "input" and each.step == step.id}
        asked = [s for s in profile.slots if s.name not in step.input and (s.required or s.name in names)]
        steps.append(PreviousStep(step, profile, needs, asked))
    return steps if len(steps) == len(earlier) else []


def following(steps: Sequence[PreviousStep], names: Iterable[str]) -> set[str]:
    """These steps, and all that use them."""
    found = set(names)
    for each in steps:
        if not found.isdisjoint(each.needs):
            found.add(each.step.id)
    return found


def affected(steps: Sequence[PreviousStep], changed: Iterable[str]) -> list[PreviousStep]:
    """The steps that change, those that use them, and all that these need."""
    kept = following(steps, changed)
    for each in reversed(steps):
        if each.step.id in kept:
            kept.update(each.needs)
    return [each for each in steps if each.step.id in kept]


def replan(
    builder: PlanBuilder,
    index: Index,
    steps: Sequence[PreviousStep],
    changes: Mapping[str, Rows],
    why: str,
    currency: str = "",
) -> dict[str, list[str]]:
    """Copy each step, and the steps that use it, for each row of its changes. `currency` converts each price.

    It gives the ids of each step's copies.
    """
    copies: dict[str, list[str]] = {}
    units: dict[str, str | None] = {}
    needed = {name for each in steps for name in each.needs}
    for each in steps:
        copies[each.step.id] = []
        rows: Sequence[Any] = changes.get(each.step.id) or [None]
        variants = list(islice(product(rows, *(copies[name] for name in each.needs)), MAX_STEPS + 1))
        if len(variants) > MAX_STEPS:
            builder.doubts.append(f"One request may make {MAX_STEPS} such calls, so I would leave out the rest.")
        for row, *sources in variants[:MAX_STEPS]:
            if len(set(sources)) < len(sources):
                builder.doubts.append("I am not sure which of the last values that is to replace.")
            names = dict(zip(each.needs, sources, strict=True))
            values = _merged(each, row, names)
            missing = [s for s in each.profile.slots if s.name not in values and (s.required or s in each.to_ask)]
            needs = [names[name] for name in each.step.needs]
            step = builder.add(each.profile, values, tools_of(index, each.profile), Choice(reason=why), needs)
            builder.ask(step, each.profile, missing)
            copies[each.step.id] += [step] * (step not in copies[each.step.id])
            units[step] = Answer.of(step, each.profile).unit or next(filter(None, map(units.get, sources)), None)
            if units[step] and currency and each.step.id not in needed:
                builder.add_operations(Answer.of(step, each.profile, units[step]), Conversion(currency))
    return copies


def together(index: Index, steps: Sequence[PreviousStep]) -> list[PreviousStep]:
    """The steps of several tasks, oldest first, as those of one. Of a subject's series, only the latest was shown."""
    is_chained = any(each.needs for each in steps)
    kept = {(not is_chained and _series(each)) or position: each for position, each in enumerate(steps)}
    replan(builder := PlanBuilder(index), index, list(kept.values()), {}, "")
    return previous_steps(index, builder.reply().steps)


def _series(step: PreviousStep) -> str:
    """A name for a step that draws a chart of a subject. Empty for any other."""
    view = step.profile.tools[0].view
    subjects = [step.values.get(slot.name) for slot in step.slots if slot.vocabulary or slot.reader.preposition]
    return repr([step.profile.name, *subjects]) if view and view.chart and subjects else ""


def tools_of(index: Index, profile: Profile) -> list[Manifest]:
    """The tools that a follow-up may run: the harmless ones if there are any, and for a topic the default too."""
    tools = [tool for tool in profile.tools if is_harmless(tool) or tool.text == "default"] or list(profile.tools)
    return tools + index.topic_fallbacks(profile) if profile.frames else tools


def _merged(previous: PreviousStep, row: Mapping[str, Any] | None, names: Mapping[str, str]) -> dict[str, Any]:
    values: dict[str, Any] = references.map_strings(previous.step.input, lambda text: _renamed(text, names))
    if row is None:
        return values
    timed = [slot.name for slot in previous.slots if is_timed(slot)]
    # A new time replaces the old one, whichever inputs held it, unless it is the other end of that one.
    if not any(map(is_timed, previous.to_ask)) and (not row or not set(row).isdisjoint(timed)):
        values = {name: value for name, value in values.items() if name not in timed}
    return values | dict(references.escape(dict(row)))


def _renamed(text: str, names: Mapping[str, str]) -> str:
    return re.sub(r"\$\$\{|\$\{([^{}.\[]+)", lambda m: "${" + names[m[1]] if m[1] in names else m[0], text)
