"""Foundry's hosted-agent routes. The `openai` client drives `/responses`."""

import asyncio
import contextlib
import json
import secrets

import httpx
import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from taskyard.contract.result import Result
from taskyard_gateway.protocols.foundry import ids
from taskyard_gateway.protocols.foundry import responses as adapter
from tests.gateway import RunningGateway, gateway_here
from tests.probing import PROBE, ledger, new_id, open_gate, plan, step, until_step

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object", "required": ["city"]}}


@pytest.fixture
def responses(gateway):
    with openai.OpenAI(base_url=gateway.url, api_key=gateway.key("alice"), max_retries=0) as client:
        yield client.responses


@pytest.fixture
async def http(gateway):
    async with httpx.AsyncClient(base_url=gateway.url, headers=gateway.headers("alice"), timeout=60) as client:
        yield client


def held(responses, gate):
    return responses.create(input=json.dumps(plan(step("a", "read", gate=gate))), background=True).id


def test_a_response_is_created_and_retrieved(responses):
    headers = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
    made = responses.create(model="any", input="What is 6 * 7?", tools=[], temperature=0, extra_headers=headers)

    assert (made.status, made.error) == ("completed", None)
    assert "42" in made.output_text
    assert (made.taskyard["task_id"], made.taskyard["trace_id"]) == (made.id, TRACE)
    Response.model_validate(made.to_dict())
    assert responses.retrieve(made.id) == made


def test_a_request_that_the_client_repeats_by_itself_writes_once(probe, gateway):
    class LosesFirstAnswer(httpx.HTTPTransport):
        def handle_request(self, request):
            tries.append(response := super().handle_request(request))
            if len(tries) == 1:
                response.close()
                raise httpx.ReadTimeout("The answer was lost.")
            return response

    tries, name = [], new_id()
    lossy = httpx.Client(transport=LosesFirstAnswer(), timeout=60)
    with (
        openai.OpenAI(base_url=gateway.url, api_key=gateway.key("alice"), http_client=lossy) as client,
        pytest.raises(openai.ConflictError, match="may have started a task"),
    ):
        client.responses.create(input=json.dumps(plan(step(name, "write"))))

    assert [each.status_code for each in tries] == [200, 409]
    assert [line["step"] for line in ledger(probe, what="began")].count(name) == 1


def test_a_repeat_runs_for_a_caller_whose_tools_only_read(bare_mesh):
    (policy := bare_mesh.folder / "policy.yaml").write_text('callers: {alice: {scopes: ["calc:*"]}}')
    env = {"TASKYARD_POLICY": str(policy), "TASKYARD_EMBEDDINGS": "off"}
    bare_mesh.serve("planner", "router", "scoper", "utility-agent", PROBE, env=env)
    with RunningGateway(bare_mesh) as gateway:
        headers = gateway.headers("alice") | {"x-stainless-retry-count": "1"}
        response = httpx.post(f"{gateway.url}/responses", json={"input": "What is 6 * 7?"}, headers=headers, timeout=60)

    assert response.json()["status"] == "completed"


def test_a_stream_has_openai_s_events_in_order(responses):
    message = {"role": "user", "content": [{"type": "input_text", "text": "What is 6 * 7?"}]}
    events = list(responses.create(input=[message], stream=True))

    assert [event.type.removeprefix("response.") for event in events] == [
        *("created", "in_progress", "output_item.added", "content_part.added", "output_text.delta"),
        *("output_text.done", "content_part.done", "output_item.done", "completed"),
    ]
    assert [event.sequence_number for event in events] == list(range(9))
    assert events[4].delta == events[-1].response.output_text
    for event in events:
        TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())


@pytest.mark.parametrize(("background", "deltas"), [(False, ["One ", "two", " three."]), (True, ["One two three."])])
async def test_a_model_s_words_are_sent_as_they_come_unless_the_stream_may_be_resumed(background, deltas):
    class Writing:
        connection = property(lambda self: self)

        def follow(self, _):
            return contextlib.aclosing(self.updates())

        async def updates(self):
            for item in ({"seq": 1}, "One ", None, "two", {"seq": 2}):
                yield item

        async def submit(self):
            pass

        async def get(self, task_id):
            return Result(task_id=task_id, status="completed", answer="One two three.")

    client, response_id = Writing(), ids.new_id(background=background)
    frames = [frame async for frame in adapter.events(client, response_id, client.submit)]
    events = [json.loads(line[5:]) for line in b"".join(frames).splitlines() if line.startswith(b"data:")]

    assert [event["delta"] for event in events if "delta" in event] == deltas


