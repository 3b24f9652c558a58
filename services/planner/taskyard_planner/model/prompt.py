"""What a model is shown of a task and of the catalog.

The model is also told when a tool has cooled off for this caller in the last day, and for what kind of fault. A
deferred skill shows only its id, description and first five examples. Loading it costs a round, since no step of the
plan that names it runs. A request that the router is sure of sees no skill at all.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from taskyard.contract import shapes
from taskyard.contract.manifest import Manifest, Skill
from taskyard.contract.messages.prompt import (
    MODEL_AGENT,
    SKILL_AGENTS,
    Exchange,
    Offer,
    Prompt,
    Proposal,
    SkillOffer,
)
from taskyard.contract.spelling import normalize_name
from taskyard.journal.state import State
from taskyard.telemetry.masking import scrub
from taskyard_planner.model.observations import observations
from taskyard_planner.model.rounds import Ask, criteria_of, proposals

_SHORTLIST = 20
_MOST_FIELDS = 40
_DESCRIPTION_CHARS = 1_000


class Allowed:
    """The tools that the policy lets a task use, each with whether it would wait for an operator."""

    def __init__(self, tools: Iterable[tuple[Manifest, bool]]) -> None:
        self._waits = {(tool.agent, tool.name): waits for tool, waits in tools}

    def first(self, tools: Iterable[Manifest]) -> Manifest | None:
        return next((tool for tool in tools if (tool.agent, tool.name) in self._waits), None)

    def needs_approval(self, tool: Manifest) -> bool:
        return self._waits[tool.agent, tool.name]


@dataclass(frozen=True)
class Toolbox:
    """The catalog as one task's model may see it."""

    tools: dict[str, list[Manifest]]
    """By normalized capability, best first. It lacks those of skills not yet loaded, and those with `text: never`."""
    skills: dict[str, Manifest]
    """Those that the caller may use, by id."""
    loaded: set[str]
    owned: list[str]
    """The normalized capabilities that loaded skills name."""

    def tools_for(self, keys: Iterable[str]) -> list[Manifest]:
        return [tool for key in dict.fromkeys(keys) for tool in self.tools[key]]

    def used_by(self, proposal: Proposal) -> list[str]:
        return sorted({normalize_name(step.capability) for step in proposal.steps} & self.tools.keys())

    def required_by(self, tools: Iterable[Manifest]) -> list[str]:
        return sorted({normalize_name(name) for tool in tools for name in tool.requires} & self.tools.keys())

    def nearest(self, ranked: Iterable[str]) -> list[str]:
        """The capabilities that loaded skills name, and then the others in the router's order."""
        return [key for key in dict.fromkeys([*self.owned, *map(normalize_name, ranked)]) if key in self.tools]

    def shortlist(self, nearest: list[str], allowed: Allowed) -> dict[str, Manifest]:
        """The tools to offer, by capability: the nearest that the policy allows, and those that they require."""

        def usable(keys: list[str]) -> list[tuple[str, Manifest]]:
            return [(key, tool) for key in keys if (tool := allowed.first(self.tools[key]))]

        chosen = dict(usable(nearest)[: len(self.owned) + _SHORTLIST])
        return chosen | dict(usable(self.required_by(chosen.values())))

    def skill_offers(self) -> list[SkillOffer]:
        return [
            SkillOffer(
                id=name,
                description=tool.description[:_DESCRIPTION_CHARS],
                examples=tool.examples[:5],
                instructions=_skill(tool).body if name in self.loaded else None,
            )
            for name, tool in self.skills.items()
        ]

    def artifacts(self, followed: Collection[str]) -> dict[str, str]:
        return {name: kind for name in followed if name in self.skills and (kind := _skill(self.skills[name]).artifact)}


def skills_in(catalog: Iterable[Manifest]) -> list[Manifest]:
    return [tool for tool in catalog if tool.skill and tool.agent in SKILL_AGENTS]


def by_capability(catalog: Iterable[Manifest]) -> dict[str, list[Manifest]]:
    tools: dict[str, list[Manifest]] = {}
    for tool in sorted(catalog, key=lambda tool: (-tool.priority, tool.agent, tool.name)):
        for capability in dict.fromkeys(map(normalize_name, tool.capabilities)):
            tools.setdefault(capability, []).append(tool)
    return tools


def toolbox(catalog: Sequence[Manifest], allowed_skills: Iterable[Manifest], followed: Collection[str]) -> Toolbox:
    tools = by_capability(catalog)

    def named_by(skills: Iterable[Manifest]) -> list[str]:
        """A skill may name a tool or a capability."""
        names = {normalize_name(name) for each in skills for name in _skill(each).tools}
        return [
            key for key, found in tools.items() if key in names or any(normalize_name(t.name) in names for t in found)
        ]

    # An operator's skill outranks a remote one of the same id, and it alone can open a tool with `text: never`.
    skills = {_skill(tool).id: tool for tool in sorted(allowed_skills, key=lambda tool: tool.agent == MODEL_AGENT)}
    loaded = {name for name, tool in skills.items() if not _skill(tool).deferred or name in followed}
    owned = named_by(skills[name] for name in loaded)
    opened = named_by(skills[name] for name in loaded if skills[name].agent == MODEL_AGENT)
    hidden = set(named_by(tool for tool in skills_in(catalog) if _skill(tool).deferred)).difference(owned)
    visible = {
        key: usable
        for key, found in tools.items()
        if key not in hidden and (usable := [tool for tool in found if tool.text != "never" or key in opened])
    }
    return Toolbox(visible, skills, loaded, [key for key in owned if key in visible])


def followed_skills(state: State, *, but_last: bool = False) -> set[str]:
    """The skills that the model has said it follows."""
    return {name for proposal in proposals(state)[: -1 if but_last else None] for name in proposal.skills}


def request(state: State) -> str:
    text = state.start.text or ""
    if (rerun := state.start.rerun) and rerun.inputs:
        changed = ", ".join(f"{step}.{name}" for step, names in rerun.inputs.items() for name in names)
        text += f"\n\nI have since changed these inputs, and their new values replace what I asked above: {changed}."
    return scrub(text, state.known_secrets)


def build(state: State, ask: Ask, box: Toolbox, offers: list[Offer], history: list[Exchange]) -> Prompt:
    """All that a model is shown for one question. Outputs are masked."""
    followed = followed_skills(state)
    return Prompt(
        request=request(state),
        history=history,
        context=observations(state, "context"),
        skills=[each for each in box.skill_offers() if ask.role in ("fill", "plan") or each.id in followed],
        tools=offers,
        observations=observations(state, None),
        criteria=criteria_of(state),
        feedback=ask.feedback,
        may_branch=ask.role == "plan",
    )


def offer(key: str, tool: Manifest, *, needs_approval: bool, trouble: str | None) -> Offer:
    return Offer(
        capability=next(name for name in tool.capabilities if normalize_name(name) == key),
        description=tool.description[:_DESCRIPTION_CHARS],
        input_schema=tool.input_schema,
        output_fields=_output_fields(tool),
        requires=tool.requires,
        needs_approval=needs_approval,
        trouble=trouble,
    )


def _output_fields(tool: Manifest) -> list[str]:
    """The output's own, and then those of its lists' items, which a loop's `item` has."""
    output = shapes.of_schema(tool.output_schema)
    own = output.fields[:_MOST_FIELDS]
    return [*own, *(f"{name}.0.{field}" for name in own for field in output.at([name]).items.fields)][:_MOST_FIELDS]


def _skill(tool: Manifest) -> Skill:
    assert tool.skill is not None
    return tool.skill
