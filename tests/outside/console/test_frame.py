"""What every page of the console shares: plain text, errors, themes and narrow screens."""

import itertools
import re

import pytest
from playwright.sync_api import expect

from tests.outside.console.helpers import HOSTILE, ask, button, node, run, step

pytestmark = pytest.mark.outside


def test_the_catalog_is_searched(visit):
    page = visit("local", "catalog")
    expect(page.get_by_role("heading", name="finance-agent")).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("billing")
    found = [re.compile(f"^{name}.*billing:writeHigh risk") for name in ("refund", "repay")]
    expect(page.locator(".entry")).to_have_text(found)
    page.keyboard.press("Control+a")
    page.keyboard.type("customer's money")
    expect(page.locator(".entry")).to_have_text(found[:1])


def test_hostile_text_stays_text(visit, gateway):
    steps = (
        step("<b>x", "repeat", text=HOSTILE, url="javascript:alert(3)"),
        step("y", "repeat", text="ok", url="https://a.invalid/"),
    )
    page = visit("eve", f"task?id={run(gateway, 'eve', *steps)}")
    expect(page.locator(".prose")).to_contain_text(HOSTILE)
    node(page, "<b>x").click()
    expect(page.locator(".timeline .detail")).to_contain_text(HOSTILE)
    assert page.locator(".prose a").evaluate_all("links => links.map(a => a.href)") == ["https://a.invalid/"]
    expect(page.locator("main img, main script")).to_have_count(0)
    run(gateway, "eve", text=HOSTILE)
    for name, text in (("Tasks", HOSTILE), ("Catalog", "<img src=x")):
        page.get_by_role("link", name=name).click()
        expect(page.locator("main")).to_contain_text(text)
        expect(page.locator("main img, main script")).to_have_count(0)


def test_empty_and_error_states(visit, gateway):
    page = visit("newcomer", "tasks")
    expect(page.get_by_text("No tasks yet")).to_be_visible()
    page.get_by_role("link", name="Run the first").click()
    for task, problem in (("{oops", "not valid JSON"), ('{"stepz": []}', "stepz")):
        ask(page, task)
        expect(page.get_by_role("alert")).to_contain_text(problem)
    page.goto(f"{gateway.url}/#/task?id=missing")
    expect(page.get_by_role("alert")).to_contain_text("no task 'missing'")
    page.route("**/job?*", lambda route: route.fulfill(status=503, json={"detail": "No auditor answered."}))
    page.get_by_role("link", name="Tasks").click()
    expect(page.get_by_role("alert")).to_have_text("No auditor answered.")
    expect(page.get_by_text("No tasks yet")).to_have_count(0)
    page.unroute("**/job?*")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_themes_follow_the_system_until_one_is_chosen(visit):
    def brightness(page):
        return int(re.findall(r"\d+", page.locator("body").evaluate("b => getComputedStyle(b).backgroundColor"))[0])

    assert brightness(visit(None, color_scheme="light")) > 200
    page = visit("alice", color_scheme="dark")
    assert brightness(page) < 50
    button(page, "Switch theme").press("Enter")
    page.reload()
    assert brightness(page) > 200


def test_every_page_fits_a_narrow_screen(visit, gateway):
    task_id = run(gateway, "local", text="Value 12 shares of Microsoft in yen")
    page = visit("local", viewport={"width": 360, "height": 740})
    pages = {"tasks": "tbody tr", "catalog": ".entry", "mesh": ".service", "approvals": ".empty"}
    for place, part in (pages | {f"ask?task={task_id}": ".prose", f"task?id={task_id}": ".step"}).items():
        page.goto(f"{gateway.url}/#/{place}")
        expect(page.locator(part).first).to_be_visible()
        assert page.locator("html").evaluate("root => root.scrollWidth") == 360, place
    expect(page.locator(".timeline")).to_be_visible()
    tops = page.locator(".step").evaluate_all("steps => steps.map(step => step.offsetTop)")
    assert len(set(tops)) > 1
    assert all(above <= below for above, below in itertools.pairwise(tops))
