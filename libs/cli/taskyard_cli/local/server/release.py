"""Unpacks the official nats-server release, once it matches the checksum that is pinned here."""

import hashlib
import http.client
import io
import platform
import tarfile
import urllib.request
from pathlib import Path

from taskyard.contract.errors import TaskyardError

RELEASES = "https://github.com/nats-io/nats-server/releases/download"
VERSION = "v2.15.1"
CHECKSUMS = {
    "darwin-amd64": "3cba5976a4fbd022669d3401cab4147faeb2b4c079712c882edb9ae4e52feb06",
    "darwin-arm64": "ed0fe39222ec2e317c4d0e1a9cdc16c63ec523d94f9355d24a902a4db2655ffd",
    "linux-386": "9fde80807787a77e25d0143b0835b8a7de8b735e9ebe01fcbcf0205e00f7f06b",
    "linux-amd64": "bf5edc7b1ce98e885c368cb43a886eb148dc5d0551d99f3cf6141fb5e1954c70",
    "linux-arm6": "a8c76cf2e716745ea140636c02f89195fb209ccbd01be46d3d973acee7d8d2e7",
    "linux-arm64": "e2fbab4cad7d3c76e3052eb959570393c9d73ba756b70bf8e9eea61e9ae6d49c",
    "linux-arm7": "ddac3887f9b0e17d657d1124bfd648d2f3d98b8b12a0918a0443eff079d2c238",
    "linux-ppc64le": "4918414d24b16c30e71352e362b2d89e9e47c557514cefb5d4c6f2523cfee73d",
    "linux-s390x": "478644ef83c46f585f9714b05201b5596e718cdd55ef295fb31abef6a71b4646",
}
"""The SHA-256 of each system's archive."""
_MACHINES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm7", "armv6l": "arm6", "i686": "386", "i386": "386"}


def this_system() -> str:
    machine = platform.machine().lower()
    return f"{platform.system().lower()}-{_MACHINES.get(machine, machine)}"


def archive_name() -> str:
    return f"nats-server-{VERSION}-{this_system()}.tar.gz"


def pinned_checksum(checksums: dict[str, str]) -> str:
    if (checksum := checksums.get(this_system())) is None:
        raise TaskyardError("unavailable", f"No build is pinned for {this_system()}.")
    return checksum


def verify(content: bytes, name: str, pinned: str) -> None:
    if (actual := hashlib.sha256(content).hexdigest()) != pinned:
        raise TaskyardError("unavailable", f"{name} has the checksum {actual}, not the pinned {pinned}.")


def unpack(work: Path) -> Path:
    name, pinned = archive_name(), pinned_checksum(CHECKSUMS)
    verify(archive := _download(name), name, pinned)
    program = work / "nats-server"
    program.write_bytes(_program_in(archive, name))
    return program


def _program_in(archive: bytes, name: str) -> bytes:
    """The program's bytes. Nothing is extracted, so no path in the archive is ever written to."""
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
