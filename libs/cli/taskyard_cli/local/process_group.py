"""Child processes that cannot outlive their parent."""

import contextlib
import os
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

# `read` returns when the parent's end of the pipe closes, however the parent died. `kill 0` ends the whole group.
_KEEPER = 'trap "" HUP INT TERM; read -r _; [ -z "$1" ] || rm -rf -- "$1"; kill -KILL 0'


class ProcessGroup:
    """A process group apart from the parent's, so that Ctrl-C reaches only the parent, which stops things in order.

    A shell leads the group, and ends it if the parent is killed. It then removes `scratch` too.
    """

    def __init__(self, scratch: Path | None = None) -> None:
        command = ["/bin/sh", "-c", _KEEPER, "taskyard-keeper", str(scratch or "")]
        self._keeper = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
            env={"PATH": os.environ.get("PATH", os.defpath)},
        )

    def start(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        output: IO[bytes] | int | None,
        cwd: Path | None = None,
        umask: int = -1,
    ) -> subprocess.Popen[bytes]:
        """With no `output`, it writes where this process does."""
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=None if output is None else subprocess.STDOUT,
            env=environment,
            cwd=cwd,
            umask=umask,
            process_group=self._keeper.pid,
        )

    def kill(self) -> None:
        """End every process in the group, and any that they started."""
        if self._keeper.returncode is None:  # Until it is waited for, its id cannot be another process's.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._keeper.pid, signal.SIGKILL)
            self._keeper.communicate()


def taskyard_command(*arguments: str) -> list[str]:
    """The command, in this Python. Through its script if there is one, so that `ps` shows `taskyard serve NAME`."""
    script = Path(sysconfig.get_path("scripts"), "taskyard")
    program = [str(script)] if script.is_file() else ["-P", "-m", "taskyard_cli"]
    return [sys.executable, *program, *arguments]
