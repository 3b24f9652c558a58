"""What every page of the console shares: plain text, errors, themes, narrow screens and the keyboard."""

import itertools
import re
import uuid

import httpx
import pytest
from playwright.sync_api import expect

from tests.outside.console.accessibility import assert_accessible
from tests.outside.console.helpers import HOSTILE, ask, button, node, run, step, tab_to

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


WATCH_FOCUS = """() => {
  const selector = "a[href], button, input, select, textarea, summary, [tabindex='0']";
  const controls = [...document.querySelectorAll(selector)].filter((each) => each.checkVisibility() && !each.disabled);
  // The arrow keys, and not Tab, go from one radio button or step of a graph to the next.
  window.unreached = new Set(controls.filter((each) => each.type !== "radio" && each.tabIndex >= 0));
  const isMarked = (each) => getComputedStyle(each).outlineStyle !== "none" || each.matches(".composer textarea");
  document.onkeyup = () => isMarked(document.activeElement) && unreached.delete(document.activeElement);
  return controls.length;
}"""
UNREACHED = "[...unreached].filter((each) => each.isConnected).map((each) => each.outerHTML)"


def assert_tab_reaches_and_marks_every_control(page):
    for _ in range(page.evaluate(WATCH_FOCUS) + 20):
        page.keyboard.press("Tab")
    assert page.evaluate(UNREACHED) == []


def test_every_page_is_accessible_and_works_by_keyboard(visit, gateway):
    caller, say = f"walker-{uuid.uuid4().hex[:8]}", {"steps": [step("say", "repeat", text="hello")]}
    thread = {"thread_id": "walk", "labels": {"shop": "north"}}
    answered = run(gateway, caller, text="How has Microsoft stock performed over the past year?", **thread)
    question = {"id": "ask", "wait": {"signal": "go", "question": "Go on?", "schema": {"type": "boolean"}}}
    waiting = run(gateway, caller, question, step("pay", "refund", order=1, amount=5), wait=0)
    contents = {"Ask": ".suggestions button", "Tasks": "tbody tr", "Inbox": ".question", "Mesh": ".service"}
    contents |= dict.fromkeys(("Templates", "Schedules", "Catalog"), ".entry")
    with httpx.Client(base_url=gateway.url, headers=gateway.headers(caller), timeout=30) as http:
        http.post("/template", json={"name": "greet", **say}).raise_for_status()
        http.post("/schedule", json={"name": "monthly", "every": 86400 * 30, "task": say}).raise_for_status()
        try:
            page = visit(caller, "nowhere")
            links = page.get_by_role("navigation").get_by_role("link")
            expect(links).to_have_count(len(contents))
            for name, content in contents.items():
                page.get_by_role("button", name="Skip to the page").focus()
                tab_to(page, links.filter(has_text=re.compile(f"^{name}")))
                page.keyboard.press("Enter")
                expect(page).to_have_title(f"{name} · Taskyard")
                expect(page.locator(content).first).to_be_visible()
                expect(page.locator("main:focus-within")).to_be_visible()
                assert_accessible(page)
                assert_tab_reaches_and_marks_every_control(page)
            for place in ("ask?thread=walk", f"task?id={answered}"):
                page.goto(f"{gateway.url}/#/{place}")
                expect(page).to_have_title(f"{place.partition('?')[0].title()} · Taskyard")
                expect(page.locator(".chart")).to_be_visible()
                assert_accessible(page)
                assert_tab_reaches_and_marks_every_control(page)
        finally:
            http.delete("/schedule/monthly")
            http.delete(f"/job/{waiting}")
