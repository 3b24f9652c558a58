"""AG-UI over HTTP. tests/outside/agui has the same through the protocol's own client."""

import json

import httpx
import pytest
from ag_ui.core import Event
from pydantic import TypeAdapter

from taskyard.testing import ScriptedModel
from tests.gateway import RunningGateway
from tests.mesh import Mesh, eventually
from tests.probing import new_id, open_gate, plan, step, steps_that, until_step

EVENT = TypeAdapter(Event)
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


class Run:
    def __init__(self, response):
        assert response.status_code == 200, response.text
        self.events = [json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: ")]
        for event in self.events:
            EVENT.validate_python(event)
        self.last = self.events[-1]
        ends = [event for event in self.events if event["type"] in ("RUN_FINISHED", "RUN_ERROR")]
        assert (self.events[0]["type"], ends) == ("RUN_STARTED", [self.last])
        assert sorted(self.all("STEP_STARTED", "stepName")) == sorted(self.all("STEP_FINISHED", "stepName"))
        self.text = "".join(self.all("TEXT_MESSAGE_CONTENT", "delta"))
        self.outputs = [json.loads(content) for content in self.all("TOOL_CALL_RESULT", "content")]
        self.interrupts = {
            each["metadata"]["step"]: each for each in self.last.get("outcome", {}).get("interrupts", ())
        }

    def all(self, kind, field):
        return [event[field] for event in self.events if event["type"] == kind]


class Thread:
    def __init__(self, gateway, caller="alice"):
        self.gateway, self.caller, self.id, self.messages = gateway, caller, new_id(), []

    def add(self, task):
        self.messages.append(
            {"id": new_id(), "role": "user", "content": task if type(task) is str else json.dumps(task)}
        )

    def reply(self, call_id, content, **more):
        self.messages.append({"id": new_id(), "role": "tool", "toolCallId": call_id, "content": content} | more)

    def request(self, headers=(), **more):
        body = {"threadId": self.id, "runId": new_id(), "messages": self.messages} | more
        headers = self.gateway.headers(self.caller) | {"Content-Type": "application/json"} | dict(headers)
        return {"url": f"{self.gateway.url}/agui", "content": json.dumps(body), "headers": headers, "timeout": 60}

    def post(self, **more):
        return httpx.post(**self.request(**more))

    def say(self, task, **more):
        self.add(task)
        return Run(self.post(**more))

    def resume(self, *entries):
        return Run(self.post(resume=entries))


def answer(interrupt, payload=None, status="resolved"):
    return {"interruptId": interrupt["id"], "status": status, "payload": payload}


def task_of(interrupt):
    return interrupt["metadata"]["task_id"]


@pytest.fixture
def thread(gateway, probe):
    return Thread(gateway)


@pytest.fixture
def operator(gateway, probe):
    return Thread(gateway, "local")


def test_a_run_has_steps_tool_calls_and_the_answer_in_the_caller_s_trace(thread):
    run = thread.say("What is 6 * 7?", runId="r1", headers={"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"})

    assert " ".join(event["type"] for event in run.events) == (
        "RUN_STARTED STEP_STARTED TOOL_CALL_START TOOL_CALL_ARGS TOOL_CALL_END TOOL_CALL_RESULT STEP_FINISHED "
        "TEXT_MESSAGE_START TEXT_MESSAGE_CONTENT TEXT_MESSAGE_END RUN_FINISHED"
    )
    assert (run.all("TOOL_CALL_START", "toolCallName"), run.outputs[0]["result"]) == (["calculator"], 42)
    assert (run.last["threadId"], run.last["runId"]) == (thread.id, "r1")
    assert (run.last["result"]["answer"], run.last["result"]["trace_id"]) == (run.text, TRACE)


def test_a_follow_up_uses_its_own_thread(thread, gateway):
    thread.say("Analyst ratings for AAPL")
    stranger = Thread(gateway, "bob")
    stranger.id = thread.id
    run = thread.say("And MSFT?")

    assert (run.all("TOOL_CALL_START", "toolCallName"), run.outputs[0]["symbol"]) == (["analyst-ratings"], "MSFT")
    assert "analyst-ratings" not in stranger.say("And MSFT?").all("TOOL_CALL_START", "toolCallName")


def test_a_failed_tool_ends_the_run_with_one_error(thread):
    run = thread.say(plan(step("a", "read"), step("b", "flaky", code="tool_failed"), step("c", "read", ["b"])))

    assert (run.last["type"], run.last["code"], run.last["metadata"]["status"]) == (
        "RUN_ERROR",
        "tool_failed",
        "partial",
    )
    assert run.outputs[1]["error"]["code"] == "tool_failed"
    assert run.all("STEP_STARTED", "stepName") == ["a", "b", "c"]


def test_secrets_are_masked_and_large_values_are_named(thread):
    run = thread.say(plan(step("a", "login", user="u", password="hunter2"), step("b", "make-text", size=100_000)))

    assert "hunter2" not in json.dumps(run.events[:-1])
    assert list(run.outputs[1]) == ["omitted"]
    assert len(run.last["result"]["results"]["b"]["output"]["text"]) == 100_000


async def test_a_client_that_vanishes_finds_its_task_again(thread, probe):
    thread.add(plan(step("a", "write", gate=(gate := new_id()))))
    with httpx.stream("POST", **thread.request()) as response:
        started = next(json.loads(line[6:]) for line in response.iter_lines() if "TOOL_CALL_START" in line)
    task_id = started["toolCallId"].partition(":")[0]
    await until_step(probe, task_id, "a")
    open_gate(probe, gate)

    assert Run(thread.post()).last["result"]["status"] == "completed"
    assert steps_that(probe, task_id, "began") == ["a"]


def test_each_of_three_decisions_reaches_only_its_own_step(operator, probe):
    gated = [step(name, "launch", value=name) for name in "abc"]
    first = operator.say(plan(*gated, step("free", "read", seconds=0.1), parallel=True))
    a, b, c = (first.interrupts[name] for name in "abc")
    assert len({a["id"], b["id"], c["id"]}) == 3
    assert {a["toolCallId"], b["toolCallId"], c["toolCallId"]} < set(first.all("TOOL_CALL_START", "toolCallId"))
    assert len(first.outputs) == 1, "the free step ends before the pause"

    second = operator.resume(answer(c, {"approved": True}), answer(a), answer(b))
    assert second.interrupts == {"a": a, "b": b}
    assert steps_that(probe, task_of(a), "began") == ["free", "c"]

    call = {"id": b["toolCallId"], "type": "function", "function": {"name": "launch", "arguments": "{}"}}
    operator.messages.append({"id": "m", "role": "assistant", "toolCalls": [call]})
    third = operator.resume(answer(b, {"approved": False, "reason": "Not today."}), answer(a, True))
    results = dict(zip(third.all("TOOL_CALL_RESULT", "toolCallId"), third.outputs, strict=True))
    assert (third.last["result"]["error"]["code"], results[a["toolCallId"]]["value"]) == ("denied", "a")
    assert "Not today." in results[b["toolCallId"]]["error"]["message"]
    assert steps_that(probe, task_of(a), "began") == ["free", "c", "a"]


def test_only_a_clear_yes_approves(operator, probe):
    asked = operator.say(plan(step("a", "launch"))).interrupts["a"]

    for payload in (None, "yes", "false", 1, {}, {"approved": "true"}, {"approved": True, "editedArgs": {"value": 1}}):
        assert operator.resume(answer(asked, payload)).interrupts == {"a": asked}
    assert operator.post(resume=[answer(asked, True), answer(asked, False)]).status_code == 400
    assert operator.resume(answer(asked, True, "cancelled")).last["outcome"] == {"type": "cancelled"}
    assert steps_that(probe, task_of(asked), "began") == []


async def test_only_an_operator_decides_and_only_the_owner_finds_the_thread(thread, gateway, probe):
    asked = thread.say(plan(step("a", "launch"))).interrupts["a"]
    stranger = Thread(gateway, "bob")
    stranger.id = thread.id

    assert thread.post(resume=[answer(asked, True)]).status_code == 403
    assert stranger.post(resume=[answer(asked, status="cancelled")]).status_code == 404
    assert stranger.post().status_code == 404
    async with probe.client("local") as client:
        await client.approve(task_of(asked), "a", owner="alice")
    assert thread.resume(answer(asked)).outputs == [{"value": None, "caller": "alice"}]


async def test_cancelling_an_interrupt_makes_way_for_a_new_message(thread, probe):
    asked = thread.say(plan(step("a", "launch"))).interrupts["a"]

    assert "42" in thread.say("What is 6 * 7?", resume=[answer(asked, status="cancelled")]).text
    async with probe.client("alice") as client:
        assert (await client.get(task_of(asked))).status == "cancelled"


def test_a_resumed_run_that_fails_is_finished_and_has_the_error_in_its_result(operator):
    asked = operator.say(plan(step("a", "launch"))).interrupts["a"]
    run = operator.resume(answer(asked, False))

    assert (run.last["type"], run.last["result"]["error"]["code"]) == ("RUN_FINISHED", "denied")
    assert run.all("TOOL_CALL_RESULT", "toolCallId") == [asked["toolCallId"]]


def test_a_call_that_is_cancelled_gets_a_result(thread):
    asked = thread.say(plan(step("a", "launch"))).interrupts["a"]
    run = thread.resume(answer(asked, status="cancelled"))

    assert run.all("TOOL_CALL_RESULT", "toolCallId") == [asked["toolCallId"]]
    assert run.outputs[0]["error"]["code"] == "skipped"


def test_a_message_that_comes_with_a_resume_is_run_too_though_the_first_task_then_sleeps(operator):
    asked = operator.say(plan(step("a", "launch", value="up"), {"id": "nap", "sleep": 3600})).interrupts["a"]
    run = operator.say("What is 6 * 7?", resume=[answer(asked, True)])

    assert (run.outputs[0]["value"], run.outputs[1]["result"]) == ("up", 42)
    assert "'nap' sleeps until" in run.text


def test_a_resume_does_not_run_its_own_message_again_under_a_new_id(operator):
    asked = operator.say(plan(step("a", "launch", value="up"))).interrupts["a"]
    operator.messages[0]["id"] = new_id()
    operator.messages.append({"id": new_id(), "role": "assistant", "content": "May I?"})

    assert operator.resume(answer(asked, True)).last["result"]["status"] == "completed"


def test_an_interrupt_whose_task_has_expired_can_be_cancelled(thread):
    name = thread.say(plan(asks("q"))).interrupts["q"]["id"]
    gone = {"id": name.replace(":", "0:")}

    assert "42" in thread.say("What is 6 * 7?", resume=[answer(gone, status="cancelled")]).text


def test_a_yes_does_not_reach_the_step_s_next_question(operator):
    first = operator.say(plan(step("a", "wipe", target="tmp"))).interrupts["a"]
    second = operator.resume(answer(first, True)).interrupts["a"]

    assert second["metadata"]["input"] == {"target": "everything"}
    assert second["toolCallId"] != first["toolCallId"]
    assert operator.resume(answer(first, True)).interrupts == {"a": second}


def test_a_sub_task_s_approval_is_an_interrupt(operator):
    asked = operator.say(plan({"id": "outer", "task": plan(step("inner", "launch"))})).interrupts["inner"]

    assert operator.resume(answer(asked, True)).last["result"]["status"] == "completed"


def asks(name, **more):
    return {"id": name, "wait": {"signal": "answer", "question": f"What is {name}?"} | more}


def test_each_question_is_an_interrupt_of_its_own_that_any_caller_answers(thread):
    number = {"type": "integer"}
    first = thread.say(plan(asks("a", schema=number), asks("b"), {"id": "sub", "task": plan(asks("c"))}, parallel=True))
    a, b, c = (first.interrupts[name] for name in "abc")

    misfit = thread.post(resume=[answer(a, "seven")])
    second = thread.resume(answer(c, False), answer(a), answer(b, "no", status="cancelled"))
    contrary = thread.post(resume=[answer(a, 8), answer(c, True)])
    last = thread.resume(answer(a, 7), answer(b, {"any": "thing"}), answer(c, False))

    assert (a["reason"], a["message"], a["responseSchema"]) == ("input_required", "What is a?", number)
    assert len({a["id"], b["id"], c["id"]}) == 3
    assert (misfit.status_code, "step 'a' is still open" in misfit.json()["detail"]) == (400, True)
    assert (contrary.status_code, "'c' was answered otherwise" in contrary.json()["detail"]) == (409, True)
    assert second.interrupts == {"a": a, "b": b}
    outputs = {name: each["output"] for name, each in last.last["result"]["results"].items()}
    assert (outputs["a"]["data"], outputs["b"]["data"]) == (7, {"any": "thing"})
    assert outputs["sub"]["results"]["c"]["output"]["data"] is False


def test_cancelling_a_question_undoes_the_task_and_an_undo_may_need_an_approval(operator):
    undo = {"capability": "launch", "input": {"value": "${output.value}"}}
    loop = step("each", "write", value="${item}") | {"for_each": ["x"], "undo": undo}
    first = operator.say(plan(loop, step("never", "read") | {"if": "false"}, {"id": "nap", "sleep": 0}, asks("q")))

    undoing = operator.resume(answer(first.interrupts["q"], status="cancelled"))
    last = operator.resume(answer(undoing.interrupts["each[0].undo"], True))

    assert first.all("STEP_STARTED", "stepName") == ["each", "each[0]", "nap", "q"]
    assert first.all("CUSTOM", "name") == ["taskyard.not_taken", "taskyard.wait", "taskyard.wait"]
    assert undoing.all("TOOL_CALL_START", "toolCallName") == ["write", "launch"]
    assert undoing.interrupts["each[0].undo"]["toolCallId"] == undoing.all("TOOL_CALL_START", "toolCallId")[1]
    assert (last.last["outcome"], last.text.count("Undone: each")) == ({"type": "cancelled"}, 1)


async def test_a_run_stays_open_until_its_signal_comes(thread, alice):
    thread.add(plan({"id": "w", "wait": "shipped"}))
    async with httpx.AsyncClient() as http, http.stream("POST", **thread.request()) as response:
        async for line in response.aiter_lines():
            if line.startswith("data: ") and (event := json.loads(line[6:]))["type"] == "CUSTOM":
                await alice.signal(event["value"]["task_id"], event["value"]["signal"], "P-1")

    assert event["result"]["results"]["w"]["output"]["data"] == "P-1"


async def test_a_tool_s_result_reaches_its_task_though_a_new_message_comes_with_it(thread, alice):
    first = thread.say(plan(step("p", "pick")), tools=[{"name": "pick", "description": "Picks."}])
    (call,) = first.last["outcome"]["pendingToolCallIds"]
    thread.reply(call, "red")

    assert thread.say(plan(step("a", "read", value=1))).outputs[0]["value"] == 1
    assert (await alice.wait(call.partition(":")[0])).results["p"].output == "red"


def test_the_client_runs_its_own_tools_and_is_shown_each_call_only_while_it_is_open(thread):
    tools = [{"name": "pickColor", "description": "Asks for a color.", "parameters": {"type": "object"}}]
    picks = [step(name, "pickColor", part=name) for name in ("door", "roof")]
    task = plan(*picks, step("paint", "read", value="${door.color}"), asks("q"), parallel=True, on_failure="continue")

    first = thread.say(task, tools=tools)
    door, roof = first.all("TOOL_CALL_START", "toolCallId")
    thread.reply(door, '{"color": "red"}')
    second = Run(thread.post(tools=tools))
    thread.reply(roof, "", error="The dialog was closed.")
    third = Run(thread.post())
    last = thread.resume(answer(third.interrupts["q"], "Done."))

    assert first.last["outcome"] == {"type": "success", "pendingToolCallIds": [door, roof]}
    assert (first.outputs, first.all("TOOL_CALL_ARGS", "delta")) == ([], ['{"part":"door"}', '{"part":"roof"}'])
    assert (second.outputs[0]["value"], second.last["outcome"]["pendingToolCallIds"]) == ("red", [roof])
    assert "pickColor" not in third.all("TOOL_CALL_START", "toolCallName")
    error = last.last["result"]["error"]
    assert (error["code"], error["message"]) == ("tool_failed", "The dialog was closed.")


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"threadId": None}, 400, "threadId"),
        ({"runId": "a\nb"}, 400, "runId"),
        ({"runId": "\ud800"}, 400, "cannot be read"),
        ({"messages": [{"id": "1", "role": "user", "content": "{oops"}]}, 400, "JSON"),
        ({"messages": []}, 404, "no user's message"),
        ({"resume": [{"interruptId": "made-up", "status": "resolved"}]}, 404, "interrupt"),
    ],
)
def test_a_request_that_cannot_start_a_run_is_a_problem(thread, body, status, cause):
    response = thread.post(**body)

    assert response.status_code == status
    assert cause in response.json()["detail"]