def test_follow_ups_stay_in_one_thread(responses):
    first = responses.create(input="What is the stock price of AAPL?")
    with responses.stream(model="any", input="And MSFT?", previous_response_id=first.id) as stream:
        second = stream.get_final_response()
    third = responses.create(input="And NVDA?", previous_response_id=second.id)
    responses.create(input="What is the stock price of AAPL?", conversation=(conversation := new_id()))
    fourth = responses.create(input="And NVDA?", conversation={"id": conversation})

    for response, symbol in ((second, "MSFT"), (third, "NVDA"), (fourth, "NVDA")):
        assert [(s["capability"], s["input"]["symbol"]) for s in response.taskyard["plan"]] == [("stock-quote", symbol)]


def test_a_task_that_is_partly_done_is_a_failed_response(responses):
    steps = [{"capability": "calculator", "input": {"expression": each}} for each in ("6 * 7", "1 / 0")]

    response = responses.create(input=json.dumps({"steps": steps}))

    assert (response.status, response.taskyard["status"], "42" in response.output_text) == ("failed", "partial", True)


def test_a_failed_task_is_a_failed_response(responses):
    failed = responses.create(input="What is 1 / 0?")
    *_, last = responses.retrieve(failed.id, stream=True)

    assert (failed.status, last.type) == ("failed", "response.failed")
    assert failed.error.message == failed.taskyard["error"]["message"]
    Response.model_validate(failed.to_dict())


def test_a_background_response_is_resumed(responses):
    with responses.create(input="What is 6 * 7?", background=True, stream=True) as stream:
        created = next(stream).response
    rest = list(responses.retrieve(created.id, stream=True, starting_after=3))
    with responses.stream(response_id=responses.create(input="What is 6 * 8?", background=True).id) as stream:
        assert "48" in stream.get_final_response().output_text

    assert (created.background, created.status) == (True, "in_progress")
    assert [event.sequence_number for event in rest] == [4, 5, 6, 7, 8]
    assert "42" in rest[0].delta


async def test_only_cancel_stops_a_task(probe, responses):
    left, stopped = held(responses, gate := new_id()), held(responses, new_id())
    await until_step(probe, left, "a")
    with responses.retrieve(left, stream=True) as stream:
        next(stream)
    with responses.retrieve(stopped, stream=True) as stream:
        assert responses.cancel(stopped).status == "cancelled"
        *_, last = stream
    open_gate(probe, gate)

    assert (last.type, last.response.status) == ("response.incomplete", "cancelled")
    assert list(responses.retrieve(left, stream=True))[-1].type == "response.completed"


async def test_a_response_waits_for_an_operator(probe, responses):
    waiting = responses.create(input=json.dumps(plan(step("a", "launch"))))
    with responses.retrieve(waiting.id, stream=True) as stream:
        async with probe.client("local") as operator:
            await operator.approve(waiting.id, "a", owner="alice")
        *_, last = stream

    assert (waiting.status, waiting.taskyard["approvals"][0]["step"]) == ("in_progress", "a")
    assert last.type == "response.completed"


async def test_a_long_pause_or_a_question_leaves_a_response_in_progress(alice, responses, http):
    asks = {"id": "q", "wait": {"signal": "ok", "question": "Go on?"}}
    waiting = responses.create(input=json.dumps(plan({"sleep": 0.05}, {"wait": "shipped"}, asks)))
    sleeping = await http.post("/invocations", json=plan({"sleep": 3600}))
    asking = responses.create(input=json.dumps(plan(asks, step("no", "read") | {"if": "!q.data"})))
    with responses.retrieve(asking.id, stream=True) as stream:
        await alice.signal(asking.id, "ok", True)
        *_, last = stream

    assert (waiting.status, waiting.taskyard["waiting_for"]) == ("in_progress", "signal:shipped")
    assert (sleeping.status_code, sleeping.json()["waiting_for"]) == (202, "timer")
    assert (asking.status, asking.taskyard["questions"][0]["question"]) == ("in_progress", "Go on?")
    assert (last.type, last.response.error) == ("response.completed", None)


