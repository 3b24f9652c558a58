"""The console's list of tasks: finding them, and cancelling or retrying many."""

import re
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect

from tests.mesh import eventually_sync
from tests.outside.console.accessibility import assert_accessible
from tests.outside.console.helpers import button, result, run, step

pytestmark = pytest.mark.outside

WAIT = {"id": "w", "wait": {"signal": "go"}}


def titles(page):
    return page.locator("tbody .main > a")


def row(page, task_id):
    return page.locator("tbody tr", has=page.locator(f'code[title="{task_id}"]'))


def run_many(gateway, caller, count, *steps):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda _: run(gateway, caller, *steps, wait=0), range(count)))


def listed(gateway, caller, **filters):
    return len(
        httpx.get(f"{gateway.url}/job", params=filters, headers=gateway.headers(caller), timeout=30).json()["tasks"]
    )


def test_the_server_filters_and_the_address_holds_the_filters(visit, gateway):
    own, long = uuid.uuid4().hex, "c" * 100
    labels = {"test": own}
    run(gateway, "carol", text="What is 2 + 2?", labels=labels | {"shop": "north"})
    run(gateway, "carol", text="Stock price of ZZQXW", labels=labels)
    run(gateway, long, text="What is 3 + 3?", labels=labels)
    expect(titles(visit("carol", f"tasks?labels=test={own}&owner={long}"))).to_contain_text(["ZZQXW", "2 + 2"])
    page = visit("local", "tasks")
    page.get_by_label("Label", exact=True).fill(f"test={own}")
    page.keyboard.press("Enter")
    expect(titles(page)).to_have_count(3)
    assert titles(page).first.bounding_box()["width"] > 400
    assert_accessible(page)
    addresses = []
    for act, found in (
        (lambda: page.get_by_label("Caller").fill(long), "3 + 3"),
        (lambda: page.get_by_label("Status").select_option("failed"), "ZZQXW"),
        (lambda: page.get_by_label("Capability").fill("stock-quote"), "ZZQXW"),
        (lambda: page.get_by_label("Search").fill("zzqxw"), "ZZQXW"),
        (lambda: button(page, "shop=north").click(), "2 + 2"),
    ):
        act()
        expect(titles(page)).to_have_text([re.compile(re.escape(found))])
        addresses.append(page.url)
        page.go_back()
        expect(titles(page)).to_have_count(3)
    added = [f"owner={long}", "status=failed", "capability=stock-quote", "text=zzqxw", "labels=shop%3Dnorth"]
    assert all(part in address for part, address in zip(added, addresses, strict=True))
    page.get_by_label("Started").select_option("range")
    page.get_by_label("Before").fill("2001-01-01T00:00")
    expect(page.get_by_text("No tasks match")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Before")).to_have_value("2001-01-01T00:00")
    page.get_by_label("Started").select_option("1h")
    page.get_by_role("link", name="3 + 3").click()
    expect(page.locator(".prose")).to_contain_text("6")


def test_older_tasks_are_found_stay_up_to_date_and_are_still_there_after_back(visit, gateway):
    old = run(gateway, "hoarder", WAIT, step("a", "look", seat=1), wait=0)
    page = visit("hoarder", "tasks")
    expect(row(page, old)).to_contain_text("Running")
    run_many(gateway, "hoarder", 55, step("a", "repeat", text="filler"))
    eventually_sync(lambda: listed(gateway, "hoarder", status="completed") == 55, 90)
    page.reload()
    expect(titles(page)).to_have_count(50)
    for words in (old, "look"):
        page.get_by_label("Search").fill(words)
        expect(titles(page)).to_have_text(["wait for go, look"])
        page.get_by_label("Search").fill("")
        expect(titles(page)).to_have_count(50)
    button(page, "Load older tasks").click()
    link = row(page, old).get_by_role("link")
    link.focus()
    top = link.bounding_box()["y"]
    run(gateway, "hoarder", text="What is 1 + 1?")
    httpx.post(f"{gateway.url}/job/{old}/signal/go", json={}, headers=gateway.headers("hoarder")).raise_for_status()
    expect(row(page, old)).to_contain_text("Completed")
    expect(button(page, "Show 1 newer task")).to_be_visible()
    assert link.bounding_box()["y"] == top
    page.keyboard.press("Enter")
    expect(titles(page)).to_have_count(0)
    page.go_back()
    expect(link).to_be_focused()
    assert link.bounding_box()["y"] == top
    button(page, "Show 1 newer task").click()
    expect(titles(page).first).to_have_text("What is 1 + 1?")


def test_a_selection_is_cancelled_by_keyboard_and_each_outcome_is_told(visit, gateway):
    own = {"labels": {"test": uuid.uuid4().hex}}
    spared, stopped, racing = (run(gateway, "erin", WAIT, wait=0, **own) for _ in range(3))
    done = run(gateway, "erin", text="What is 1 + 2?", **own)
    page = visit("olga", f"tasks?labels=test={own['labels']['test']}")
    expect(page.locator("tbody .badge", has_text="Running")).to_have_count(3)
    for task_id in (done, stopped, racing):
        row(page, task_id).get_by_role("checkbox").press("Space")
    page.keyboard.press("Enter")
    expect(button(page, "Retry…")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    dialog = page.get_by_role("alertdialog", name="Cancel 2 tasks?")
    assert set(dialog.locator("li code").all_text_contents()) == {stopped, racing}
    expect(dialog).to_contain_text("Left alone: already ended (1).")
    assert_accessible(page)
    page.keyboard.press("Escape")
    assert result(gateway, "erin", stopped)["status"] == "running"
    page.keyboard.press("Enter")
    expect(dialog).to_be_visible()
    httpx.post(f"{gateway.url}/job/{racing}/signal/go", json={}, headers=gateway.headers("erin")).raise_for_status()
    expect(row(page, racing)).to_contain_text("Completed")
    button(page, "Cancel 2 tasks").press("Enter")
    report = page.get_by_role("region", name="Cancelled 1 of 2 tasks")
    expect(report.locator("li")).to_contain_text([f"{racing}Had already ended: completed", f"{stopped}Cancelled"])
    expect(page.locator(":focus .report")).to_be_visible()
    assert [result(gateway, "erin", each)["status"] for each in (spared, stopped)] == ["running", "cancelled"]
    assert_accessible(page)


def test_a_retry_takes_only_what_can_be_retried_and_never_twice(visit, gateway):
    own = {"labels": {"test": uuid.uuid4().hex}}
    mine, _ = (run(gateway, caller, step("a", "look", seat=13), **own) for caller in ("olga", "frank"))
    page = visit("olga", f"tasks?status=failed&labels=test={own['labels']['test']}")
    expect(titles(page)).to_have_count(2)
    page.get_by_label("Select every task shown").check()
    button(page, "Retry…").click()
    expect(page.get_by_role("alertdialog")).to_contain_text("Left alone: another caller's (1).")
    button(page, "Retry 1 task").click()
    link = page.get_by_role("region", name="Retried 1 of 1 task").get_by_role("link", name="Its retry")
    retry = link.get_attribute("href").partition("id=")[2]
    assert result(gateway, "olga", retry)["retry_of"] == mine
    row(page, mine).get_by_role("checkbox").check()
    button(page, "Retry…").click()
    expect(page.get_by_role("alert")).to_have_text("None of them can be retried. Left alone: already retried (1).")


def test_all_that_match_reaches_past_the_rows_and_a_lost_reply_is_not_sent_again(visit, gateway):
    run_many(gateway, "flooder", 51, WAIT)
    eventually_sync(lambda: listed(gateway, "flooder") == 51, 90)
    page = visit("flooder", "tasks?status=running")
    expect(page.get_by_text("50 of 51 tasks")).to_be_visible()
    page.get_by_label("Select every task shown").check()
    button(page, "Select all that match").click()
    button(page, "Cancel…").click()
    expect(page.get_by_role("alertdialog").locator("li")).to_have_count(51)
    page.route("**/bulk/cancel?*", lambda route: (route.fetch(), route.abort()))
    button(page, "Cancel 51 tasks").click()
    expect(page.get_by_role("alert")).to_contain_text("Some of the tasks may have been cancelled.")
    expect(page.get_by_role("alertdialog")).to_have_count(0)
    expect(page.get_by_text("No tasks match")).to_be_visible()
