"""The releases that today's code must upgrade from. Run as a module, it installs each from git history.

To add a release, add a row to `RELEASES`. If it stores a new kind of thing, write one in `history.py` and check it in
`test_upgrade.py`. A new journal format also needs a sample in `tests/formats/`.
"""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Release:
    commit: str
    nats_version: str
    """The nats-server that its users had."""
    download_options: tuple[str, ...] = ()
    """What makes the release's own downloader fetch that version."""

    @property
    def name(self):
        return self.commit[:7]

    @property
    def folder(self):
        return ROOT / ".releases" / self.name

    @property
    def source(self):
        return self.folder / "source"

    @property
    def command(self):
        return self.folder / "venv" / "bin" / "taskyard"

    @property
    def nats_server(self):
        """It is put in place last, so a release that has it is whole."""
        return self.folder / "nats-server"


RELEASES = [
    Release("24325143e04ac1d52076e59517a597ba29d59417", "2.9.10", ("--suite", "bookworm")),
]


def install(release):
    """Give it an environment of its own, with the versions that it pinned, so that none of today's code is in it."""
    print(f"Installing release {release.name} into {release.folder}. It takes a minute or two, once.", flush=True)
    shutil.rmtree(release.folder, ignore_errors=True)
    release.source.mkdir(parents=True)
    _unpack(release)
    python = release.command.with_name("python")
    _run("sh", ROOT / "tools" / "create-venv", sys.executable, release.folder / "venv")
    pip = (python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check")
    _run(*pip, "--constraint", "requirements.txt", ".[gateway]", cwd=release.source)
    _fetch_nats_server(release, python)


def _unpack(release):
    if subprocess.run(["git", "cat-file", "-e", release.commit], cwd=ROOT, capture_output=True).returncode:
        sys.exit(f"This checkout lacks commit {release.name}. In a shallow clone, run `git fetch --unshallow`.")
    archive = release.folder / "source.tar"
    _run("git", "archive", "--output", archive, release.commit)
    _run("tar", "--extract", "--file", archive, "--directory", release.source)
    archive.unlink()


def _fetch_nats_server(release, python):
    settings = {
        "TASKYARD_CACHE": str(release.folder / "cache"),
        "TASKYARD_EMBEDDINGS": "off",
        "TASKYARD_NATS_SERVER": "",
    }
    download = (python, "-m", "taskyard_cli.runner.downloads", *release.download_options)
    fetched = _run(*download, cwd=release.folder, env=os.environ | settings)
    if not (version := _run(fetched, "--version")).endswith(release.nats_version):
        sys.exit(f"Release {release.name} needs nats-server {release.nats_version}, and {fetched} is {version}.")
    release.nats_server.symlink_to(fetched)


def _run(*command, cwd=ROOT, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}Failed: {' '.join(map(str, command))}")
    return done.stdout.strip()


if __name__ == "__main__":
    for wanted in RELEASES:
        if not wanted.nats_server.exists():
            install(wanted)
