"""The gateway against schemathesis and oidc-provider-mock."""

import contextlib
import subprocess
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from tests.gateway import RunningGateway, gateway_here
from tests.mesh import ROOT, Mesh, eventually
from tests.ports import free_port

pytestmark = pytest.mark.outside
BIN = ROOT / ".outside" / "rest" / "bin"
TASK = {"task_id": "known", "steps": [{"id": "a", "capability": "echo", "input": {"value": 1}}]}


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("rest"), {"TASKYARD_EMBEDDINGS": "off"}, secure=True) as running:
        running.serve("planner", "router", "scoper", "auditor", "utility-agent")
        yield running


@pytest.mark.timeout(300)
def test_the_gateway_keeps_to_its_openapi_document(mesh, tmp_path):
    # Schemathesis sends each request with wrong keys too, as fast as the machine allows, and expects 401 every time.
    with RunningGateway(mesh, env={"TASKYARD_HTTP_WRONG_KEY_RATE": "10000", "TASKYARD_HTTP_RATE": "10000"}) as gateway:
        command = [BIN / "schemathesis", "run", f"{gateway.url}/openapi.json", "--include-tag=REST", "--seed=1"]
        key = gateway.key("local")
        command += [f"--header=X-API-Key: {key}", f"--header=Authorization: Bearer {key}"]
        command += ["--max-examples=20", "--workers=4", "--no-color"]
        # A task can fit the schema and still be wrong, as with a cycle. And its reader is lenient on purpose.
        command += ["--exclude-checks=positive_data_acceptance,negative_data_rejection", "--request-timeout=60"]
        command += ["--phases=fuzzing", "--suppress-health-check=all", "--generation-database=none"]
        httpx.post(f"{gateway.url}/job?wait=60", json=TASK, headers=gateway.headers("local"), timeout=90)
        httpx.post(
            f"{gateway.url}/template",
            json={"name": "known", "steps": TASK["steps"]},
            headers=gateway.headers("local"),
            timeout=90,
        )
        # A task that is not there takes a second to miss, and tests little. The integration tests cover that.
        (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.id" = "known"\n')
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

        assert ran.returncode == 0, ran.stdout + ran.stderr
        assert "Traceback" not in gateway.process.log()


@contextlib.asynccontextmanager
async def provider(port):
    """Gives a way to log in. Each start has a new key."""

    async def answers():
        with contextlib.suppress(httpx.TransportError):
            return await http.get("/jwks")

    async def log_in(user, client="yard"):
        about = {"client_id": client, "redirect_uri": "http://127.0.0.1/back"}
        asked = about | {"response_type": "code", "scope": "openid email"}
        sent = await http.post("/oauth2/authorize", params=asked, data={"sub": user})
        (code,) = parse_qs(urlsplit(sent.headers["location"]).query)["code"]
        grant = about | {"grant_type": "authorization_code", "code": code, "client_secret": "any"}
        return {"Authorization": f"Bearer {(await http.post('/oauth2/token', data=grant)).json()['id_token']}"}

    with subprocess.Popen([BIN / "oidc-provider-mock", "--port", str(port)]) as process:  # noqa: ASYNC220
        try:
            async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=60) as http:
                await eventually(answers, 60)
                yield log_in
        finally:
            process.kill()


async def test_a_provider_s_tokens_name_callers_through_a_change_of_key(mesh):
    port = free_port()
    async with gateway_here(mesh, OIDC_ISSUER=f"http://127.0.0.1:{port}", OIDC_AUDIENCE="yard") as http:
        async with provider(port) as log_in:
            alice, unused = await log_in("alice.a@example.org"), await log_in("carol")
            ran = await http.post("/job?wait=50", content="What is 6 * 7?", headers=alice)

            assert "42" in ran.json()["answer"]
            assert (await http.get("/me", headers=alice)).json()["caller"] == "alice%2Ea@example%2Eorg"
            assert (await http.get(ran.headers["location"], headers=await log_in("bob"))).status_code == 404
            assert (await http.get("/me", headers=await log_in("bob", "another"))).status_code == 401
        async with provider(port) as log_in:
            again = await log_in("alice.a@example.org")

            assert (await http.get(ran.headers["location"], headers=again)).status_code == 200
            assert (await http.get("/me", headers=unused)).status_code == 401
