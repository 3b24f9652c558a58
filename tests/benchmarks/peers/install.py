"""Fetches what the chosen systems need, once, and says which versions those are."""

import importlib.metadata
import platform
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from taskyard.config.settings import load_settings
from taskyard.contract.errors import TaskyardError
from taskyard_cli.local.server.nats_server import NatsServer, get_nats_server
from tests.benchmarks.peers.stage import ROOT, BenchError
from tests.upgrade import releases

HOME = (ROOT / ".outside/bench").resolve()
PYTHON = HOME / "venv/bin/python"
RESTATE_SERVER = HOME / "restate-server/package/bin/restate-server"
RELEASE = releases.RELEASES[-1]
PROGRAMS = {"postgresql": "18.6", "temporalio-cli": "1.7.0", "restate-server": "1.8.1"}
_PINS = Path(__file__).with_name("requirements.txt")


def nats_server() -> NatsServer:
    """The one that `taskyard up` would run."""
    try:
        return get_nats_server(load_settings(), partial(print, file=sys.stderr))
    except TaskyardError as error:
        raise BenchError(error.message) from None


def own_versions() -> dict[str, str]:
    return {name: importlib.metadata.version(name) for name in ("taskyard", "nats-py")}


def install(need: str) -> dict[str, str]:
    """Install a program, a Python package or the last release. Gives its version."""
    if need == "last-release":
        if not RELEASE.nats_server.exists():
            releases.install(RELEASE)
        return {need: RELEASE.name}
    name = need.partition("[")[0]
    pins = _PINS.read_text()
    version = PROGRAMS.get(name) or dict(line.split("==") for line in pins.splitlines()[1:])[name]
    mark, wanted = (HOME / name / "installed", version) if name in PROGRAMS else (HOME / f"venv/{name}.installed", pins)
    if not mark.exists() or mark.read_text() != wanted:
        print(f"Installing {name} {version} under {HOME}, once...", file=sys.stderr)
        (_restate if name == "restate-server" else _program if name in PROGRAMS else _package)(need)
        mark.write_text(wanted)
    return {name: version}


def _program(name: str) -> None:
    if not shutil.which("micromamba"):
        raise BenchError(f"{name} comes from conda-forge, which needs micromamba on PATH. Or choose other PEERS.")
    shutil.rmtree(HOME / name, ignore_errors=True)
    channel = ("--override-channels", "--channel", "conda-forge")
    _run("micromamba", "create", "--quiet", "--yes", "--prefix", HOME / name, *channel, f"{name}={PROGRAMS[name]}")


def _restate(name: str) -> None:
    """Take the package that has only the program, since the one that wraps it reports each install."""
    if not shutil.which("npm"):
        raise BenchError(f"{name} comes from npm, which must be on PATH. Or choose other PEERS.")
    processor = "arm64" if platform.machine() == "aarch64" else "x64"
    package = f"@restatedev/{name}-linux-{processor}@{PROGRAMS[name]}"
    with tempfile.TemporaryDirectory() as folder:
        archive = _run("npm", "pack", "--silent", "--ignore-scripts", "--pack-destination", folder, package).strip()
        (HOME / name).mkdir(parents=True, exist_ok=True)
        _run("tar", "--extract", "--file", Path(folder, archive), "--directory", HOME / name)


def _package(requirement: str) -> None:
    if not PYTHON.exists():
        _run(sys.executable, "-m", "venv", "--without-pip", HOME / "venv")
    if shutil.which("uv"):
        pip = ("uv", "pip", "install", "--python", PYTHON, "--compile-bytecode")
    else:
        pip = (sys.executable, "-m", "pip", "--python", PYTHON, "install", "--disable-pip-version-check")
    _run(*pip, "--quiet", "--constraint", _PINS, requirement)


def _run(*command: object) -> str:
    done = subprocess.run([*map(str, command)], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise BenchError(f"This failed: {' '.join(map(str, command))}")
    return done.stdout
