"""The tools that rows bring with them, and the catalogs that they are served in."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from taskyard.contract.manifest import Manifest, Name

AGENT = "eval-tools"


class RowTool(Struct, forbid_unknown_fields=True):
    name: Name
    description: str = ""
    input_schema: dict[str, Any] = {}
    examples: list[str] = []


def manifests(tools: Iterable[RowTool], scope: str = "eval:read") -> list[Manifest]:
    """The tools as low risk and idempotent, so that only doubt about the text can make a plan ask."""
    return [
        Manifest(
            name=tool.name,
            agent=AGENT,
            capabilities=[tool.name],
            scope=scope,
            risk="low",
            idempotent=True,
            description=tool.description,
            examples=tool.examples,
            input_schema=tool.input_schema,
        )
        for tool in tools
    ]
