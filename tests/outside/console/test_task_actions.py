"""What one can do on a task's page: signal, cancel, retry, rerun, follow up and erase."""

import re
import uuid

import httpx
import pytest
from playwright.sync_api import expect

from tests.outside.console.accessibility import assert_accessible
from tests.outside.console.helpers import ask, button, node, result, run, step, tab_to
from tests.outside.console.task_page import confirm, detail, lane

pytestmark = pytest.mark.outside


def shown_id(page):
    return page.locator(".heading code").text_content()


def open_rerun(page, name):
    node(page, name).click()
    button(detail(page, name), "Rerun from here").click()
    return page.get_by_role("alertdialog", name=f"Rerun from {name}")


def test_a_signal_is_sent_from_its_schemas_form_or_under_any_name(visit, gateway):
    schema = {"type": "object", "properties": {"parcel": {"type": "integer", "minimum": 1}}, "required": ["parcel"]}
    first = {"id": "first", "wait": {"signal": "shipped", "schema": schema}}
    task_id = run(gateway, "gina", first, {"id": "second", "wait": {"signal": "paid"}, "needs": ["first"]}, wait=0)
    page = visit("gina", f"task?id={task_id}")

    button(page, "Signal").click()
    page.get_by_label("Name").fill("paid")
    page.get_by_label("Data").fill("{oops")
    confirm(page, "Send")
    expect(page.get_by_role("alertdialog").get_by_role("alert")).to_contain_text("not JSON")
    assert_accessible(page)
    page.get_by_label("Data").fill("12345678901234567890")
    confirm(page, "Send")
    expect(page.get_by_text("The signal paid was sent.")).to_be_visible()
    button(page, "Send signal shipped").click()
    page.get_by_role("alertdialog").get_by_label("parcel").fill("7")
    confirm(page, "Send")

    expect(node(page, "second")).to_contain_text("from gina")
    outputs = {name: each["output"]["data"] for name, each in result(gateway, "gina", task_id)["results"].items()}
    assert outputs == {"first": {"parcel": 7}, "second": 12345678901234567890}


def test_a_cancel_by_keyboard_keeps_the_focus_and_its_retry_stays_in_the_thread(visit, gateway, tmp_path):
    steps = (
        step("a", "repeat", text="one"),
        step("b", "repeat", text="${a.text} more"),
        step("c", "hold", ["b"], until=str(tmp_path / "go")),
    )
    task_id = run(gateway, "alice", *steps, thread_id=(thread := uuid.uuid4().hex), wait=0)
    page = visit("alice", f"task?id={task_id}")
    expect(node(page, "c")).to_have_attribute("data-status", "running")
    tab_to(page, button(page, "Cancel"))
    page.keyboard.press("Enter")
    tab_to(page, button(page, "Cancel the task"))
    page.keyboard.press("Enter")
    expect(page.locator(".heading .badge")).to_have_text("Cancelled")
    expect(page.get_by_role("heading", level=1)).to_be_focused()

    (tmp_path / "go").touch()
    tab_to(page, button(page, "Retry"))
    page.keyboard.press("Enter")
    expect(page.locator(".heading .badge")).to_have_text("Completed")
    expect(page.get_by_role("link", name="Follow up")).to_have_attribute("href", re.compile(f"thread={thread}"))
    expect(node(page, "b")).to_have_attribute("data-status", "reused")
    node(page, "b").click()
    expect(detail(page, "b").locator(".data").first).to_contain_text('"text": "one more"')

    retry_id = shown_id(page)
    page.get_by_role("link", name=task_id).click()
    expect(page.locator(".sequel")).to_have_text(f"{retry_id}retryCompleted")
    expect(button(page, "Retry")).to_have_count(0)  # The mesh would refuse a second.


def test_a_follow_up_from_an_earlier_turn_shows_the_turn_that_it_will_act_on(visit, gateway):
    thread = uuid.uuid4().hex
    first, _ = (run(gateway, "alice", text=text, thread_id=thread) for text in ("Quote for Apple", "What is 6 * 7?"))
    page = visit("alice", f"task?id={first}")
    page.get_by_role("link", name="Follow up").click()
    expect(page.locator(".turn > header h2")).to_have_text(["Quote for Apple", "What is 6 * 7?"])
    expect(page.locator(".turn").last.locator(".prose")).to_be_in_viewport()
    ask(page, "export that")
    expect(page.locator(".turn").nth(2).locator(".prose")).to_contain_text("42")


def test_retry_is_not_offered_where_it_cannot_work(visit, gateway):
    undone = step("seat", "book", seat=1) | {"undo": {"capability": "look", "input": {"seat": 1}}}
    parent = run(gateway, "alice", {"id": "inner", "task": {"steps": [undone, step("no", "look", seat=13)]}})
    page = visit("alice", f"task?id={parent}")
    expect(button(page, "Retry")).to_be_visible()
    expect(button(page, "Erase")).to_have_count(0)

    # A sub-task in a plan with undos is retried through its parent.
    with page.expect_response(lambda response: "part=sequels" in response.url):
        page.locator(".links a").click()
    node(page, "no").click()
    expect(detail(page, "no")).to_contain_text("There is no seat 13.")
    expect(page.get_by_role("button", name=re.compile("Retry|Rerun"))).to_have_count(0)

    page = visit("olga", f"task?id={parent}&owner=alice")
    expect(button(page, "Erase")).to_be_visible()
    expect(button(page, "Retry")).to_have_count(0)


