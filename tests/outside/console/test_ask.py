"""The console's Ask page, and the answers on it."""

import json
import re
import uuid

import pytest
from playwright.sync_api import expect

from taskyard_gateway.console.asking import DEMO_SUGGESTIONS
from tests.mesh import eventually_sync
from tests.outside.console.accessibility import PHONE, assert_accessible
from tests.outside.console.helpers import HOSTILE, ask, button, node, result, run, step

pytestmark = pytest.mark.outside


def test_an_answer_has_tables_and_charts_and_takes_a_follow_up(visit):
    page = visit("alice")
    ask(page, "Quotes for Apple and Microsoft")
    expect(page.locator(".prose tbody tr")).to_contain_text(["AAPL", "MSFT"])
    with page.expect_download() as saving:
        page.get_by_role("button", name=".csv").click()
    assert "MSFT" in saving.value.path().read_text()
    ask(page, "How has Microsoft stock performed over the past year?")
    expect(page.locator(".chart .line")).to_be_visible()
    last = page.locator(".chart output").text_content()
    page.locator(".chart svg").press("Home")
    expect(page.locator(".chart output")).not_to_have_text(last)
    ask(page, "and for Apple?")
    expect(page.locator(".turn").nth(2).locator(".chart")).to_contain_text("AAPL")
    page.reload()
    expect(page.locator(".chart")).to_have_count(2)


def test_a_comparison_is_one_chart_with_a_line_for_each(visit):
    page = visit("alice")
    ask(page, {"steps": [step(name, "price-history", symbol=name) for name in ("AAPL", "MSFT", "NVDA")]})
    lines = page.locator(".chart > svg .line")
    expect(lines).to_have_count(3)
    assert len({line.evaluate("node => getComputedStyle(node).stroke") for line in lines.all()}) == 3
    assert int(page.locator(".chart > svg").get_attribute("aria-label").split()[5]) > 30
    page.locator(".chart > svg").press("Home")
    expect(page.locator(".chart li")).to_have_text(["AAPL0", "MSFT0", "NVDA0"])


def test_a_models_rounds_follow_each_other_and_its_words_load_nothing(visit, model):
    plan = {"steps": [step("a", "calculator", expression="6 * 7")], "last": True}
    model.add(plan, {"verdict": "accept", "reason": "Fine."}, f"It is **42**. {HOSTILE}")
    page = visit("thinker")
    ask(page, {"text": "What is 6 * 7?", "planner": "model"})
    expect(page.locator(".prose")).to_contain_text("It is 42.")
    expect(page.locator(".step b").first).to_have_text("Model: plan")
    expect(page.locator('.edge[data-from="plan:1"][data-to="a"]')).to_have_count(1)
    expect(node(page, "answer:1")).to_have_attribute("data-status", "completed")
    expect(page.locator('main img, main script, main a[href^="javascript"]')).to_have_count(0)


def box(page):
    return page.get_by_role("textbox", name="Task")


def test_every_suggestion_works_and_none_needs_a_scope_that_the_caller_lacks(visit):
    page = visit("curious")
    suggestions = page.locator(".suggestions button")
    for index in range(4):
        expect(suggestions).to_have_count(4)
        suggestions.nth(index).click()
        expect(page.locator(".turn header .badge")).to_have_text("Completed")
        page.get_by_role("link", name="New thread").click()
    expect(page.locator(".recent li")).to_have_count(4)
    expect(page.locator(".suggestions")).not_to_contain_text("wikipedia")
    assert_accessible(page)
    expect(visit("thinker").locator(".suggestions")).to_contain_text("wikipedia")


def test_the_sample_data_answers_every_suggestion_that_demo_mode_can_make(gateway):
    for capability, text in (pair for own in DEMO_SUGGESTIONS.values() for pair in own.items()):
        found = result(gateway, "thinker", run(gateway, "thinker", text=text))
        assert (found["status"], {each["capability"] for each in found["plan"]}) == ("completed", {capability})


