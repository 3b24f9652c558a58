"""The console in Chromium, on a real gateway and mesh."""

import itertools
import json
import re
import uuid

import httpx
import pytest
from playwright.sync_api import expect

from tests.gateway import RunningGateway
from tests.ports import free_port

pytestmark = pytest.mark.outside

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script> ![a](http://outside.invalid/a.png) [b](javascript:c)"


def step(name, capability, needs=(), **input):
    return {"id": name, "capability": capability, "input": input, "needs": list(needs)}


def run(gateway, caller, *steps, wait=60, **task):
    task = {"task_id": uuid.uuid4().hex, **({"steps": steps, "parallel": True} if steps else {}), **task}
    reply = httpx.post(f"{gateway.url}/job?wait={wait}", json=task, headers=gateway.headers(caller), timeout=90)
    assert reply.is_success, reply.text
    return task["task_id"]


def result(gateway, caller, task_id):
    return httpx.get(f"{gateway.url}/job/{task_id}", headers=gateway.headers(caller), timeout=30).json()


def ask(page, task):
    page.get_by_role("textbox", name="Task").fill(task if isinstance(task, str) else json.dumps(task))
    page.keyboard.press("Enter")


def node(page, name):
    return page.locator(f'.step[data-step="{name}"]')


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(60):
        page.keyboard.press("Tab")
        if target.evaluate("node => node === document.activeElement"):
            return
    pytest.fail(f"Tab never reached {target}.")


def test_files_are_open_under_a_strict_policy_and_data_is_not(gateway):
    page = httpx.get(gateway.url)
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "trusted-types 'none'" in policy
    assert "unsafe" not in policy
    assert httpx.get(gateway.url, headers={"If-None-Match": page.headers["ETag"]}).status_code == 304
    assert httpx.get(f"{gateway.url}/console/..%2Fmarkdown.py").status_code == 404
    answer = f"{gateway.url}/console-api/answer?owner=alice&task_id={run(gateway, 'alice', text='What is 6 * 7?')}"
    audit = f"{gateway.url}/console-api/audit"
    assert [httpx.get(url).status_code for url in (answer, audit)] == [401, 401]
    assert httpx.get(audit, headers=gateway.headers("bob")).status_code == 403
    assert httpx.get(answer, headers=gateway.headers("bob")).status_code == 404


def test_sign_in_refuses_a_wrong_key_and_sign_out_forgets_the_right_one(visit, gateway):
    page = visit(None)
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_be_visible()
    page.get_by_label("API key").fill(f" {gateway.key('alice')} ")
    page.keyboard.press("Enter")
    expect(page.locator(".who")).to_contain_text("alice")
    button(page, "Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()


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


def test_tasks_are_filtered_and_only_an_operator_sees_everyones(visit, gateway):
    run(gateway, "carol", text="What is 2 + 2?")
    run(gateway, "carol", text="Stock price of ZZQXW")
    run(gateway, "dave", text="What is 3 + 3?")
    page = visit("carol", "tasks")
    rows = page.locator("tbody tr")
    expect(rows).to_contain_text(["ZZQXW", "2 + 2"])
    expect(rows).to_have_count(2)
    page.get_by_label("Status").select_option("failed")
    expect(rows).to_have_text([re.compile("ZZQXW")])
    page.get_by_label("Search").fill("nothing like it")
    expect(page.get_by_text("No tasks match")).to_be_visible()
    page = visit("local", "tasks?search=dave")
    page.get_by_role("link", name="3 + 3").click()
    expect(page.locator(".prose")).to_contain_text("6")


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


def test_the_inbox_shows_exactly_what_will_run_and_works_by_keyboard(visit, gateway):
    refund = step("pay", "refund", order=2**63 - 1, amount=40, note="a\u202eb")
    allowed = run(gateway, "alice", {"id": "inner", "task": {"steps": [refund]}}, wait=0)
    own = visit("alice", "approvals")
    expect(own.get_by_text("An operator must decide.")).to_be_visible()
    expect(button(own, "Approve")).to_have_count(0)
    page = visit("local")
    tab_to(page, page.get_by_role("link", name="Approvals"))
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


@pytest.mark.parametrize("place", ["approvals", "task", "ask"])
def test_a_double_click_is_one_decision_and_a_decided_card_keeps_its_place(visit, gateway, place):
    task_id = run(gateway, "local", *(step(f"pay{n}", "refund", order=n, amount=5) for n in range(5)))
    where = {"approvals": "approvals", "task": f"task?id={task_id}", "ask": f"ask?task={task_id}"}[place]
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
    def approve(task_id):
        url, decision = f"{gateway.url}/job/{task_id}/approve?owner=frank", {"step": "pay", "approved": True}
        httpx.post(url, json=decision, headers=gateway.headers("olga"), timeout=30).raise_for_status()

    refused, contested, unseen = waiting_refunds(gateway, "frank", 3)
    page = visit("local", "approvals")
    first, second, third = (page.locator(".approval", has_text=each) for each in (refused, contested, unseen))
    button(first, "Refuse").click()
    expect(first).to_contain_text("Refused refund")
    # The other operator's decision arrives between the click and its request.
    page.route("**/approve?*", lambda route: (approve(contested), route.continue_()), times=1)
    button(second, "Refuse").click()
    message = "Your refusal came too late. Step pay (refund) was already approved by olga, and it ran."
    expect(second.get_by_role("alert")).to_have_text(message)

    approve(unseen)
    expect(third).to_contain_text("Step pay (refund) was already approved by olga, and it ran.")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    expect(second.get_by_role("alert")).to_have_text(message)
    expect(page.locator('.notice[data-tone="good"]')).to_have_count(1)
    expect(first.locator('.notice[data-tone="good"]')).to_be_visible()
    assert [result(gateway, "frank", each)["status"] for each in (refused, contested)] == ["failed", "completed"]


def test_a_parent_s_page_decides_its_child_s_approval_and_not_its_own(visit, gateway):
    task_id = run(gateway, "alice", step("pay", "refund", order=111, amount=5), step("inner", "settle", order=222))
    page = visit("local", f"task?id={task_id}&owner=alice")
    expect(page.locator(".approval")).to_have_count(2)

    button(page.locator(".approval", has_text='"order": 222'), "Approve").click()

    expect(node(page, "inner")).to_have_attribute("data-status", "completed")
    assert [each["task_id"] for each in result(gateway, "alice", task_id)["approvals"]] == [task_id]
    clear_inbox(gateway, "alice", [task_id])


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


def test_questions_show_in_the_inbox_and_are_answered_there(visit, gateway):
    def question(name, words, **more):
        return {"id": name, "wait": {"signal": "answer", "question": words, **more}}

    inner = {"id": "inner", "task": {"steps": [question("many", "How many?", schema={"type": "integer"})]}}
    asked = (question("sure", HOSTILE, schema={"type": "boolean"}), question("why", "Why?"), inner)
    task_id = run(gateway, "hal", *asked, wait=0)
    inbox, own = visit("hal", "approvals"), visit("hal", f"task?id={task_id}")
    sure, why, many = (inbox.locator(".question", has_text=each) for each in (HOSTILE, "Why?", "How many?"))
    for page in (inbox, own):
        expect(page.locator(".question")).to_have_count(3)
        expect(page.locator("main img, main script")).to_have_count(0)

    button(sure, "No").click()
    expect(own.locator(".question", has_text=HOSTILE)).to_contain_text("It was answered by hal.")
    why.get_by_label("Answer").fill("42")
    button(why, "Answer").click()
    many.get_by_label("Answer").fill('"few"')
    inbox.keyboard.press("Enter")
    expect(many.get_by_role("alert")).to_contain_text("does not fit")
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

    expect(node(page, "pay")).to_have_text("Each: refund0 of 1Waiting")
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


def test_the_link_logs_in_and_its_token_leaves_the_address(visit, gateway):
    token = uuid.uuid4().hex
    with RunningGateway(gateway.mesh, (), {"TASKYARD_GATEWAY_TOKEN": token}) as private:
        pasted, opened = visit(None, at=private), visit(None, at=private)
        expect(pasted.get_by_label("API key")).to_be_visible()
        opened.goto("about:blank")
        for page in (pasted, opened):
            page.goto(f"{private.url}/#token={token}")
            expect(page.locator(".who")).to_have_text("localOperator")
            assert page.url == f"{private.url}/"
            page.reload()
            expect(page.locator(".who")).to_have_text("localOperator")


def test_a_wrong_key_past_the_limit_is_asked_for_again(visit, gateway):
    page = visit(None)
    limited = {"status": 429, "headers": {"WWW-Authenticate": "Bearer"}, "json": {"detail": "Too many wrong keys."}}
    expect(page.get_by_label("API key")).to_be_visible()
    page.route("**/me?*", lambda route: route.fulfill(**limited), times=1)
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("Too many wrong keys.")
    page.get_by_label("API key").fill(gateway.key("alice"))
    page.keyboard.press("Enter")
    expect(page.locator(".who")).to_contain_text("alice")


def test_the_catalog_the_agents_and_the_audit(visit, gateway):
    run(gateway, "alice", text="What is 6 * 7?")
    page = visit("local", "catalog")
    expect(page.get_by_role("heading", name="finance-agent")).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("billing")
    found = [re.compile(f"^{name}.*billing:writeHigh risk") for name in ("refund", "repay")]
    expect(page.locator(".entry")).to_have_text(found)
    page.keyboard.press("Control+a")
    page.keyboard.type("customer's money")
    expect(page.locator(".entry")).to_have_text(found[:1])
    page.get_by_role("link", name="Mesh").click()
    expect(page.get_by_role("row", name="desk-agent").locator("td")).to_contain_text(["desk-agent", "1 up", "0"])
    expect(page.get_by_role("table").last).to_contain_text("gateway")
    expect(page.locator(".audit")).to_contain_text(
        re.compile(r"The audit verifiesThe signed chain of [1-9][\d,]* events")
    )
    broken = {"verified": False, "checked_at": "2026-01-01T00:00:00Z", "problem": "Event 9 changed.", "checking": None}
    page.route("**/console-api/audit*", lambda route: route.fulfill(json=broken))
    expect(page.locator(".audit")).to_contain_text("The audit does not verifyEvent 9 changed.")
    expect(visit("bob", "mesh").locator(".audit")).to_contain_text("Only an operator")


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
    for task, problem in (("{oops", "must be JSON"), ('{"stepz": []}', "stepz")):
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


def test_with_no_login_it_opens_and_catches_up_after_its_gateway_is_killed(visit, gateway, tmp_path):
    address = {"TASKYARD_HTTP_ADDRESS": f"127.0.0.1:{free_port()}"}
    first = RunningGateway(gateway.mesh, (), address)
    page = visit(None, at=first)
    ask(page, {"steps": [step("a", "hold", until=str(tmp_path / "go")), step("b", "repeat", text="caught up")]})
    expect(node(page, "a")).to_have_attribute("data-status", "running")
    first.process.kill()
    expect(page.locator(".turn")).to_contain_text("Reconnecting")
    expect(page.locator(".banner")).to_contain_text("Reconnecting")
    (tmp_path / "go").touch()
    with RunningGateway(gateway.mesh, (), address):
        expect(page.locator(".prose")).to_contain_text("caught up")
        expect(page.get_by_text("Reconnecting")).to_have_count(0)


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
