"""OIDC tokens, against an issuer on loopback whose keys and answers a test can change."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import httpx2
import jwt
import mcp
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import strategies as st
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

from taskyard import TaskyardError
from taskyard.contract import subjects
from taskyard_gateway.auth import oidc
from taskyard_gateway.auth.oidc import Issuer, UnauthenticatedError, caller_named
from taskyard_gateway.settings import GatewaySettings
from tests.gateway import gateway_here
from tests.ports import free_port


class Provider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.opaque, self.up, self.fetches = {}, True, 0
        self.rotate()

    def rotate(self):
        self.key, self.kid = ec.generate_private_key(ec.SECP256R1()), str(time.monotonic_ns())

    def claims(self, **changes):
        claims = {"iss": self.url, "aud": "yard", "sub": "alice", "exp": time.time() + 600} | changes
        return {name: value for name, value in claims.items() if value is not None}

    def token(self, **changes):
        return jwt.encode(self.claims(**changes), self.key, "ES256", {"kid": self.kid})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        own = self.server
        own.fetches += self.path == "/keys"
        key = jwt.algorithms.ECAlgorithm.to_jwk(own.key.public_key(), as_dict=True) | {"kid": own.kid}
        about = {"issuer": own.url, "jwks_uri": f"{own.url}/keys", "introspection_endpoint": f"{own.url}/ask"}
        about |= {f"{name}_endpoint": f"{own.url}/{name}" for name in ("authorization", "token", "registration")}
        about |= {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
        self.answer({"keys": [key]} if self.path == "/keys" else about, own.up)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/registration":
            return self.answer(json.loads(body) | {"client_id": "host"}, True)
        if self.path == "/token":  # The resource that was asked for is the audience (RFC 8707).
            return self.answer({"access_token": self.server.token(aud=parse_qs(body)["resource"])}, True)
        (token,) = parse_qs(body)["token"]
        known = self.headers["Authorization"] == f"Basic {base64.b64encode(b'id:secret').decode()}"
        return self.answer(self.server.opaque.get(token, {"active": False}), known)

    def answer(self, body, ok):
        self.send_response(200 if ok else 500)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setattr(oidc, "_REFETCH_SECONDS", 0)
    with Provider() as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
async def issuer(provider, request):
    login = {"oidc_client_id": "id", "oidc_client_secret": "secret", "oidc_claim": getattr(request, "param", "sub")}
    made = Issuer(GatewaySettings(oidc_issuer=f"{provider.url}/", oidc_audience="yard", **login))
    yield made
    await made.close()


async def test_a_token_must_be_right_in_every_claim(provider, issuer):
    wrong = [{"iss": "https://other.test"}, {"aud": "other"}, {"aud": None}, {"exp": 1}, {"sub": "local"}]
    wrong += [{"sub": None}, {"sub": "a" * 129}]
    tokens = [provider.token(**changes) for changes in (*wrong, {"exp": None}, {"nbf": time.time() + 600})]
    tokens += [jwt.encode(provider.claims(), None, "none"), jwt.encode(provider.claims(), "k" * 32, "HS256")]
    provider.opaque = {f"t{n}": provider.claims(active=True, **changes) for n, changes in enumerate(wrong)}
    tokens += [*provider.opaque, "unknown"]
    provider.opaque["good"] = provider.claims(active=True, sub="bob", aud=["other", "yard"])

    assert (await issuer.caller(provider.token(), ""), await issuer.caller("good", "")) == ("alice", "bob")
    for token in tokens:
        with pytest.raises(UnauthenticatedError):
            await issuer.caller(token, "")
    assert provider.fetches == 1


async def test_a_new_key_is_taken_up_and_the_old_one_dropped(provider, issuer):
    old = provider.token(sub="old")
    await issuer.caller(provider.token(), "")
    provider.rotate()

    assert await issuer.caller(provider.token(), "") == "alice"
    with pytest.raises(UnauthenticatedError, match="not signed by any key"):
        await issuer.caller(old, "")


async def test_known_keys_outlast_the_issuer_s_outage(provider, issuer, monkeypatch):
    await issuer.caller(provider.token(), "")
    provider.up = False
    monkeypatch.setattr(oidc, "_KEYS_SECONDS", 1e-9)

    assert await issuer.caller(provider.token(sub="bob"), "") == "bob"
    provider.rotate()
    with pytest.raises(TaskyardError, match="status 500") as caught:
        await issuer.caller(provider.token(), "")
    assert caught.value.code == "unavailable"


@pytest.mark.parametrize("issuer", ["email"], indirect=True)
async def test_an_email_names_a_caller_once_it_is_verified(provider, issuer):
    for name in ("email_verified", "xms_edov"):
        for yes in (True, "true", "True", "1", 1):
            assert await issuer.caller(provider.token(email="a.b@c.org", **{name: yes}), "") == "a%2Eb@c%2Eorg"
    noes = [{name: no} for name in ("email_verified", "xms_edov") for no in (None, False, "false", "0", 0, "", [True])]
    for claims in [*noes, {"email_verified": False, "xms_edov": True}]:
        with pytest.raises(UnauthenticatedError, match="verified"):
            await issuer.caller(provider.token(email="a.b@c.org", **claims), "")


class Tokens:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


async def test_an_mcp_host_finds_the_login_by_itself(mesh, provider):
    async def open_browser(address):
        asked.update(parse_qs(urlsplit(address).query))

    async def come_back():
        return AuthorizationCodeResult(code="code", state=asked["state"][0])

    asked, port = {}, free_port()
    url = f"http://localhost:{port}/mcp"
    own = {"OIDC_ISSUER": f"{provider.url}/", "OIDC_AUDIENCE": f"yard, {url}", "OIDC_SCOPES": "api://yard/use email"}
    host = OAuthClientMetadata(redirect_uris=["http://127.0.0.1/back"], token_endpoint_auth_method="none")
    async with (
        gateway_here(mesh, HTTP_ADDRESS=f"127.0.0.1:{port}", **own),
        httpx2.AsyncClient(auth=OAuthClientProvider(url, host, Tokens(), open_browser, come_back), timeout=60) as http,
        mcp.Client(streamable_http_client(url, http_client=http)) as client,
    ):
        result = await client.call_tool("ask", {"text": "What is 6 * 7?"})

    assert (asked["resource"], asked["scope"]) == ([url], ["api://yard/use email"])
    assert "42" in result.content[0].text


async def test_the_login_s_metadata_follows_the_public_url_and_needs_an_issuer(mesh, provider):
    public, known = "https://tasks.example/yard", "/.well-known/oauth-protected-resource"
    async with gateway_here(mesh, OIDC_ISSUER=provider.url, OIDC_AUDIENCE="yard", PUBLIC_URL=public) as here:
        found = [(await here.get(known + path)).json() for path in ("", "/yard", "/mcp", "/yard/mcp")]
        refused = await here.post("/mcp", headers={"Authorization": f"Bearer {provider.token(aud='other')}"})
    async with gateway_here(mesh) as here:
        assert (await here.get(known)).status_code == 404

    assert [each["resource"].removeprefix(public) for each in found] == ["", "", "/mcp", "/mcp"]
    assert found[0]["authorization_servers"] == [provider.url]
    assert refused.headers["www-authenticate"].endswith(f'"invalid_token", resource_metadata="{public}{known}/mcp"')
    assert "'other' is not in TASKYARD_OIDC_AUDIENCE" in refused.json()["detail"]


@given(st.text(min_size=1, max_size=10) | st.text("%.2E5*> ", min_size=1, max_size=10))
def test_no_two_values_name_one_caller(value):
    assert subjects.is_caller(caller_named(value))
    assert unquote(caller_named(value)) == value