def calling(*cities):
    """A task that calls the client's function for each city at once, and then for Oslo."""
    each = step("each", "weather", city="${item}") | {"for_each": list(cities)}
    return json.dumps(plan(each, step("last", "weather", city="Oslo"), step("echo", "read", value="${last.sky}")))


def outputs_for(response):
    return [
        {"type": "function_call_output", "call_id": call.call_id, "output": json.dumps({"sky": call.arguments})}
        for call in response.output
    ]


def cities_in(response):
    return [json.loads(call.arguments)["city"] for call in response.output]


def test_function_calls_are_answered_in_the_next_request_and_each_response_stays_as_it_was(responses):
    first = responses.create(input=calling("Paris", "Rome"), tools=[WEATHER])
    second, again = [responses.create(input=outputs_for(first), previous_response_id=first.id) for _ in range(2)]
    third = responses.create(input=outputs_for(second), previous_response_id=second.id, tools=[WEATHER])

    assert [(each.status, cities_in(each)) for each in (first, second)] == [
        ("completed", ["Paris", "Rome"]),
        ("completed", ["Oslo"]),
    ]
    assert (again.id, again.output, first.tools[0].name) == (second.id, second.output, "weather")
    assert (third.status, third.taskyard["task_id"]) == ("completed", first.id)
    assert third.taskyard["results"]["echo"]["output"]["value"] == '{"city":"Oslo"}'
    for response in (first, second, third):
        Response.model_validate(response.to_dict())
        assert responses.retrieve(response.id).output == response.output
        assert list(responses.retrieve(response.id, stream=True))[-1].response.output == response.output
    assert max(len(each) for each in (third.id, second.output[0].call_id)) <= 64
    assert "42" in responses.create(input="What is 6 * 7?", previous_response_id=third.id).output_text


def test_a_client_may_stream_send_the_whole_exchange_and_take_one_call_at_a_time(responses):
    exchange, asked = [{"role": "user", "content": calling("Paris", "Rome")}], []
    while True:
        with responses.stream(model="any", input=exchange, tools=[WEATHER], parallel_tool_calls=False) as stream:
            response = stream.get_final_response()
        if response.output_text:
            break
        asked.append(cities_in(response))
        exchange += [*response.output, *outputs_for(response)]
    events = list(responses.retrieve(response.taskyard["task_id"], stream=True))

    assert (asked, response.status) == ([["Paris"], ["Rome"], ["Oslo"]], "completed")
    assert [event.type.removeprefix("response.") for event in events] == [
        *("created", "in_progress", "output_item.added", "function_call_arguments.delta"),
        *("function_call_arguments.done", "output_item.done", "completed"),
    ]
    for event in events:
        TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())


def platform_id():
    return f"caresp_{secrets.token_hex(25)}"


def under(name):
    return {"extra_headers": {"x-agent-response-id": name}}


def test_the_id_and_the_session_that_foundry_sends_are_the_response_s(gateway, responses):
    name, agent = platform_id(), {"type": "agent_reference", "name": "yard", "version": "3"}
    asked = {"input": "Price of AAPL?", "extra_body": {"agent_session_id": "s-1", "agent_reference": agent}}
    raw = responses.with_raw_response.create(**asked, extra_headers={"x-agent-response-id": name, "x-request-id": "7"})
    made, again = raw.parse(), responses.create(**asked, **under(name))
    later = responses.create(input="And NVDA?", previous_response_id=name, extra_body={"response_id": f"{name}2"})

    assert (made.id, made.agent_session_id, made.agent_reference) == (name, "s-1", agent)
    assert (raw.headers["x-agent-session-id"], raw.request_id) == ("s-1", "7")
    assert (responses.retrieve(name).to_dict(), again.taskyard) == (made.to_dict(), made.taskyard)
    assert (later.id, later.taskyard["plan"][0]["capability"]) == (f"{name}2", "stock-quote")
    with pytest.raises(openai.ConflictError, match=name):
        responses.create(input="Price of MSFT?", **under(name))
    with pytest.raises(openai.BadRequestError, match="x-agent-response-id"):
        responses.create(input="Price of MSFT?", **under("a/b"))
    with pytest.raises(openai.NotFoundError, match=name):
        responses.retrieve(name, extra_headers=gateway.headers("bob"))


