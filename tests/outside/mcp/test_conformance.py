"""MCP's conformance suite, which also fails if an expected failure passes."""

import subprocess

import pytest

from tests.gateway import RunningGateway
from tests.mesh import ROOT, SERVICES

pytestmark = [pytest.mark.outside, pytest.mark.timeout(300)]

INSTALLED = ROOT / ".outside" / "mcp"


def test_the_gateway_conforms(bare_mesh, tmp_path):
    # The suite cannot log in, so the mesh must be open.
    bare_mesh.serve(*SERVICES)
    with RunningGateway(bare_mesh, callers=()) as gateway:
        suite = [INSTALLED / "node/bin/node", INSTALLED / "node_modules/.bin/conformance", "server"]
        options = [
            "--url",
            f"{gateway.url}/mcp",
            "--expected-failures",
            ROOT / "tests/outside/mcp/expected-failures.yaml",
        ]
        done = subprocess.run([*suite, *options], cwd=tmp_path, capture_output=True, text=True, timeout=240)

    assert done.returncode == 0, done.stdout + done.stderr
    for scenario in ("server-initialize", "ping", "tools-list", "dns-rebinding-protection"):
        assert f"✓ {scenario}:" in done.stdout
