"""Who may call the gateway, and who is an operator, on a mesh with no accounts and no policy."""

import asyncio
import json
import logging
import secrets

import pytest

from taskyard import TaskyardError
from taskyard.bus.local import recorded
from taskyard_cli.admin.identity.api_keys import add_key, revoke_key
from taskyard_cli.main import main
from tests.gateway import gateway_here
from tests.integration.test_gateway import edges, refusal
from tests.mesh import Mesh, eventually
from tests.probing import PROBE, ledger, new_id, open_gate, plan, step

TOKEN = secrets.token_hex(24)


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("login"), {"TASKYARD_EMBEDDINGS": "off", "PROBE_CONCURRENCY": "16"}) as running:
        running.serve("planner", "router", "scoper", "auditor", PROBE)
        yield running


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


async def test_the_mesh_s_token_logs_in_as_local_in_every_protocol(mesh):
    async with gateway_here(mesh, GATEWAY_TOKEN=TOKEN, ORKA="1", CALLER="anyone") as here:
        for path, body, headers in edges():
            for wrong in ({}, bearer(TOKEN[:-1])):
                assert refusal(await here.post(path, content=body, headers=headers | wrong)) == (401, "denied")
            assert (await here.post(path, content=body, headers=headers | bearer(TOKEN))).is_success, path
        me = await here.get("/me", headers=bearer(TOKEN))

    assert me.json() == {"caller": "local", "operator": True, "login": True}


async def test_an_open_mesh_s_gateway_can_be_closed(mesh):
    async with gateway_here(mesh, GATEWAY_OPEN="0") as here:
        assert refusal(await here.get("/me")) == (401, "denied")


async def test_a_gateway_closes_when_its_mesh_becomes_private_and_stays_closed(mesh):
    async with gateway_here(mesh) as here:
        assert (await here.get("/me")).status_code == 200
        with recorded(mesh.port, mesh.data, TOKEN):
            assert refusal(await here.get("/me")) == (401, "denied")
            assert (await here.get("/me", headers=bearer(TOKEN))).json()["caller"] == "local"
        assert refusal(await here.get("/me")) == (401, "denied")


async def test_with_keys_and_no_policy_only_local_is_an_operator(mesh, tmp_path):
    async with gateway_here(mesh, DATA=str(tmp_path), CALLER="bob") as here:
        assert (await here.get("/me")).json() == {"caller": "bob", "operator": True, "login": False}
        alice, bob, local = (bearer(add_key(tmp_path / "api-keys.json", name)[0]) for name in ("alice", "bob", "local"))
        job = (await here.post("/job?wait=50", json=plan(step("a", "launch")), headers=alice)).headers["location"]
        decision = {"step": "a", "approved": True}
        shared = {"name": "all", "shared": True, "steps": [step("a", "read")]}

        assert [(await here.get("/me", headers=who)).json()["operator"] for who in (alice, bob, local)] == [0, 0, 1]
        assert refusal(await here.post(f"{job}/approve", json=decision, headers=alice)) == (403, "denied")
        assert refusal(await here.post("/template", json=shared, headers=bob)) == (403, "denied")
        for path in ("/job?owner=*", "/console-api/audit"):
            assert refusal(await here.get(path, headers=bob)) == (403, "denied")
        for path in (job, f"{job}/stream"):
            assert refusal(await here.get(f"{path}?owner=alice", headers=bob)) == (404, "not_found")
        assert refusal(await here.post(f"{job}/approve?owner=alice", json=decision, headers=bob)) == (404, "not_found")
        assert (await here.get(job, headers=alice)).json()["status"] == "waiting"
        assert (await here.post(f"{job}/approve?owner=alice", json=decision, headers=local)).status_code == 200


