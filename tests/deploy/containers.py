"""Runs the services of compose.yaml as local processes, with no engine.

A container is a folder that holds only what it mounts. Paths in its command, its environment and its mounted files are
moved under that folder, and addresses become free loopback ports.
"""

import itertools
import json
import os
import re
import shutil
import subprocess
import sysconfig
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pytest

from taskyard.config.settings import load_settings
from taskyard_cli.local.process_group import ProcessGroup
from taskyard_cli.local.server.nats_server import HOST
from taskyard_embeddings.model_files import find_model
from tests.deploy import dockerfile
from tests.mesh import PROVIDERS, ROOT, Process, eventually_sync, nats_server
from tests.ports import free_port

OVERRIDE = ROOT / "examples" / "compose" / "override.yaml"


def resolve(*options: str | Path, **variables: str) -> dict[str, dict]:
    """The services, as `docker-compose config` gives them. It sees neither this shell's variables nor a `.env`."""
    program = shutil.which("docker-compose") or pytest.fail("No docker-compose. `make test-deploy` fetches it.")
    command = [program, "--env-file", os.devnull, "-f", ROOT / "compose.yaml", *options, "config", "--format", "json"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def served(services: Mapping[str, dict]) -> list[str]:
    return [name for name, service in services.items() if (service.get("command") or [""])[0] == "serve"]


@dataclass
class Container:
    root: Path
    command: list[str]
    environment: dict[str, str]
    folder: Path
    health_check: list[str]
    process: Process | None = None

    def healthy(self) -> bool:
        assert self.process.alive, self.process.log()
        done = subprocess.run(self.health_check, env=self.environment, capture_output=True, timeout=60)
        return done.returncode == 0

    def files(self) -> dict[str, Path]:
        """All that it can read beyond its image, by its own paths."""
        walked = os.walk(self.root, followlinks=True)
        found = (Path(folder, name) for folder, _, names in walked for name in names)
        return {f"/{path.relative_to(self.root)}": path for path in found}


class Stack:
    def __init__(self, folder: Path, services: Mapping[str, dict], collector: int | None = None) -> None:
        self.folder = folder
        self.services = services
        self.containers: dict[str, list[Container]] = defaultdict(list)
        self.ports: dict[int, int] = defaultdict(free_port, {4318: collector} if collector else {})
        self._numbers = itertools.count()
        self._group = ProcessGroup()
        (folder / "bin").mkdir(parents=True)
        (folder / "bin" / "nats-server").symlink_to(nats_server().path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._group.kill()
        for container in itertools.chain(*self.containers.values()):
            container.process.wait()

    def up(self, *names: str) -> None:
        """Start these, after what they depend on, and wait until they are healthy."""
        for name in names:
            for needed, how in self.services[name].get("depends_on", {}).items():
                if how["condition"] == "service_completed_successfully":
                    self.run(needed)
                elif how["required"] and not self.containers[needed]:
                    self.up(needed)
        for container in [self.start(name) for name in names]:
            eventually_sync(container.healthy, 120)

    def start(self, name: str) -> Container:
        """One more replica."""
        container = self._create(name)
        log_file = container.root.with_suffix(".log")
        with log_file.open("wb") as log:
            popen = self._group.start(container.command, container.environment, log, container.folder)
        container.process = Process(popen, log_file, lambda _: True)
        self.containers[name].append(container)
        return container

    def run(self, name: str, *arguments: str, input: str | bytes = "") -> subprocess.CompletedProcess:
        """As `docker compose run --rm --no-deps` does."""
        container = self._create(name, arguments)
        options = {"env": container.environment, "cwd": container.folder, "capture_output": True}
        done = subprocess.run(container.command, input=input, text=isinstance(input, str), timeout=240, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def volume(self, name: str) -> Path:
        (folder := self.folder / "volumes" / name).mkdir(parents=True, exist_ok=True)
        return folder

    def _create(self, name: str, arguments: Sequence[str] = ()) -> Container:
        service = self.services[name]
        root = self.folder / f"{name}-{next(self._numbers)}"
        own_ports = {9464: free_port(), 8080: free_port()}
        tops = {"tmp", "data", *(mount["target"].split("/")[1] for mount in service["volumes"])}

        def address(found: re.Match[str]) -> str:
            port = int(found[2])
            return f"{HOST}:{own_ports.get(port) or self.ports[port]}"

        def moved(text: str) -> str:
            text = re.sub(rf"(?<![\w./])/({'|'.join(tops)})\b", lambda found: f"{root}{found[0]}", text)
            return re.sub(r"\b(nats|jaeger|0\.0\.0\.0|127\.0\.0\.1):(\d{4})\b", address, text)

        (root / "tmp").mkdir(parents=True)
        for mount in service["volumes"]:
            target = root / mount["target"].lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            if mount["type"] == "volume":
                source = self.volume(mount["source"]) / mount.get("volume", {}).get("subpath", "")
                assert source.is_dir(), f"An engine would not start {name}: nothing made {source}."
                target.symlink_to(source)
            elif (source := Path(mount["source"])).is_dir():
                shutil.copytree(source, target)
            else:
                target.write_text(moved(source.read_text()))
        ours = service["image"] == self.services["init"]["image"]
        given = {key: value for key, value in service.get("environment", {}).items() if value is not None}
        environment = {key: moved(value) for key, value in ((dockerfile.ENVIRONMENT if ours else {}) | given).items()}
        # The image's own files, and no provider within reach.
        environment["PATH"] = f"{self.folder / 'bin'}:{sysconfig.get_path('scripts')}:{os.defpath}"
        environment["TASKYARD_EMBEDDINGS"] = str(find_model(load_settings(os.environ)) or "off")
        environment |= {f"TASKYARD_{provider}_URL": f"http://{HOST}:{self.ports[0]}" for provider in PROVIDERS}
        words = [*(service["entrypoint"] or dockerfile.ENTRYPOINT), *(arguments or service["command"])]
        folder = Path(moved(service.get("working_dir", dockerfile.IMAGE["WORKDIR"])))
        health_check = [moved(word) for word in service.get("healthcheck", {}).get("test", [])[1:]]
        return Container(root, list(map(moved, words)), environment, folder, health_check)
