"""Unpacks the official nats-server release, once it matches its published checksum."""

import hashlib
import http.client
import io
import platform
import tarfile
import urllib.request
from pathlib import Path

from taskyard.errors import TaskyardError

RELEASES = "https://github.com/nats-io/nats-server/releases/download"
VERSION = "v2.15.1"
_MACHINES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm7", "armv6l": "arm6", "i686": "386", "i386": "386"}


def archive_name() -> str:
    machine = platform.machine().lower()
    return f"nats-server-{VERSION}-{platform.system().lower()}-{_MACHINES.get(machine, machine)}.tar.gz"


def unpack(work: Path) -> Path:
    name = archive_name()
    lines = (line.split() for line in _download("SHA256SUMS").decode(errors="replace").splitlines())
    published = next((line[0].lower() for line in lines if len(line) == 2 and line[1].lstrip("*") == name), None)
    if published is None:
        raise TaskyardError("unavailable", f"There is no build for this system: SHA256SUMS does not list {name}.")
    archive = _download(name)
    if (actual := hashlib.sha256(archive).hexdigest()) != published:
        raise TaskyardError("unavailable", f"{name} has the checksum {actual}, not the published {published}.")
    program = work / "nats-server"
    program.write_bytes(_program_in(archive, name))
    return program


def _program_in(archive: bytes, name: str) -> bytes:
    """Only that member is read, so no path in the archive is ever written to."""
    try:
        with tarfile.open(fileobj=io.BytesIO(archive)) as contents:
            for member in contents:
                if member.isfile() and Path(member.name).name == "nats-server":
                    return (contents.extractfile(member) or io.BytesIO()).read()
    except (tarfile.TarError, EOFError) as error:
        raise TaskyardError("unavailable", f"{name} cannot be unpacked: {error}.") from None
    raise TaskyardError("unavailable", f"{name} holds no nats-server program.")


def _download(name: str) -> bytes:
    url = f"{RELEASES}/{VERSION}/{name}"
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            body: bytes = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise TaskyardError("unavailable", f"Cannot download {url}: {getattr(error, 'reason', error)}.") from None
    return body
