"""The commands, with tasks that branch, loop, wait and undo."""

import contextlib
import json
import os
import pty
import re
import select
import shlex
import signal
import subprocess

from taskyard_cli.local.process_group import taskyard_command
from tests.mesh import eventually
from tests.probing import ledger, new_id, open_gate, plan, step, steps_that

DAYS = 3 * 86400


def undone_by(capability, **input):
    return {"undo": {"capability": capability, "input": input}}


def question(id, schema=None):
    return {"id": id, "wait": {"signal": id, "question": f"What about {id}?", "schema": schema}}


def paste(mesh, text, label, data=None, **options):
    """Run the command that the text gives after this label."""
    words = shlex.split(re.search(rf"{label} +(.*)", text)[1])
    env = dict([words.pop(0).split("=")]) if "=" in words[0] else None
    return mesh.command(*(data if word == "JSON" else word for word in words[1:]), env=env, **options)


class Terminal:
    """A command whose input and output are a terminal."""

    def __init__(self, mesh, *arguments):
        self._screen, terminal = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        environment = mesh.env | {"TERM": "xterm", "COLUMNS": "100", "LINES": "30"}
        self.process = subprocess.Popen(taskyard_command(*arguments), **streams, env=environment, cwd=mesh.folder)
        os.close(terminal)
        self._unread = b""

    def read_until(self, wanted):
        while wanted.encode() not in self._unread:
            assert select.select([self._screen], [], [], 40)[0], self._unread
            self._unread += os.read(self._screen, 65536)
        shown, _, self._unread = self._unread.partition(wanted.encode())
        return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", shown.decode()) + wanted

    def answer(self, prompt, keys):
        self.read_until(prompt)
        os.write(self._screen, keys.encode())

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._screen)


async def test_a_task_is_answered_and_signalled_with_the_commands_that_it_prints(probe, alice):
    task_id = f"-it's {new_id()}"
    task = plan(
        step("found", "read", value={"total": 20, "orders": [1, 2, 3]}),
        step("big", "write") | {"if": "found.value.total > 50"},
        step("refunds", "write", value="${item}") | {"for_each": "${found.value.orders}", "if": "item != 2"},
        {"id": "sub", "task": plan(question("sure", {"type": "boolean"}))},
        {"id": "shipped", "wait": {"signal": "shipped", "timeout": DAYS, "schema": {"required": ["parcel"]}}},
        task_id=task_id,
    )
    asked = probe.command("run", json.dumps(task), "--caller", "alice")
    assert asked.returncode == 2
    assert "asks: What about sure?" in asked.stderr
    assert paste(probe, asked.stderr, "No:").returncode == 0

    async def awaits_the_parcel():
        return (await alice.get(task_id)).waiting_for == "signal:shipped"

    await eventually(awaits_the_parcel)
    shown = probe.command("status", "--owner", "alice", "--", task_id)
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in shown.stdout.splitlines() if line}
    assert rows["big"].endswith("not taken Its condition is false: found.value.total > 50 (found.value.total is 20)")
    assert rows["refunds"] == "write (loop) write done 2 of 3 items done, 1 not taken"
    assert rows["shipped"].startswith("(wait) - waiting waiting for the signal shipped until ")
    assert "(in 3 days)" in shown.stderr

    assert paste(probe, shown.stderr, "Send:", "-", input='{"parcel": "P-1"}').returncode == 0
    results = (await alice.wait(task_id)).results
    assert results["shipped"].output["data"] == {"parcel": "P-1"}
    assert results["sub"].output["results"]["sure"]["output"]["data"] is False


async def test_on_a_terminal_questions_are_asked_until_they_close(probe, client):
    form = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer", "minimum": 5}, "note": {}}}
    task = plan(question("form", form), question("other"), question("left"), task_id=(task_id := new_id()))
    with contextlib.closing(Terminal(probe, "run", json.dumps(task), "--caller", client.caller)) as terminal:
        for typed in ("1\n", "7\n"):  # The planner refuses the first.
            terminal.answer("n (a whole number): ", typed)
            terminal.answer("optional): ", "\n")
        terminal.read_until("Answer (text): ")
        await client.signal(task_id, "other", "from elsewhere")
        terminal.read_until("no longer open")
        terminal.answer("Answer (text): ", "\x04")
        shown = terminal.read_until(f"Task {task_id}: waiting for an answer")
        assert terminal.process.wait(40) == 2
    assert "✓ form: question" in shown
    assert f"taskyard signal {task_id} left JSON --step=left" in shown
    result = await client.get(task_id)
    assert [step.output["data"] for step in result.results.values()] == [{"n": 7}, "from elsewhere"]
    assert (await client.cancel(task_id)).status == "cancelled"


def test_ctrl_c_waits_for_the_undos_and_sigterm_cancels_no_wait(probe):
    task_id = new_id()
    task = plan(step("pay", "write") | undone_by("write", gate=task_id), {"id": "nap", "sleep": DAYS}, task_id=task_id)
    for number in (signal.SIGTERM, signal.SIGINT):
        run = probe.start_command("run", "--wait", json.dumps(task))
        run.wait_for_log("Step nap sleeps until")
        run.signal(number)
        if number == signal.SIGTERM:
            assert (run.wait(), steps_that(probe, task_id, "began")) == (2, ["pay"])
    run.wait_for_log("is undoing its steps")
    open_gate(probe, task_id)
    assert run.wait() == 2
    assert "Undone: pay." in run.log()


