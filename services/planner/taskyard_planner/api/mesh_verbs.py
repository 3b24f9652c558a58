"""The control verbs about the mesh: its catalog, policy, services, stored values, audit and dead letters."""

import contextlib
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from taskyard.bus import blobs, catalog, jetstream, streams
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.manifest import Manifest, tools_named
from taskyard.contract.messages import encode
from taskyard.contract.messages.prompt import MODEL_AGENT
from taskyard.contract.messages.scoping import ExplainReply, ExplainRequest, Explanation
from taskyard.contract.spelling import normalize_name
from taskyard.contract.task import Id
from taskyard_planner.api.request import Request, Verbs
from taskyard_planner.model.prompt import by_capability

verbs = Verbs()

_TOOLS_AT_ONCE = 200


class Explain(msgspec.Struct, kw_only=True):
    tool: Id
    owner: str | None = None
    input: dict[str, Any] | None = None


class Forget(msgspec.Struct):
    agent: Id


class Chunk(msgspec.Struct):
    subject: Annotated[str, msgspec.Meta(pattern=r"\A[^\s*>]{1,512}\Z")]


@verbs.add("tools")
async def list_tools(request: Request[bytes]) -> dict[str, Any]:
    return {"tools": list(map(listed, await request.context.catalog.tools()))}


def listed(tool: Manifest) -> Manifest:
    """A manifest without the long parts that only planning reads."""
    return replace(tool, vocabulary={}, skill=tool.skill and replace(tool.skill, body=""))


@verbs.add("capabilities")
async def capabilities(request: Request[bytes]) -> dict[str, Any]:
    """What the policy lets the caller use, each with its tools in the order in which a step tries them."""
    # Skills and the model's own calls serve the planner, and are left out.
    tools = [tool for tool in await request.context.catalog.tools() if not tool.skill and tool.agent != MODEL_AGENT]
    outcomes = {key: each.outcome for key, each in (await explanations(request, tools)).items()}
    allowed = (tool for tool in tools if outcomes[tool.agent, tool.name] in ("runs", "waits"))
    found = [
        {
            "name": next(name for name in ranked[0].capabilities if normalize_name(name) == key),
            "needs_approval": outcomes[ranked[0].agent, ranked[0].name] == "waits",
            "tools": [replace(tool, vocabulary={}) for tool in ranked],
        }
        for key, ranked in sorted(by_capability(allowed).items())
    ]
    return {"capabilities": found}


async def explanations(request: Request[Any], tools: Sequence[Manifest]) -> dict[tuple[str, str], Explanation]:
    """What the policy says of the caller's use of each tool, by agent and name."""
    found: dict[tuple[str, str], Explanation] = {}
    for first in range(0, len(tools), _TOOLS_AT_ONCE):
        part = [replace(tool.ref(), view=None, criteria=[]) for tool in tools[first : first + _TOOLS_AT_ONCE]]
        reply = await request.ask("scoper", subjects.EXPLAIN, encode(ExplainRequest(caller=request.caller, tools=part)))
        explained = msgspec.json.decode(reply, type=ExplainReply)
        if explained.error:
            raise TaskyardError(explained.error.code, explained.error.message)
        found |= {(each.agent, each.tool): each for each in explained.tools}
    return found


@verbs.add("explain")
async def explain(request: Request[Explain]) -> msgspec.Raw:
    caller = await request.owner(request.body.owner)
    tools = tools_named(request.body.tool, await request.context.catalog.tools())
    question = ExplainRequest(caller=caller, tools=tools, input=request.body.input)
    return await request.ask("scoper", subjects.EXPLAIN, encode(question))


@verbs.add("forget")
async def forget(request: Request[Forget]) -> dict[str, Any]:
    """Take an agent that has stopped out of the catalog."""
    await request.require_operator("change the catalog")
    agent = request.body.agent
    stream, key = streams.bucket_stream(streams.CATALOG), streams.bucket_subject(streams.CATALOG, agent)
    if not subjects.NAME.fullmatch(agent) or not await jetstream.get_last(request.bus, stream, key):
        raise TaskyardError("not_found", f"The catalog has no agent {agent!r}.")
    if await request.context.roll_calls.has_replica(agent):
        raise TaskyardError("conflict", f"{agent} is running. Stop its replicas, and then forget it.")
    await catalog.forget(request.bus, agent)
    return {"forgotten": agent}


@verbs.add("status")
async def status(request: Request[bytes]) -> dict[str, Any]:
    return await request.context.roll_calls.mesh_status()


@verbs.add("role")
async def role(request: Request[bytes]) -> dict[str, Any]:
    return {"operator": await request.is_operator()}


@verbs.add("chunk")
async def chunk(request: Request[Chunk]) -> dict[str, Any]:
    """A piece of one of the caller's blobs, for the gateway, whose account cannot read them itself."""
    subject = request.body.subject
    own = subject.startswith(f"taskyard.blob.{blobs.of_caller(request.caller)}.") and all(subject.split("."))
    if not (stored := own and await jetstream.get_last(request.bus, streams.BLOBS, subject)):
        raise TaskyardError("not_found", f"{request.caller} has no stored value {subject}.")
    return {"chunk": stored.body}


@verbs.add("audit")
async def audit(request: Request[bytes]) -> msgspec.Raw:
    """The body is passed on unread, and the auditor checks it."""
    await request.require_operator("read the audit")
    return await request.ask("auditor", subjects.AUDIT_QUERY, request.body)


@verbs.add("dead-letters")
async def dead_letters(request: Request[bytes]) -> dict[str, Any]:
    await request.require_operator("read dead letters")
    letters, sequence = [], 0
    while letter := await jetstream.get_next(request.bus, streams.DEAD, subjects.dead("*"), sequence):
        sequence = letter.sequence
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            service = letter.subject.rpartition(".")[2]
            letters.append(msgspec.json.decode(letter.body, type=dict[str, Any]) | {"service": service})
    return {"dead_letters": letters}
