"""The names that were removed from a mesh, and are not issued again.

Tasks, notes, threads, templates and schedules are stored under a caller's name, and steps and capabilities under an
agent's. Whoever was given the name next would get them all. Planners read the names too, to stop those schedules.
"""

from pathlib import Path
from urllib.parse import quote, unquote

from taskyard.contract.errors import TaskyardError
from taskyard.security.keys import write_whole

_MARK = b'{"format": 1}\n'
_KEPT = {"caller": "tasks, secret outputs, notes, threads and templates", "agent": "capabilities and queued steps"}


class RemovedNames:
    """A folder with a file for each removed identity, such as `caller-alice`."""

    def __init__(self, data: Path) -> None:
        self._folder = data.expanduser().absolute() / "removed"

    def identities(self) -> list[str]:
        return sorted(unquote(path.stem) for path in self._folder.glob("*.json"))

    def has(self, kind: str, name: str) -> bool:
        return f"{kind}-{name}" in self.identities()

    def add(self, identity: str) -> None:
        try:
            write_whole(self._path(identity), _MARK)
        except OSError as error:
            raise TaskyardError("invalid_input", f"Cannot write under {self._folder}: {error.strerror}.") from None

    def copy_to(self, data: Path) -> None:
        """Make another data folder hold the same names, and no others."""
        other, own = RemovedNames(data), set(self.identities())
        for identity in own.symmetric_difference(other.identities()):
            if identity in own:
                other.add(identity)
            else:
                other._path(identity).unlink(missing_ok=True)

    def refuse(self, kind: str, name: str) -> None:
        """Raise `conflict` if this caller or agent was removed."""
        if self.has(kind, name):
            path = self._path(f"{kind}-{name}")
            raise TaskyardError(
                "conflict",
                f"The {kind} {name} was removed, and whoever had that name would get its {_KEPT[kind]}. "
                f"Choose another name. If this is the same {kind} as before, delete {path} first.",
            )

    def _path(self, identity: str) -> Path:
        return self._folder / f"{quote(identity, safe='')}.json"