def test_a_draft_outlasts_a_send_a_visit_elsewhere_and_a_reload(visit):
    page, held = visit("drafter"), []
    page.route("**/console-api/ask?*", lambda route: held.append(route), times=1)
    ask(page, "What is 6 * 7?")
    eventually_sync(lambda: page.title() and held)  # Playwright calls the route's handler only during a call of ours.
    page.keyboard.type(" and then")
    held[0].continue_()
    expect(page.locator(".prose")).to_contain_text("42")
    expect(box(page)).to_have_value("and then")
    page.get_by_role("link", name="Timeline").click()
    expect(box(page)).to_have_count(0)
    page.go_back()
    expect(box(page)).to_have_value("and then")
    page.reload()
    expect(box(page)).to_have_value("and then")
    page.get_by_role("link", name="New thread").click()
    expect(box(page)).to_have_value("")


def test_a_send_whose_reply_was_lost_runs_once_when_sent_again(visit):
    page = visit("unlucky")
    page.route("**/console-api/ask?*", lambda route: (route.fetch(), route.abort()), times=1)
    ask(page, "What is 5 * 5?")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.reload()
    box(page).press("Enter")
    expect(page.locator(".prose")).to_contain_text("25")
    page.get_by_role("link", name="Tasks").click()
    expect(page.locator("tbody tr")).to_have_count(1)


def test_a_recent_thread_opens_at_its_last_turn_wherever_that_was_sent_from(visit, gateway):
    thread = uuid.uuid4().hex
    ids = [run(gateway, "talker", text=f"What is {n} + 100?", thread_id=thread) for n in range(22)]
    run(gateway, "talker", text="What is 9 * 9?")
    run(gateway, "stranger", text="What is 8 * 8?", thread_id=thread)
    page = visit("talker")
    expect(page.locator(".recent li")).to_contain_text(["What is 0 + 100?22 turns"])
    page.locator(".recent").get_by_role("link").click()
    expect(page.locator(".prose")).to_contain_text([f"= {n + 100}" for n in range(2, 22)])
    expect(page.locator(".prose").last).to_be_in_viewport()
    button(page, "Show earlier turns").click()
    expect(page.locator(".turn")).to_have_count(22)
    page.goto(f"{gateway.url}/#/ask?task={ids[10]}")
    expect(page.locator(".turn h2").last).to_have_text("What is 21 + 100?")
    run(gateway, "talker", text="What is 7 * 7?", thread_id=thread)
    expect(page.locator(".prose").last).to_contain_text("49")


def test_on_a_phone_the_answer_is_in_sight_and_is_announced(visit):
    page = visit("alice", viewport=PHONE)
    for text, answer in (("What are 25 shares of Apple worth in euros?", "EUR"), ("Convert 10 dollars to yen", "JPY")):
        ask(page, text)
        turn = page.locator(".turn", has_text=text)
        expect(turn.locator("> [role=status]")).to_have_text(re.compile(f"^Completed.*{answer}"))
        first, dock = turn.locator(".prose > *").first.bounding_box(), page.locator(".dock").bounding_box()
        assert 0 < first["y"] < first["y"] + first["height"] <= dock["y"]
    assert_accessible(page)


def test_pasted_steps_are_read_as_the_command_reads_them_and_can_be_edited(visit):
    page = visit("coder")
    steps = [json.dumps([step("a", "repeat", text=word)]) for word in ("bare", "fenced")]
    pasted = {"bare": steps[0], "fenced": f"```json\n{steps[1]}\n```"}
    pasted["10.10"] = "steps:\n  - capability: repeat\n    input: {text: 10.10}"
    for count, (answer, text) in enumerate(pasted.items(), 1):
        ask(page, text)
        expect(page.locator(".turn h2")).to_have_text(["repeat"] * count)
        expect(page.locator(".turn").last.locator(".prose p").first).to_have_text(answer)
    page.reload()
    fenced = page.locator(".turn").nth(1)
    fenced.get_by_text("As typed").click()
    expect(fenced.locator("pre")).to_have_text(pasted["fenced"])
    button(fenced, "Edit").click()
    expect(box(page)).to_have_value(pasted["fenced"])
    expect(box(page)).to_be_focused()


def test_cancelling_by_keyboard_keeps_the_focus_in_the_turn(visit, tmp_path):
    page = visit("alice")
    ask(page, {"steps": [step("a", "hold", until=str(tmp_path / "never"))]})
    expect(page.locator(".turn header")).to_contain_text("Waiting for the desk-agent")
    button(page, "Cancel").press("Enter")
    expect(page.locator(".turn header .badge")).to_have_text("Cancelled")
    expect(page.locator(".turn header:focus-within")).to_have_count(1)
