"""`taskyard serve --reload`: serves in a child process, and starts that again whenever a file is saved."""

import asyncio
import contextlib
import importlib.util
import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

import watchfiles

from taskyard import TaskyardError
from taskyard.agent.loading import MANIFEST_SUFFIXES
from taskyard.contract.errors import some_of
from taskyard_cli.client.concurrency import first_of
from taskyard_cli.display.output import say
from taskyard_cli.interrupts import stop_requests
from taskyard_cli.local.process_group import ProcessGroup, taskyard_command

_NOT_SOURCE = ("__pycache__", "node_modules", "site-packages")
_LOOK_SECONDS = 0.05


class Sources:
    """The files that these targets are made of: each one, and the Python files in and below its folder."""

    def __init__(self, targets: Sequence[Path]) -> None:
        # A link's neighbours can be imported, and it is its target that gets saved.
        paths = {each for path in targets for each in (path.parent.resolve() / path.name, path.resolve())}
        self._files = {path for path in paths if not path.is_dir()}
        self._manifest_folders = {path.resolve() for path in paths - self._files}
        self.folders = sorted(self._manifest_folders | {path.parent for path in self._files})

    def __call__(self, _: watchfiles.Change, name: str) -> bool:
        path = Path(name)
        if path in self._files:
            return True
        is_manifest = path.suffix.lower() in MANIFEST_SUFFIXES and path.parent in self._manifest_folders
        below = (path.relative_to(folder).parts for folder in self.folders if path.is_relative_to(folder))
        return (is_manifest or path.suffix == ".py") and any(
            not any(part.startswith((".", "~")) or part in _NOT_SOURCE for part in parts) for parts in below
        )


class _Server:
    """The child. It is in a process group of its own, so that Ctrl-C asks it to stop only once."""

    def __init__(self, group: ProcessGroup, targets: Sequence[str]) -> None:
        self._group = group
        self._command = taskyard_command("serve", "--", *targets)
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self._process = self._group.start(self._command, os.environ, None)

    def has_just_ended(self) -> bool:
        if self._process is None or self._process.poll() is None:
            return False
        self._process = None
        return True

    async def stop(self) -> None:
        if self._process:
            self._process.send_signal(signal.SIGTERM)
            while not self.has_just_ended():  # noqa: ASYNC110 (a Popen has no event)
                await asyncio.sleep(_LOOK_SECONDS)


async def serve_and_reload(targets: Sequence[str], sources: Sources) -> None:
    """Serve until asked to stop, and then let the child drain. A second request does not wait for that."""
    group = ProcessGroup()
    server = _Server(group, targets)
    try:
        with stop_requests() as requests:
            await first_of(_reload(server, sources), requests.get())
            await first_of(server.stop(), requests.get())
    finally:
        group.kill()


async def _reload(server: _Server, sources: Sources) -> None:
    saves = watchfiles.awatch(
        *sources.folders,
        watch_filter=sources,
        debounce=300,
        rust_timeout=200,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    try:
        await anext(saves)  # From here on no save is missed.
        say(f"Watching {', '.join(map(str, sources.folders))} for changes.")
        server.start()
        async for changes in saves:
            if server.has_just_ended():
                say("The agent has stopped. It starts again at the next save.")
            if saved := sorted({name for _, name in changes}):
                say(f"Restarting, for {some_of([Path(name).name for name in saved], 3)}.")
                await server.stop()
                _forget_bytecode(saved)
                server.start()
    except (OSError, RuntimeError) as error:
        advice = "Keep the agent in a smaller folder, or set WATCHFILES_FORCE_POLLING=1."
        raise TaskyardError("unavailable", f"The files cannot be watched: {error}. {advice}") from None


def _forget_bytecode(saved: Sequence[str]) -> None:
    """Python would take it as current after a save within the same second that kept the file's size."""
    for name in saved:
        with contextlib.suppress(OSError):
            Path(importlib.util.cache_from_source(name)).unlink()
