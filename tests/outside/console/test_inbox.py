"""The console's inbox: approvals and questions."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect

from tests.outside.console.accessibility import assert_accessible
from tests.outside.console.helpers import HOSTILE, button, node, result, run, step, tab_to

pytestmark = pytest.mark.outside


@pytest.fixture(autouse=True)
def empty_inbox(gateway):
    """An operator's inbox shows the whole mesh, so each test starts and ends with nothing waiting."""

    def cancel_all():
        with httpx.Client(base_url=gateway.url, headers=gateway.headers("local"), timeout=90) as client:
            if tasks := client.get("/bulk/cancel?status=waiting&owner=*").json()["tasks"]:
                chosen = [{name: task[name] for name in ("task_id", "caller")} for task in tasks]
                client.post("/bulk/cancel", json={"tasks": chosen}).raise_for_status()

    cancel_all()
    yield
    cancel_all()


def test_the_inbox_shows_exactly_what_will_run_and_works_by_keyboard(visit, gateway):
    refund = step("pay", "refund", order=2**63 - 1, amount=40, note="a\u202eb")
    allowed = run(gateway, "alice", {"id": "inner", "task": {"steps": [refund]}}, wait=0)
    own = visit("alice", "approvals")  # Its first address.
    expect(own.get_by_text("An operator must decide.")).to_be_visible()
    expect(button(own, "Approve")).to_have_count(0)
    page = visit("local")
    tab_to(page, page.get_by_role("link", name="Inbox"))
    page.keyboard.press("Enter")
    expect(page.locator(".approval")).to_have_count(1)
    for text in ("alice wants to run refund", "billing:write", "High risk", "9223372036854775807", r"a\u202eb"):
        expect(page.locator(".approval")).to_contain_text(text)
    tab_to(page, button(page, "Approve"))
    page.keyboard.press("Enter")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    own.goto(f"{gateway.url}/#/task?id={allowed}")
    expect(own.locator(".heading .badge")).to_have_text("Completed")

    refused = run(
        gateway, "alice", step("pay", "refund", order=1, amount=900), wait=0, task_id=".."
    )  # No path can hold it.
    own.goto(f"{gateway.url}/#/task?id={refused}")
    expect(node(own, "pay")).to_have_attribute("data-status", "waiting")
    page.get_by_label("Reason").fill("Too much")
    button(page, "Refuse").click()
    expect(node(own, "pay")).to_have_attribute("data-status", "failed")
    expect(own.locator(".prose")).to_contain_text("Too much")


def waiting_refunds(gateway, caller, count):
    return [run(gateway, caller, step("pay", "refund", order=number, amount=5)) for number in range(count)]


def clear_inbox(gateway, caller, task_ids):
    for task_id in task_ids:
        httpx.delete(f"{gateway.url}/job/{task_id}", headers=gateway.headers(caller), timeout=30).raise_for_status()


@pytest.mark.parametrize("place", ["inbox", "task", "ask"])
def test_a_double_click_is_one_decision_and_a_decided_card_keeps_its_place(visit, gateway, place):
    task_id = run(gateway, "local", *(step(f"pay{n}", "refund", order=n, amount=5) for n in range(5)))
    where = {"inbox": "inbox", "task": f"task?id={task_id}", "ask": f"ask?task={task_id}"}[place]
    page = visit("local", where)
    cards, decisions = page.locator(".approval"), []
    page.on("request", lambda request: "/approve" in request.url and decisions.append(request.post_data_json))
    expect(cards).to_have_count(5)

    # The last gap is as long as it takes for the page to show all that the first click changed.
    for number, gap in enumerate((150, 300, 450, None)):
        approve = button(cards.nth(number), "Approve")
        approve.scroll_into_view_if_needed()
        box, before = approve.bounding_box(), cards.nth(number + 1).bounding_box()
        point = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        page.mouse.click(*point)
        if gap:
            page.wait_for_timeout(gap)
            page.mouse.click(*point)
        expect(cards.nth(number)).to_contain_text("Approved refund")
        page.mouse.click(*point)
        assert len(decisions) == number + 1
        assert cards.nth(number + 1).bounding_box() == pytest.approx(before, abs=1)

    expect(cards).to_have_count(5)
    assert len(result(gateway, "local", task_id)["approvals"]) == 1
    clear_inbox(gateway, "local", [task_id])
    expect(cards.last).to_contain_text("waits no more, and did not run")


