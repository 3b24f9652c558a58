import asyncio
import io
import json

from rich.console import Console

from taskyard import Result
from taskyard.contract.result import PlanStep, StepResult
from taskyard.journal.facts import EVENT_TYPES
from taskyard_cli.display.events import event_line
from taskyard_cli.display.markdown import print_markdown
from taskyard_cli.display.result import print_result
from taskyard_cli.display.rows import PlanRows
from taskyard_cli.display.tree import PlanTree
from taskyard_cli.display.waits import clock_time
from tests.events import APPROVAL, START, event

HOSTILE = "\x1b]0;title\x07\x9b2J\r\u202e[bold red]x[/nope] &#x202e; &#27;"
LATER = clock_time(9e9)


def obeyed(text):
    return set(text) & set("\x1b\x07\x9b\r\u202e")


async def feed(rows, *events):
    for each in (START, *events):
        await rows.add(each)


def shown(*events, result=None):
    console = Console(file=io.StringIO(), width=120, height=12)
    with PlanTree("t", rows := PlanRows(None), console) as tree:
        asyncio.run(feed(rows, *events))
        if result:
            tree.on_result(result)
    return console.file.getvalue()


def plan(*names):
    return event(
        "plan", steps=[{"id": name, "capability": "echo", "input": {"value": 1}, "needs": []} for name in names]
    )


def test_the_tree_shows_where_each_step_stands():
    text = shown(
        plan("a", "b", "c"),
        event("dispatch", step="a", attempt=1, tool="loud-echo"),
        event("observe", step="a", attempt=1, success=True),
        event("error", step="b", error={"code": "no_data", "message": "Nothing."}),
    )
    assert text.strip().splitlines() == [
        "running  task t",
        "├── ✓ a: echo  value=1  via loud-echo",
        "├── ✗ b: echo  value=1  no_data: Nothing.",
        "└── · c: echo  value=1",
    ]


def test_the_tree_says_why_a_step_waits_or_is_tried_again():
    text = shown(
        plan("a", "b"),
        event("approval_required", step="a", approvals=[APPROVAL]),
        event("dispatch", step="b", attempt=1, tool="echo"),
        event("observe", step="b", attempt=1, success=False),
        event("revise", step="b", action="retry", tool="echo", reason="It was down."),
        event("dispatch", step="b", attempt=2, tool="echo"),
    )
    assert "? a: echo  value=1  needs an operator's approval" in text
    assert "b: echo  value=1  retry: It was down." in text


def test_a_result_that_beats_its_events_fills_the_tree():
    done = {"a": StepResult(True, "echo", {}, None)}
    result = Result(task_id="t", status="completed", plan=[PlanStep("a", "echo", {}, [])], results=done)
    assert "✓ a: echo" in shown(result=result)


def test_a_plan_too_long_for_the_screen_keeps_its_failures():
    text = shown(plan(*map(str, range(500))), event("error", step="400", error={"code": "denied", "message": ""}))
    assert "✗ 400" in text
    assert "and 492 more steps" in text


def test_a_tool_cannot_write_escapes_or_markup_to_the_terminal(capsys):
    failure = event("error", step="a", error={"code": "no_data", "message": HOSTILE})
    result = Result(task_id="t", status="completed", answer=HOSTILE, warnings=[HOSTILE])
    print_markdown(HOSTILE)
    print_result(result, as_json=False, owner="me")
    for text in (*capsys.readouterr(), shown(plan("a"), failure), event_line(failure, with_task=True)):
        assert not obeyed(text)
        assert "[bold red]x[/nope]" in text


