"""Taskyard as a package, away from its checkout."""

import os
import re
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.collector import Collector
from tests.mesh import ROOT, Mesh, eventually_sync, ready_url
from tests.replay import Replay

CORE = ROOT / "libs" / "core"
PROGRAM = ROOT / "tests" / "agents" / "standalone.py"
USER = {"NATS_URL": None, "DEMO_MODE": None}


class Venv:
    """A virtual environment in `parent`."""

    def __init__(self, parent, create=True):
        self.folder = parent / ".venv"
        self.packages = self.folder / "lib" / f"python{sysconfig.get_python_version()}" / "site-packages"
        if create:
            subprocess.run(["sh", ROOT / "tools" / "create-venv", sys.executable, self.folder], check=True)

    def pip(self, *arguments):
        subprocess.run([self.folder / "bin" / "pip", "--quiet", *arguments], cwd=self.folder, check=True)

    def versions(self):
        return dict(path.stem.lower().rsplit("-", 1) for path in self.packages.glob("*.dist-info"))

    def run(self, machine, program, *arguments):
        """What one of its programs prints. It must succeed."""
        command = [self.folder / "bin" / program, *arguments]
        done = subprocess.run(command, env=machine.env, cwd=machine.folder, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_every_package(wheel):
    packages = [marker.parent for top in ("libs", "services") for marker in ROOT.glob(f"{top}/*/*/__init__.py")]
    files = {
        path.relative_to(package.parent).as_posix()
        for package in packages
        for path in package.rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert any(not name.endswith(".py") for name in files)
    with zipfile.ZipFile(wheel) as archive:
        assert files - set(archive.namelist()) == set()


@pytest.mark.install
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_answers(wheel, tmp_path, source):
    """With the newest versions that pyproject.toml allows, as a user gets them. The git URL gives the last commit."""
    venv = Venv(tmp_path)
    venv.pip("install", wheel if source == "wheel" else f"git+{ROOT.resolve().as_uri()}")
    with Mesh(tmp_path, USER, nats=False) as machine:
        answer = venv.run(machine, "taskyard", "run", "--demo", "What is the stock price of AAPL?")
    assert "AAPL" in answer


@pytest.fixture(scope="module")
def light(tmp_path_factory):
    venv = Venv(tmp_path_factory.mktemp("light"))
    venv.pip("install", CORE)
    return venv


@pytest.mark.install
@pytest.mark.timeout(900)
def test_the_light_install_is_small_and_has_all_that_the_core_imports(light, tmp_path):
    assert sum(path.lstat().st_blocks for path in light.folder.rglob("*")) * 512 < 120e6  # With pip itself.
    assert not light.versions().keys() & {"grpcio", "numpy", "onnxruntime", "pandas", "sqlalchemy"}
    imports = """
import pkgutil, taskyard
for module in pkgutil.walk_packages(taskyard.__path__, "taskyard."):
    if not module.name.startswith("taskyard.integrations."):  # Each has an extra.
        __import__(module.name)
"""
    with Mesh(tmp_path, nats=False) as machine:
        light.run(machine, "python", "-c", imports)


@pytest.mark.install
@pytest.mark.timeout(900)
def test_the_light_install_serves_and_asks_a_private_mesh_and_sends_its_spans(light, tmp_path):
    with (
        Mesh(tmp_path, USER | {"TASKYARD_EMBEDDINGS": "off"}, nats=False) as machine,
        Collector() as collector,
        Replay() as web,
    ):
        web.on("/motto", "Travel light")
        tracing = collector.env["http/protobuf"]
        up = machine.start_command("up", "--port", str(machine.port), env=tracing)
        # The address has no token in it, so the program must find that.
        machine.env |= tracing | {"NATS_URL": ready_url(up), "TASKYARD_MOTTOES_URL": web.url}

        assert light.run(machine, "python", PROGRAM, "ask").splitlines() == ["Travel light"] * 2
        eventually_sync(lambda: any(span.service == "standalone" for span in collector.spans))

        with subprocess.Popen(
            [light.folder / "bin" / "python", PROGRAM, "run"], env=machine.env, cwd=tmp_path
        ) as agent:
            try:
                done = machine.command("run", '[{"id": "it", "capability": "motto"}]')
            finally:
                agent.terminate()
        assert "Travel light" in done.stdout
        assert agent.returncode == 0

        machine.env |= collector.env["grpc"]
        with pytest.raises(AssertionError, match=re.escape("pip install 'taskyard[grpc]'")):
            light.run(machine, "python", PROGRAM, "ask")


@pytest.mark.install
@pytest.mark.timeout(900)
def test_the_light_install_and_the_whole_one_replace_each_other(wheel, tmp_path):
    venv = Venv(tmp_path)
    for source, is_whole in ((CORE, False), (wheel, True), (CORE, False), (ROOT, True)):
        venv.pip("install", "--no-deps", source)
        assert venv.versions()["taskyard"].endswith("+core") != is_whole
        assert (venv.packages / "taskyard" / "__init__.py").exists()
        assert (venv.packages / "taskyard_planner").exists() == (venv.folder / "bin" / "taskyard").exists() == is_whole
    venv.pip("uninstall", "--yes", "taskyard")
    assert not list(venv.packages.glob("taskyard*"))


@pytest.mark.install
@pytest.mark.timeout(900)
def test_make_demo_installs_no_development_tool_and_make_install_adds_them(tmp_path):
    """In a clone of the last commit."""
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    venv = Venv(tmp_path / "clone", create=False)
    with Mesh(tmp_path, USER, nats=False) as machine:

        def make(target):
            command = ["make", target, f"PYTHON={sys.executable}"]
            return subprocess.check_output(command, cwd=tmp_path / "clone", env=os.environ | machine.env, text=True)

        assert "NVDA" in make("demo")
        assert not venv.versions().keys() & {"mypy", "playwright", "psycopg", "pydantic_ai_slim", "pytest"}
        venv.run(machine, "taskyard", "features", "console")
        make("install")
        assert venv.versions().keys() >= {"mypy", "playwright", "psycopg", "pydantic_ai_slim", "pytest"}
        assert list(venv.packages.glob("pandas/__pycache__/*.pyc")), "The demo's packages are compiled too."
        assert "Installing" not in make("downloads")
