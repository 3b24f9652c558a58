"""Shares rows' tools among catalogs of twenty, and puts each catalog in a mesh in turn."""

import asyncio
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import msgspec

from taskyard import TaskyardError
from taskyard.bus import catalog
from taskyard.client.admin import AdminClient
from taskyard.contract import subjects
from taskyard.contract.messages import encode
from taskyard.contract.messages.routing import RouteReply, RouteRequest
from taskyard.contract.spelling import normalize_name
from taskyard_cli.evaluation.cases import Case
from taskyard_cli.evaluation.row_tools import AGENT, RowTool, manifests
from taskyard_cli.evaluation.running import Trial, run_cases

TOOLS_A_BATCH = 20
_LEARNING_SECONDS = 300


class Batch(NamedTuple):
    tools: dict[str, RowTool]
    """By normalized name, as the catalog compares them."""
    cases: list[Case]


def in_batches(cases: Iterable[Case]) -> list[Batch]:
    """Put each row in the first batch that has its tool, or that has room and no other tool of that name."""
    batches: list[Batch] = []
    for case in cases:
        assert case.tool is not None
        name = normalize_name(case.tool.name)
        holding = (batch for batch in batches if batch.tools.get(name) == case.tool)
        with_room = (batch for batch in batches if name not in batch.tools and len(batch.tools) < TOOLS_A_BATCH)
        if (batch := next(holding, None) or next(with_room, None)) is None:
            batches.append(batch := Batch({}, []))
        batch.tools[name] = case.tool
        batch.cases.append(case)
    return batches


async def run_batches(client: AdminClient, cases: Sequence[Case], done: Callable[[], None]) -> list[Trial]:
    """Plan each row as a dry run, beside its batch's tools. Nothing calls them, so they need only be in the catalog."""
    taken = {normalize_name(name) for tool in await client.tools() for name in (tool["name"], *tool["capabilities"])}
    for case in cases:
        if case.tool and normalize_name(case.tool.name) in taken:
            problem = f"the mesh has its own {case.tool.name!r}. Rename the row's tool, or label the row with `steps`."
            raise TaskyardError("invalid_input", f"line {case.line}: {problem}")
    trials = []
    for number, batch in enumerate(in_batches(cases)):
        await _offer(client, list(batch.tools.values()), f"eval-{number}:read")
        trials += await run_cases(client, batch.cases, done, dry_run=True, one_by_one=True)
    return sorted(trials, key=lambda trial: trial.case.line)


async def _offer(client: AdminClient, tools: list[RowTool], scope: str) -> None:
    """Replace the last batch's tools, and wait until the mesh has these. The scope tells them from their namesakes."""
    await catalog.register(client.bus, AGENT, manifests(tools, scope))
    try:
        async with asyncio.timeout(_LEARNING_SECONDS):
            while not await _is_known(client, [tool.name for tool in tools], scope):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
    except TimeoutError:
        message = f"The mesh did not learn the rows' tools within {_LEARNING_SECONDS} s, so nothing is reported."
        raise TaskyardError("timeout", message) from None


async def _is_known(client: AdminClient, names: list[str], scope: str) -> bool:
    if sum(tool["scope"] == scope for tool in await client.tools()) < len(names):
        return False
    # To route a name that nothing offers, the router has to finish its index, which then delays no row.
    asked = RouteRequest(caller=client.caller, task_id="eval", capabilities=[*names, uuid.uuid4().hex], semantic=True)
    reply = await client.bus.request(subjects.ROUTE, encode(asked), timeout=_LEARNING_SECONDS)
    routes = msgspec.json.decode(reply.data, type=RouteReply).routes
    return all(name in routes and [tool.scope for tool in routes[name].tools] == [scope] for name in names)
