"""A large task's page is sent, and draws, no more than a small one's, and every step can still be reached."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.outside.console.accessibility import assert_accessible
from tests.outside.console.helpers import button, node, run, step
from tests.outside.console.task_page import detail, lane

pytestmark = pytest.mark.outside


def opening_bytes(gateway, task_id):
    reply = httpx.get(
        f"{gateway.url}/console-api/stream?task_id={task_id}", headers=gateway.headers("local"), timeout=60
    )
    return len(reply.raise_for_status().content)


def nodes_drawn(page):
    return page.locator("main *").count()


def test_a_loop_of_ten_thousand_is_one_node_that_opens_at_its_failures_and_turns_its_pages(visit, gateway):
    items = [{"seat": index, "note": "x" * 10} for index in range(10_000)]
    loop = {"for_each": items, "if": "item.seat < 40 || item.seat == 9999"}
    task_id = run(gateway, "local", step("seats", "look", seat="${item.seat}") | loop)
    page = visit("local", f"task?id={task_id}")

    expect(node(page, "seats")).to_contain_text("1 of 10,000 failed")
    node(page, "seats").click()
    expect(button(page, "Not taken 9,959")).to_be_visible()
    expect(page.locator(".parts summary")).to_contain_text(["There is no seat 13."])
    button(page, "All 10,000").click()
    expect(page.locator(".parts summary")).to_have_count(25)
    page.get_by_label("Page of items").fill("400")
    page.keyboard.press("Enter")
    lane(page, "seats[9999]").click()
    expect(detail(page, "seats[9999]")).to_contain_text('"seat": 9999')
    expect(page.get_by_text("9,976\N{EN DASH}10,000 of 10,000")).to_be_visible()
    assert_accessible(page)

    page.get_by_text("Events", exact=True).click()
    expect(page.locator(".events details")).to_have_count(100)
    button(page, "Next events").click()
    expect(page.locator(".events summary").last).to_contain_text("finish")
    assert opening_bytes(gateway, task_id) < 20_000
    assert nodes_drawn(page) < 1_500


def test_a_plan_of_a_thousand_steps_comes_a_hundred_at_a_time(visit, gateway):
    # Steps that are not taken are quick to run, and each is still a row.
    steps = [step(f"s{index}", "look", seat=index) | {"if": "false"} for index in range(999)]
    task_id = run(gateway, "local", *steps, step("last", "look", seat=13))
    page = visit("local", f"task?id={task_id}")

    expect(page.get_by_role("heading", level=1)).to_have_text("A plan of 1,000 steps")
    expect(page.locator(".step")).to_have_count(100)
    expect(page.locator("summary.lane")).to_have_count(100)
    expect(page.locator(".prose")).to_be_visible()
    assert opening_bytes(gateway, task_id) < 150_000
    assert nodes_drawn(page) - page.locator(".prose *").count() < 4_000
    button(page, "Failed 1").click()
    expect(page.locator("summary.lane")).to_contain_text(["There is no seat 13."])
    node(page, "s5").click()
    expect(lane(page, "s5")).to_be_focused()


def test_a_large_output_shows_its_beginning_and_is_saved_whole(visit, gateway):
    page = visit("local", f"task?id={run(gateway, 'local', step('a', 'repeat', text='x' * 100_000))}")
    node(page, "a").click()
    with page.expect_download() as saving:
        page.get_by_role("button", name="Save all").last.click()
    assert "x" * 100_000 in saving.value.path().read_text()
    assert len(detail(page, "a").text_content()) < 10_000
