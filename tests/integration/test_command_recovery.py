"""The commands for a task that failed, waits, or has to be rebuilt."""

import asyncio
import json
import re
import shlex

import msgspec

from taskyard.client.admin import AdminClient
from taskyard_cli.commands.tasks import replay
from tests.mesh import Mesh
from tests.probing import PROBE, QUICK, new_id, open_gate, plan, step, steps_that


def test_retry_runs_only_the_step_that_failed(probe):
    task_id = new_id()
    task = plan(step("pay", "write"), step("file", "needs-file", name=task_id), task_id=task_id)
    assert probe.command("run", json.dumps(task)).returncode == 2
    open_gate(probe, task_id)

    done = probe.command("retry", task_id, "--json")

    result = json.loads(done.stdout)
    assert (done.returncode, result["status"]) == (0, "completed")
    assert steps_that(probe, result["task_id"], "began") == ["file"]
    changed = ("retry", result["task_id"], "--from", "file", "--set", "pay.value=7", "--json")
    assert "pay (in task" in probe.command(*changed).stdout
    assert json.loads(probe.command(*changed, "--force").stdout)["results"]["pay"]["output"]["value"] == 7


def test_replay_gives_a_large_and_secret_result_whole_with_every_service_down(tmp_path):
    size = 16 * 1024 * 1024 - 100
    task = plan(step("big", "make-text", size=size), step("in", "login", user="ann", password="hunter22"), task_id="t")
    with Mesh(tmp_path, QUICK) as mesh:
        services = mesh.serve("planner", "router", "scoper", PROBE)
        ran = json.loads(mesh.command("run", "--json", json.dumps(task)).stdout)
        assert json.loads(mesh.command("dead-letters", "--json").stdout) == {"dead_letters": []}
        services.kill()

        replayed = json.loads(mesh.command("replay", "t", "--json").stdout)
        missing = mesh.command("replay", "other", "--json")

    assert len(ran["results"]["big"]["output"].pop("text")) == size
    assert len(replayed["results"]["big"]["output"].pop("text")) == size
    assert replayed == ran
    assert (missing.returncode, json.loads(missing.stdout)["error"]["code"]) == (2, "not_found")


async def test_replay_takes_the_events_from_a_planner_if_the_stream_is_out_of_reach(probe, client, monkeypatch):
    result = await client.ask(plan(step("big", "make-text", size=100_000), step("bad", "needs-file", name="none")))
    reader = AdminClient(probe.url, caller=client.caller, credentials=probe.admit("caller", client.caller))
    request = reader.bus.request

    async def as_in_its_own_account(subject, *rest):
        return await request(subject.replace("$JS.API.STREAM", "nobody"), *rest)

    monkeypatch.setattr(reader.bus, "request", as_in_its_own_account)

    replayed, _ = await asyncio.wait_for(replay._replay(reader, client.caller, result.task_id), 30)
    assert msgspec.to_builtins(replayed) == msgspec.to_builtins(result)


def test_a_waiting_task_shows_its_whole_input_and_a_command_that_decides_it(probe):
    task_id, value = f"-it's {new_id()}", "x" * 500 + "\u200b"
    task = plan(step("a", "launch", value=value), step("b", "launch"), task_id=task_id, parallel=True)
    waiting = probe.command("run", json.dumps(task), "--caller", "ann")
    assert waiting.returncode == 2
    assert json.dumps(value) in waiting.stderr
    shown = probe.command("status", "--caller", "ann", "--", task_id).stderr
    allow, refuse = re.findall("Allow: +taskyard (.*)", shown)[0], re.findall("Refuse: +taskyard (.*)", shown)[1]

    assert probe.command(*shlex.split(allow)).stdout.startswith("Step a is approved.")
    assert probe.command(*shlex.split(refuse)).stdout.startswith("Step b is refused.")

    assert probe.command("tail", "--caller", "ann", "--", task_id).stdout
    assert steps_that(probe, task_id, "ended") == ["a"]
