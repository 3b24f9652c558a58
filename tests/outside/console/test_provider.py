"""Signing in to the console at oidc-provider-mock, through a proxy that has a path prefix and two gateways."""

import contextlib
import itertools
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
from playwright.sync_api import expect

from tests.gateway import RunningGateway
from tests.mesh import ROOT, eventually_sync
from tests.outside.console.accessibility import assert_accessible
from tests.outside.console.helpers import button
from tests.ports import free_port

pytestmark = pytest.mark.outside

PREFIX = "/yard"
TOKEN_SECONDS = 3600


class Proxy(BaseHTTPRequestHandler):
    """Takes the prefix off. A sign-in begins on the first gateway and ends on the second, and the rest alternate."""

    def forward(self):
        path, (first, second) = self.path.removeprefix(PREFIX), self.server.gateways
        url = first if "/begin" in path else second if "/token" in path else next(self.server.turns)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with contextlib.suppress(ConnectionError, httpx.TransportError):
            reply = self.server.http.request(self.command, url + path, headers=self.headers.items(), content=body)
            self.send_response_only(reply.status_code if self.path.startswith(f"{PREFIX}/") else 404)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.content)

    do_GET = do_POST = forward  # noqa: N815


class Listener(ThreadingHTTPServer):
    request_queue_size = 64  # A browser asks for many files at once.


@pytest.fixture(scope="module")
def site(gateway):
    port = free_port()
    provider = f"http://127.0.0.1:{port}"
    program = str(ROOT / ".outside/rest/bin/oidc-provider-mock")
    options = ("--port", str(port), "--require-registration", "true", "--require-nonce", "true")
    mock = gateway.mesh.start_program("provider", program, *options, "--token-max-age", str(TOKEN_SECONDS))
    with Listener(("127.0.0.1", 0), Proxy) as proxy, httpx.Client(timeout=60) as http, contextlib.ExitStack() as stack:
        stack.callback(mock.kill)
        url = f"http://127.0.0.1:{proxy.server_port}{PREFIX}"

        def register():
            with contextlib.suppress(httpx.ConnectError):
                return http.post(f"{provider}/oauth2/clients", json={"redirect_uris": [f"{url}/"]}).json()

        client = eventually_sync(register, 60)
        env = {"ISSUER": provider, "AUDIENCE": client["client_id"], "CONSOLE_CLIENT_ID": client["client_id"]}
        env["CONSOLE_CLIENT_SECRET"] = client["client_secret"]
        env = {f"TASKYARD_OIDC_{name}": value for name, value in env.items()} | {"TASKYARD_PUBLIC_URL": url}
        proxy.gateways = [stack.enter_context(RunningGateway(gateway.mesh, (), env)).url for _ in range(2)]
        proxy.turns, proxy.http = itertools.cycle(proxy.gateways), http
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        stack.callback(proxy.shutdown)
        yield SimpleNamespace(url=url, provider=provider)


def leave_for_provider(page):
    button(page, "Continue with 127.0.0.1").press("Enter")
    expect(page.get_by_role("heading", name="Authorize Client")).to_be_visible()
    return {name: value for name, (value,) in parse_qs(urlsplit(page.url).query).items()}


def authorize(page, user):
    page.get_by_label("Subject").fill(user)
    page.keyboard.press("Enter")


def test_sign_in_keeps_the_link_drops_the_code_and_sign_out_reaches_the_provider(visit, site):
    page = visit(None, "tasks?status=failed", at=site, provider=site.provider)
    expect(button(page, "Continue with 127.0.0.1")).to_be_focused()
    assert_accessible(page)
    asked = leave_for_provider(page)
    assert (asked["response_type"], asked["code_challenge_method"]) == ("code", "S256")
    authorize(page, "olga")
    expect(page.locator(".who")).to_have_text("olgaOperator")
    expect(page.get_by_label("Status")).to_have_value("failed")
    assert page.url == f"{site.url}/#/tasks?status=failed"
    page.reload()
    button(page, "Sign out").click()
    page.wait_for_url(f"{site.provider}/oauth2/end_session?*")
    page.get_by_role("button").click()
    expect(button(page, "Continue with 127.0.0.1")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


def test_a_refusal_a_wrong_state_and_a_wrong_nonce_sign_nobody_in_and_say_why(visit, site):
    page = visit(None, "mesh", at=site, provider=site.provider)
    leave_for_provider(page)
    button(page, "Deny access").click()
    expect(page.get_by_role("alert")).to_contain_text("The provider did not sign you in (access_denied")
    for name, problem in (("state", "did not begin in this tab"), ("nonce", "its nonce differs")):
        asked = leave_for_provider(page)
        page.goto(page.url.replace(asked[name], f"another-{name}"))
        authorize(page, "nora")
        expect(page.get_by_role("alert")).to_contain_text(problem)
        assert page.url == f"{site.url}/#/mesh"
    state = leave_for_provider(page)["state"]
    page.goto(f"{site.url}/?code=spent&state={state}")
    expect(page.get_by_role("alert")).to_contain_text("The issuer refused the sign-in (invalid_grant")


def test_a_sign_in_is_renewed_and_once_it_cannot_be_the_draft_waits_for_the_next(visit, site):
    page = visit(None, "ask", at=site, provider=site.provider)
    leave_for_provider(page)
    authorize(page, "nora")
    page.get_by_role("textbox", name="Task").fill("Half a thought")
    page.clock.set_system_time(time.time() + 2 * TOKEN_SECONDS)
    is_renewed = "async () => (await import('./console/session.js')).login.get()?.expires_at > Date.now()"
    eventually_sync(lambda: page.evaluate(is_renewed), 60)
    page.reload()
    expect(page.locator(".who")).to_have_text("noraCaller")
    httpx.post(f"{site.provider}/users/nora/revoke-tokens").raise_for_status()
    page.clock.set_system_time(time.time() + 4 * TOKEN_SECONDS)
    expect(page.get_by_text("Your sign-in has expired.")).to_be_visible()
    leave_for_provider(page)
    authorize(page, "nora")
    expect(page.get_by_role("textbox", name="Task")).to_have_value("Half a thought")