async def test_many_wrong_keys_are_limited_and_logged_and_lock_nobody_out(mesh, tmp_path, caplog):
    good = bearer(add_key(tmp_path / "api-keys.json", "alice")[0])
    async with gateway_here(mesh, DATA=str(tmp_path)) as here:
        answers = []
        with caplog.at_level(logging.WARNING):
            while [each.status_code for each in answers].count(429) < 50:
                assert len(answers) < 2_500
                answers.append(await here.get("/me", headers=bearer(f"tyk_guess{len(answers)}")))
                assert (await here.get("/me", headers=good)).json()["caller"] == "alice"

        assert refusal(answers[0]) == (401, "denied")
        assert (refusal(answers[-1]), answers[-1].headers["retry-after"]) == ((429, "rate_limited"), "1")
        assert refusal(await here.get("/me")) == (401, "denied")
    assert 1 <= caplog.text.count("Too many wrong keys") < 10
    assert "127.0.0.1" in caplog.text
    assert "guess" not in caplog.text


async def test_api_keys_are_stored_hashed_and_take_effect_at_once(mesh, tmp_path, capsys):
    def command(*words):
        assert main(["api-key", *words, "--data", str(tmp_path), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    async def caller(**headers):
        response = await here.get("/me", headers=headers)
        return response.json().get("caller", response.status_code)

    async with gateway_here(mesh, DATA=str(tmp_path), CALLER="anyone") as here:
        assert await caller() == "anyone"
        issued, kept = command("add", "carol"), command("add", "dave")
        assert issued["key"] not in (tmp_path / "api-keys.json").read_text()
        assert [key["caller"] for key in command("list")["keys"]] == ["carol", "dave"]
        assert (await caller(), await caller(Authorization="Bearer wrong")) == (401, 401)
        assert await caller(Authorization=f"bearer {issued['key']}") == "carol"
        command("revoke", issued["id"])
        assert await caller(Authorization=f"Bearer {issued['key']}") == 401
        assert await caller(**{"X-API-Key": kept["key"]}) == "dave"
        (tmp_path / "api-keys.json").unlink()
        assert (await caller(), await caller(**{"X-API-Key": kept["key"]})) == (401, 401)


async def test_with_no_login_it_keeps_to_loopback_and_its_own_pages(mesh):
    with pytest.raises(TaskyardError, match="only on loopback"):
        await gateway_here(mesh, HTTP_ADDRESS="0.0.0.0:0").__aenter__()

    async with gateway_here(mesh, ALLOWED_HOSTS="Yard.test:443") as here:
        for headers, status in [
            ({"Origin": str(here.base_url)}, 200),
            ({"Host": "yard.test", "Origin": "https://yard.test"}, 200),
            ({"Host": "other.test"}, 403),
            ({"Origin": "http://other.test"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
        ]:
            assert (await here.get("/me", headers=headers)).status_code == status, headers


async def test_a_request_that_is_open_when_its_key_is_revoked_gets_nothing_more(mesh, tmp_path):
    key, entry = add_key(tmp_path / "api-keys.json", "alice")
    kept = bearer(add_key(tmp_path / "api-keys.json", "alice")[0])
    gate, task_id, before = new_id(), new_id(), len(ledger(mesh, what="began"))
    requests = [edge for edge in edges(gate) if edge[0] != "/v1/turns"]
    async with gateway_here(mesh, DATA=str(tmp_path)) as here:

        async def only_this_request_is_open():
            return "taskyard_http_open_requests 1.0" in (await here.get("/metrics", headers=kept)).text

        await here.post("/job", json=plan(step("a", "read", gate=gate), task_id=task_id), headers=kept)
        sent = [here.post(path, content=body, headers=more | bearer(key)) for path, body, more in requests]
        stream = await here.send(here.build_request("GET", f"/job/{task_id}/stream", headers=bearer(key)), stream=True)
        answering = asyncio.gather(*sent)
        await eventually(lambda: len(ledger(mesh, what="began")) == before + len(requests) + 1)
        revoke_key(tmp_path / "api-keys.json", entry.id)
        open_gate(mesh, gate)
        answers = await answering
        await stream.aread()

        assert refusal(answers[0]) == (403, "denied")
        assert [
            each.url.path for each in answers if "completed" in each.text.lower() or "RUN_FINISHED" in each.text
        ] == []
        assert "taskyard.observe" not in stream.text
        assert "taskyard.observe" in (await here.get(f"/job/{task_id}/stream", headers=kept)).text
        await eventually(only_this_request_is_open)
