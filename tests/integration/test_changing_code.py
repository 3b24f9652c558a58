"""`replay --against`, the open runs in `status` and `doctor`, and `serve --reload`, with real processes."""

import asyncio
import json
import signal
from functools import partial

import psutil
import pytest

from tests.mesh import Mesh, eventually, eventually_sync
from tests.probing import plan, step

SOURCE = """
import os, time
from taskyard import Agent, Flow, ToolError

agent = Agent("orders")
print("Imported.")


@agent.tool(scope="orders:run")
async def pay(amount: int) -> str:
    raise ToolError("no_data", "No such card.")


def note(name: str) -> str:
    with open("notes.txt", "a") as file:
        file.write(name)
    return "x" * 100_000


@agent.workflow(scope="orders:run", version=1)
async def refund(name: str, flow: Flow) -> bool:
    size = len(await flow.step("note", note, name))
    try:
        await flow.call("pay", {"amount": size})
    except ToolError:
        pass  # Later
    return await flow.ask("Go on?", bool) and await flow.wait("go")


@agent.workflow(scope="orders:run", secret=["pin"])
async def unlock(pin: str, flow: Flow) -> None:
    await flow.step("note", note, pin[0])
    await flow.wait("go")
"""
POLICY = {"operators": ["ops"], "callers": {name: {"scopes": ["*"]} for name in ("alice", "bob", "ops")}}


def write(mesh, name, *changes):
    source = SOURCE
    for old, new in changes:
        source = source.replace(old, new)
    (mesh.folder / name).write_text(source)
    return name


def verdicts(mesh, *arguments, **options):
    done = mesh.command("replay", "--json", *arguments, **options)
    return done.returncode, {run["task_id"]: (run["verdict"], run["detail"]) for run in json.loads(done.stdout)["runs"]}


async def waits_for(client, task_id, what):
    async def check():
        return ((result := await client.get(task_id)).waiting_for or "").startswith(what) and result

    return await eventually(check)


