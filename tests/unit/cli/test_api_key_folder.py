"""Which folder `taskyard api-key` uses when it is given no --data."""

import contextlib

import pytest

from taskyard.bus.local import recorded
from taskyard_cli.main import main

OTHER_PORT = {"NATS_URL": "nats://127.0.0.1:5000"}


@pytest.mark.parametrize(
    ("running", "variables", "has_usual_folder", "expected"),
    [
        ({4222: "mesh"}, {}, True, "mesh"),
        ({4222: "other", 5000: "mesh"}, OTHER_PORT, False, "mesh"),
        ({4222: ".taskyard", 5000: "mesh"}, OTHER_PORT, True, "mesh"),
        ({5000: ".taskyard"}, {}, True, ".taskyard"),
        ({}, {}, True, ".taskyard"),
        ({}, {"TASKYARD_DATA": "new"}, False, "new"),
        ({}, {}, False, None),
        ({5000: "mesh"}, {}, True, None),
        ({4222: "mesh", 5000: ".taskyard"}, {}, True, None),
        ({4222: "mesh"}, {"TASKYARD_DATA": "other"}, False, None),
    ],
)
def test_a_key_goes_to_the_mesh_s_folder_or_nowhere(
    tmp_path, monkeypatch, capsys, running, variables, has_usual_folder, expected
):
    monkeypatch.chdir(tmp_path)
    for name in ("NATS_URL", "TASKYARD_DATA", "TASKYARD_API_KEYS"):
        monkeypatch.delenv(name, raising=False)
    for name, value in (variables | {"HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    if has_usual_folder:
        (tmp_path / ".taskyard").mkdir()

    with contextlib.ExitStack() as meshes:
        for port, folder in running.items():
            meshes.enter_context(recorded(port, tmp_path / folder, None))
        code = main(["api-key", "add", "alice"])

    assert [file.parent.name for file in tmp_path.rglob("api-keys.json")] == ([expected] if expected else [])
    assert (code != 0, "--data" in capsys.readouterr().err) == (not expected, not expected)
