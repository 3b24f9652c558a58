"""`taskyard mcp`: offer the mesh to an MCP client, over standard input and output."""

import argparse
import asyncio
import contextlib
from typing import NoReturn

from taskyard import TaskyardError
from taskyard.client.admin import AdminClient


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(1, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def main(argv: list[str]) -> int:
    about = "Serve MCP over standard input and output, for the mesh at NATS_URL. TASKYARD_CALLER names the caller."
    _Parser(prog="taskyard mcp", description=about).parse_args(argv)
    asyncio.run(_serve())
    return 0


async def _serve() -> None:
    try:
        from mcp.server.stdio import stdio_server

        from taskyard_gateway.protocols.mcp.server import build_server
    except ModuleNotFoundError as error:
        message = f"`taskyard mcp` needs the gateway extra, and {error.name} is missing. Install taskyard[gateway]."
        raise TaskyardError("unavailable", message) from None
    async with AdminClient() as client, stdio_server() as (reading, writing):
        server = build_server(lambda _: contextlib.nullcontext(client))
        await server.run(reading, writing, server.create_initialization_options())
