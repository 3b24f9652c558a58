"""A slip of the operator's or the caller's takes away no protection in silence."""

import json

import pytest

from tests.mesh import Mesh, ready_url
from tests.probing import step

POLICY = "version: 1\noperators: [local]\ncallers: {local: {scopes: ['*']}}\ntools: {calculater: {risk: high}}\n"
ALONE = {"NATS_URL": None, "TASKYARD_EMBEDDINGS": "off"}


def test_a_restart_drops_no_guard_unasked_and_doctor_names_an_entry_that_guards_nothing(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text(POLICY)
    with Mesh(tmp_path, ALONE, nats=False) as mesh:
        up = mesh.start_command("up", "--port", "0", "--secure", "--policy", policy)
        shell = {"NATS_URL": ready_url(up), "NATS_CREDS": str(mesh.data / "credentials")}
        checks = json.loads(mesh.command("doctor", "--json", env=shell).stdout)["checks"]
        up.terminate()

        forgot_policy = mesh.command("up", "--port", "0", "--secure")
        forgot_secure = mesh.command("up", "--port", "0", "--policy", policy)
        meant = mesh.start_command("up", "--port", "0", "--no-policy", "--open")
        ready_url(meant)
        meant.terminate()

    in_force, slip = (check for check in checks if check["name"] == "mesh policy")
    assert (in_force["message"], slip["level"]) == (str(policy), "warning")
    assert "Did you mean 'calculator'?" in slip["message"]
    assert (forgot_policy.returncode, "--no-policy" in forgot_policy.stderr) == (2, True)
    assert (forgot_secure.returncode, "--open" in forgot_secure.stderr) == (2, True)


@pytest.mark.parametrize("write", [json.dumps, str, lambda steps: json.dumps(steps, indent=2)])
async def test_a_bare_list_of_steps_is_not_read_as_words(client, write):
    result = await client.ask(write([step("a", "login", user="me", password="hunter2")]))

    assert (result.status, '{"steps"' in result.error.message) == ("rejected", True)