def test_a_task_that_is_rejected_or_not_text_says_why(thread):
    assert thread.say(" ").last["code"] == "invalid_task"
    image = {"type": "image", "source": {"type": "data", "value": "AA==", "mimeType": "image/png"}}
    assert "image" in thread.post(messages=[{"id": "1", "role": "user", "content": [image]}]).json()["detail"]


async def test_a_model_s_task_outlives_the_gateway_and_streams_its_answer(tmp_path):
    proposal = {"steps": [{"id": "sum", "capability": "calculator", "input": {"expression": "6*7"}}], "last": True}
    with (
        ScriptedModel(proposal, {"verdict": "escalate", "reason": "Looks odd."}, "Checked.") as model,
        Mesh(tmp_path, model.env | {"TASKYARD_EMBEDDINGS": "off"}) as mesh,
    ):
        rest = mesh.serve("planner", "router", "scoper", "auditor", "utility-agent", "model-agent", wait=False)
        thread = Thread(first := RunningGateway(mesh), "local")
        rest.wait_ready()
        paused = thread.say({"text": "What is 6 * 7?", "planner": "model"})
        first.process.kill()
        thread.gateway = RunningGateway(mesh, like=first)

        assert Run(thread.post()).interrupts == paused.interrupts
        await eventually(lambda: thread.post(messages=[]).status_code == 200)
        assert Run(thread.post(messages=[])).interrupts == paused.interrupts
        (asked,) = paused.interrupts.values()
        resumed = thread.resume(answer(asked, True))
        model.add(proposal, {"verdict": "accept"}, "It is 42, as ever.")
        run = thread.say({"text": "What is 6 * 7?", "planner": "model"})

    assert resumed.text.startswith("Checked.")
    assert paused.all("STEP_STARTED", "stepName") == run.all("STEP_STARTED", "stepName") == ["sum"]
    assert paused.all("TOOL_CALL_START", "toolCallName") == ["calculator"]
    assert len(run.all("TEXT_MESSAGE_CONTENT", "delta")) > 2
    assert run.text == run.last["result"]["answer"]
    assert run.text.startswith("It is 42, as ever.")
