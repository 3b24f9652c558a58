"""Signing in to the console, and what is open without a login."""

import re
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from tests.gateway import RunningGateway
from tests.integration.test_runner import only
from tests.mesh import Mesh
from tests.outside.console.helpers import ask, button, node, run, step
from tests.ports import free_port

pytestmark = pytest.mark.outside


def test_files_are_open_under_a_strict_policy_and_data_is_not(gateway):
    page = httpx.get(gateway.url)
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "trusted-types 'none'" in policy
    assert "unsafe" not in policy
    assert httpx.get(gateway.url, headers={"If-None-Match": page.headers["ETag"]}).status_code == 304
    assert httpx.get(f"{gateway.url}/console/..%2Fmarkdown.py").status_code == 404
    answer = f"{gateway.url}/console-api/answer?owner=alice&task_id={run(gateway, 'alice', text='What is 6 * 7?')}"
    audit = f"{gateway.url}/console-api/audit"
    assert [httpx.get(url).status_code for url in (answer, audit)] == [401, 401]
    assert httpx.get(audit, headers=gateway.headers("bob")).status_code == 403
    assert httpx.get(answer, headers=gateway.headers("bob")).status_code == 404


def test_sign_in_refuses_a_wrong_key_and_sign_out_forgets_the_right_one(visit, gateway):
    page = visit(None)
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_be_visible()
    page.get_by_label("API key").fill(f" {gateway.key('alice')} ")
    page.keyboard.press("Enter")
    expect(page.locator(".who")).to_contain_text("alice")
    button(page, "Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()


def test_the_link_that_up_prints_logs_in_and_its_token_leaves_the_address(visit, tmp_path):
    # A mesh in demo mode has no token. This one runs no agent, so it can call no provider.
    with Mesh(tmp_path, {"HOME": str(tmp_path), "NATS_URL": None, "DEMO_MODE": None}, nats=False) as machine:
        up = machine.start_command("up", "--port", str(machine.port), "--http-port", "0", *only("planner", "scoper"))
        up.wait_for_log("The console is at")
        link, url = re.search(r"The console is at ((http://\S+)/#token=\S+)", up.log()).groups()
        pasted, opened = (visit(None, at=SimpleNamespace(url=url)) for _ in range(2))
        expect(pasted.get_by_label("API key")).to_be_visible()
        opened.goto("about:blank")
        for page in (pasted, opened):
            page.goto(link)
            expect(page.locator(".who")).to_have_text("localOperator")
            assert page.url == f"{url}/"
            page.reload()
            expect(page.locator(".who")).to_have_text("localOperator")


def test_a_wrong_key_past_the_limit_is_asked_for_again(visit, gateway):
    page = visit(None)
    limited = {"status": 429, "headers": {"WWW-Authenticate": "Bearer"}, "json": {"detail": "Too many wrong keys."}}
    expect(page.get_by_label("API key")).to_be_visible()
    page.route("**/me?*", lambda route: route.fulfill(**limited), times=1)
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("Too many wrong keys.")
    page.get_by_label("API key").fill(gateway.key("alice"))
    page.keyboard.press("Enter")
    expect(page.locator(".who")).to_contain_text("alice")


def test_with_no_login_it_opens_and_catches_up_after_its_gateway_is_killed(visit, gateway, tmp_path):
    address = {"TASKYARD_HTTP_ADDRESS": f"127.0.0.1:{free_port()}"}
    first = RunningGateway(gateway.mesh, (), address)
    page = visit(None, at=first)
    ask(page, {"steps": [step("a", "hold", until=str(tmp_path / "go")), step("b", "repeat", text="caught up")]})
    expect(node(page, "a")).to_have_attribute("data-status", "running")
    first.process.kill()
    expect(page.locator(".turn")).to_contain_text("Reconnecting")
    expect(page.locator(".banner")).to_contain_text("Reconnecting")
    (tmp_path / "go").touch()
    with RunningGateway(gateway.mesh, (), address):
        expect(page.locator(".prose")).to_contain_text("caught up")
        expect(page.get_by_text("Reconnecting")).to_have_count(0)
