"""A task's page in the console."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.outside.console.accessibility import assert_accessible
from tests.outside.console.helpers import ask, button, node, result, run, step, tab_to
from tests.outside.console.task_page import confirm, detail, lane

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
    page.locator(".events summary", has_text="finish").click()
    expect(page.locator(".events .data")).to_contain_text('"status": "completed"')
    assert_accessible(page)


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

    expect(node(page, "seats")).to_have_text("Each: lookseatsFailed1 of 4 failed")
    expect(node(page, "never")).to_have_text("repeatneverNot takenif a.text == 'other'")
    expect(node(page, "never")).to_have_attribute("data-tone", "off")
    expect(node(page, "rest")).to_have_text(re.compile(r"SleeprestWaitinguntil \w+ \d+"))
    expect(page.locator(".waits")).to_contain_text("Step parcel waits for the signal shipped, until")
    expect(page.locator(".heading .badge")).to_have_text("Running")
    expect(page.locator(".step")).to_have_count(6)
    node(page, "seats").click()
    expect(page.locator(".parts summary")).to_contain_text(
        ["seats[0]", "Not taken", "There is no seat 13.", "seats[3]"]
    )
    lane(page, "seats[3]").click()
    expect(detail(page, "seats[3]")).to_contain_text('"seat": 4')
    node(page, "never").click()
    expect(page.locator('details[data-step="never"]')).to_contain_text('"a.text": "one"')
    assert "ub-task" not in page.locator("main").text_content()

    assert_accessible(page)

    button(page, "Cancel").click()
    confirm(page, "Cancel the task")
    expect(node(page, "rest")).to_have_attribute("data-status", "cancelled")
    expect(page.locator(".waits")).to_be_hidden()


def test_a_workflow_has_its_calls_below_it_and_its_question_is_answered(visit, gateway, tmp_path):
    task_id = run(gateway, "alice", step("w", "errand", gate=str(gate := tmp_path / "gate")), wait=0)
    page = visit("alice", f"task?id={task_id}")

    expect(lane(page, "w.weigh")).to_contain_text("25% weighing")
    gate.touch()
    expect(node(page, "w")).to_contain_text("50% asking")
    expect(node(page, "w")).to_have_attribute("data-status", "waiting")
    button(page, "Yes").click()
    expect(node(page, "w")).to_contain_text("5 calls")
    expect(lane(page, "w.peek")).to_contain_text("Caught")
    expect(lane(page, "w.sleep")).to_contain_text("Dropped")
    assert result(gateway, "alice", task_id)["results"]["w"]["output"] == {"weight": 5}


def test_a_running_loop_counts_its_items_and_its_open_list_follows_them(visit, gateway, tmp_path):
    gates = [tmp_path / name for name in "abc"]
    loop = step("all", "hold", until="${item}") | {"for_each": list(map(str, gates))}
    page = visit("alice", f"task?id={run(gateway, 'alice', loop, wait=0)}")
    expect(node(page, "all")).to_contain_text("0 of 3")
    node(page, "all").click()
    button(page, "Running 3").click()
    gates[1].touch()
    expect(node(page, "all")).to_contain_text("1 of 3")
    expect(page.locator(".parts summary code")).to_have_text(["all[0]", "all[2]"])
    expect(button(page, "Running 2")).to_be_focused()
    for gate in gates:
        gate.touch()
    expect(node(page, "all")).to_contain_text("3 items")


def test_a_long_workflows_calls_come_in_pages(visit, gateway):
    page = visit("alice", f"task?id={run(gateway, 'alice', step('w', 'stocktake', shelves=30))}")
    node(page, "w").click()
    expect(page.locator(".parts summary")).to_have_count(25)
    button(page, "Next calls").click()
    expect(page.locator(".parts summary")).to_have_count(5)


def test_steps_of_one_capability_are_told_apart_everywhere(visit, gateway):
    task_id = run(gateway, "alice", step("aisle", "look", seat=1), step("window", "look", seat=13))
    page = visit("alice", f"task?id={task_id}", viewport={"width": 390, "height": 720})
    for name in ("aisle", "window"):
        for place in (node(page, name), lane(page, name)):
            expect(place.get_by_text(name, exact=True)).to_be_visible()
            expect(place.get_by_text("look", exact=True)).to_be_visible()
    expect(page.locator(".prose")).to_contain_text("window (look) failed")


def test_the_arrow_keys_move_through_the_graph_and_enter_opens_a_step(visit, gateway):
    task_id = run(gateway, "alice", step("a", "repeat", text="one"), step("b", "repeat", ["a"], text="two"))
    page = visit("alice", f"task?id={task_id}")
    tab_to(page, node(page, "a"))
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(lane(page, "b")).to_be_focused()
    expect(detail(page, "b")).to_contain_text('"text": "two"')


def test_a_step_that_the_budget_stopped_says_so(visit, gateway, tmp_path):
    for seconds in (0.5, 2, 8, 32):  # On a slow machine, the time may be up before the step has begun.
        task_id = run(
            gateway, "alice", step("slow", "hold", until=str(tmp_path / "never")), budget={"seconds": seconds}
        )
        if (ended := result(gateway, "alice", task_id)["results"].get("slow")) and ended["tool"]:
            break
    reason = ended["error"]["message"]
    assert "budget" in reason
    page = visit("alice", f"task?id={task_id}")
    expect(node(page, "slow")).to_contain_text(reason[:100])
    node(page, "slow").click()
    expect(detail(page, "slow")).to_contain_text(reason)


def test_a_step_says_that_its_tool_is_paused_or_that_it_waits_for_a_key(visit, gateway, tmp_path):
    def post(verb):
        reply = httpx.post(
            f"{gateway.url}/{verb}", json={"name": "stamp"}, headers=gateway.headers("local"), timeout=30
        )
        reply.raise_for_status()

    steps = [step(name, "stamp", form=1, until=str(tmp_path / "go")) for name in "ab"]
    post("pause")
    try:
        page = visit("alice", f"task?id={run(gateway, 'alice', *steps, wait=0)}")
        expect(node(page, "a")).to_contain_text("its tool is paused")
        expect(page.locator(".waits")).to_contain_text("Step a waits for stamp, which is paused.")
    finally:
        post("resume")
    expect(page.locator('.step[data-status="running"]')).to_have_count(1)
    expect(page.locator('.step[data-status="waiting"]')).to_have_count(1)
    (tmp_path / "go").touch()
    expect(page.locator(".heading .badge")).to_have_text("Completed")
    expect(page.locator(".waits")).to_be_hidden()


def test_a_task_links_to_its_labels_its_sub_tasks_and_its_parent(visit, gateway):
    inner = {"id": "inner", "task": {"steps": [step("a", "repeat", text="one")]}}
    task_id = run(gateway, "alice", inner, labels={"shop": "north"})
    page = visit("olga", f"task?id={task_id}&owner=alice")
    expect(page.get_by_role("link", name="shop=north")).to_have_attribute("href", re.compile("tasks.*shop%3Dnorth"))
    page.locator(".links a").click()
    expect(node(page, "a")).to_have_attribute("data-status", "completed")
    expect(page.locator(".facts").first).to_contain_text("as its step inner")
    page.get_by_role("link", name=task_id, exact=True).click()
    expect(node(page, "inner")).to_be_visible()


def test_a_chart_is_drawn_from_its_artifact_with_every_point_of_every_series(visit, gateway):
    task_id = run(gateway, "alice", *(step(name, "price-history", symbol=name) for name in ("AAPL", "MSFT")))
    (chart,) = (each for each in result(gateway, "alice", task_id)["artifacts"] if each["kind"] == "chart")
    page = visit("alice", f"task?id={task_id}")
    lines = page.locator(".chart > svg .line")
    expect(lines).to_have_count(2)
    assert [line.get_attribute("d").count(",") for line in lines.all()] == [len(chart["rows"])] * 2
    expect(page.locator(".chart li")).to_contain_text(chart["columns"][1:])
    expect(page.locator(".prose pre")).to_have_count(0)
    assert_accessible(page)
