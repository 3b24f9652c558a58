"""Turns remote tools and skills into the bridge's own: their names, scopes, risk and share of the catalog.

A description is cut at 1,000 characters. An MCP tool's `pattern` is left for its server to check. All manifests
together may take 768 KiB, which is shared evenly among the entries that need more than their part.
"""

import dataclasses
import fnmatch
import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from taskyard import Agent, TaskyardError, Tool
from taskyard.providers import did_you_mean, normalize_name
from taskyard_bridge.config.entries import Risk, ToolOptions
from taskyard_bridge.config.nats_entries import NatsEntry
from taskyard_bridge.config.restrictions import matches
from taskyard_bridge.outputs import ADDED_FIELDS
from taskyard_bridge.remote import Remote, RemoteTool, printable
from taskyard_bridge.schemas import bounded
from taskyard_skills import offering, skill_files

NAME = "bridge-agent"
_CATALOG_BYTES = 768 * 1024
"""An agent's tools are stored in one NATS message."""
_TOOLS_A_SERVER = 500
_DESCRIPTION_CHARS = 1000
_NAME_CHARS = 56
_TIMEOUT = 300.0


def capabilities(remotes: Sequence[Remote]) -> dict[Remote, dict[str, Tool]]:
    """For each remote: its tools by their remote names, and its skills by their addresses."""
    taken: set[str] = set()
    offered: dict[Remote, dict[str, Tool]] = {}
    # The longer name goes first, so that `a` cannot take `a-b-c` from `a-b` by listing a tool `b-c`.
    for remote in sorted(remotes, key=lambda remote: -len(normalize_name(remote.entry.name))):
        offered[remote] = dict(_tools(remote, taken))
    carrier = Agent(NAME)  # It is never served. It holds the skills, so that their limits count for all remotes.
    for remote in remotes:
        offered[remote] |= dict(_skills(remote, offered[remote], carrier, taken))
    _fit_in_catalog(offered)
    return offered


def expected(remote: Remote) -> list[str]:
    """The tools that the operator's file names, and that the remote must therefore have."""
    return [*remote.entry.options.expect, *remote.entry.options.tools]


def _tools(remote: Remote, taken: set[str]) -> Iterator[tuple[str, Tool]]:
    server, wanted = _slug(remote.entry.name), expected(remote)
    is_one_tool = isinstance(remote.entry, NatsEntry) and bool(remote.entry.subject)
    listed = {tool.name: tool for tool in reversed(_admitted(remote))}
    if len(listed) > _TOOLS_A_SERVER:
        remote.warn(f"It has {len(listed):,} tools, and only {_TOOLS_A_SERVER} are offered.")
    # In an order that does not depend on the server's, so that replicas agree.
    for name in sorted(listed, key=lambda name: (name not in wanted, name))[:_TOOLS_A_SERVER]:
        short = "" if is_one_tool else _slug(name)
        if not is_one_tool and (not short or len(short) > _NAME_CHARS or normalize_name(server + short) in taken):
            digest = hashlib.sha256(msgspec.json.encode([remote.entry.name, name])).hexdigest()[:8]
            short = f"{short[:_NAME_CHARS]}-{digest}".lstrip("-")
            remote.warn(f"The tool {name[:80]!r} is offered as {server}-{short}, since its name is taken or unfit.")
        try:
            if normalize_name(server + short) in taken:
                raise ValueError("its name is taken")
            options = _options(remote, listed[name], server, short)
            tool = Tool(remote.relay(name, idempotent=options["idempotent"]), relay=True, **options)
        except Exception as error:  # A remote's schema can make the validator raise anything.
            remote.warn(f"The tool {name[:80]!r} is left out: {error}.")
        else:
            taken.add(normalize_name(server + short))
            yield name, tool


def _admitted(remote: Remote) -> list[RemoteTool]:
    """The tools that the file does not forbid."""
    rules = remote.entry.tool_filter
    admitted = [tool for tool in remote.tools if rules.admits(remote.entry.name, tool.name)]
    if remote.tools and not admitted:
        remote.warn("The file leaves out every one of its tools.")
    names = [tool.name for tool in remote.tools]
    for name in rules.left_out if names else ():
        if not any(matches(known, name) for known in names):
            remote.warn(f"The file leaves out {name[:80]!r}, and it has no such tool.{did_you_mean(name, names)}")
    for name in (name for kept in rules.kept for name in kept if names and not fnmatch.filter(names, name)):
        remote.warn(f"The file keeps {name[:80]!r}, and it has no such tool.{did_you_mean(name, names)}")
    return admitted


