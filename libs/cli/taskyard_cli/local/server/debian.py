"""Unpacks one pinned nats-server package of Debian. It needs no root, and leaves apt's own state alone."""

import shutil
import subprocess
from pathlib import Path

from taskyard.contract.errors import TaskyardError
from taskyard_cli.local.server.release import pinned_checksum, verify

SUITE = "forky"
VERSION = "2.15.1-1"
CHECKSUMS = {
    "linux-amd64": "31ef4ceaa84e8248d449e508472e3770c17c3695cb5cb0ee96e03912724ea884",
    "linux-arm64": "68923b614b6b5594bbd63ffdce7258c2155ec448fb4cb7efd099bf9273eca128",
}
"""The SHA-256 of each system's package."""
_SECONDS = 300


def has_apt() -> bool:
    return all(map(shutil.which, ("apt-get", "dpkg-deb")))


def unpack(work: Path) -> Path:
    """The program, from the Debian mirror that this system uses."""
    pinned = pinned_checksum(CHECKSUMS)
    (work / "lists" / "partial").mkdir(parents=True)
    (work / "cache").mkdir()
    (work / "sources.list").write_text(f"deb {_mirror(work)} {SUITE} main\n")
    options: dict[str, object] = {
        "Dir::Cache": work / "cache",
        "Dir::State::Lists": work / "lists",
        "Dir::Etc::SourceList": work / "sources.list",
        "Dir::Etc::SourceParts": work / "cache",
        "Acquire::Languages": "none",
        # Run by root, apt would switch to a user of its own, who cannot write here. For others, this has no effect.
        "APT::Sandbox::User": "root",
    }
    _apt(work, options, "update")
    _apt(work, options, "download", f"nats-server={VERSION}")
    for package in work.glob("nats-server_*.deb"):
        verify(package.read_bytes(), package.name, pinned)
        _run(work, "dpkg-deb", "--extract", package.name, "package")
    for program in work.glob("package/usr/*bin/nats-server"):
        if not program.is_symlink():
            return program
    raise TaskyardError("unavailable", "The package holds no nats-server program.")


def _mirror(work: Path) -> str:
    # Without release information, this reads the configuration alone, so it works before any `apt-get update`.
    targets = _apt(work, {}, "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE) $(COMPONENT)")
    for line in targets.splitlines():
        address, _, rest = line.partition(" ")
        if address.rstrip("/").endswith("debian") and rest.endswith(" main") and "security" not in rest:
            return address
    raise TaskyardError("unavailable", "apt's sources name no Debian mirror.")


def _apt(work: Path, options: dict[str, object], *arguments: str) -> str:
    settings = [f"-o{name}={value}" for name, value in options.items()]
    return _run(work, "apt-get", "-qq", *settings, *arguments)


def _run(work: Path, *command: str) -> str:
    try:
        done = subprocess.run(
            command, cwd=work, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_SECONDS
        )
    except OSError as error:
        raise TaskyardError("unavailable", f"Cannot run {command[0]}: {error.strerror}.") from None
    except subprocess.TimeoutExpired:
        raise TaskyardError("timeout", f"{command[0]} did not finish within {_SECONDS} s.") from None
    if done.returncode:
        raise TaskyardError("unavailable", f"{command[0]} failed: {' '.join(done.stderr.splitlines()[-3:])}")
    return done.stdout
