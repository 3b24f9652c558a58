"""The console's catalog. It has a mesh of its own, since its agents and its scoper come and go."""

import json
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from tests.gateway import RunningGateway
from tests.mesh import Mesh
from tests.outside.console.accessibility import assert_accessible
from tests.outside.console.helpers import button, tab_to

pytestmark = pytest.mark.outside

SHOP = Path(__file__).with_name("shop.py")
POLICY = """
callers:
  alice: {scopes: ["shop:*"]}
  "*": {scopes: ["shop:read"]}
tools:
  customers: {risk: high}
  discount: {approve_if: input.percent > 10}
operators: [local]
"""


@pytest.fixture(scope="module")
def gateway(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("catalog")
    (folder / "policy.yaml").write_text(POLICY)
    with Mesh(folder, {"TASKYARD_POLICY": str(folder / "policy.yaml"), "TASKYARD_EMBEDDINGS": "off"}) as mesh:
        mesh.serve("planner", "router", "auditor", SHOP)
        mesh.scoper = mesh.serve("scoper")
        yield RunningGateway(mesh)


def entry(page, name):
    return page.locator(".entry", has=page.locator(f"summary > b:text-is('{name}')"))


def test_each_caller_sees_what_the_policy_says_of_its_own_calls(visit):
    alice, bob = visit("alice", "catalog?name=customers"), visit("bob", "catalog?name=discount")

    expect(entry(alice, "customers").locator(".marks")).to_have_text("Needs approvalshop:readHigh risk")
    expect(entry(alice, "customers")).to_contain_text("raised from low by the policy")
    expect(entry(alice, "discount").locator(".marks")).to_have_text("May need approvalshop:writeMedium risk")
    expect(entry(alice, "postage").locator(".marks")).to_have_text("shop:readLow risk")
    expect(entry(bob, "discount").locator(".marks")).to_contain_text("Denied")
    expect(entry(bob, "discount")).to_contain_text("which the policy does not give bob")
    expect(button(bob, "Call")).to_have_count(0)

    button(alice, "Call").click()
    expect(alice.locator(".outcome")).to_contain_text("It waits for an operator's approval.")
    entry(alice, "customers").locator("summary").click()
    entry(alice, "discount").locator("summary").click()
    alice.get_by_label("Percent").fill("5")
    alice.keyboard.press("Enter")
    button(alice.get_by_role("alertdialog", name="Call discount?"), "Call it").click()
    expect(entry(alice, "discount").locator(".outcome")).to_contain_text('"percent": 5')


def test_a_tool_is_called_from_its_form_and_the_step_that_is_copied_runs(visit, gateway):
    page = visit("alice", "catalog", permissions=["clipboard-read", "clipboard-write"])
    tab_to(page, entry(page, "postage").locator("summary"))
    page.keyboard.press("Enter")
    expect(entry(page, "postage")).to_contain_text("How many boxes. A whole number, at least 1, at most 9. Default: 2")
    button(page, "Call").click()
    expect(page.get_by_label("City")).to_be_focused()
    page.keyboard.type("${city}")
    page.get_by_label("Postcode").fill("007")
    page.get_by_label("Speed").select_option("fast")
    page.get_by_label("Account", exact=True).fill("hush-hush")
    page.keyboard.press("Enter")

    output = {"to": {"city": "${city}", "postcode": "007"}, "parcels": 2, "speed": "fast", "has_account": True}
    assert json.loads(page.locator(".outcome .data").inner_text()) == output
    expect(page.locator("main")).not_to_contain_text("hush")
    button(page, "Copy the step").click()
    expect(page.get_by_text("Copied, with its secrets.")).to_be_visible()
    task = {"steps": [json.loads(page.evaluate("navigator.clipboard.readText()"))]}
    ran = httpx.post(f"{gateway.url}/job?wait=60", json=task, headers=gateway.headers("alice"), timeout=90).json()
    assert ran["results"]["call"]["output"] == output
    assert_accessible(page)


def test_with_no_scoper_the_tools_are_listed_and_no_risk_is_guessed(visit, gateway):
    page = visit("alice", "catalog")
    expect(entry(page, "customers")).to_contain_text("High risk")
    gateway.mesh.scoper.terminate()
    try:
        expect(page.get_by_text("Risks, denials and approvals are not known.")).to_be_visible()
        expect(entry(page, "customers").locator(".marks")).to_have_text("shop:read")
    finally:
        gateway.mesh.scoper = gateway.mesh.serve("scoper")


def test_words_and_examples_match_in_any_order(visit):
    page = visit("alice", "catalog")
    for words, names in {"shipping express": ["postage"], "PRICES, order": ["postage"], "ice": []}.items():
        page.get_by_label("Search").fill(words)
        expect(page.locator(".entry > summary > b")).to_have_text(names)
    page.reload()
    expect(page.get_by_text("No tools match")).to_be_visible()


def test_versions_pauses_and_stopped_agents_show_while_an_open_entry_keeps_its_text(visit, gateway):
    def operate(verb):
        asked = {"json": {"name": "postage"}, "headers": gateway.headers("local"), "timeout": 30}
        httpx.post(f"{gateway.url}/{verb}", **asked).raise_for_status()

    page = visit("alice", "catalog?name=postage")
    page.get_by_label("City").fill("Oslo")
    others = gateway.mesh.serve(SHOP, Path(__file__).with_name("desk.py"), env={"SHOP_VERSION": "1.1"})
    operate("pause")
    try:
        expect(entry(page, "refund")).to_be_visible()
        expect(entry(page, "postage")).to_contain_text("1.11 replica up1.01 replica up")
        expect(entry(page, "postage").locator(".marks")).to_contain_text("Paused")
        expect(entry(page, "postage")).to_contain_text("local paused it")
    finally:
        operate("resume")
        others.terminate()

    expect(entry(page, "refund").locator(".marks")).to_contain_text("Stopped")
    expect(entry(page, "postage").locator(".marks")).to_have_text("shop:readLow risk")
    expect(page.get_by_label("City")).to_have_value("Oslo")
    expect(page.get_by_label("City")).to_be_focused()
