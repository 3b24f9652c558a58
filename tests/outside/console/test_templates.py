"""The console's pages for templates and schedules."""

import uuid

import httpx
import pytest
from playwright.sync_api import expect

from tests.outside.console.accessibility import assert_accessible
from tests.outside.console.helpers import HOSTILE, button, result, step, tab_to

pytestmark = pytest.mark.outside


@pytest.fixture
def owner(gateway):
    """A client of a new caller, whose schedules are removed afterwards."""
    name = f"owner-{uuid.uuid4().hex[:8]}"
    with httpx.Client(base_url=gateway.url, headers=gateway.headers(name), timeout=30) as client:
        client.name = name
        yield client
        for schedule in client.get("/schedule").json()["schedules"]:
            client.delete(f"/schedule/{schedule['name']}").raise_for_status()


def test_a_template_runs_once_from_a_form_of_its_parameters_even_if_the_reply_is_lost(visit, gateway, owner):
    parameters = {"text": {"type": "string", "description": HOSTILE}, "rows": {"default": 2}, "key": "string"}
    steps = [
        step("say", "repeat", text="${params.text}"),
        step("sift", "sift", rows="${params.rows}", password="${params.key}"),
    ]
    template = {"name": "greet", "description": "Say it", "parameters": parameters, "steps": steps}
    owner.post("/template", json=template).raise_for_status()
    page = visit(owner.name, "templates")
    tab_to(page, page.locator("summary", has_text="greet"))
    page.keyboard.press("Enter")
    expect(page.get_by_label("Key", exact=True)).to_have_attribute("type", "password")
    page.get_by_label("Text").fill("007")
    page.get_by_label("Key", exact=True).fill("hush-hush")
    page.get_by_label("Rows").fill("1,5")
    page.keyboard.press("Enter")
    expect(page.locator("[aria-invalid] + .error")).to_contain_text("whole number")
    assert_accessible(page)

    page.get_by_label("Rows").clear()
    page.route("**/greet/run?*", lambda route: (route.fetch(), route.abort()), times=1)
    button(page, "Run").click()
    expect(page.get_by_role("alert")).to_contain_text("will not run it twice")
    button(page, "Run").click()

    expect(page.locator(".heading .badge")).to_have_text("Completed")
    (task,) = owner.get("/job").json()["tasks"]
    results = result(gateway, owner.name, task["task_id"])["results"]
    assert (results["say"]["output"]["text"], results["sift"]["output"]) == ("007", 2)


def test_an_operator_runs_pauses_and_resumes_another_s_schedule(visit, owner):
    schedule = {"name": "nightly", "every": 86400 * 30, "task": {"steps": [step("say", "repeat", text="hello")]}}
    owner.post("/schedule", json=schedule).raise_for_status()
    page = visit("local", f"schedules?text={owner.name}&name=nightly")
    expect(page.locator(".entry > summary")).to_contain_text("Every 30 days")
    expect(page.locator(".times li")).to_have_count(5)

    button(page, "Pause").dblclick()
    expect(page.locator(".marks")).to_have_text("Paused")
    expect(button(page, "Resume")).to_be_focused()
    expect(page.get_by_text("None while it is paused.")).to_be_visible()
    button(page, "Run now").click()
    button(page.get_by_role("alertdialog", name="Run nightly now?"), "Run it").click()
    expect(page.locator(".times li")).to_contain_text("by hand")
    assert owner.get("/schedule/nightly").json()["paused"]
    button(page, "Resume").click()
    expect(page.locator(".times li")).to_have_count(6)

    page.locator(".times a").click()
    expect(page.locator(".heading .badge")).to_have_text("Completed")


def test_a_schedule_s_skips_show_with_their_reasons(visit, owner):
    schedule = {"name": "often", "every": 1, "paused": True, "task": "What is 6 * 7?"}
    owner.post("/schedule", json=schedule).raise_for_status()
    page = visit(owner.name, "schedules?name=often")
    expect(page.locator(".times li", has_text="Paused").first).to_contain_text("was paused")
    assert_accessible(page)