def test_a_refusal_that_comes_after_an_approval_says_for_good_that_the_step_ran(visit, gateway):
    refused, contested, unseen = waiting_refunds(gateway, "frank", 3)
    page = visit("local", "inbox")
    first, second, third = (page.locator(".approval", has_text=each) for each in (refused, contested, unseen))
    button(first, "Refuse").click()
    expect(first).to_contain_text("Refused refund")
    # The other operator's decision arrives between the click and its request.
    page.route("**/approve?*", lambda route: (decide(gateway, contested, "frank"), route.continue_()), times=1)
    button(second, "Refuse").click()
    message = "Your refusal came too late. Step pay (refund) was already approved by olga, and it ran."
    expect(second.get_by_role("alert")).to_have_text(message)

    decide(gateway, unseen, "frank")
    expect(third).to_contain_text("Step pay (refund) was already approved by olga, and it ran.")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    expect(second.get_by_role("alert")).to_have_text(message)
    expect(page.locator('.notice[data-tone="good"]')).to_have_count(0)
    expect(first.locator('.notice[data-tone="off"]')).to_be_visible()
    assert [result(gateway, "frank", each)["status"] for each in (refused, contested)] == ["failed", "completed"]


def test_a_parent_s_page_decides_its_child_s_approval_and_not_its_own(visit, gateway):
    task_id = run(gateway, "alice", step("pay", "refund", order=111, amount=5), step("inner", "settle", order=222))
    page = visit("local", f"task?id={task_id}&owner=alice")
    expect(page.locator(".approval")).to_have_count(2)

    button(page.locator(".approval", has_text='"order": 222'), "Approve").click()

    expect(node(page, "inner")).to_have_attribute("data-status", "completed")
    assert [each["task_id"] for each in result(gateway, "alice", task_id)["approvals"]] == [task_id]
    clear_inbox(gateway, "alice", [task_id])


def test_questions_show_in_the_inbox_and_are_answered_there(visit, gateway):
    def question(name, words, **more):
        return {"id": name, "wait": {"signal": "answer", "question": words, **more}}

    inner = {"id": "inner", "task": {"steps": [question("many", "How many?", schema={"type": "integer"})]}}
    asked = (question("sure", HOSTILE, schema={"type": "boolean"}), question("why", "Why?"), inner)
    task_id = run(gateway, "hal", *asked, wait=0)
    inbox, own = visit("hal", "inbox"), visit("hal", f"task?id={task_id}")
    sure, why, many = (inbox.locator(".question", has_text=each) for each in (HOSTILE, "Why?", "How many?"))
    for page in (inbox, own):
        expect(page.locator(".question")).to_have_count(3)
        expect(page.locator("main img, main script")).to_have_count(0)

    button(sure, "No").click()
    expect(own.locator(".question", has_text=HOSTILE)).to_contain_text("Step sure was answered by hal.")
    why.get_by_label("Answer").fill("42")
    button(why, "Answer").click()
    many.get_by_label("Answer").fill('"few"')
    inbox.keyboard.press("Enter")
    expect(many.locator(".error")).to_contain_text("Type a whole number")
    many.get_by_label("Answer").fill("3")
    inbox.keyboard.press("Enter")

    expect(own.locator(".heading .badge")).to_have_text("Completed")
    expect(inbox.get_by_text("Nothing is waiting")).to_be_visible()
    results = result(gateway, "hal", task_id)["results"]
    answers = [each["output"]["data"] for each in (results["sure"], results["why"])]
    assert (answers, results["inner"]["output"]["results"]["many"]["output"]["data"]) == ([False, "42"], 3)


