"""examples/coding, from JSON steps and from plain words."""

import json
import subprocess

import pytest

from taskyard.testing import ScriptedModel
from tests.mesh import ROOT, Mesh
from tests.probing import codes, plan, step

EXAMPLE = ROOT / "examples" / "coding"
TASK = json.loads((EXAMPLE / "task.json").read_text())
FIXED = 'print("Hello, world")\n'


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as running:
        yield running


@pytest.fixture(scope="module")
def coding(tmp_path_factory, model):
    env = {"TASKYARD_EMBEDDINGS": "off", "TASKYARD_POLICY": str(EXAMPLE / "policy.yaml"), **model.env}
    with Mesh(tmp_path_factory.mktemp("coding"), env) as mesh:
        mesh.serve("planner", "router", "scoper", "model-agent", EXAMPLE / "coder.py")
        yield mesh


@pytest.fixture
def scratch(coding):
    """The repository, as the agent made it."""
    folder = coding.folder / "scratch"
    git(folder, "reset", "--hard", git(folder, "rev-list", "--max-parents=0", "HEAD").strip())
    git(folder, "clean", "-fd")
    return folder


@pytest.fixture
async def developer(coding):
    async with coding.client("developer") as connected:
        yield connected


def git(folder, *arguments):
    return subprocess.check_output(["git", "--git-dir=.git", *arguments], cwd=folder, text=True)


def subjects(folder):
    return git(folder, "log", "--format=%s").splitlines()


async def decide(coding, waiting, **decision):
    async with coding.client("maintainer") as maintainer:
        await maintainer.approve(waiting.task_id, "commit", owner="developer", **decision)
        return await maintainer.wait(waiting.task_id, owner="developer")


async def test_the_task_reads_writes_and_commits_once_approved_with_no_model(coding, developer, scratch, model):
    calls = len(model.requests)
    waiting = await developer.ask(TASK)

    assert (waiting.status, subjects(scratch)) == ("waiting", ["Greet the world"])
    assert f"+{FIXED}" in waiting.approvals[0].input["diff"]

    result = await decide(coding, waiting)

    assert (result.status, subjects(scratch)[0], len(model.requests)) == ("completed", "Fix the greeting", calls)
    assert git(scratch, "show", f"{result.results['commit'].output['commit']}:greet.py") == FIXED


async def test_plain_words_do_the_same_through_a_model(coding, developer, scratch, model):
    read, *rest = TASK["steps"]

    def fix(request):
        assert "Helo, world" in request["messages"][-1]["content"]
        return {"steps": rest, "last": True, "criteria": ["The fix is committed"]}

    model.add({"steps": [read]}, fix, {"verdict": "accept", "reason": "It is."}, "The greeting is fixed.")
    waiting = await developer.ask("Fix the spelling in greet.py and commit it")

    assert (waiting.status, subjects(scratch)) == ("waiting", ["Greet the world"]), waiting

    result = await decide(coding, waiting)

    assert (result.status, subjects(scratch)[0]) == ("completed", "Fix the greeting")
    assert "The greeting is fixed." in result.answer
    assert git(scratch, "show", "HEAD:greet.py") == FIXED


async def test_a_refusal_or_a_change_after_the_diff_commits_nothing(coding, developer, scratch):
    assert codes(await decide(coding, await developer.ask(TASK), approved=False))["commit"] == "denied"

    waiting = await developer.ask(TASK)
    await developer.ask(plan(step("late", "write-file", path="unseen.py", content="pass\n")))

    assert codes(await decide(coding, waiting))["commit"] == "invalid_input"
    assert subjects(scratch) == ["Greet the world"]


async def test_the_policy_s_budget_ends_writes_and_not_reads(developer, scratch):
    writes = [step(f"w{n}", "write-file", path=f"notes/{n}.txt", content="é\r\n") for n in range(5)]
    reads = [step("read", "read-file", path="notes/3.txt"), step("list", "list-files")]

    result = await developer.ask(plan(*writes, *reads, budget={"usd": 100}))

    assert list(codes(result).values()) == [*["ok"] * 4, "over_budget", "ok", "ok"]
    assert result.results["read"].output == {"content": "é\r\n"}
    assert result.results["list"].output == {"files": ["greet.py", *(f"notes/{n}.txt" for n in range(4))]}


async def test_no_path_leaves_the_repository_or_reaches_into_git(developer, scratch):
    outside = scratch.parent / "outside.txt"
    outside.write_text("private")
    (scratch / "up").symlink_to(scratch.parent)
    (scratch / "settings").symlink_to(".git/config")
    config = (scratch / "settings").read_text()
    leaving = ["../outside.txt", str(outside), "up/outside.txt", "../scratch-2/new", ".", "", "a\0"]

    for path in [*leaving, ".git/config", "a/../.git/config", ".GIT/config", "a/.git/config", "settings"]:
        result = await developer.ask(
            plan(
                step("r", "read-file", path=path), step("w", "write-file", path=path, content=""), on_failure="continue"
            )
        )
        assert codes(result) == {"r": "invalid_input", "w": "invalid_input"}, path

    assert (outside.read_text(), (scratch / "settings").read_text()) == ("private", config)
