"""The Dockerfile's install steps, in a clean virtual environment in place of the base image."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deploy import dockerfile
from tests.mesh import ROOT, Mesh


@pytest.mark.install
def test_the_image_holds_the_standard_library_as_bytecode(tmp_path):
    (script,) = (arguments for _, arguments in dockerfile.stages()[-1] if "compileall" in arguments)
    environment = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "PYTHONPYCACHEPREFIX": str(tmp_path)}
    subprocess.run(["sh", "-c", script], env=environment, check=True)
    assert list(tmp_path.glob("**/http/client.*.pyc"))


@pytest.mark.install
@pytest.mark.timeout(900)
def test_the_install_steps_give_a_pinned_copy_that_answers_offline(tmp_path):
    def moved(text):
        return re.sub(r"(?<![\w./])/(build|opt|data|tmp)\b", lambda found: f"{tmp_path}{found[0]}", text)

    subprocess.run(["sh", ROOT / "tools" / "create-venv", sys.executable, tmp_path / "base"], check=True)
    environment = os.environ | {"PATH": f"{tmp_path / 'base' / 'bin'}:{os.defpath}", "TASKYARD_EMBEDDINGS": ""}
    admitted = re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text())
    for instruction, arguments in dockerfile.stages()[1][1:]:
        if instruction == "WORKDIR":
            (folder := Path(moved(arguments))).mkdir()
        elif instruction == "ENV":
            environment |= dockerfile.variables(moved(arguments))
        elif instruction == "COPY":
            *sources, target = arguments.split()
            assert set(sources) <= set(admitted), ".dockerignore keeps these from the build."
            for source in map(ROOT.joinpath, sources):
                (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / target)
        elif instruction != "ARG":  # Its value comes from this shell.
            assert instruction == "RUN"
            script = moved(re.sub(r"^--mount=\S+", "", arguments))
            subprocess.run(["sh", "-c", script], cwd=folder, env=environment, check=True)

    installed = Path(moved(dockerfile.IMAGE["COPY"].split()[1]))
    found = (path.stem.lower().replace("_", "-") for path in installed.glob("lib/*/site-packages/*.dist-info"))
    versions = dict(name.rsplit("-", 1) for name in found)
    pins = set(re.findall(r"(?m)^([\w-]+)==(\S+)", (ROOT / "requirements.txt").read_text()))
    assert {name for name, version in versions.items() if (name, version) not in pins} == {"taskyard"}
    assert "psycopg" in versions
    assert not versions.keys() & {"pytest", "mypy", "hatchling"}

    shutil.rmtree(folder)
    (tmp_path / "tmp").mkdir()
    image = {name: moved(value).replace("$PATH", os.defpath) for name, value in dockerfile.ENVIRONMENT.items()}
    unset = dict.fromkeys(("NATS_URL", "DEMO_MODE", "TASKYARD_CACHE", "XDG_CACHE_HOME"))
    with Mesh(tmp_path, image | unset, nats=False) as machine:
        command = [*dockerfile.ENTRYPOINT, "run", "--demo", "--json", "What is the stock price of AAPL?"]
        done = subprocess.run(command, env=machine.env, cwd=machine.data, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["status"], result["warnings"]) == ("completed", [])  # A router with no model would warn.
