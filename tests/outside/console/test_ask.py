"""The console's Ask page, and the answers on it."""

import pytest
from playwright.sync_api import expect

from tests.outside.console.helpers import HOSTILE, ask, node, step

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
