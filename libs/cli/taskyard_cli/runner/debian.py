"""Unpacks the nats-server package of Debian or Ubuntu. It needs no root, and leaves apt's own state alone."""

import shutil
import subprocess
from pathlib import Path

from taskyard.errors import TaskyardError

_SECONDS = 300


def has_apt() -> bool:
    return all(map(shutil.which, ("apt-get", "dpkg-deb")))


def unpack(work: Path, suite: str | None = None) -> Path:
    """The program from this system's sources, or from another suite on its mirror. apt checks the signatures."""
    (work / "lists" / "partial").mkdir(parents=True)
    (work / "cache").mkdir()
    # Run by root, apt would switch to a user of its own, who cannot write here. For others, this has no effect.
    options: dict[str, object] = {"Dir::Cache": work / "cache", "APT::Sandbox::User": "root"}
    if suite or not _downloaded(work, options):
        # The system's lists are missing or stale, or are another suite's, so fetch some of our own.
        options |= {"Dir::State::Lists": work / "lists", "Acquire::Languages": "none"}
        if suite:
            (work / "sources.list").write_text(f"deb {_mirror(work)} {suite} main\n")
            options |= {"Dir::Etc::SourceList": work / "sources.list", "Dir::Etc::SourceParts": work / "cache"}
        try:
            _apt(work, options, "update")
        except TaskyardError:
            # One broken source fails the update, though the others' lists have arrived.
            if not _downloaded(work, options):
                raise
        else:
            _apt(work, options, "download", "nats-server")
    for package in work.glob("nats-server_*.deb"):
        _run(work, "dpkg-deb", "--extract", package.name, "package")
    for program in work.glob("package/usr/*bin/nats-server"):
        if not program.is_symlink():
            return program
    raise TaskyardError("unavailable", "The package holds no nats-server program.")


def _downloaded(work: Path, options: dict[str, object]) -> bool:
    try:
        _apt(work, options, "download", "nats-server")
    except TaskyardError:
        return False
    return True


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