def test_cancel_says_that_an_undo_waits_and_tail_which_effects_stand(probe):
    steps = step("mail", "write"), step("pay", "write") | undone_by("launch"), {"id": "nap", "sleep": DAYS}
    left = probe.command("run", json.dumps(plan(*steps, task_id=(task_id := new_id()))))
    assert left.returncode == 2
    assert "It stays on the mesh." in left.stderr
    assert "Step nap sleeps until" in left.stderr

    cancel = probe.command("cancel", task_id)
    assert cancel.stdout.startswith(f"Task {task_id} has stopped, and is still undoing its steps.")
    assert paste(probe, cancel.stderr, "Allow:").returncode == 0
    tail = paste(probe, cancel.stdout, "To follow it:")
    assert "pay.undo: done" in tail.stdout
    assert "have no undo, so their effects stand: mail." in tail.stderr


def test_a_batch_says_which_lines_wait_and_runs_the_others_meanwhile(probe):
    name, waits = new_id(), {"id": "go", "wait": {"signal": "go"}}
    rows = [plan(waits | {"id": f"go{number}"}) for number in range(33)]  # One more than run at a time.
    rows += [plan(step("no", "write") | {"if": "false"}, step(name, "write")), plan(question("why"))]
    (probe.folder / name).write_text("\n".join(map(json.dumps, rows)))

    batch = probe.start_command("run", "--batch", name, name, "--wait")
    batch.wait_for_log(lambda log: "waits for the signal go" in log and name in steps_that(probe, None, "ended"))
    assert batch.terminate() == 2

    left = probe.command("run", "--batch", name, name, "--detach")
    assert [json.loads(line)["status"] for line in left.stdout.splitlines()] == 33 * ["running"] + [
        "completed",
        "waiting",
    ]
    assert left.returncode == 0
    assert left.stderr.count("Send:") + left.stderr.count("Answer:") == 10
    assert sum(line["step"] == name for line in ledger(probe, None, "began")) == 1


def test_detach_and_sigterm_leave_a_task_in_its_queue(probe):
    name, task = new_id(), json.dumps(plan(step("a", "write")))
    (probe.folder / name).write_text(task)
    probe.command("pause", "write", "--caller", "local")
    try:
        left = [probe.command("run", *given, "--detach") for given in ([task], ["--batch", name, name])]
        stopped = probe.start_command("run", task, "--task-id", name)
        stopped.wait_for_log(lambda log: "which is paused" in log)
        stopped.terminate()
        shown = json.loads(probe.command("status", name, "--json").stdout)
    finally:
        resumed = [probe.command("resume", "write", "--caller", "local").stdout for _ in range(2)]

    assert resumed == ["Resumed probe/write.\n", "It was not paused.\n"]
    assert [(each.returncode, "write, which is paused" in each.stderr) for each in left] == 2 * [(0, True)]
    assert (shown["status"], shown["waiting_for"]) == ("running", "queue")


async def test_an_operator_sees_a_task_whose_plan_is_too_large_for_an_event(probe, alice):
    loop = step("each", "read") | {"for_each": ["x" * 50_000] * 2, "if": "index == 0"}
    result = await alice.ask(plan(loop))
    shown = probe.command("status", result.task_id, "--owner", "alice")
    assert "1 item done" in shown.stdout
    assert "which only its caller can read" in shown.stderr


def test_validate_knows_the_tools_of_the_mesh(probe):
    task = plan(step("a", "read"), step("b", "teleport"), step("c", "read", value="${a.value} ${b.value}"))
    done = probe.command("validate", "-", input=json.dumps(task))
    assert (done.returncode, done.stderr) == (0, "")
    assert "What it reads of teleport is not checked" in done.stdout


def test_an_unquoted_number_reaches_an_input_of_text_as_it_is_written(probe, tmp_path):
    (path := tmp_path / "a.yaml").write_text("steps: [{id: a, capability: calculator, input: {expression: 10.10}}]")
    done = probe.command("run", str(path), "--json")
    assert json.loads(done.stdout)["results"]["a"]["output"]["expression"] == "10.10"


def test_a_temporary_mesh_takes_signals_and_undoes_a_task_that_it_cannot_keep(bare_mesh):
    steps = step("pay", "echo", value=1) | undone_by("echo", value=2), {"id": "go", "wait": "go"}, question("why")
    run = bare_mesh.start_command("run", json.dumps(plan(*steps)), env={"NATS_URL": None, "TASKYARD_EMBEDDINGS": "off"})
    run.wait_for_log("its mesh is temporary")
    assert paste(bare_mesh, run.log(), "Send:").returncode == 0
    assert run.wait() == 2
    assert "'What about why?', and has no answer. Its mesh ends with this command, so it was cancelled." in run.log()
    assert "Undone: pay." in run.log()