def test_approvals_of_items_and_undos_are_decided_and_undos_show_their_results(visit, gateway):
    order = {"order": "${item}", "amount": 5}
    task_id = run(
        gateway,
        "local",
        step("seat", "book", seat=1) | {"undo": {"capability": "book", "input": {"seat": 13}}},
        step("pay", "refund", ["seat"], **order) | {"for_each": [7], "undo": {"capability": "refund", "input": order}},
        step("last", "book", ["pay"], seat=13),
        wait=0,
    )
    page = visit("local", f"task?id={task_id}")

    expect(node(page, "pay")).to_have_text("Each: refundpayWaiting0 of 1")
    button(page.locator(".approval", has_text="pay[0]"), "Approve").click()
    undo = page.locator(".approval", has_text="to undo pay[0]")
    expect(undo).to_be_visible()
    expect(page.locator(".waits")).to_contain_text("The step last failed. The task has stopped")
    expect(node(page, "pay")).to_contain_text("Undoing")
    expect(button(page, "Cancel")).to_have_count(0)
    button(undo, "Approve").click()

    expect(page.locator(".heading .badge")).to_have_text("Failed")
    expect(node(page, "pay")).to_contain_text("Undone")
    expect(node(page, "seat")).to_contain_text("Undo failed")
    undos = page.locator('details[data-step$=".undo"] > summary')
    expect(undos).to_contain_text(["Undo: refundpay[0]", "Undo: bookseat"])
    undos.last.click()
    expect(page.locator(".timeline .detail")).to_contain_text("There is no seat 13.")


def test_a_workflow_takes_a_text_a_number_and_an_approval(visit, gateway):
    task_id = run(gateway, "olga", step("w", "survey"), step("pay", "repayments"), wait=0)
    page = visit("olga", f"task?id={task_id}")
    button(page, "Approve").click()
    button(page, "No").click()
    for name in ("w.ask:2", "w.ask:3"):
        page.get_by_label(f"Question of step {name}").get_by_label("Answer").fill("12")
        page.keyboard.press("Enter")
    for name in ("w", "pay"):
        expect(node(page, name)).to_have_attribute("data-status", "completed")
    assert result(gateway, "olga", task_id)["results"]["w"]["output"] == [False, "12", 12]


def decide(gateway, task_id, owner, approved=True):
    url, decision = f"{gateway.url}/job/{task_id}/approve?owner={owner}", {"step": "pay", "approved": approved}
    httpx.post(url, json=decision, headers=gateway.headers("olga"), timeout=30).raise_for_status()


def test_many_wait_in_pages_oldest_first_and_nothing_moves_or_is_lost(visit, gateway):
    late = step("pay", "refund", ["gate"], order=99, amount=5)
    eldest = run(gateway, "gus", {"id": "gate", "wait": {"signal": "go"}}, late, wait=0)
    first = waiting_refunds(gateway, "gus", 21)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: waiting_refunds(gateway, "gus", 6), range(4)))
    page = visit("local", "inbox")
    cards, summary, fetched = page.locator(".approval"), page.locator(".summary"), []
    expect(summary).to_have_text("45 tasks wait, oldest first")
    expect(cards).to_contain_text(first[:20])
    expect(page.get_by_role("link", name="Inbox")).to_contain_text("45")
    page.on("request", lambda request: "/job/" in request.url and fetched.append(request.url))

    cards.nth(19).get_by_label("Reason").fill("Half a thought")
    button(cards.nth(18), "Approve").hover()
    before = [cards.nth(number).bounding_box() for number in (18, 19)]
    httpx.post(f"{gateway.url}/job/{eldest}/signal/go", headers=gateway.headers("gus"), timeout=30).raise_for_status()
    waiting_refunds(gateway, "gus", 1)
    expect(summary).to_contain_text("47 tasks")
    expect(cards.nth(20)).to_contain_text(eldest)
    assert {eldest in url for url in fetched} == {True}, "Only a task that is new or has changed is read."

    decide(gateway, first[0], "gus")
    expect(cards.first).to_contain_text("was already approved by olga, and it ran.")
    page.mouse.down()
    page.mouse.up()
    expect(cards.nth(18)).to_contain_text("Approved refund (step pay) for gus. It ran.")
    for number, box in zip((18, 19), before, strict=True):
        assert cards.nth(number).bounding_box() == pytest.approx(box, abs=1)

    typed_in = page.locator(".approval", has_text=first[19])
    typed_in.get_by_role("link").click()
    expect(node(page, "pay")).to_be_visible()
    page.go_back()
    expect(typed_in.get_by_label("Reason")).to_have_value("Half a thought")
    expect(typed_in).to_be_in_viewport()

    page.get_by_role("link", name="Next").click()
    expect(page.locator(".approval", has_text=first[1])).to_have_count(0)
    expect(cards).to_have_count(20)
    page.get_by_role("link", name="Next").click()
    expect(cards).to_have_count(5)
    page.reload()
    expect(cards).to_have_count(5)
    page.get_by_label("Search").fill(first[7])
    page.keyboard.press("Enter")
    expect(cards).to_contain_text([first[7]])
    expect(summary).to_have_text("1 task waits, oldest first")


