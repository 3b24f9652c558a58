"""The gateway, through @ag-ui/client."""

import json
import os
import shutil
import subprocess

import pytest

from taskyard.testing import ScriptedModel
from tests.gateway import RunningGateway
from tests.mesh import ROOT, Mesh
from tests.probing import PROBE, plan, step

pytestmark = [pytest.mark.outside, pytest.mark.timeout(300)]

EXAMPLE = ROOT / "examples/clients/agui_client.mjs"
DRIVE = ROOT / "tests/outside/agui/drive.mjs"
CHAT = ROOT / "tests/outside/agui/chat.mjs"


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(scope="module")
def node(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("agui")
    (folder / "node_modules").symlink_to(ROOT / ".outside/agui/node_modules")
    with Mesh(folder, model.env) as mesh:
        mesh.serve("planner", "router", "scoper", "finance-agent", "utility-agent", "model-agent", PROBE)
        gateway = RunningGateway(mesh)

        def node(script, *arguments, typed=""):
            words = [each if type(each) is str else json.dumps(each) for each in arguments]
            command = ["node", shutil.copy(script, folder), gateway.url, *words]
            env = os.environ | {"API_KEY": gateway.key("local")}
            done = subprocess.run(command, input=typed, env=env, capture_output=True, text=True, timeout=90)
            assert (done.returncode, done.stderr) == (0, "")
            return done.stdout

        yield node


def test_the_example_follows_up_and_approves(node):
    turns = [{"text": text, "planner": "rules"} for text in ("Analyst ratings for AAPL", "And MSFT?")]
    printed = node(EXAMPLE, *turns, plan(step("a", "launch", value="lift-off")), typed="yes\n")

    assert "> analyst-ratings { symbol: 'MSFT' }" in printed
    assert "lift-off" in printed.partition("[yes/no]")[2]


def test_a_tool_that_fails_mid_stream_gives_one_closing_event(node):
    task = plan(step("a", "read", seconds=0.1), step("b", "flaky", code="tool_failed"), parallel=True)
    (run,) = json.loads(node(DRIVE, task))["runs"]

    assert [kind for kind in run["types"] if kind.startswith("RUN_")] == ["RUN_STARTED", "RUN_ERROR"]


def test_three_gated_steps_are_decided_out_of_order_after_a_reload(node):
    task = plan(*(step(name, "launch", value=name) for name in "abc"), parallel=True)
    seen = json.loads(node(DRIVE, task, {"c": {"approved": True}}, {"b": {"approved": False}}, {"a": True}))

    waiting = [sorted(each["metadata"]["step"] for each in run["interrupts"]) for run in seen["runs"][:4]]
    assert waiting == [["a", "b", "c"], ["a", "b", "c"], ["a", "b"], ["a"]]
    assert seen["runs"][0]["interrupts"] == seen["runs"][1]["interrupts"]
    calls = {call["id"]: call["function"] for each in seen["messages"] for call in each.get("toolCalls", ())}
    results = [
        (json.loads(calls[each["toolCallId"]]["arguments"])["value"], json.loads(each["content"]).get("value"))
        for each in seen["messages"]
        if each["role"] == "tool"
    ]
    assert (len(calls), sorted(results)) == (3, [("a", "a"), ("b", None), ("c", "c")])


def chat(node, *turns):
    """The steps that wait after each turn, what each tool call gave, and how many answers there are."""
    seen = json.loads(node(CHAT, *turns))
    calls = [call["id"] for each in seen["messages"] for call in each.get("toolCalls", ())]
    results = {each["toolCallId"]: json.loads(each["content"]) for each in seen["messages"] if each["role"] == "tool"}
    assert sorted(calls) == sorted(results)
    gave = [results[call]["error"]["code"] if "error" in results[call] else results[call]["value"] for call in calls]
    answers = [each for each in seen["messages"] if each["role"] == "assistant" and each.get("content")]
    return seen["waiting"], gave, len(answers)


def says(name, capability):
    return {"says": plan(step(name, capability, value=name))}


@pytest.mark.parametrize(("reply", "gave"), [(False, "denied"), ("cancelled", "skipped"), (True, "a")])
def test_a_message_may_follow_any_reply_to_an_approval_or_come_with_it(node, reply, gave):
    gated, replies, more = says("a", "launch"), {"replies": reply}, says("b", "read")

    assert chat(node, gated, replies, more) == ([["a"], [], []], [gave, "b"], 2)
    assert chat(node, gated, replies | more) == ([["a"], []], [gave, "b"], 2)


def test_two_tasks_that_wait_are_asked_about_in_turn_and_each_is_answered_once(node):
    twice, yes = {"says": plan(step("a", "launch", value="a"), step("b", "launch", value="b"))}, {"replies": True}

    assert chat(node, twice, yes | says("c", "launch"), yes, yes) == ([["a"], ["b"], ["c"], []], ["a", "b", "c"], 2)
    assert chat(node, twice, yes | says("c", "read"), yes)[::2] == ([["a"], ["b"], []], 2)


def test_the_example_answers_a_question(node):
    asks = {"id": "q", "wait": {"signal": "count", "question": "How many?", "schema": {"type": "integer"}}}
    printed = node(EXAMPLE, plan(asks, step("sum", "calculator", expression="${q.data} * 2")), typed="21\n")

    assert "42" in printed.partition("How many? [JSON]")[2]


def test_the_client_runs_each_call_of_its_own_tool_once_among_loops_branches_and_a_question(node):
    each = step("each", "double", n="${item}") | {"for_each": [1, 2, 3], "max_parallel": 2}
    asks = {"id": "q", "wait": {"signal": "more", "question": "Which number?"}}
    last = step("last", "double", n="${q.data}")
    seen = json.loads(
        node(DRIVE, plan(each, step("no", "read") | {"if": "false"}, {"sleep": 0}, asks, last), {"q": 21})
    )

    assert [json.loads(each["content"])["n"] for each in seen["messages"] if each["role"] == "tool"] == [2, 4, 6, 42]
    assert [len(run["interrupts"]) for run in seen["runs"]] == [0, 0, 1, 1, 0, 0]
    assert "42" in seen["messages"][-1]["content"]


def test_a_model_s_answer_arrives_in_pieces_as_one_message(node, model):
    steps = [{"id": "sum", "capability": "calculator", "input": {"expression": "6*7"}}]
    model.add({"steps": steps, "last": True}, {"verdict": "accept"}, "It is 42, as ever.")
    seen = json.loads(node(DRIVE, {"text": "What is 6 * 7?", "planner": "model"}))

    assert seen["runs"][0]["types"].count("TEXT_MESSAGE_CONTENT") > 2
    assert [each["role"] for each in seen["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert seen["messages"][-1]["content"].startswith("It is 42, as ever.")
