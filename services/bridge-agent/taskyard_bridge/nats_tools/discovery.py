"""Lists a micro service's endpoints, from what its instances answer to `$SRV.INFO`.

An endpoint's metadata may hold `description`, `examples` (one a line), `input_schema` or `request_schema`, and
`output_schema` or `response_schema`. The entry's `tools` sets options by endpoint, `includeTools` and `excludeTools`
choose endpoints, and `expect` names those that must be there at start.
"""

import asyncio
import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from taskyard import TaskyardError
from taskyard.providers import normalize_name
from taskyard_bridge.config.nats_entries import check_subject
from taskyard_bridge.nats_tools.link import Link, NoRespondersError
from taskyard_bridge.remote import RemoteTool

_FIRST_SECONDS = 3.0
_OTHERS_SECONDS = 0.25
"""How long the other instances have to answer, after the first."""


class _Endpoint(msgspec.Struct):
    name: str
    subject: str
    metadata: dict[str, Any] | None = None


class _Info(msgspec.Struct):
    version: str = ""
    description: str | None = None
    endpoints: list[_Endpoint] | None = None


async def endpoints(link: Link, service: str, warn: Callable[[str], None]) -> list[tuple[str, RemoteTool]]:
    """Each endpoint's subject and tool. If instances differ, as during a deploy, the highest version describes it."""
    infos = []
    for body in await _answers(link, service):
        try:
            infos.append(msgspec.json.decode(body, type=_Info))
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            warn(f"An answer to $SRV.INFO cannot be read: {error}.")
    if not infos:
        raise TaskyardError("unavailable", f"no instance of the service {service} answers $SRV.INFO")
    # In an order that does not depend on who answered first, so that replicas agree.
    infos.sort(key=lambda info: (_precedence(info.version), msgspec.json.encode(info, order="sorted")))
    found = {tool.name: (subject, tool) for info in infos for subject, tool in _described(info, warn)}
    return [found[name] for name in sorted(found)]


async def _answers(link: Link, service: str) -> set[bytes]:
    answers: set[bytes] = set()
    async with link.request(f"$SRV.INFO.{service}", b"", {}) as replies:
        with contextlib.suppress(TimeoutError, NoRespondersError):
            async with asyncio.timeout(_FIRST_SECONDS):
                answers.add((await replies.next()).data)
            async with asyncio.timeout(_OTHERS_SECONDS):
                while True:
                    answers.add((await replies.next()).data)
    return answers


def _precedence(version: str) -> tuple[list[int], bool]:
    release, dash, _ = version.partition("+")[0].partition("-")
    return [int(number) for number in re.findall(r"[0-9]{1,18}", release)], not dash


def _described(info: _Info, warn: Callable[[str], None]) -> Iterator[tuple[str, RemoteTool]]:
    uses = Counter(endpoint.name for endpoint in info.endpoints or ())
    for endpoint in info.endpoints or ():
        name = endpoint.name if uses[endpoint.name] == 1 else endpoint.subject  # Two groups may use one name.
        said = {normalize_name(key): value for key, value in (endpoint.metadata or {}).items()}
        try:
            check_subject(endpoint.subject)
            input_schema = _schema(said, "input_schema", "request_schema")
        except ValueError as error:
            warn(f"The endpoint {name[:80]!r} is left out: {error}.")
            continue
        tool = RemoteTool(name, str(said.get("description") or f"{name}. {info.description or ''}"), input_schema)
        with contextlib.suppress(ValueError):  # It is only for information.
            tool.output_schema = _schema(said, "output_schema", "response_schema")
        tool.examples = str(said.get("examples") or "").splitlines()
        yield endpoint.subject, tool


def _schema(metadata: dict[str, Any], *keys: str) -> dict[str, Any]:
    """A value of metadata is text, so a schema comes as JSON inside it."""
    for key in keys:
        if given := metadata.get(normalize_name(key)):
            try:
                return msgspec.json.decode(given, type=dict) if isinstance(given, str) else msgspec.convert(given, dict)
            except (msgspec.DecodeError, RecursionError):
                raise ValueError(f"its {key} is not a JSON object") from None
    return {}