def test_a_thread_has_one_session_and_a_background_response_keeps_its_given_id(responses):
    name, conversation = platform_id(), new_id()
    first = responses.create(input="What is 6 * 7?", conversation=conversation)
    task = json.dumps(plan({"id": "w", "wait": "never"}))
    made = responses.create(input=task, background=True, conversation=conversation, **under(name))
    cancelled = responses.cancel(name)
    *_, last = responses.retrieve(name, stream=True, starting_after=0)

    assert [(each.id, each.background) for each in (made, cancelled, last.response)] == [(name, True)] * 3
    assert (cancelled.status, cancelled.conversation.id) == ("cancelled", conversation)
    assert {each.agent_session_id for each in (made, cancelled, last.response)} == {first.agent_session_id}


def test_each_response_of_an_exchange_has_the_id_that_foundry_gave_it(responses):
    names, made = [platform_id() for _ in range(3)], []
    asked = {"input": calling("Paris"), "tools": [WEATHER], "parallel_tool_calls": False}
    for name in names:
        with responses.stream(model="any", **asked, **under(name)) as stream:
            made.append(stream.get_final_response())
        if not made[-1].output_text:
            asked = {"input": outputs_for(made[-1]), "previous_response_id": name}
    found = [responses.retrieve(name) for name in names]

    assert [each.id for each in made] == [each.id for each in found] == names
    assert [cities_in(each) for each in found[:2]] == [["Paris"], ["Oslo"]]
    assert (found[2].output_text, found[2].parallel_tool_calls) == (made[2].output_text, False)
    assert "42" in responses.create(input="What is 6 * 7?", previous_response_id=names[2]).output_text
    with pytest.raises(openai.ConflictError, match=names[1]):
        responses.create(input=outputs_for(made[1]), **under(names[1]))


async def test_the_container_s_session_is_the_default(mesh, gateway, monkeypatch):
    monkeypatch.setenv("FOUNDRY_AGENT_SESSION_ID", session := new_id())
    async with gateway_here(mesh, API_KEYS=str(gateway.key_file)) as here:
        here.headers.update(gateway.headers("alice"))
        answers = [await here.post(path, json={"input": "What is 6 * 7?"}) for path in ("/responses", "/invocations")]

    assert [each.headers["x-agent-session-id"] for each in answers] == [session, session]
    assert answers[0].json()["agent_session_id"] == session


async def test_outputs_that_do_not_match_the_calls_are_refused(gateway, responses, http):
    first, other = [responses.create(input=calling("Paris", "Rome"), tools=[WEATHER]) for _ in range(2)]
    paris, rome = outputs_for(first)

    async def refusal(*items, headers=None, **more):
        refused = await http.post("/responses", json={"input": items} | more, headers=headers)
        return refused.status_code, refused.json()["error"]["message"]

    assert await refusal(paris) == (400, f"No tool output found for function call {rome['call_id']}.")
    assert "two outputs" in (await refusal(paris, paris, rome))[1]
    assert "No response has made" in (await refusal(paris, rome, rome | {"call_id": f"{rome['call_id']}0"}))[1]
    assert "did not make" in (await refusal(paris, rome, previous_response_id=other.id))[1]
    assert "A new message" in (await refusal(paris, rome, {"role": "user", "content": "And Oslo?"}))[1]
    assert (await refusal(paris, rome, headers=gateway.headers("bob")))[0] == 404
    assert (await http.get(f"/responses/{first.id}_f2")).status_code == 404
    assert len(responses.retrieve(first.id).taskyard["tool_calls"]) == 2
    responses.create(input=[paris, rome], background=True)
    assert (await refusal(paris | {"output": "Rain."}, rome))[0] == 409
    responses.cancel(other.id)
    assert (await refusal(*outputs_for(other)))[0] == 409


