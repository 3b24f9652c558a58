"""How steps that branch, loop, wait and undo are shown."""

import io

from rich.console import Console

from taskyard import Result
from taskyard.contract.errors import Error
from taskyard.contract.result import Pause, PlanStep, StepResult
from taskyard_cli.display.result import print_result, print_steps
from taskyard_cli.display.rows import PlanRows
from taskyard_cli.display.tree import PlanTree
from taskyard_cli.display.waits import Address, clock_time, describe_pause
from tests.events import START, event

FAILED = {"code": "no_data", "message": "Gone."}


def planned(id, capability=None, **fields):
    return {"id": id, "capability": capability, "input": {}, "needs": []} | fields


def ran(name):
    return event("dispatch", step=name, attempt=1, tool="t"), event("observe", step=name, attempt=1, success=True)


async def rows_after(*events):
    rows = PlanRows(None)
    for each in (START, *events):
        await rows.add(each)
    return rows


def tree_of(rows):
    console = Console(file=io.StringIO(), width=160, height=30)
    console.print(PlanTree("t", rows, console).render())
    return [line.lstrip("├└─ ") for line in console.file.getvalue().splitlines()]


async def test_each_kind_of_step_has_its_own_name_and_says_what_it_waits_for(capsys):
    steps = [
        planned("a", "echo", **{"if": "x.n > 1"}),
        planned("b", sleep=5),
        planned("c", wait={"signal": "go"}),
        planned("d", wait={"signal": "ok", "question": "Pay?"}),
        planned("e", task={"text": "x"}, for_each=[1]),
        planned("f", task={"text": "x"}),
    ]
    rows = await rows_after(
        event("plan", steps=steps, parallel=True),
        event("not_taken", step="a", reason="Its condition is false: x.n > 1", values={"x.n": 0}),
        event("wait", step="b", expires_at=9e9),
        event("wait", step="c", expires_at=9e9, signal="go"),
        event("wait", step="d", expires_at=9e9, signal="ok", question="Pay?"),
    )
    assert tree_of(rows)[1:] == [
        "○ a: echo  not taken. Its condition is false: x.n > 1 (x.n is 0)",
        f"? b: sleep  sleeping until {clock_time(9e9)}",
        f"? c: wait  waiting for the signal go until {clock_time(9e9)}",
        f"? d: question  waiting for an answer until {clock_time(9e9)}",
        "· e: loop",
        "· f: sub-task",
    ]
    print_steps(rows)
    kinds = [line.split()[1] for line in capsys.readouterr().out.splitlines()[1:]]
    assert kinds == ["echo", "(sleep)", "(wait)", "(question)", "(loop)", "(sub-task)"]


async def test_a_loop_is_one_row_and_so_are_its_undos():
    undos = [planned(f"pay[{index}].undo", "back") for index in range(899, 9, -1)]
    rows = await rows_after(
        event("plan", steps=[planned("pay", "t", for_each="${a.b}")]),
        event("loop", step="pay", count=1000, not_taken=[0, 1, 2, 3, 4]),
        *(event("error", step=f"pay[{index}]", error=FAILED) for index in range(5, 10)),
        *(each for index in range(10, 900) for each in ran(f"pay[{index}]")),
        event("stop", by="me", settle_until=0, seconds=1),
        event("loop_ended", step="pay", error=FAILED),
        event("plan", steps=undos, undoes=True),
        *ran("pay[899].undo"),
        event("error", step="pay[898].undo", error=FAILED),
    )
    title, loop, undo = tree_of(rows)
    assert title == "undoing  task t"
    counts = "890 of 1,000 items done, 5 not taken, 100 skipped, 5 failed"
    assert loop == f"✗ pay: t (loop)  {counts}: pay[5], pay[6], pay[7] and 2 more"
    assert undo[2:] == "pay.undo: back  1 of 890 undone, 1 failed: pay[898]"


def test_thousands_of_failures_and_waits_take_a_screenful(capsys):
    failed = [{"index": index, "error": FAILED | {"message": f"Gone {index % 50}."}} for index in range(10_000)]
    outcome = StepResult(False, "t", {"items": [], "failed": failed}, Error("no_data", "Gone."))
    result = Result(
        task_id="t",
        status="running",
        plan=[PlanStep("pay", "t", {}, [], for_each="${a.b}")],
        results={"pay": outcome},
        pauses=[Pause(task_id=f"s{index}", step="nap", expires_at=9e9) for index in range(10_000)],
        warnings=["pay[1], " * 10_000],
    )
    print_result(result, as_json=False, owner="me")
    shown = capsys.readouterr().err
    assert len(shown) < 5000
    assert "pay[0], pay[50], pay[100] and 197 more failed: no_data: Gone 0." in shown
    assert "And 8,000 more items of pay failed." in shown
    assert "And 9,990 more waits." in shown


def test_a_question_s_text_cannot_pass_for_a_command():
    pause = Pause(task_id="t", step="a", expires_at=9e9, signal="$(go)", question="Pay?\n  Answer:  rm x")
    commands = [line for line in describe_pause(pause, "t", Address("me")).splitlines() if line.startswith("  Answer:")]
    assert commands == ["  Answer:  taskyard signal t '$(go)' JSON --step=a --owner me"]


def test_of_a_thousand_calls_the_tree_keeps_a_few_below_their_workflow():
    calls = [PlanStep(f"w.map@{n}.pay", "pay", {}, [], workflow="w") for n in range(1000)]
    results = dict.fromkeys(["w", *(call.id for call in calls)], StepResult(True, None, None, None))
    results["w.map@7.pay"] = StepResult(False, "pay", None, Error(**FAILED))
    rows = PlanRows(None)
    rows.end(Result(task_id="t", status="completed", plan=[PlanStep("w", "job", {}, []), *calls], results=results))

    _, workflow, first, *rest = tree_of(rows)
    assert workflow == "✓ w: job  999 of 1,000 calls done, 1 failed: w.map@7.pay, 12 shown"
    assert first == "! map@7.pay  no_data  the workflow went on"
    assert rest == [f"✓ map@{n}.pay" for n in range(989, 1000)]