def _options(remote: Remote, tool: RemoteTool, server: str, short: str) -> dict[str, Any]:
    options = remote.entry.options
    own = options.tools.get(tool.name, ToolOptions())
    hinted: Risk = "low" if tool.read_only else "high" if tool.destructive else "medium"
    repeatable = options.trust_annotations and (tool.read_only or tool.idempotent)
    try:
        output_schema = bounded(tool.output_schema)
    except ValueError:
        output_schema = {}  # It is only for information.
    if output_schema.get("additionalProperties") is False:
        output_schema["properties"] = ADDED_FIELDS | output_schema.get("properties", {})
    # An entry's key holds for the tools that have that input. If none has it, it is misspelt, and they are refused.
    keyed = [each for each in remote.tools if options.exclusive and _has_input(each, options.exclusive)]
    usual = {
        "name": f"{server}-{short}",
        # It cannot match a built-in scope, nor end in `:read`, which the policy takes to mean that it only reads.
        "scope": f"bridge:{server}/{short}",
        "description": printable(tool.description, _DESCRIPTION_CHARS).strip(),
        "examples": own.examples or [printable(example, 200) for example in tool.examples[:10]],
        "risk": own.risk or options.risk or (hinted if options.trust_annotations else "high"),
        "idempotent": next(said for said in (own.idempotent, options.idempotent, repeatable) if said is not None),
        "timeout": own.timeout or options.timeout or _TIMEOUT,
        "text": own.text or options.text or "match",
        "rate": own.rate or options.rate,
        "exclusive": own.exclusive or (options.exclusive if tool in keyed or not keyed else None),
        "priority": -1,  # Another agent's tool for the same capability goes first.
        "view": {"text": ["{text}"]} if remote.entry.protocol == "a2a" else None,
        "input_schema": bounded(tool.input_schema),
        # A remote may give more than it lists, and the operator cannot edit its schema to let references reach that.
        "output_schema": {"additionalProperties": True} | output_schema if output_schema else {},
    }
    return remote.own_options(tool, usual)


def _has_input(tool: RemoteTool, name: str) -> bool:
    return isinstance(fields := tool.input_schema.get("properties"), dict) and name in fields


def _skills(remote: Remote, tools: dict[str, Tool], carrier: Agent, taken: set[str]) -> Iterator[tuple[str, Tool]]:
    # A skill hides or reveals the tools that it names, so it may name only its own server's.
    own = {
        normalize_name(name): tool.manifest.name for said, tool in tools.items() for name in (tool.manifest.name, said)
    }
    for address, text in remote.skills.items():
        try:
            parsed = skill_files.parse(text, address, address.split("/")[-2])
            for name, line in parsed.lines.items():
                if normalize_name(name) not in own:
                    problem = f"it has no tool {name!r}, so the skill goes without it.{did_you_mean(name, tools)}"
                    remote.warn(f"{address}, line {line}: {problem}")
            skill = msgspec.structs.replace(
                parsed.skill,
                id=f"{_slug(remote.entry.name)[:50]}-{parsed.skill.id}",
                tools=[own[normalize_name(name)] for name in parsed.skill.tools if normalize_name(name) in own],
                advertise=False,
            )
            if normalize_name(f"skill-{skill.id}") in taken:
                raise ValueError(f"{address}: a tool has its name.")
            description = printable(parsed.description, _DESCRIPTION_CHARS)
            examples = [printable(example, 200) for example in parsed.examples[:10]]
            tool = offering.offer(
                carrier, dataclasses.replace(parsed, skill=skill, description=description, examples=examples)
            )
        except (TaskyardError, ValueError) as error:
            remote.warn(f"A skill is left out. {error}")
        else:
            yield address, tool


def _fit_in_catalog(offered: dict[Remote, dict[str, Tool]]) -> None:
    """Drop tools until the rest fit. Each remote gets an equal share, and what a small one leaves goes to the large."""
    sizes = {
        remote: {name: len(msgspec.json.encode(tool.manifest)) + 1 for name, tool in tools.items()}
        for remote, tools in offered.items()
    }
    room = _CATALOG_BYTES
    for done, remote in enumerate(sorted(sizes, key=lambda remote: sum(sizes[remote].values()))):
        share = room // (len(sizes) - done)
        for name, size in sizes[remote].items():
            if size <= share:
                share, room = share - size, room - size
            else:
                del offered[remote][name]
        if left_out := len(sizes[remote]) - len(offered[remote]):
            remote.warn(f"{left_out} of its tools are left out, to keep the catalog under {_CATALOG_BYTES:,} bytes.")


def _slug(name: str) -> str:
    return re.sub(r"[\W_]+", "-", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", name).lower()).strip("-")
