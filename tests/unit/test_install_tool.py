"""tools/install.py has uv look for packages where the user told pip, or uv, to look."""

import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.mesh import ROOT

WHEEL = "sample_of_a_test-1.0-py3-none-any.whl"


@pytest.fixture
def index(tmp_path):
    """A package index in a folder, with one empty package."""
    folder = tmp_path / "index" / "sample-of-a-test"
    folder.mkdir(parents=True)
    (folder / "index.html").write_text(f'<a href="{WHEEL}">{WHEEL}</a>')
    with zipfile.ZipFile(folder / WHEEL, "w") as wheel:
        about = "sample_of_a_test-1.0.dist-info"
        wheel.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\nName: sample-of-a-test\nVersion: 1.0\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")
    return folder.parent


@pytest.mark.parametrize(
    ("pip", "uv", "variables"),
    [
        ("[global]\nindex-url = {index}", "", {}),
        ("[global]\nindex-url = {empty}\n[install]\nextra-index-url =\n  {empty}\n  {index}", "", {}),
        ("[global]\nindex-url = {empty}", "", {"PIP_INDEX_URL": "{index}"}),
        ("[global]\nno-index = true\nfind-links = /no/such/folder {index}/sample-of-a-test", "", {}),
        ("[global]\nindex-url = {empty}", '[[index]]\nurl = "{index}"\ndefault = true', {}),
        ("[global]\nindex-url = {empty}", "", {"UV_INDEX_URL": "{index}"}),
    ],
    ids=["pip's index", "pip's extra index", "pip's variable", "pip's folder", "uv's file wins", "uv's variable wins"],
)
def test_packages_come_from_the_users_own_index(tmp_path, index, pip, uv, variables):
    (tmp_path / "empty").mkdir()
    places = {"index": index.as_uri(), "empty": (tmp_path / "empty").as_uri()}
    (tmp_path / "pip.conf").write_text(pip.format(**places))
    (tmp_path / "uv.toml").write_text(uv.format(**places))
    environment = {name: value.format(**places) for name, value in variables.items()} | {
        "PATH": os.defpath,
        "HOME": str(tmp_path),
        "PIP_CONFIG_FILE": str(tmp_path / "pip.conf"),
        "UV_CONFIG_FILE": str(tmp_path / "uv.toml"),
        "UV_OFFLINE": "1",
    }
    assert Path(sysconfig.get_path("scripts"), "uv").exists(), "Without uv in .venv, the tool would download it."

    command = [sys.executable, ROOT / "tools" / "install.py", "--target", tmp_path / "target", "sample-of-a-test"]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert (tmp_path / "target" / "sample_of_a_test-1.0.dist-info").is_dir()
