"""Ask over MCP: python examples/clients/mcp_client.py http://127.0.0.1:8080 "What is 6 * 7?" """

import asyncio
import os
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import TextContent


async def show(progress: float, total: float | None, message: str | None) -> None:
    print(message, file=sys.stderr)


async def main(url: str, text: str) -> bool:
    key = os.environ.get("API_KEY")
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=60) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http)) as client,
    ):
        result = await client.call_tool("ask", {"text": text}, progress_callback=show)
    print(*(part.text for part in result.content if isinstance(part, TextContent)), sep="\n")
    return result.is_error


sys.exit(asyncio.run(main(sys.argv[1], sys.argv[2])))
