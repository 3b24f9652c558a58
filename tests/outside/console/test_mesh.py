"""The console's Mesh page, and the console while services are down or the policy changes."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.gateway import RunningGateway
from tests.mesh import Mesh
from tests.outside.console.accessibility import assert_accessible
from tests.outside.console.helpers import ask, button, run

pytestmark = pytest.mark.outside

POLICY = 'callers:\n  "*": {scopes: ["calc:*"]}\noperators: [%s]\n'


def number_in(locator, pattern=r"[\d,]+"):
    return int(re.findall(pattern, locator.text_content())[0].replace(",", ""))


def test_the_gateway_counts_its_requests_and_the_audit_is_checked_again(visit, gateway):
    run(gateway, "alice", text="What is 6 * 7?")
    page = visit("local", "mesh")
    expect(page.get_by_role("row", name="desk-agent").locator("td")).to_contain_text(["desk-agent", "1 up"])
    handled = page.get_by_role("row", name="gateway").locator("td").nth(3)
    before = number_in(handled)
    with httpx.Client() as http:
        for _ in range(100):
            http.get(f"{gateway.url}/health")
    page.reload()
    assert number_in(handled) >= before + 100

    audit, events = page.locator(".audit"), r"chain of ([\d,]+) events"
    expect(audit).to_contain_text("The audit verifies")
    expect(audit).not_to_contain_text("Checking now")
    checked = number_in(audit, events)
    run(gateway, "alice", text="What is 6 * 8?")
    httpx.get(f"{gateway.url}/job", headers=gateway.headers("alice"))  # It answers once those events are sealed.
    button(page, "Check again").press("Enter")
    expect(audit).not_to_contain_text(f"chain of {checked:,} events")
    assert number_in(audit, events) > checked
    expect(button(page, "Check again")).to_be_focused()

    broken = {"verified": False, "checked_at": "2026-01-01T00:00:00Z", "problem": "Event 9 changed.", "checking": None}
    page.route("**/console-api/audit*", lambda route: route.fulfill(json=broken))
    expect(audit).to_contain_text("The audit does not verifyEvent 9 changed.")
    expect(visit("bob", "mesh").locator(".audit")).to_contain_text("Only an operator")


@pytest.fixture(scope="module")
def apart(browser, tmp_path_factory):
    """A gateway whose planner and scoper can be stopped."""
    folder = tmp_path_factory.mktemp("apart")
    (folder / "policy.yaml").write_text(POLICY % "local, otto")
    with Mesh(folder, {"TASKYARD_POLICY": str(folder / "policy.yaml")}) as mesh:
        rest = mesh.serve("router", "auditor", "utility-agent", wait=False)
        mesh.serve_each("planner", "scoper")
        rest.wait_ready()
        yield RunningGateway(mesh)


def test_it_opens_with_the_scoper_down_and_says_so(visit, apart):
    apart.mesh.services["scoper"].terminate()
    try:
        page = visit("local", "mesh", at=apart)
        expect(page.get_by_role("alert")).to_contain_text("The scoper is down.")
        expect(page.get_by_role("row", name="scoper")).to_contain_text("None up")
        expect(page.locator(".banner")).to_contain_text("No scoper answered")
        expect(page.locator(".who")).to_have_text("localRole unknown")
        assert_accessible(page)
    finally:
        apart.mesh.serve("scoper")
    expect(page.locator(".who")).to_have_text("localOperator")
    expect(page.locator(".audit")).to_contain_text("The audit verifies")
    expect(page.locator(".notice")).to_have_count(0)


def test_a_task_says_that_it_waits_for_a_planner(visit, apart):
    page, planner = visit("alice", at=apart), apart.mesh.services["planner"]
    planner.freeze()
    try:
        ask(page, "What is 6 * 7?")
        expect(page.locator(".turn header")).to_contain_text("What is 6 * 7?QueuedWaiting for a planner to take it")
    finally:
        planner.thaw()
    expect(page.locator(".prose")).to_contain_text("42")


def test_a_demoted_operator_loses_the_label_and_others_rows(visit, apart):
    for caller in ("otto", "bob"):
        run(apart, caller, text="What is 1 + 1?", labels={"test": "demotion"})
    page = visit("otto", "tasks?labels=test=demotion", at=apart)
    expect(page.locator("tbody .caller")).to_have_text(["bob", "otto"])
    (apart.mesh.folder / "policy.yaml").write_text(POLICY % "local")
    expect(page.locator(".who")).to_have_text("ottoCaller")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.get_by_label("Caller")).to_have_count(0)
