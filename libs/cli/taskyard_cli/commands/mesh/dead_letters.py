"""`taskyard dead-letters`: the messages that were given up on."""

import asyncio
from typing import Any

from taskyard.client.admin import AdminClient
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.display.output import json_text, print_json_or_text
from taskyard_cli.display.text import plain
from taskyard_cli.exits import SUCCESS

_FIELDS = ("service", "caller", "task_id", "step", "reason")


def main(argv: list[str]) -> int:
    options = Parser("dead-letters").parse_args(argv)
    reply = asyncio.run(_fetch(options.caller))
    text = "\n\n".join(map(_describe, reply["dead_letters"]))
    print_json_or_text(options.json, reply, text or "No dead letters.")
    return SUCCESS


async def _fetch(caller: str | None) -> Any:
    async with AdminClient(caller=caller) as client:
        return await client.dead_letters()


def _describe(letter: dict[str, Any]) -> str:
    lines = [f"{name:<9}{plain(str(letter[name]))}" for name in _FIELDS if letter.get(name)]
    if letter.get("body") is not None:
        lines.append(f"{'body':<9}{json_text(letter['body'])}")
    return "\n".join(lines)
