"""Taskyard as a package, away from its checkout."""

import subprocess
import sys
import zipfile

import pytest

from tests.mesh import ROOT, Mesh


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
    programs = tmp_path / "venv" / "bin"
    subprocess.run(["sh", ROOT / "tools" / "create-venv", sys.executable, programs.parent], check=True)
    requirement = wheel if source == "wheel" else f"git+{ROOT.resolve().as_uri()}"
    subprocess.run([programs / "python", "-m", "pip", "install", "--quiet", requirement], cwd=tmp_path, check=True)
    with Mesh(tmp_path, {"NATS_URL": None, "DEMO_MODE": None}, nats=False) as machine:
        command = [programs / "taskyard", "run", "--demo", "What is the stock price of AAPL?"]
        done = subprocess.run(command, env=machine.env, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert "AAPL" in done.stdout
