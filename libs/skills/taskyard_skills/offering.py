"""An agent offers skills to the mesh as tools, and checks that the tools which they name exist."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable
from pathlib import Path
from weakref import WeakKeyDictionary

import msgspec

from taskyard import Agent, TaskyardError, Tool
from taskyard.providers import did_you_mean, normalize_name
from taskyard_skills.skill_files import Parsed, UnfitError, files_in, is_shared_format, read, refuse

log = logging.getLogger(__name__)

REGISTER_SECONDS = 15.0
"""How long other agents get to register the tools that a skill names, once a planner answers."""
_MOST_SKILLS = 100
_ALL_BYTES = 512 * 1024
_PROMPT_BYTES = 64 * 1024
"""For the skills that are not deferred, since every plan's prompt holds them."""

_offered: WeakKeyDictionary[Tool, Parsed] = WeakKeyDictionary()
"""By the tool that carries each, so that a skill is forgotten with its tool."""


def offer_folder(
    agent: Agent, folder: Path, warn: Callable[[str], None] = log.warning, *, strict: bool = False
) -> list[Parsed]:
    """Offer a folder's skills. One that is unfit is skipped, and so is a SKILL.md with a mistake, unless `strict`."""
    skills = []
    for path in files_in(folder):
        try:
            offer(agent, parsed := read(path))
        except TaskyardError as error:
            if not isinstance(error, UnfitError) and (strict or not is_shared_format(path.name)):
                raise
            warn(f"A skill is skipped. {error.message}")
        else:
            skills.append(parsed)
            for warning in parsed.warnings:
                warn(warning)
    return skills


def offer(agent: Agent, parsed: Parsed) -> Tool:
    """Give the agent the tool `skill-<id>`, whose scope is `skill:<id>`. Running it gives the skill's body."""
    skill, others = parsed.skill, _skills_of(agent)
    if twin := next((other for other in others if normalize_name(other.skill.id) == normalize_name(skill.id)), None):
        refuse(f"{parsed.origin}: {twin.origin} has the id {twin.skill.id!r} too.")
    every = [*others, parsed]
    if len(every) > _MOST_SKILLS or _size(every) > _ALL_BYTES:
        raise UnfitError(
            f"{parsed.origin}: an agent may offer {_MOST_SKILLS} skills, with {_ALL_BYTES:,} bytes in all."
        )
    if _size([each for each in every if not each.skill.deferred]) > _PROMPT_BYTES:
        limit = f"skills that are always loaded may have {_PROMPT_BYTES:,} bytes in all"
        raise UnfitError(f"{parsed.origin}: {limit}. Set `defer_loading: true` in some.")

    async def instructions() -> dict[str, str]:
        return {"body": skill.body}

    name = f"skill-{skill.id}"
    declare = agent.tool(
        name=name,
        scope=f"skill:{skill.id}",
        description=parsed.description,
        examples=parsed.examples,
        risk="low",
        idempotent=True,
        text="never",
        skill=skill,
    )
    try:
        declare(instructions)
    except ValueError as error:
        refuse(f"{parsed.origin}: {error}")
    _offered[agent.tools[name]] = parsed
    return agent.tools[name]


async def check_tools(agent: Agent) -> None:
    """Fail if one of the agent's skills names a tool that no agent has. Call it in the agent's lifespan.

    For a SKILL.md it only warns, since that may name another program's tools.
    """
    known = {name for tool in agent.tools.values() for name in (tool.manifest.name, *tool.manifest.capabilities)}
    shared = [parsed for parsed in _skills_of(agent) if is_shared_format(parsed.origin)]
    own = [parsed for parsed in _skills_of(agent) if parsed not in shared]
    if not _missing([*own, *shared], known):
        return
    deadline = None
    for asked in itertools.count():
        if (in_catalog := await agent.catalog_names()) is None:
            return
        known |= in_catalog
        if not (missing := _missing(own, known)):
            for warning in _missing(shared, known)[:100]:
                log.warning("%s The skill goes without it until one does.", warning)
            return
        deadline = deadline or time.monotonic() + REGISTER_SECONDS
        if time.monotonic() > deadline:
            refuse(f"{' '.join(missing[:10])} If the name is right, start the tool's agent first.")
        if asked == 10:
            log.warning("%s Waiting for its agent to register.", missing[0])
        await asyncio.sleep(0.25)


def _missing(skills: list[Parsed], known: set[str]) -> list[str]:
    normalized = set(map(normalize_name, known))
    return [
        f"{parsed.origin}, line {line}: no agent offers the tool {tool[:140]!r}.{did_you_mean(tool, known)}"
        for parsed in skills
        for tool, line in parsed.lines.items()
        if normalize_name(tool) not in normalized
    ]


def _skills_of(agent: Agent) -> list[Parsed]:
    return [_offered[tool] for tool in agent.tools.values() if tool in _offered]


def _size(skills: list[Parsed]) -> int:
    return sum(len(msgspec.json.encode([each.skill, each.description, each.examples])) for each in skills)
