"""`taskyard run --batch`."""

import json
import signal

from tests.mesh import Mesh, eventually_sync
from tests.probing import PROBE, QUICK, ledger, new_id, open_gate, plan, step


def line(capability, **input):
    return json.dumps(plan(step("s", capability, **input)))


def results(text):
    return [json.loads(each) for each in text.splitlines() if each.startswith("{")]


def runs(mesh, name, what="began"):
    return sum(entry["task"].startswith(name) for entry in ledger(mesh, what=what))


def test_results_come_in_order_and_an_edited_file_runs_only_what_is_new(probe):
    name, own = new_id(), new_id()
    lines = [line("write", value=1, seconds=0.2), "", "{oops", line("write", value=2), line("write", value=2)]
    lines += [json.dumps({"TaskId": own, "text": "What is\u2028 6 * 7?"}, ensure_ascii=False), '{"stesp": []}']

    first = probe.command("run", "--batch", name, "-", input="\n".join(lines))
    again = probe.command("run", "--batch", name, "-", input="\n".join([line("write", value=3), *lines]))

    before, after = results(first.stdout), results(again.stdout)
    assert [each["status"] for each in before] == ["completed", "rejected", *["completed"] * 3, "rejected"]
    assert (first.returncode, before[0]["results"]["s"]["output"]["value"], before[4]["task_id"]) == (2, 1, own)
    assert before[1]["error"]["message"].startswith("Line 3: The task starts with '{'")
    assert before[5]["error"]["message"] == "Line 7: stesp: unknown field. Did you mean 'steps'?"
    assert [each["task_id"] for each in after[1:]] == [each["task_id"] for each in before]
    assert runs(probe, name) == 4


def test_ctrl_c_cancels_nothing_and_the_same_command_resumes(probe, tmp_path):
    name = new_id()
    (tasks := tmp_path / "tasks.txt").write_text(f"{line('write')}\n{line('write', gate=name)}\n", encoding="utf-16")
    batch = probe.start_command("run", "--batch", name, tasks)
    eventually_sync(lambda: runs(probe, name) == 2 and results(batch.log()))

    batch.signal(signal.SIGINT)

    assert batch.wait() == 2
    assert "run the same command again" in batch.log()
    open_gate(probe, name)
    done = probe.command("run", "--batch", name, tasks)
    assert (done.returncode, len(results(done.stdout)), runs(probe, name), runs(probe, name, "ended")) == (0, 2, 2, 2)


def test_it_resumes_with_no_mesh_named(tmp_path):
    with Mesh(tmp_path, QUICK | {"NATS_URL": None}, nats=False) as mesh:
        first, again = (mesh.command("run", "--batch", "a/b", "-", input=line("echo", value=1)) for _ in range(2))

    assert (first.returncode, again.returncode) == (0, 0), first.stderr + again.stderr
    assert results(again.stdout) == results(first.stdout)  # A second run would have its own trace_id.


def test_a_full_queue_is_waited_out(tmp_path):
    with Mesh(tmp_path, QUICK | {"TASKYARD_MAX_QUEUED_TASKS": "2"}) as mesh:
        mesh.serve("planner", "router", "scoper", PROBE)
        (tasks := tmp_path / "tasks").write_text("\n".join(line("write", value=n, gate="go") for n in range(5)))
        batch = mesh.start_command("run", "--batch", "full", tasks)
        batch.wait_for_log("Waiting for room")
        open_gate(mesh, "go")

        assert batch.wait() == 0
        assert [each["results"]["s"]["output"]["value"] for each in results(batch.log())] == list(range(5))
        assert runs(mesh, "full") == 5
