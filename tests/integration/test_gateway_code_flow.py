"""The console's sign-in at an issuer that, unlike oidc-provider-mock, checks PKCE and gives JWTs as access tokens."""

import base64
import hashlib
import threading
from urllib.parse import parse_qsl, urlsplit

import pytest

from taskyard import TaskyardError
from taskyard_gateway.auth.login import Login
from taskyard_gateway.settings import GatewaySettings
from tests.gateway import gateway_here
from tests.integration.test_gateway_oidc import Handler, Provider


class TokenEndpoint(Handler):
    def do_POST(self):  # noqa: N802
        own, form = self.server, dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        digest = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
        given = form | {"code_challenge": base64.urlsafe_b64encode(digest).decode().rstrip("=")}
        is_proven = all(given.get(name) == own.asked[name] for name in ("client_id", "redirect_uri", "code_challenge"))
        if not is_proven and form.get("refresh_token") != "again":
            self.send_response(400)
            self.end_headers()
            return self.wfile.write(b'{"error": "invalid_grant"}')
        tokens = {"access_token": own.token(), "expires_in": 600}
        if is_proven:
            id_token = own.token(aud="console", nonce=own.asked["nonce"])
            tokens |= {"id_token": id_token, "refresh_token": "again"}
        return self.answer(tokens | own.changes, own.up)


@pytest.fixture
def provider():
    with Provider() as running:
        running.RequestHandlerClass, running.changes = TokenEndpoint, {}
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


async def test_a_public_client_gets_an_access_token_only_with_its_verifier_and_a_sound_id_token(mesh, provider):
    oidc = {"ISSUER": provider.url, "AUDIENCE": "yard", "CONSOLE_CLIENT_ID": "console", "SCOPES": "yard:use"}
    async with gateway_here(mesh, **{f"OIDC_{name}": value for name, value in oidc.items()}) as http:
        begun = (await http.get("/console/sign-in/begin")).json()
        provider.asked = dict(parse_qsl(urlsplit(begun["url"]).query))
        code = {"type": "code", "code": "c", "verifier": begun["verifier"], "nonce": begun["nonce"]}

        async def send(grant, **options):
            return await http.post("/console/sign-in/token", json={"grant": grant}, **options)

        assert (provider.asked["scope"], begun["verifier"] in begun["url"]) == ("openid yard:use", False)
        session = (await send(code)).json()
        renewed = (await send({"type": "renewal", "refresh_token": session["refresh_token"]})).json()
        for each in (session, renewed):
            me = await http.get("/console-api/me", headers={"Authorization": f"Bearer {each['token']}"})
            assert (me.json()["caller"], each["seconds"], each["refresh_token"]) == ("alice", 600, "again")

        assert "invalid_grant" in (await send(code | {"verifier": "another"})).json()["detail"]
        assert (await send(code, headers={"Origin": "https://elsewhere.test"})).status_code == 403
        assert (await send({"type": "code"})).status_code == 400
        sound = {"aud": "console", "nonce": begun["nonce"]}
        for changes, problem in (
            ({"id_token": None}, "has no id_token"),
            ({"id_token": "opaque"}, "not a JWT"),
            ({"id_token": provider.token(**sound | {"aud": "yard"})}, "another client"),
            ({"id_token": provider.token(**sound | {"nonce": None})}, "nonce differs"),
            ({"id_token": provider.token(**sound, exp=1)}, "expired"),
            ({"id_token": provider.token(**sound, iss="https://other.test")}, "issuer"),
            ({"access_token": provider.token(aud="other")}, "add the console's client id to TASKYARD_OIDC_AUDIENCE"),
        ):
            provider.changes = changes
            refusal = await send(code)
            assert (refusal.status_code, problem in refusal.json()["detail"]) == (403, True), refusal.text
        provider.up = False
        assert (await send(code)).status_code == 503


@pytest.mark.parametrize("given", ["oidc_console_client_id", "oidc_console_client_secret"])
def test_half_a_set_up_stops_the_start(given, tmp_path):
    with pytest.raises(TaskyardError, match="needs both TASKYARD_OIDC_ISSUER and TASKYARD_OIDC_CONSOLE_CLIENT_ID"):
        Login(GatewaySettings(data=tmp_path, **{given: "console"}))