def test_a_rerun_sends_only_the_inputs_that_were_changed(visit, gateway):
    steps = step("a", "repeat", text="front"), step("b", "unlock", ["a"], door="${a.text}", password="open sesame")
    task_id = run(gateway, "alice", *steps)
    page = visit("alice", f"task?id={task_id}")
    dialog = open_rerun(page, "b")
    expect(dialog.get_by_label("door")).to_have_value("${a.text}")
    assert_accessible(page)
    dialog.get_by_label("door").fill("${nowhere.text}")
    confirm(page, "Rerun")
    expect(dialog.get_by_role("alert")).to_contain_text("nowhere")
    dialog.get_by_label("door").fill("back of ${a.text}")
    confirm(page, "Rerun")

    expect(page.locator(".facts").first).to_contain_text(f"Rerun of{task_id} from b, with a new b.door")
    expect(page.locator(".heading .badge")).to_have_text("Completed")
    expect(node(page, "a")).to_have_attribute("data-status", "reused")
    assert result(gateway, "alice", shown_id(page))["results"]["b"]["output"] == {
        "door": "back of front",
        "opened": True,
    }


def test_the_input_of_a_reused_step_keeps_its_secret(visit, gateway):
    steps = step("a", "unlock", door="front", password="open sesame"), step("b", "repeat", ["a"], text="x")
    rerun = run(gateway, "alice", **{"retry_of": run(gateway, "alice", *steps), "from": "b"})
    page = visit("alice", f"task?id={rerun}")
    lane(page, "a").click()
    expect(detail(page, "a")).to_contain_text('"password": "[secret]"')
    assert "sesame" not in page.content()


def test_a_rerun_repeats_an_effect_only_after_a_second_question(visit, gateway):
    task_id = run(gateway, "hana", step("seat", "book", seat=1))
    page = visit("hana", f"task?id={task_id}")
    open_rerun(page, "seat").get_by_role("textbox").fill("2")
    confirm(page, "Rerun")
    warning = page.get_by_role("alertdialog", name="Repeat what may have taken effect?")
    expect(warning).to_contain_text(f"seat (in task '{task_id}')")
    expect(warning).not_to_contain_text("--force")
    expect(button(warning, "Go back")).to_be_focused()
    page.keyboard.press("Enter")
    asked = {"task_id": task_id, "part": "sequels"}
    sequels = httpx.get(f"{gateway.url}/console-api/outline", params=asked, headers=gateway.headers("hana"), timeout=30)
    assert sequels.json()["later"] == []

    open_rerun(page, "seat").get_by_role("textbox").fill("2")
    confirm(page, "Rerun")
    confirm(page, "Rerun anyway")
    expect(page.locator(".facts").first).to_contain_text("Rerun of")
    expect(page.locator(".heading .badge")).to_have_text("Completed")
    assert result(gateway, "hana", shown_id(page))["results"]["seat"]["output"] == {"seat": 2}


def test_an_erasure_names_what_goes_and_leaves_none_of_it_on_the_page(visit, gateway):
    task_id = run(gateway, "ivy", step("a", "repeat", text="a private word"), labels={"customer": "private"})
    rerun = run(gateway, "ivy", **{"retry_of": task_id, "from": "a"})
    page = visit("olga", f"task?id={task_id}&owner=ivy")
    expect(page.locator(".prose")).to_contain_text("a private word")
    button(page, "Erase").click()
    expect(page.get_by_role("alertdialog", name="Erase 2 tasks?")).to_contain_text(rerun)
    assert_accessible(page)
    page.keyboard.press("Escape")
    assert result(gateway, "ivy", task_id)["erased"] is None

    button(page, "Erase").click()
    confirm(page, "Erase")
    expect(page.get_by_role("heading", name="An erased task")).to_be_focused()
    expect(page.locator(".empty")).to_contain_text("olga erased it")
    assert "private" not in page.content()
    expect(page.locator(".heading").get_by_role("button")).to_have_count(0)
    assert_accessible(page)


def test_the_page_follows_a_pending_erasure_to_its_end(visit, gateway):
    task_id = run(gateway, "ivy", step("a", "repeat", text="a private word"))
    page = visit("olga", f"task?id={task_id}&owner=ivy")
    button(page, "Erase").click()
    expect(page.get_by_role("alertdialog")).to_be_visible()
    pending = {"status": "pending", "reason": "It waits for the auditor."}
    page.route("**/erase?*", lambda route: route.fulfill(status=202, json=pending), times=1)
    confirm(page, "Erase")
    expect(page.get_by_text("It waits for the auditor.")).to_be_visible()
    expect(page.locator(".prose")).to_contain_text("a private word")

    httpx.post(f"{gateway.url}/job/{task_id}/erase?owner=ivy", headers=gateway.headers("olga"), timeout=60)

    expect(page.get_by_role("heading", name="An erased task")).to_be_visible()
    expect(page.get_by_text("not yet complete")).to_have_count(0)
    assert "private" not in page.content()