async def is_parked(client, task_id):
    return (await client.history(task_id))["events"][-1]["type"] == "taskyard.park"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A secure mesh with two runs that ask a question, and one that holds a secret. Their agent is down."""

    async def begin():
        async with mesh.client("alice") as alice, mesh.client("bob") as bob:
            for client, name in ((alice, "a"), (bob, "b")):
                await client.submit(plan(step("w", "refund", name=name), task_id=name))
                await waits_for(client, name, "signal:answer")
            await bob.submit(plan(step("w", "unlock", pin="s3cret-pin"), task_id="s"))
            await waits_for(bob, "s", "signal:go")
            # A run that is still loaded when its agent stops is handed over, and the next agent would replay it.
            for client, name in ((alice, "a"), (bob, "b"), (bob, "s")):
                await eventually(partial(is_parked, client, name))

    folder = tmp_path_factory.mktemp("shop")
    (folder / "policy.json").write_text(json.dumps(POLICY))
    env = {"TASKYARD_EMBEDDINGS": "off", "TASKYARD_POLICY": str(folder / "policy.json")}
    with Mesh(folder, env, secure=True) as mesh:
        for kind, name in (("agent", "orders"), *(("caller", name) for name in POLICY["callers"])):
            mesh.admit(kind, name)
        mesh.serve("planner", "router", "scoper", "auditor")
        agent = mesh.serve(write(mesh, "orders.py"))
        asyncio.run(begin())
        agent.terminate()
        yield mesh


def test_new_code_is_tried_on_the_runs_that_a_caller_may_see_and_nothing_runs(shop):
    changed = write(shop, "changed.py", ('"amount": size', '"amount": size + 1'))

    own = shop.command("replay", "--against", "orders.py", "--caller", "alice")
    code, everyones = verdicts(shop, "--against", changed, "--caller", "ops")

    assert (own.returncode, own.stdout.splitlines()) == (
        0,
        [
            "fits         a  alice  step w  refund, version 1",
            "1 open run of orders for the caller alice: 1 fit, 0 differ, 0 cannot be told.",
        ],
    )
    differs = "differs", "The code gives pay another input than the history has: amount was 100000, and is now 100001."
    assert (code, everyones["a"], everyones["b"], everyones["s"][0]) == (2, differs, differs, "cannot_tell")
    assert (shop.folder / "notes.txt").read_text() == "abs"
    denied = shop.command("replay", "b", "--against", changed, "--caller", "alice", "--owner", "bob")
    assert (denied.returncode, "Only an operator" in denied.stderr) == (2, True)


def test_code_that_hangs_costs_one_verdict(shop):
    hangs = write(shop, "hangs.py", ("pass  # Later", "while name == 'a': pass"))

    code, found = verdicts(shop, "--against", hangs, "--timeout", "1", "--caller", "ops")

    assert (code, found["a"]) == (2, ("cannot_tell", "The code blocks past the time limit, at hangs.py, line 26."))
    assert found["b"] == ("fits", "")


def test_a_file_that_serves_as_it_is_imported_is_refused(shop):
    (shop.folder / "serves.py").write_text(SOURCE + "agent.run()")

    done = shop.command("replay", "--against", "serves.py", "--caller", "ops")

    assert (done.returncode, "serves.py, line 34: This serves the agent" in done.stderr) == (1, True)


async def test_status_and_doctor_show_the_runs_of_an_old_version_and_those_that_wait_for_code(shop):
    agent = shop.serve(write(shop, "second.py", ("version=1", "version=2"), ("Go on?", "Proceed?")))
    async with shop.client("alice") as alice:
        assert [task.status for task in (await alice.list()).tasks] == ["waiting"]
        await alice.signal("a", (await alice.get("a")).questions[0].signal, True)
        await waits_for(alice, "a", "code")
        assert [task.status for task in (await alice.list()).tasks] == ["running"]

    status = shop.command("status", "--caller", "ops").stdout
    own = json.loads(shop.command("status", "--json", "--caller", "bob").stdout)["workflows"]
    checks = {
        each["name"]: each for each in json.loads(shop.command("doctor", "--json", "--caller", "ops").stdout)["checks"]
    }
    agent.terminate()

    assert "orders refund 1 2 2 1" in " ".join(status.split())
    assert 'a alice w refund The code gives ask another input than the history has: question was "Go on?"' in " ".join(
        status.split()
    )
    assert [(each["workflow"], each["open"], each["waiting_for_code"]) for each in own["counts"]] == [
        ("refund", 1, 0),
        ("unlock", 1, 0),
    ]
    assert own["waiting_for_code"] == []
    assert (checks["orders refund"]["level"], checks["orders unlock"]["level"]) == ("warning", "ok")
    assert (
        "needs the code for version 1 until they end. 1 waits for code. In task a" in checks["orders refund"]["message"]
    )


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
async def test_serve_reloads_on_a_save_and_outlives_a_syntax_error(shop, tmp_path, stop):
    async def answer():
        async with shop.client("alice") as client:
            return (await client.ask(plan(step("a", "word")))).output("a", str)

    def save(text, starts):
        (tmp_path / "words.py").write_text(text)
        served.wait_for_log(lambda log: log.count("serving words") == starts)

    shop.admit("agent", "words")
    (tmp_path / "agent.py").write_text(
        "import words\nfrom taskyard import Agent\nagent = Agent('words')\n"
        "agent.tool(scope='words:read', name='word')(lambda: words.WORD)\n"
    )
    (tmp_path / "words.py").write_text("WORD = 'one'")
    served = shop.start_command("serve", "--reload", tmp_path / "agent.py")
    served.wait_for_log("serving words")
    if stop == signal.SIGTERM:
        (tmp_path / "words.py").write_text("WORD = (")
        served.wait_for_log("It starts again at the next save.")
        assert "words.py, line 1" in served.log()
        save("WORD = 'two'", 2)
        assert await answer() == "two"
    children = psutil.Process(served.pid).children(recursive=True)

    served.signal(stop)

    assert served.wait() == 0
    assert "Traceback" not in served.log()
    eventually_sync(lambda: not any(child.is_running() for child in children))