def test_a_long_loop_does_not_hide_the_task_behind_it(visit, gateway):
    loop = step("pay", "refund", order="${item}", amount=5) | {"for_each": list(range(12)), "max_parallel": 12}
    run(gateway, "gus", loop)
    (behind,) = waiting_refunds(gateway, "gus", 1)
    page = visit("local", "inbox")
    expect(page.get_by_text("2 more will show")).to_be_visible()
    expect(page.locator(".approval", has_text=behind)).to_be_visible()
    button(page, "Show more").click()
    expect(page.locator(".approval")).to_have_count(13)


def lose_reply(route):
    route.fetch()
    route.abort()


def test_a_decision_with_no_reply_says_what_became_of_it(visit, gateway):
    arrived, dropped = waiting_refunds(gateway, "gus", 2)
    failing = run(gateway, "gus", step("pay", "refund", order=1, amount=5) | {"criteria": ["receipt"]})
    page = visit("local", "inbox")
    first, second, third = (page.locator(".approval", has_text=each) for each in (arrived, dropped, failing))

    page.route("**/approve?*", lose_reply, times=1)
    button(first, "Approve").click()
    expect(first.get_by_role("status")).to_have_text("Approved refund (step pay) for gus. It ran.")

    page.route("**/approve?*", lambda route: route.abort(), times=1)
    second.get_by_label("Reason").fill("No receipt")
    button(second, "Refuse").click()
    expect(second.get_by_role("alert")).to_contain_text("Step pay still waits.")
    assert_accessible(page)
    button(second, "Refuse").click()
    expect(second.get_by_role("status")).to_have_text("Refused refund (step pay) for gus. It did not run.")
    assert "No receipt" in result(gateway, "gus", dropped)["answer"]

    button(third, "Approve").click()
    expect(third.get_by_role("alert")).to_contain_text("Approved refund (step pay) for gus. It failed: ")


def test_a_question_is_a_form_and_an_answer_with_no_reply_is_found(visit, gateway):
    fields = {
        "code": {"type": "string"},
        "days": {"type": "integer", "minimum": 1},
        "mail": {"type": "string", "format": "email"},
        "pin": {"type": "string", "writeOnly": True},
        "note": {"type": "string"},
    }
    schema = {"type": "object", "properties": fields, "required": ["code", "days"]}
    task_id = run(gateway, "hal", {"id": "terms", "wait": {"signal": "terms", "question": "Terms?", "schema": schema}})
    page = visit("local", "inbox")
    for name, text in {"Code": "007", "Days": "0", "Mail": "nobody", "Pin": "hush-hush"}.items():
        page.get_by_label(name, exact=True).fill(text)
    page.get_by_role("link", name="Catalog").click()
    expect(page.get_by_role("heading", name="Catalog")).to_be_visible()
    page.get_by_role("link", name="Inbox").click()

    button(page, "Answer").click()
    expect(page.locator("[aria-invalid] + .error")).to_have_text("It must be at least 1.")
    assert_accessible(page)
    page.get_by_label("Days").fill("30")
    page.keyboard.press("Enter")
    expect(page.locator("[aria-invalid] + .error")).to_contain_text("is not a 'email'")
    expect(page.get_by_label("Mail", exact=True)).to_be_focused()
    page.get_by_label("Mail", exact=True).clear()
    page.route("**/signal/terms?*", lose_reply, times=1)
    page.keyboard.press("Enter")

    expect(page.locator(".question footer")).to_contain_text("Answered step terms with")
    expect(page.locator(".question footer")).not_to_contain_text("hush")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    answer = result(gateway, "hal", task_id)["results"]["terms"]["output"]["data"]
    assert answer == {"code": "007", "days": 30, "pin": "hush-hush"}
