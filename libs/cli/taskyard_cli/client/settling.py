"""Settles a document's unquoted numerals by the tools of a running mesh."""

from typing import Any

import msgspec

from taskyard import Client
from taskyard.config.numerals import doubt, has_numerals, settled
from taskyard.contract.manifest import Manifest
from taskyard_cli.display.output import say


async def settled_on(client: Client, document: Any) -> Any:
    """A task or a template, settled by the mesh's tools. It warns of what they leave in doubt."""
    if not has_numerals(document):
        return document
    document, places = settled(document, msgspec.convert(await client.tools(), list[Manifest]))
    if places:
        say(f"warning: {doubt(places)}")
    return document
