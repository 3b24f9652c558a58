"""Routes a capability that no tool offers: to a near one if the task allows it, or to an error that lists them."""

from collections.abc import Sequence

from taskyard.contract.errors import Error
from taskyard.contract.messages.routing import Candidate, Choice, Route
from taskyard.contract.spelling import normalize_name
from taskyard_router.catalog.capabilities import Capability, Directory, route_to
from taskyard_router.catalog.index import Index
from taskyard_router.ranking.choosing import similarity
from taskyard_router.text.sentence import name_words

MAX_COMPARED = 20
"""How many of one task's unknown capabilities are compared with the catalog."""

_NEAR_IN_MEANING = 0.45
_NEAR_IN_SPELLING = 0.8


def route_unknown(
    directory: Directory, names: Sequence[str], index: Index | None
) -> tuple[dict[str, Route], list[str]]:
    """Routes and warnings for these names. `index` is given for a `semantic` task, where a near one may stand in."""
    routes, warnings = {}, []
    for name in names[:MAX_COMPARED]:
        nearest = _by_meaning(directory, index, name) if index else directory.by_spelling(name)
        score, capability = nearest[0]
        tools = [tool for tool in capability.tools if tool.risk == "low"]
        if index and tools and score >= _NEAR_IN_MEANING:
            warnings.append(f"No tool offers {name!r}, so the nearest capability stands in for it: {capability.name}.")
            candidates = [Candidate(capability=each.name, score=round(score, 3)) for score, each in nearest[:5]]
            routes[name] = Route(tools=route_to(tools).tools, choice=Choice(reason=warnings[-1], candidates=candidates))
        else:
            listed = ", ".join(capability.name for _, capability in nearest[:3])
            routes[name] = _no_tool(name, f" The nearest are: {listed}.", semantic=index is not None)
    skipped = f" The task has over {MAX_COMPARED} unknown capabilities, so nothing near this one was looked for."
    return routes | {name: _no_tool(name, skipped, semantic=None) for name in names[MAX_COMPARED:]}, warnings


def _by_meaning(directory: Directory, index: Index, name: str) -> list[tuple[float, Capability]]:
    """Every capability, nearest first. A typo has no meaning, so a very near spelling counts too."""
    vector = index.encoder.encode(" ".join(name_words(name)))
    meanings = {normalize_name(profile.name): similarity(profile, vector) for profile in index.profiles}
    scored = [
        (max(meanings.get(normalize_name(each.name), 0.0), spelling if spelling >= _NEAR_IN_SPELLING else 0.0), each)
        for spelling, each in directory.by_spelling(name)
    ]
    return sorted(scored, key=lambda pair: -pair[0])


def _no_tool(name: str, nearest: str, *, semantic: bool | None) -> Route:
    cause = ", and nothing of low risk is near enough to stand in" if semantic else ""
    way_out = "Use one that `taskyard list-tools` shows, or serve an agent that offers it."
    if semantic is False:
        way_out += " With `semantic`, the nearest low-risk tool is used."
    return Route(error=Error("no_tool", f"No tool offers the capability {name!r}{cause}.{nearest} {way_out}"))
