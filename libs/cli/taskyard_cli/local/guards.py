"""Refuses to start a mesh without the policy or the security that it last ran with, in case an option was forgotten."""

from pathlib import Path

import msgspec

from taskyard.contract.errors import TaskyardError
from taskyard.security.keys import write_whole


class Guards(msgspec.Struct, kw_only=True):
    """How `up` last ran on a data folder."""

    format: int = 1
    policy: str | None = None
    secure: bool = False


def last_guards(data: Path) -> Guards:
    path = data / "guards.json"
    try:
        return msgspec.json.decode(path.read_bytes(), type=Guards)
    except (FileNotFoundError, NotADirectoryError):
        return Guards()
    except (OSError, msgspec.DecodeError) as error:
        raise TaskyardError("invalid_input", f"Cannot read {path}: {error}.") from None


def check_guards(data: Path, *, drops_policy: bool, opens: bool) -> None:
    """Raise if protection would be lost. Each flag is true only where no option asked for that outright."""
    last = last_guards(data)
    if last.policy and drops_policy:
        advice = "Pass it again with --policy, or --no-policy to give every caller every scope."
        raise TaskyardError("conflict", f"The mesh in {data} last ran with the policy {last.policy}. {advice}")
    if last.secure and opens:
        advice = "Pass --secure, another --data, or --open to let every user of this machine read what it has stored."
        raise TaskyardError("conflict", f"The mesh in {data} last ran secure, and demo mode would open it. {advice}")


def remember_guards(data: Path, policy: Path | None, *, secure: bool) -> None:
    guards = Guards(policy=str(policy.absolute()) if policy else None, secure=secure)
    if guards != last_guards(data):
        write_whole(data / "guards.json", msgspec.json.encode(guards) + b"\n")
