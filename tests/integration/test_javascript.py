"""NATS's own JavaScript client needs nothing of Taskyard's."""

import json
import shutil
import subprocess

import pytest

from tests.mesh import ROOT, Mesh, exported_url

EXAMPLE = ROOT / "examples" / "javascript"


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed.")
@pytest.mark.skipif(not (EXAMPLE / "node_modules").is_dir(), reason="Run `npm install` in examples/javascript.")
def test_the_javascript_client_gets_a_result_from_up(tmp_path):
    with Mesh(tmp_path, {"DEMO_MODE": None}, nats=False) as machine:
        unneeded = [f"--scale={name}=0" for name in ("auditor", "finance-agent", "websearch-agent")]
        url = exported_url(machine.start_command("up", "--port", "0", *unneeded))
        command = ["node", EXAMPLE / "ask.mjs", "What is 6 * 7?"]
        result = json.loads(subprocess.check_output(command, env=machine.env | {"NATS_URL": url}, timeout=60))
    assert result["status"] == "completed"
    assert [step["output"]["result"] for step in result["results"].values()] == [42]
