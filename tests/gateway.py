"""A real gateway process beside a mesh, on a free port."""

import asyncio
import contextlib
import os
import re
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from unittest import mock

import httpx

from taskyard.config.settings import load_settings
from taskyard_cli.admin.identity.api_keys import add_key
from tests.mesh import Mesh
from tests.ports import free_port

CALLERS = ("alice", "bob", "local")


class RunningGateway:
    """With no `callers`, it has no login. `like` makes it a replica of another, with the same keys."""

    def __init__(
        self,
        mesh: Mesh,
        callers: Sequence[str] = CALLERS,
        env: Mapping[str, str | None] | None = None,
        *,
        like: "RunningGateway | None" = None,
    ) -> None:
        self.mesh = mesh
        self.key_file: Path = like.key_file if like else mesh.folder / f"keys-{uuid.uuid4().hex}.json"
        self._keys: dict[str, str] = like._keys if like else {}
        for name in callers:
            self.key(name)
        own = {"TASKYARD_HTTP_ADDRESS": "127.0.0.1:0", "TASKYARD_API_KEYS": str(self.key_file) if callers else None}
        self.process = mesh.serve("gateway", env=own | dict(env or {}))
        self.url: str = re.findall(r"The gateway is at (http://[\d.:]+)", self.process.log())[0]

    def key(self, name: str) -> str:
        """That caller's API key, which is issued if need be."""
        if name not in self._keys:
            self._keys[name] = add_key(self.key_file, name)[0]
        return self._keys[name]

    def headers(self, name: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key(name)}"}

    def __enter__(self) -> "RunningGateway":
        return self

    def __exit__(self, *_: object) -> None:
        if self.process.alive:
            self.process.terminate()


@contextlib.asynccontextmanager
async def gateway_here(mesh: Mesh, **variables: str) -> AsyncIterator[httpx.AsyncClient]:
    """A gateway in this process, which starts at once, and a client for it. Variables lack their `TASKYARD_`."""
    from taskyard.runtime.host import running
    from taskyard_gateway.service import service

    address = f"127.0.0.1:{free_port()}"
    own = {f"TASKYARD_{name}": value for name, value in {"HTTP_ADDRESS": address, **variables}.items()}
    settings = load_settings(mesh.env | {"TASKYARD_DATA": str(mesh.folder / uuid.uuid4().hex)} | own)
    async with contextlib.AsyncExitStack() as stack:
        with mock.patch.dict(os.environ, own):
            await stack.enter_async_context(running(service, settings))
        yield await stack.enter_async_context(httpx.AsyncClient(base_url=f"http://{address}", timeout=60))


async def open_stream(url: str, path: str, key: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """A bare connection that has read a stream's first event. A thousand of these cost little."""
    host, port = url.removeprefix("http://").split(":")
    reader, writer = await asyncio.open_connection(host, int(port))
    writer.write(f"GET {path} HTTP/1.1\r\nHost: {host}\r\nX-API-Key: {key}\r\n\r\n".encode())
    assert b" 200 " in await reader.readline()
    await reader.readuntil(b"id: 1\n")
    return reader, writer
