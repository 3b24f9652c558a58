"""The credentials under a data folder. They say who may connect, and `accounts.conf` follows from them."""

import contextlib
import fcntl
import json
import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from taskyard.bus.login import GATEWAY, Credentials, caller_identity, parse_credentials, service_identity
from taskyard.config.files import read_text
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.subjects import LOCAL_CALLER, MESH_SERVICES
from taskyard.security import keys
from taskyard.security.removed import RemovedNames
from taskyard_cli.admin.identity.accounts import accounts


class Registry:
    """Issues, rotates and removes the credentials of callers, agents and services."""

    def __init__(self, data: Path) -> None:
        self.data = data.expanduser().absolute()
        self.folder = self.data / "credentials"
        self.own = self.data / "own"
        """After `init --split`: a folder for each identity and for NATS, with only the files that it may read."""
        self.removed = RemovedNames(self.data)

    @property
    def is_split(self) -> bool:
        return os.path.isdir(self.own)  # noqa: PTH112 (it never raises)

    @property
    def accounts_file(self) -> Path:
        return (self.own / "nats" if self.is_split else self.data) / "accounts.conf"

    def path(self, identity: str) -> Path:
        return self.folder / f"{identity}.json"

    def names(self, kind: str) -> list[str]:
        """The names of the callers, or of the agents."""
        return sorted(path.stem.removeprefix(f"{kind}-") for path in self.folder.glob(f"{kind}-*.json"))

    def prepare(self, agents: Iterable[str] = ()) -> None:
        """Create the keys and credentials that a secure mesh lacks. Those that exist are kept."""
        if self.is_split:
            raise TaskyardError("conflict", f"{self.data} was split, so only `taskyard init --split` can prepare it.")
        with self._changing():
            for key in (keys.TOKEN_KEY, keys.AUDIT_KEY):
                # A new key for an audit that has lost its own would hide the loss.
                if key == keys.TOKEN_KEY or not (self.data / "audit.head").exists():
                    keys.create_key(self.data / key)
            for agent in agents:
                self._issue_service(agent)

    def split(self, agents: Iterable[str], installed: Iterable[str] = ()) -> None:
        """Give each identity a data folder of its own, where the scoper and the auditor will make their keys.

        An `installed` agent is the same program as before, so it gets credentials even if it was removed.
        """
        if any((self.data / key).exists() for key in (keys.TOKEN_KEY, keys.AUDIT_KEY)):
            message = f"{self.data} holds the keys of a mesh that is not split. Give another folder with --data."
            raise TaskyardError("conflict", message)
        with self._changing():
            self.own.mkdir(mode=0o700, exist_ok=True)
            for agent in installed:
                self._issue_service(agent)
        for agent in agents:
            self.add_agent(agent)

    def add_caller(self, name: str) -> Credentials:
        _check_name(name, "a caller")
        with self._changing():
            self.removed.refuse("caller", name)
            return self._issue_caller(name)

    def add_agent(self, name: str) -> Credentials:
        _check_name(name, "an agent")
        if name in (*MESH_SERVICES, GATEWAY):
            raise TaskyardError("invalid_input", f"{name} is one of the mesh's own services, and no agent's name.")
        with self._changing():
            self.removed.refuse("agent", name)
            return self._issue_service(name)

    def rotate(self, kind: str, name: str) -> Credentials:
        """Give a caller or an agent a new password. It keeps its name, and so all that is stored under it."""
        path = self._existing(kind, name)
        with self._changing():
            fresh = msgspec.structs.replace(parse_credentials(read_text(path), path), password=_new_password())
            keys.write_whole(path, msgspec.json.encode(fresh) + b"\n")
            return fresh

    def remove(self, kind: str, name: str) -> None:
        """Withdraw a caller's or an agent's credentials, and keep its name from being issued again."""
        path = self._existing(kind, name)
        with self._changing():
            self.removed.add(path.stem)
            path.unlink(missing_ok=True)
            self._own_copy(path.stem).unlink(missing_ok=True)

    def mark_removed(self, identity: str) -> None:
        """Keep a name that has no credentials here from being issued, and tell the planners of it."""
        self.removed.add(identity)
        if self.is_split:
            self.removed.copy_to(self.own / "planner")

    def _existing(self, kind: str, name: str) -> Path:
        if name not in self.names(kind):
            raise TaskyardError("not_found", f"{self.folder} has no {kind} {name!r}.")
        return self.path(f"{kind}-{name}")

    def _own_copy(self, identity: str) -> Path:
        return self.own / identity / "credentials.json"

    def _issue_caller(self, name: str) -> Credentials:
        return self._issue(caller_identity(name), name, subjects.caller_inbox(name))

    def _issue_service(self, name: str) -> Credentials:
        # No caller's name holds a dot, so this user is never a caller's too.
        return self._issue(service_identity(name), f"service.{name}", subjects.service_inbox(name))

    def _issue(self, identity: str, user: str, inbox_prefix: str) -> Credentials:
        if not (path := self.path(identity)).exists():
            fresh = Credentials(user=user, password=_new_password(), inbox_prefix=inbox_prefix)
            keys.write_whole(path, msgspec.json.encode(fresh) + b"\n")
        issued = parse_credentials(read_text(path), path)
        if issued.user != user:  # A file system that ignores case.
            raise TaskyardError("conflict", f"{path} belongs to {issued.user!r}. Choose another name.")
        return issued

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        """Hold the lock during a change, and then write `accounts.conf` and each identity's own copy."""
        try:
            self.data.mkdir(mode=0o700, parents=True, exist_ok=True)
            with (self.data / "credentials.lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not self.folder.exists():
                    self._issue_caller(LOCAL_CALLER)
                for service in (*MESH_SERVICES, GATEWAY):
                    self._issue_service(service)
                for stale in (self.path(f"agent-{GATEWAY}"), self._own_copy(f"agent-{GATEWAY}")):
                    stale.unlink(missing_ok=True)  # That name is no agent's.
                yield
                self._write_accounts()
                if self.is_split:
                    for path in self.folder.glob("*.json"):
                        keys.write_whole(self._own_copy(path.stem), path.read_bytes())
                    self.removed.copy_to(self.own / "planner")
        except OSError as error:
            raise TaskyardError("invalid_input", f"Cannot write under {self.data}: {error.strerror}.") from None

    def _write_accounts(self) -> None:
        issued = {path.stem: parse_credentials(read_text(path), path) for path in self.folder.glob("*.json")}
        block = json.dumps(accounts(self.names("caller"), self.names("agent"), issued), indent=2)
        text = f"# Format 1. Written from {self.folder.name}/ by taskyard, so edits here are lost.\naccounts: {block}\n"
        if not self.accounts_file.exists() or self.accounts_file.read_text() != text:
            keys.write_whole(self.accounts_file, text.encode())


def _new_password() -> str:
    return secrets.token_hex(24)


def _check_name(name: str, what: str) -> None:
    if not subjects.NAME.fullmatch(name):
        message = f"{name[:100]!r} cannot name {what} on a secure mesh. Use up to 64 letters, digits, - and _."
        raise TaskyardError("invalid_input", message)
