"""`taskyard features`, and the table behind it."""

import json
import os
import re
import subprocess
import sys
import tomllib

import pytest

from taskyard_cli import plugins
from taskyard_cli.admin import features
from taskyard_cli.admin.features import EXTRAS, FEATURES
from taskyard_cli.main import main
from tests.mesh import ROOT


@pytest.fixture(autouse=True)
def clean(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {})


def test_the_command_prints_every_feature_with_what_it_needs(capsys, monkeypatch):
    def status(feature):
        needs = [f"pip install 'taskyard[{feature.extra}]'"] * bool(feature.extra)
        needs += [f"set {feature.setting}"] * bool(feature.setting)
        return "unsupported" if not feature.supported else f"needs: {', '.join(needs)}" if needs else "supported"

    monkeypatch.setattr(features, "find_spec", lambda _: None)
    assert main(["features"]) == 0
    rows = [tuple(re.split(r"  +", line)) for line in capsys.readouterr().out.splitlines()[1:]]

    assert rows == [(name, status(feature), feature.about) for name, feature in FEATURES.items()]


def test_the_table_names_real_extras_and_every_optional_agent():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]

    assert {feature.extra for feature in FEATURES.values()} - {None} == EXTRAS.keys() <= extras.keys()
    assert all(map(features.is_installed, EXTRAS))
    assert {feature.service for feature in FEATURES.values()} - {None} == {*plugins.OPTIONAL, "gateway"}


@pytest.mark.parametrize(
    ("names", "code", "said"),
    [
        ([], 0, ""),
        (["Templates", "secure_mesh"], 0, ""),
        (["loops", "caller-tools", "foundry-brokered"], 0, ""),
        (["orka-brokered"], 2, "set TASKYARD_ORKA"),
        (["tasks", "model"], 2, "model is off. To use it: set TASKYARD_MODEL."),
        (["a2a-push-notifications"], 2, "is not supported"),
        (["tempaltes"], 1, "Did you mean 'templates'?"),
    ],
)
def test_asking_for_what_cannot_be_used_fails(capsys, names, code, said):
    assert main(["features", *names]) == code
    error = capsys.readouterr().err
    assert said in error if said else not error


def test_a_missing_extra_is_named(capsys, monkeypatch):
    os.environ["TASKYARD_MODEL"] = "openai:any"
    assert main(["features", "model"]) == 0
    capsys.readouterr()
    monkeypatch.setattr(features, "find_spec", lambda _: None)
    monkeypatch.setattr("taskyard.telemetry.logs.configure_logs", lambda *_: None)
    os.environ["TASKYARD_LOG_FORMAT"] = "text"

    assert main(["features", "model", "--json"]) == 2
    assert json.loads(capsys.readouterr().out)["features"][0]["needs"] == ["pip install 'taskyard[model]'"]
    for service, extra in (("model-agent", "model"), ("bridge-agent", "bridge")):
        assert main(["serve", service]) == 2
        assert f"pip install 'taskyard[{extra}]'" in capsys.readouterr().err


def test_it_imports_no_heavy_library():
    code = "import sys; from taskyard_cli.main import main; main(['features']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1].split()

    assert {"numpy", "onnxruntime", "sqlalchemy", *sum(EXTRAS.values(), ())}.isdisjoint(loaded)