def test_tail_says_something_of_every_type_of_event():
    error = {"code": "denied", "message": "No."}
    lines = [
        (event("start", retry_of="t0"), "a retry of t0"),
        (event("plan", steps=[], question="Which city?"), "asks: Which city?"),
        (event("budget", budget={"usd": 1.0}), "lowered it to usd=1.0"),
        (event("route", step="a", capability="pay", tools=["x", "y"]), "a: pay -> x, y"),
        (event("deny", step="a", error=error), "a: denied: No."),
        (event("grant", step="a", scope="pay:write", tool="x"), "a: pay:write for x"),
        (event("dispatch", step="a", tool="x", input={"n": 1}), "a: x n=1"),
        (event("subtask", step="a", subtask="s"), "a: s started"),
        (event("subtask", step="a", subtask="s", spent={"steps": 1}), "a: s ended"),
        (event("subtask_reused", step="a", subtask="s"), "a: s was asked for again, and is not repeated"),
        (event("large_input", step="a", size=70_000), "a: references copy 70,000 bytes into its input"),
        (event("observe", step="a", success=True), "a: done"),
        (event("review", step="a", accepted=True), "a: meets its criteria"),
        (event("review", step="a", accepted=False, unmet=["no price", "no date"]), "a: unmet: no price; no date"),
        (event("revise", step="a", action="fallback", tool="y", reason="Down."), "a: fallback with y. Down."),
        (event("approval_required", step="a", approvals=[{"tool": "x", "input": {"n": 1}}]), "a: x n=1"),
        (event("approval_decided", step="a", approved=True, by="op"), "a: approved by op."),
        (event("approval_decided", step="a", approved=False, by="op", reason="Too much"), "refused by op. Too much"),
        (event("approval_decided", step="a", approved=False), "a: nobody decided in time"),
        (event("approval_decided", step="a", approved=None), "a: its sub-task waits no more"),
        (event("error", step="a", error=error), "a: denied: No."),
        (event("not_taken", step="a", reason="It is false: b.n > 1", values={"b.n": 0}), "b.n > 1 (b.n is 0)"),
        (event("loop", step="a", count=2000, not_taken=[1, 2]), "a: 2,000 items, 2 not taken"),
        (event("loop_ended", step="a"), "a: done"),
        (event("loop_ended", step="a", error=error), "a: denied: No."),
        (event("wait", step="a", expires_at=9e9), f"a: sleeps until {LATER}"),
        (event("wait", step="a", expires_at=9e9, signal="go"), f"a: waits for the signal go until {LATER}"),
        (event("wait", step="a", expires_at=9e9, signal="go", question="Pay?"), "and asks: Pay?"),
        (event("wait_ended", step="a"), "a: its time is up"),
        (event("wait_ended", step="a", signal_id="7"), "a: took the signal with the id 7"),
        (event("signal", name="go", by="ann", signal_id="7", data=False), "go from ann, with the id 7: false"),
        (event("signal_passed", name="go", to_task="s", to_step="b"), "go goes on to step b of sub-task s"),
        (event("subtask_paused", step="a", subtask="s", pauses=[{"step": "b"}]), "its sub-task s is paused at b"),
        (event("subtask_paused", step="a", subtask="s", pauses=[]), "a: its sub-task goes on"),
        (event("undos_adopted", step="a", subtask="s", undos={"b": "x"}), "leaves the undos of b to this task"),
        (event("stop", by="ann"), "cancelled by ann"),
        (event("plan", undoes=True, steps=[{"id": "b.undo"}, {"id": "a[0].undo"}]), "in this order: b, a[0]"),
        (event("plan", workflow="w", steps=[], calls=[{"key": "now", "kind": "value"}]), "w: records now"),
        (event("plan", workflow="w", steps=None, calls=None), "w: adds too many calls to list"),
        (event("execution", step="w", version=2, replica="r", replayed=3), "3 recorded calls, with version 2 on r"),
        (event("suspend", step="w", reason="wait"), "w: lets go of its worker while it waits"),
        (event("suspend", step="w", reason="code", differs="It pays 7."), "w: waits for other code. It pays 7."),
        (event("drop", step="w", key="sleep"), "w: no longer waits for sleep"),
        (event("queued", step="a", tool="x", reason="paused"), "a: waits for x, which is paused"),
        (event("dequeued", step="a", tool="x", seconds=94.3), "a: has its turn at x, after 94.3 s"),
        (event("takeover"), "a planner took the task up"),
        (event("park", until=1.0), "while it waits"),
        (event("finish", status="completed"), "completed"),
    ]
    assert {each["type"] for each, _ in lines} == set(EVENT_TYPES.values())
    for each, ending in lines:
        assert event_line(each, with_task=False).endswith(ending)


def test_json_is_safe_on_a_terminal_and_loses_nothing(capsys):
    print_result(Result(task_id="t", status="completed", answer=HOSTILE), as_json=True, owner="me")
    text = capsys.readouterr().out
    assert not obeyed(text)
    assert json.loads(text)["answer"] == HOSTILE


def test_a_model_s_words_show_while_they_come_and_then_give_way_to_the_result():
    console = Console(file=io.StringIO(), width=120, height=20)
    tree = PlanTree("t", rows := PlanRows(None), console)
    step = {"id": "answer:1", "capability": "model-answer", "input": {"brief": {"request": "x"}}, "needs": []}
    asyncio.run(feed(rows, event("plan", role="answer", steps=[step])))
    for piece in ("It is ", f"42. {HOSTILE}"):
        tree.on_text(piece)
    console.print(tree.render())
    tree.on_result(Result(task_id="t", status="completed"))
    console.print(tree.render())

    lines = console.file.getvalue().split("\n")
    assert lines[1] == "└── · the model answers"
    assert lines[3].startswith("It is 42.")
    assert lines[4:] == ["completed  task t", ""]
    assert not obeyed(lines[3])
