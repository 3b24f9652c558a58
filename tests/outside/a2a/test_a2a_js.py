"""The A2A project's JavaScript client, on both versions of the protocol."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.mesh import ROOT
from tests.probing import PROBE

pytestmark = pytest.mark.outside


@pytest.fixture(scope="module")
def probe(mesh):
    mesh.admit("agent", "probe")
    mesh.serve(PROBE)


@pytest.mark.parametrize(("version", "method"), [("1.0", "SubscribeToTask"), ("0.3", "tasks/resubscribe")])
def test_it_sends_streams_gets_cancels_and_resubscribes(gateway, probe, version, method):
    # From standard input, so that Node finds the SDK in the working folder.
    ran = subprocess.run(
        ["node", "--input-type=module", "-", gateway.url, gateway.key("local"), version],
        input=Path(__file__).with_name("drive.mjs").read_text(),
        cwd=ROOT / ".outside" / "a2a",
        capture_output=True,
        text=True,
        timeout=90,
    )

    assert ran.returncode == 0, ran.stderr
    saw = json.loads(ran.stdout)
    assert method in saw["methods"]
    assert "calculator" in saw["skills"]
    assert (saw["stream"][0], saw["stream"][-1], "artifactUpdate" in saw["stream"]) == ("task", "statusUpdate", True)
    assert "42" in saw["answer"]
    assert saw["question"] == saw["approval"] == ["INPUT_REQUIRED", "COMPLETED"]
    assert saw["cancel"] in [[first, "CANCELED", "CANCELED"] for first in ("SUBMITTED", "WORKING")]
    assert "TaskNotFound" in saw["missing"]
    assert saw["listed"] == (version == "1.0" and [[True, "COMPLETED", "answer"]])