@pytest.mark.parametrize(
    ("given", "param"),
    [
        ({"tools": [{"type": "web_search"}]}, "tools"),
        ({"tool_choice": "none"}, "tool_choice"),
        ({"instructions": "Be brief."}, "instructions"),
        ({"text": {"format": {"type": "json_object"}}}, "text"),
        ({"max_output_tokens": 20}, "max_output_tokens"),
        ({"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "f"}]}]}, "input"),
        ({"input": [{"type": "function_call_output", "call_id": "1", "output": "2"}]}, "input"),
        ({"input": [{"role": "assistant", "content": "Hi."}, {"role": "user", "content": "Hi."}]}, "input"),
        ({"input": [7]}, None),
        ({"input": " "}, "input"),
        ({"conversation": "c", "previous_response_id": "resp_1"}, "conversation"),
        ({"input": "x" * 200_000}, None),
        ({"input": "x" * 200_000, "stream": True}, None),
        ({"background": "soon"}, None),
    ],
)
def test_what_cannot_be_done_is_refused_in_openai_s_form(responses, given, param):
    with pytest.raises(openai.APIStatusError) as refused:
        responses.create(**{"input": "What is 6 * 7?"} | given)

    assert refused.value.status_code in (400, 413)
    assert (refused.value.type, refused.value.param) == ("invalid_request_error", param)


async def test_another_caller_finds_nothing_whoever_it_says_it_is(gateway, responses, http):
    mine = responses.create(input="What is 6 * 7?").id
    bob = gateway.headers("bob") | {"x-agent-user-id": "alice"}
    answers = await asyncio.gather(
        *(http.get(path, headers=bob) for path in (f"/responses/{mine}", f"/responses/{mine}?stream=true")),
        http.post(f"/responses/{mine}/cancel", headers=bob),
        http.post("/responses", json={"input": "And?", "previous_response_id": mine}, headers=bob),
        http.get(f"/invocations/{mine}", headers=bob),
        http.post(f"/invocations/{mine}/cancel", headers=bob),
    )

    assert {(answer.status_code, answer.json()["error"]["code"]) for answer in answers} == {(404, "not_found")}
    del http.headers["authorization"]
    assert (await http.get(f"/responses/{mine}", headers={"x-agent-user-id": "alice"})).status_code == 401
    assert (await http.get("/readiness")).json() == {"status": "healthy"}


async def test_an_invocation_runs_once_for_its_id_and_a_session_is_a_thread(http):
    headers = {"x-agent-invocation-id": (name := new_id())}
    first, again = [await http.post("/invocations", content="Price of AAPL?", headers=headers) for _ in range(2)]
    other = await http.post("/invocations", content="Price of MSFT?", headers=headers)
    session = {"agent_session_id": first.headers["x-agent-session-id"]}
    second = await http.post("/invocations", json={"message": "And NVDA?"}, params=session)

    assert (first.json()["task_id"], first.json()["status"]) == (name, "completed")
    assert again.json() == first.json() == (await http.get(f"/invocations/{name}")).json()
    assert other.status_code == 409
    assert [(s["capability"], s["input"]["symbol"]) for s in second.json()["plan"]] == [("stock-quote", "NVDA")]
    assert second.headers["x-agent-invocation-id"] == second.json()["task_id"]


async def test_an_invocation_that_waits_is_cancelled(probe, http):
    waiting = await http.post("/invocations", json=plan(step("a", "launch")))
    cancelled = await http.post(f"/invocations/{waiting.json()['task_id']}/cancel")

    assert (waiting.status_code, waiting.json()["status"]) == (202, "waiting")
    assert cancelled.json()["status"] == "cancelled"


@pytest.mark.parametrize("body", [b"", b"{oops", b"\xff\xfe\xfd", b'{"nothing": 1}'])
@pytest.mark.parametrize("path", ["/invocations", "/responses"])
async def test_a_bad_body_is_refused(http, path, body):
    refused = await http.post(path, content=body)

    assert (refused.status_code, refused.json()["error"]["type"]) == (400, "invalid_request_error")
