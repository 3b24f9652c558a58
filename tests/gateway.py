"""A real gateway process beside a mesh, on a free port."""

import re
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from taskyard_cli.identity.api_keys import add_key
from tests.mesh import Mesh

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
