"""The capabilities that one caller may use."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from taskyard.contract import subjects
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import ExplainRequest, Explanation, encode
from taskyard.contract.prompt import MODEL_AGENT
from taskyard.contract.spelling import squash
from taskyard_planner.model.prompt import by_capability

_TOOLS_AT_ONCE = 200


async def of_caller(
    caller: str, catalog: Sequence[Manifest], ask: Callable[[str, str, bytes], Awaitable[bytes]]
) -> list[dict[str, Any]]:
    """Each with the tools that the policy allows, in the order in which a step tries them.

    Skills and the model's own calls serve the planner, and are left out.
    """
    tools = [tool for tool in catalog if not tool.skill and tool.agent != MODEL_AGENT]
    found: list[Explanation] = []
    for first in range(0, len(tools), _TOOLS_AT_ONCE):
        part = [replace(tool.ref(), view=None, criteria=[]) for tool in tools[first : first + _TOOLS_AT_ONCE]]
        reply = await ask("scoper", subjects.EXPLAIN, encode(ExplainRequest(caller=caller, tools=part)))
        found += msgspec.json.decode(reply, type=dict[str, list[Explanation]])["tools"]
    outcomes = {(each.agent, each.tool): each.outcome for each in found}
    allowed = (tool for tool in tools if outcomes[tool.agent, tool.name] in ("runs", "waits"))
    return [
        {
            "name": next(name for name in ranked[0].capabilities if squash(name) == key),
            "needs_approval": outcomes[ranked[0].agent, ranked[0].name] == "waits",
            "tools": [replace(tool, vocabulary={}) for tool in ranked],
        }
        for key, ranked in sorted(by_capability(allowed).items())
    ]
