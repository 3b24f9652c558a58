"""A task's page in the console."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.outside.console.helpers import ask, button, node, result, run, step

pytestmark = pytest.mark.outside


def test_steps_light_up_in_a_graph_with_the_plans_edges(visit, tmp_path):
    page = visit("alice")
    steps = [
        step("a", "repeat", text="one"),
        step("b", "hold", ["a"], until=str(tmp_path / "go")),
        step("c", "repeat", ["a"], text="two"),
        step("d", "repeat", ["a", "b", "c"], text="three"),
    ]
    ask(page, {"steps": steps, "parallel": True})
    for name, status in {"a": "completed", "b": "running", "c": "completed", "d": "pending"}.items():
        expect(node(page, name)).to_have_attribute("data-status", status)
    edges = page.locator(".edge[data-from][data-to]").evaluate_all("es => es.map(e => e.dataset.from + e.dataset.to)")
    assert sorted(edges) == ["ab", "ac", "ad", "bd", "cd"]
    boxes = {name: node(page, name).bounding_box() for name in "abcd"}
    assert all(boxes[a]["x"] + boxes[a]["width"] < boxes[b]["x"] for a, b in edges)
    assert abs(boxes["b"]["y"] - boxes["c"]["y"]) > boxes["b"]["height"]
    (tmp_path / "go").touch()
    expect(node(page, "d")).to_have_attribute("data-status", "completed")
    expect(page.locator(".prose")).to_contain_text("three")
    node(page, "c").click()
    expect(page.locator(".detail")).to_contain_text('"text": "two"')


def test_a_task_shows_its_timeline_revisions_and_trace(visit, gateway):
    task_id = run(gateway, "alice", step("quote", "stock-quote", symbol="MSTF"))
    page = visit("alice", f"task?id={task_id}")
    expect(page.locator(".figures")).to_have_text(re.compile(r"Queue time.+sRun time.+sCost\$0.00Tokens0Revisions1"))
    trace = result(gateway, "alice", task_id)["trace_url"]
    expect(page.get_by_role("link", name="Open in Jaeger")).to_have_attribute("href", trace)
    node(page, "quote").click()
    for text in ("finance:read", "Queued", "Ran", "Revision: amend", '"symbol": "MSFT"', '"price"'):
        expect(page.locator(".timeline .detail")).to_contain_text(text)
    expect(page.locator('summary [data-kind="failed"]')).to_have_count(1)
    page.get_by_text("Events", exact=True).click()
    expect(page.locator(".events summary").last).to_contain_text("finish")


def test_a_task_is_cancelled_and_retried(visit, gateway, tmp_path):
    task_id = run(
        gateway, "alice", step("a", "repeat", text="x"), step("b", "hold", ["a"], until=str(tmp_path / "go")), wait=0
    )
    page = visit("alice", f"task?id={task_id}")
    expect(node(page, "b")).to_have_attribute("data-status", "running")
    button(page, "Cancel").click()
    expect(page.locator(".heading .badge")).to_have_text("Cancelled")
    (tmp_path / "go").touch()
    button(page, "Retry").click()
    expect(page.locator(".heading .badge")).to_have_text("Completed")
    expect(node(page, "a")).to_have_attribute("data-status", "reused")
    expect(page.get_by_role("link", name=task_id)).to_be_visible()


def test_a_loop_a_branch_and_waits_show_as_what_they_are(visit, gateway):
    seats = {"id": "seats", "capability": "look", "input": {"seat": "${item}"}, "if": "item != 2"}
    task_id = run(
        gateway,
        "gina",
        seats | {"for_each": [1, 2, 13, 4]},
        step("a", "repeat", text="one"),
        step("never", "repeat", text="two") | {"if": "a.text == 'other'"},
        {"id": "nap", "sleep": 0},
        {"id": "rest", "sleep": 86400 * 3},
        {"id": "parcel", "wait": {"signal": "shipped"}},
        wait=0,
    )
    page = visit("gina", f"task?id={task_id}")

    expect(node(page, "seats")).to_have_text("Each: look1 of 4 failedFailed")
    expect(node(page, "never")).to_have_text("repeatif a.text == 'other'Not taken")
    expect(node(page, "never")).to_have_attribute("data-tone", "off")
    expect(node(page, "rest")).to_have_text(re.compile(r"Sleepuntil \w+ \d+Waiting"))
    expect(page.locator(".waits")).to_contain_text("Step parcel waits for the signal shipped, until")
    expect(page.locator(".heading .badge")).to_have_text("Running")
    expect(page.locator(".step")).to_have_count(6)
    node(page, "seats").click()
    expect(page.locator("[data-item]")).to_contain_text(["seats[0]", "Not taken", "There is no seat 13.", "seats[3]"])
    page.locator("[data-item] summary").last.click()
    expect(page.locator("[data-item] .detail")).to_contain_text('"seat": 4')
    node(page, "never").click()
    expect(page.locator('details[data-step="never"]')).to_contain_text('"a.text": "one"')
    assert "ub-task" not in page.locator("main").text_content()

    signal = f"{gateway.url}/job/{task_id}/signal/shipped"
    httpx.post(signal, json={}, headers=gateway.headers("gina"), timeout=30).raise_for_status()
    expect(node(page, "parcel")).to_contain_text("Signal: shippedfrom gina")
    expect(page.locator(".waits")).not_to_contain_text("shipped")
    button(page, "Cancel").click()
    expect(node(page, "rest")).to_have_attribute("data-status", "cancelled")
    expect(page.locator(".waits")).to_be_hidden()


def test_a_loop_too_large_for_its_events_is_one_node_and_a_short_list(visit, gateway):
    items = [{"seat": index, "note": "x" * 10} for index in range(10_000)]
    loop = {"for_each": items, "if": "item.seat < 200"}
    task_id = run(gateway, "local", step("seats", "look", seat="${item.seat}") | loop)
    page = visit("local", f"task?id={task_id}")

    expect(node(page, "seats")).to_contain_text("1 of 10,000 failed")
    node(page, "seats").click()
    expect(page.locator(".tally")).to_contain_text("Not taken9,800")
    expect(page.locator("[data-item]")).to_have_count(50)
    expect(page.locator("[data-item]").first).to_contain_text("There is no seat 13.")
    page.get_by_text("Events", exact=True).click()
    expect(page.locator(".events details")).to_have_count(500)
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".events summary").last).to_contain_text("finish")


def test_a_workflow_has_its_calls_below_it_and_its_question_is_answered(visit, gateway, tmp_path):
    task_id = run(gateway, "alice", step("w", "errand", gate=str(gate := tmp_path / "gate")), wait=0)
    page = visit("alice", f"task?id={task_id}")

    def lane(name):
        return page.locator(f'.timeline details[data-step="{name}"] > summary')

    expect(lane("w.weigh")).to_contain_text("25% weighing")
    gate.touch()
    expect(node(page, "w")).to_contain_text("50% asking")
    expect(node(page, "w")).to_have_attribute("data-status", "waiting")
    button(page, "Yes").click()
    expect(node(page, "w")).to_contain_text("5 calls")
    expect(lane("w.peek")).to_contain_text("Caught")
    expect(lane("w.sleep")).to_contain_text("Dropped")
    assert result(gateway, "alice", task_id)["results"]["w"]["output"] == {"weight": 5}
